"""After a failover, parents, children and schedules check what they believe of each other.

Workflow ids replicate apart, so a forced failover can keep one side of a letter without the other.
An adopted run asks at once, and again at doubling intervals, since the old cluster's last changes
may arrive at any time. Each check is harmless where all is well.
"""

from tenuto.core import children, closing, externals, firing, runs
from tenuto.core.letters import Forward, Letter
from tenuto.core.run import Run
from tenuto.core.state import Child, Errand, Message, Place, message_id
from tenuto.core.workflow import Turn
from tenuto.env import MINUTE, SECOND
from tenuto.wire import pb

_FIRST_PAUSE = 10 * SECOND  # A child that is still missing by then is started again.
_ORPHANED = 10 * MINUTE

_MINE, _STARTING, _CLOSED = "mine", "starting", "closed"


def doubt(turn: Turn, run: Run) -> None:
    run.live.doubted_at = run.now
    ask(turn, run)


def watch(run: Run) -> None:
    """In an active-active domain, any run may lose its id to one that another cluster started."""
    if run.parent or any(isinstance(run.items.get(n), Child | Place) for n in run.changed_items):
        run.live.doubted_at, run.live.ask_at = run.now, run.now + _FIRST_PAUSE


def ask(turn: Turn, run: Run) -> None:
    live, domain, asked = run.live, turn.domain.name, list[Message]()
    for item in run.items.values():
        if isinstance(item, Child) and item.run_id:
            errand = Errand.CHECK_CHILD
            asked.append(Message(errand, item.id, item.domain, item.workflow_id, item.run_id))
        elif isinstance(item, Place) and item.holding and not _is_starting(run, item):
            asked.append(Message(Errand.CHECK_HOLDER, item.id, domain, item.workflow_id))
    parent = run.parent
    if parent and (live.held or live.close_policy != pb.PARENT_CLOSE_POLICY_ABANDON):
        errand = Errand.CHECK_PARENT
        asked.append(Message(errand, 1, parent.domain, parent.workflow_id, parent.run_id))
    for message in asked:
        run.put(message)
    has_kin = (
        parent
        or live.schedule
        or any(isinstance(item, Child | Place) for item in run.items.values())
    )
    live.ask_at = run.now + max(run.now - live.doubted_at, _FIRST_PAUSE) if has_kin else 0


def _is_starting(keeper: Run, place: Place) -> bool:
    return message_id(Errand.ADMIT, place.id) in keeper.items


def check_child(turn: Turn, letter: Letter) -> str | Forward | None:
    """Have a child begin or report again, if its parent still waits for that."""
    first_run_id, run = letter.message.run_id, turn.find(letter.run_id)
    if not letter.run_id and (run is None or run.facts.first_run_id != first_run_id):
        if letter.is_missing:
            return children.start(turn, letter, first_run_id) and check_child(turn, letter)
        return Forward(first_run_id)
    if run is None and letter.run_id == first_run_id and letter.sender_open:
        letter.is_missing = letter.doubted_for >= _FIRST_PAUSE
        return Forward("") if letter.is_missing else first_run_id
    if run is None or run.live.lost:
        return None
    if run.live.successor:
        return Forward(run.live.successor)
    if not externals.is_child(run, letter):  # A reset on a losing branch took it.
        run.live.adopter = (letter.generation, letter.sender.run_id)
        run.touch()
    if not run.open:
        closing.report_to_parent(run)
    elif run.live.held:
        _release(turn, run)
    return run.run_id


def _release(turn: Turn, run: Run) -> None:
    run.live.held = False
    run.touch()
    runs.begin(turn, run)


def check_parent(turn: Turn, letter: Letter) -> str | Forward | None:
    parent = turn.find(letter.run_id)
    if parent is None:
        return None
    was_replaced = parent.facts.status == pb.WORKFLOW_EXECUTION_CLOSE_STATUS_TERMINATED
    if was_replaced and parent.live.successor:
        return Forward(parent.live.successor)
    child = parent.get(Child, letter.place)
    if child is None or child.run_id not in ("", letter.first_run_id):
        return None if parent.open else _CLOSED
    return _MINE if child.run_id else _STARTING


def parent_answered(turn: Turn, run: Run, letter: Letter, answer: str | None) -> None:
    """An orphan's parent counts as closed, once it has had time to arrive or to replace it."""
    is_gone = answer == _CLOSED or (answer is None and letter.doubted_for >= _ORPHANED)
    if not run.open or not (is_gone or answer == _MINE):
        return
    if is_gone and run.live.close_policy == pb.PARENT_CLOSE_POLICY_TERMINATE:
        closing.terminate(turn, run, "by parent close policy", None)
        return
    if run.live.held:
        _release(turn, run)
    if is_gone and run.live.close_policy == pb.PARENT_CLOSE_POLICY_REQUEST_CANCEL:
        externals.ask_to_cancel(turn, run, letter)


def check_holder(turn: Turn, letter: Letter) -> str | None:
    """Whether a schedule's run is still open. One that never arrived is started again."""
    if (run := turn.find()) and run.live.seat == firing.seat(letter):
        return run.run_id if run.open else None
    return firing.start(turn, letter) if letter.doubted_for < _ORPHANED else None


def holder_answered(turn: Turn, run: Run, letter: Letter, taker: str | None) -> None:
    lane = firing.lane(turn, run)
    if taker is None and (place := lane.holders.get(letter.message.event_id)):
        lane.leave(place)
        firing.advance(turn, run)
