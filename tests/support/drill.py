"""Three real nodes on a real database, under a load that checks each answer, and their faults."""

import asyncio
import contextlib
import itertools
import re
import signal
import time
import uuid

import tenuto
from support import laned
from support.invariants import check_store, kind
from support.ledger import Counter, Ledger
from support.processes import free_port, freeze
from support.server import Server
from tenuto.env import Env
from tenuto.store import open_store
from tenuto.wire import methods, pb
from tenuto.wire.link_client import LinkChannel

FAULTS = ("kill", "stop", "cut_from_store", "cut_from_peers", "restart_database", "roll")
_LEASE_AND_MORE = 6
_ROUNDS = 8  # Of each client, so that some of them meet every node's shards.


class Wire:
    """A port that leads to another. While it is cut, whatever is sent is lost without a word."""

    def __init__(self, target):
        self.port, self.is_cut, self._target, self._writers = free_port(), False, target, set()

    async def open(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)

    async def _serve(self, reader, writer):
        async def carry(source, sink):
            self._writers.add(sink)
            with contextlib.suppress(OSError):
                while data := await source.read(1 << 16):
                    if not self.is_cut:
                        sink.write(data)
            if not self.is_cut:
                sink.close()

        with contextlib.suppress(OSError, asyncio.CancelledError):
            self._writers.add(writer)
            try:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
                await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))
            finally:
                if not self.is_cut:
                    writer.close()

    def mend(self):
        self.is_cut = False
        while self._writers:
            self._writers.pop().close()

    def close(self):
        self._server.close()
        self.mend()


class Node:
    def __init__(self, processes):
        self._processes, self.port = processes, free_port()
        self.address = f"127.0.0.1:{self.port}"
        url = processes.env["TENUTO_STORE"]
        place = re.search(r"127\.0\.0\.1:(\d+)", url)
        self.to_store, self.from_peers = Wire(int(place[1])), Wire(self.port)
        self._url = url.replace(place[0], f"127.0.0.1:{self.to_store.port}")

    async def start(self):
        words = ["--store", self._url, "--port", str(self.port), "--no-ui"]
        words += ["--advertise", f"127.0.0.1:{self.from_peers.port}"]
        self.process = await self._processes.spawn("server", *words, until="Serving")


