"""Runs one workflow's code, and turns what it awaits into commands.

It does no I/O. Whatever resumes the code comes in through `replay`, in history's order, so the code
cannot tell a first run from a replay.
"""

import asyncio
import contextvars
import dataclasses
import functools
import math
import random
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol

from tenuto.env import MILLISECOND
from tenuto.sdk import failures, interceptors, payloads, sites
from tenuto.sdk.activities import Activity
from tenuto.sdk.commands import (
    Call,
    CancelActivity,
    CancelTimer,
    Close,
    Command,
    Local,
    Outcome,
    Schedule,
    StartTimer,
)
from tenuto.sdk.failures import ActivityError, Failure, Report, ReportedFailure
from tenuto.sdk.handling import Handling
from tenuto.sdk.interceptors import Headers, Interceptor, Step
from tenuto.sdk.loop import Observer, Timer, WorkflowLoop
from tenuto.sdk.peers import Peers
from tenuto.sdk.registry import WorkflowType
from tenuto.sdk.watchdog import Stuck
from tenuto.wire import pb
from tenuto.wire.values import FOREVER


class Router(Protocol):
    def route(self, call: Call) -> None:
        """May change where the call goes."""


ROUTER: contextvars.ContextVar[Router | None] = contextvars.ContextVar("router", default=None)


@dataclasses.dataclass(frozen=True, slots=True)
class Rules:
    """What a worker sets for all its runs."""

    interceptors: Sequence[Interceptor] = ()
    is_secret: bool = False


def current(what: str, *, changes: bool = True) -> Execution:
    loop = asyncio._get_running_loop()
    if not isinstance(loop, WorkflowLoop):
        raise RuntimeError(f"tenuto.{what} works only in workflow code.")
    if changes and isinstance(loop, Observer):
        raise RuntimeError(f"A query or a validator cannot use tenuto.{what}.")
    execution: Any = loop.host
    return execution  # type: ignore[no-any-return]


