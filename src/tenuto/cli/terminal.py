"""Questions and progress, for a person at a terminal. Both use standard error."""

import contextlib
import os
import stat
import sys
from collections.abc import Callable, Iterator

import click

from tenuto.cli import output

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")


def is_attended() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _is_piped() -> bool:
    """What reads the pipe may draw on the same terminal, as a pager or `jq` does."""
    return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)


@contextlib.contextmanager
def finishing_first() -> Iterator[Callable[[], bool]]:
    """Ctrl-C waits for the end of the block, which can ask whether it came. A second does not."""
    import signal

    came: list[int] = []

    def hold(number: int, _frame: object) -> None:
        came.append(number)
        signal.signal(number, before)

    before = signal.signal(signal.SIGINT, hold)
    try:
        yield lambda: bool(came)
    finally:
        signal.signal(signal.SIGINT, before)
    if came:
        raise KeyboardInterrupt


def ask(question: str, *, default: bool = False) -> bool:
    click.echo(
        f"{output.printable(question)} {'[Y/n]' if default else '[y/N]'} ", err=True, nl=False
    )
    answer = sys.stdin.readline()
    return default if answer == "\n" else answer.strip().lower() in ("y", "yes")


def confirm(action: str, yes: bool) -> None:
    """Return only if the user wants the action, which reads as in "reset 3 workflows"."""
    if yes:
        return
    if not is_attended():
        raise click.ClickException(
            f"This would {action}, and there is no terminal to confirm it on. Add --yes."
        )
    if not ask(f"{action[0].upper()}{action[1:]}?"):
        raise click.ClickException("Nothing was changed.")


@contextlib.contextmanager
def progress(
    label: str, total: Callable[[], int] | None = None, *, shown: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields the way to count work as done. `total` is asked only if there is a bar to draw."""
    if not (shown and sys.stderr.isatty()) or _is_piped():
        yield lambda _: None
        return
    from rich import progress as parts
    from rich.console import Console

    columns = (
        [parts.BarColumn(), parts.MofNCompleteColumn(), parts.TimeRemainingColumn()]
        if total
        else [parts.TimeElapsedColumn()]
    )
    bar = parts.Progress(
        parts.SpinnerColumn(),
        parts.TextColumn(label),
        *columns,
        console=Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # Rows then appear above the bar.
    )
    task = bar.add_task(label, total=total() if total else None)
    with bar:
        yield lambda amount: bar.advance(task, amount)
