"""One seed's run: servers, workers and users, a time of faults, a calm, and the last checks."""

import asyncio
import collections
import contextlib
import functools
import logging
import os
from datetime import timedelta
from unittest import mock

import tenuto
from simulator import flows
from simulator.auditor import Auditor
from simulator.machines import Process, Universe, Violation, finish
from simulator.servers import Server, Site
from simulator.workloads import STORIES, User
from support.invariants import check_store
from tenuto.engine.settings import Settings
from tenuto.env import MILLISECOND, MINUTE, SECOND
from tenuto.sdk import calls, client, handle
from tenuto.sdk.registry import Registry
from tenuto.store.protocol import StoreError
from tenuto.wire import methods, pb
from tenuto.wire.errors import ApiError
from tenuto.wire.link_client import LinkChannel

CHANCES = [  # Each may strike at every call.
    *("lost call", "late call", "duplicate call", "lost reply", "late reply", "failed store call"),
    *("failed commit", "stalled commit", "commit in doubt", "commit lands after failing"),
]
BLOWS = [  # Each strikes now and then.
    *("server crash", "server pause", "server stop", "worker death", "worker pause", "worker stop"),
    *("connection reset", "connection silence", "clock jump"),
]
CLUSTER_BLOWS = ["server cut from store", "server cut from peers", "store outage"]
_EXPLAINED = OSError | StoreError | tenuto.BlobError | tenuto.WorkflowError
_REGISTRY = Registry(flows.EVERYTHING)


