CREATE TABLE meta (
    schema_version TEXT NOT NULL,
    shards INTEGER NOT NULL,
    shard_hash TEXT NOT NULL
) STRICT;

CREATE TABLE shards (
    shard INTEGER PRIMARY KEY,
    epoch INTEGER NOT NULL
) STRICT;

CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    data BLOB NOT NULL
) STRICT;

-- SQLite does not notice damage inside a value, so each `data` has its CRC-32 beside it.
CREATE TABLE domains (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    revision INTEGER NOT NULL,
    data BLOB NOT NULL,
    crc INTEGER NOT NULL
) STRICT;

CREATE TABLE workflows (
    domain_id TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    data BLOB NOT NULL,
    crc INTEGER NOT NULL,
    UNIQUE (domain_id, workflow_id)
) STRICT;

CREATE TABLE requests (
    domain_id TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    key TEXT NOT NULL,
    run_id TEXT NOT NULL,
    UNIQUE (domain_id, workflow_id, key)
) STRICT;
CREATE INDEX requests_by_run ON requests (run_id);

-- Run ids sort by time and no key starts with the shard, so one commit touches few pages.
CREATE TABLE runs (
    run_id TEXT NOT NULL UNIQUE,
    shard INTEGER NOT NULL,
    domain_id TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    wake_at INTEGER NOT NULL,
    data BLOB NOT NULL,
    crc INTEGER NOT NULL
) STRICT;
CREATE INDEX runs_by_wake ON runs (wake_at, run_id);

CREATE TABLE parts (
    run_id TEXT NOT NULL,
    key TEXT NOT NULL,
    data BLOB NOT NULL,
    crc INTEGER NOT NULL,
    UNIQUE (run_id, key)
) STRICT;

CREATE TABLE history (
    branch TEXT NOT NULL,
    first_id INTEGER NOT NULL,
    last_id INTEGER NOT NULL,
    data BLOB NOT NULL,
    crc INTEGER NOT NULL,
    UNIQUE (branch, last_id)
) STRICT;

CREATE TABLE backlog (
    queue TEXT NOT NULL,
    position INTEGER NOT NULL,
    run_id TEXT NOT NULL,
    shard INTEGER NOT NULL,
    domain_id TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    item_id INTEGER NOT NULL,
    PRIMARY KEY (queue, position, run_id)
) STRICT, WITHOUT ROWID;

-- What searches see of each run. Times are Unix nanoseconds.
CREATE TABLE listings (
    run_id TEXT NOT NULL UNIQUE,
    update_time INTEGER NOT NULL,
    close_time INTEGER,
    close_status INTEGER,
    execution_status INTEGER NOT NULL,
    history_length INTEGER,
    details BLOB NOT NULL,
    domain_id TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    workflow_type TEXT NOT NULL,
    task_list TEXT NOT NULL,
    cron_schedule TEXT,
    cluster_scope TEXT,
    cluster_name TEXT,
    start_time INTEGER NOT NULL,
    execution_time INTEGER NOT NULL,
    summary BLOB NOT NULL
) STRICT;
CREATE INDEX listings_by_start ON listings (domain_id, start_time);
CREATE INDEX listings_by_status ON listings (domain_id, close_status, start_time);
CREATE INDEX listings_by_type ON listings (domain_id, workflow_type, start_time);
CREATE INDEX listings_by_id ON listings (domain_id, workflow_id, start_time);

-- A row for each value of each custom search attribute.
CREATE TABLE attributes (
    run_id TEXT NOT NULL,
    name TEXT NOT NULL,
    value ANY NOT NULL,
    domain_id TEXT NOT NULL,
    start_time INTEGER NOT NULL,
    PRIMARY KEY (domain_id, name, value, start_time, run_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX attributes_by_run ON attributes (run_id, name);

CREATE TABLE attribute_kinds (
    name TEXT PRIMARY KEY,
    kind INTEGER NOT NULL
) STRICT;

-- Offloaded payloads, under their SHA-256.
CREATE TABLE blobs (
    domain_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    sealed INTEGER NOT NULL,
    put_at INTEGER NOT NULL,
    PRIMARY KEY (domain_id, digest)
) STRICT, WITHOUT ROWID;

CREATE TABLE blob_chunks (
    domain_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    position INTEGER NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (domain_id, digest, position)
) STRICT;

-- Which rows of history and parts refer to each blob.
CREATE TABLE blob_uses (
    domain_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    id TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (domain_id, digest, id)
) STRICT, WITHOUT ROWID;
