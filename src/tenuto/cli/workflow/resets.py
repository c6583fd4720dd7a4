"""`tenuto workflow reset`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import flags, output, values
from tenuto.cli.session import Session
from tenuto.cli.workflow import reset_types, runs

if TYPE_CHECKING:
    from tenuto.wire import pb

options: Callable[[Any], Any] = flags.together(
    reset_types.options,
    click.option("--reason", "--re", default="", help="Required, unless this is a dry run."),
    click.option(
        "--skip_signal_reapply", is_flag=True, help="Leave out the signals that came later."
    ),
    click.option(
        "--dry_run", is_flag=True, help="Only show the finished work that would run again."
    ),
    output.json_option,
    click.pass_obj,
)


def check(given: dict[str, Any]) -> None:
    reset_types.check(given)
    if not given["reason"] and not given["dry_run"]:
        raise click.UsageError("Give a --reason, or see what would happen with --dry_run.")


def request(
    session: Session, workflow_id: str, run_id: str, event_id: int, given: dict[str, Any]
) -> pb.ResetWorkflowExecutionRequest:
    from tenuto.wire import pb

    return pb.ResetWorkflowExecutionRequest(
        decision_finish_event_id=event_id,
        reason=f"{session.identity}: {given['reason']}",  # The request has no field for who asks.
        skip_signal_reapply=given["skip_signal_reapply"],
        request_id=runs.new_id(),
        **session.run(workflow_id, run_id),
    )


@click.command("reset/rs")
@runs.options
@click.option(
    "--event_id",
    "--eid",
    type=values.whole(1),
    help="The event that ends the decision to be made again.",
)
@options
def reset(
    session: Session, /, workflow_id: str, run_id: str, event_id: int | None, **given: Any
) -> None:
    """Start a new run from one of a run's decisions, and terminate the run that is open."""
    from tenuto.views.runs import last_time
    from tenuto.wire import methods

    if bool(event_id) == bool(given["reset_type"]):
        raise click.UsageError("Give either --event_id or --reset_type.")
    check(given)
    if not event_id:
        info = runs.describe(session, workflow_id, run_id).workflow_execution_info
        run_id, event_id = reset_types.find(
            session, workflow_id, info.workflow_execution.run_id, given
        )
        output.note(f"{given['reset_type']} is event {event_id} of run {run_id}.")
    asked = request(session, workflow_id, run_id, event_id, given)
    if not given["dry_run"]:
        done = session.call(methods.RESET, asked)
        if given["print_json"]:
            output.json_lines([done])
        else:
            output.say(f"The new run is {done.run_id}.")
        runs.note_if_paused(session, workflow_id, "it does nothing")
        return
    repeats = session.call(methods.PREVIEW_RESET, asked)
    if given["print_json"]:
        output.json_lines({name: getattr(r, name) for name in r.__struct_fields__} for r in repeats)
    elif repeats:
        rows = [(r.kind, r.name, last_time(r), str(r.event_id)) for r in repeats]
        output.table(["Would run again", "Name", "Last time", "Event"], rows)
    else:
        output.say("Nothing that has finished would run again.")
