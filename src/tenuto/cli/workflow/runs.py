"""How commands name a run, and read its description and its history."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import completion, flags, output, values
from tenuto.cli.session import Session

if TYPE_CHECKING:
    from tenuto.wire import pb


def id_option(**settings: Any) -> Callable[[Any], Any]:
    names = ("--workflow_id", "-w", "--wid")
    return click.option(*names, shell_complete=completion.workflow_ids, **settings)


run_option = click.option("--run_id", "-r", "--rid", default="", help="By default the current run.")
options: Callable[[Any], Any] = flags.together(id_option(required=True), run_option)
consistency_option = click.option(
    "--query_consistency_level", "--qcl", "consistency", type=values.CONSISTENCY
)


def positional(name: str, command: click.Command) -> click.Command:
    """The same command, with the ids as arguments."""
    ids = [
        click.Argument(["workflow_id"], shell_complete=completion.workflow_ids),
        click.Argument(["run_id"], default=""),
    ]
    others = [each for each in command.params if each.name not in ("workflow_id", "run_id")]
    about = f"The same as {(command.name or '').partition('/')[0]}, with the ids as arguments."
    return click.Command(name, callback=command.callback, params=[*ids, *others], help=about)


def describe(
    session: Session, workflow_id: str, run_id: str = "", consistency: Any = None
) -> pb.DescribeWorkflowExecutionResponse:
    from tenuto.wire import methods, pb

    request = pb.DescribeWorkflowExecutionRequest(
        query_consistency_level=consistency, **session.run(workflow_id, run_id)
    )
    return session.call(methods.DESCRIBE, request)


def note_if_paused(session: Session, workflow_id: str, consequence: str) -> None:
    """Only a remark, so it never fails a command that has had its effect."""
    from tenuto.views.runs import status
    from tenuto.wire.errors import ApiError

    with contextlib.suppress(ApiError):
        if status(describe(session, workflow_id).workflow_execution_info) == "paused":
            output.note(f"The run is paused, so {consequence} until `tenuto workflow resume`.")


def events(
    session: Session, workflow_id: str, run_id: str, **settings: Any
) -> Iterator[pb.HistoryEvent]:
    from tenuto.wire import methods, pb

    request = pb.GetWorkflowExecutionHistoryRequest(**session.run(workflow_id, run_id), **settings)
    for page in session.pages(methods.HISTORY, request):
        yield from page.history.events


def new_id() -> str:
    import uuid

    return str(uuid.uuid4())
