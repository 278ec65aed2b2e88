-- Format 1. Times are milliseconds since 1970. Text that comes from users is UTF-8 in bytea, since it may hold NUL.

CREATE TABLE tidepool (format bigint NOT NULL);
INSERT INTO tidepool VALUES (0);

-- The active server counts `beats` up. `server` is the id of its data directory, and NULL once it has stepped down.
CREATE TABLE heartbeat (term bigint NOT NULL, server text, beats bigint NOT NULL);
INSERT INTO heartbeat VALUES (0, NULL, 0);

-- The term that may write. Every transaction of the active server locks this row, so it is apart from the heartbeat.
CREATE TABLE leader (term bigint NOT NULL);
INSERT INTO leader VALUES (0);

CREATE FUNCTION fence(own bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM leader WHERE term = own FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'term % is over', own USING ERRCODE = 'TP001';
    END IF;
END $$;

-- What a data directory has in small files: secrets, tokens, environments and the index of problems.
CREATE TABLE documents (
    kind text NOT NULL,
    name text COLLATE "C" NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE TABLE workspaces (
    owner      text COLLATE "C" NOT NULL,
    name       text COLLATE "C" NOT NULL,
    holder     text,
    blob       text,
    size       bigint NOT NULL,
    saved_at   bigint,
    used_at    bigint NOT NULL,
    save_error bytea,
    PRIMARY KEY (owner, name)
);

CREATE TABLE queue (enabled boolean NOT NULL);
INSERT INTO queue VALUES (true);

-- A run is 'queued' until it ends, also while it is being graded.
CREATE TABLE runs (
    seq             bigint PRIMARY KEY,
    id              uuid NOT NULL UNIQUE,
    owner           text COLLATE "C" NOT NULL,
    environment     bigint NOT NULL,
    environment_uid uuid,
    priority        bigint NOT NULL,
    key             bytea,
    idempotency_key bytea,
    fingerprint     bytea,
    status          text COLLATE "C" NOT NULL,
    verdict         text COLLATE "C",
    score           double precision,
    max_score       double precision,
    attempts        bigint NOT NULL,
    error           bytea,
    size            bigint NOT NULL,
    trimmed         boolean NOT NULL,
    due             bigint NOT NULL,
    queued_at       bigint NOT NULL,
    started_at      bigint,
    finished_at     bigint,
    retried_as      uuid,
    retry_of        uuid,
    metadata        text,
    dialect         text COLLATE "C",
    problem         text COLLATE "C",
    problem_version text,
    problem_owner   text COLLATE "C"
);
CREATE UNIQUE INDEX runs_by_idempotency_key ON runs (owner, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status, seq);
CREATE INDEX runs_by_owner ON runs (owner, seq);
CREATE INDEX runs_by_environment ON runs (environment, seq);
CREATE INDEX runs_by_key ON runs (key, seq) WHERE key IS NOT NULL;
CREATE INDEX runs_by_verdict ON runs (verdict, seq) WHERE verdict IS NOT NULL;
CREATE INDEX runs_by_problem ON runs (problem, seq) WHERE problem IS NOT NULL;
CREATE INDEX runs_by_dialect ON runs (dialect, owner, seq) WHERE dialect IS NOT NULL;
CREATE INDEX runs_by_end ON runs (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX runs_by_owner_and_end ON runs (owner, trimmed, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX runs_by_problem_and_verdict ON runs (problem, verdict, seq)
    WHERE problem IS NOT NULL AND verdict IS NOT NULL;
CREATE INDEX runs_by_problem_and_environment ON runs (problem, environment, seq) WHERE problem IS NOT NULL;
CREATE INDEX runs_by_environment_and_verdict ON runs (environment, verdict, seq) WHERE verdict IS NOT NULL;
CREATE INDEX runs_to_retry ON runs (seq) WHERE status = 'failed' AND retried_as IS NULL;

-- What a run is found by.
CREATE TABLE search (
    seq   bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    text  text COLLATE "C" NOT NULL,
    grams text[] COLLATE "C" NOT NULL
);
CREATE INDEX search_by_grams ON search USING gin (grams) WITH (fastupdate = off);

-- Bodies lie apart, so that a change of status does not write them again.
CREATE TABLE requests (
    seq         bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    traceparent text,
    tracestate  text,
    body        bytea NOT NULL
);
CREATE TABLE jobs (seq bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE, body bytea NOT NULL);
CREATE TABLE progress (seq bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE, body bytea NOT NULL);

-- A large outcome is in the blob store.
CREATE TABLE outcomes (
    seq  bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    size bigint NOT NULL,
    body bytea,
    blob text,
    CHECK ((body IS NULL) <> (blob IS NULL))
);
CREATE INDEX outcomes_by_blob ON outcomes (blob) WHERE blob IS NOT NULL;

-- `due` is set from the run's end until the last attempt.
CREATE TABLE callbacks (
    seq      bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    owner    text COLLATE "C" NOT NULL,
    origin   text COLLATE "C" NOT NULL,
    url      text NOT NULL,
    status   text NOT NULL,
    attempts bigint NOT NULL,
    error    bytea,
    due      bigint
);
CREATE INDEX callbacks_due ON callbacks (owner, origin, due) WHERE due IS NOT NULL;

-- The bytes of each token's ended runs, and how many of them are in trimmed runs.
CREATE TABLE holdings (owner text COLLATE "C" PRIMARY KEY, bytes bigint NOT NULL, trimmed_bytes bigint NOT NULL);

CREATE FUNCTION count_holdings() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF old.finished_at IS NOT NULL THEN
        UPDATE holdings SET bytes = bytes - old.size, trimmed_bytes = trimmed_bytes - old.trimmed::int * old.size
        WHERE owner = old.owner;
    END IF;
    IF new.finished_at IS NOT NULL THEN
        INSERT INTO holdings VALUES (new.owner, new.size, new.trimmed::int * new.size)
        ON CONFLICT (owner) DO UPDATE
        SET bytes = holdings.bytes + excluded.bytes, trimmed_bytes = holdings.trimmed_bytes + excluded.trimmed_bytes;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER count_holdings AFTER INSERT OR DELETE OR UPDATE OF size ON runs
    FOR EACH ROW EXECUTE FUNCTION count_holdings();
