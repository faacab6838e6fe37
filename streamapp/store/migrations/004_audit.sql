SET LOCAL search_path = streamapp;

-- Who did what through the dashboard or the API. A row outlives its file.
CREATE TABLE activity (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    who text NOT NULL,
    address text NOT NULL,
    action text NOT NULL,
    file_id uuid,
    outcome text,  -- NULL while the action runs, or if it broke off
    refused boolean NOT NULL DEFAULT false
);
CREATE INDEX activity_of_file ON activity (file_id, id);
CREATE INDEX activity_refused ON activity (who, address, at) WHERE refused;

CREATE TABLE logins (
    digest bytea PRIMARY KEY,  -- of the cookie and the password, so a new password ends the login
    expires_at timestamptz NOT NULL
);
