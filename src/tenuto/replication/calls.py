"""The calls that clusters make of each other, and those that their nodes need among themselves.

They share `cluster.calls.VERSION`, and its rules for what a release may change.
"""

from typing import Any

from tenuto.cluster.calls import codec
from tenuto.core.letters import Letter
from tenuto.core.state import Era, WorkflowRecord
from tenuto.store import protocol
from tenuto.store.protocol import BlobKey, Chunk
from tenuto.wire import pb
from tenuto.wire.messages import Empty, Record
from tenuto.wire.methods import Method
from tenuto.wire.replication import FeedInfo

KINDS: tuple[type[Any], ...] = (
    *(protocol.PutWorkflow, protocol.PutRequest, protocol.PutRun, protocol.UpdateRun),
    *(protocol.PutPart, protocol.DeletePart, protocol.Chunk, protocol.Listing),
    *(protocol.UpdateListing, protocol.ClearAttributes, protocol.PutAttribute),
)
"""The rows that replicate. On the wire each goes by its place here."""


class Delta(Record):
    """The rows of one commit."""

    base: Era | None
    stamp: Era
    rows: list[tuple[int, tuple[Any, ...]]]


class Shipment(Record):
    """It is acknowledged once the receiver has durably taken it, beaten it or parked it.

    The answer is false if it was parked.
    """

    domain_id: str
    workflow_id: str
    source: str
    deltas: list[Delta] = []
    eras: list[Era] | None = None  # The sender's, if its deltas do not say all.
    extras: list[str] = []  # Runs that are not in reach of its timeline: lost ones, or old ones.
    has_strays: bool = False


class Ask(Record):
    domain_id: str
    workflow_id: str
    eras: list[Era] | None  # The asker's. Without them, only the named runs are given.
    run_ids: list[str]


class Copy(Record):
    run_id: str
    head: bytes
    parts: dict[str, bytes]


class Survey(Record):
    record: WorkflowRecord
    runs: list[Copy]
    earlier: str  # The latest of the runs that the asker may also lack, and that did not fit.


class Span(Record):
    branch: str
    first_id: int
    end_id: int


class Piece(Record):
    key: BlobKey
    index: int


class Catalog(Record):
    source: str
    records: list[pb.Domain]
    search_kinds: dict[str, int]


class Receipt(Record):
    refusals: dict[str, str]  # Why, for each domain's id or attribute's name.
    has_dead_letters: bool


class Abroad(Record):
    """A letter for a workflow id that is active in the cluster that gets it."""

    domain_id: str
    workflow_id: str
    letter: Letter


class Drain(Record):
    record: pb.Domain
    target: str


class Drained(Record):
    record: pb.Domain  # Which may know of further failovers.
    pending: list[int]  # Shards.


class Mark(Record):
    """A point that each shard has to reach."""

    domain_id: str
    version: int
    cluster: str = ""


def _method(name: str, request: Any, response: Any) -> Method[Any, Any]:
    return Method(f"/tenuto.v1.Replication/{name}", codec(request), codec(response))


SHIP: Method[Shipment, bool] = _method("Ship", Shipment, bool)
SURVEY: Method[Ask, Survey] = _method("Survey", Ask, Survey)
HISTORY: Method[Span, list[Chunk]] = _method("History", Span, list[Chunk])
BLOB: Method[Piece, bytes | None] = _method("Blob", Piece, bytes | None)
DOMAINS: Method[Catalog, Receipt] = _method("Domains", Catalog, Receipt)
GREET: Method[Empty, list[pb.Domain]] = _method("Greet", Empty, list[pb.Domain])
DELIVER: Method[Abroad, str | None] = _method("Deliver", Abroad, str | None)
DRAIN: Method[Drain, Drained] = _method("Drain", Drain, Drained)
FEEDS: Method[Empty, list[FeedInfo]] = _method("Feeds", Empty, list[FeedInfo])

# Between the nodes of one cluster. The first two give the epochs that have reached a mark.
DRAINED: Method[Mark, dict[int, int]] = _method("Drained", Mark, dict[int, int])
SWEPT: Method[Mark, dict[int, int]] = _method("Swept", Mark, dict[int, int])
OWN_FEEDS: Method[Empty, list[FeedInfo]] = _method("OwnFeeds", Empty, list[FeedInfo])
