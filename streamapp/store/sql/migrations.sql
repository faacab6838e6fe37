-- name: started
SELECT EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'streamapp' AND tablename = 'migrations');

-- name: newest
SELECT max(number) FROM streamapp.migrations;

-- name: add
INSERT INTO streamapp.migrations (number, name) VALUES ($1, $2);
