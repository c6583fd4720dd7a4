"""The workers inside the server."""

import asyncio
import sys
import types

import pytest

import tenuto
from support.clock import settle
from tenuto.core.builtin import BATCHER, SYSTEM
from tenuto.system import host
from tenuto.system.crews import Crew
from tenuto.wire.errors import BadRequest, DomainExists


class Chores:
    def __init__(self, system, gate):
        self.system, self.gate = system, gate

    @tenuto.activity
    async def shards(self) -> int:
        await self.gate.wait()
        return self.system.engine.store.shards


class Tally:
    @tenuto.workflow
    async def run(self) -> int:
        return await Chores.shards()

    @tenuto.query
    def name(self) -> str:
        return "tally"


TALLY = Tally.run.options(id="t", task_list="chores")


@pytest.fixture(autouse=True)
def crew(monkeypatch):
    def definitions(system):
        module.musters.append(system)
        return [Tally, Chores(system, module.gate)]

    module = types.SimpleNamespace(definitions=definitions, musters=[], gate=asyncio.Event())
    module.gate.set()
    monkeypatch.setitem(sys.modules, "chores", module)
    monkeypatch.setattr(host, "CREWS", [Crew(SYSTEM, "chores", "chores")])
    return module


async def names(server):
    return {domain.name for domain in (await server.call("ListDomains")).domains}


async def test_a_worker_starts_with_its_first_task(server, crew):
    await server.start()
    await settle()
    assert (crew.musters, await names(server)) == ([], {"default"})
    assert await server.node.system.client(SYSTEM).execute(TALLY) == 256
    assert await names(server) == {"default", SYSTEM}


async def test_work_goes_on_after_a_restart_and_a_query_brings_the_worker_back(server, crew):
    crew.gate.clear()
    await server.node.system.client(SYSTEM).start(TALLY)
    await settle()
    await server.restart()
    crew.gate.set()
    await server.clock.advance(5)
    assert await server.node.system.client(SYSTEM).handle(TALLY).result() == 256
    await server.restart()
    crew.musters.clear()
    assert await server.node.system.client(SYSTEM).handle(TALLY).query(Tally.name) == "tally"
    assert crew.musters


@pytest.mark.parametrize("name", [SYSTEM, BATCHER])
async def test_a_built_in_domain_is_always_there(server, name):
    week = {"workflow_execution_retention_period": {"seconds": 7 * 86400}}
    assert not (await server.call("DescribeDomain", name=name)).domain.is_global_domain
    with pytest.raises(DomainExists):
        await server.call("RegisterDomain", name=name, **week)
    with pytest.raises(BadRequest, match="its own workflows"):
        await server.call("DeprecateDomain", name=name)
