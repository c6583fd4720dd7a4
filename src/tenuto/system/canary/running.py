"""Sets the canary up in a domain: its worker, its cron workflow, or one pass."""

import contextlib
from collections.abc import Callable, Sequence
from datetime import timedelta

from tenuto.env import DAY
from tenuto.sdk.client import Client
from tenuto.sdk.codec import Payloads
from tenuto.sdk.failures import WorkflowError
from tenuto.sdk.retry import micros
from tenuto.sdk.worker import Worker
from tenuto.system.canary import passes, subjects
from tenuto.system.canary.cases import CASES, THRESHOLD
from tenuto.system.canary.config import Canary
from tenuto.system.canary.passes import Outcome, Plan, Recorder
from tenuto.system.canary.probes import Probes, other_domain
from tenuto.wire import methods, pb
from tenuto.wire.errors import DomainExists
from tenuto.wire.values import duration, parse_span

TASK_LIST = "canary-task-queue"
PAYLOADS = Payloads(threshold=THRESHOLD)
"""For the clients that are passed in here."""

_SESSIONS = 16


def _span(text: str) -> timedelta:
    return timedelta(microseconds=parse_span(text))


def plan(config: Canary, only: Sequence[str] = ()) -> Plan:
    cases = list(only) or [name for name in CASES if name not in config.excludes]
    return Plan(cases, _span(config.case_timeout), _span(config.cron.start_job_timeout))


async def register(client: Client, config: Canary) -> None:
    for name in (*config.domains, *map(other_domain, config.domains)):
        request = pb.RegisterDomainRequest(
            name=name,
            description="The canary's runs",
            workflow_execution_retention_period=duration(DAY),
            is_global_domain=True,
            clusters=[{"cluster_name": each} for each in config.canary_domain_clusters],
        )
        with contextlib.suppress(DomainExists):
            await client.call(methods.REGISTER_DOMAIN, request)


def worker(client: Client, record: Callable[[Outcome], None], task_list: str = TASK_LIST) -> Worker:
    definitions = [
        *(passes.cron, passes.sanity, *CASES.values(), subjects.Box),
        *(subjects.echo, subjects.resource, subjects.silence, subjects.third_try),
        *(Probes(client), Recorder(record)),
    ]
    resources = {f"canary-{client.env.new_id()}": _SESSIONS}
    return Worker(client, task_list, definitions, resources=resources, grace=timedelta(seconds=1))


async def start_cron(client: Client, config: Canary) -> None:
    """In place of one that is running, so that a new configuration takes effect."""
    cron = passes.cron.options(
        id=passes.cron.name,
        task_list=TASK_LIST,
        cron=config.cron.cron_schedule,
        timeout=_span(config.cron.cron_execution_timeout),
        reuse="replace",
    )
    await client.start(cron, plan(config))


async def one_pass(client: Client, asked: Plan) -> list[Outcome]:
    """On a task list of its own, so that a canary which runs all the time takes no part."""
    name, recorded = f"{passes.sanity.name}-{client.env.new_id()}", dict[str, Outcome]()
    sanity = passes.sanity.options(id=name, task_list=name, timeout=asked.timeout)
    unfinished = "The pass did not finish in time."

    async def execute() -> None:
        nonlocal unfinished
        try:
            await client.execute(sanity, asked)
        except WorkflowError as error:
            unfinished = str(error)

    async with worker(client, lambda outcome: recorded.update({outcome.case: outcome}), name):
        # It does not count on the timers of a server that may be broken.
        await client.env.within(micros(asked.timeout), execute())
    return [recorded.get(case) or Outcome(case, "failed", 0, unfinished) for case in asked.cases]
