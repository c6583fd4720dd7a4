"""`tenuto canary`."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import flags, output, running, values
from tenuto.cli.session import Session
from tenuto.core.builtin import SYSTEM

if TYPE_CHECKING:
    from tenuto.sdk.client import Client
    from tenuto.system.canary.config import Config
    from tenuto.system.canary.passes import Outcome

_TONES = {"passed": "good", "failed": "bad", "skipped": "warning"}


@dataclass(frozen=True)
class _Setup:
    files: list[Path]
    session: Session
    is_address_given: bool

    @functools.cached_property
    def config(self) -> Config:
        from tenuto.configuring import BadSetting, read_file
        from tenuto.system.canary import cases, config

        try:
            return config.parse({str(each): read_file(each) for each in self.files}, cases.CASES)
        except BadSetting as error:
            raise click.ClickException(str(error)) from None

    async def clients(self, stack: contextlib.AsyncExitStack) -> list[Client]:
        """One for each of the canary's domains, which this registers."""
        from tenuto.system.canary.running import PAYLOADS, register
        from tenuto.wire.address import split_address

        canary, server, session = self.config.canary, self.config.cadence, self.session
        address = session.address if self.is_address_given else server.address
        split_address(address := address or session.address)
        authority = session.credentials.server_ca or server.tls_ca_file
        session = replace(session, credentials=replace(session.credentials, server_ca=authority))
        async with session.connect(address, SYSTEM) as client:
            await register(client, canary)
        connections = (session.connect(address, name, payloads=PAYLOADS) for name in canary.domains)
        return [await stack.enter_async_context(each) for each in connections]


def _option[F: Callable[..., Any]](
    name: str, variable: str, default: str, help: str
) -> Callable[[F], F]:
    return click.option(
        f"--{name}",
        f"-{name[0]}",
        envvar=f"CADENCE_CANARY_{variable}",
        default=default,
        show_default=True,
        help=help,
    )


@click.group(cls=flags.Group)
@_option("root", "ROOT", ".", "The folder that --config is relative to.")
@_option("config", "CONFIG_DIR", "config/canary", "A YAML file, or a folder of them.")
@_option("env", "ENVIRONMENT", "development", "From the folder, read base.yaml and ENV.yaml.")
@_option("zone", "AVAILABILITY_ZONE", "", "And then ENV_ZONE.yaml.")
@click.pass_context
def canary(context: click.Context, root: str, config: str, env: str, zone: str) -> None:
    """Try each feature of a server, once or all the time."""

    def is_given(where: click.Context, name: str) -> bool:
        return where.get_parameter_source(name) != click.core.ParameterSource.DEFAULT

    path = Path(root, config)
    names = ["base", env, *[f"{env}_{zone}"] * bool(zone)]
    files = [each for each in (path, *(path / f"{n}.yaml" for n in names)) if each.is_file()]
    if not files and any(is_given(context, name) for name in context.params):
        raise click.ClickException(f"There is no {path / env}.yaml, nor a file {path}.")
    context.obj = _Setup(files, context.obj, is_given(context.find_root(), "address"))


@canary.command()
@click.option(
    "--mode",
    "-m",
    envvar="CADENCE_CANARY_MODE",
    type=values.Word("all", "worker", "cronCanary"),
    default="all",
    show_default=True,
    help="Be a worker, or start the cron workflow and exit, or both.",
)
@running.log_options
@click.pass_obj
def start(setup: _Setup, mode: str, log_level: str, log_format: str | None) -> None:
    """Run a pass every 30 seconds until interrupted, and report metrics."""
    import logging

    from tenuto.env import Env
    from tenuto.node import logs
    from tenuto.system.canary.metrics import Metrics
    from tenuto.system.canary.running import plan, start_cron, worker

    config = setup.config
    logs.configure(log_format, log_level)
    log = logging.getLogger("tenuto.canary")
    metrics = Metrics(config.canary.domains, plan(config.canary).cases)

    def record(domain: str, outcome: Outcome) -> None:
        metrics.record(domain, outcome)
        level = logging.ERROR if outcome.result == "failed" else logging.DEBUG
        extra = {"domain": domain, "case": outcome.case, "detail": outcome.detail}
        log.log(level, "A case %s", outcome.result, extra=extra)

    async def work() -> None:
        stop = running.stop_signal()
        async with contextlib.AsyncExitStack() as stack:
            if mode != "cronCanary":
                await stack.enter_async_context(metrics.reporting(config.metrics, Env()))
            for client in await setup.clients(stack):
                if mode != "worker":
                    await start_cron(client, config.canary)
                    log.info("The cron workflow is started", extra={"domain": client.domain})
                if mode != "cronCanary":
                    recording = functools.partial(record, client.domain)
                    await stack.enter_async_context(worker(client, recording))
            if mode != "cronCanary":
                log.info("Working", extra={"domains": config.canary.domains})
                await stop.wait()

    running.run(work())


@canary.command()
@click.option("--case", "only", multiple=True, metavar="NAME", help="Only these. It may repeat.")
@output.json_option
@click.pass_obj
def run(setup: _Setup, only: tuple[str, ...], print_json: bool) -> None:
    """Run one pass, and print a line for each case. Exit with 1 if any fails."""
    import msgspec

    from tenuto.system.canary.cases import CASES
    from tenuto.system.canary.running import one_pass, plan

    known = values.Word(*(name.removeprefix("workflow.") for name in CASES))
    named = (name.removeprefix("workflow.") for name in values.split(only))
    cases = dict.fromkeys(f"workflow.{known.convert(name, None, None)}" for name in named)
    asked = plan(setup.config.canary, list(cases))

    async def work() -> list[tuple[str, Outcome]]:
        async with contextlib.AsyncExitStack() as stack:
            clients = await setup.clients(stack)
            return [(c.domain, each) for c in clients for each in await one_pass(c, asked)]

    found = running.run(work())
    if print_json:
        output.json_lines({"domain": name, **msgspec.structs.asdict(o)} for name, o in found)
    else:
        rows = (
            (name, o.case, output.toned(o.result, _TONES[o.result]), f"{o.seconds:.2f}", o.detail)
            for name, o in found
        )
        output.table(("Domain", "Case", "Result", "Seconds", "Detail"), rows)
    if any(outcome.result == "failed" for _, outcome in found):
        raise click.exceptions.Exit(1)
