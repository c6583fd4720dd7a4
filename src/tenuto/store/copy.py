"""Copies a stopped store into an empty one of any kind, a page at a time, and checks the copy.

From before its first row until it has been checked, the target has a note that keeps servers from
opening it. A copy that finds that note clears what it can, and begins again.
"""

import contextlib
import hashlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import msgspec

from tenuto.env import SECOND, Env
from tenuto.store import HALF_COPIED, check_whole, connect, open_unchecked, urls
from tenuto.store import protocol as p
from tenuto.store.protocol import Store, StoreError
from tenuto.wire.limits import MIB

_NODES = "node/"
_WATCH = 2 * SECOND  # A running node changes its note more often than this.
_CARRIED = re.compile(r"[^/]*/(decision|activity)/| archive/")  # Not the search index's queue.
_COMMIT_ROWS, _COMMIT_BYTES = 1000, 4 * MIB


class AttributeKind(NamedTuple):
    name: str
    kind: int


NAMES: dict[type, str] = {
    p.DomainRow: "domains",
    AttributeKind: "kinds of search attribute",
    p.PutWorkflow: "workflow ids",
    p.PutRequest: "request ids",
    p.PutRun: "runs, lanes and schedules",
    p.PutPart: "parts of runs",
    p.Chunk: "chunks of history",
    p.Queued: "waiting tasks",
    p.Listing: "listings",
    p.PutAttribute: "search attributes",
    p.BlobUse: "references to blobs",
    p.BlobChunk: "chunks of blobs",
    p.Blob: "blobs",  # Last, since a sealed blob takes no more chunks.
}

Advance = Callable[[int], None]
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]
"""Shows one stage, given its name and its number of rows if that is known."""


class Tally(NamedTuple):
    rows: int
    digest: int  # The sum of the rows' hashes, which does not depend on their order.


def _unshown(_stage: str, _rows: int | None) -> AbstractContextManager[Advance]:
    return contextlib.nullcontext(lambda _: None)


async def copy(
    source_url: str, target_url: str, env: Env, progress: Progress = _unshown
) -> dict[str, int]:
    """Returns how many rows there are of each kind. Raises `StoreError`."""
    source_name, target_name = urls.redact(source_url), urls.redact(target_url)
    if source_url == target_url:
        raise StoreError(f"{source_name} cannot be copied onto itself.")
    if not await _exists(source_url, env):
        raise StoreError(f"There is no store at {source_name}.")
    async with contextlib.AsyncExitStack() as stack:
        source = await open_unchecked(source_url, env)
        stack.push_async_callback(source.close)
        await check_whole(source, source_url)
        await _check_stopped(source, source_name, env)
        if not (domains := await source.domains()):
            raise StoreError(f"{source_name} is empty. The store to copy from comes first.")
        target = await open_unchecked(target_url, env)
        stack.push_async_callback(target.close)
        origin = min(domain.id for domain in domains).encode()
        is_again = await _check_target(target, target_name, source, origin)

        # A claim also fences a node that is only paused, and finishes a commit that a crash cut.
        held = await _Holder.of(source, source_name)
        await target.put_note(HALF_COPIED, origin)
        writer = await _Holder.of(target, target_name)
        with progress("Reading", None) as advance:
            before = await _tally(source, advance)
        total = sum(tally.rows for tally in before.values())
        if is_again:
            with progress("Clearing", None) as advance:
                await _clear(writer, env.clock.now(), advance)
        with progress("Copying", total) as advance:
            for kind in NAMES:
                async for page in _pages(source, kind):
                    await _put(writer, kind, page, env.clock.now())
                    advance(len(page))
        with progress("Verifying", 2 * total) as advance:
            copied, after = await _tally(target, advance), await _tally(source, advance)
        await held.check()
        await writer.check()
        if after != before:
            raise StoreError(f"{source_name} changed meanwhile. Stop its servers, and copy again.")
        if wrong := [NAMES[kind] for kind in NAMES if copied[kind] != after[kind]]:
            raise StoreError(
                f"The copy differs from {source_name} in its {', '.join(wrong)}, so no server will "
                f"open it. Delete {target_name}, and copy again."
            )
        await target.put_note(p.IDENTITY, (await source.notes(p.IDENTITY)).get(p.IDENTITY))
        await target.put_note(HALF_COPIED, None)
    return {NAMES[kind]: tally.rows for kind, tally in after.items()}


async def _exists(url: str, env: Env) -> bool:
    """Opening it would set it up."""
    database = await connect(url, env)
    try:
        return await database.schema_version() is not None
    finally:
        await database.close()


async def _check_stopped(store: Store, name: str, env: Env) -> None:
    """A file that is in use cannot be opened at all."""
    if store.is_shared and (before := await store.notes(_NODES)):
        await env.sleep(_WATCH)
        if (await store.notes(_NODES)).items() - before.items():
            raise StoreError(f"A server is running on {name}. Stop every node, and copy again.")


async def _check_target(target: Store, name: str, source: Store, origin: bytes) -> bool:
    """Says whether it holds an earlier attempt at the same copy."""
    if target.shards != source.shards:
        raise StoreError(f"{name} has {target.shards} shards, and the source {source.shards}.")
    if earlier := await target.notes(HALF_COPIED):
        if earlier[HALF_COPIED] != origin:
            raise StoreError(f"{name} has part of a copy of another store. Name a new database.")
        return True
    for kind, rows in NAMES.items():
        async with contextlib.aclosing(_pages(target, kind)) as pages:
            if await anext(pages, None):
                raise StoreError(f"{name} is not empty: it has {rows}. Name a new database.")
    return False


