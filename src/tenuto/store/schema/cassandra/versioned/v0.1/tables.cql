-- What changes only by compare-and-set: the schema's version, claims, domains, attributes' kinds.
-- It comes first, since it marks the keyspace as Tenuto's.
CREATE TABLE tenuto_registers (
    name text,
    key text,
    version bigint STATIC,
    data blob,
    PRIMARY KEY (name, key)
);

-- The latest commit of each open store. Writing it is the commit point.
CREATE TABLE journals (
    writer bigint PRIMARY KEY,
    generation bigint,
    entry blob
);

CREATE TABLE notes (
    shelf int,
    name text,
    data blob,
    PRIMARY KEY (shelf, name)
);

CREATE TABLE blobs (
    id text,
    position bigint,
    sealed boolean STATIC,
    put_at bigint STATIC,
    chunk text,
    PRIMARY KEY (id, position)
);

-- Ordered indexes, in buckets of time: wake-ups, backlogs and lists of runs. A row that is removed
-- stays for a day with `live` 0. One that a stale replica brings back is only a needless look.
CREATE TABLE index_rows (
    id text,
    position bigint,
    run_id text,
    live int,
    data blob,
    PRIMARY KEY (id, position, run_id)
) WITH gc_grace_seconds = 86400;

-- The buckets that may have live entries. A mark that comes back is swept again.
CREATE TABLE marks (
    shelf text,
    name text,
    bucket bigint,
    writer bigint,
    stamp bigint,
    PRIMARY KEY (shelf, name, bucket, writer)
) WITH gc_grace_seconds = 0;

-- The tables below hold records. A value is in `small` or in `large`, so that a page of rows has a
-- bounded size. A `size` of -1 stands for a removed row.
CREATE TABLE names (
    id text, key text, size int, small blob, large blob, PRIMARY KEY (id, key)
) WITH gc_grace_seconds = 86400;

CREATE TABLE pieces (
    id text, key text, size int, small blob, large blob, PRIMARY KEY (id, key)
) WITH gc_grace_seconds = 86400;

CREATE TABLE workflows (
    id text, key text, size int, small blob, large blob, PRIMARY KEY (id, key)
);

CREATE TABLE requests (
    id text, key text, size int, small blob, large blob, PRIMARY KEY (id, key)
);

CREATE TABLE runs (
    id text, key text, size int, small blob, large blob, PRIMARY KEY (id, key)
);

CREATE TABLE parts (
    id text, key text, size int, small blob, large blob, PRIMARY KEY (id, key)
);

CREATE TABLE history (
    id text, key text, size int, small blob, large blob, PRIMARY KEY (id, key)
);

CREATE TABLE blob_chunks (
    id text, key text, size int, small blob, large blob, PRIMARY KEY (id, key)
);

-- Which rows of history and parts refer to each blob.
CREATE TABLE blob_uses (
    id text, key text, size int, small blob, large blob, PRIMARY KEY (id, key)
) WITH gc_grace_seconds = 86400;
