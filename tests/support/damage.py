"""Changes a store's rows behind the engine's back, and runs the scanner and the fixer."""

import contextlib
import itertools

import msgspec

from tenuto.core.builtin import SYSTEM
from tenuto.core.state import WorkflowRecord
from tenuto.engine import saved
from tenuto.sdk.kept import Kept
from tenuto.store import protocol as p
from tenuto.system.scanner import fixer, scanner
from tenuto.wire import scans

_NUMBERS = itertools.count()


async def finish(server, work, within=600):
    return await server.clock.finish(work, within, step=0.1)


def kept(server):
    return Kept(server.node.system.client(SYSTEM).call, server.env)


async def begin(server, workflow=scanner, **scope):
    named = workflow.options(id=f"pass-{next(_NUMBERS)}", task_list=scans.TASK_LIST)
    client = server.node.system.client(SYSTEM)
    return await finish(server, client.start(named, scans.Scope(**scope)))


async def findings(server, report):
    return [f for page in range(report.pages) for f in await kept(server).findings(report, page)]


async def scan(server, **scope):
    return await findings(server, await finish(server, (await begin(server, **scope)).result()))


async def fix(server, **scope):
    return await scan(server, workflow=fixer, **scope)


class Rows:
    """Those of one workflow id."""

    def __init__(self, server, workflow_id="w", run_id="", domain="default"):
        self.server, self.store, self._run_id = server, server.raw, run_id
        self.key = (server.engine.domains.named(domain).id, workflow_id)
        self.shard = p.shard_of(*self.key, self.store.shards)

    async def write(self, *writes):
        batch = p.Batch(self.shard, (await self.store.claims())[self.shard].epoch, list(writes))
        assert await self.store.commit([batch]) == [p.Outcome.COMMITTED]

    async def record(self):
        return msgspec.msgpack.decode(await self.store.workflow(*self.key), type=WorkflowRecord)

    async def row(self):
        self._run_id = self._run_id or (await self.record()).current
        return p.PutRun(
            self._run_id, self.shard, *self.key, *await self.store.run(*self.key, self._run_id)
        )

    async def id(self):
        return (await self.row()).run_id

    @contextlib.asynccontextmanager
    async def head(self):
        row = await self.row()
        yield (head := saved.decode_head(row.data))
        await self.write(row._replace(data=saved.encode(head)))

    async def put(self, **changes):
        await self.write((await self.row())._replace(**changes))

    async def own(self, kind):
        run_id = await self.id()
        return [row for row in await self.server.rows(kind) if run_id in row[:3]]

    async def lose(self, *kinds):
        """Of what `DeleteRun` takes."""
        others = {p.PutRun, p.PutPart, p.PutRequest, p.Listing, p.PutAttribute}.difference(kinds)
        staying = [row for kind in sorted(others, key=str) for row in await self.own(kind)]
        await self.write(p.DeleteRun(await self.id()))
        await self.write(*staying)

    async def rewrite_history(self, change):
        chunks = sorted(await self.own(p.Chunk))
        await self.write(p.DeleteBranch(await self.id()))
        await self.server.rows(p.Chunk)  # MongoDB then has swept the branch.
        await self.write(*change(chunks))
