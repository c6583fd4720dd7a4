"""How a schedule fires: on time, catching up, or by backfill. Its lane settles the overlap."""

from collections.abc import Mapping
from datetime import UTC, datetime

import msgspec

from tenuto.core import closing, cron, externals, overlap, runs, starts
from tenuto.core.letters import Letter
from tenuto.core.overlap import Overlap, Rule, WhenFull
from tenuto.core.run import SCHEDULE, SEARCH_ATTRIBUTES, Run
from tenuto.core.state import Errand, Schedule, Seat, message_id
from tenuto.core.workflow import Turn
from tenuto.env import DAY, SECOND
from tenuto.wire import lanes, limits, pb
from tenuto.wire.errors import BadRequest, WorkflowExists
from tenuto.wire.values import FOREVER, duration, instant, recast, span, timestamp

Settings = pb.DescribeScheduleResponse
"""With the spec, action, policies, memo and search attributes set."""

_LATE = 10 * SECOND  # Past this a fire was missed, and the catch-up policy decides.
_CATCH_UP_WINDOW = 365 * DAY
_FIRES_AT_ONCE = 100
_BACKFILLS_KEPT = 20

TYPE = "cadence-scheduler"


def settings(run: Run) -> Settings:
    return Settings.FromString(run.parts[SCHEDULE])


def progress(run: Run) -> Schedule:
    if run.live.schedule is None:
        raise RuntimeError(f"Run {run.run_id} is not a schedule.")
    return run.live.schedule


def lane(turn: Turn, run: Run) -> Overlap:
    return overlap.of(run, turn.domain.name)


def _rule(policies: pb.SchedulePolicies, policy: int) -> Rule:
    match policy or policies.overlap_policy:
        case pb.SCHEDULE_OVERLAP_POLICY_BUFFER:
            room = min(policies.buffer_limit or limits.SCHEDULE_BUFFER, limits.SCHEDULE_BUFFER)
            return Rule(WhenFull.WAIT, queue=room)
        case pb.SCHEDULE_OVERLAP_POLICY_CONCURRENT:
            return Rule(WhenFull.DISCARD, policies.concurrency_limit)
        case pb.SCHEDULE_OVERLAP_POLICY_CANCEL_PREVIOUS:
            return Rule(WhenFull.CANCEL)
        case pb.SCHEDULE_OVERLAP_POLICY_TERMINATE_PREVIOUS:
            return Rule(WhenFull.TERMINATE)
    return Rule(WhenFull.DISCARD)


def aim(turn: Turn, run: Run, spec: pb.ScheduleSpec, fire: int | None) -> None:
    """Set the next fire, and draw its jitter, which never carries it past the one after."""
    state = progress(run)
    if fire is None or (0 < instant(spec.end_time) < fire):
        state.next_fire = state.due_at = 0
        return
    jitter = span(spec.jitter)
    if jitter and (following := cron.parse(spec.cron_expression).after(fire)):
        jitter = min(jitter, following - fire - 1)
    state.next_fire, state.due_at = fire, fire + runs.draw_jitter(turn, jitter)


def catch_up(turn: Turn, run: Run, told: Settings, policy: int, cutoff: int) -> None:
    """Decide about the fires that were due before `cutoff`."""
    state, spec = progress(run), told.spec
    if not 0 < state.due_at < cutoff:
        return
    schedule, fire = cron.parse(spec.cron_expression), state.next_fire
    oldest = run.now - (span(told.policies.catch_up_window) or _CATCH_UP_WINDOW)
    end = min(cutoff, instant(spec.end_time) + 1) if instant(spec.end_time) else cutoff
    latest = schedule.last_before(fire, end)
    policy = policy or told.policies.catch_up_policy
    if policy == pb.SCHEDULE_CATCH_UP_POLICY_ALL and latest >= oldest:
        first = fire if fire >= oldest else schedule.after(schedule.last_before(fire, oldest))
    elif policy == pb.SCHEDULE_CATCH_UP_POLICY_ONE and latest >= oldest:
        first = latest
    else:
        first = schedule.after(latest)
    state.on_time_before = cutoff
    aim(turn, run, spec, first)


