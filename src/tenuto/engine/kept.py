"""Keeps data of any size under a name: as a blob, which a closed run of the server's refers to."""

import hashlib

from tenuto.core import builtin, keeping
from tenuto.engine.engine import Engine
from tenuto.engine.runs import Target
from tenuto.store.protocol import BlobKey
from tenuto.wire import limits, references


async def keep(engine: Engine, workflow_type: str, workflow_id: str, data: bytes) -> None:
    """It takes the place of what had that id. `sdk.kept` reads it."""
    store, env, size = engine.store, engine.env, limits.BLOB_CHUNK_BYTES
    await engine.domains.store_builtin(builtin.SYSTEM)
    domain = engine.domains.named(builtin.SYSTEM)
    key = BlobKey(domain.id, hashlib.sha256(data).hexdigest())
    if not await store.renew_blob(key, env.clock.now()):
        for index, first in enumerate(range(0, len(data), size)):
            await store.put_blob_chunk(key, index, data[first : first + size], env.clock.now())
        await store.seal_blob(key, env.clock.now())
    reference = references.on_server(key.digest, len(data))
    await engine.afar.update(Target(domain, workflow_id), keeping.keep, workflow_type, reference)
