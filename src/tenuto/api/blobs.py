"""The server's own blobs: chunked rows, in the domain that put them, under their SHA-256.

A blob can be read once it is sealed, which checks its content. From then on it does not change.
"""

import hashlib

from tenuto.api.call import Call
from tenuto.store.protocol import BlobKey
from tenuto.wire import limits
from tenuto.wire.errors import BadRequest, NotFound
from tenuto.wire.messages import BlobChunk, BlobName, Empty


def _key(call: Call, request: BlobName | BlobChunk) -> BlobKey:
    return BlobKey(call.domain.id, request.digest)


async def renew(call: Call, request: BlobName) -> bool:
    """Whether the blob is there, so that it need not be sent."""
    return await call.engine.commits.blobs.renew(_key(call, request))


async def put(call: Call, request: BlobChunk) -> Empty:
    now = call.engine.env.clock.now()
    await call.engine.store.put_blob_chunk(_key(call, request), request.index, request.data, now)
    return Empty()


async def seal(call: Call, request: BlobName) -> Empty:
    store, key, content = call.engine.store, _key(call, request), hashlib.sha256()
    now = call.engine.env.clock.now()
    if await renew(call, request):  # Which also keeps a sweep from the chunks that are checked.
        return Empty()
    for index in range(-(-request.size // limits.BLOB_CHUNK_BYTES)):
        chunk = await store.blob_chunk(key, index, sealed=False)
        await call.engine.env.threads.run(lambda: content.update(chunk or b""))  # noqa: B023
    if content.hexdigest() != request.digest:
        raise BadRequest(f"The chunks of blob {request.digest} do not have that SHA-256.")
    await store.seal_blob(key, now)
    call.engine.commits.blobs.renewed(key, now)
    return Empty()


async def get(call: Call, request: BlobChunk) -> bytes:
    store, key = call.engine.store, _key(call, request)
    chunk = await store.blob_chunk(key, request.index, sealed=True)
    if chunk is None and call.domain.is_replicated:  # A query's may have been put in another.
        others = [name for name in call.domain.clusters if name != call.engine.group.here]
        await call.replicator.receiver.fetcher.blob(key, others)
        chunk = await store.blob_chunk(key, request.index, sealed=True)
    if chunk is None:
        raise NotFound(f"There is no blob {request.digest} in domain {call.domain.name}.")
    return chunk
