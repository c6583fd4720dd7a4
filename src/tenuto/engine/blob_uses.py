"""Records which stored rows refer to which of the server's blobs, for `blob_sweep`.

A chunk of history or a part that names a blob is committed together with a *use* that names the
row. Before that commit the blob is renewed, so no sweep can take it while the use is on its way.

If it has gone, the commit is refused, and for a while so is each request that names it. What still
names it some seconds later was copied from another run, as a child's result is. That goes through,
because to refuse it would only block a run for good.
"""

import asyncio
from collections.abc import Iterable, Sequence

import msgspec

from tenuto.engine.cache import Key
from tenuto.env import DAY, MINUTE, SECOND, Env
from tenuto.store.protocol import BlobKey, BlobUse, Chunk, PutPart, Store, Write
from tenuto.wire import references
from tenuto.wire.errors import BadRequest
from tenuto.wire.messages import Record

GRACE = DAY
"""A blob stays for this long after it was last put or referred to."""

_FRESH = GRACE // 24  # One that this node renewed so lately needs no renewal.
_REMEMBERED = 4096
_SUSPECT = MINUTE
_UNDER_WAY = 5 * SECOND  # For the requests that were let in before a blob was missed.


class Holder(Record):
    """The row that a use stands for: the chunk of a branch that has an event, or a run's part."""

    at: int
    owner: str
    event_id: int
    part: str


class BlobUses:
    def __init__(self, store: Store, env: Env) -> None:
        self.missing: dict[BlobKey, int] = {}
        """What commits were lately refused for, and since when."""

        self._store = store
        self._env = env
        self._renewed: dict[BlobKey, int] = {}

    def collect(self, domain_id: str, writes: list[Write]) -> list[BlobKey]:
        """Add the uses of the rows in a batch, and return their blobs."""
        keys = []
        for row in writes:
            if (type(row) is Chunk or type(row) is PutPart) and references.BLOB in row.data:
                place = (row.first_id, "") if isinstance(row, Chunk) else (0, row.key)
                holder = msgspec.msgpack.encode(Holder(self._env.clock.now(), row[0], *place))
                for digest in references.digests(row.data):
                    keys.append(BlobKey(domain_id, digest))
                    writes.append(BlobUse(domain_id, digest, self._env.new_id(), holder))
        return keys

    def renewed(self, key: BlobKey, at: int) -> None:
        self._renewed.pop(key, None)
        self._renewed[key] = at
        if len(self._renewed) > _REMEMBERED:
            del self._renewed[next(iter(self._renewed))]

    async def renew(self, key: BlobKey) -> bool:
        """Says whether the blob is there."""
        now = self._env.clock.now()
        if is_there := await self._store.renew_blob(key, now):
            self.renewed(key, now)
        return is_there

    async def refusals(self, named: Sequence[tuple[Key, list[BlobKey]]]) -> set[Key]:
        """Renew the blobs that some batches name, and say which batches cannot be committed."""
        since = self._env.clock.now() - _FRESH
        stale = list(
            dict.fromkeys(b for _, blobs in named for b in blobs if self._renewed.get(b, 0) < since)
        )
        found = await asyncio.gather(*map(self.renew, stale))
        gone = [blob for blob, is_there in zip(stale, found, strict=True) if not is_there]
        refused = set(filter(self._is_newly_missed, gone))
        return {key for key, blobs in named if not refused.isdisjoint(blobs)}

    def _is_newly_missed(self, blob: BlobKey) -> bool:
        clock = self._env.clock
        if blob not in self.missing:
            self.missing[blob] = clock.now()
            clock.call_later(_SUSPECT, lambda: self.missing.pop(blob))
        return clock.now() - self.missing[blob] < _UNDER_WAY

    async def check(self, domain_id: str, request: bytes) -> None:
        """Refuse a request that names one of the `missing`, unless that has been put again."""
        for digest in references.digests(request):
            if (key := BlobKey(domain_id, digest)) in self.missing and not await self.renew(key):
                raise BadRequest(
                    f"The request refers to blob {digest}, which the server does not have. One "
                    "that no run refers to is deleted after a day. Send the payload again."
                )


async def absent(store: Store, domain_id: str, rows: Iterable[bytes]) -> list[str]:
    """The blobs that a run's serialized events and parts refer to, but that cannot be read."""
    digests = dict.fromkeys(digest for data in rows for digest in references.digests(data))
    return [
        digest
        for digest in digests
        if await store.blob_chunk(BlobKey(domain_id, digest), 0, True) is None
    ]
