-- name: add
WITH added AS (
    INSERT INTO outputs (id, run_id, name, position, provisional, size, sha256) VALUES ($1, $2, $3, $4, $5, $6, $7)
)
INSERT INTO deliveries (id, run_id, output_id, connection, wanted_path, path)
SELECT id, $2, $1, connection, path, path FROM unnest($8::uuid[], $9::text[], $10::bytea[]) AS wanted (id, connection, path);

-- name: last_position
SELECT coalesce(max(position), 0) FROM outputs WHERE run_id = $1 AND name = $2;

-- name: delivery
SELECT deliveries.*, outputs.name, outputs.position, outputs.provisional, outputs.size, outputs.sha256,
    runs.plan -> 'folder' <> 'null' AS replaces, (SELECT data FROM blobs WHERE id = output_id AND part = 0) AS start
FROM deliveries JOIN outputs ON outputs.id = output_id JOIN runs ON runs.id = deliveries.run_id
WHERE deliveries.id = $1;

-- name: note_ticket
UPDATE deliveries SET ticket = $4, path = $5
WHERE id = $3 AND EXISTS (SELECT FROM jobs WHERE id = $1 AND epoch = $2 FOR SHARE)
RETURNING true;

-- name: end_delivery
UPDATE deliveries SET state = $2, ended_at = clock_timestamp() WHERE id = $1;

-- name: drop_waiting
DELETE FROM deliveries WHERE run_id = $1 AND state = 'WAITING';

-- name: destinations
-- For each output of these runs and each connection, where its first document went.
SELECT DISTINCT ON (outputs.run_id, name, connection, CASE position WHEN 0 THEN wanted_path END)
    outputs.run_id, name, position, provisional, sha256, connection, path, state
FROM outputs JOIN deliveries ON output_id = outputs.id
WHERE outputs.run_id = ANY ($1)
ORDER BY outputs.run_id, name, connection, CASE position WHEN 0 THEN wanted_path END, position, deliveries.id DESC;

-- name: provisional_destinations
SELECT DISTINCT connection, wanted_path
FROM deliveries WHERE output_id IN (
    SELECT DISTINCT ON (name) id FROM outputs WHERE run_id = $1 AND provisional ORDER BY name, position
);

-- name: withdrawn
SELECT lower(cut), upper(cut) - 1 FROM unnest((SELECT range_agg(overruled) FROM pages WHERE run_id = $1)) AS cut
LIMIT $2;
