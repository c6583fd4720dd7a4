"""Lets one decision run several quick local activities in a row, each durable before the next.

That spares a step three of its four events, and both sides the work of a new decision task.
"""

from itertools import islice

from tenuto.env import MILLISECOND, SECOND
from tenuto.sdk.client import Client
from tenuto.sdk.commands import Local
from tenuto.sdk.execution import Execution
from tenuto.wire import limits, methods
from tenuto.wire.messages import Checkpoint, DecisionTask

# The workflow's clock stands still within a decision, and history shows nothing of it.
_YOUNG = 100 * MILLISECOND
_STALE = SECOND  # After so long a call, only a completion shows that the task is still ours.


class Checkpoints:
    """Of one decision task."""

    __slots__ = ("_began", "_bytes", "_client", "_task", "count", "may_exist")

    def __init__(self, client: Client, task: DecisionTask, began: int) -> None:
        self.count = 0  # How many of the decision's commands are durable.
        self.may_exist = False  # A try whose reply was lost may be kept, though the next says no.
        self._client = client
        self._task = task
        self._began = began
        self._bytes = 0

    async def save(self, execution: Execution) -> bool:
        """Make the new commands durable. If this says no, the decision has to be completed."""
        task, client, now = self._task, self._client, self._client.env.clock.now
        if task.attempt or task.queries or execution.deferring:
            return False
        markers, size = [], self._bytes
        for command in islice(execution.commands, self.count, None):
            if type(command) is not Local:
                return False
            markers.append((command.name, command.data))
            size += len(command.name) + len(command.data)
        if size > limits.CHECKPOINT_BYTES or not client.codec.is_plain(size):
            return False
        if not 0 <= now() - self._began < _YOUNG:
            return False
        request, self.may_exist = Checkpoint(task.token, self.count, markers), True
        if not await client.call(methods.CHECKPOINT, request, patience=None):
            return False
        self.count, self._bytes = self.count + len(markers), size
        return 0 <= now() - self._began < _STALE
