"""A copy of a subject's rows, as JSON with their bytes in base64, for before they are changed."""

import contextlib
from typing import Any

import msgspec

from tenuto.engine.invariants.audit import UNREADABLE, chunks_from
from tenuto.engine.invariants.looks import Look
from tenuto.store.protocol import Store
from tenuto.wire import limits


async def of(look: Look) -> bytes:
    """A row that the store itself cannot read is null."""
    store, subject = look.store, look.subject
    rows: dict[str, Any] = {"subject": subject}
    if subject.kind == "task":
        return msgspec.json.encode(rows)
    for name, reading in {
        "record": store.workflow(*look.key),
        "state": store.run(*look.key, look.run_id),
        "parts": store.parts(look.run_id),
    }.items():
        rows[name] = None
        with contextlib.suppress(*UNREADABLE):
            rows[name] = await reading
    rows["listings"] = [each._asdict() for each in await store.listings([look.run_id])]
    branches = dict.fromkeys([*(name for _, name in look.audit.branches), look.run_id])
    rows["history"] = [chunk for name in branches for chunk in await _chunks(store, name)]
    return msgspec.json.encode(rows)


async def _chunks(store: Store, branch: str) -> list[dict[str, Any]]:
    found, next_id, size = list[dict[str, Any]](), 1, limits.PAGE_BYTES
    while True:
        try:
            chunks = await chunks_from(store, branch, next_id, size)
        except UNREADABLE:  # Go on a chunk at a time, and an event at a time past a damaged one.
            next_id, size = next_id + (size == 1), 1
            continue
        if not chunks:
            return found
        found += [chunk._asdict() for chunk in chunks]
        next_id = chunks[-1].last_id + 1
