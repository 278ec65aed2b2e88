-- What passes between the active server and its workers. None of it is backed up: without it, runs are delivered again.

-- A row is one process, so several may have one name.
CREATE TABLE workers (
    id         uuid PRIMARY KEY,
    name       text NOT NULL,
    release    text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at    timestamptz NOT NULL DEFAULT now(),
    status     bytea NOT NULL
) WITH (fillfactor = 50);

-- The environments and limits that workers grade by. It has at most one row.
CREATE TABLE worker_plan (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    revision uuid NOT NULL,
    release  text NOT NULL,
    body     bytea NOT NULL
);

-- The token fences: the server takes a delivery back by deleting its row, and a report needs that row.
CREATE TABLE deliveries (
    token      uuid PRIMARY KEY,
    worker     uuid NOT NULL,
    assignment bytea NOT NULL,
    signal     bigint NOT NULL DEFAULT 0,
    report     bytea
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX deliveries_open ON deliveries (worker) WHERE report IS NULL;
CREATE INDEX deliveries_reported ON deliveries (token) WHERE report IS NOT NULL;
