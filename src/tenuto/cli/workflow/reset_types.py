"""The flags that say where to reset."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, get_args

import click

from tenuto.cli import flags, values
from tenuto.cli.session import Session
from tenuto.wire.choices import ResetType

if TYPE_CHECKING:
    from tenuto.wire.batches import Reset

_TYPES = values.Word(*get_args(ResetType))
_NEEDS = {
    "decision_offset": ("LastDecisionCompleted", "LastDecisionScheduled"),
    "reset_bad_binary_checksum": ("BadBinary",),
    "earliest_time": ("DecisionCompletedTime",),
    "latest_time": ("DecisionCompletedTime",),
}

options: Callable[[Any], Any] = flags.together(
    click.option("--reset_type", type=_TYPES, metavar="TYPE", help=", ".join(_TYPES.choices) + "."),
    click.option(
        "--decision_offset",
        type=values.whole(-(2**31), 0),
        metavar="-N",
        help="Go so many decisions further back from the last.",
    ),
    click.option("--reset_bad_binary_checksum", metavar="CHECKSUM", help="For BadBinary."),
    click.option(
        "--earliest_time",
        "--et",
        type=values.TIME,
        help="For DecisionCompletedTime: the first decision from this time on.",
    ),
    click.option("--latest_time", "--lt", type=values.TIME, help="Or the last up to it."),
)


def check(given: dict[str, Any]) -> None:
    kind = given["reset_type"]
    for flag, kinds in _NEEDS.items():
        if given[flag] and kind not in kinds:
            raise click.UsageError(f"--{flag} needs --reset_type {' or '.join(kinds)}.")
    if kind == "BadBinary" and not given["reset_bad_binary_checksum"]:
        raise click.UsageError("BadBinary needs --reset_bad_binary_checksum.")
    has_one_time = (given["earliest_time"] is None) != (given["latest_time"] is None)
    if kind == "DecisionCompletedTime" and not has_one_time:
        raise click.UsageError(
            "DecisionCompletedTime needs either --earliest_time or --latest_time."
        )


def params(given: dict[str, Any]) -> Reset:
    from tenuto.wire.batches import Reset

    return Reset(
        given["reset_type"],
        given["decision_offset"] or 0,
        given["reset_bad_binary_checksum"] or "",
        given["earliest_time"],
        given["latest_time"],
        bool(given["skip_signal_reapply"]),
    )


def find(session: Session, workflow_id: str, run_id: str, given: dict[str, Any]) -> tuple[str, int]:
    from tenuto.sdk import remote, reset_points

    run = remote.RemoteRun(session.send, session.domain, workflow_id, run_id)
    return session.finish(reset_points.find(run, params(given)))
