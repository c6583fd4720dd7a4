"""What a closed run owes to its domain's archives. It is not deleted before that is paid.

A run that owes something has a row in its domain's queue, from the commit that closes it until the
one that records its archive. At the end of its retention a row that is a day old is put anew, so a
lost one or a damaged run only delays things.
"""

from tenuto.core.domains import Domain
from tenuto.core.run import Run
from tenuto.core.state import Ticket
from tenuto.core.workflow import Turn
from tenuto.env import DAY

QUEUES = " archive/"  # A task list's begins with a domain id.
_RETRY = DAY


def queue(domain_id: str) -> str:
    return QUEUES + domain_id


def owed(domain: Domain, run: Run) -> int:
    """As `Archive` flags."""
    return 0 if run.open or run.live.lane else domain.archives & ~run.live.archived


def expires_at(run: Run) -> int:
    live = run.live
    return max(live.delete_at, live.archiving + _RETRY) if live.archiving else live.delete_at


def expire(turn: Turn, run: Run) -> None:
    """Whatever is still owed is queued when the run is saved."""
    if run.live.archiving:
        _leave_queue(turn, run)
    elif not owed(turn.domain, run):
        turn.workflow.delete(run)


def settle(turn: Turn, run_id: str, position: int, archived: int) -> None:
    if run := turn.find(run_id):
        if run.live.archiving == position or not turn.domain.is_replicated:  # Or it was replaced.
            run.live.archived |= archived
        turn.save(run)
        if run.live.archiving == position:
            _leave_queue(turn, run)


def postpone(turn: Turn, run_id: str, position: int) -> bool:
    """Take away its row, but not its place: it comes back when that is old. Says if it had one."""
    if (run := turn.find(run_id)) and run.live.archiving == position:
        _drop_row(turn, run)
        return True
    return False


def _leave_queue(turn: Turn, run: Run) -> None:
    _drop_row(turn, run)
    run.live.archiving = 0


def _drop_row(turn: Turn, run: Run) -> None:
    if (ticket := Ticket(queue(turn.domain.id), run.live.archiving)) not in run.dequeued:
        run.dequeued.append(ticket)
    turn.save(run)
