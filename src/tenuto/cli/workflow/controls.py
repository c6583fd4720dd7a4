"""Commands that hold, end or restart a run."""

import click

from tenuto.cli import output
from tenuto.cli.session import Session
from tenuto.cli.workflow import runs, starting

_reason = click.option("--reason", "--re", default="")


def _set_paused(session: Session, workflow_id: str, run_id: str, paused: bool, reason: str) -> None:
    from tenuto.wire import attention, methods

    request = attention.Pause(
        session.domain, workflow_id, run_id, paused, reason, session.identity, runs.new_id()
    )
    session.call(methods.PAUSE, request)
    output.say(f"Workflow {workflow_id} is {'paused' if paused else 'resumed'}.")


def _refuse_schedule(workflow_id: str) -> None:
    """Schedules are listed among the open runs, so a bulk change would take them along."""
    from tenuto.views.runs import schedule

    if name := schedule(workflow_id):
        raise click.ClickException(
            f"That is the schedule {name!r}. End it with `tenuto schedule delete`."
        )


@click.command("pause")
@runs.options
@_reason
@click.pass_obj
def pause(session: Session, workflow_id: str, run_id: str, reason: str) -> None:
    """Hold a run: no task goes out, its timeouts stand still, and its signals are kept."""
    _set_paused(session, workflow_id, run_id, True, reason)


@click.command("resume/unpause")
@runs.options
@click.pass_obj
def resume(session: Session, workflow_id: str, run_id: str) -> None:
    """Let a paused run go on."""
    _set_paused(session, workflow_id, run_id, False, "")


@click.command("cancel/c")
@runs.options
@_reason
@click.pass_obj
def cancel(session: Session, workflow_id: str, run_id: str, reason: str) -> None:
    """Ask a run to stop. Its code may clean up first."""
    from tenuto.wire import methods, pb

    _refuse_schedule(workflow_id)
    request = pb.RequestCancelWorkflowExecutionRequest(
        cause=reason,
        identity=session.identity,
        request_id=runs.new_id(),
        **session.run(workflow_id, run_id),
    )
    session.call(methods.CANCEL, request)
    output.say(f"Workflow {workflow_id} is asked to cancel.")
    runs.note_if_paused(session, workflow_id, "the request waits")


@click.command("terminate/term")
@runs.options
@_reason
@click.pass_obj
def terminate(session: Session, workflow_id: str, run_id: str, reason: str) -> None:
    """Close a run at once. None of its code runs again."""
    from tenuto.wire import methods, pb

    _refuse_schedule(workflow_id)
    request = pb.TerminateWorkflowExecutionRequest(
        reason=reason, identity=session.identity, **session.run(workflow_id, run_id)
    )
    session.call(methods.TERMINATE, request)
    output.say(f"Workflow {workflow_id} is terminated.")


@click.command("restart/res")
@runs.options
@_reason
@output.json_option
@click.pass_obj
def restart(session: Session, workflow_id: str, run_id: str, reason: str, print_json: bool) -> None:
    """Start over with a run's input, and terminate the run that is open."""
    from tenuto.wire import methods, pb

    request = pb.RestartWorkflowExecutionRequest(
        reason=reason, identity=session.identity, **session.run(workflow_id, run_id)
    )
    new_run_id = session.call(methods.RESTART, request).run_id
    starting.report(workflow_id, new_run_id, "restarted", print_json)


@click.command("refresh-tasks/rt")
@runs.options
@click.pass_obj
def refresh_tasks(session: Session, workflow_id: str, run_id: str) -> None:
    """Offer a run's waiting tasks to workers again."""
    from tenuto.wire import methods, pb

    request = pb.RefreshWorkflowTasksRequest(**session.run(workflow_id, run_id))
    session.call(methods.REFRESH_TASKS, request)
    output.say(f"The tasks of workflow {workflow_id} are offered again.")