class _Holder(NamedTuple):
    """A store whose shards are all ours."""

    store: Store
    name: str
    epochs: dict[int, int]

    @staticmethod
    async def of(store: Store, name: str) -> _Holder:
        holder = _Holder(store, name, await p.acquire(store, range(store.shards)))
        if len(holder.epochs) < store.shards:
            raise holder._taken()
        return holder

    def _taken(self) -> StoreError:
        return StoreError(f"Another process is using {self.name}. Stop it, and copy again.")

    async def check(self) -> None:
        checks = [p.Batch(shard, epoch, []) for shard, epoch in self.epochs.items()]
        if p.Outcome.FENCED in await self.store.commit(checks):
            raise self._taken()

    async def write(self, rows: Iterable[p.Write]) -> None:
        """Not every row tells its shard. Any one will do as the fence, since we hold them all."""
        for some in _groups(rows):
            (outcome,) = await self.store.commit([p.Batch(0, self.epochs[0], some)])
            if outcome is p.Outcome.FENCED:
                raise self._taken()
            if outcome is p.Outcome.REFUSED:
                largest = max(some, key=_size)
                raise StoreError(
                    f"{self.name} refused some rows. The largest is of {largest[0]}, and has "
                    f"{_size(largest)} bytes. Check the database's limits on size."
                )


def _size(row: Sequence[Any]) -> int:
    return sum(len(value) for value in row if isinstance(value, bytes | str))


def _groups(rows: Iterable[p.Write]) -> Iterable[list[p.Write]]:
    group: list[p.Write] = []
    size = 0
    for row in rows:
        if group and (len(group) == _COMMIT_ROWS or size + _size(row) > _COMMIT_BYTES):
            yield group
            group, size = [], 0
        group.append(row)
        size += _size(row)
    if group:
        yield group


async def _pages(store: Store, kind: type) -> AsyncGenerator[list[Any]]:
    """Of the rows that belong in a copy. None is empty."""
    if kind is p.DomainRow:
        pages = _once(await store.domains())
    elif kind is AttributeKind:
        pages = _once([AttributeKind(*each) for each in (await store.attribute_kinds()).items()])
    else:
        pages = store.dump(kind)
    async for page in pages:
        if kind is p.Queued:
            page = [row for row in page if _CARRIED.match(row.queue)]
        elif kind is p.Blob:  # One that is not sealed is only its chunks.
            page = [row._replace(sealed=True) for row in page if row.sealed]
        if page:
            yield page


async def _once(rows: list[Any]) -> AsyncIterator[list[Any]]:
    yield rows


async def _put(writer: _Holder, kind: type, rows: list[Any], now: int) -> None:
    store = writer.store
    if kind is p.DomainRow:
        stored = {row.id: row.revision for row in await store.domains()}
        for row in rows:  # A store takes only the next revision.
            for revision in range(stored.get(row.id, 0) + 1, row.revision + 1):
                await store.put_domain(row._replace(revision=revision))
    elif kind is AttributeKind:
        await store.add_attribute_kinds(dict(rows))
    elif kind is p.BlobChunk:
        for row in rows:
            await store.put_blob_chunk(p.BlobKey(*row[:2]), row.position, row.data, now)
    elif kind is p.Blob:
        for row in rows:
            await store.seal_blob(p.BlobKey(*row[:2]), row.put_at)
    else:
        await writer.write(rows)


def _undoing(row: Any) -> p.Write:
    match row:
        case p.PutWorkflow():
            return p.DeleteWorkflow(row.domain_id, row.workflow_id)
        case p.Chunk():
            return p.DeleteBranch(row.branch)
        case p.Queued():
            return p.Dequeue(row.queue, row.position, row.run_id)
    return p.DeleteRun(row.run_id)


async def _clear(writer: _Holder, now: int, advance: Advance) -> None:
    """The source may have run since. Domains cannot be deleted, but can be put again."""
    store = writer.store
    for kind in (*p.DUMPED, p.Chunk):  # A store may finish deleting history only when it is read.
        if kind is p.BlobChunk:
            continue
        async for page in store.dump(kind):
            if kind is p.Blob:
                for row in page:
                    await store.delete_blob(p.BlobKey(*row[:2]), now)
            elif kind is p.BlobUse:
                for row in page:
                    await store.delete_blob_use(row)
            else:
                await writer.write(set(map(_undoing, page)))
            advance(len(page))


async def _tally(store: Store, advance: Advance) -> dict[type, Tally]:
    tallies = {}
    for kind in NAMES:
        rows = digest = 0
        async for page in _pages(store, kind):
            rows, digest = rows + len(page), digest + sum(map(_hash, page))
            advance(len(page))
        tallies[kind] = Tally(rows, digest)
    return tallies


def _hash(row: Any) -> int:
    if type(row) is p.PutAttribute and not isinstance(row.value, str):
        # A database may give back 2.0 as 2, or True as 1.
        row = (row._replace(value=""), str(row.value.as_integer_ratio()))
    return int.from_bytes(hashlib.sha256(msgspec.msgpack.encode(row)).digest())
