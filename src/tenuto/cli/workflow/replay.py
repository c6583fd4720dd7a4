"""`tenuto workflow replay`."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import app, output, queries, running, terminal
from tenuto.cli.session import Session
from tenuto.cli.workflow import runs

if TYPE_CHECKING:
    from tenuto.sdk.client import Client
    from tenuto.sdk.worker import Worker

_Check = tuple[dict[str, str], Callable[[], Awaitable[None]] | None]  # None for another's type.


@contextlib.asynccontextmanager
async def _loaded(session: Session, target: str) -> AsyncIterator[tuple[Client, Worker]]:
    """The client dials at its first call, so plain files need no server."""
    from tenuto.env import Env
    from tenuto.sdk.client import Client

    module, source = app.load(target)
    async with contextlib.AsyncExitStack() as stack:
        env, settings = Env(), app.payloads(module) or session.payloads
        channel = session.new_link()
        stack.push_async_callback(channel.close)
        client = Client(channel, session.domain, env, session.address, settings)
        worker = await app.make_worker(target, source, client, stack)
        if not worker.registry.workflows:
            raise click.ClickException(f"{target} has no workflow to replay.")
        yield client, worker


async def _checks(
    client: Client, worker: Worker, files: tuple[str, ...], query: str
) -> AsyncIterator[_Check]:
    from tenuto.testing.replayer import Replayer, replay_run

    kinds, rules = worker.registry.workflows, worker.rules
    if files:
        own = rules.interceptors[len(client.interceptors) :]
        replayer = Replayer([kind.workflow for kind in kinds.values()], interceptors=own)
        for path in files:
            yield {"file": path}, functools.partial(replayer.check_file, path, client=client)
        return
    async for run in client.list(query):
        ids, kind = (run.workflow_id, run.run_id), kinds.get(run.workflow_type)
        check = (
            functools.partial(replay_run, client, *ids, kind, rules, exact=False) if kind else None
        )
        yield {"workflow_id": run.workflow_id, "run_id": run.run_id}, check


def _report(names: dict[str, str], error: Exception | None, as_json: bool) -> None:
    from tenuto.sdk.replay import Nondeterminism
    from tenuto.wire.export import BadExport

    is_ours = isinstance(error, BadExport | Nondeterminism)
    why = error and (str(error) if is_ours else f"{type(error).__name__}: {error}")
    if as_json:
        output.json_lines([names | {"error": why}])
    elif why:
        output.say("  ".join(names.values()))
        output.text(why, 2)


@click.command("replay")
@click.argument("target", metavar="MODULE[:FACTORY]")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False))
@click.option("--query", "-q", help="The runs to replay. By default the open ones.")
@runs.id_option(help="Or only this workflow.")
@runs.run_option
@output.json_option
@click.pass_obj
def replay(
    session: Session, /, target: str, files: tuple[str, ...], print_json: bool, **given: Any
) -> None:
    """Check that runs could go on under a module's code. It runs no activity, and writes nothing.

    MODULE and FACTORY are as for `tenuto worker`. FILES are histories from `show --of`.
    """
    from tenuto.views import words

    if sum(map(bool, (files, given["query"], given["workflow_id"] or given["run_id"]))) > 1:
        raise click.UsageError("Give only one of files, --query and --workflow_id.")
    query = given["query"] or queries.OPEN
    if given["workflow_id"] or given["run_id"]:
        found = runs.describe(session, given["workflow_id"] or "", given["run_id"])
        query = f"RunID = '{found.workflow_execution_info.workflow_execution.run_id}'"
    total = len(files) or queries.count(session, query)

    async def check_all() -> tuple[int, int, int]:
        replayed = failed = others = 0
        async with _loaded(session, target) as (client, worker):
            with terminal.progress("Replaying", lambda: total) as advance:
                async for names, check in _checks(client, worker, files, query):
                    advance(1)
                    if check is None:
                        others += 1
                        continue
                    error = None
                    try:
                        await check()
                    except Exception as raised:  # The workflow's code may raise anything.
                        error = raised
                    replayed, failed = replayed + 1, failed + bool(error)
                    _report(names, error, print_json)
        return replayed, failed, others

    replayed, failed, others = running.run(check_all())
    if others:
        output.note(f"Left out, as {target} lacks their types: {words.count(others, 'run')}.")
    if failed:
        raise click.ClickException(f"{words.count(failed, 'run')} cannot go on, of {replayed}.")
    if not replayed and given["workflow_id"]:
        raise click.ClickException("Nothing was replayed.")
    output.note(f"{words.count(replayed, 'run')} can go on.")
