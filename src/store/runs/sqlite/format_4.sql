-- From format 3 to format 4. No body is rewritten. The server fills `search` and `search_grams` anew.

-- The run that this one repeats.
ALTER TABLE runs ADD COLUMN retry_of BLOB;
UPDATE runs SET retry_of = earlier.id FROM runs AS earlier WHERE earlier.retried_as = runs.id;

CREATE INDEX runs_by_problem_and_verdict ON runs (problem, verdict) WHERE problem IS NOT NULL AND verdict IS NOT NULL;
CREATE INDEX runs_by_problem_and_environment ON runs (problem, environment) WHERE problem IS NOT NULL;
CREATE INDEX runs_by_environment_and_verdict ON runs (environment, verdict) WHERE verdict IS NOT NULL;
CREATE INDEX runs_to_retry ON runs (status) WHERE status = 'failed' AND retried_as IS NULL;

-- The index of `search`. Its rowid is the run's seq.
DELETE FROM search;
CREATE VIRTUAL TABLE search_grams USING fts5(grams, content='', contentless_delete=1, detail=none, tokenize=ascii);
CREATE TRIGGER search_erased AFTER DELETE ON search BEGIN
    DELETE FROM search_grams WHERE rowid = old.seq;
END;
