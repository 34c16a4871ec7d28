-- The tables of format version 1, which format_2.sql extends. The version is kept in PRAGMA user_version.
-- Blobs are encoded by fanfold.core.codec; money is in picodollars.

CREATE TABLE jobs (
    id TEXT PRIMARY KEY, name TEXT, fingerprint TEXT DEFAULT '',
    status TEXT DEFAULT 'staging', reason_kind TEXT DEFAULT '', reason TEXT DEFAULT '',
    controls BLOB DEFAULT x'', revision INT DEFAULT 0, generation INT DEFAULT 0,
    budget INT DEFAULT -1, max_failure_rate REAL DEFAULT 1,
    total INT DEFAULT 0, ok INT DEFAULT 0, failed INT DEFAULT 0, ready INT DEFAULT 0, running INT DEFAULT 0,
    next_row INT DEFAULT 0,
    recent TEXT DEFAULT '',  -- the last hundred top-level rows: x for a failed one
    in_flight INT DEFAULT 0, unknown INT DEFAULT 0, spent INT DEFAULT 0, reserved INT DEFAULT 0,
    tool_asks INT DEFAULT 0, batch_asks INT DEFAULT 0,
    created REAL, started REAL DEFAULT 0, finished REAL DEFAULT 0
);
CREATE INDEX jobs_by_status ON jobs (status, finished);
CREATE INDEX jobs_by_age ON jobs (created);

-- A job's own spec is the definition of its map "rows".
CREATE TABLE definitions (job TEXT, map TEXT, body BLOB, PRIMARY KEY (job, map));
CREATE TABLE maps (
    job TEXT, id TEXT, parent INT, first INT, size INT, generation INT,
    started INT DEFAULT 0, ended INT DEFAULT 0, failed INT DEFAULT 0,
    PRIMARY KEY (job, id)
) WITHOUT ROWID;
CREATE INDEX maps_by_parent ON maps (job, parent);

-- A row is in exactly one of ready (as part of a range), running, waiting and outcomes.
CREATE TABLE inputs (job TEXT, row INT, body BLOB, PRIMARY KEY (job, row));
CREATE TABLE ready (turn INTEGER PRIMARY KEY, job TEXT, map TEXT, start INT, stop INT);
CREATE INDEX ready_by_job ON ready (job, turn);
CREATE TABLE running (
    job TEXT, row INT, map TEXT, runner TEXT, token INT, woken INT DEFAULT 0, PRIMARY KEY (job, row)
) WITHOUT ROWID;
CREATE TABLE waiting (job TEXT, row INT, map TEXT, PRIMARY KEY (job, row)) WITHOUT ROWID;
CREATE TABLE outcomes (job TEXT, row INT, failed INT, body BLOB, PRIMARY KEY (job, row));
CREATE INDEX failed_outcomes ON outcomes (job, row) WHERE failed;

CREATE TABLE crashes (job TEXT, row INT, count INT, PRIMARY KEY (job, row)) WITHOUT ROWID;
CREATE TABLE journal (job TEXT, row INT, path TEXT, entry BLOB, PRIMARY KEY (job, row, path));
CREATE TABLE asks (job TEXT, kind TEXT, id TEXT, row INT, request BLOB, PRIMARY KEY (job, kind, id));

-- Attempts in flight, and those whose cost is unknown. `gates` lists the permits held, a line each.
CREATE TABLE attempts (
    id TEXT PRIMARY KEY, job TEXT, runner TEXT, top INT, model TEXT, reserve INT, gates TEXT, unknown INT DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE tallies (
    job TEXT, row INT,
    prompt INT, completion INT, cache_read INT, cache_write INT, reasoning INT, cost INT, unpriced INT,
    attempts INT, unknown INT, cached_prompt INT, cached_completion INT, hits INT, notes TEXT,
    PRIMARY KEY (job, row)
) WITHOUT ROWID;
CREATE TABLE counters (job TEXT, "group" TEXT, name TEXT, count INT, PRIMARY KEY (job, "group", name)) WITHOUT ROWID;
CREATE TABLE gates (
    key TEXT PRIMARY KEY, used REAL, in_flight INT, opens REAL, accepted INT, mark INT, marked REAL,
    old_mark INT, old_marked REAL, accepted_then INT, slowed REAL, rate REAL, is_measured INT, strays INT,
    unpaced_until REAL
) WITHOUT ROWID;

-- Oldest first by rowid.
CREATE TABLE cache (key TEXT UNIQUE, job TEXT, saved REAL, reply BLOB);
CREATE TABLE cache_size (bytes INT);
INSERT INTO cache_size VALUES (0);
CREATE TRIGGER cache_grows AFTER INSERT ON cache BEGIN
    UPDATE cache_size SET bytes = bytes + length(new.reply) + 200;
END;
CREATE TRIGGER cache_shrinks AFTER DELETE ON cache BEGIN
    UPDATE cache_size SET bytes = bytes - length(old.reply) - 200;
END;

CREATE TABLE leases (runner TEXT PRIMARY KEY, report BLOB);
CREATE TABLE turns (duty TEXT PRIMARY KEY, holder TEXT, until REAL);
CREATE TABLE records (job TEXT, "table" TEXT, key TEXT, value BLOB, PRIMARY KEY (job, "table", key));
