"""A world of three clusters, with partitions and failovers besides the usual faults.

In a seed with only graceful failovers, every promise of a single cluster is checked. With forced
ones, it is what holds after healing: all agree, each signal counts once, and every run finishes.
"""

import asyncio
import collections
import contextlib
import functools

import msgspec

import tenuto
from simulator import flows, rifts
from simulator.auditor import Auditor
from simulator.machines import finish
from simulator.servers import Server, Site
from simulator.workloads import User
from simulator.world import World
from support.decisions import seconds
from support.regions import NAMES, active
from tenuto.core import conflicts
from tenuto.core.group import Group, Member
from tenuto.core.state import Origin, WorkflowRecord
from tenuto.engine.saved import decode_head
from tenuto.env import MILLISECOND, MINUTE, SECOND
from tenuto.sdk.calls import persist
from tenuto.store.protocol import PutWorkflow
from tenuto.wire import methods, pb
from tenuto.wire.errors import ApiError, DomainExists, NotFound, Unavailable
from tenuto.wire.following import FollowingChannel

_decode_record = msgspec.msgpack.Decoder(WorkflowRecord).decode
_SIGNALS = (pb.SignalWorkflowExecutionResponse, pb.SignalWithStartWorkflowExecutionResponse)
_ATTRIBUTES = ("x", "y")


class _Notary(Auditor):
    """It sees each change once, where it is made, and notes the signals that are acknowledged."""

    def __init__(self, world):
        super().__init__(world)
        self._stamps = {}
        self.branches_of_strays = set()

    def committed(self, batches):
        changes = []
        for batch in batches:
            for row in batch.writes:
                if type(row) is PutWorkflow and (timeline := _decode_record(row.data).timeline):
                    self.branches_of_strays.update(s.branch for s in timeline.strays.values())
                    has_lost = timeline.strays or (timeline.unused and not timeline.ahead)
                    self._world.struck["commits after a conflict"] += bool(has_lost)
                    self._world.expect(not has_lost or self._world.is_forced, "A branch has lost.")
                    is_new = timeline.eras[-1:] > self._stamps.get(row.workflow_id, [])
                    if is_new and timeline.origin == Origin.WRITTEN:
                        self._stamps[row.workflow_id] = timeline.eras[-1:]
                        changes.append(batch)
        if not self._world.is_forced:
            return super().committed(changes)
        for row in (row for batch in changes for row in batch.writes if hasattr(row, "wake_at")):
            self.heads[row.run_id] = decode_head(row.data)

    def arriving(self, request):
        return {}  # A replica's reads may be behind.

    def replying(self, request, response):
        if isinstance(response, _SIGNALS):
            self._world.signals.add(getattr(request, "start_request", request).request_id)
        if not self._world.is_forced:
            super().replying(request, response)


class _Roaming:
    """A user who reaches any of the clusters, and stays with it for a while."""

    def __init__(self, pick, channels):
        self._pick, self._channels, self._channel = pick, channels, channels[0]

    def call(self, method, *args):
        if "Blob" not in method.path and self._pick.random() < 0.3:
            self._channel = self._pick.choice(self._channels)
        return self._channel.call(method, *args)

    def on_reconnect(self, _):
        return lambda: None


