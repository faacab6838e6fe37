-- name: known
SELECT EXISTS (SELECT FROM shapes WHERE pipeline = $1 AND code = $2 AND (live OR NOT $3));

-- name: add
INSERT INTO shapes (pipeline, code, kind, is_group, fields, indexes, live) VALUES ($1, $2, $3, $4, $5, $6, $7)
ON CONFLICT (pipeline, code, kind) DO UPDATE SET live = true, added_at = clock_timestamp() WHERE $7 AND NOT shapes.live;

-- name: versions
SELECT fields FROM shapes WHERE pipeline = $1 AND kind = $2 AND live ORDER BY added_at;

-- name: pipelines
SELECT DISTINCT lower(pipeline) FROM shapes ORDER BY 1;

-- name: views
SELECT table_schema || '.' || table_name AS view, string_agg(column_name, ', ' ORDER BY ordinal_position) AS columns
FROM information_schema.columns
WHERE table_schema IN (SELECT lower(pipeline) FROM streamapp.shapes)
GROUP BY 1 ORDER BY 1;

-- name: record_view
-- OFFSET 0 makes PostgreSQL parse a row's JSON once, and not once for each column.
CREATE OR REPLACE VIEW {view} AS
SELECT files.id AS file_id, files.name AS file_name, files.sender, record.run_id, record.position, record.state,
    record.violations, record.group_number {columns}
FROM streamapp.files
JOIN streamapp.record_status record ON record.run_id = files.current_run
JOIN streamapp.shapes ON (shapes.pipeline, shapes.code, shapes.kind) = (record.pipeline, record.code, record.kind),
LATERAL (SELECT record.fields::jsonb AS fields OFFSET 0) AS stored
WHERE files.pipeline = {pipeline} AND record.kind = {kind};

-- name: group_view
CREATE OR REPLACE VIEW {view} AS
SELECT files.id AS file_id, files.name AS file_name, files.sender, runs.id AS run_id,
    groups.number AS group_number, nullif(groups.parent, 0) AS parent_number {columns}
FROM streamapp.files
JOIN streamapp.runs ON runs.id = files.current_run
JOIN streamapp.pages ON pages.run_id = runs.id
JOIN streamapp.groups ON groups.page = pages.id
JOIN streamapp.shapes ON (shapes.pipeline, shapes.code, shapes.kind) = (runs.pipeline, runs.code, groups.kind),
LATERAL (SELECT groups.fields::jsonb AS fields OFFSET 0) AS stored
WHERE files.pipeline = {pipeline} AND groups.kind = {kind};

-- name: for_users
SELECT set_config('search_path', $1, true), set_config('transaction_read_only', 'on', true),
    set_config('enable_seqscan', 'on', true), set_config('idle_in_transaction_session_timeout', '0', true);
