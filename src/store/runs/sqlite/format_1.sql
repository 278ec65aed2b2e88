-- Format 1. Times are milliseconds since 1970.

-- A delivery is not written: a run that is being worked on is 'queued' here, which is what it must
-- be after a crash.
CREATE TABLE runs (
    seq             INTEGER PRIMARY KEY,
    id              BLOB NOT NULL UNIQUE,
    owner           TEXT NOT NULL,
    environment     INTEGER NOT NULL,
    priority        INTEGER NOT NULL,
    key             TEXT,
    idempotency_key TEXT,
    fingerprint     BLOB,
    status          TEXT NOT NULL,
    verdict         TEXT,
    attempts        INTEGER NOT NULL DEFAULT 0,
    error           TEXT,
    size            INTEGER NOT NULL,
    due             INTEGER NOT NULL,
    queued_at       INTEGER NOT NULL,
    started_at      INTEGER,
    finished_at     INTEGER,
    retried_as      BLOB,
    metadata        TEXT
) STRICT;
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_owner ON runs (owner);
CREATE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL;
CREATE INDEX runs_by_end ON runs (finished_at) WHERE finished_at IS NOT NULL;
CREATE UNIQUE INDEX runs_by_idempotency_key ON runs (owner, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- Bodies lie apart, so that a change of status does not write them again.
CREATE TABLE requests (
    seq         INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    traceparent TEXT,
    tracestate  TEXT,
    body        BLOB NOT NULL
) STRICT;

CREATE TABLE results (
    seq  INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    body BLOB NOT NULL
) STRICT;

-- `due` is set from the run's end until the last attempt.
CREATE TABLE callbacks (
    seq      INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    origin   TEXT NOT NULL,
    url      TEXT NOT NULL,
    status   TEXT NOT NULL DEFAULT 'pending',
    attempts INTEGER NOT NULL DEFAULT 0,
    error    TEXT,
    due      INTEGER
) STRICT;
CREATE INDEX callbacks_due ON callbacks (origin, due) WHERE due IS NOT NULL;

CREATE TABLE queue (enabled INTEGER NOT NULL, ended_bytes INTEGER NOT NULL) STRICT;
INSERT INTO queue VALUES (1, 0);

CREATE TRIGGER run_ended AFTER UPDATE OF finished_at ON runs BEGIN
    UPDATE queue SET ended_bytes = ended_bytes + new.size;
    UPDATE callbacks SET due = new.finished_at WHERE seq = new.seq;
END;

CREATE TRIGGER run_erased AFTER DELETE ON runs WHEN old.finished_at IS NOT NULL BEGIN
    UPDATE queue SET ended_bytes = ended_bytes - old.size;
END;
