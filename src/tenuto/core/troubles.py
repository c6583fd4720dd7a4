"""What a run's own state says is the matter with it, and the errors that it keeps to show that.

History has only the first of a decision's failures in a row, and only the last of an activity's.
"""

import functools
import itertools

import msgspec

from tenuto.core.run import FIRST_ERROR, LATEST_ERROR, TRIES, Run, failure_part, first_error_part
from tenuto.core.state import Activity
from tenuto.wire import limits, pb
from tenuto.wire.attention import Error, Kind, Trouble

_SHOWN_ACTIVITIES = 20

_decode = msgspec.msgpack.Decoder(Error).decode


def _error(at: int, failure: pb.Failure) -> Error:
    return Error(at, failure.reason[: limits.NAME_BYTES], failure.details[: limits.ERROR_BYTES])


def decision_failed(run: Run, failure: pb.Failure) -> None:
    part = LATEST_ERROR if run.live.failures else FIRST_ERROR
    run.live.failures += 1
    run.set_part(part, msgspec.msgpack.encode(_error(run.now, failure)))
    run.touch()


def decision_completed(run: Run) -> None:
    run.live.failures = 0
    run.set_part(FIRST_ERROR, None)
    run.set_part(LATEST_ERROR, None)


def attempt_failed(run: Run, activity: Activity, failure: pb.Failure) -> None:
    activity.failed_at = run.now
    if not activity.task.attempt:
        run.set_part(first_error_part(activity), msgspec.msgpack.encode(_error(run.now, failure)))


def kinds(run: Run) -> tuple[Kind, ...]:
    live = run.live
    if not (live.failures or live.pause or run.retrying) or not run.open:
        return ()
    found: dict[Kind, object] = {
        "failing_decision": live.failures >= TRIES,
        "retrying_activity": run.retrying,
        "paused": live.pause,
    }
    return tuple(kind for kind, holds in found.items() if holds)


def of(run: Run, workflow_id: str) -> list[Trouble]:
    trouble = functools.partial(
        Trouble, workflow_id=workflow_id, run_id=run.run_id, workflow_type=run.facts.workflow_type
    )

    def failing(kind: Kind, subject: str, count: int, part: str, latest: Error) -> Trouble:
        first = _decode(run.parts[part])
        return trouble(
            kind, subject=subject, since=first.at, count=count, first=first, latest=latest
        )

    found, live = [], run.live
    if "failing_decision" in kinds(run):
        latest = _decode(run.parts[LATEST_ERROR])
        found.append(
            failing("failing_decision", run.facts.task_list, live.failures, FIRST_ERROR, latest)
        )
    for each in itertools.islice(run.retrying.values(), _SHOWN_ACTIVITIES):
        latest = _error(each.failed_at, pb.Failure.FromString(run.parts[failure_part(each)]))
        part = first_error_part(each)
        found.append(
            failing("retrying_activity", each.activity_type, each.task.attempt, part, latest)
        )
    if live.pause and run.open:
        found.append(trouble("paused", subject=live.pause.reason, since=live.pause.at))
    return found
