"""`tenuto workflow`."""

import uuid

import click

from tenuto.cli import output
from tenuto.cli.flags import Group
from tenuto.cli.running import Globals


@click.group("workflow/wf", cls=Group)
def workflow() -> None:
    """Find and reset runs."""


@workflow.command("list/l")
@click.option("--query", "-q", help="A search, such as \"WorkflowType = 'checkout'\".")
@click.option("--open", "--op", "only_open", is_flag=True, help="List open runs.")
@click.option("--pagesize", "--ps", type=click.IntRange(1, 1000), default=10, show_default=True)
@output.json_option
@click.pass_obj
def list_runs(
    where: Globals, query: str | None, only_open: bool, pagesize: int, print_json: bool
) -> None:
    """Show the latest closed runs, or the open ones, or those that a query finds."""
    from tenuto.wire import methods, pb

    if query is not None and only_open:
        raise click.UsageError("Leave out --open, and put CloseTime = missing in the query.")
    by_status = f"CloseTime {'=' if only_open else '!='} missing"
    request = pb.ListWorkflowExecutionsRequest(
        domain=where.domain, query=by_status if query is None else query, page_size=pagesize
    )
    page = where.call(methods.LIST, request)
    if print_json:
        output.json_lines(page.executions)
    else:
        rows = [
            (
                each.workflow_execution.workflow_id,
                each.type.name,
                pb.WorkflowExecutionStatus.Name(each.execution_status)
                .partition("STATUS_")[2]
                .lower(),
                each.start_time.ToDatetime().isoformat(timespec="seconds") + "Z",
                each.workflow_execution.run_id,
            )
            for each in page.executions
        ]
        output.table(["Workflow", "Type", "Status", "Started", "Run"], rows)
    if page.next_page_token:
        click.echo("There are more. Raise --pagesize, or narrow the query.", err=True)


@workflow.command("reset/rs")
@click.option("--workflow_id", "-w", "--wid", required=True)
@click.option("--run_id", "-r", "--rid", default="", help="By default the current run.")
@click.option(
    "--event_id",
    "--eid",
    type=click.IntRange(1, 2**62),
    required=True,
    help="The event that ends the decision to be made again.",
)
@click.option("--reason", "--re", default="", help="Required, unless this is a dry run.")
@click.option("--skip_signal_reapply", is_flag=True, help="Leave out the signals that came later.")
@click.option("--dry_run", is_flag=True, help="Only list the finished work that would run again.")
@click.pass_obj
def reset(
    where: Globals,
    workflow_id: str,
    run_id: str,
    event_id: int,
    reason: str,
    skip_signal_reapply: bool,
    dry_run: bool,
) -> None:
    """Start a new run from one of a run's decisions, and terminate the run that is open."""
    from tenuto.wire import methods, pb

    if not reason and not dry_run:
        raise click.UsageError("Give a --reason, or see what would happen with --dry_run.")
    request = pb.ResetWorkflowExecutionRequest(
        domain=where.domain,
        workflow_execution=pb.WorkflowExecution(workflow_id=workflow_id, run_id=run_id),
        decision_finish_event_id=event_id,
        reason=reason,
        skip_signal_reapply=skip_signal_reapply,
        request_id=str(uuid.uuid4()),
    )
    if not dry_run:
        click.echo(f"The new run is {where.call(methods.RESET, request).run_id}.")
    elif repeats := where.call(methods.PREVIEW_RESET, request):
        rows = [(r.kind, r.name, r.outcome.lower(), str(r.event_id)) for r in repeats]
        output.table(["Would run again", "Name", "Last time", "Event"], rows)
    else:
        click.echo("Nothing that has finished would run again.")
