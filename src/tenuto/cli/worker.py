"""`tenuto worker`."""

import contextlib
import importlib
import inspect
import os
import signal
import sys
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import running

if TYPE_CHECKING:
    from tenuto.sdk.client import Client
    from tenuto.sdk.worker import Worker


@dataclass(frozen=True)
class _Job:
    where: running.Globals
    target: str
    task_list: str | None
    log_level: str
    log_format: str | None


@click.command()
@click.argument("target", metavar="MODULE[:FACTORY]")
@click.option("--tasklist", "--tl", help='The task list to poll; by default "default".')
@click.option("--processes", type=click.IntRange(1), default=1, show_default=True)
@running.log_options
@click.pass_obj
def worker(
    where: running.Globals,
    target: str,
    tasklist: str | None,
    processes: int,
    log_level: str,
    log_format: str | None,
) -> None:
    """Run a module's workflows and activities until interrupted.

    MODULE is found from the current folder. FACTORY is a function in it that takes the client and
    returns a tenuto.Worker, or yields one so that it can clean up afterwards. A tenuto.Payloads at
    the top of the module configures the client.
    """
    if tasklist is not None and ":" in target:
        raise click.UsageError("A factory chooses its own task list, so leave out --tasklist.")
    job = _Job(where, target, tasklist, log_level, log_format)
    if processes == 1:
        _work(job)
    else:
        _supervise(job, processes)


def _load(target: str) -> tuple[Any, Any]:
    """The module, and its factory or else the module again."""
    name, _, factory = target.partition(":")
    name = name.removesuffix(".py").removeprefix("./").replace("/", ".")
    sys.path.insert(0, os.getcwd())
    missing = click.ClickException(f"There is no module {name!r} in {os.getcwd()}.")
    if not name or name.startswith("."):
        raise missing
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        raise
    if factory and not callable(getattr(module, factory, None)):
        raise click.ClickException(f"The module {name} has no function {factory!r}.")
    return module, getattr(module, factory) if factory else module


async def _make(
    job: _Job, source: Any, client: "Client", stack: contextlib.AsyncExitStack
) -> "Worker":
    from tenuto.sdk import registry
    from tenuto.sdk.starting import DEFAULT_TASK_LIST
    from tenuto.sdk.worker import Worker

    if inspect.ismodule(source):
        try:
            task_list = DEFAULT_TASK_LIST if job.task_list is None else job.task_list
            return Worker(client, task_list, registry.in_module(source))
        except (TypeError, ValueError) as error:
            raise click.ClickException(f"Cannot run {job.target}: {error}") from None
    if inspect.isasyncgenfunction(source):
        source = contextlib.asynccontextmanager(source)
    elif inspect.isgeneratorfunction(source):
        source = contextlib.contextmanager(source)
    made = source(client)
    if inspect.isawaitable(made):
        made = await made
    elif isinstance(made, contextlib.AbstractAsyncContextManager) and not isinstance(made, Worker):
        made = await stack.enter_async_context(made)
    elif isinstance(made, contextlib.AbstractContextManager):
        made = stack.enter_context(made)
    if not isinstance(made, Worker):
        raise click.ClickException(f"{job.target} gave {made!r}, which is not a tenuto.Worker.")
    return made


def _work(job: _Job) -> None:
    import logging
    import multiprocessing
    from datetime import timedelta

    from tenuto.connection import connect
    from tenuto.node import logs
    from tenuto.sdk.codec import Payloads
    from tenuto.wire.errors import Unavailable

    module, source = _load(job.target)
    settings = {id(v): v for v in vars(module).values() if isinstance(v, Payloads)}
    if len(settings) > 1:
        raise click.ClickException(f"{module.__name__} has several tenuto.Payloads. Keep one.")
    payloads = next(iter(settings.values()), None)
    logs.configure(job.log_format, job.log_level)
    log = logging.getLogger("tenuto.worker")

    async def work() -> None:
        stop = running.stop_signal()
        if parent := multiprocessing.parent_process():
            threading.Thread(target=_follow, args=(parent,), daemon=True).start()
        async with contextlib.AsyncExitStack() as stack:
            client, warned = None, False
            while client is None:
                try:
                    connection = connect(
                        job.where.address,
                        domain=job.where.domain,
                        wait=timedelta(seconds=0.5),
                        payloads=payloads,
                    )
                    client = await stack.enter_async_context(connection)
                except Unavailable as error:
                    if stop.is_set():
                        return
                    if not warned:
                        log.warning("%s Waiting for it.", error)
                    warned = True
            made = await _make(job, source, client, stack)
            try:
                await stack.enter_async_context(made)
            except ValueError as error:  # A resource has another owner.
                raise click.ClickException(str(error)) from None
            running.settle_memory()
            names = {
                "workflows": [*made.registry.workflows],
                "activities": [*made.registry.activities],
                "keys": [*payloads.keys] if payloads else [],
            }
            log.info("Working", extra={"task_list": made.task_list, **names})
            await stop.wait()
            log.info("Stopping")

    running.run(work())


def _follow(supervisor: Any) -> None:
    """Stop with the supervisor, even if it is killed."""
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _work_as_child(job: _Job) -> None:
    if sys.platform != "win32":
        os.setpgid(0, 0)  # Ctrl-C reaches the supervisor alone, which passes it on once.
    try:
        _work(job)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)


def _supervise(job: _Job, count: int) -> None:
    """Run workers until one ends or a signal comes, and then stop them all."""
    import multiprocessing
    import multiprocessing.connection

    spawn = multiprocessing.get_context("spawn")
    children = [spawn.Process(target=_work_as_child, args=(job,)) for _ in range(count)]
    for child in children:
        child.start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        multiprocessing.connection.wait([child.sentinel for child in children])
    try:
        for child in children:
            child.terminate()
        for child in children:
            child.join()
    finally:
        for child in children:
            child.kill()
    if any(child.exitcode for child in children):
        raise click.ClickException("A worker process failed, so the others were stopped.")
