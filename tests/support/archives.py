"""An archive in a real folder, on a virtual clock."""

from support import decisions as d
from tenuto.blobs.folder import Folder
from tenuto.env import SystemThreads
from tenuto.wire import pb

ENABLED, DISABLED = pb.ARCHIVAL_STATUS_ENABLED, pb.ARCHIVAL_STATUS_DISABLED


class Switch:
    """With no threads, a test can tell when all is still."""

    def __init__(self, monkeypatch):
        self.is_down = self.is_garbling = False
        self.reads = []
        put, get = Folder.put, Folder.get

        async def at_once(_, function):
            return function()

        def checked_put(folder, key, data):
            self._check()
            put(folder, key, data[:-1] if self.is_garbling else data)

        def checked_get(folder, key):
            self._check()
            self.reads.append(key)
            return get(folder, key)

        monkeypatch.setattr(SystemThreads, "run", at_once)
        monkeypatch.setattr(Folder, "put", checked_put)
        monkeypatch.setattr(Folder, "get", checked_get)

    def _check(self):
        if self.is_down:
            raise OSError("the disk is away")


async def configure(server, name="default", *, days=None, **fields):
    if days is not None:
        fields["workflow_execution_retention_period"] = d.seconds(days * 86400)
    changed = await server.call("UpdateDomain", name=name, update_mask={"paths": fields}, **fields)
    return changed.domain


async def enable(server, days=0):
    return await configure(
        server, days=days, history_archival_status=ENABLED, visibility_archival_status=ENABLED
    )


async def closed(server, id="w", **fields):
    run_id = await server.start(id, **fields)
    await server.decide(d.complete())
    return run_id
