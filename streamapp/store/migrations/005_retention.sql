SET LOCAL search_path = streamapp;

CREATE INDEX files_with_xml ON files (pipeline, received_at) WHERE state = 'PERSISTED' AND xml_purged_at IS NULL;
CREATE INDEX files_with_runs ON files (pipeline, received_at) WHERE current_run IS NOT NULL;

-- Runs that are purged, whole or of their XML, and whose rows are being deleted batch by batch.
CREATE TABLE leftovers (
    run_id uuid PRIMARY KEY,
    whole boolean NOT NULL
);

-- Purged runs that the topic `events` has yet to hear of.
CREATE TABLE tombstones (
    due_at timestamptz,
    run_id uuid,
    PRIMARY KEY (due_at, run_id)
);