def advance(turn: Turn, run: Run) -> None:
    """Fire what is due. If much is, the rest follows at the next wake-up."""
    state = progress(run)
    run.touch()
    if turn.domain.is_deleted:
        closing.terminate(turn, run, "Its domain was deleted.", None)
        return
    if state.paused is not None:
        return
    told = settings(run)
    schedule = cron.parse(told.spec.cron_expression)
    lane(turn, run).admit()
    for _ in range(_FIRES_AT_ONCE):
        if state.next_fire >= state.on_time_before:
            catch_up(turn, run, told, 0, run.now - _LATE)
        if not 0 < state.due_at <= run.now:
            break
        _fire(turn, run, told, state.next_fire, 0, "")
        aim(turn, run, told.spec, schedule.after(state.next_fire))

    state.backfill_at = 0
    for _ in range(_FIRES_AT_ONCE):
        if not state.backfills:
            return
        backfill = state.backfills[0]
        rule = _rule(told.policies, backfill.overlap)
        if rule.when_full == WhenFull.WAIT and lane(turn, run).holders:
            return  # It goes on when they have left, so that no fire is dropped or crowded out.
        _fire(turn, run, told, backfill.next_fire, backfill.overlap, backfill.id)
        backfill.done += 1
        backfill.next_fire = schedule.after(backfill.next_fire) or 0
        if backfill.done == backfill.total:
            state.backfilled = [*state.backfilled[-_BACKFILLS_KEPT:], state.backfills.pop(0).id]
    state.backfill_at = run.now


def schedule_id(turn: Turn) -> str:
    return turn.workflow.workflow_id.removeprefix(starts.SCHEDULE_PREFIX)


