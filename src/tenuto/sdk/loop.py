"""The event loop that workflow code runs on.

It has no clock and no I/O. It runs callbacks in order until none is left, and its timers are the
workflow's durable ones, so the same history always drives the same code the same way.
"""

import asyncio
import contextlib
import contextvars
import logging
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from types import FrameType
from typing import Any, NoReturn, Protocol

from tenuto.env import resolve
from tenuto.sdk import sites
from tenuto.sdk.watchdog import Stint, Stuck

log = logging.getLogger(__name__)

_CANCEL_ROUNDS = 100  # Code may swallow a cancellation and wait again.
_AS_COMPLETED = {"as_completed": "fs", "_AsCompletedIterator.__init__": "aws"}


class Timer(asyncio.TimerHandle):
    __slots__ = ("id",)

    id: str


class Host(Protocol):
    """The run that owns the loop."""

    now: int
    replaying: bool

    def call_activity(self, activity: Any, args: Any, kwargs: Any) -> Coroutine[Any, Any, Any]: ...

    def call_child(self, workflow: Any, args: Any, kwargs: Any) -> Coroutine[Any, Any, Any]: ...

    def start_timer(self, timer: Timer, seconds: float) -> None: ...

    def cancel_timer(self, timer: Timer) -> None: ...

    def crash(self, error: BaseException) -> None: ...


# asyncio keeps tasks and futures in sets. Hashed by address, they would leave them in another
# order on replay.
class _Task(asyncio.Task[Any]):
    def __init__(self, coro: Any, loop: WorkflowLoop, number: int, **options: Any) -> None:
        self._number = number
        super().__init__(coro, loop=loop, **options)

    def __hash__(self) -> int:
        return self._number


class _Future(asyncio.Future[Any]):
    number: int

    def __hash__(self) -> int:
        return self.number


def _forbidden(what: str) -> Callable[..., NoReturn]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        refuse_here(what)

    return refuse


def refuse_here(what: str) -> NoReturn:
    """Block the run, also if its code catches the error."""
    error = RuntimeError(f"Workflow code cannot {what}, as {sites.here()} does. Use an activity.")
    loop = asyncio._get_running_loop()
    if type(loop) is WorkflowLoop:
        loop.host.crash(error)
    raise error


def _switch_to(loop: Any) -> tuple[Any, asyncio.Task[Any] | None]:
    """Make `loop` this thread's. A thread has one current task, so that is set aside too."""
    outer = asyncio._get_running_loop()
    task = None if outer is None else asyncio.current_task(outer)
    if task is not None:
        asyncio._leave_task(task.get_loop(), task)
    asyncio._set_running_loop(loop)
    return outer, task


def _switch_back(outer: Any, task: asyncio.Task[Any] | None) -> None:
    asyncio._set_running_loop(outer)
    if task is not None:
        asyncio._enter_task(outer, task)


# Typeshed marks each method of the base as abstract, though a loop may leave out those of I/O.
_Base: Any = asyncio.AbstractEventLoop


