-- Text is compared by its bytes. It cannot hold NUL, which is stored as U+0001 U+0001, and U+0001
-- itself as U+0001 U+0002.
--
-- An index whose condition is `run_id <> 'its name'` has every row. Only a query that repeats the
-- condition can use it, so the plans do not depend on statistics.

CREATE TABLE tenuto_meta (
    schema_version text PRIMARY KEY,
    shards integer NOT NULL,
    shard_hash text NOT NULL
);

CREATE TABLE shards (
    shard integer PRIMARY KEY,
    epoch bigint NOT NULL DEFAULT 0,
    owner text NOT NULL DEFAULT ''
) WITH (fillfactor = 40, vacuum_truncate = off);

CREATE TABLE notes (
    name text COLLATE "C" PRIMARY KEY,
    data bytea NOT NULL
) WITH (fillfactor = 40, vacuum_truncate = off);

CREATE TABLE domains (
    id text COLLATE "C" PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    revision bigint NOT NULL,
    data bytea NOT NULL
);

CREATE TABLE workflows (
    domain_id text COLLATE "C" NOT NULL,
    workflow_id text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (domain_id, workflow_id)
) WITH (fillfactor = 90);

CREATE TABLE requests (
    domain_id text COLLATE "C" NOT NULL,
    workflow_id text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,
    PRIMARY KEY (domain_id, workflow_id, digest)
);
CREATE INDEX requests_by_run ON requests (run_id);

-- Most steps leave the wake-up as it is, and with room in the page they then touch no index.
CREATE TABLE runs (
    wake_at bigint NOT NULL,
    shard integer NOT NULL,
    run_id text COLLATE "C" PRIMARY KEY,
    domain_id text COLLATE "C" NOT NULL,
    workflow_id text COLLATE "C" NOT NULL,
    data bytea NOT NULL
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = off);
CREATE INDEX runs_by_wake ON runs (wake_at, run_id) WHERE run_id <> 'runs_by_wake';

CREATE TABLE parts (
    run_id text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (run_id, key)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = off);

CREATE TABLE history (
    first_id bigint NOT NULL,
    last_id bigint NOT NULL,
    size integer GENERATED ALWAYS AS (length(data)) STORED,
    branch text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (branch, last_id)
);

-- Rows die at the front of a queue, where a scan has to step over them until they are vacuumed.
-- To give pages back, a vacuum would lock commits out.
CREATE TABLE backlog (
    position bigint NOT NULL,
    item_id bigint NOT NULL,
    shard integer NOT NULL,
    queue text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    domain_id text COLLATE "C" NOT NULL,
    workflow_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (queue, position, run_id)
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = off);

-- What searches see of each run. Times are Unix nanoseconds.
CREATE TABLE listings (
    start_time bigint NOT NULL,
    execution_time bigint NOT NULL,
    update_time bigint NOT NULL,
    close_time bigint,
    history_length bigint,
    close_status integer,
    execution_status integer NOT NULL,
    size integer GENERATED ALWAYS AS (length(summary) + length(details) + 200) STORED,
    run_id text COLLATE "C" PRIMARY KEY,
    domain_id text COLLATE "C" NOT NULL,
    workflow_id text COLLATE "C" NOT NULL,
    workflow_type text COLLATE "C" NOT NULL,
    task_list text COLLATE "C" NOT NULL,
    cron_schedule text COLLATE "C",
    cluster_scope text COLLATE "C",
    cluster_name text COLLATE "C",
    details bytea NOT NULL,
    summary bytea NOT NULL
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX listings_by_start ON listings (domain_id, start_time)
    WHERE run_id <> 'listings_by_start';
CREATE INDEX listings_by_status ON listings (domain_id, close_status, start_time)
    WHERE run_id <> 'listings_by_status';
CREATE INDEX listings_by_type ON listings (domain_id, workflow_type, start_time)
    WHERE run_id <> 'listings_by_type';
CREATE INDEX listings_by_id ON listings (domain_id, workflow_id, start_time)
    WHERE run_id <> 'listings_by_id';

-- A row for each value of each custom search attribute. `head` is the start of the value.
CREATE TABLE attributes (
    start_time bigint NOT NULL,
    form smallint NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    domain_id text COLLATE "C" NOT NULL,
    head text COLLATE "C" NOT NULL,
    value text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,
    PRIMARY KEY (run_id, name, digest)
);
CREATE INDEX attributes_by_value ON attributes (domain_id, name, head, start_time)
    WHERE run_id <> 'attributes_by_value';

CREATE TABLE attribute_kinds (
    name text COLLATE "C" PRIMARY KEY,
    kind integer NOT NULL
);

-- Offloaded payloads, under their SHA-256.
CREATE TABLE blobs (
    domain_id text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    sealed boolean NOT NULL,
    put_at bigint NOT NULL,
    PRIMARY KEY (domain_id, digest)
);

CREATE TABLE blob_chunks (
    domain_id text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    position bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (domain_id, digest, position)
);

-- Which rows of history and parts refer to each blob.
CREATE TABLE blob_uses (
    domain_id text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (domain_id, digest, id)
);
