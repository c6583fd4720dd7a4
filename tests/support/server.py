"""The real engine on SQLite in memory and a virtual clock, driven through Cadence's API."""

import asyncio
import contextlib
import itertools
import uuid
from unittest import mock

from support import stores
from support.clock import settle, virtual_env
from support.cluster import Cluster
from support.decisions import data, seconds
from support.invariants import check_store, kind
from tenuto.api.routes import ROUTES
from tenuto.api.service import Api
from tenuto.engine import steward
from tenuto.engine.settings import Settings
from tenuto.env import DAY, MINUTE, SECOND
from tenuto.node.node import run_node
from tenuto.store.protocol import DUMPED
from tenuto.wire.service import Caller

_BY_NAME = {path.rpartition("/")[2]: route.method for path, route in ROUTES.items()}


STARVED = Settings(cache_bytes=0, commit_bytes=1, backlog_page=2, wakeup_page=2, gate_width=2)


class Server:
    domain, _dynamic = "default", None

    def __init__(self, settings=None, wrap_store=lambda store: store, dynamic=None):
        self.env = virtual_env()
        self.clock = self.env.clock
        self.raw = stores.empty_store(self.env)
        self.store = wrap_store(self.raw)
        self._settings, self._dynamic = settings, dynamic
        self._running = contextlib.AsyncExitStack()

    async def __aenter__(self):
        node = run_node(self.store, self.env, settings=self._settings, dynamic=self._dynamic)
        self.node = await self._running.enter_async_context(node)
        self.engine, self.api = self.node.engine, Api(self.node.engine)
        return self

    async def __aexit__(self, kind, *_):
        await self._running.aclose()
        if kind is None:
            await check_store(self.raw)
        await self.raw.close()

    async def restart(self, down_for=0):
        await self._running.aclose()
        await self.clock.jump(down_for)
        await self.__aenter__()
        await settle()

    def tune(self, values):
        self.engine.domains.tuning.adopt(lambda key, _: values.get(key))

    async def rows(self, kind):
        return await stores.rows(self.raw, kind)

    async def everything(self):
        return {row for each in DUMPED for row in await self.rows(each)}

    async def call(self, name, /, *, timeout=MINUTE, caller=None, **fields):
        """A Cadence call, through its wire format. The domain is filled in."""
        method = _BY_NAME[name]
        request_type = type(method.request.parse(b""))
        if "domain" in request_type.DESCRIPTOR.fields_by_name:
            fields.setdefault("domain", self.domain)
        request = method.request.parse(method.request.encode(request_type(**fields)))
        response = await self.api.serve(method.path, request, caller or Caller(), timeout)
        return method.response.parse(method.response.encode(response))

    def begin(self, name, /, **fields):
        """A call that may stay parked."""
        return asyncio.ensure_future(self.call(name, **fields))

    def spec(self, id="w", tasks="tasks", timeout=3600, decision_timeout=10, **fields):
        return {
            "domain": self.domain,
            "workflow_id": id,
            "workflow_type": {"name": "Flow"},
            "task_list": {"name": tasks},
            "execution_start_to_close_timeout": seconds(timeout),
            "task_start_to_close_timeout": seconds(decision_timeout),
            "request_id": str(uuid.uuid4()),
        } | fields

    async def start(self, id="w", **fields):
        return (await self.call("StartWorkflowExecution", **self.spec(id, **fields))).run_id

    async def on(self, name, id="w", run_id="", /, **fields):
        execution = {"workflow_id": id, "run_id": run_id}
        return await self.call(name, workflow_execution=execution, **fields)

    async def signal(self, id="w", value=b"", **fields):
        fields = {"signal_name": "s", "signal_input": data(value)} | fields
        await self.on("SignalWorkflowExecution", id, **fields)

    async def _poll(self, name, tasks, fields):
        """A task if there is one now, and otherwise None."""
        polling = self.begin(name, task_list={"name": tasks}, identity="worker", **fields)
        await settle()
        if polling.done():
            return polling.result()
        polling.cancel()
        await settle()
        return None

    async def decision(self, tasks="tasks", **fields):
        return await self._poll("PollForDecisionTask", tasks, fields)

    async def activity(self, tasks="tasks", **fields):
        return await self._poll("PollForActivityTask", tasks, fields)

    async def answer(self, task, *decisions, **fields):
        response = await self.call(
            "RespondDecisionTaskCompleted",
            task_token=task.task_token,
            decisions=decisions,
            **fields,
        )
        await settle()
        return response

    async def decide(self, *decisions, tasks="tasks", **fields):
        return await self.answer(await self.decision(tasks), *decisions, **fields)

    async def report(self, how, task, **fields):
        return await self.call(f"RespondActivityTask{how}", task_token=task.task_token, **fields)

    async def describe(self, id="w", run_id=""):
        return await self.on("DescribeWorkflowExecution", id, run_id)

    async def history(self, id="w", run_id=""):
        events, token = [], b""
        while True:
            page = await self.on("GetWorkflowExecutionHistory", id, run_id, next_page_token=token)
            events += page.history.events
            if not (token := page.next_page_token):
                return events

    async def story(self, id="w", run_id="", after=0):
        return story(await self.history(id, run_id), after)

    async def last(self, name, id="w", run_id=""):
        """The attributes of the latest event of a kind."""
        found = [event for event in await self.history(id, run_id) if kind(event) == name]
        return getattr(found[-1], found[-1].WhichOneof("attributes"))


class Nodes(Server):
    """Three of them. Each call goes `through` one, or else to the next in turn."""

    def __init__(self, settings=None, beats=False):
        super().__init__(settings)
        self.through, self._beats = None, beats

    async def __aenter__(self):
        if not self._beats:  # Tests pass whole days, in which none of these nodes fails.
            rare = mock.patch.multiple(steward, BEAT=DAY, _OUT_OF_TOUCH=999 * DAY)
            self._running.enter_context(rare)
        self.cluster = Cluster(self.store, self.clock, self._settings)
        self._running.push_async_callback(self.cluster.close)
        now, self._turns = self.clock.time, itertools.count()
        self.clock.time -= SECOND  # So that tests begin at the time that they expect.
        self.node, *_ = [await self.cluster.start(port) for port in (1, 2, 3)]
        await self.clock.advance((now - self.clock.time) / SECOND)
        self.engine = self.node.engine
        return self

    def tune(self, values):
        for each in self.cluster.ports.values():
            each.api._engine.domains.tuning.adopt(lambda key, _: values.get(key))

    @property
    def api(self):
        ports = self.cluster.ports
        return ports[self.through or list(ports)[next(self._turns) % len(ports)]].api


def story(events, after=0):
    """The kinds of the events after an id, in one line."""
    return " ".join(
        kind(event).replace("WorkflowExecution", "Workflow").replace("Task", "")
        for event in events
        if event.event_id > after
    )
