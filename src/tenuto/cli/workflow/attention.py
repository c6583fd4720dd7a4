"""`tenuto workflow attention`: runs that will not mend themselves."""

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import output, values
from tenuto.cli.session import Session
from tenuto.cli.workflow import runs

if TYPE_CHECKING:
    from tenuto.views.failures import Problem
    from tenuto.wire.attention import Error, Trouble

KINDS = ("failing_decision", "retrying_activity", "no_worker", "holding_lane", "paused")


def _problem(session: Session, error: Error) -> Problem:
    from tenuto.views import failures
    from tenuto.wire import pb

    failure = session.reveal(pb.Failure(reason=error.reason, details=error.details))
    return failures.read(failure.reason, failure.details)


def _errors(trouble: Trouble) -> Iterable[tuple[str, Error]]:
    named = (("first", trouble.first), ("latest", trouble.latest))
    return ((name, error) for name, error in named if error)


def explain(session: Session, trouble: Trouble, *, in_full: Container[str] = ()) -> None:
    """`in_full` names the errors that are shown with their stacks: first, latest or both."""
    from tenuto.views import runs as told

    pairs = [("Since", output.moment(trouble.since))]
    for name, error in _errors(trouble):
        problem = _problem(session, error)
        text = output.Block(problem.text()) if name in in_full else problem.line(500)
        pairs.append((f"{name.title()} error", text))
    output.say(f"  {told.trouble(trouble)}")
    output.facts(pairs, 4)


def record(session: Session, trouble: Trouble) -> dict[str, Any]:
    """With its errors as text."""
    made: dict[str, Any] = output.builtins(trouble)
    made["since"] = output.moment(trouble.since)
    for name, error in _errors(trouble):
        made[name] = {"at": output.moment(error.at), **output.builtins(_problem(session, error))}
    return made


@click.command("attention")
@click.option("--kind", "kinds", type=values.Word(*KINDS), multiple=True, help="By default all.")
@runs.id_option(default="", help="Only this workflow.")
@runs.run_option
@click.option(
    "--pagesize",
    "--ps",
    type=click.IntRange(1, 1000),
    default=100,
    show_default=True,
    help="Runs of each kind.",
)
@click.option("--print_full", "--pf", is_flag=True, help="Whole errors, with their stacks.")
@output.json_option
@click.pass_obj
def attention(
    session: Session,
    kinds: tuple[Any, ...],
    workflow_id: str,
    run_id: str,
    pagesize: int,
    print_full: bool,
    print_json: bool,
) -> None:
    """Show the runs that are stuck, each with its first and latest error."""
    from tenuto.wire import methods
    from tenuto.wire.attention import AskAttention

    if run_id and not workflow_id:
        raise click.UsageError("--run_id needs --workflow_id.")
    request = AskAttention(session.domain, list(kinds), pagesize, workflow_id, run_id)
    found = session.call(methods.ATTENTION, request)
    if print_json:
        output.json_lines(record(session, trouble) for trouble in found.troubles)
    elif not found.troubles:
        output.note("Nothing needs attention.")
    else:
        by_run: dict[tuple[str, str, str], list[Trouble]] = {}
        for each in found.troubles:
            by_run.setdefault((each.workflow_id, each.workflow_type, each.run_id), []).append(each)
        for place, (names, troubles) in enumerate(by_run.items()):
            output.heading("  ".join(names), is_first=not place)
            for trouble in troubles:
                explain(session, trouble, in_full=("first", "latest") * print_full)
    if found.more:
        output.note(f"There are more of {', '.join(found.more)}. Raise --pagesize.")
