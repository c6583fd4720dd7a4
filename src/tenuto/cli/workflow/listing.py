"""Commands that find runs. They print page by page, however many there are."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import flags, formats, output, queries, terminal, values
from tenuto.cli.session import Session
from tenuto.cli.workflow import describing, runs

if TYPE_CHECKING:
    from tenuto.wire import pb


_STATUSES = {
    "completed": "c complete",
    "failed": "f fail",
    "canceled": "cancel cancelled",
    "terminated": "term terminate",
    "continued_as_new": "cont continue continued continueasnew",
    "timed_out": "timeout",
}
_STATUS = values.Word(*_STATUSES, also={s: k for k, v in _STATUSES.items() for s in v.split()})

_query = click.option("--query", "-q", help="A search, such as \"WorkflowType = 'checkout'\".")
_filters: Callable[[Any], Any] = flags.together(
    _query,
    click.option("--open", "--op", "only_open", is_flag=True, help="Open runs."),
    runs.id_option(),
    click.option("--workflow_type", "--wt"),
    click.option("--status", "-s", type=_STATUS, metavar="STATUS", help=", ".join(_STATUSES) + "."),
    click.option(
        "--earliest_time",
        "--et",
        type=values.TIME,
        help="Of the start: 2030-01-31T12:00:00Z, or an age such as 15m.",
    ),
    click.option("--latest_time", "--lt", type=values.TIME),
    click.option("--exclude_query", help="Leave out the workflow ids that this search finds."),
)
_looks: Callable[[Any], Any] = flags.together(
    click.option("--print_memo", "--pme", is_flag=True),
    click.option("--print_search_attr", "--psa", is_flag=True),
    click.option("--print_cron", "--pcr", is_flag=True),
    click.option("--print_full", "--pf", is_flag=True, help="Every column."),
    click.option("--print_raw_time", "--prt", is_flag=True, help="Times as Unix nanoseconds."),
    click.option(
        "--print_datetime", "--pdt", is_flag=True, hidden=True
    ),  # Times always have dates.
    formats.options,
    click.pass_obj,
)


def _page_size(default: int) -> Callable[[Any], Any]:
    return click.option(
        "--pagesize", "--ps", type=values.PAGE_SIZE, default=default, show_default=True
    )


def _search(given: dict[str, Any]) -> str:
    """Without a query or --open, it finds closed runs."""
    if given["only_open"] and given["status"]:
        raise click.UsageError("--status is how a run closed, so leave out --open.")
    conditions = []
    if given["only_open"] or (given["query"] is None and not given["status"]):
        conditions.append(queries.OPEN if given["only_open"] else queries.CLOSED)
    names = {"workflow_id": "WorkflowID", "workflow_type": "WorkflowType", "status": "CloseStatus"}
    conditions += [f"{name} = {queries.quoted(given[k])}" for k, name in names.items() if given[k]]
    for flag, sign in (("earliest_time", ">="), ("latest_time", "<=")):
        if given[flag] is not None:
            conditions.append(f"StartTime {sign} {min(given[flag] * 1000, 2**63 - 1)}")
    return queries.narrowed(given["query"] or "", conditions)


def _record(info: pb.WorkflowExecutionInfo) -> formats.Record:
    from tenuto.sdk.payloads import decode_fields
    from tenuto.wire import pb

    status = pb.WorkflowExecutionStatus.Name(info.execution_status).partition("STATUS_")[2]
    memo, indexed = info.memo.fields, info.search_attributes.indexed_fields
    return {
        "WorkflowID": info.workflow_execution.workflow_id,
        "RunID": info.workflow_execution.run_id,
        "WorkflowType": info.type.name,
        "TaskList": info.task_list,
        "ExecutionStatus": status,
        "CloseStatus": status if info.close_status else None,
        "StartTime": output.stamp(info.start_time),
        "ExecutionTime": output.stamp(info.execution_time) or None,
        "ScheduledExecutionTime": output.stamp(info.scheduled_execution_time) or None,
        "UpdateTime": output.stamp(info.update_time) or None,
        "EndTime": output.stamp(info.close_time) or None,
        "HistoryLength": info.history_length,
        "IsCron": info.is_cron,
        "CronSchedule": info.cron_schedule,
        "Memo": decode_fields(memo) if memo else {},
        "SearchAttributes": decode_fields(indexed) if indexed else {},
    }


def _columns(given: dict[str, Any]) -> dict[str, Callable[[pb.WorkflowExecutionInfo], str]]:
    from tenuto.views import payloads

    def time(value: Any) -> str:
        return str(value.ToNanoseconds() or "") if given["print_raw_time"] else output.stamp(value)

    def pairs(fields: Any) -> str:
        return ", ".join(f"{key}={payloads.line(fields[key].data)}" for key in sorted(fields))

    columns: dict[str, Callable[[pb.WorkflowExecutionInfo], str]] = {
        "Workflow": lambda info: info.workflow_execution.workflow_id,
        "Type": lambda info: info.type.name,
        "Status": describing.status,
        "Started": lambda info: time(info.start_time),
        "Run": lambda info: info.workflow_execution.run_id,
    }
    if is_full := given["print_full"]:
        columns["Task list"] = lambda info: info.task_list
        columns["Closed"] = lambda info: time(info.close_time)
        columns["Events"] = lambda info: str(info.history_length or "")
    if is_full or given["print_cron"]:
        columns["Cron"] = lambda info: info.cron_schedule
        columns["Due"] = lambda info: time(info.scheduled_execution_time)
    if is_full or given["print_memo"]:
        columns["Memo"] = lambda info: pairs(info.memo.fields)
    if is_full or given["print_search_attr"]:
        columns["Search attributes"] = lambda info: pairs(info.search_attributes.indexed_fields)
    return columns


def _print(
    session: Session, found: Iterable[pb.WorkflowExecutionInfo], given: dict[str, Any]
) -> None:
    found = map(session.reveal, found)
    if given["print_json"]:
        output.json_lines(found)
    elif given["style"]:
        formats.many(map(_record, found), given["style"])
    else:
        columns = _columns(given)
        rows = ([cell(info) for cell in columns.values()] for info in found)
        is_implied = "only_open" in given and _search(given).startswith(queries.CLOSED)
        empty = (
            "No closed run matches. For open runs, add --open." if is_implied else "No run matches."
        )
        output.table(list(columns), rows, empty=empty)


def _found(
    session: Session, method: Any, request: Any, given: dict[str, Any]
) -> Iterator[pb.WorkflowExecutionInfo]:
    excluded = queries.workflow_ids(session, given.get("exclude_query"))
    for page in session.pages(method, request):
        yield from (i for i in page.executions if i.workflow_execution.workflow_id not in excluded)


def _print_some(
    session: Session, method: Any, request: Any, given: dict[str, Any], *, more: bool
) -> None:
    """One page; with `more`, as many as a person asks for, or else all."""
    found = _found(session, method, request, given)
    if more and (given["print_json"] or given["style"] or not terminal.is_attended()):
        _print(session, found, given)
        return
    while True:
        _print(session, list(itertools.islice(found, request.page_size)), given)
        if (following := next(found, None)) is None:
            return
        if not more:
            output.note("There are more. Raise --pagesize, or use listall.")
        if not (more and terminal.ask("Show more?", default=True)):
            return
        found = itertools.chain([following], found)


def _print_all(session: Session, method: Any, request: Any, given: dict[str, Any]) -> None:
    def counted(advance: Callable[[int], None]) -> Iterator[pb.WorkflowExecutionInfo]:
        for batch in output.batches(_found(session, method, request, given)):
            advance(len(batch))
            yield from batch

    def total() -> int:
        return queries.count(session, request.query)

    # Rows on a terminal show their own progress.
    with terminal.progress("Listing", total, shown=not sys.stdout.isatty()) as advance:
        _print(session, counted(advance), given)


@click.command("list/l")
@_filters
@_page_size(10)
@click.option("--more", "-m", is_flag=True, help="Offer further pages.")
@_looks
def list_page(session: Session, /, pagesize: int, more: bool, **given: Any) -> None:
    """Show the latest closed runs, or the open ones, or those that a query finds."""
    from tenuto.wire import methods, pb

    request = pb.ListWorkflowExecutionsRequest(
        domain=session.domain, query=_search(given), page_size=pagesize
    )
    _print_some(session, methods.LIST, request, given, more=more)


@click.command("listall/la")
@_filters
@_looks
def list_all(session: Session, /, **given: Any) -> None:
    """The same as list, but every run."""
    from tenuto.wire import methods, pb

    request = pb.ListWorkflowExecutionsRequest(domain=session.domain, query=_search(given))
    _print_all(session, methods.LIST, request, given)


@click.command("scan/sc/scanall")
@_query
@_page_size(1000)
@_looks
def scan(session: Session, /, query: str | None, pagesize: int, **given: Any) -> None:
    """Show every run that a query finds, open or closed, in no promised order."""
    from tenuto.wire import methods, pb

    request = pb.ScanWorkflowExecutionsRequest(
        domain=session.domain, query=query or "", page_size=pagesize
    )
    _print_all(session, methods.SCAN, request, given)


@click.command("count/cnt")
@_query
@click.pass_obj
def count(session: Session, query: str | None) -> None:
    """Count the runs that a query finds, or else all."""
    output.say(str(queries.count(session, query or "")))


@click.command("listarchived")
@_query
@_page_size(100)
@click.option("--all", "-a", "with_all", is_flag=True, help="Every page.")
@_looks
def list_archived(
    session: Session, /, query: str | None, pagesize: int, with_all: bool, **given: Any
) -> None:
    """Show runs in the domain's archive."""
    from tenuto.wire import methods, pb

    request = pb.ListArchivedWorkflowExecutionsRequest(
        domain=session.domain, query=query or "", page_size=pagesize
    )
    if with_all:
        _print(session, _found(session, methods.LIST_ARCHIVED, request, given), given)
    else:
        _print_some(session, methods.LIST_ARCHIVED, request, given, more=False)