def _rfc3339(time: int) -> str:
    return datetime.fromtimestamp(time // SECOND, UTC).isoformat().replace("+00:00", "Z")


def workflow_id(told: Settings, schedule: str, fire_at: int) -> str:
    return f"{told.action.start_workflow.workflow_id_prefix or schedule}-{_rfc3339(fire_at)}"


def _fire(turn: Turn, run: Run, told: Settings, at: int, policy: int, backfill_id: str) -> None:
    rule, name = _rule(told.policies, policy), workflow_id(told, schedule_id(turn), at)
    progress(run).skipped += lane(turn, run).ask(rule, name, at, backfill_id)


def start_request(told: Settings, name: str) -> pb.StartWorkflowExecutionRequest:
    """Of the schedule's action, with what it leaves out filled in."""
    action = told.action.start_workflow
    asked = recast(
        action,
        pb.StartWorkflowExecutionRequest,
        workflow_id=name,
        identity=TYPE,
        workflow_id_reuse_policy=pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
        execution_start_to_close_timeout=duration(
            span(action.execution_start_to_close_timeout) or FOREVER
        ),
        task_start_to_close_timeout=duration(
            span(action.task_start_to_close_timeout) or 10 * SECOND
        ),
    )
    if asked.HasField("retry_policy") and not asked.retry_policy.backoff_coefficient:
        asked.retry_policy.backoff_coefficient = 2
    return asked


def request(turn: Turn, run: Run, place_id: int) -> pb.StartWorkflowExecutionRequest:
    """The start that admits a place. The same fire always has the same request id."""
    place, name = lane(turn, run).holders[place_id], schedule_id(turn)
    asked = start_request(settings(run), place.workflow_id)
    asked.request_id = f"{name}/{place.at}/{'backfill' if place.backfill_id else 'schedule'}"
    marks = {
        "CadenceScheduleID": name,
        "CadenceScheduleTime": _rfc3339(place.at),
        "CadenceScheduleIsBackfill": bool(place.backfill_id),
    } | ({"CadenceScheduleBackfillID": place.backfill_id} if place.backfill_id else {})
    _add(asked.search_attributes, marks)
    return asked


def seat(letter: Letter) -> Seat:
    return Seat(letter.sender.workflow_id, letter.sender.run_id, letter.message.event_id)


def start(turn: Turn, letter: Letter) -> str | None:
    if earlier := turn.workflow.seen(letter.request_key):
        current = turn.find()
        if current is None or current.live.seat != seat(letter):
            return None  # Another place made this fire's run, as in a second backfill.
        # After a failover, the news of its end may have gone to a branch that has lost.
        return earlier if current.open or letter.doubted_for < 0 else None
    try:
        run = starts.create(turn, letter.event, runs.describe_start(letter.event))
    except WorkflowExists, BadRequest:
        return None
    run.live.seat = seat(letter)
    runs.begin(turn, run)
    return run.run_id


def started(turn: Turn, run: Run, letter: Letter, run_id: str | None) -> None:
    state = progress(run)
    if run_id is None:
        state.missed += 1
        lane(turn, run).leave(lane(turn, run).holders[letter.message.event_id])
        advance(turn, run)
    else:
        state.runs, state.last_run_at = state.runs + 1, run.now


def oust(turn: Turn, letter: Letter) -> str | None:
    run = turn.find()
    if run is None or not run.open or run.live.seat != seat(letter):
        return None
    if letter.message.errand == Errand.CANCEL_HOLDER:
        return externals.ask_to_cancel(turn, run, letter)
    closing.terminate(turn, run, "by its schedule's overlap policy", None)
    return run.run_id


def leave(turn: Turn, letter: Letter) -> str | None:
    """A run of the schedule has reached the end of its chain."""
    run = turn.find(letter.run_id)
    if run is None or not run.open or letter.place not in lane(turn, run).holders:
        return None
    place = lane(turn, run).holders[letter.place]
    if place.workflow_id != letter.sender.workflow_id:
        return None  # It was started on a branch that has lost.
    run.drop(message_id(Errand.CHECK_HOLDER, letter.place))
    if (
        message_id(Errand.ADMIT, letter.place) in run.items
    ):  # It ended before its start was settled.
        run.drop(message_id(Errand.ADMIT, letter.place))
        started(turn, run, letter, letter.sender.run_id)
    lane(turn, run).leave(place)
    failed = isinstance(letter.event, pb.WorkflowExecutionTimedOutEventAttributes)
    if isinstance(letter.event, pb.WorkflowExecutionFailedEventAttributes):
        failed = not letter.event.failure.reason.startswith(lanes.DISCARDED)
    if failed and not place.ousted_at and settings(run).policies.pause_on_failure:
        pause(run, f"Workflow {letter.sender.workflow_id} failed.", TYPE)
    advance(turn, run)
    return run.run_id


def pause(run: Run, reason: str, identity: str) -> None:
    """A schedule that is paused already keeps its first reason."""
    if progress(run).paused is None:
        info = pb.SchedulePauseInfo(reason=reason, paused_by=identity, paused_at=timestamp(run.now))
        progress(run).paused = info.SerializeToString()
        mark(run)


def mark(run: Run) -> None:
    """Give the schedule's own run the attributes by which it can be found."""
    told = settings(run)
    marks = {
        "CadenceScheduleState": "active" if progress(run).paused is None else "paused",
        "CadenceScheduleCron": told.spec.cron_expression,
        "CadenceScheduleWorkflowType": told.action.start_workflow.workflow_type.name,
    }
    _add(told.search_attributes, marks)
    run.set_part(SEARCH_ATTRIBUTES, told.search_attributes.SerializeToString(deterministic=True))
    run.touch()


def _add(attributes: pb.SearchAttributes, values: Mapping[str, object]) -> None:
    for key, value in values.items():
        attributes.indexed_fields[key].data = msgspec.json.encode(value)
