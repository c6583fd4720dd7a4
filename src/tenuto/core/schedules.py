"""The calls on a schedule. Each takes effect in its own commit.

A schedule is kept as a run that never decides, under the workflow id that Cadence gives its
scheduler. So it has a row, a wake-up and an outbox like any run. How it fires is in `firing`.
"""

from tenuto.core import checks, closing, cron, firing, search_attributes, starts
from tenuto.core.firing import Settings, progress
from tenuto.core.run import SCHEDULE, Run
from tenuto.core.state import Backfill, Schedule
from tenuto.core.workflow import Turn
from tenuto.env import DAY, SECOND
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest, LimitExceeded, NotFound
from tenuto.wire.values import instant, optional, recast, span, timestamp

_LATEST = 200 * 365 * DAY  # As an instant: a time beyond it is a mistake, and may not fit a date.


def _find(turn: Turn) -> Run:
    run = turn.find()
    if run is None or not run.open:
        raise NotFound(f"There is no schedule {firing.schedule_id(turn)!r} in {turn.domain.name}.")
    return run


def _check_times(start: int, end: int) -> None:
    if not (0 <= start < _LATEST and 0 <= end < _LATEST):
        raise BadRequest("A schedule's times must be between the years 1970 and 2169.")
    if end and end <= start:
        raise BadRequest("The end time must be after the start time.")


def _check(turn: Turn, told: Settings) -> None:
    spec, policies = told.spec, told.policies
    checks.name(spec.cron_expression, "cron expression")
    cron.parse(spec.cron_expression)
    _check_times(instant(spec.start_time), instant(spec.end_time))
    if not told.action.HasField("start_workflow"):
        raise BadRequest("The schedule's action is not set.")
    name = firing.workflow_id(told, firing.schedule_id(turn), 0)
    if name.startswith(starts.SCHEDULE_PREFIX):
        raise BadRequest(
            f"Workflow ids that start with {starts.SCHEDULE_PREFIX} are for schedules."
        )
    starts.check(firing.start_request(told, name), turn.catalog.search_kinds, turn.limits)
    search_attributes.check(told.search_attributes, turn.catalog.search_kinds, turn.limits)
    checks.size(told.memo.ByteSize(), "memo")
    for given in (told.search_attributes, told.action.start_workflow.search_attributes):
        if any(key.startswith("CadenceSchedule") for key in given.indexed_fields):
            raise BadRequest("The server sets the search attributes named CadenceSchedule...")
    checks.enum(policies.overlap_policy, pb.ScheduleOverlapPolicy, "overlap policy")
    _check_catch_up(policies.catch_up_policy, policies)
    sizes = (policies.buffer_limit, policies.concurrency_limit, span(policies.catch_up_window))
    if min(*sizes, span(spec.jitter)) < 0:
        raise BadRequest("A schedule's jitter, catch-up window and limits must not be negative.")


def _check_catch_up(policy: int, policies: pb.SchedulePolicies) -> None:
    checks.enum(policy, pb.ScheduleCatchUpPolicy, "catch-up policy")
    skips = policies.overlap_policy in (0, pb.SCHEDULE_OVERLAP_POLICY_SKIP_NEW)
    if skips and policy == pb.SCHEDULE_CATCH_UP_POLICY_ALL:
        raise BadRequest("Catching up with all fires needs an overlap policy other than SKIP_NEW.")


def _save(run: Run, told: Settings) -> None:
    run.set_part(SCHEDULE, told.SerializeToString(deterministic=True))
    progress(run).updated_at = run.now
    firing.mark(run)


def aim_afresh(turn: Turn, run: Run, spec: pb.ScheduleSpec) -> None:
    schedule, start = cron.parse(spec.cron_expression), instant(spec.start_time)
    now = run.now - run.now % SECOND
    firing.aim(turn, run, spec, schedule.first_from(start) if start > now else schedule.after(now))


def create(turn: Turn, request: pb.CreateScheduleRequest) -> None:
    told = recast(request, Settings, state=None)
    _check(turn, told)
    checks.length(request.state.pause_info.reason, "reason")
    checks.length(request.state.pause_info.paused_by, "identity")
    if (current := turn.find()) and current.open:
        raise BadRequest(f"The schedule {request.schedule_id!r} already exists.")
    run = starts.create_own(turn, firing.TYPE, optional(request, "memo"))
    run.live.schedule = Schedule(run.now)
    _save(run, told)
    aim_afresh(turn, run, told.spec)
    if request.state.paused:
        info = request.state.pause_info
        firing.pause(run, info.reason, info.paused_by)