class World(Universe):
    raw = tenuto.Workflow.named("Raw")
    domain = "default"
    patience = 60 * MINUTE  # For all to finish, once it is calm.

    def __init__(self, seed):
        super().__init__(seed)
        pick = self.pick
        self.struck = collections.Counter()
        self.acknowledged = 0
        self.signals, self.ran_once, self.tokens, self.treads = set(), set(), [], {}
        self.auditor = Auditor(self)
        self._server_count = pick.choice([0, 0, 0, 0, 1, 2, 3, 3])  # None is one that is alone.
        self.is_cluster = bool(self._server_count)
        self.latency = pick.choice([0, 0, 200, 3000])
        # Each seed has only some kinds of fault, so that those get to go deep.
        self._rates = {
            name: pick.choice([0.003, 0.01, 0.04]) for name in CHANCES if pick.random() < 0.35
        }
        self._blows = [
            name for name in BLOWS + CLUSTER_BLOWS * self.is_cluster if pick.random() < 0.45
        ]
        self._stories = pick.choices(STORIES, k=pick.randint(1, 4))
        self._is_stormy = False
        self.settings = pick.choice(
            [Settings(), Settings(0, 1, 2, 2, 1, 8), Settings(20_000, 2000, 3, 5, 2, 64)]
        )
        self._payloads = tenuto.Payloads(
            threshold=2000,
            **pick.choice([{}, {}, {}, {"compress": True, "keys": {"k": bytes(16)}}]),
        )
        self.sites, self._servers = self._sites(), []
        self._workers, self._connections, self._processes = {}, [], []

    @property
    def can_depose_a_server(self):
        return self._server_count > 1 and "server pause" in self._blows

    def span(self, shortest, longest):
        """As likely in one order of magnitude as in another."""
        return int(shortest * (longest / shortest) ** self.pick.random())

    def strikes(self, fault):
        if not asyncio.get_running_loop().is_alive:
            return False
        is_struck = (
            self._is_stormy and fault in self._rates and self.pick.random() < self._rates[fault]
        )
        if is_struck:
            self.struck[fault] += 1
            self.note("FAULT", fault)
        return is_struck

    def play(self):
        """Raises `Violation`."""
        with self._surroundings():
            self._build()
            for number in range(self.pick.randint(1, 3)):
                self._start_worker(number)
            users = self.spawn("users", self._use).main
            calm_at = self.span(3 * SECOND, 40 * SECOND)
            for at in sorted([calm_at, *(self.span(SECOND // 10, calm_at) for _ in range(2))]):
                self.run(users.done, at)
                self._check_store()
            self._is_stormy = False
            self.note("CALM")
            is_done = self.run(users.done, calm_at + self.patience)
            if is_done:
                users.result()
            while is_done and self._unfinished() and self.time < calm_at + self.patience:
                self.run(lambda: False, self.time + SECOND)
            self.expect(
                is_done and not self._unfinished(),
                f"After the faults, not all finished: {self._unfinished()}",
            )
            self.expect(self.acknowledged, "Nothing was acknowledged, so nothing was shown.")
            self._check_the_end()
            if self.violations:
                raise Violation(self.violations[0])

    def _sites(self):
        return [Site(self.is_cluster, shards=8 * self.is_cluster)]

    def _build(self):
        self._servers = [Server(self, n + 1, self.sites[0]) for n in range(self._server_count or 1)]

    @contextlib.contextmanager
    def _surroundings(self):
        def insist(channel, env, method, request, patience=MINUTE, timeout=30 * SECOND):
            is_user = asyncio.get_running_loop().name == "users"
            return calls.persist(
                channel, env, method, request, None if is_user else patience, timeout
            )

        logger, listener = logging.getLogger("tenuto"), logging.Handler()
        listener.emit = self._logged
        with (
            mock.patch.object(client, "persist", insist),
            mock.patch.object(handle, "persist", insist),
            mock.patch.multiple(logger, handlers=[listener], propagate=False),
        ):
            try:
                yield
            finally:
                self._is_stormy = False
                for process in self._processes:
                    process.on_death.clear()
                    process.kill()
                for site in self.sites:
                    finish(site.store.close())

    def _logged(self, record):
        """An exception in the log that no fault explains is a bug, or has blocked a run."""
        loop, error = asyncio._get_running_loop(), record.exc_info and record.exc_info[1]
        if self.is_verbose:
            print(" " * 11, record.getMessage())
        if error and getattr(loop, "is_alive", False) and not isinstance(error, _EXPLAINED):
            self.expect(False, logging.Formatter().format(record))

    def spawn(self, name, main):
        self._processes.append(process := Process(self, name, main))
        return process

    async def dial(
        self, process, _host, port, _path, metadata, frames, origin=None, is_cadence=False
    ):
        await process.env.sleep(self.pick.randrange(2000))
        server = self._servers[port - 1]
        if origin and self.time < max(origin.cut_from_peers, server.cut_from_peers):
            await asyncio.get_running_loop().create_future()
        if server.api is None or not process.is_alive:
            raise ConnectionRefusedError
        try:
            connection = server.accept(process, metadata, frames, is_cadence)
        except ApiError as error:  # It was meant for the process that had the port before.
            raise ConnectionRefusedError(str(error)) from None
        connection.between = (origin, server) if origin else ()
        self._connections.append(connection)
        return connection

    def connect(self, process, is_cadence=False, servers=None):
        addresses = ",".join(each.address for each in servers or self._servers)
        dial = functools.partial(self.dial, process, is_cadence=is_cadence)
        return LinkChannel(addresses, process.env, dial)

    async def _read_through(self, process, server):
        """The auditor holds each answer to what had been committed when its question arrived."""
        channel, reads = self.connect(process, servers=[server]), set()

        async def read(workflow_id):
            execution = {"workflow_id": workflow_id}
            request = pb.DescribeWorkflowExecutionRequest(
                domain="default", workflow_execution=execution
            )
            with contextlib.suppress(ApiError):
                await channel.call(methods.DESCRIBE, request)

        while self._is_stormy:
            await process.env.sleep(self.span(50 * MILLISECOND, SECOND))
            heads = self.auditor.heads
            if ids := [id for run, id in self.auditor.ids.items() if not heads[run].facts.status]:
                reads.add(asyncio.create_task(read(self.pick.choice(ids))))
        await asyncio.gather(*reads)

    def _client(self, process):
        made = tenuto.Client(self.connect(process), self.domain, process.env, None, self._payloads)
        made.identity, made.observer.host = process.name, str(os.getpid())
        return made

    def _start_worker(self, number):
        async def work(process):
            process.stop, client = asyncio.Event(), self._client(process)
            options = {
                "cached_runs": self.pick.choice([0, 1, 100]),
                "max_decisions": self.pick.choice([4, 64]),
                "grace": timedelta(seconds=self.pick.choice([0, 2])),
                "resources": {f"disk-{number}": 1} if self._has_sessions else None,
            }
            async with tenuto.Worker(client, "default", flows.EVERYTHING, **options):
                await process.stop.wait()
            process.fuse = 1
            await asyncio.sleep(0)

        process = self._workers[number] = self.spawn(f"worker-{number}", work)
        process.on_death.append(
            lambda: self.later(
                self.span(MILLISECOND, 15 * SECOND), lambda: self._start_worker(number)
            )
        )

    @property
    def _has_sessions(self):
        return any(story.__name__ == "chores" for story in self._stories)

    async def _use(self, process):
        user = User(self, self._client(process))
        self.auditor.limits["typed"] = limit = self.pick.randint(1, 3)
        await user.client.set_lane(flows.typed_job, tenuto.Lane(limit=limit))
        self._is_stormy = True
        self._blow()
        telling = (story(user, f"{story.__name__}-{n}") for n, story in enumerate(self._stories))

        async def change():
            for each in (1, limit):
                await user.think()
                await user.client.set_lane(flows.typed_job, tenuto.Lane(limit=each))

        readers = [self._read_through(process, each) for each in self._servers if self.is_cluster]
        await asyncio.gather(*telling, *readers, change())

    def _blow(self, fault=None):
        pick = self.pick
        if not (self._is_stormy and self._blows):
            return
        self.later(
            self.span(20 * MILLISECOND, 8 * SECOND), lambda: self._blow(pick.choice(self._blows))
        )
        if fault is None:
            return
        self.struck[fault] += 1
        self.note("FAULT", fault)
        server, until = pick.choice(self._servers), self.time + self.span(SECOND // 10, 20 * SECOND)
        victim = server.process if "server" in fault else pick.choice([*self._workers.values()])
        if fault in ("server crash", "worker death"):
            victim.fuse = pick.randint(1, 60)
        elif fault.endswith("pause") and not victim.is_paused:
            victim.pause(self.span(10 * MILLISECOND, 30 * SECOND))
        elif fault == "worker stop" and hasattr(victim, "stop"):
            victim.stop.set()
        elif fault == "server stop":
            server.stop.set()
        elif fault in ("server cut from store", "store outage"):
            for each in self._servers if fault == "store outage" else [server]:
                each.cut_from_store = until
        elif fault == "server cut from peers":
            server.cut_from_peers = until
            for connection in self._connections:
                if server in connection.between:
                    connection.up.is_silent = connection.down.is_silent = True
        elif fault == "clock jump":
            jump = self.span(MILLISECOND, 2 * MINUTE) * pick.choice([1, -1])
            if pick.random() < 0.7:
                server.process.skew = server.skew = server.skew + jump
            else:
                victim.skew += jump
        elif fault.startswith("connection") and self._connections:
            connection = pick.choice(self._connections[-5:])
            for pipe in (connection.up, connection.down):
                if fault == "connection reset":
                    pipe.reset()
                pipe.is_silent = True

    def _unfinished(self):
        heads = self.auditor.heads.items()
        stored = {row[0] for row in self.sites[0].store._rows("SELECT run_id FROM runs")}
        return [
            self.auditor.ids[run_id]
            for run_id, head in heads
            if run_id in stored and (head.items or not (head.facts.status or head.live.schedule))
        ]

    def _check_store(self):
        try:
            return [finish(check_store(site.store)) for site in self.sites]
        except AssertionError as error:
            raise Violation(str(error)) from None

    def _check_the_end(self):
        recorded = collections.Counter()
        for _, run, history in self._check_store()[0]:
            if run.facts.workflow_type in ("Raw", "Child"):
                own = history[run.live.branches[-1][0] - 1 :]
                recorded.update(
                    e.workflow_execution_signaled_event_attributes.request_id for e in own
                )
        wrong = {id: recorded[id] for id in self.signals if recorded[id] != 1}
        self.expect(not wrong, f"Acknowledged signals are in history so many times: {wrong}")
