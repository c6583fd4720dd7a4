"""`tenuto store`: works on a store directly, with no server."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import click

from tenuto.cli import flags, output, running, terminal


@click.group(cls=flags.Group)
def store() -> None:
    """Move a store to another database."""


def _progress(stage: str, rows: int | None) -> AbstractContextManager[Callable[[int], None]]:
    return terminal.progress(stage, (lambda: rows) if rows else None)


@store.command()
@click.argument("source", metavar="FROM", envvar="TENUTO_COPY_FROM")
@click.argument("target", metavar="TO", envvar="TENUTO_COPY_TO")
def copy(source: str, target: str) -> None:
    """Copy a stopped store into an empty one of any kind, and verify the copy.

    FROM and TO are stores' URLs. To keep passwords off the command line, give them in
    TENUTO_COPY_FROM and TENUTO_COPY_TO. An interrupted copy can be run again.
    """
    from tenuto.env import Env
    from tenuto.store import urls
    from tenuto.store.copy import copy

    counts = running.run(copy(source, target, Env(), _progress))
    output.facts((name.capitalize(), count) for name, count in counts.items() if count)
    output.say(f"Copied and verified. From now on, serve only {urls.redact(target)}.")