class WorkflowLoop(_Base):  # type: ignore[misc]
    def __init__(self, host: Host) -> None:
        self.host = host
        self.tasks: list[asyncio.Task[Any]] = []  # Some may be done.
        self._ready: deque[asyncio.Handle] = deque()
        self._count = 0
        self._prune_at = 16
        # Held, so that the garbage collector does not choose when their `finally` runs.
        self._generators: list[AsyncGenerator[Any, Any]] = []
        self._made_early: dict[Any, asyncio.Task[Any]] = {}
        self._closed = False
        self.conditions: dict[asyncio.Future[None], Callable[[], object]] = {}

    def run_until_idle(self, also: Callable[[], object] | None = None) -> None:
        outer, hooks = _switch_to(self), sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(self._generators.append, None)
        stint = Stint()
        try:
            self._spin(stint, also)
            stint.end()  # `Stuck` may come at any point up to the end of this.
        except Stuck:
            pass
        finally:
            stint.end()
            sys.set_asyncgen_hooks(*hooks)
            _switch_back(*outer)
        if stint.overdue:
            self.host.crash(stint.error(", ".join(sites.waiting_at(self.tasks)[:5])))

    def _spin(self, stint: Stint, also: Callable[[], object] | None) -> None:
        ready = self._ready
        if also:
            also()
        while (ready or (self.conditions and self._meet_conditions())) and not stint.overdue:
            handle = ready.popleft()
            if not handle.cancelled():
                handle._run()

    def _meet_conditions(self) -> bool:
        for waiter, is_met in list(self.conditions.items()):
            # The waiter asks again, so that an error is raised in its own code.
            with contextlib.suppress(Exception):
                if not is_met():
                    continue
            resolve(waiter, None)
        return bool(self._ready)

    def observe(self, read: Callable[[], Any]) -> Any:
        """Call code that may read the loop's clock, but must leave the run as it is."""
        outer = _switch_to(Observer(self))
        stint = Stint()
        try:
            value = read()
            stint.end()
            return value
        except Stuck:
            raise stint.error("") from None
        finally:
            stint.end()
            _switch_back(*outer)

    def outside(self, function: Callable[[], Any]) -> Any:
        """Call code to which the rules for workflows do not apply."""
        outer = _switch_to(None)
        try:
            return function()
        finally:
            _switch_back(*outer)

    def close(self) -> None:
        """Unwind what is still waiting, here, so that its `finally` blocks reach no other run."""
        self._closed = self.host.replaying = True  # Which keeps its logging quiet.
        self.conditions.clear()
        for _ in range(_CANCEL_ROUNDS):
            self.tasks = [task for task in self.tasks if not task.done()]
            if not self.tasks and not self._generators:
                break
            for task in self.tasks:
                task.cancel()
            if not self.tasks:
                self.create_task(self._generators.pop().aclose())
            self.run_until_idle()
        else:
            self.run_until_idle(self._close_coroutines)
        del self.host  # The run and its loop are then freed without the garbage collector.

    def _close_coroutines(self) -> None:
        for task in self.tasks:
            stubborn: Any = task.get_coro()
            with contextlib.suppress(Exception):
                stubborn.close()
        self._ready.clear()

    def time(self) -> float:
        return self.host.now / 1e6

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Timer:
        timer = Timer(self.time() + delay, callback, args, self, context)
        timer.id = ""
        if delay > 0:
            self.host.start_timer(timer, delay)
        else:
            self._ready.append(timer)
        return timer

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Timer:
        return self.call_later(when - self.time(), callback, *args, context=context)

    def fire(self, timer: Timer) -> None:
        self._ready.append(timer)

    def _timer_handle_cancelled(self, timer: Timer) -> None:
        if not self._closed:
            self.host.cancel_timer(timer)

    def create_future(self) -> asyncio.Future[Any]:
        future = _Future(loop=self)
        future.number = self._count = self._count + 1
        return future

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if coro not in self._made_early and (given := _given_to_as_completed(sys._getframe(1))):
            self._made_early = {c: self._new_task(c) for c in dict.fromkeys(given)}
        return self._made_early.pop(coro, None) or self._new_task(coro, **options)

    def start(self, coro: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task of the runtime's own, which inherits no context variable from the worker."""
        return self._keep(asyncio.Task(coro, loop=self, context=contextvars.Context()))

    def _new_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        self._count += 1
        return self._keep(_Task(coro, self, self._count, **options))

    def _keep(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        if len(self.tasks) >= self._prune_at:
            self.tasks = [kept for kept in self.tasks if not kept.done()]
            self._prune_at = 2 * len(self.tasks) + 16
        self.tasks.append(task)
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if "handle" in context:
            if not self._closed:
                self.host.crash(context["exception"])
        elif "exception" in context:  # From the garbage collector, which must not affect the run.
            log.error("%s", context["message"], exc_info=context.get("exception"))

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    run_in_executor = call_soon_threadsafe = _forbidden("use threads")
    getaddrinfo = create_connection = create_server = sock_connect = _forbidden("use the network")
    subprocess_exec = subprocess_shell = _forbidden("start a process")


class Observer(WorkflowLoop):
    def __init__(self, loop: WorkflowLoop) -> None:
        super().__init__(loop.host)

    def create_task(self, coro: Any, **options: Any) -> NoReturn:
        coro.close()
        self.call_soon()

    def call_soon(self, *args: Any, **options: Any) -> NoReturn:
        raise RuntimeError("A query or a validator cannot start anything.")

    call_later = call_soon


def _given_to_as_completed(frame: FrameType | None) -> list[Any]:
    """The coroutines passed to `asyncio.as_completed`, if that is what is making a task.

    It starts them in the order of a set, which differs on replay and would swap their results.
    """
    while frame is not None and frame.f_globals is vars(asyncio.tasks):
        if name := _AS_COMPLETED.get(frame.f_code.co_qualname):
            given = frame.f_locals[name]
            if not isinstance(given, list | tuple | dict):
                raise TypeError("In a workflow, give asyncio.as_completed a list, or tasks.")
            return [each for each in given if asyncio.iscoroutine(each)]
        frame = frame.f_back
    return []
