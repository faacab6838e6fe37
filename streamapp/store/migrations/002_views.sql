SET LOCAL search_path = streamapp;

CREATE VIEW run_status AS
SELECT runs.*, files.sender, files.size, files.received_at, files.fault,
    CASE WHEN ended_at IS NULL AND EXISTS (SELECT FROM jobs WHERE run_id = runs.id AND state = 'DEAD')
        THEN 'FAILED' ELSE stage END AS state
FROM runs JOIN files ON files.id = runs.file_id;

-- The join: the run, if it is open and has no job left. The second statement starts once the lock is
-- ours, so of two jobs that end at the same time, the later one sees that both are gone.
CREATE FUNCTION idle_run(run uuid) RETURNS SETOF run_status LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM streamapp.runs WHERE id = run AND ended_at IS NULL FOR NO KEY UPDATE;
    IF FOUND AND NOT EXISTS (SELECT FROM streamapp.jobs WHERE run_id = run) THEN
        RETURN QUERY SELECT * FROM streamapp.run_status WHERE id = run;
    END IF;
END $$;

-- Each file with its newest run, leaving out replays that only compare.
CREATE VIEW file_status AS
SELECT files.id, files.pipeline, files.sender, files.name, files.origin, files.size, files.received_at,
    files.duplicate_of, files.packed_in, run.id AS run_id,
    CASE
        WHEN run.id IS NOT NULL THEN run.state
        WHEN files.state = 'PERSISTED' THEN 'PURGED'
        WHEN files.state = 'RECEIVED' AND EXISTS (SELECT FROM jobs WHERE state = 'DEAD' AND file_id = files.id)
            THEN 'FAILED'
        ELSE files.state
    END AS state,
    run.records, run.accepted, run.rejected, run.failed, run.reasons, run.outcome -> 'sums' AS sums,
    run.rejection, run.ended_at
FROM files
LEFT JOIN LATERAL (
    SELECT * FROM run_status WHERE file_id = files.id AND NOT (plan -> 'compares')::boolean
    ORDER BY id DESC LIMIT 1
) run ON true;

-- Read it page by page, behind OFFSET 0. In a plain join PostgreSQL takes every stored span apart.
CREATE VIEW records AS
SELECT page, (first + number - 1)::int AS position, group_number, kind, reached, false AS rejected,
    line AS fields, NULL::json AS violations
FROM spans, string_to_table(fields, E'\n') WITH ORDINALITY AS lines (line, number) WHERE line <> ''
UNION ALL
SELECT * FROM flagged;

CREATE VIEW record_status AS
SELECT runs.file_id, runs.id AS run_id, runs.pipeline, runs.code, pages.chunk, pages.id AS page, records.position,
    records.group_number, records.kind, records.fields,
    CASE
        WHEN pages.failed THEN 'FAILED'
        WHEN records.rejected OR pages.overruled @> records.position OR runs.rejection IS NOT NULL THEN 'REJECTED'
        WHEN runs.stage = 'COMPLETED' THEN 'COMPLETED'
        WHEN runs.rendered_at IS NOT NULL THEN 'RENDERED'
        ELSE coalesce(runs.states[records.reached], 'PERSISTED')
    END AS state,
    coalesce(records.violations::jsonb, '[]')
    || coalesce((
        SELECT jsonb_agg(found ORDER BY verdicts.number)
        FROM verdicts, jsonb_array_elements(verdicts.violations::jsonb) found
        WHERE verdicts.run_id = runs.id AND verdicts.first = records.position AND verdicts.group_number = 0
    ), '[]')
    || CASE WHEN pages.overruled @> records.position THEN coalesce((
        SELECT jsonb_agg(found ORDER BY verdicts.number)
        FROM verdicts, jsonb_array_elements(verdicts.violations::jsonb) found
        WHERE verdicts.run_id = runs.id AND verdicts.first <= records.position AND verdicts.last >= records.position
            AND verdicts.group_number > 0
    ), '[]') ELSE '[]' END
    || CASE WHEN runs.rejection IS NULL THEN '[]' ELSE runs.outcome -> 'violations' END AS violations
FROM runs JOIN pages ON pages.run_id = runs.id,
LATERAL (SELECT * FROM records WHERE page = pages.id OFFSET 0) AS records;

CREATE VIEW record_history AS
SELECT runs.file_id, runs.id AS run_id, pages.id AS page, records.position, history.*
FROM runs JOIN pages ON pages.run_id = runs.id,
LATERAL (SELECT * FROM records WHERE page = pages.id OFFSET 0) AS records,
LATERAL (
    SELECT NOT records.rejected AND NOT pages.overruled @> records.position AND runs.rejection IS NULL AS stands,
        coalesce(runs.states[records.reached], 'PERSISTED') AS after_steps
) AS verdict,
LATERAL (
    SELECT row_number() OVER steps AS step, lag(state) OVER steps AS old_state, state AS new_state, at, error
    FROM (
        SELECT 0 AS rank, 'RECEIVED' AS state, runs.started_at AS at, NULL AS error
        UNION ALL SELECT 2, 'PERSISTED', pages.persisted_at, NULL
        UNION ALL SELECT 10 + n, runs.states[n], pages.reached_at[n], NULL FROM generate_series(1, records.reached) n
        UNION ALL SELECT 2000, 'REJECTED', coalesce(pages.reached_at[records.reached + 1], pages.arrived_at),
            (SELECT string_agg(found ->> 'rule', ', ') FROM json_array_elements(records.violations) found
             WHERE found -> 'warning' IS NULL)
            WHERE records.rejected AND NOT pages.failed
        UNION ALL SELECT 2000, 'REJECTED', runs.checked_at, coalesce(runs.rejection, 'A check has rejected it.')
            WHERE NOT records.rejected AND NOT stands
        UNION ALL SELECT 2000, 'RENDERED', runs.rendered_at, NULL WHERE stands AND runs.rendered_at IS NOT NULL
        UNION ALL SELECT 4000, 'COMPLETED', runs.ended_at, NULL WHERE stands AND runs.stage = 'COMPLETED'
        -- Dead letters that one retry brought back count as one stay in FAILED.
        UNION ALL SELECT stay.rank, change.state, change.at, change.error
        FROM (
            SELECT CASE WHEN detail ? 'chunk' THEN 3 WHEN kind = 'deliver' THEN 3000 ELSE 1000 END AS rank,
                min(failed_at) AS failed_at, retried_at, min(error) AS error
            FROM failures
            WHERE failures.run_id = runs.id AND dead AND CASE
                WHEN detail ? 'chunk'
                    THEN records.position BETWEEN (detail -> 'first')::int AND (detail -> 'last')::int
                WHEN kind = 'check' THEN NOT records.rejected
                WHEN kind = 'render' THEN stands
                ELSE kind = 'deliver' AND stands AND failed_at BETWEEN runs.rendered_at
                    AND coalesce(runs.ended_at, 'infinity')
            END
            GROUP BY 1, retried_at
        ) AS stay,
        LATERAL (VALUES
            ('FAILED', stay.failed_at, stay.error),
            (CASE stay.rank WHEN 3 THEN 'PERSISTED' WHEN 1000 THEN after_steps ELSE 'RENDERED' END,
             stay.retried_at, NULL)
        ) AS change (state, at, error)
        WHERE change.at IS NOT NULL
    ) AS changes
    WINDOW steps AS (ORDER BY rank, at)
) AS history;
