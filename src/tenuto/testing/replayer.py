"""Replays histories against code, to learn before a deploy whether their runs could go on."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from tenuto.env import Env
from tenuto.sdk import guards, histories
from tenuto.sdk.client import Client, make_codec
from tenuto.sdk.codec import Payloads
from tenuto.sdk.execution import Execution, Rules
from tenuto.sdk.interceptors import Interceptor
from tenuto.sdk.registry import Registry, WorkflowType
from tenuto.sdk.replay import Replay
from tenuto.sdk.watchdog import Watchdog
from tenuto.wire import export
from tenuto.wire.errors import NotFound


@contextlib.contextmanager
def _replaying(
    workflow_id: str, kind: WorkflowType, rules: Rules, *, exact: bool
) -> Iterator[Replay]:
    guards.install()
    replay = Replay(Execution(kind, workflow_id, rules), checks_end=True, exact=exact)
    watchdog = Watchdog(timedelta(seconds=10))
    try:
        yield replay
        replay.finish()
    finally:
        replay.execution.close()
        watchdog.stop()


async def replay_run(
    client: Client, workflow_id: str, run_id: str, kind: WorkflowType, rules: Rules, *, exact: bool
) -> None:
    with _replaying(workflow_id, kind, rules, exact=exact) as replay:
        async for page in histories.pages(client, workflow_id, run_id):
            await histories.feed(replay, client.codec, page.events, sys.maxsize)


class Replayer:
    """No activity runs, and nothing is written. `interceptors` are those that the workers have."""

    def __init__(
        self, definitions: Iterable[object], *, interceptors: Sequence[Interceptor] = ()
    ) -> None:
        self._workflows = Registry(definitions).workflows
        self._interceptors = tuple(interceptors)
        if not self._workflows:
            raise ValueError("A replayer needs at least one workflow.")

    async def check_file(
        self,
        path: str | os.PathLike[str],
        *,
        client: Client | None = None,
        payloads: Payloads | None = None,
    ) -> None:
        """Replay a file in Cadence's export format, whose stem stands for the workflow's id.

        Raises `Nondeterminism`, or what the code raises. Payloads that are encrypted or offloaded
        need the `client` of their domain, or only its `payloads` if that is the default domain.
        """
        events = export.read(Path(path).read_bytes())
        name = events[0].workflow_execution_started_event_attributes.workflow_type.name
        if name not in self._workflows:
            raise LookupError(f"{path} is of the workflow {name!r}, which the replayer lacks.")
        codec = (
            client.codec if client else make_codec(payloads or Payloads(), "default", None, Env())
        )
        rules = Rules((*(client.interceptors if client else ()), *self._interceptors))
        with _replaying(Path(path).stem, self._workflows[name], rules, exact=False) as replay:
            await histories.feed(replay, codec, events, sys.maxsize)

    async def check_runs(self, client: Client, query: str = "CloseTime = missing") -> int:
        """Replay the runs of its workflows that a search finds, and say how many there were.

        Raises an `ExceptionGroup` with the error of each run that could not go on.
        """
        rules, count, errors = Rules((*client.interceptors, *self._interceptors)), 0, []
        async for run in client.list(query):
            if kind := self._workflows.get(run.workflow_type):
                count += 1
                try:
                    await replay_run(client, run.workflow_id, run.run_id, kind, rules, exact=False)
                except NotFound:
                    count -= 1  # Its retention has just ended.
                except Exception as error:
                    error.add_note(f"In run {run.run_id} of workflow {run.workflow_id!r}.")
                    errors.append(error)
        if errors:
            raise ExceptionGroup(f"{len(errors)} of {count} runs do not replay", errors)
        return count
