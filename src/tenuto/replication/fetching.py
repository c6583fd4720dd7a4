"""Copies history and blobs from another cluster. Neither shows until a run's row names it.

Only one cluster ever writes a branch, and only appends to it, so every copy is a prefix of the
same chunks.
"""

import asyncio
import hashlib
from collections.abc import Iterable, Iterator, Sequence

from tenuto.core.run import Run
from tenuto.engine.cache import Entry, Key
from tenuto.engine.engine import Engine
from tenuto.engine.runs import commit_failed
from tenuto.replication import calls
from tenuto.replication.calls import Piece, Span
from tenuto.replication.dead_letters import Cause, Unfit
from tenuto.replication.remotes import Remotes
from tenuto.store.protocol import BlobKey, Chunk, StoreError
from tenuto.wire import limits, references
from tenuto.wire.errors import ApiError


def spans(run: Run) -> Iterator[Span]:
    branches = run.live.branches
    ends = [*(first for first, _ in branches[1:]), run.facts.next_event_id]
    return (Span(name, first, end) for (first, name), end in zip(branches, ends, strict=True))


def stage(entry: Entry, chunks: Sequence[Chunk], *, is_new: bool) -> None:
    """Add chunks to a branch that may be ahead of every run."""
    timeline, branch = entry.record.timeline, chunks[-1].branch
    assert timeline is not None
    timeline.ahead[branch] = chunks[-1].last_id
    if is_new:
        timeline.unused.append(branch)
    entry.write(chunks)


class Fetcher:
    def __init__(self, engine: Engine, remotes: Remotes) -> None:
        self._engine = engine
        self._remotes = remotes
        self._copying: dict[tuple[BlobKey, str], asyncio.Future[Exception | None]] = {}

    async def history(self, source: str, key: Key, span: Span, known: int) -> None:
        """`known` is an event id before which the branch is surely here."""
        runs, store, next_id = self._engine.runs, self._engine.store, max(span.first_id, known)
        entry = await runs.replica(key)
        if next_id >= span.end_id or await store.history(
            span.branch, span.end_id - 1, span.end_id, 1
        ):
            return
        while chunks := await store.history(span.branch, next_id, span.end_id, limits.PAGE_BYTES):
            next_id = chunks[-1].last_id + 1
        while next_id < span.end_id:
            chunks = await self.chunks(source, key, Span(span.branch, next_id, span.end_id))
            if entry is not await runs.replica(key):
                raise commit_failed()
            stage(entry, chunks, is_new=next_id == span.first_id)
            await runs.flush(entry)
            next_id = chunks[-1].last_id + 1

    async def chunks(self, source: str, key: Key, span: Span) -> list[Chunk]:
        """At least the first, with their blobs."""
        chunks = await self._remotes.call(source, calls.HISTORY, span)
        if not chunks or chunks[0].first_id != span.first_id:
            raise Unfit(Cause.HISTORY, f"Event {span.first_id} of {span.branch} is missing.")
        await self.blobs(key[0], [source], (chunk.data for chunk in chunks))
        return chunks

    async def blobs(self, domain_id: str, sources: Sequence[str], rows: Iterable[bytes]) -> None:
        for data in rows:
            for digest in references.digests(data) if references.BLOB in data else ():
                await self.blob(BlobKey(domain_id, digest), sources)

    async def blob(self, key: BlobKey, sources: Sequence[str]) -> None:
        """If none of them has it, it stays missing. A copy goes on when its caller leaves."""
        failure = None
        for source in sources:
            if await self._engine.commits.blobs.renew(key):
                return
            if (key, source) not in self._copying:
                self._copying[key, source] = asyncio.get_running_loop().create_future()
                self._engine.spawn(self._copy(key, source))
            failure = await asyncio.shield(self._copying[key, source]) or failure
        if failure and not await self._engine.commits.blobs.renew(key):
            raise failure

    async def _copy(self, key: BlobKey, source: str) -> None:
        store, env, content, index = self._engine.store, self._engine.env, hashlib.sha256(), 0
        failure: Exception | None = None
        try:
            while data := await self._remotes.call(source, calls.BLOB, Piece(key, index)):
                await env.threads.run(lambda: content.update(data or b""))
                await store.put_blob_chunk(key, index, data, env.clock.now())
                index += 1
            if content.hexdigest() == key.digest:
                await store.seal_blob(key, env.clock.now())
            elif index:
                failure = Unfit(Cause.BLOB, f"Blob {key.digest} does not have that SHA-256.")
        except (ApiError, StoreError) as error:
            failure = error
        finally:
            self._copying.pop((key, source)).set_result(failure)