class RegionWorld(World):
    domain, patience = "shop", 25 * MINUTE

    def __init__(self, seed):
        super().__init__(seed)
        pick = self.pick
        self.is_forced = pick.random() < 0.7
        self.attributes = _ATTRIBUTES if self.is_forced and pick.random() < 0.3 else ()
        self.auditor, self.is_cluster = _Notary(self), False
        self._nodes = [pick.choice([1, 1, 1, 1, 2]) for _ in NAMES]
        self._workers_follow = pick.random() < 0.5
        self._joins_late = pick.random() < 0.15
        self._rifts = {}  # For each pair of clusters, until when.
        self.ledgers = {}
        self._blows = [blow for blow in self._blows if pick.random() < 0.6]
        self._blows += ["failover", "partition"] * (len(self._blows) // 3 + 1)
        if self.is_forced:
            self._stories = pick.choices(rifts.STORIES, k=pick.randint(1, 4))
            self._blows += ["lost region"]
        else:  # Or the wait for the old cluster could run out.
            self._blows = [blow for blow in self._blows if blow != "clock jump"]

    def _sites(self):
        return []

    def _build(self):
        ports = iter(range(1, 9))
        self._ports = [[next(ports) for _ in range(count)] for count in self._nodes]
        members = {
            name: Member(n, ",".join(f"127.0.0.1:{port}" for port in self._ports[n]))
            for n, name in enumerate(NAMES)
        }
        for name, own in zip(NAMES, self._ports, strict=True):
            site = Site(len(own) > 1, Group(name, "a", members, secret=b"secret"))
            self.sites.append(site)
            self._servers += [Server(self, port, site) for port in own]
        if not self._workers_follow:
            for number in range(3, 6):
                self._start_worker(number)

    def _of(self, site):
        return [server for server in self._servers if server.site is site]

    async def dial(self, process, host, port, *args, origin=None, **options):
        ends = frozenset((origin and origin.site, self._servers[port - 1].site))
        if self.time < self._rifts.get(ends, 0):
            await asyncio.get_running_loop().create_future()
        return await super().dial(process, host, port, *args, origin=origin, **options)

    def connect(self, process, is_cadence=False, servers=None):
        each = [
            super(RegionWorld, self).connect(process, is_cadence, servers or self._of(site))
            for site in self.sites
        ]
        if servers or (process.name != "users" and not self._workers_follow):
            return each[int(process.name[-1]) % 3 if not servers else 0]
        if process.name == "users" and (self.is_forced or is_cadence):
            return _Roaming(self.pick, each)
        addresses = ",".join(server.address for server in self._servers)
        dial = functools.partial(self.dial, process)
        return FollowingChannel(addresses, self.domain, process.env, dial)

    async def _use(self, process):
        self._operator = operator = process
        self._desks = [self.connect(operator, servers=self._of(site)) for site in self.sites]
        self._members = list(NAMES[:2] if self._joins_late else NAMES)
        request = pb.RegisterDomainRequest(
            name=self.domain,
            is_global_domain=True,
            workflow_execution_retention_period=seconds(86400),
            clusters=[{"cluster_name": name} for name in self._members],
            active_clusters=active(x="a", y="b") if self.attributes else None,
        )
        with contextlib.suppress(DomainExists):
            await persist(self._desks[0], process.env, methods.REGISTER_DOMAIN, request, None)
        for desk in self._desks:
            await self._until_known(desk)
        joining = asyncio.create_task(self._join())
        if self.is_forced:
            await self._use_and_leave(process)
        else:
            await super()._use(process)
        await joining

    async def _until_known(self, desk):
        while True:
            with contextlib.suppress(NotFound, Unavailable):
                return await desk.call(methods.WHERE, self.domain)
            await self._operator.env.sleep(100 * MILLISECOND)

    async def _join(self):
        if self._joins_late:
            await self._operator.env.sleep(self.span(SECOND // 2, 10 * SECOND))
            request = pb.UpdateDomainRequest(
                name=self.domain,
                update_mask={"paths": ["clusters"]},
                clusters=[{"cluster_name": name} for name in NAMES],
            )
            await persist(self._desks[1], self._operator.env, methods.UPDATE_DOMAIN, request, None)

    async def _use_and_leave(self, process):
        user = User(self, self._client(process))
        await user.client.set_lane(flows.typed_job, tenuto.Lane(limit=self.pick.randint(1, 3)))
        self._is_stormy = True
        self._blow()
        self.later(self.span(SECOND // 10, 3 * SECOND), lambda: self._blow("lost region"))
        telling = (story(user, f"{story.__name__}-{n}") for n, story in enumerate(self._stories))
        await asyncio.gather(*telling)
        self._janitor = asyncio.create_task(rifts.tidy(user))
        while self._is_stormy and (self._unfinished() or not self.struck["failed over"]):
            await process.env.sleep(SECOND // 2)

    def _blow(self, fault=None):
        if fault not in ("failover", "partition", "lost region") or not self._is_stormy:
            return super()._blow(fault)
        super()._blow()
        self.struck[fault] += 1
        self.note("FAULT", fault)
        pick, until = self.pick, self.time + self.span(SECOND // 10, 20 * SECOND)
        one, *others = pick.sample(self.sites, 3)
        if fault != "failover":
            self._cut(one, others[: 2 if fault == "lost region" else pick.randint(1, 2)], until)
        if fault != "partition":
            asking = self._fail_over(self._desks[self.sites.index(others[0])], others[0].group.here)
            self.later(self.span(1, SECOND), lambda: self._operator.create_task(asking))

    def _cut(self, one, others, until):
        for other in others:
            self._rifts[frozenset((one, other))] = until
            for connection in self._connections:
                if {server.site for server in connection.between} == {one, other}:
                    connection.up.is_silent = connection.down.is_silent = True

    async def _fail_over(self, desk, target):
        request = pb.FailoverDomainRequest(domain_name=self.domain)
        if self.attributes and self.pick.random() < 0.7:
            moved = active(**{self.pick.choice(self.attributes): target})
            request.MergeFrom(pb.FailoverDomainRequest(active_clusters=moved))
        else:
            request.domain_active_cluster_name = target
        if not (self.is_forced and (self.attributes or self.pick.random() < 0.8)):
            request.failover_timeout.FromSeconds(
                self.pick.choice([2, 60]) if self.is_forced else 300
            )
        with contextlib.suppress(ApiError):
            await desk.call(methods.FAILOVER_DOMAIN, request)
            self.struck["failed over"] += 1

    def _unfinished(self):
        found = []
        for site in self.sites:
            rows = site.store._rows("SELECT workflow_id, data FROM runs")
            heads = [(id, decode_head(data)) for id, data in rows]
            found += [id for id, h in heads if h.items or not (h.facts.status or h.live.schedule)]
            found += [row[0] for row in site.store._rows("SELECT queue FROM backlog")]
            records = site.store._rows("SELECT workflow_id, data FROM workflows")
            lines = [(id, _decode_record(data).timeline) for id, data in records]
            found += [f"strays of {id}" for id, line in lines if line and line.strays]
        return found

    def _check_the_end(self):
        stores = self._check_store()
        first, *others = [{each.run.run_id: each.history for each in runs} for runs in stores]
        for site, histories in zip(self.sites[1:], others, strict=True):
            apart = [id for id in first | histories if first.get(id) != histories.get(id)]
            self.expect(not apart, f"{site.group.here} and a differ on the runs {apart}.")
        currents = [
            {id: _decode_record(data).current for id, data in rows}
            for rows in (
                s.store._rows("SELECT workflow_id, data FROM workflows") for s in self.sites
            )
        ]
        self.expect(currents.count(currents[0]) == 3, f"The current runs differ: {currents}")
        recorded, fires = collections.Counter(), collections.Counter()
        for wake, run, history in stores[0]:
            self.struck["lost runs"] += bool(run.live.lost)
            if not run.live.lost:
                recorded.update(map(conflicts.key_of, history[max(run.live.fresh_from, 1) - 1 :]))
                fires[wake.workflow_id] += bool(run.live.seat and not run.facts.reset_at)
        counts = {id: recorded[f"signal/{id}"] for id in self.signals}
        wrong = {id: count for id, count in counts.items() if count != 1}
        self.expect(not wrong, f"Acknowledged signals are in history so many times: {wrong}")
        self.expect(max(fires.values(), default=0) <= 1, f"A schedule fired twice: {fires}")
        for site in self.sites:
            branches = {row[0] for row in site.store._rows("SELECT branch FROM history")}
            # A copy that a fault cut short stays on its record's list, and goes with the last run.
            records = site.store._rows("SELECT data FROM workflows")
            lines = filter(None, (_decode_record(data).timeline for (data,) in records))
            cut_short = {b for line in lines for b in line.unused} - self.auditor.branches_of_strays
            self.expect(not any("strays" in b for b in branches - cut_short), "Strays were left.")
        finish(rifts.check(self, stores[0]))
