"""Leases on the tasks that Tenuto's workers take over a link.

A leased task belongs to one link at a time. It is offered again when the lease runs out, when the
worker hands it back, or when the link is gone and no other has claimed it.
"""

from collections.abc import Callable

from tenuto.core import activities, decisions
from tenuto.core.run import Run
from tenuto.core.state import Activity, Task
from tenuto.core.tokens import TaskToken
from tenuto.core.workflow import Turn
from tenuto.wire import limits, reserved
from tenuto.wire.messages import Lease


def _extend(run: Run, task: Task, holder: str) -> bool:
    """Says whether the task changed. A lease that is still fresh is not worth a commit."""
    if task.holder == holder and task.held_until > run.now + limits.LEASE * 3 // 4:
        return False
    task.holder, task.held_until = holder, run.now + limits.LEASE
    run.touch()
    return True


def renew(turn: Turn, token: TaskToken, holder: str) -> Lease:
    run = turn.to_change(token.run_id)
    if run and (decision := decisions.matching(run, token)):
        _extend(run, decision.task, holder)
        return "held"
    if run and (activity := activities.matching(run, token)):
        if activity.task.holder and _extend(run, activity.task, holder):
            run.put(activity)
        return "cancel" if activity.cancel_requested_id else "held"
    return "lost"


def is_session(turn: Turn, token: TaskToken) -> bool:
    run = turn.find(token.run_id)
    activity = run and run.get(Activity, token.scheduled_id)
    return bool(activity and activity.activity_type == reserved.SESSION_CREATION)


def hand_back(turn: Turn, token: TaskToken) -> None:
    run = turn.to_change(token.run_id)
    if run and (decision := decisions.matching(run, token)):
        decisions.time_out(turn, run, decision)
    elif run and (activity := activities.matching(run, token)):
        activities.lose(run, activity)


def decline(turn: Turn, token: TaskToken, why: str) -> None:
    """The worker has not begun the activity, so it goes to another whatever its retry policy."""
    run = turn.to_change(token.run_id)
    if run and (activity := activities.matching(run, token)):
        activities.lose(run, activity, declined=why)


def detach(turn: Turn, token: TaskToken) -> None:
    """Someone else will report on the activity. From now on only its timeouts end it."""
    run = turn.to_change(token.run_id)
    if run and (activity := activities.matching(run, token)):
        activity.task.holder, activity.task.held_until, activity.heartbeat_at = "", 0, run.now
        run.put(activity)


def hurry(turn: Turn, run_id: str, item_id: int) -> None:
    """End the wait of a task that no worker could run."""
    run = turn.to_change(run_id)
    holder = run and (run.get(Activity, item_id) if item_id else run.decision)
    if run and holder and holder.task.idle and holder.task.wants_worker:
        if isinstance(holder, Activity):
            holder.task.scheduled_at = min(holder.task.scheduled_at, run.now)
            run.put(holder)
        else:
            decisions.notify(run)  # If the new code fails too, history then says how.


def revoke(turn: Turn, run_id: str, is_gone: Callable[[str], bool]) -> None:
    """Take back the run's tasks from links that are gone."""
    run = turn.to_change(run_id)
    if run is None:
        return
    for activity in run.each(Activity):
        if activity.task.holder and is_gone(activity.task.holder):
            activities.lose(run, activity)
    decision = run.decision
    if decision and decision.task.holder and is_gone(decision.task.holder):
        decisions.time_out(turn, run, decision)
