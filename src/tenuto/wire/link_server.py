"""The server's end of a link. Its calls reach the same handlers as unary ones."""

import asyncio
import contextlib
import functools

from tenuto.env import Clock
from tenuto.wire import grpc, http2, limits, link, methods
from tenuto.wire.errors import ApiError, ServiceBusy, busy
from tenuto.wire.service import Caller, Service

_OPEN_CALLS = 100_000
_SLICE = 64
_CROWDED = 4 * limits.UNREAD_BYTES
_READS = {each.path for each in (methods.HISTORY, methods.EXECUTE, methods.QUERY, methods.UPDATE)}
_UNSENT_BYTES = 256 * limits.MIB  # Past this the client is not reading, and the link is dropped.


@functools.lru_cache(maxsize=16)
def _refusal(why: str) -> bytes:
    """An overloaded server sends many of these."""
    status: bytes = ServiceBusy(why).status().SerializeToString()
    return status


class ServerLink:
    def __init__(self, service: Service, clock: Clock, link_id: str) -> None:
        self._service = service
        self._caller = Caller(link_id, knows_completed=True)
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._count = 0
        self._finishing = False
        self._tasks: list[asyncio.Task[None]] = []
        self._outgoing = link.Outgoing(clock, self._on_tick)

    async def run(self, request: http2.Request, sender: http2.Sender) -> None:
        """Serve until either side ends the link. Raises `ApiError` for a malformed frame."""
        self._tasks = [
            asyncio.create_task(self._read(request)),
            asyncio.create_task(self._write(sender)),
        ]
        try:
            done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                if not task.cancelled():
                    task.result()
        finally:
            self._outgoing.close()
            for task in (*self._tasks, *self._calls.values()):
                task.cancel()
            self._service.link_closed(self._caller)

    def finish(self) -> None:
        """End the link once its open calls are answered."""
        self._finishing = True
        if not self._calls:
            self._outgoing.close()

    async def _read(self, request: http2.Request) -> None:
        deframer = grpc.Deframer()
        spawn = asyncio.get_running_loop().create_task
        with contextlib.suppress(*http2.BROKEN):
            async for chunk in request.aiter_bytes():
                self._outgoing.silent_ticks = 0
                for frame in deframer.feed(chunk):
                    for call in link.CALLS.decode(frame, "frame"):
                        if call[1] == link.TOKEN:
                            self._caller.token = call[3]
                            continue
                        self._count += 1  # The client's ids are not trusted to be unique.
                        self._calls[self._count] = spawn(self._answer(self._count, *call))
                        if not self._count % _SLICE and len(self._calls) > _SLICE:
                            await self._catch_up()
                await self._outgoing.drained(limits.UNREAD_BYTES)

    async def _catch_up(self) -> None:
        """Let the calls so far run, so that few replies are made for a client that reads none."""
        await asyncio.sleep(0)
        await self._outgoing.drained(limits.UNREAD_BYTES)

    async def _write(self, sender: http2.Sender) -> None:
        with contextlib.suppress(*http2.BROKEN):
            async for frame in self._outgoing.frames():
                await sender.send_data(frame)

    async def _answer(self, key: int, call_id: int, path: str, timeout: int, body: bytes) -> None:
        service = self._service
        try:
            if len(self._calls) > _OPEN_CALLS:
                raise ServiceBusy(f"This connection has more than {_OPEN_CALLS} calls open.")
            method = service.method(path)
            request = method.request.decode(body, "request")
            response = await service.serve(path, request, self._caller, timeout, len(body))
            reply = (call_id, True, method.response.encode(response))
            if len(reply[2]) > link.ENTRY_BYTES:
                raise grpc.too_large(len(reply[2]))
            if (
                self._outgoing.unsent_bytes > _CROWDED
                and len(reply[2]) > limits.KIB
                and getattr(request, "path", path) in _READS  # Another node wraps its calls.
            ):
                del reply, response  # The error keeps this frame.
                raise busy("many replies for this link at once")
        except ApiError as error:
            reply = (
                call_id,
                False,
                _refusal(str(error))
                if type(error) is ServiceBusy
                else error.status().SerializeToString(),
            )
        finally:
            del self._calls[key]
        self._outgoing.send(reply)
        if self._outgoing.unsent_bytes > _UNSENT_BYTES:
            self._drop()
        elif self._finishing:
            self.finish()

    def _on_tick(self, silent: bool) -> None:
        if silent:
            self._drop()

    def _drop(self) -> None:
        for task in (*self._tasks, *self._calls.values()):
            task.cancel()