class Execution:
    started: pb.WorkflowExecutionStartedEventAttributes

    def __init__(self, kind: WorkflowType, workflow_id: str, rules: Rules) -> None:
        self.kind = kind
        self.workflow_id = workflow_id
        self.rules = rules
        self.run_id = ""  # As of this point of history: a reset changes it.
        self.now = 0
        self.headers: Headers = {}
        self.replaying = True
        self.recorded: dict[str, bytes] | None = None  # The markers of a decision in history.
        self.is_long = False  # Of a decision that is not in history yet.
        self.notes: dict[str, Any] = {}  # What `inside` keeps for the run.
        self.random: random.Random | None = None

        self.loop = WorkflowLoop(self)
        self.handling = Handling(self)
        self.peers = Peers(self)
        self.commands: deque[Command] = deque()  # Those that history has yet to show.
        self.timers: dict[str, Timer] = {}
        self.calls: dict[str, Call] = {}
        self.local_calls: dict[str, Call] = {}
        self.unstarted: deque[Call] = deque()  # Local calls; some may have ended since.
        self.cancelled: list[Call] = []  # Local calls that the code no longer waits for.
        self.closed = False
        self.deferring = False
        self.spoiled = False
        self.is_beginning = False  # The signals of its first decision have yet to reach it.
        self.ended_at_once = False  # Before they did.
        self.instance: Any = None
        # For tracing: what to call once the server has taken this decision, and its last one.
        self.afterwards: list[Callable[[], None]] = []
        self.on_close: list[Callable[[], None]] = []
        self._main: asyncio.Task[None] | None = None
        self._fresh: dict[object, Command] = {}  # Of this step, where they can still be taken back.
        self._count = self._local_count = 0
        self._occurrences: dict[tuple[str, str], int] = {}
        self._cancel_requested = False
        self.ending: Close | None = None
        self._bug: BaseException | None = None

    def step(self) -> None:
        """Run the code until it waits. Raises whatever it raised that is not a `Failure`."""
        self.loop.run_until_idle()
        if self._bug is not None:
            raise self._bug
        if self._fresh and not self.closed:
            self.commands += self._fresh.values()
            self._fresh = {}
        if self.ending is not None and not self.closed:
            self.closed = True
            self.commands.append(self.ending)
            self.afterwards += self.on_close

    def close(self) -> None:
        self.loop.close()
        self._main = self._bug = None
        self.afterwards, self.on_close = [], []
        del self.handling, self.peers  # They refer to it, and it is freed without the collector.

    # What history says.

    def begin(
        self, data: bytes, before: Sequence[Callable[[], None]], after: Sequence[Callable[[], None]]
    ) -> None:
        """Start the code, between deliveries. Those `after` reach it at its first wait."""
        owner = self.kind.workflow.owner
        self.headers = interceptors.read_headers(self.started)
        if owner is not None:
            self.loop.call_soon(lambda: setattr(self, "instance", owner()))
        for deliver in before:
            deliver()
        main = self.loop.start(self._run(data))
        if after:
            self.loop.call_soon(lambda: setattr(self, "ended_at_once", main.done()))
        for deliver in after:
            deliver()
        if after:
            self.is_beginning = True
            self.loop.call_soon(setattr, self, "is_beginning", False)
        self._main = main
        if self._cancel_requested:
            self.loop.call_soon(main.cancel)  # The code can handle it at its first wait.

    def start_over(self) -> None:
        """Forget the first step, none of which has left."""
        kept = {
            name: getattr(self, name)
            for name in ("run_id", "now", "replaying", "recorded", "is_long")
        }
        self.close()
        Execution.__init__(self, self.kind, self.workflow_id, self.rules)
        vars(self).update(kept)

    def signal(self, event: pb.WorkflowExecutionSignaledEventAttributes) -> None:
        self.handling.deliver(event)

    def fire(self, timer: Timer) -> None:
        """What came before it has its full effect first, or a timeout would overtake an answer."""
        self.loop.run_until_idle()
        self.loop.fire(timer)

    def become(self, run_id: str) -> None:
        self.run_id = run_id
        if self.random is not None:
            self.random.seed(run_id)

    def cancel(self) -> None:
        self._cancel_requested = True
        if self._main is not None:
            self._main.cancel()

    def settle(self, call: Call, outcome: bytes | Report) -> None:
        if not call.outcome.done():
            call.outcome.set_result(outcome)

    def settle_local(self, call: Call, outcome: Outcome) -> None:
        self.local_calls.pop(call.id, None)
        ok, data = outcome
        self.settle(call, data if ok else Report.parse("", data))
        self.step()

    def record_local(self, call: Call, outcome: Outcome) -> None:
        """Take in the outcome of a local activity that has just run."""
        if call.id not in self.local_calls:
            return
        kind = Local.DONE if outcome[0] else Local.FAILED
        shown = "" if self.rules.is_secret else call.checksum
        self.commands.append(Local(f"{kind}:{call.id}:{shown}:{call.activity.name}", outcome[1]))
        if not self.deferring:
            try:
                self.settle_local(call, outcome)
            except Exception:  # The next decision replays the outcome, and meets the same bug.
                self.defer_last_outcome()

    def defer_outcomes(self) -> None:
        """Keep the outcomes that are recorded from now on for the next decision."""
        self.deferring = True
        self.commands.append(Local(Local.DEFERRED))

    def defer_last_outcome(self) -> None:
        """Take back what followed from the last outcome, but keep that: its step is done.

        The code has gone further than history will show, so this execution cannot be used again.
        """
        while not isinstance(last := self.commands.pop(), Local):
            pass
        self.defer_outcomes()
        self.commands.append(last)
        self.spoiled, self.closed = True, False

    # What the code asks for.

    def site(self) -> str:
        return sites.here() if self.replaying else ""

    def ask(self, command: Command, command_id: str = "") -> None:
        self._fresh[command_id or command] = command

    def note(self, command: Command) -> None:
        """Ask for something that a replay does not look for, so code may add or drop it freely."""
        if self.recorded is None:
            self.ask(command)

    def take_back(self, command_id: str) -> bool:
        """Says whether that was possible, because the command had not left yet."""
        return self._fresh.pop(command_id, None) is not None

    def next_id(self) -> str:
        self._count += 1
        return str(self._count)

    def end(self, ending: Close) -> None:
        self.ending = self.ending or ending

    async def intercept(
        self, kind: interceptors.Kind, name: str, args: Any, work: Callable[[Headers], Any]
    ) -> Any:
        headers = self.headers if kind == "run_workflow" else dict(self.headers)
        step = Step(kind, name, self.workflow_id, args, headers)
        return await interceptors.around(self.rules.interceptors, step, lambda: work(headers))

    def call_activity(
        self, activity: Activity[..., Any], args: Any, kwargs: Any
    ) -> Coroutine[Any, Any, Any]:
        data, site = activity.shape.encode_arguments(args, kwargs), self.site()
        given = interceptors.arguments(args, kwargs) if kwargs else args
        checksum = payloads.fingerprint(given, data) if activity.settings.local else ""
        if not self.rules.interceptors:
            return self._call_activity(activity, data, checksum, site, self.headers)
        work = functools.partial(self._call_activity, activity, data, checksum, site)
        return self.intercept("call_activity", activity.name, given, work)

    def call_child(self, workflow: Any, args: Any, kwargs: Any) -> Coroutine[Any, Any, Any]:
        return self.peers.execute(self.peers.start(workflow, args, kwargs))

    async def _call_activity(
        self, activity: Activity[..., Any], data: bytes, checksum: str, site: str, headers: Headers
    ) -> Any:
        future: asyncio.Future[bytes | Report] = asyncio.Future(loop=self.loop)
        if activity.settings.local:
            self._local_count += 1
            alike = (activity.name, checksum)
            seen = self._occurrences[alike] = self._occurrences.get(alike, -1) + 1
            call = Call(
                str(self._local_count), activity, data, future, headers, site, checksum, seen
            )
            self.local_calls[call.id] = call
            self.unstarted.append(call)
        else:
            call = Call(self.next_id(), activity, data, future, headers, site)
            if router := ROUTER.get():
                router.route(call)
            self.calls[call.id] = call
            self._fresh[call.id] = Schedule(call, data, site)
        try:
            outcome = await future
        except asyncio.CancelledError, Failure:  # The latter from its router.
            if activity.settings.local:
                if self.local_calls.pop(call.id, None):
                    self.cancelled.append(call)
            elif self.calls.pop(call.id, None) and not self.take_back(call.id):
                self.ask(CancelActivity(call.id))
            raise
        if isinstance(outcome, Report):
            raise ActivityError(activity.name, outcome)
        return activity.shape.decode_result(outcome)

    def start_timer(self, timer: Timer, seconds: float) -> None:
        # Seconds since 1970 as a float are off by a fraction of a microsecond.
        millis = math.ceil(round(min(seconds * 1000, FOREVER / MILLISECOND), 2))
        timer.id = self.next_id()
        self.timers[timer.id] = timer
        self._fresh[timer.id] = StartTimer(timer.id, max(millis, 1) * MILLISECOND, self.site())

    def cancel_timer(self, timer: Timer) -> None:
        if self.timers.pop(timer.id, None) and not self.take_back(timer.id):
            self.ask(CancelTimer(timer.id))

    def crash(self, error: BaseException) -> None:
        if self.ending is not None or self._bug is not None or isinstance(error, Stuck):
            return
        if failure := failures.deliberate(error):
            wire = failures.to_wire(failure, final=not isinstance(failure, ReportedFailure))
            self.ending = Close(wire.details, failure=wire)
        elif isinstance(error, Exception):
            self._bug = error
        else:  # It must not cancel or stop the worker.
            self._bug = RuntimeError(f"A {type(error).__name__} left the workflow's code.")
            self._bug.__cause__ = error

    async def _run(self, data: bytes) -> None:
        workflow = self.kind.workflow
        try:
            try:
                args, kwargs = workflow.shape.decode_arguments(data)
            except payloads.PayloadError as error:
                raise Failure(str(error)) from None  # No deploy can mend the caller's input.
            del data  # It may be large, and this frame lives as long as the run.
            run = workflow.function
            if workflow.owner is not None:
                run = functools.partial(run, self.instance)
            if self.rules.interceptors:
                given = interceptors.arguments(args, kwargs)
                work = self.intercept(
                    "run_workflow", workflow.name, given, lambda _: run(*args, **kwargs)
                )
            else:
                work = run(*args, **kwargs)
            self.end(Close(payloads.encode(await work)))
        except asyncio.CancelledError as error:
            if self._cancel_requested:
                self.end(Close())
            else:
                self.crash(error)
        except KeyboardInterrupt, GeneratorExit:
            raise
        except BaseException as error:
            self.crash(error)
