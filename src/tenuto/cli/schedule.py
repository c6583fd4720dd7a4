"""`tenuto schedule`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import completion, flags, output, starts, values
from tenuto.cli.session import Session

if TYPE_CHECKING:
    from tenuto.wire import pb

_OVERLAP = values.Enum("SkipNew", "Buffer", "Concurrent", "CancelPrevious", "TerminatePrevious")
_CATCH_UP = values.Enum("Skip", "One", "All")
_LIMITS = {"buffer_limit": "Buffer", "concurrency_limit": "Concurrent"}


@click.group("schedule/sched", cls=flags.Group)
def schedule() -> None:
    """Start workflows at set times."""


_which = click.option(
    "--schedule_id", "--sid", required=True, shell_complete=completion.schedule_ids
)
_reason = click.option("--reason", "--re", default="")
_overlap = click.option("--overlap_policy", type=_OVERLAP, help="When an earlier run is open.")
_catch_up = click.option("--catch_up_policy", type=_CATCH_UP, help="For fires that were missed.")


def _times(*, required: bool) -> Callable[[Any], Any]:
    settings: Any = {"type": values.TIME, "required": required}
    return flags.together(
        click.option("--start_time", "--st", help="Such as 2030-01-31T12:00:00Z.", **settings),
        click.option("--end_time", "--endt", **settings),
    )


def _settings(*, is_new: bool) -> Callable[[Any], Any]:
    return flags.together(
        click.option("--cron_expression", "--ce", required=is_new, help="Such as '0 2 * * *'."),
        _times(required=False),
        starts.span_option("--jitter", help="Delay each start at random, by up to this."),
        _overlap,
        click.option("--buffer_limit", type=values.COUNT, help="With Buffer."),
        click.option("--concurrency_limit", type=values.COUNT, help="With Concurrent."),
        _catch_up,
        starts.span_option("--catch_up_window", help="How far back to catch up."),
        click.option("--pause_on_failure/--no_pause_on_failure", default=None),
    )


def _apply(given: dict[str, Any], part: pb.ScheduleSpec | pb.SchedulePolicies) -> bool:
    """Each flag has its field's name. Says whether any was given."""
    fields = [field for field in part.DESCRIPTOR.fields if given.get(field.name) is not None]
    for field in fields:
        if field.message_type:
            getattr(part, field.name).FromMicroseconds(given[field.name])
        else:
            setattr(part, field.name, given[field.name])
    return bool(fields)


def _check_limits(given: dict[str, Any], policies: pb.SchedulePolicies) -> None:
    for name, policy in _LIMITS.items():
        if given[name] and _OVERLAP.word(policies.overlap_policy) != policy:
            raise click.UsageError(f"--{name} needs --overlap_policy {policy}.")


def _fetch(session: Session, schedule_id: str) -> pb.DescribeScheduleResponse:
    from tenuto.wire import methods, pb

    request = pb.DescribeScheduleRequest(domain=session.domain, schedule_id=schedule_id)
    return session.call(methods.DESCRIBE_SCHEDULE, request)


def _report(session: Session, schedule_id: str, state: str) -> None:
    found = _fetch(session, schedule_id)
    due = "" if found.state.paused else output.stamp(found.info.next_run_time)
    output.say(f"Schedule {schedule_id} is {state}." + (due and f" It fires next at {due}."))


@schedule.command("create/c")
@_which
@_settings(is_new=True)
@click.option("--workflow_id_prefix", default="", help="By default the schedule's id.")
@starts.options(timeout="3600", interval=1, backoff=2.0)
@click.pass_obj
def create(session: Session, /, schedule_id: str, workflow_id_prefix: str, **given: Any) -> None:
    """Create a schedule."""
    from tenuto.wire import methods, pb

    action = starts.fields(session, given) | {"workflow_id_prefix": workflow_id_prefix}
    request = pb.CreateScheduleRequest(
        domain=session.domain, schedule_id=schedule_id, action={"start_workflow": action}
    )
    _apply(given, request.spec)
    _apply(given, request.policies)
    _check_limits(given, request.policies)
    session.seal(request)
    session.call(methods.CREATE_SCHEDULE, request)
    _report(session, schedule_id, "created")


@schedule.command("update/u")
@_which
@_settings(is_new=False)
@click.pass_obj
def update(session: Session, /, schedule_id: str, **given: Any) -> None:
    """Change the settings that are given, and leave the others."""
    from tenuto.wire import methods, pb

    if all(value is None for value in given.values()):
        raise click.UsageError("Give a setting to change.")
    old = _fetch(session, schedule_id)
    request = pb.UpdateScheduleRequest(
        domain=session.domain,
        schedule_id=schedule_id,
        spec=old.spec if _apply(given, old.spec) else None,
        policies=old.policies if _apply(given, old.policies) else None,
    )
    _check_limits(given, old.policies)
    session.call(methods.UPDATE_SCHEDULE, request)
    _report(session, schedule_id, "updated")


def _state(state: pb.ScheduleState) -> str:
    return output.toned("paused", "warning") if state.paused else "active"


