-- name: add
INSERT INTO failures (job_id, kind, file_id, run_id, detail, attempt, error, traceback, dead)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9);

-- name: to_announce
SELECT * FROM failures WHERE dead AND NOT announced ORDER BY id LIMIT 100;

-- name: mark_announced
UPDATE failures SET announced = true WHERE id = ANY ($1);
