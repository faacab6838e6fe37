SET LOCAL search_path = streamapp;

-- A chunk, or a part of one, that waits at a fork. The row goes once the join has taken its records on.
CREATE TABLE forks (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id uuid NOT NULL,
    first int NOT NULL,
    last int NOT NULL,
    branches int NOT NULL,
    waits_for text NOT NULL CHECK (waits_for IN ('all', 'first')),
    dispatched boolean NOT NULL DEFAULT false,
    remaining int NOT NULL,  -- records that the join has yet to take on
    checkpoint bytea NOT NULL
);
CREATE INDEX forks_of_run ON forks (run_id);
ALTER TABLE forks ALTER checkpoint SET STORAGE EXTERNAL;

-- A branch's arrival at the join.
CREATE TABLE answers (
    fork bigint REFERENCES forks ON DELETE CASCADE,
    branch text,
    first int,
    last int NOT NULL,
    ending text NOT NULL CHECK (ending IN ('DONE', 'SKIPPED', 'FAILED', 'TIMED_OUT', 'GIVEN_UP')),
    changes bytea,
    turn bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (fork, branch, first)
);
ALTER TABLE answers ALTER changes SET STORAGE EXTERNAL;

CREATE INDEX jobs_of_fork ON jobs (((detail -> 'fork')::bigint)) WHERE detail ? 'fork';

-- A run that is superseded, or whose file turns out to be unreadable, leaves its forks open.
CREATE FUNCTION drop_forks() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM streamapp.forks WHERE run_id = NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER processing_is_over AFTER UPDATE OF stage ON runs
FOR EACH ROW WHEN (OLD.stage = 'PROCESSING' AND NEW.stage <> 'PROCESSING') EXECUTE FUNCTION drop_forks();

-- A job that is finishing may add others, such as its branches, which the DELETE that waited for it cannot see.
CREATE FUNCTION drop_chunk_jobs(run uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WHILE EXISTS (SELECT FROM streamapp.jobs WHERE run_id = run AND detail ? 'chunk') LOOP
        DELETE FROM streamapp.jobs WHERE run_id = run AND detail ? 'chunk';
    END LOOP;
END $$;