class Drill:
    def __init__(self, processes, database):
        self.nodes = [Node(processes) for _ in range(3)]
        self._processes, self._database = processes, database
        self._is_over, self._numbers = False, itertools.count(1)
        self._finished, self._longest = [0] * 6, 0  # Of short workflows, by client.

    @contextlib.asynccontextmanager
    async def running(self):
        addresses = ",".join(node.address for node in self.nodes)
        self._processes.env["TENUTO_ADDRESS"] = addresses
        async with contextlib.AsyncExitStack() as stack:
            for wire in (wire for node in self.nodes for wire in (node.to_store, node.from_peers)):
                await wire.open()
                stack.callback(wire.close)
            await asyncio.gather(*(node.start() for node in self.nodes))
            for _ in range(2):
                await self._processes.worker("support.drilled")
            self._client = await stack.enter_async_context(tenuto.connect(addresses))
            pinned = [
                await stack.enter_async_context(tenuto.connect(n.address)) for n in self.nodes
            ]
            async with asyncio.TaskGroup() as self._load:
                for number in range(6):
                    self._load.create_task(self._keep_ledger())
                    self._load.create_task(self._run_short_workflows(number, addresses))
                    self._load.create_task(self._write_and_read(pinned[number % 3]))
                self._load.create_task(self._fill_lanes())
                await self.recovered()
                yield self
                self._is_over = True
            await self._check_the_end()

    async def _pace(self):
        await asyncio.sleep(0.1)
        return not self._is_over

    async def _keep_ledger(self):
        while not self._is_over:
            handle, entered = await self._client.start(Ledger.run), []
            while len(entered) < 20 and await self._pace():
                entered.append(next(self._numbers))
                await handle.signal(Ledger.enter, entered[-1])
            await handle.signal(Ledger.enter, 0)
            assert await handle.result() == entered

    async def _run_short_workflows(self, number, addresses):
        async with tenuto.connect(addresses) as client:
            while await self._pace():
                began = time.monotonic()
                await client.execute(laned.turn)
                self._longest = max(self._longest, time.monotonic() - began)
                self._finished[number] += 1

    async def _write_and_read(self, pinned):
        """The reads go through one node, also while it is deposed."""

        async def read(at_least):
            with contextlib.suppress(tenuto.Unavailable):
                assert await through.query(Counter.get, 0) >= at_least

        handle, reads = await self._client.start(Counter.run), set()
        through = pinned.handle(Counter.run.options(id=handle.id))
        while await self._pace():
            await handle.signal(Counter.put, 0, value := next(self._numbers))
            if len(reads) < 50:
                reads.add(task := self._load.create_task(read(value)))
                task.add_done_callback(reads.discard)
        await asyncio.gather(*reads)
        await handle.terminate()

    async def _fill_lanes(self):
        self._laned = []
        while await self._pace():
            lane = len(self._laned) // 5 % 3
            flow = laned.turn.options(lane=tenuto.Lane(str(lane), limit=laned.limit_of(lane)))
            started = await asyncio.gather(*(self._client.start(flow) for _ in range(5)))
            self._laned += [(lane, handle) for handle in started]
            await asyncio.sleep(0.3)

    async def _check_the_end(self):
        await asyncio.gather(*(handle.result() for _, handle in self._laned))
        listed = await asyncio.to_thread(self._processes.run, "cluster", "nodes")
        assert listed.stdout.count(" serving ") == 3, listed
        for node in self.nodes:
            assert await self._processes.end(node.process, signal.SIGTERM) == 0
        store = await open_store(self._processes.env["TENUTO_STORE"], Env())
        histories = {each.wake.workflow_id: each.history for each in await check_store(store)}
        await store.close()
        for lane in range(3):
            own = [histories[handle.id] for number, handle in self._laned if number == lane]
            assert {kind(history[-1]) for history in own} == {"WorkflowExecutionCompleted"}
            assert laned.most_at_once(map(laned.span, own)) <= laned.limit_of(lane)
        logs = "".join(log.read_text() for log in self._processes.folder.glob("server*.log"))
        assert not re.search("Traceback|sesame|s3cret", logs)

    async def recovered(self):
        """Wait until work flows on all nodes' shards. Gives the longest that a workflow took."""
        goals = [count + _ROUNDS for count in self._finished]
        while any(count < goal for count, goal in zip(self._finished, goals, strict=True)):
            await asyncio.sleep(0.05)
        longest, self._longest = self._longest, 0
        return longest

    async def kill(self, node):
        await self._processes.end(node.process)
        longest = await self.recovered()
        await node.start()
        return longest

    async def stop(self, node):
        freeze(node.process)
        longest, _ = await asyncio.gather(self.recovered(), asyncio.sleep(_LEASE_AND_MORE))
        node.process.send_signal(signal.SIGCONT)
        return longest

    async def _cut(self, wire):
        wire.is_cut = True
        await asyncio.sleep(_LEASE_AND_MORE)  # Clients that are all on this node may not notice.
        longest = await self.recovered()
        wire.mend()
        return longest

    async def cut_from_store(self, node):
        return await self._cut(node.to_store)

    async def cut_from_peers(self, node):
        return await self._cut(node.from_peers)

    async def restart_database(self, _):
        await asyncio.to_thread(self._database.restart)
        return await self.recovered()

    async def roll(self, _):
        """A client that never tries again sees no error, unless it is its own node that stops."""

        async def call_without_retries():
            while not restarting.done():
                id = str(uuid.uuid4())
                start = Server.spec(Server, id, tasks="default", workflow_type={"name": "turn"})
                await channel.call(methods.START, pb.StartWorkflowExecutionRequest(**start))
                wait = pb.GetWorkflowExecutionHistoryRequest(
                    domain="default",
                    workflow_execution={"workflow_id": id},
                    wait_for_new_event=True,
                    history_event_filter_type=pb.EVENT_FILTER_TYPE_CLOSE_EVENT,
                )
                await channel.call(methods.HISTORY, wait)

        async def restart(node):
            assert await self._processes.end(node.process, signal.SIGTERM) == 0
            await node.start()

        for node, other in zip(self.nodes, self.nodes[1:] + self.nodes[:1], strict=True):
            channel, restarting = (
                LinkChannel(other.address, Env()),
                asyncio.create_task(restart(node)),
            )
            await asyncio.gather(restarting, *(call_without_retries() for _ in range(4)))
            await channel.close()
        return await self.recovered()

    async def suffer(self, fault):
        """Gives the longest that a short workflow took meanwhile, in seconds."""
        longest = await getattr(self, fault)(self.nodes[FAULTS.index(fault) % 3])
        for node in self.nodes:
            channel = LinkChannel(node.address, Env())
            while not (await channel.call(methods.HEALTH, pb.HealthRequest())).ok:
                await asyncio.sleep(0.1)
            await channel.close()
        return max(longest, await self.recovered())
