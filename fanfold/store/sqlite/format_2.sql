-- What format version 2 adds to schema.sql. A new store takes the same way as an upgraded one.

ALTER TABLE jobs ADD priority INT DEFAULT 0;
ALTER TABLE jobs ADD concurrency INT DEFAULT 0;
ALTER TABLE jobs ADD most_out INT DEFAULT 0;  -- its rows that may run at once; 0 until the first claim
ALTER TABLE jobs ADD claimable INT DEFAULT 0;
ALTER TABLE jobs ADD turn REAL DEFAULT 0;
ALTER TABLE jobs ADD closing INT DEFAULT 0;  -- its closing row is ready, which is not listed in `ready`
ALTER TABLE jobs ADD objects INT DEFAULT 0;  -- its large values are in the object store
-- A process of format 1 that is still open writes every column of a job back, and cannot write this one.
ALTER TABLE jobs ADD format INT AS (2);
CREATE INDEX jobs_by_turn ON jobs (turn, created) WHERE claimable;
CREATE INDEX closing_jobs ON jobs (created) WHERE closing;
CREATE INDEX jobs_by_fingerprint ON jobs (fingerprint, status);

CREATE TABLE present_turn (turn REAL);
INSERT INTO present_turn VALUES (0);
-- When a job's provider batches next need tending.
CREATE TABLE alarms (job TEXT PRIMARY KEY, due REAL) WITHOUT ROWID;
CREATE INDEX alarms_by_time ON alarms (due);
-- The latest change of each job, for other processes to hear of.
CREATE TABLE news (number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT UNIQUE, time REAL);
-- See pages.py. The kinds are inputs, ended and records.
CREATE TABLE pages (
    job TEXT, kind TEXT, first INT, count INT, size INT, body BLOB, PRIMARY KEY (job, kind, first)
) WITHOUT ROWID;

PRAGMA user_version = 2;
