"""`tenuto lane`."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import output
from tenuto.cli.flags import Group
from tenuto.cli.session import Session
from tenuto.cli.values import SECONDS

if TYPE_CHECKING:
    from tenuto.wire.lanes import LaneInfo

_POLICIES = ["parallel", "serial_wait", "serial_discard", "serial_priority"]


@click.group("lane", cls=Group)
def lane() -> None:
    """Limit how many runs go at once."""


def _which[F: Callable[..., Any]](command: F) -> F:
    key = click.option("--key", help="Instead of a type: a key that starts have given.")
    return click.option("--workflow_type", "--wt")(key(command))


def _name(workflow_type: str | None, key: str | None) -> str:
    from tenuto.wire import lanes

    if (workflow_type is None) == (key is None):
        raise click.UsageError("Give either --workflow_type or --key.")
    return f"{lanes.TYPE}{workflow_type}" if key is None else f"{lanes.KEY}{key}"


@lane.command("set")
@_which
@click.option("--policy", type=click.Choice(_POLICIES, case_sensitive=False), required=True)
@click.option("--limit", type=click.IntRange(1), help="Runs at once; by default 1.")
@click.option("--queue", type=click.IntRange(0), help="Runs that may wait; by default 100000.")
@click.option("--wait", type=SECONDS, help="How long a run may wait, such as 90s or 1h30m.")
@click.option("--grace", type=SECONDS, help="Before serial_priority terminates; by default 30s.")
@click.option("--rate", type=click.FloatRange(0), help="Admissions in each --per.")
@click.option("--per", type=SECONDS, help="By default 1s.")
@click.option("--debounce", type=SECONDS, help="Run only the last of a burst, after this quiet.")
@click.pass_obj
def set_policy(where: Session, /, workflow_type: str | None, key: str | None, **given: Any) -> None:
    """Set a workflow type's whole policy, for every client. It applies to the queue at once."""
    from tenuto.views import lanes as told
    from tenuto.wire import lanes, methods

    name = _name(workflow_type, key)
    text = json.dumps({k: v for k, v in (given | {"key": key}).items() if v is not None})
    where.call(methods.SET_LANE, lanes.SetLane(where.domain, name, text.encode()))
    output.say(f"Lane {name} is {told.policy(lanes.parse(text, is_keyed=bool(key)))}.")


def _show(infos: list[LaneInfo]) -> None:
    from tenuto.views import lanes as told

    rows = [(i.name, str(i.holders), str(i.waiters), told.policy(i.policy)) for i in infos]
    output.table(["Lane", "Holders", "Waiters", "Policy"], rows)


@lane.command("list/l")
@output.json_option
@click.pass_obj
def list_lanes(where: Session, print_json: bool) -> None:
    """Show each workflow type that has a policy, and each key that has runs."""
    from tenuto.wire import lanes, limits, methods

    infos: list[LaneInfo] = []
    while page := where.call(
        methods.LIST_LANES,
        lanes.AskLanes(where.domain, infos[-1].name if infos else "", limits.PAGE_RUNS),
    ):
        infos += page
    (output.json_lines if print_json else _show)(infos)


@lane.command("describe/desc")
@_which
@click.option("--pagesize", "--ps", type=click.IntRange(1, 1000), default=20, show_default=True)
@output.json_option
@click.pass_obj
def describe(
    where: Session, workflow_type: str | None, key: str | None, pagesize: int, print_json: bool
) -> None:
    """Show a lane's holders, and then its waiters in order."""
    from tenuto.wire import lanes, methods

    request = lanes.AskLanes(where.domain, _name(workflow_type, key), pagesize)
    info = where.call(methods.DESCRIBE_LANE, request)
    if print_json:
        output.json_lines([info])
        return
    _show([info])
    if info.members:
        output.say()
        rows = [
            (
                m.workflow_id,
                m.state,
                str(n) if n > 0 else "",
                output.moment(m.arrived_at),
            )
            for n, m in enumerate(info.members, 1 - info.holders)
        ]
        output.table(["Workflow", "State", "Place", "Arrived"], rows)
    if more := info.holders + info.waiters - len(info.members):
        output.note(f"There are {more} more. Raise --pagesize.")
