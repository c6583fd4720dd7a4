"""`tenuto tasklist`."""

from typing import TYPE_CHECKING

import click

from tenuto.cli import flags, output, values
from tenuto.cli.session import Session

if TYPE_CHECKING:
    from tenuto.wire import pb

KINDS = ("decision", "activity")


@click.group("tasklist/tl", cls=flags.Group)
def tasklist() -> None:
    """See which workers poll, and what waits for them."""


_which = flags.together(
    click.option("--tasklist", "--tl", "name", default="default", show_default=True),
    click.option(
        "--tasklisttype", "--tlt", "kind", type=values.Word(*KINDS), help="By default both."
    ),
    output.json_option,
    click.pass_obj,
)


def ask(session: Session, name: str, kind: str) -> pb.DescribeTaskListResponse:
    from tenuto.wire import methods, pb

    request = pb.DescribeTaskListRequest(
        domain=session.domain,
        task_list=pb.TaskList(name=name),
        task_list_type=pb.TaskListType.Value(f"TASK_LIST_TYPE_{kind.upper()}"),
        include_task_list_status=True,
    )
    return session.call(methods.DESCRIBE_TASK_LIST, request)


def has_workers(session: Session, name: str) -> bool:
    return any(ask(session, name, kind).pollers for kind in KINDS)


def polled(session: Session) -> list[str]:
    from tenuto.wire import methods, pb

    found = session.call(methods.TASK_LISTS, pb.GetTaskListsByDomainRequest(domain=session.domain))
    return sorted({*found.decision_task_list_map, *found.activity_task_list_map})


def _summarise(
    session: Session, names: list[str], kind: str | None, as_json: bool
) -> list[tuple[str, pb.PollerInfo]]:
    """Print a row for each list of each kind, and return their pollers."""
    found = [(n, k, ask(session, n, k)) for n in names for k in ([kind] if kind else KINDS)]
    if as_json:
        output.json_lines({"type": k, **output.builtins(each)} for _, k, each in found)
        return []
    rows = [
        (n, k, str(len(each.pollers)), str(each.task_list_status.backlog_count_hint))
        for n, k, each in found
    ]
    empty = f"No worker has polled in the domain {session.domain} lately."
    output.table(["Task list", "Type", "Pollers", "Backlog"], rows, empty=empty)
    return [(k, poller) for _, k, each in found for poller in each.pollers]


@tasklist.command("list/l")
@output.json_option
@click.pass_obj
def list_all(session: Session, print_json: bool) -> None:
    """Show the task lists that are in use."""
    _summarise(session, polled(session), None, print_json)


@tasklist.command("describe/desc")
@_which
def describe(session: Session, name: str, kind: str | None, print_json: bool) -> None:
    """Show a task list's backlog, and who has polled it in the last five minutes."""
    if pollers := _summarise(session, [name], kind, print_json):
        output.say()
        rows = [(p.identity, k, output.stamp(p.last_access_time)) for k, p in pollers]
        output.table(["Poller", "Type", "Last poll"], rows)


@tasklist.command("list-partition/lp")
@_which
def list_partitions(session: Session, name: str, kind: str | None, print_json: bool) -> None:
    """Show a task list's partitions, and the host of each."""
    from tenuto.wire import methods, pb

    request = pb.ListTaskListPartitionsRequest(domain=session.domain, task_list={"name": name})
    found = session.call(methods.TASK_LIST_PARTITIONS, request)
    parts = [
        (k, part)
        for k in ([kind] if kind else KINDS)
        for part in getattr(found, f"{k}_task_list_partitions")
    ]
    if print_json:
        output.json_lines({"type": k, **output.builtins(part)} for k, part in parts)
    else:
        output.table(
            ["Partition", "Type", "Host"], [(p.key, k, p.owner_host_name) for k, p in parts]
        )
