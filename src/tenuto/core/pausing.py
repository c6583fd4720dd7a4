"""A paused run gets no task, and its timers and timeouts stand still. It still takes in events.

A pause is not in history, so it never changes a recorded time. Each thing that waits notes instead,
when the run resumes, for how long it stood still.
"""

from tenuto.core import describe
from tenuto.core.run import Run
from tenuto.core.state import Activity, Pause, Timer
from tenuto.wire.errors import BadRequest


def pause(run: Run, reason: str, identity: str) -> None:
    if run.live.schedule is not None:
        raise BadRequest("That is a schedule. Pause it with `tenuto schedule pause`.")
    if run.live.pause is not None:
        return
    run.live.pause = Pause(run.now, reason, identity)
    for activity in run.each(Activity):
        if activity.task.ticket is not None:
            run.dequeue(activity.task)
            run.put(activity)
    if run.decision is not None:
        run.dequeue(run.decision.task)
    run.touch()


def resume(run: Run) -> None:
    if run.live.pause is None:
        return
    if not run.queued:  # Or its admission will count all the time until then.
        run.live.waited += run.stood_still(describe.execution_time(run))
    for timer in run.each(Timer):
        timer.paused_for += run.stood_still(timer.started_at)
        run.put(timer)
    for activity in run.each(Activity):
        task = activity.task
        activity.paused_for += run.stood_still(activity.first_scheduled_at)
        task.scheduled_at += run.stood_still(task.scheduled_at)
        if task.started_at:
            task.paused_for += run.stood_still(task.started_at)
            task.resumed_at = run.now
        run.put(activity)
    if run.decision is not None and not run.in_flight:
        run.decision.task.scheduled_at = run.now
    run.live.pause = None
    run.touch()
