CREATE SCHEMA IF NOT EXISTS streamapp;
SET LOCAL search_path = streamapp;

CREATE TABLE migrations (
    number int PRIMARY KEY,
    name text NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- Files

CREATE TABLE files (
    id uuid PRIMARY KEY,  -- the correlation id
    pipeline text NOT NULL,
    sender text NOT NULL,
    name text NOT NULL,
    origin text NOT NULL,
    size bigint NOT NULL,
    state text NOT NULL CHECK (state IN ('RECEIVED', 'PERSISTED', 'DUPLICATE', 'UNPACKED')),
    received_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    sha256 bytea,
    duplicate_of uuid,
    packed_in uuid,
    fault jsonb,  -- the violation of an archive that cannot be unpacked
    current_run uuid,  -- the one that the typed views show
    xml_purged_at timestamptz,
    -- Runs up to this one have no chunks and outputs any more, even if `run` has brought the XML back.
    xml_purged_up_to uuid NOT NULL DEFAULT '00000000-0000-0000-0000-000000000000'
);
CREATE INDEX files_by_content ON files (sha256);

-- A file as its source shows it. The row goes when the file is archived.
CREATE TABLE sightings (
    fingerprint bytea PRIMARY KEY,  -- of pipeline, place, path, size and stamp
    file_id uuid NOT NULL UNIQUE,
    connection text NOT NULL,
    path bytea NOT NULL,
    size bigint NOT NULL,
    stamp text NOT NULL
);

CREATE TABLE sources (
    pipeline text,
    address text,
    polled_at timestamptz,  -- the last poll that worked
    error text,
    failing_since timestamptz,
    PRIMARY KEY (pipeline, address)
);

-- The bytes of a file or an output, as zstd frames.
CREATE TABLE blobs (
    id uuid,
    part int,
    data bytea NOT NULL,
    PRIMARY KEY (id, part)
);
ALTER TABLE blobs ALTER data SET STORAGE EXTERNAL;

-- Runs

CREATE TABLE runs (
    id uuid PRIMARY KEY,
    file_id uuid NOT NULL REFERENCES files,
    file_name text NOT NULL,  -- known content may come again under another name
    pipeline text NOT NULL,
    code text NOT NULL,
    owner text NOT NULL,
    plan jsonb NOT NULL,
    stage text NOT NULL DEFAULT 'PROCESSING',
    states text[] NOT NULL DEFAULT '{}',  -- the pipeline's own, in order
    root text NOT NULL DEFAULT '',
    unreadable jsonb,
    bytes_read bigint NOT NULL DEFAULT 0,
    records int NOT NULL DEFAULT 0,  -- read so far
    accepted int NOT NULL DEFAULT 0,
    rejected int NOT NULL DEFAULT 0,
    failed int NOT NULL DEFAULT 0,  -- dead records that the run goes on without
    reasons jsonb NOT NULL DEFAULT '{}',
    outcome jsonb,
    rejection text,  -- why the file is rejected as a whole
    redundant int NOT NULL DEFAULT 0,
    superseded_by uuid,
    started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    sealed_at timestamptz,
    processed_at timestamptz,
    checked_at timestamptz,
    rendered_at timestamptz,
    ended_at timestamptz,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    version int NOT NULL DEFAULT 1,
    announced boolean NOT NULL DEFAULT false  -- whether Kafka has this version
);
CREATE INDEX runs_of_file ON runs (file_id, id);
CREATE INDEX runs_open ON runs (owner) WHERE ended_at IS NULL;
CREATE INDEX runs_ended ON runs (ended_at);
CREATE INDEX runs_to_announce ON runs (owner) WHERE NOT announced;

-- Chunk 0 holds what could be read of an unreadable file.
CREATE TABLE chunks (
    run_id uuid,
    number int,
    first int NOT NULL,
    last int NOT NULL,
    data bytea NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (run_id, number)
);
ALTER TABLE chunks ALTER data SET STORAGE EXTERNAL;

-- A processed chunk, or a part of one. It holds the history that its records share.
CREATE TABLE pages (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id uuid NOT NULL,
    chunk int NOT NULL,
    first int NOT NULL,
    last int NOT NULL,
    groups int NOT NULL,
    failed boolean NOT NULL,
    overruled int4multirange NOT NULL DEFAULT '{}',  -- the positions that checks have rejected
    persisted_at timestamptz NOT NULL,
    reached_at timestamptz[] NOT NULL,
    arrived_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    summary bytea NOT NULL,
    key_hashes int[] NOT NULL,
    UNIQUE (run_id, chunk, first)
);
ALTER TABLE pages ALTER key_hashes SET STORAGE EXTERNAL;

-- Records that follow the common path share a row: consecutive ones of one class in one group.
-- That costs a fifth of the time and a quarter of the space of a row for each.
CREATE TABLE spans (
    page bigint NOT NULL,
    first int NOT NULL,
    group_number int NOT NULL,
    kind text NOT NULL,
    reached smallint NOT NULL,
    fields text NOT NULL  -- a line for each record: a JSON array in the order of its shape, or empty if flagged
);
CREATE INDEX spans_of_page ON spans (page);
DO $$ BEGIN
    ALTER TABLE spans ALTER fields SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;

-- Records with violations, if only warnings.
CREATE TABLE flagged (
    page bigint NOT NULL,
    position int NOT NULL,
    group_number int NOT NULL,
    kind text NOT NULL,
    reached smallint NOT NULL,
    rejected boolean NOT NULL,
    fields text NOT NULL,
    violations json NOT NULL
);
CREATE INDEX flagged_of_page ON flagged (page);

CREATE TABLE groups (
    page bigint NOT NULL,
    closed int NOT NULL,  -- the order in which the page's groups end
    number int NOT NULL,
    parent int NOT NULL,
    first int NOT NULL,
    last int NOT NULL,
    kind text NOT NULL,
    fields text NOT NULL,
    violations json
);
CREATE INDEX groups_of_page ON groups (page);

-- What checks found, on a group or, with group 0, on one record.
CREATE TABLE verdicts (
    run_id uuid,
    number int,
    first int NOT NULL,
    last int NOT NULL,
    group_number int NOT NULL,
    violations json NOT NULL,
    PRIMARY KEY (run_id, number)
);
CREATE INDEX verdicts_by_position ON verdicts (run_id, first);

CREATE TABLE held_keys (
    hash bytea NOT NULL,  -- of pipeline, scope and key
    file_id uuid NOT NULL
);
CREATE INDEX held_keys_by_hash ON held_keys (hash);
CREATE INDEX held_keys_of_file ON held_keys (file_id);

-- The fields of a record or group class in one version of a pipeline.
CREATE TABLE shapes (
    pipeline text,
    code text,
    kind text,
    is_group boolean NOT NULL,
    fields jsonb NOT NULL,  -- [{"name", "type", "key"}]
    indexes jsonb NOT NULL,  -- from "name type" to the index in a row
    live boolean NOT NULL DEFAULT true,  -- false while its runs have only compared
    added_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (pipeline, code, kind)
);

-- Outputs

-- What a loop of a template gives for each record of a page. It only saves time, so a crash may take it.
CREATE UNLOGGED TABLE drafts (
    run_id uuid,
    page bigint,
    loop text,
    data bytea NOT NULL,
    PRIMARY KEY (run_id, page, loop)
);
ALTER TABLE drafts ALTER data SET STORAGE EXTERNAL;

CREATE TABLE outputs (
    id uuid PRIMARY KEY,
    run_id uuid NOT NULL,
    name text NOT NULL,
    position int NOT NULL,  -- of its record or its chunk's first record; 0 for the file
    provisional boolean NOT NULL,
    size bigint NOT NULL,
    sha256 bytea NOT NULL,
    UNIQUE (run_id, name, position)
);
CREATE INDEX outputs_by_position ON outputs (run_id, position);

CREATE TABLE deliveries (
    id uuid PRIMARY KEY,
    run_id uuid NOT NULL,
    output_id uuid NOT NULL REFERENCES outputs ON DELETE CASCADE,
    connection text NOT NULL,
    wanted_path bytea NOT NULL,
    path bytea NOT NULL,  -- numbered if the wanted one was taken
    ticket text,
    resent boolean NOT NULL DEFAULT false,
    state text NOT NULL DEFAULT 'WAITING' CHECK (state IN ('WAITING', 'DELIVERED', 'UNKNOWN')),
    ended_at timestamptz
);
CREATE INDEX deliveries_of_run ON deliveries (run_id);
CREATE INDEX deliveries_of_output ON deliveries (output_id);

-- The outbox

CREATE TABLE jobs (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    kind text NOT NULL,
    owner text NOT NULL,
    needs text NOT NULL,  -- a pipeline, or pipeline@code
    file_id uuid NOT NULL,
    run_id uuid,
    detail jsonb NOT NULL,
    state text NOT NULL DEFAULT 'WAITING' CHECK (state IN ('WAITING', 'SENT', 'CLAIMED', 'DEAD')),
    turn timestamptz NOT NULL,
    not_before timestamptz NOT NULL DEFAULT now(),
    attempts int NOT NULL DEFAULT 0,
    outages int NOT NULL DEFAULT 0,  -- in a row
    epoch int NOT NULL DEFAULT 0,
    worker text,
    leased_until timestamptz,
    sent_at timestamptz,
    sent_partition int,
    sent_offset bigint,
    error text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX jobs_in_turn ON jobs (state, owner, kind, needs, turn);
CREATE INDEX jobs_of_run ON jobs (run_id, state);

CREATE FUNCTION claim(ids uuid[], claimant text, lease double precision) RETURNS SETOF jobs
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    UPDATE streamapp.jobs
    SET state = 'CLAIMED', worker = claimant, epoch = epoch + 1, attempts = attempts + 1,
        leased_until = clock_timestamp() + lease * interval '1 second'
    WHERE id = ANY (ids) AND state NOT IN ('CLAIMED', 'DEAD') AND not_before <= clock_timestamp()
    RETURNING *;
END $$;

CREATE FUNCTION wake_for_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('streamapp', NEW.owner || ' ' || NEW.kind);
    RETURN NULL;
END $$;
CREATE TRIGGER job_is_due AFTER INSERT OR UPDATE OF state ON jobs
FOR EACH ROW WHEN (NEW.state = 'WAITING') EXECUTE FUNCTION wake_for_job();

CREATE FUNCTION count_version() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.version = OLD.version + 1;
    NEW.announced = false;
    NEW.changed_at = clock_timestamp();
    PERFORM pg_notify('streamapp', NEW.owner || CASE WHEN NEW.ended_at IS NULL THEN ' run' ELSE ' end' END);
    RETURN NEW;
END $$;
CREATE TRIGGER run_changes BEFORE UPDATE ON runs
FOR EACH ROW WHEN (NEW.announced = OLD.announced) EXECUTE FUNCTION count_version();

-- One row for each attempt that failed. With `dead`, it is a dead letter.
CREATE TABLE failures (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id uuid,
    kind text NOT NULL,
    file_id uuid,
    run_id uuid,
    detail jsonb NOT NULL,
    attempt int NOT NULL,
    error text NOT NULL,
    traceback text NOT NULL,
    dead boolean NOT NULL,
    announced boolean NOT NULL DEFAULT false,
    failed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    retried_at timestamptz
);
CREATE INDEX failures_of_file ON failures (file_id);
CREATE INDEX failures_dead ON failures (run_id) WHERE dead;
CREATE INDEX failures_to_announce ON failures (id) WHERE dead AND NOT announced;

CREATE TABLE workers (
    id text PRIMARY KEY,
    owner text NOT NULL,
    roles text[] NOT NULL,
    kinds text[] NOT NULL,
    offers text[] NOT NULL,
    consumer_group text,
    host text NOT NULL,
    pid int NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    alive_until timestamptz NOT NULL,
    monitors jsonb,  -- Faust's figures, by consumer group
    wants_port int  -- for the dashboard, while another process has it
);
