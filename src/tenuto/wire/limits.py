"""The limits that a caller can meet. docs/limits.md says what happens at each."""

from tenuto.env import MINUTE, SECOND

KIB = 1024
MIB = 1024 * KIB

MESSAGE_BYTES = 64 * MIB  # What Go and cadence-web accept.
THRIFT_VALUES = 500_000  # Structs and texts in one request. An activity takes about 10.
HEADER_BYTES = 64 * KIB  # Of a call's metadata.
PAYLOAD_BYTES = 2 * MIB
BLOB_BYTES = 1024 * MIB  # A worker holds a payload in memory, a few times over.
BLOB_CHUNK_BYTES = 1 * MIB
NAME_BYTES = 1000
ERROR_BYTES = 64 * KIB  # Of the details that are kept of a first or latest error.
TRANSACTION_BYTES = 14 * MIB
CHECKPOINT_BYTES = 3 * KIB  # Of one decision. They are in its run's row, which should fit a page.

GATE_WAIT = 2 * SECOND  # Below Java's 3 s deadline.
OPEN_BYTES = 160 * MIB  # Of the new work that is being served. One domain gets half.
PARKED_CALLS = 60_000  # Likewise.
OPEN_CALLS = 20_000  # Unary ones, on one connection.
ARRIVING_BYTES = 160 * MIB  # Of TChannel's unfinished calls. One connection gets half.
UNREAD_UNARY_BYTES = 160 * MIB  # Of replies. One connection gets half, which fits any message.
UNREAD_BYTES = 16 * MIB  # Of a link's replies, before its calls wait.

HISTORY_BYTES = 200 * MIB
HISTORY_EVENTS = 204_800
SIGNALS = 10_000
WAITING_QUERIES = 10_000
BUFFERED_EVENTS = 1000
BUFFERED_BYTES = 8 * MIB

PAGE_EVENTS = 1000
PAGE_BYTES = 1 * MIB  # With one more event it stays under the 4 MiB that Java and Python accept.

SEARCH_KEYS = 100
SEARCH_VALUE_BYTES = 2 * KIB
SEARCH_BYTES = 40 * KIB
QUERY_CHARACTERS = 256 * KIB
QUERY_VALUES = 2000  # cadence-web sends a term for each run that is selected.
QUERY_DEPTH = 32
PAGE_RUNS = 1000
ARCHIVE_SEGMENTS = 256  # That one page of an archive's search reads.
RESET_POINTS = 20
BAD_BINARIES = 10
SCHEDULE_BUFFER = 1000
LANE_PLACES = 1_000_000
BACKFILLS = 10
FAILOVERS_KEPT = 100
CLUSTER_ATTRIBUTES = 1000
GRACEFUL_FAILOVER = 300 * SECOND
BACKFILL_FIRES = 10_000
PAGE_FINDINGS = 100  # At least, but for the last page of a scan or a fix.
FINDING_PAGES = 1000
BATCH_CONCURRENCY = 256
TOKEN_BYTES = 16 * KIB

DECISION_TIMEOUT = 240 * SECOND
DECISION_HEARTBEATS = 30 * MINUTE
TASK_POLL = 60 * SECOND
HISTORY_POLL = 20 * SECOND

LEASE = 10 * SECOND
"""A task that a Tenuto worker took is offered again when it is not renewed for this long."""
