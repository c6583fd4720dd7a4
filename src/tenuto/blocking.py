"""The client for code that is not async. Each call waits for the async one on a thread's loop.

That thread and its connection belong to one process. After a fork, the child makes its own.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import functools
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import Any, Concatenate, Self

from tenuto.connection import connect
from tenuto.sdk.activities import Activity
from tenuto.sdk.client import AlreadyStarted, Client
from tenuto.sdk.codec import PayloadCounts, Payloads
from tenuto.sdk.handle import Handle
from tenuto.sdk.handlers import Query, Signal, Update
from tenuto.sdk.interceptors import Interceptor
from tenuto.sdk.listing import Run
from tenuto.sdk.loop import WorkflowLoop, refuse_here
from tenuto.sdk.retry import micros
from tenuto.sdk.schedules import Cron, Schedule
from tenuto.sdk.workflows import Workflow
from tenuto.wire.bearer import Token
from tenuto.wire.errors import client_closed
from tenuto.wire.tls import Tls

_Connect = Callable[[], AbstractAsyncContextManager[Client]]
_END: Any = object()


class _Portal:
    def __init__(self, connect: _Connect) -> None:
        self._connect = connect
        self._client: Client | None = None
        self._connecting = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()
        self._calls: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="tenuto-client", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()

    def submit[R](
        self, work: Callable[[Client], Coroutine[Any, Any, R]]
    ) -> concurrent.futures.Future[R]:
        async def run() -> R:
            task: Any = asyncio.current_task()
            self._calls.add(task)
            try:
                async with self._connecting:
                    self._client = self._client or await self._stack.enter_async_context(
                        self._connect()
                    )
                return await work(self._client)
            finally:
                self._calls.remove(task)

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def close(self) -> None:
        async def end() -> None:
            for call in self._calls:
                call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)
            await self._stack.aclose()

        asyncio.run_coroutine_threadsafe(end(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()


def _blocking[**P, R](
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._call(method, *args, **kwargs)
        return result

    return call


class SyncClient:
    """Comes from `tenuto.connect_sync`. Its calls are those of `Client`."""

    def __init__(self, connect: _Connect) -> None:
        self._connect = connect
        # By process id. A child keeps its parent's: freeing them would disturb shared descriptors.
        self._portals: dict[int, _Portal] = {}
        self._locks: dict[int, threading.Lock] = {}
        self._closed = False
        atexit.register(self.close)

    def __enter__(self) -> Self:
        self._run(lambda _: asyncio.sleep(0))
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._closed, portal = True, self._portals.pop(os.getpid(), None)
        if portal is not None:
            portal.close()
        if not self._portals:
            atexit.unregister(self.close)

    def _run[R](self, work: Callable[[Client], Coroutine[Any, Any, R]]) -> R:
        if isinstance(asyncio._get_running_loop(), WorkflowLoop):
            refuse_here("use a client")
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            if self._closed:
                raise client_closed()
            if pid not in self._portals:
                self._portals[pid] = _Portal(self._connect)
            future = self._portals[pid].submit(work)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise client_closed() from None
        except AlreadyStarted as error:
            error.handle = SyncHandle(self, error.handle)
            raise
        finally:
            future.cancel()  # After Ctrl-C, or a timeout's signal.

    def _call(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(lambda client: method(client, *args, **kwargs))

    def _each[R](self, items: Callable[[Client], AsyncIterator[R]]) -> Iterator[R]:
        async def begin(client: Client) -> AsyncIterator[R]:
            return items(client)

        async def some(_: Client) -> Sequence[R]:
            return [item for _ in range(100) if (item := await anext(source, _END)) is not _END]

        source = self._run(begin)
        while batch := self._run(some):
            yield from batch

    def start[W, **P, R](
        self, workflow: Workflow[W, P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> SyncHandle[W, R]:
        return SyncHandle(self, self._call(Client.start, workflow, *args, **kwargs))

    def execute[W, **P, R](
        self, workflow: Workflow[W, P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return self._run(lambda client: client.execute(workflow, *args, **kwargs))

    def handle[W, **P, R](self, workflow: Workflow[W, P, R], /) -> SyncHandle[W, R]:
        return SyncHandle(self, self._run(lambda client: asyncio.sleep(0, client.handle(workflow))))

    @property
    def payload_counts(self) -> PayloadCounts:
        return self._run(lambda client: asyncio.sleep(0, client.payload_counts))

    def list(self, query: str = "") -> Iterator[Run]:
        return self._each(lambda client: client.list(query))

    def schedule(self, id: str) -> SyncSchedule:
        return SyncSchedule(self, id)

    def schedules(self) -> Iterator[SyncSchedule]:
        return (SyncSchedule(self, each.id) for each in self._each(Client.schedules))

    def complete_activity[R](self, activity: Activity[..., R], token: str, result: R) -> None:
        self._call(Client.complete_activity, activity, token, result)

    set_lane = _blocking(Client.set_lane)
    count = _blocking(Client.count)
    fail_activity = _blocking(Client.fail_activity)


class SyncHandle[Owner, Result]:
    """Its calls are those of `Handle`."""

    def __init__(self, client: SyncClient, handle: Handle[Owner, Result]) -> None:
        self.id, self.run_id = handle.id, handle.run_id
        self._client = client
        self._handle = handle

    def _call(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        def bound(client: Client) -> Any:
            self._handle._client = client  # After a fork it is another.
            return method(self._handle, *args, **kwargs)

        try:
            return self._client._run(bound)
        finally:
            self.run_id = self._handle.run_id

    def result(self, timeout: timedelta | None = None) -> Result:
        """Raises `TimeoutError` after `timeout`, and leaves the run alone."""
        seconds = None if timeout is None else micros(timeout) / 1e6
        result: Result = self._call(lambda handle: asyncio.wait_for(handle.result(), seconds))
        return result

    def signal[**P](self, signal: Signal[Owner, P], /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._call(Handle.signal, signal, *args, **kwargs)

    def query[**P, R](self, query: Query[Owner, P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        answer: R = self._call(Handle.query, query, *args, **kwargs)
        return answer

    def update[**P, R](
        self, update: Update[Owner, P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        result: R = self._call(Handle.update, update, *args, **kwargs)
        return result

    cancel = _blocking(Handle.cancel)
    terminate = _blocking(Handle.terminate)
    pause = _blocking(Handle.pause)
    resume = _blocking(Handle.resume)
    describe = _blocking(Handle.describe)
    history = _blocking(Handle.history)
    reset = _blocking(Handle.reset)
    stack_trace = _blocking(Handle.stack_trace)


class SyncSchedule:
    def __init__(self, client: SyncClient, id: str) -> None:
        self.id = id
        self._client = client

    def _call(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._client._run(lambda client: method(client.schedule(self.id), *args, **kwargs))

    def set[**P](
        self, cron: Cron, workflow: Workflow[Any, P, Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self._call(Schedule.set, cron, workflow, *args, **kwargs)

    describe = _blocking(Schedule.describe)
    pause = _blocking(Schedule.pause)
    unpause = _blocking(Schedule.unpause)
    backfill = _blocking(Schedule.backfill)
    delete = _blocking(Schedule.delete)


def connect_sync(
    target: str | None = None,
    *,
    domain: str | None = None,
    token: Token | None = None,
    tls: Tls | bool | None = None,
    listen: str | None = None,
    ui_port: int | None = None,
    archive: str | None = None,
    wait: timedelta = timedelta(seconds=5),
    payloads: Payloads | None = None,
    interceptors: Sequence[Interceptor] = (),
) -> SyncClient:
    """Like `connect`, but it connects at its first call or in `with`, so it can be a global."""
    return SyncClient(
        lambda: connect(
            target,
            domain=domain,
            token=token,
            tls=tls,
            listen=listen,
            ui_port=ui_port,
            archive=archive,
            wait=wait,
            payloads=payloads,
            interceptors=interceptors,
        )
    )
