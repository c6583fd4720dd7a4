-- Text is UTF-8 in binary columns, which compare it exactly and let a key have 1,000 bytes of it.
-- The first table marks the database as Tenuto's, so that an interrupted set-up can go on.

CREATE TABLE tenuto_meta (
    schema_version VARBINARY(32) PRIMARY KEY,
    shards INT NOT NULL,
    shard_hash VARBINARY(32) NOT NULL
) ENGINE = InnoDB;

CREATE TABLE shards (
    shard INT PRIMARY KEY,
    epoch BIGINT NOT NULL DEFAULT 0,
    owner VARBINARY(1024) NOT NULL DEFAULT ''
) ENGINE = InnoDB;

CREATE TABLE notes (
    name VARBINARY(2048) PRIMARY KEY,
    data LONGBLOB NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE domains (
    id VARBINARY(255) PRIMARY KEY,
    name VARBINARY(2048) NOT NULL UNIQUE,
    revision BIGINT NOT NULL,
    data LONGBLOB NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE workflows (
    domain_id VARBINARY(255) NOT NULL,
    workflow_id VARBINARY(2560) NOT NULL,
    data LONGBLOB NOT NULL,
    PRIMARY KEY (domain_id, workflow_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE requests (
    domain_id VARBINARY(255) NOT NULL,
    workflow_id VARBINARY(2560) NOT NULL,
    "key" VARBINARY(4096) NOT NULL,
    run_id VARBINARY(255) NOT NULL,
    digest BINARY(16) NOT NULL,
    PRIMARY KEY (domain_id, workflow_id, digest),
    INDEX requests_by_run (run_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE runs (
    run_id VARBINARY(255) PRIMARY KEY,
    shard INT NOT NULL,
    domain_id VARBINARY(255) NOT NULL,
    workflow_id VARBINARY(2560) NOT NULL,
    wake_at BIGINT NOT NULL,
    data LONGBLOB NOT NULL,
    INDEX runs_by_wake (wake_at, run_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE parts (
    run_id VARBINARY(255) NOT NULL,
    "key" VARBINARY(2560) NOT NULL,
    data LONGBLOB NOT NULL,
    PRIMARY KEY (run_id, "key")
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE history (
    branch VARBINARY(255) NOT NULL,
    first_id BIGINT NOT NULL,
    last_id BIGINT NOT NULL,
    data LONGBLOB NOT NULL,
    size INT AS (length(data)) STORED,
    PRIMARY KEY (branch, last_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE backlog (
    queue VARBINARY(2560) NOT NULL,
    position BIGINT NOT NULL,
    run_id VARBINARY(255) NOT NULL,
    shard INT NOT NULL,
    domain_id VARBINARY(255) NOT NULL,
    workflow_id VARBINARY(2560) NOT NULL,
    item_id BIGINT NOT NULL,
    PRIMARY KEY (queue, position, run_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- What searches see of each run. Times are Unix nanoseconds.
CREATE TABLE listings (
    run_id VARBINARY(255) PRIMARY KEY,
    update_time BIGINT NOT NULL,
    close_time BIGINT,
    close_status INT,
    execution_status INT NOT NULL,
    history_length BIGINT,
    details LONGBLOB NOT NULL,
    domain_id VARBINARY(255) NOT NULL,
    workflow_id VARBINARY(2560) NOT NULL,
    workflow_type VARBINARY(2048) NOT NULL,
    task_list VARBINARY(2048) NOT NULL,
    cron_schedule MEDIUMBLOB,
    cluster_scope MEDIUMBLOB,
    cluster_name MEDIUMBLOB,
    start_time BIGINT NOT NULL,
    execution_time BIGINT NOT NULL,
    summary LONGBLOB NOT NULL,
    size INT AS (length(summary) + length(details) + 200) STORED,
    INDEX listings_by_start (domain_id, start_time),
    INDEX listings_by_status (domain_id, close_status, start_time),
    INDEX listings_by_type (domain_id, workflow_type, start_time),
    INDEX listings_by_id (domain_id, workflow_id, start_time)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- A row for each value of each custom search attribute. `head` is the start of the value.
CREATE TABLE attributes (
    run_id VARBINARY(255) NOT NULL,
    name VARBINARY(1024) NOT NULL,
    value VARBINARY(8192) NOT NULL,
    domain_id VARBINARY(255) NOT NULL,
    start_time BIGINT NOT NULL,
    form TINYINT NOT NULL,
    head VARBINARY(800) NOT NULL,
    digest BINARY(16) NOT NULL,
    PRIMARY KEY (run_id, name, digest),
    INDEX attributes_by_value (domain_id, name, head, start_time)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE attribute_kinds (
    name VARBINARY(1024) PRIMARY KEY,
    kind INT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Offloaded payloads, under their SHA-256.
CREATE TABLE blobs (
    domain_id VARBINARY(255) NOT NULL,
    digest VARBINARY(255) NOT NULL,
    sealed BOOLEAN NOT NULL,
    put_at BIGINT NOT NULL,
    PRIMARY KEY (domain_id, digest)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE blob_chunks (
    domain_id VARBINARY(255) NOT NULL,
    digest VARBINARY(255) NOT NULL,
    position BIGINT NOT NULL,
    data LONGBLOB NOT NULL,
    PRIMARY KEY (domain_id, digest, position)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Which rows of history and parts refer to each blob.
CREATE TABLE blob_uses (
    domain_id VARBINARY(255) NOT NULL,
    digest VARBINARY(255) NOT NULL,
    id VARBINARY(255) NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (domain_id, digest, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
