"""`tenuto workflow reset-batch`.

The runs are all chosen before the first is reset, so a query cannot find the batch's own new runs.
A workflow id is reset once, since a second reset would terminate the run that the first began.
"""

import collections
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import id_files, inputs, output, queries, terminal
from tenuto.cli.session import Session
from tenuto.cli.workflow import reset_types, resets, runs

if TYPE_CHECKING:
    from concurrent.futures import Future

_TONES = {"reset": "good", "failed": "bad", "skipped": "warning"}


@dataclass(frozen=True)
class _Outcome:
    workflow_id: str
    run_id: str
    outcome: str
    detail: str
    event_id: int | None = None
    new_run_id: str | None = None


def _targets(session: Session, given: dict[str, Any]) -> dict[str, str]:
    """Each workflow id's run id, which may be empty."""
    from tenuto.views import words

    separator = given["input_separator"]
    excluded = queries.workflow_ids(session, given["exclude_query"])
    if path := given["exclude_file"]:
        excluded.update(name for name, _ in id_files.read(path, separator, run_ids=False))
    named: Iterable[tuple[str, str]]
    if path := given["input_file"]:
        named = id_files.read(path, separator)
    else:
        found = (info.workflow_execution for info in queries.runs(session, given["query"]))
        named = ((run.workflow_id, run.run_id) for run in found)
    targets: dict[str, str] = {}
    left_out = repeated = 0
    for workflow_id, run_id in named:
        if workflow_id in excluded:
            left_out += 1
        elif workflow_id in targets:
            repeated += 1
        else:
            targets[workflow_id] = run_id
    if given["exclude_file"] or given["exclude_query"]:
        output.note(f"Excluded: {words.count(left_out, 'run')}.")
    if repeated:
        output.note(
            f"Left out, as an earlier one has its workflow id: {words.count(repeated, 'run')}."
        )
    return targets


def _is_blocked(session: Session, workflow_id: str, run_id: str) -> bool:
    """Whether its code has failed a decision, and completed none since."""
    from tenuto.wire import pb

    is_blocked = False
    for event in runs.events(session, workflow_id, run_id):
        if event.HasField("decision_task_completed_event_attributes"):
            is_blocked = False
        elif event.HasField("decision_task_failed_event_attributes"):
            failed = event.decision_task_failed_event_attributes
            is_blocked = (
                failed.cause == pb.DECISION_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE
                or b"nondeterministic" in failed.failure.details
            )
    return is_blocked


def _attempt(session: Session, workflow_id: str, run_id: str, given: dict[str, Any]) -> _Outcome:
    from tenuto.views import words
    from tenuto.views.runs import schedule
    from tenuto.wire import methods, pb

    current = runs.describe(session, workflow_id).workflow_execution_info
    run_id, why = run_id or current.workflow_execution.run_id, ""
    is_completed = current.close_status == pb.WORKFLOW_EXECUTION_CLOSE_STATUS_COMPLETED
    if schedule(workflow_id):
        why = "It is a schedule."
    elif given["skip_base_is_not_current"] and run_id != current.workflow_execution.run_id:
        why = "It is not the current run."
    elif given["skip_current_open"] and not current.close_status:
        why = "The current run is open."
    elif given["skip_current_completed"] and is_completed:
        why = "The current run is completed."
    elif given["only_non_deterministic"] and not _is_blocked(session, workflow_id, run_id):
        why = "Its last decision did not fail."
    if why:
        return _Outcome(workflow_id, run_id, "skipped", why)
    run_id, event_id = reset_types.find(session, workflow_id, run_id, given)
    request = resets.request(session, workflow_id, run_id, event_id, given)
    if given["dry_run"]:
        steps = words.count(len(session.call(methods.PREVIEW_RESET, request)), "finished step")
        return _Outcome(workflow_id, run_id, "would reset", f"{steps} would run again.", event_id)
    new = session.call(methods.RESET, request).run_id
    return _Outcome(workflow_id, run_id, "reset", f"The new run is {new}.", event_id, new)


