"""The documents of each collection in schema/mongodb/schema.json.

A key of several fields is an embedded document, so that the index on `_id` is the only one that
most collections need. MongoDB compares those field by field, in the order written here.
"""

from collections.abc import Callable, Iterable
from typing import Any, NotRequired, TypedDict

from tenuto.search.attributes import Value
from tenuto.store import protocol as p


class Meta(TypedDict):
    _id: str
    shards: int
    shard_hash: str
    reads: NotRequired[int]  # Changed before each read, to prove that the primary still is one.
    schema_version: NotRequired[str]  # Once a set-up has finished.


class Shard(TypedDict):
    _id: int
    epoch: int
    owner: str
    claim: str  # Tells the call that gave it this epoch.
    commits: int  # Each changes it, and so conflicts with a claim.


class Note(TypedDict):
    _id: str
    data: bytes


class Domain(TypedDict):
    _id: str
    name: str
    revision: int
    data: bytes


class WorkflowKey(TypedDict):
    domain_id: str
    workflow_id: str


class Workflow(TypedDict):
    _id: WorkflowKey
    data: bytes


class RequestKey(WorkflowKey):
    key: str


class Request(TypedDict):
    _id: RequestKey
    run_id: str


class Run(TypedDict):
    _id: str
    shard: int
    domain_id: str
    workflow_id: str
    wake_at: int
    data: bytes


class PartKey(TypedDict):
    run_id: str
    key: str


class Part(TypedDict):
    _id: PartKey
    data: bytes


class ChunkKey(TypedDict):
    branch: str
    last_id: int


class Chunk(TypedDict):
    _id: ChunkKey
    first_id: int
    data: bytes


class DeadBranch(TypedDict):
    _id: str


class QueuedKey(TypedDict):
    queue: str
    position: int
    run_id: str


class Queued(TypedDict):
    _id: QueuedKey
    shard: int
    domain_id: str
    workflow_id: str
    item_id: int


class Attribute(TypedDict):
    domain_id: str
    name: str
    values: list[Value]
    start_time: int


class Listing(TypedDict):
    """That of a lane has only `attributes`, so no search of a domain finds it."""

    _id: str
    update_time: int
    close_time: int | None
    close_status: int | None
    execution_status: int
    history_length: int | None
    details: bytes
    domain_id: str
    workflow_id: str
    workflow_type: str
    task_list: str
    cron_schedule: str | None
    cluster_scope: str | None
    cluster_name: str | None
    start_time: int
    execution_time: int
    summary: bytes
    is_cron: int
    clusters: int
    attributes: NotRequired[list[Attribute]]


class AttributeKind(TypedDict):
    _id: str
    kind: int


class BlobKey(TypedDict):
    domain_id: str
    digest: str


class Blob(TypedDict):
    _id: BlobKey
    sealed: bool
    put_at: int
    puts: int  # Each chunk changes it, and so conflicts with sealing.


class BlobChunkKey(BlobKey):
    position: int


class BlobChunk(TypedDict):
    _id: BlobChunkKey
    data: bytes


class BlobUseKey(BlobKey):
    id: str


class BlobUse(TypedDict):
    _id: BlobUseKey
    data: bytes


COLLECTIONS: dict[str, type] = {
    "tenuto": Meta,
    "shards": Shard,
    "notes": Note,
    "domains": Domain,
    "workflows": Workflow,
    "requests": Request,
    "runs": Run,
    "parts": Part,
    "history": Chunk,
    "dead_branches": DeadBranch,
    "backlog": Queued,
    "listings": Listing,
    "attribute_kinds": AttributeKind,
    "blobs": Blob,
    "blob_chunks": BlobChunk,
    "blob_uses": BlobUse,
}


def use_key(use: p.BlobUse) -> BlobUseKey:
    return BlobUseKey(domain_id=use.domain_id, digest=use.digest, id=use.id)


def chunk(found: Chunk) -> p.Chunk:
    return p.Chunk(first_id=found["first_id"], data=found["data"], **found["_id"])


def queued(found: Queued) -> p.Queued:
    run = found["shard"], found["domain_id"], found["workflow_id"]
    key = found["_id"]
    return p.Queued(key["queue"], key["position"], key["run_id"], *run, found["item_id"])


def listing(found: Any) -> p.Listing:
    return p.Listing(found["_id"], *(found[name] for name in p.Listing._fields[1:]))


def _attributes(found: Listing) -> list[p.PutAttribute]:
    return [
        p.PutAttribute(found["_id"], each["name"], value, each["domain_id"], each["start_time"])
        for each in found.get("attributes", ())
        for value in each["values"]
    ]


DUMPS: dict[type, tuple[str, Callable[[Any], Iterable[Any]]]] = {
    p.PutWorkflow: ("workflows", lambda d: [p.PutWorkflow(data=d["data"], **d["_id"])]),
    p.PutRequest: ("requests", lambda d: [p.PutRequest(run_id=d["run_id"], **d["_id"])]),
    p.PutRun: ("runs", lambda d: [p.PutRun(d["_id"], *(d[f] for f in p.PutRun._fields[1:]))]),
    p.PutPart: ("parts", lambda d: [p.PutPart(data=d["data"], **d["_id"])]),
    p.Chunk: ("history", lambda d: [chunk(d)]),
    p.Queued: ("backlog", lambda d: [queued(d)]),
    p.Listing: ("listings", lambda d: [listing(d)] if "domain_id" in d else []),
    p.PutAttribute: ("listings", _attributes),
    p.Blob: ("blobs", lambda d: [p.Blob(sealed=d["sealed"], put_at=d["put_at"], **d["_id"])]),
    p.BlobChunk: ("blob_chunks", lambda d: [p.BlobChunk(data=d["data"], **d["_id"])]),
    p.BlobUse: ("blob_uses", lambda d: [p.BlobUse(data=d["data"], **d["_id"])]),
}
"""For each kind of row, its collection and the rows that a document there holds."""