@schedule.command("describe/desc")
@_which
@output.json_option
@click.pass_obj
def describe(session: Session, schedule_id: str, print_json: bool) -> None:
    """Show a schedule's settings, and how it has fired."""
    from tenuto.views import fields, words
    from tenuto.wire.values import span

    found = session.reveal(_fetch(session, schedule_id))
    if print_json:
        output.json_lines([found])
        return
    spec, policies, info, pause = found.spec, found.policies, found.info, found.state.pause_info
    jitter, window = span(spec.jitter), span(policies.catch_up_window)
    output.facts(
        [
            ("Schedule", schedule_id),
            ("State", _state(found.state)),
            ("Paused at", output.stamp(pause.paused_at)),
            ("Paused by", pause.paused_by),
            ("Paused because", pause.reason),
            ("Cron", spec.cron_expression),
            ("From", output.stamp(spec.start_time)),
            ("Until", output.stamp(spec.end_time)),
            ("Jitter", words.span(jitter) if jitter else None),
            ("Overlap", _OVERLAP.word(policies.overlap_policy)),
            ("Buffer limit", policies.buffer_limit or None),
            ("Concurrency limit", policies.concurrency_limit or None),
            ("Catch-up", _CATCH_UP.word(policies.catch_up_policy)),
            ("Catch-up window", words.span(window) if window else None),
            ("On failure", "pause" if policies.pause_on_failure else None),
            ("Last fire", output.stamp(info.last_run_time)),
            ("Next fire", output.stamp(info.next_run_time)),
            ("Started", words.count(info.total_runs, "run")),
            ("Running", info.running_workflow_count or None),
            ("Buffered", info.buffered_fire_count or None),
            ("Skipped", info.skipped_runs or None),
            ("Missed", info.missed_runs or None),
        ]
    )
    output.heading("Starts")
    action = fields.of(found.action.start_workflow)
    output.facts(((field.name, field.text(500, indent=False)) for field in action), 2)
    if info.ongoing_backfills:
        output.say()
        rows = [
            (
                each.backfill_id,
                output.stamp(each.start_time),
                output.stamp(each.end_time),
                f"{each.runs_completed} of {each.runs_total}",
            )
            for each in info.ongoing_backfills
        ]
        output.table(["Backfill", "From", "Until", "Fired"], rows)


@schedule.command("list/l")
@click.option("--pagesize", "--ps", type=values.PAGE_SIZE, help="Schedules to a call.")
@output.json_option
@click.pass_obj
def list_all(session: Session, pagesize: int | None, print_json: bool) -> None:
    """Show every schedule."""
    from tenuto.wire import methods, pb

    request = pb.ListSchedulesRequest(domain=session.domain, page_size=pagesize or 0)
    pages = session.pages(methods.LIST_SCHEDULES, request)
    found = (entry for page in pages for entry in page.schedules)
    if print_json:
        output.json_lines(found)
        return
    rows = (
        (e.schedule_id, e.workflow_type.name, _state(e.state), e.cron_expression) for e in found
    )
    empty = f"The domain {session.domain} has no schedules."
    output.table(["Schedule", "Type", "State", "Cron"], rows, empty=empty)


@schedule.command("pause/p")
@_which
@_reason
@click.pass_obj
def pause(session: Session, /, **given: Any) -> None:
    """Hold a schedule's fires."""
    from tenuto.wire import methods, pb

    request = pb.PauseScheduleRequest(domain=session.domain, identity=session.identity, **given)
    session.call(methods.PAUSE_SCHEDULE, request)
    output.say(f"Schedule {request.schedule_id} is paused.")


@schedule.command("unpause/up")
@_which
@_reason
@_catch_up
@click.pass_obj
def unpause(session: Session, /, **given: Any) -> None:
    """Let a paused schedule fire again."""
    from tenuto.wire import methods, pb

    request = pb.UnpauseScheduleRequest(domain=session.domain, **given)
    session.call(methods.UNPAUSE_SCHEDULE, request)
    _report(session, request.schedule_id, "active")


@schedule.command("backfill/bf")
@_which
@_times(required=True)
@_overlap
@click.option("--backfill_id", default="", help="A backfill with a pending one's id is dropped.")
@click.pass_obj
def backfill(session: Session, /, start_time: int, end_time: int, **given: Any) -> None:
    """Fire at each of the schedule's times in a range."""
    from tenuto.wire import methods, pb
    from tenuto.wire.values import timestamp

    request = pb.BackfillScheduleRequest(
        domain=session.domain,
        start_time=timestamp(start_time),
        end_time=timestamp(end_time),
        **given,
    )
    session.call(methods.BACKFILL_SCHEDULE, request)
    times = f"{output.moment(start_time)} to {output.moment(end_time)}"
    output.say(f"Schedule {request.schedule_id} is backfilling {times}.")


@schedule.command("delete/del")
@_which
@click.pass_obj
def delete(session: Session, schedule_id: str) -> None:
    """Delete a schedule. The runs that it started go on."""
    from tenuto.wire import methods, pb

    _fetch(session, schedule_id)  # The server would take a mistyped id without a word.
    request = pb.DeleteScheduleRequest(domain=session.domain, schedule_id=schedule_id)
    session.call(methods.DELETE_SCHEDULE, request)
    output.say(f"Schedule {schedule_id} is deleted.")
