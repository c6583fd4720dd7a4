"""`tenuto worker`."""

import contextlib
import signal
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from tenuto.cli import app, children, running, watching
from tenuto.cli.session import Session
from tenuto.wire.address import DEFAULT_HOST

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


@dataclass(frozen=True)
class _Job:
    where: Session
    target: str
    task_list: str | None
    log_level: str
    log_format: str | None
    metrics_host: str
    metrics_port: int | None
    trace: bool


@click.command()
@click.argument("target", metavar="MODULE[:FACTORY]")
@click.option("--tasklist", "--tl", help='The task list to poll; by default "default".')
@click.option("--processes", type=click.IntRange(1), default=1, show_default=True)
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve metrics to Prometheus.")
@click.option("--metrics-host", default=DEFAULT_HOST, show_default=True, help="For those.")
@click.option("--trace", is_flag=True, help="Export traces, where the OTEL_ variables say.")
@running.log_options
@click.pass_obj
def worker(
    where: Session,
    target: str,
    tasklist: str | None,
    processes: int,
    metrics_port: int | None,
    metrics_host: str,
    trace: bool,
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
    job = _Job(where, target, tasklist, log_level, log_format, metrics_host, metrics_port, trace)
    if processes == 1:
        with watching.metrics_on(metrics_host, metrics_port):
            _work(job)
    else:
        _supervise(job, processes)


def _work(job: _Job) -> None:
    import logging
    from datetime import timedelta

    from tenuto.node import logs
    from tenuto.wire.errors import Unavailable

    module, source = app.load(job.target)
    payloads = app.payloads(module) or job.where.payloads
    interceptors, metrics = [watching.tracing()] if job.trace else [], None
    if job.metrics_port:
        from tenuto.sdk.metrics import WorkerMetrics

        metrics = WorkerMetrics()
    logs.configure(job.log_format, job.log_level)
    log = logging.getLogger("tenuto.worker")

    async def work() -> None:
        stop = running.stop_signal()
        async with contextlib.AsyncExitStack() as stack:
            client, warned = None, False
            while client is None:
                try:
                    connection = job.where.connect(
                        job.where.address,
                        job.where.domain,
                        wait=timedelta(seconds=0.5),
                        payloads=payloads,
                        interceptors=interceptors,
                        metrics=metrics,
                    )
                    client = await stack.enter_async_context(running.unless(stop, connection))
                except Unavailable as error:
                    if not warned:
                        log.warning("%s Waiting for it.", error)
                    warned = True
            made = await app.make_worker(job.target, source, client, stack, job.task_list)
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


def _work_as_child(job: _Job, parent: Connection) -> None:
    children.follow_parent()
    if job.metrics_port:
        from tenuto.metrics.processes import answer

        answer(parent)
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
    ours, theirs = zip(*(spawn.Pipe() for _ in range(count)), strict=True)
    workers = [spawn.Process(target=_work_as_child, args=(job, pipe)) for pipe in theirs]
    with watching.metrics_on(job.metrics_host, job.metrics_port, ours):
        for child in workers:
            child.start()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            multiprocessing.connection.wait([child.sentinel for child in workers])
        children.stop(workers)
    if any(child.exitcode for child in workers):
        raise click.ClickException("A worker process failed, so the others were stopped.")
