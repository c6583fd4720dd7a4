"""Deletes the server's blobs once nothing refers to them.

Deleting a run leaves its uses behind, and so costs nothing more. A sweep drops each use whose row
has gone or names the blob no longer, and then each blob that has no use and is past its grace.

Nothing here needs a lock, and any number of nodes may sweep at once. A use has an id of its own,
so one that was found dead is never confused with a later one. Whoever adds a use, or puts the same
bytes, first renews the blob, and the store deletes none that has been renewed.
"""

import asyncio
import logging

import msgspec

from tenuto.engine.blob_uses import GRACE, Holder
from tenuto.engine.commits import Commits
from tenuto.env import MINUTE, Env
from tenuto.store.protocol import Blob, BlobKey, BlobUse, Damaged, Store, StoreError

log = logging.getLogger(__name__)

_SETTLING = MINUTE  # After an outage, cut commits are finished and waiting calls land first.
_INTERVAL = 60 * MINUTE
_REST = 10  # Times the length of the last sweep, at least.


async def run(store: Store, env: Env, commits: Commits) -> None:
    await env.sleep(_SETTLING)
    while True:
        began = env.clock.now()
        if commits.holds(0):
            try:
                await commits.landed()
                if deleted := await sweep(store, began - GRACE):
                    log.info("Deleted unused blobs", extra={"count": deleted})
            except StoreError as error:
                log.warning("Unused blobs are left for the next sweep. %s", error)
        await env.sleep(min(max(_INTERVAL, _REST * (env.clock.now() - began)), GRACE))


async def sweep(store: Store, before: int) -> int:
    """Returns how many blobs it deleted. What was put or used from `before` on stays."""
    async for uses in store.dump(BlobUse):
        for use in uses:
            if not await _is_live(store, use, before):
                await store.delete_blob_use(use)
            await asyncio.sleep(0)  # A store need not suspend.
    deleted = 0
    async for blobs in store.dump(Blob):
        for blob in blobs:
            key = BlobKey(blob.domain_id, blob.digest)
            if blob.put_at < before and not await store.has_blob_use(key):
                deleted += await store.delete_blob(key, before)
            await asyncio.sleep(0)
    return deleted


async def _is_live(store: Store, use: BlobUse, before: int) -> bool:
    try:
        holder = msgspec.msgpack.decode(use.data, type=Holder)
        if holder.at >= before:  # A read may see a use before the rest of its commit.
            return True
        if holder.event_id:
            return bool(await store.history(holder.owner, holder.event_id, holder.event_id + 1, 1))
        return use.digest.encode() in (await store.parts(holder.owner)).get(holder.part, b"")
    except msgspec.DecodeError, Damaged:
        return True
