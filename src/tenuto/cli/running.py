"""Runs a command's async body, and turns the errors that a user can mend into one line."""

import contextlib
import gc
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import asyncio

LOG_FORMAT_HELP = "By default text on a terminal, and JSON elsewhere."


def run[T](body: Coroutine[Any, Any, T]) -> T:
    from tenuto.store.protocol import StoreError
    from tenuto.wire.address import BadAddress, BadCredentials
    from tenuto.wire.errors import ApiError

    if sys.platform == "win32":
        from asyncio import run as run_loop
    else:
        from uvloop import run as run_loop
    try:
        return run_loop(body)
    except (ApiError, BadAddress, BadCredentials, StoreError) as error:
        raise click.ClickException(str(error)) from None


def log_options[F: Callable[..., Any]](command: F) -> F:
    levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
    level = click.option("--log-level", type=levels, default="info", show_default=True)
    style = click.option(
        "--log-format",
        type=click.Choice(["text", "json"], case_sensitive=False),
        help=LOG_FORMAT_HELP,
    )
    return level(style(command))


def stop_signal() -> asyncio.Event:
    """An event that SIGINT or SIGTERM sets. A second signal ends the process at once."""
    import asyncio

    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop


@contextlib.asynccontextmanager
async def unless[T](
    stop: asyncio.Event, context: contextlib.AbstractAsyncContextManager[T]
) -> AsyncIterator[T]:
    """Enter a context that may take long to, or end the command if it is stopped meanwhile."""
    import asyncio

    async def interrupt(task: asyncio.Task[Any] | None) -> None:
        await stop.wait()
        assert task is not None
        task.cancel()

    watcher = asyncio.create_task(interrupt(asyncio.current_task()))
    async with contextlib.AsyncExitStack() as stack:
        try:
            entered = await stack.enter_async_context(context)
        except asyncio.CancelledError:
            raise click.exceptions.Exit from None
        finally:
            watcher.cancel()
        yield entered


def settle_memory() -> None:
    """For a process that is ours alone: collect cycles less often, and skip what is loaded."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 20)
