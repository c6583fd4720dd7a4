"""The waiting runs that a worker keeps in memory, bounded in number and in bytes."""

from collections import OrderedDict

from tenuto.sdk.replay import Replay
from tenuto.wire import limits

_BYTES = 256 * limits.MIB


class RunCache:
    def __init__(self, capacity: int) -> None:
        self.runs: OrderedDict[str, tuple[Replay, int]] = OrderedDict()
        self._capacity = capacity
        self._size = 0

    def peek(self, run_id: str) -> Replay | None:
        return self.runs[run_id][0] if run_id in self.runs else None

    def take(self, run_id: str) -> Replay | None:
        replay, size = self.runs.pop(run_id, (None, 0))
        self._size -= size
        return replay

    def keep(self, run_id: str, replay: Replay, size: int) -> None:
        """`size` is that of all that its code has been given, any of which it may be holding."""
        self.evict(run_id)
        self.runs[run_id] = (replay, size)
        self._size += size
        while len(self.runs) > self._capacity or (self._size > _BYTES and len(self.runs) > 1):
            self.evict(next(iter(self.runs)))

    def evict(self, run_id: str) -> None:
        if replay := self.take(run_id):
            replay.execution.close()

    def close(self) -> None:
        for run_id in list(self.runs):
            self.evict(run_id)
