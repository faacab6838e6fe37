SET LOCAL search_path = streamapp;

-- What the process that keeps the tables has last worked out from them, for the other status processes.
CREATE TABLE figures (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    figures jsonb NOT NULL,
    updated_at timestamptz NOT NULL
);

-- Trouble that has been alerted and still lasts.
CREATE TABLE incidents (
    kind text,
    subject text,
    PRIMARY KEY (kind, subject)
);

CREATE TABLE alerts (
    id uuid PRIMARY KEY,
    kind text NOT NULL,
    title text NOT NULL,
    text text NOT NULL,
    data jsonb NOT NULL,
    untold text[] NOT NULL,  -- the listeners that have not taken it yet
    raised_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX alerts_by_age ON alerts (raised_at);
