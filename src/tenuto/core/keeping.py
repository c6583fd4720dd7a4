"""What the server has to keep for a while is the result of a run, and goes with its retention."""

from tenuto.core import closing, starts
from tenuto.core.workflow import Turn
from tenuto.wire import pb


def keep(turn: Turn, workflow_type: str, result: bytes) -> str:
    """Make a run that is over at once, and return its id."""
    run = starts.create_own(turn, workflow_type)
    closing.complete(turn, run, pb.Payload(data=result), 0)
    return run.run_id
