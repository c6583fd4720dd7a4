"""Follows a run as it goes, through retries, continue-as-new and resets."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from tenuto.cli import output, terminal
from tenuto.cli.session import Session
from tenuto.cli.workflow import history, runs

if TYPE_CHECKING:
    from tenuto.wire import pb

_LONGEST_ERROR = 2000

Take = Callable[[Sequence["pb.HistoryEvent"]], None]


def _until_closed(session: Session, workflow_id: str, run_id: str, take: Take) -> pb.HistoryEvent:
    from tenuto.wire import methods, pb

    def on_loss(why: str) -> None:
        output.note(f"{why} Waiting for the server.")

    request = pb.GetWorkflowExecutionHistoryRequest(
        wait_for_new_event=True, **session.run(workflow_id, run_id)
    )
    page = session.call(methods.HISTORY, request)
    while True:
        if events := page.history.events:
            last = events[-1]
            take(events)
        if not page.next_page_token:
            return last
        request.next_page_token = page.next_page_token
        page = session.wait_for(methods.HISTORY, request, on_loss)


def _successor(last: pb.HistoryEvent) -> str:
    """A cron's next run is not one, or there would be no end to wait for."""
    from tenuto.views import events
    from tenuto.wire import pb

    if run_id := events.reset_to(last):
        return run_id
    continued = last.workflow_execution_continued_as_new_event_attributes
    is_cron = continued.initiator == pb.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE
    return "" if is_cron else continued.new_execution_run_id


def follow(session: Session, workflow_id: str, run_id: str, take: Take) -> pb.HistoryEvent:
    """Returns the event that closes the last run."""
    with terminal.progress("Waiting. Ctrl-C leaves the run as it is."):
        while run_id := _successor(last := _until_closed(session, workflow_id, run_id, take)):
            output.note(f"It goes on as run {run_id}.")
    return last


def result(session: Session, workflow_id: str, last: pb.HistoryEvent) -> bytes:
    """Raises unless the run completed."""
    from tenuto.views import events
    from tenuto.wire.values import attributes

    what, kind = attributes(session.reveal(last)), events.kind(last)
    problem = events.problem(last)
    if kind == "WorkflowExecutionCompleted":
        return bytes(what.result.data)
    if kind == "WorkflowExecutionContinuedAsNew" and not problem:
        return bytes(what.last_completion_result.data)
    ending = {
        "WorkflowExecutionTimedOut": "timed out",
        "WorkflowExecutionCanceled": "was cancelled",
        "WorkflowExecutionTerminated": "was terminated",
    }.get(kind, "failed")
    why = problem.line(_LONGEST_ERROR) if problem else getattr(what, "reason", "")
    name = output.printable(workflow_id)
    raise click.ClickException(f"Workflow {name} {ending}" + (f": {why}" if why else "."))


@click.command("observe/ob")
@runs.options
@history.detail_options
@output.json_option
@click.pass_obj
def observe(
    session: Session,
    workflow_id: str,
    run_id: str,
    show_detail: bool,
    limit: int | None,
    print_json: bool,
) -> None:
    """Show a run's events as they happen. It fails unless the run completes."""

    def as_json(events: Sequence[pb.HistoryEvent]) -> None:
        output.json_lines(map(session.reveal, events))

    printer = history.Printer(session, is_full=show_detail, limit=limit)
    last = follow(session, workflow_id, run_id, as_json if print_json else printer.add)
    result(session, workflow_id, last)


observe_id = runs.positional("observeid/obid", observe)