def update(turn: Turn, request: pb.UpdateScheduleRequest) -> None:
    run = _find(turn)
    old = firing.settings(run)
    parts = {field.name: part for field, part in recast(request, Settings).ListFields()}
    if not parts:
        raise BadRequest("The update has no spec, action, policies or search attributes.")
    told = recast(old, Settings, **parts)
    _check(turn, told)
    _save(run, told)
    if told.spec != old.spec:
        progress(run).backfills = []
        fire, spec = progress(run).next_fire, told.spec
        # A fire that is only waiting out its jitter, or a pause, stays if the new spec has it too.
        is_due = 0 < fire <= run.now and fire >= instant(spec.start_time)
        if is_due and spec.cron_expression == old.spec.cron_expression:
            firing.aim(turn, run, spec, fire)
            progress(run).on_time_before = max(progress(run).on_time_before, fire + 1)
        else:
            aim_afresh(turn, run, spec)
    buffers = [s.policies.overlap_policy == pb.SCHEDULE_OVERLAP_POLICY_BUFFER for s in (old, told)]
    if buffers == [True, False]:
        progress(run).skipped += firing.lane(turn, run).discard_waiters()
    firing.advance(turn, run)


def delete(turn: Turn) -> None:
    """The runs that it started go on."""
    run = turn.find()
    if run is not None and run.open:
        closing.close(turn, run, pb.WorkflowExecutionCompletedEventAttributes())


def pause(turn: Turn, request: pb.PauseScheduleRequest) -> None:
    checks.length(request.reason, "reason")
    checks.length(request.identity, "identity")
    firing.pause(_find(turn), request.reason, request.identity)


def unpause(turn: Turn, request: pb.UnpauseScheduleRequest) -> None:
    run = _find(turn)
    told = firing.settings(run)
    _check_catch_up(request.catch_up_policy, told.policies)
    if progress(run).paused is not None:
        progress(run).paused = None
        firing.mark(run)
        firing.catch_up(turn, run, told, request.catch_up_policy, run.now)
        firing.advance(turn, run)


def backfill(turn: Turn, request: pb.BackfillScheduleRequest) -> None:
    run = _find(turn)
    state, start, end = progress(run), instant(request.start_time), instant(request.end_time)
    if not (request.HasField("start_time") and end):
        raise BadRequest("A backfill needs a start time and an end time.")
    _check_times(start, end)
    checks.length(request.backfill_id, "backfill id")
    checks.enum(request.overlap_policy, pb.ScheduleOverlapPolicy, "overlap policy")
    if request.backfill_id in [*state.backfilled, *(pending.id for pending in state.backfills)]:
        return
    if len(state.backfills) >= limits.BACKFILLS:
        raise LimitExceeded(f"The schedule has {limits.BACKFILLS} backfills pending.")
    schedule = cron.parse(firing.settings(run).spec.cron_expression)
    first = fire = schedule.first_from(start)
    total = 0
    while fire is not None and fire <= end:
        total, fire = total + 1, schedule.after(fire)
        if total > limits.BACKFILL_FIRES:
            raise BadRequest(
                f"A backfill may have at most {limits.BACKFILL_FIRES} fires. Split it."
            )
    if first is not None and total:
        name = request.backfill_id or turn.env.new_id()
        state.backfills.append(Backfill(name, start, end, request.overlap_policy, total, first))
        firing.advance(turn, run)


def _state(run: Run) -> pb.ScheduleState:
    paused = progress(run).paused
    info = None if paused is None else pb.SchedulePauseInfo.FromString(paused)
    return pb.ScheduleState(paused=info is not None, pause_info=info)


def describe(turn: Turn) -> pb.DescribeScheduleResponse:
    run = _find(turn)
    state, lane = progress(run), firing.lane(turn, run)
    info = pb.ScheduleInfo(
        create_time=timestamp(run.facts.started_at),
        last_update_time=timestamp(state.updated_at),
        last_run_time=timestamp(state.last_run_at),
        next_run_time=timestamp(state.next_fire if state.paused is None else 0),
        total_runs=state.runs,
        missed_runs=state.missed,
        skipped_runs=state.skipped,
        buffered_fire_count=len(lane.waiters),
        running_workflow_count=len(lane.holders),
        ongoing_backfills=[
            pb.BackfillInfo(
                backfill_id=each.id,
                start_time=timestamp(each.start),
                end_time=timestamp(each.end),
                runs_completed=each.done,
                runs_total=each.total,
            )
            for each in state.backfills
        ],
    )
    return recast(firing.settings(run), Settings, state=_state(run), info=info)


def entry(turn: Turn) -> pb.ScheduleListEntry | None:
    run = turn.find()
    if run is None or not run.open or run.live.schedule is None:
        return None
    told = firing.settings(run)
    return pb.ScheduleListEntry(
        schedule_id=firing.schedule_id(turn),
        workflow_type=told.action.start_workflow.workflow_type,
        cron_expression=told.spec.cron_expression,
        state=_state(run),
    )
