-- From format 2 to format 3. No body is rewritten. The server fills `search` for the runs that are there.

-- Tells a run's environment from a later one with the same id.
ALTER TABLE runs ADD COLUMN environment_uid BLOB;
-- The foreign API that the run came through, or NULL for the native one.
ALTER TABLE runs ADD COLUMN dialect TEXT;
ALTER TABLE runs ADD COLUMN problem TEXT;
ALTER TABLE runs ADD COLUMN problem_version TEXT;
-- The token that owned the problem when the run was admitted.
ALTER TABLE runs ADD COLUMN problem_owner TEXT;
ALTER TABLE runs ADD COLUMN score REAL;
ALTER TABLE runs ADD COLUMN max_score REAL;
-- 1 once the run's outputs, and its request if that was large, have been dropped to make room.
ALTER TABLE runs ADD COLUMN trimmed INTEGER NOT NULL DEFAULT 0;

CREATE INDEX runs_by_verdict ON runs (verdict) WHERE verdict IS NOT NULL;
CREATE INDEX runs_by_environment ON runs (environment);
CREATE INDEX runs_by_problem ON runs (problem) WHERE problem IS NOT NULL;
CREATE INDEX runs_by_dialect ON runs (dialect, owner) WHERE dialect IS NOT NULL;
CREATE INDEX runs_by_owner_and_end ON runs (owner, trimmed, finished_at) WHERE finished_at IS NOT NULL;

-- A run's id, key and the values of its metadata, in lower case and one to a line.
CREATE TABLE search (
    seq  INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    text TEXT NOT NULL
) STRICT;

-- What has been graded of a run that was interrupted. It is deleted when the run ends.
CREATE TABLE progress (
    seq  INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    body BLOB NOT NULL
) STRICT;

ALTER TABLE callbacks ADD COLUMN owner TEXT NOT NULL DEFAULT '';
UPDATE callbacks SET owner = (SELECT owner FROM runs WHERE runs.seq = callbacks.seq);
DROP INDEX callbacks_due;
CREATE INDEX callbacks_due ON callbacks (owner, origin, due) WHERE due IS NOT NULL;

-- The bytes of each token's ended runs, and how many of them are in trimmed runs.
CREATE TABLE holdings (
    owner         TEXT PRIMARY KEY,
    bytes         INTEGER NOT NULL,
    trimmed_bytes INTEGER NOT NULL
) STRICT;
INSERT INTO holdings SELECT owner, sum(size), 0 FROM runs WHERE finished_at IS NOT NULL GROUP BY owner;

DROP TRIGGER run_ended;
DROP TRIGGER run_erased;
ALTER TABLE queue DROP COLUMN ended_bytes;

CREATE TRIGGER run_ended AFTER UPDATE OF finished_at ON runs BEGIN
    INSERT INTO holdings VALUES (new.owner, new.size, 0) ON CONFLICT DO UPDATE SET bytes = bytes + new.size;
    UPDATE callbacks SET due = new.finished_at WHERE seq = new.seq;
END;

CREATE TRIGGER run_trimmed AFTER UPDATE OF trimmed ON runs BEGIN
    UPDATE holdings SET bytes = bytes - old.size + new.size, trimmed_bytes = trimmed_bytes + new.size
    WHERE owner = new.owner;
END;

CREATE TRIGGER run_erased AFTER DELETE ON runs WHEN old.finished_at IS NOT NULL BEGIN
    UPDATE holdings SET bytes = bytes - old.size, trimmed_bytes = trimmed_bytes - old.trimmed * old.size
    WHERE owner = old.owner;
    DELETE FROM holdings WHERE owner = old.owner AND bytes = 0;
END;
