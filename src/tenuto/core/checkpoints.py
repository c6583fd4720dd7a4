"""Makes the outcomes of quick local activities durable without ending their decision.

They wait in the run's row. The decision's completion has them again, as markers. If it never
completes, `decisions.settle` puts them into history.
"""

from tenuto.core import decisions
from tenuto.core.tokens import TaskToken
from tenuto.core.workflow import Turn
from tenuto.wire import limits, references
from tenuto.wire.messages import Checkpoint


def save(turn: Turn, token: TaskToken, request: Checkpoint) -> bool:
    """Says whether the decision may go on. If not, nothing is kept, and its worker completes it.

    So whatever is unusual about a marker is judged in one place, by that completion.
    """
    run, decision = decisions.claim(turn, token)
    if run.buffer or run.live.pause or decision.task.attempt:
        return False
    kept = decision.checkpoints
    if request.first != len(kept):  # It is a repeat, or this cluster has taken over too early.
        return request.first + len(request.markers) <= len(kept)
    tuned, size = turn.limits, decision.checkpoint_bytes
    for name, data in request.markers:
        named = len(name.encode())
        # A blob is kept only for the sake of history and parts.
        if not 0 < named <= limits.NAME_BYTES or references.BLOB in data:
            return False
        size += named + len(data)
    if size > min(limits.CHECKPOINT_BYTES, tuned.payload_bytes) or decisions.is_full(run, tuned):
        return False
    kept += request.markers
    decision.checkpoint_bytes = size
    run.touch()
    return True
