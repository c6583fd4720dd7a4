"""Commands that start a run."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import flags, inputs, output, starts, values
from tenuto.cli.session import Session
from tenuto.cli.workflow import following, history, runs

if TYPE_CHECKING:
    from tenuto.wire import pb

_REUSE = values.Enum(
    "AllowDuplicateFailedOnly",
    "AllowDuplicate",
    "RejectDuplicate",
    "TerminateIfRunning",
    numbered=True,
)

_options: Callable[[Any], Any] = flags.together(
    runs.id_option(help="By default a new UUID."),
    starts.options(timeout=None, interval=10, backoff=1.0),
    click.option(
        "--workflowidreusepolicy",
        "--wrp",
        "reuse",
        type=_REUSE,
        default="0",
        metavar="POLICY",
        help=f"When an id may start again: {', '.join(_REUSE.choices)}, or 0 to 3.",
    ),
    click.option("--cron", default="", help="Run again at these times, such as '0 2 * * *'."),
    click.option(
        "--cron_overlap_policy", "--cop", type=values.Enum("Skip", "BufferOne", numbered=True)
    ),
    starts.span_option("--delay_start_seconds", "delay", help="Wait this long before it begins."),
    starts.span_option("--jitter_start_seconds", "jitter", help="And up to this, at random."),
    click.option("--first_run_at_time", "first_at", type=values.TIME),
    click.option("--header_key", default="", help="Keys, with space between."),
    click.option("--header_value", metavar="JSON", help="A value for each key."),
    click.option("--header_file", type=inputs.FILE),
    click.option("--cluster_attribute_scope", "--cascope", "scope", default=""),
    click.option("--cluster_attribute_name", "--caname", "attribute", default=""),
    output.json_option,
    click.pass_obj,
)


def _request(session: Session, given: dict[str, Any]) -> pb.StartWorkflowExecutionRequest:
    from tenuto.wire import pb
    from tenuto.wire.values import duration, timestamp

    if bool(given["scope"]) != bool(given["attribute"]):
        raise click.UsageError(
            "--cluster_attribute_scope and --cluster_attribute_name go together."
        )
    found = inputs.json_values("--header_value", given["header_value"], given["header_file"])
    headers = inputs.fields(given["header_key"].split(), found, "--header_key")
    placement = {"cluster_attribute": {"scope": given["scope"], "name": given["attribute"]}}
    return pb.StartWorkflowExecutionRequest(
        domain=session.domain,
        identity=session.identity,
        request_id=runs.new_id(),
        workflow_id=given["workflow_id"] or runs.new_id(),
        workflow_id_reuse_policy=given["reuse"],
        cron_schedule=given["cron"],
        cron_overlap_policy=given["cron_overlap_policy"],
        delay_start=duration(given["delay"]) if given["delay"] else None,
        jitter_start=duration(given["jitter"]) if given["jitter"] else None,
        first_run_at=timestamp(given["first_at"] or 0),
        header={"fields": headers} if headers else None,
        active_cluster_selection_policy=placement if given["scope"] else None,
        **starts.fields(session, given),
    )


def _start(session: Session, given: dict[str, Any]) -> tuple[str, str]:
    from tenuto.wire import methods

    request = _request(session, given)
    session.seal(request)
    return request.workflow_id, session.call(methods.START, request).run_id


def report(workflow_id: str, run_id: str, what: str, as_json: bool) -> None:
    if as_json:
        output.json_lines([{"workflowId": workflow_id, "runId": run_id}])
    else:
        output.say(f"Workflow {workflow_id} is {what}, as run {run_id}.")


@click.command("start")
@_options
def start(session: Session, /, print_json: bool, **given: Any) -> None:
    """Start a run."""
    report(*_start(session, given), "started", print_json)
    starts.warn_if_unserved(session, given["tasklist"])


@click.command("run")
@_options
@history.detail_options
def run(
    session: Session, /, print_json: bool, show_detail: bool, limit: int | None, **given: Any
) -> None:
    """Start a run, and print its result. Its events go to standard error meanwhile."""
    workflow_id, run_id = _start(session, given)
    output.note(f"Workflow {workflow_id} is started, as run {run_id}.")
    starts.warn_if_unserved(session, given["tasklist"])
    printer = history.Printer(session, is_full=show_detail, limit=limit, err=True)
    last = following.follow(session, workflow_id, run_id, printer.add)
    if print_json:
        output.json_lines([last])
    result = following.result(session, workflow_id, last)
    if not print_json:
        output.payload(session.opened(result))


@click.command("signalwithstart")
@click.option("--name", "-n", required=True, help="The signal's name.")
@click.option("--signal_input", "--si", metavar="JSON")
@click.option("--signal_input_file", "--sif", type=inputs.FILE)
@_options
def signal_with_start(session: Session, /, name: str, print_json: bool, **given: Any) -> None:
    """Signal a workflow, and start it first if it is not open."""
    from tenuto.wire import methods, pb

    data = inputs.payload(given["signal_input"], given["signal_input_file"], "--signal_input")
    request = pb.SignalWithStartWorkflowExecutionRequest(
        start_request=_request(session, given), signal_name=name, signal_input=data
    )
    session.seal(request)
    run_id = session.call(methods.SIGNAL_WITH_START, request).run_id
    report(request.start_request.workflow_id, run_id, "signalled", print_json)
