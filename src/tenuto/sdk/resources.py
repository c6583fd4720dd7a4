"""The worker's side of sessions: a resource, its one owner on this host, and who holds it now."""

import asyncio
import contextlib
import hashlib
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tenuto.env import resolve
from tenuto.sdk import payloads, sessions
from tenuto.sdk.activities import Activity
from tenuto.sdk.client import Client
from tenuto.sdk.context import current_activity
from tenuto.sdk.polling import Slots
from tenuto.sdk.running import Busy
from tenuto.wire import methods, pb
from tenuto.wire.errors import AlreadyCompleted


class Resource:
    def __init__(self, client: Client, name: str, capacity: int) -> None:
        if not (
            isinstance(name, str)
            and 0 < len(name) <= 200
            and isinstance(capacity, int)
            and capacity > 0
        ):
            raise ValueError('resources gives names and capacities above zero, as in {"gpu0": 1}.')
        self.name = name
        self.capacity = capacity
        self.task_list = f"{name}@{socket.gethostname()}"
        self.slots = Slots(capacity, polls=1)
        self._client = client
        self._sessions: dict[str, asyncio.Future[None]] = {}
        self._closing = False

        async def open_new(session_id: str) -> None:
            await self._hold(session_id)

        async def open_again(session_id: str) -> None:
            self.slots.free -= 1  # It came by the resource's own list, so no poll reserved room.
            try:
                await self._hold(session_id)
            finally:
                self.slots.release(1)

        async def close(session_id: str) -> None:
            if ended := self._sessions.pop(session_id, None):
                resolve(ended, None)

        self.openings = {sessions.OPEN: _own(open_new, sessions.OPEN)}
        self.activities = {
            sessions.OPEN: _own(open_again, sessions.OPEN),
            sessions.CLOSE: _own(close, sessions.CLOSE),
        }

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however that happens."""
        import filelock

        scope = f"{self._client.observer.host}/{self.name}".encode()
        path = Path(tempfile.gettempdir(), f"tenuto-resource-{hashlib.sha256(scope).hexdigest()}")
        lock = filelock.FileLock(path, blocking=False, mode=0o666, thread_local=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ValueError(
                f"Another worker on this host owns the resource {self.name!r}."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def admits(self, header: pb.Header) -> bool:
        """Not an activity of a session that ended with an earlier owner of the resource."""
        fields = header.fields
        return (
            sessions.HEADER not in fields
            or fields[sessions.HEADER].data.decode(errors="replace") in self._sessions
        )

    async def close(self) -> None:
        """Take no more sessions, and wait for the open ones. Cancelling it fails them."""
        self._closing = True
        await asyncio.gather(*self._sessions.values(), return_exceptions=True)

    async def _hold(self, session_id: str) -> None:
        if self._closing or len(self._sessions) >= self.capacity:
            raise Busy("too many outstanding sessions")
        client, activity = self._client, current_activity()
        ended = self._sessions[session_id] = asyncio.get_running_loop().create_future()
        holder: Any = asyncio.current_task()
        ended.add_done_callback(lambda _: ended.cancelled() and holder.cancel())
        try:
            opened = sessions.Opened(self.task_list, socket.gethostname(), self.name)
            request = pb.SignalWorkflowExecutionRequest(
                domain=client.domain,
                workflow_execution=pb.WorkflowExecution(
                    workflow_id=activity.workflow_id, run_id=activity.run_id
                ),
                signal_name=session_id,
                signal_input=pb.Payload(data=await client.codec.encode(payloads.encode(opened))),
                identity=client.identity,
                request_id=client.env.new_id(),
            )
            await client.call(methods.SIGNAL, request, patience=None)
            await asyncio.shield(ended)
        except AlreadyCompleted:
            pass  # Its run closed before it heard of the session.
        finally:
            self._sessions.pop(session_id, None)
            resolve(ended, None)


def _own(function: Any, name: str) -> Activity[..., Any]:
    return Activity(function, name)._with(is_internal=True)
