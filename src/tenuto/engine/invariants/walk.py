"""Goes through every row that an invariant is about, from any point on."""

from collections.abc import Collection
from typing import get_args

from tenuto.engine.invariants import chosen
from tenuto.store.protocol import Listing, Name, Named, PutRun, PutWorkflow, Store
from tenuto.wire.scans import Kind, Subject

_RESERVED = " "  # A task list's queue begins with a domain id.
_KINDS: tuple[Kind, ...] = get_args(Kind)
_ROWS: dict[Kind, Named] = {"run": PutRun, "workflow": PutWorkflow, "listing": Listing}


async def subjects(
    store: Store, after: Subject | None, limit: int, invariants: Collection[str] = ()
) -> list[Subject]:
    """The next few, all of one kind. None are left at the end."""
    for kind in _KINDS[_KINDS.index(after.kind) if after else 0 :]:
        if chosen(invariants, kind):
            last = after if after and after.kind == kind else None
            if kind == "task":
                return await _tasks(store, last, limit)
            name = Name(last.domain_id, last.workflow_id, last.run_id) if last else None
            if names := await store.names(_ROWS[kind], name, limit):
                return [Subject(kind, *each) for each in names]
    return []


async def _tasks(store: Store, last: Subject | None, limit: int) -> list[Subject]:
    queue, after = (last.queue, (last.position, last.run_id)) if last else ("", (0, ""))
    while not (rows := await store.backlog(queue, after, limit)) or queue.startswith(_RESERVED):
        if not (queue := await store.next_backlog(queue)):
            return []
        after = (0, "")
    return [Subject("task", r.domain_id, r.workflow_id, r.run_id, queue, r.position) for r in rows]