def _reset_all(
    session: Session,
    targets: dict[str, str],
    given: dict[str, Any],
    report: Callable[[_Outcome], None],
) -> None:
    """In order. What is under way at Ctrl-C, or when the server is lost, is still reported."""
    from concurrent.futures import ThreadPoolExecutor

    from tenuto.wire.errors import ApiError, Unavailable

    lost: list[Unavailable] = []

    def one(workflow_id: str, run_id: str) -> _Outcome:
        try:
            return _attempt(session, workflow_id, run_id, given)
        except ApiError as error:
            if isinstance(error, Unavailable):
                lost.append(error)
            doubt = " It may have been reset." if getattr(error, "retryable", False) else ""
            return _Outcome(
                workflow_id, run_id, "failed", f"{error}{doubt * (not given['dry_run'])}"
            )

    width = given["input_parallelism"]
    flying: collections.deque[Future[_Outcome]] = collections.deque()
    with terminal.finishing_first() as is_interrupted, ThreadPoolExecutor(width) as pool:
        for target in targets.items():
            if lost or is_interrupted():
                break
            flying.append(pool.submit(one, *target))
            if len(flying) == width:
                report(flying.popleft().result())
        for future in flying:
            report(future.result())
    if lost:
        raise lost[0]


@click.command("reset-batch")
@click.option(
    "--input_file",
    "--if",
    type=inputs.FILE,
    help="A workflow id on each line, and perhaps a run id.",
)
@click.option("--query", "--lq", "-q", help="Or a search that finds the runs.")
@click.option("--exclude_file", type=inputs.FILE, help="Workflow ids to leave alone.")
@click.option("--exclude_query", help="A search that finds such ids.")
@click.option("--input_separator", help="Between columns. By default the file shows it.")
@click.option("--skip_current_open", is_flag=True, help="Skip an id whose current run is open.")
@click.option("--skip_current_completed", is_flag=True, help="Or is completed.")
@click.option("--skip_base_is_not_current", is_flag=True, help="Or is not the run that is named.")
@click.option(
    "--only_non_deterministic", is_flag=True, help="Only runs whose last decision failed."
)
@click.option(
    "--input_parallelism",
    "--input_parallism",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="Resets at once.",
)
@terminal.yes_option
@resets.options
def reset_batch(session: Session, /, **given: Any) -> None:
    """Reset the runs that a file lists or a query finds."""
    from tenuto.views import words

    if bool(given["input_file"]) == bool(given["query"]):
        raise click.UsageError("Give either --input_file or --query.")
    if not given["reset_type"]:
        raise click.UsageError("Say where to reset, with --reset_type.")
    resets.check(given)
    session.describe_domain()  # A wrong address or domain is one error, not one for each run.
    if not (targets := _targets(session, given)):
        output.note("There is no run to reset.")
        return
    if not given["dry_run"]:
        count = words.count(len(targets), "workflow")
        terminal.confirm(
            f"reset {count} in {session.domain} to {given['reset_type']}", given["yes"]
        )

    tally = collections.Counter[str]()
    least = (max(map(len, targets)), len("would reset" if given["dry_run"] else "skipped"))
    table = output.Table("Workflow", "Outcome", "Event", "Detail", least=least)

    def report(done: _Outcome) -> None:
        tally[done.outcome] += 1
        if given["print_json"]:
            output.json_lines([done])
        else:
            outcome = output.toned(done.outcome, _TONES.get(done.outcome))
            table.add([(done.workflow_id, outcome, str(done.event_id or ""), done.detail)])
        advance(1)

    try:
        label = "Checking" if given["dry_run"] else "Resetting"
        with terminal.progress(label, lambda: len(targets)) as advance:
            _reset_all(session, targets, given, report)
    finally:
        tally["not tried"] = len(targets) - tally.total()
        output.note(", ".join(f"{n} {what}" for what, n in tally.items() if n) + ".")
    if tally["failed"]:
        raise click.exceptions.Exit(1)
