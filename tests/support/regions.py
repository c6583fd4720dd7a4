"""Clusters in one process, each on a store of its own, with real links and one virtual clock."""

import asyncio
import contextlib
import functools
import random

from support import stores
from support.clock import VirtualClock, settle
from support.cluster import Cluster, _Port
from support.decisions import seconds
from support.invariants import check_store, stored_runs
from support.server import Server
from tenuto.api.service import Api
from tenuto.core.group import Group, Member
from tenuto.env import Env
from tenuto.node.node import Listen, Network, run_node
from tenuto.store.protocol import Queued
from tenuto.store.sqlite import SqliteStore
from tenuto.wire.errors import ApiError

NAMES = ("a", "b", "c")


class _AtOnce:
    """A real thread would take its time while the virtual clock races on."""

    async def run(self, function):
        return function()


class Region(Server):
    """Its calls are on the domain `shop`."""

    domain = "shop"

    def __init__(self, regions, name, port):
        self.name, self.port, self._regions = name, port, regions
        self.clock = regions.clock
        self.env = Env(self.clock, random.Random(port), _AtOnce())
        # With `--store`, one has that: the first to be a replica or, if starved, the first active.
        is_chosen = name == ("a" if regions.settings else "b")
        self.store = (
            stores.empty_store(self.env) if is_chosen else SqliteStore(":memory:", self.env)
        )
        self.raw = self.store
        self._running = contextlib.AsyncExitStack()

    async def __aenter__(self):
        regions = self._regions
        network = Network(
            functools.partial(regions.dial, self.name), lambda api, _: _Port(regions.ports, api)
        )
        listen, group = Listen("127.0.0.1", self.port), regions.group(self.name)
        node = run_node(
            self.store, self.env, listen, regions.settings, network=network, group=group
        )
        self.node = await self._running.enter_async_context(node)
        self.engine, self.api = self.node.engine, Api(self.node.engine)
        return self

    async def stop(self):
        await self._running.aclose()

    def begin(self, name, /, **fields):
        return asyncio.ensure_future(super().call(name, **fields))

    def call(self, name, /, **fields):
        if name.startswith("Poll"):
            return super().call(name, **fields)
        return self._regions.until(super().call(name, **fields))

    def ask(self, method, request):
        return self._regions.until(self.node.channel.call(method, request))

    async def fail_over(self, to="", timeout=None, **attributes):
        fields = {"domain_active_cluster_name": to or None, "failover_timeout": seconds(timeout)}
        if attributes:
            fields["active_clusters"] = active(**attributes)
        return (await self.call("FailoverDomain", domain_name="shop", **fields)).domain

    async def log(self):
        return [row for row in await self.rows(Queued) if row.queue.startswith(" replica/")]

    async def record(self):
        return (await self.call("DescribeDomain", name="shop")).domain


def active(**regions):
    """Where each attribute of the scope `region` is active."""
    named = {name: {"active_cluster_name": cluster} for name, cluster in regions.items()}
    return {"active_clusters_by_cluster_attribute": {"region": {"cluster_attributes": named}}}


def within(region):
    return {"cluster_attribute": {"scope": "region", "name": region}}


class Regions(Cluster):
    def __init__(self, settings=None, forwarding="writes"):
        self.clock = self._clock = VirtualClock()
        self.ports, self.refused, self.silent = {}, set(), set()
        self.settings, self.forwarding, self.secret = settings, forwarding, b"secret"
        self.all = [Region(self, name, port) for port, name in enumerate(NAMES, 1)]
        self.a, self.b, self.c = self.all
        self._cut, self._links = set(), []

    def group(self, here):
        members = {name: Member(n, f"127.0.0.1:{n + 1}") for n, name in enumerate(NAMES)}
        return Group(here, "a", members, 10, self.forwarding, self.secret)

    async def dial(self, origin, host, port, *args):
        ends = frozenset((origin, NAMES[port - 1]))
        if ends in self._cut:
            raise ConnectionRefusedError
        try:
            self._links.append((ends, connection := await super().dial(host, port, *args)))
        except ApiError as error:
            raise ConnectionRefusedError(str(error)) from None
        return connection

    async def __aenter__(self):
        for region in self.all:
            await region.__aenter__()
        await self.clock.advance(1)
        return self

    async def __aexit__(self, kind, *_):
        try:
            if kind is None:
                await self.heal()
                await self.agree()
        finally:
            for region in self.all:
                await region.stop()
                await region.store.close()

    async def until(self, work, seconds=5):
        """The clock moves while it waits."""
        task, end, step = asyncio.ensure_future(work), self.clock.time + seconds * 1e6, 0.005
        await settle()
        while not task.done() and self.clock.time < end:
            await self.clock.advance(step := min(step * 1.1, 0.25))
        return task.result()

    async def register(self, clusters=NAMES, name="shop", **fields):
        await self.a.call(
            "RegisterDomain",
            name=name,
            is_global_domain=True,
            workflow_execution_retention_period=seconds(86400),
            clusters=[{"cluster_name": name} for name in clusters],
            **fields,
        )

    async def cut(self, one, *others):
        """From the others that are named, or else from all."""
        self._cut |= {frozenset((one.name, o.name)) for o in others or self.all if o is not one}
        for ends, connection in self._links:
            if ends in self._cut:
                await connection.close()
        await settle()

    async def heal(self, but=None):
        self._cut.clear()
        if but:
            await self.cut(but)
        await self.clock.advance(8)

    async def agree(self):
        """The stores are sound, have the same histories, and have nothing left to send."""
        histories = {}
        for _ in range(20):  # Runs that have failed over check on their kin now and then.
            if unsent := [row for region in self.all for row in await region.log()]:
                await self.clock.advance(1)
        assert not unsent
        for region in self.all:
            await check_store(region.store)
            domain = await region.engine.domains.find("shop")
            if domain and region.name in domain.clusters:
                histories[region.name] = {
                    each.run.run_id: each.history
                    async for each in stored_runs(region.store)
                    if each.wake.domain_id == domain.id
                }
        assert all(each == next(iter(histories.values())) for each in histories.values())
