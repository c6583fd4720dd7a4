"""`tenuto workflow activity`."""

from collections.abc import Callable
from typing import Any

import click

from tenuto.cli import flags, inputs, output
from tenuto.cli.session import Session
from tenuto.cli.workflow import runs


@click.group("activity/act", cls=flags.Group)
def activity() -> None:
    """Give the outcome of an activity that has started."""


_which: Callable[[Any], Any] = flags.together(
    runs.options,
    click.option("--activity_id", "--aid", required=True, help="As describe shows it."),
    click.option("--identity", help="By default your user and host."),
    click.pass_obj,
)


def _addressed(session: Session, given: dict[str, Any]) -> dict[str, Any]:
    named = {"activity_id": given["activity_id"], "identity": given["identity"] or session.identity}
    return session.run(given["workflow_id"], given["run_id"]) | named


@activity.command("complete/comp")
@click.option("--result", metavar="JSON", default="")
@_which
def complete(session: Session, /, result: str, **given: Any) -> None:
    """Complete it with a result."""
    from tenuto.wire import methods, pb

    # Text that is not JSON would enter history, and block the run for good.
    request = pb.RespondActivityTaskCompletedByIDRequest(
        result=inputs.payload(result, None, "--result"), **_addressed(session, given)
    )
    session.seal(request)
    session.call(methods.COMPLETE_ACTIVITY_BY_ID, request)
    output.say(f"Activity {request.activity_id} is completed.")


@activity.command("fail")
@click.option("--reason", required=True, help="tenuto.Failure is never retried.")
@click.option("--detail", default="")
@_which
def fail(session: Session, /, reason: str, detail: str, **given: Any) -> None:
    """Fail its attempt. Its retry policy then applies."""
    from tenuto.wire import methods, pb

    request = pb.RespondActivityTaskFailedByIDRequest(
        failure={"reason": reason, "details": detail.encode()}, **_addressed(session, given)
    )
    session.seal(request)
    session.call(methods.FAIL_ACTIVITY_BY_ID, request)
    output.say(f"The attempt of activity {request.activity_id} has failed.")
