"""Commands that talk to a run: signals, queries and updates."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import flags, inputs, output, terminal, values
from tenuto.cli.session import Session
from tenuto.cli.workflow import runs

if TYPE_CHECKING:
    from tenuto.wire.messages import UpdateOutcome

_query_options: Callable[[Any], Any] = flags.together(
    runs.options,
    inputs.options,
    click.option(
        "--query_reject_condition",
        "--qrc",
        "reject",
        type=values.Enum("not_open", "not_completed_cleanly"),
    ),
    runs.consistency_option,
    click.pass_obj,
)


@click.command("signal/s")
@runs.options
@click.option("--name", "-n", required=True, help="The signal's name.")
@inputs.options
@click.pass_obj
def signal(
    session: Session, workflow_id: str, run_id: str, name: str, text: str | None, path: str | None
) -> None:
    """Send a signal."""
    from tenuto.wire import methods, pb

    request = pb.SignalWorkflowExecutionRequest(
        signal_name=name,
        signal_input=inputs.payload(text, path),
        identity=session.identity,
        request_id=runs.new_id(),
        **session.run(workflow_id, run_id),
    )
    session.seal(request)
    session.call(methods.SIGNAL, request)
    output.say(f"Workflow {workflow_id} has the signal {name}.")
    runs.note_if_paused(session, workflow_id, "the signal waits")


def _ask(session: Session, name: str, given: dict[str, Any]) -> bytes:
    from tenuto.views.runs import CLOSED
    from tenuto.wire import methods, pb

    request = pb.QueryWorkflowRequest(
        query={"query_type": name, "query_args": inputs.payload(given["text"], given["path"])},
        query_reject_condition=given["reject"],
        query_consistency_level=given["consistency"],
        **session.run(given["workflow_id"], given["run_id"]),
    )
    session.seal(request)
    response = session.call(methods.QUERY, request)
    if response.HasField("query_rejected"):
        status = CLOSED[response.query_rejected.close_status]
        raise click.ClickException(f"The query is rejected, as the run's status is {status}.")
    return session.opened(response.query_result.data)


@click.command("query")
@click.option("--query_type", "--qt", "name", required=True, help="The query's name.")
@_query_options
def query(session: Session, /, name: str, **given: Any) -> None:
    """Ask a run's code a question, and print its answer."""
    output.payload(_ask(session, name, given))


@click.command("query-types")
@_query_options
def query_types(session: Session, /, **given: Any) -> None:
    """Print the names of a run's queries."""
    output.payload(_ask(session, "__query_types", given))


@click.command("stack")
@_query_options
def stack(session: Session, /, **given: Any) -> None:
    """Show where a run's code is waiting."""
    from tenuto.sdk import payloads

    data = _ask(session, "__stack_trace", given)
    try:
        output.text(payloads.decode(data, str, "stack").rstrip())
    except payloads.PayloadError:
        output.payload(data)


@click.command("update")
@runs.id_option(required=True)
@click.option("--name", "-n", required=True, help="The update's name.")
@inputs.options
@click.option("--update_id", help="An update with this id takes effect once, however often sent.")
@click.pass_obj
def update(
    session: Session,
    workflow_id: str,
    name: str,
    text: str | None,
    path: str | None,
    update_id: str | None,
) -> None:
    """Have a workflow handle a request, and print its result."""
    from tenuto.views import failures
    from tenuto.wire import messages, methods, pb, reserved

    session.seal(payload := pb.Payload(**inputs.payload(text, path)))
    request = messages.Update(
        session.domain,
        workflow_id,
        update_id or runs.new_id(),
        name,
        payload.data,
        session.identity,
    )
    runs.note_if_paused(session, workflow_id, "this command waits")
    try:
        with terminal.progress("Waiting for the workflow."):
            outcome: UpdateOutcome | None = session.call(methods.UPDATE, request)
            while outcome is None:
                outcome = session.wait_for(methods.UPDATE, request, output.note)
    except KeyboardInterrupt:
        output.note(f"It may still take effect. To wait again, add --update_id {request.id}")
        raise
    data = session.opened(outcome.data)
    if outcome.kind != reserved.UPDATE_DONE:
        how = "was rejected" if outcome.kind == reserved.UPDATE_REJECTED else "failed"
        raise click.ClickException(f"Update {name} {how}: {failures.read('', data).line(2000)}")
    output.payload(data)
