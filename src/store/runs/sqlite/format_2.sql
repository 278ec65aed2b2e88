-- From format 1 to format 2. No row is rewritten, so the step takes no time or space however large the file is.

-- What the grader is to do. A job is deleted when its run ends. A run that was queued in format 1 has none, and is
-- translated from its request when it starts.
CREATE TABLE jobs (
    seq  INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    body BLOB NOT NULL
) STRICT;

-- The first byte of an outcome tells its format, so the JSON reports of format 1 stay as they are.
ALTER TABLE results RENAME TO outcomes;
