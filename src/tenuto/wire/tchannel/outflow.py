"""What a connection has yet to send. Messages take turns, so a large one holds up no other."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator

from tenuto.env import SECOND, Alarm, Clock
from tenuto.wire import limits, unary
from tenuto.wire.shares import Shares


class Outflow:
    def __init__(
        self, socket: asyncio.Transport, unread: Shares, clock: Clock, on_empty: Callable[[], None]
    ) -> None:
        self._socket, self._unread, self._clock, self._on_empty = socket, unread, clock, on_empty
        self._waiting: deque[tuple[Iterator[bytes], int]] = deque()
        self._stall: Alarm | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    def send(self, frames: Iterator[bytes], size: int = 0) -> bool:
        """False if a reply of this size is more than the connection may leave unread."""
        charge = size if size >= unary.SMALL_REPLY else 0
        if charge and not self._unread.take(self, charge):
            return False
        self._waiting.append((frames, charge))
        self._flow()
        if len(self._waiting) >= limits.OPEN_CALLS:
            self._socket.pause_reading()
        return True

    def pause(self) -> None:
        self._stall = self._clock.call_later(unary.UNREAD_SECONDS * SECOND, self._socket.abort)

    def resume(self) -> None:
        if self._stall:
            self._stall.cancel()
        self._stall = None
        self._flow()
        if len(self._waiting) < limits.OPEN_CALLS and not self._socket.is_closing():
            self._socket.resume_reading()
        if not self._waiting:
            self._on_empty()

    def drop(self) -> None:
        if self._stall:
            self._stall.cancel()
        while self._waiting:
            self._finish()

    def _flow(self) -> None:
        while self._waiting and not self._stall:
            if self._socket.is_closing() or (frame := next(self._waiting[0][0], None)) is None:
                self._finish()
            else:
                self._waiting.rotate(-1)
                self._socket.write(frame)

    def _finish(self) -> None:
        if charge := self._waiting.popleft()[1]:
            self._unread.give_back(self, charge)
