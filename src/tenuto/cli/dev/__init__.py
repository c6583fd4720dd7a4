"""`tenuto dev`: several clusters on one machine, each in a process of its own."""

import contextlib
import signal
from pathlib import Path

import click

from tenuto.cli import flags, output, running, server, values
from tenuto.cli.dev.folder import Folder
from tenuto.wire.address import DEFAULT_PORT, TCHANNEL_OFFSET

_MOST = 10  # Each has one of ten failover versions.
_STEP = 1000
_DATA = "tenuto-dev"

_data_option = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"The folder for the clusters' data. By default {_DATA}.",
)


def _ports(given: str, count: int, flag: str, lowest: int) -> list[int]:
    words = values.split((given,))
    if len(words) not in (1, count) or not all(word.isdecimal() for word in words):
        raise click.BadParameter(f"give one port, or {count} with commas.", param_hint=flag)
    ports = list(map(int, words))
    if len(ports) == 1:
        ports = [ports[0] and ports[0] + _STEP * n for n in range(count)]
    if bad := [port for port in ports if not lowest <= port <= 65535]:
        raise click.BadParameter(f"a cluster cannot have the port {bad[0]}.", param_hint=flag)
    return ports


@click.group(cls=flags.Group, invoke_without_command=True)
@click.option("--clusters", "count", type=click.IntRange(1, _MOST), default=3, show_default=True)
@click.option(
    "--port",
    default=str(DEFAULT_PORT),
    metavar="PORT[,...]",
    show_default=True,
    help=f"That of cluster0, with each next one {_STEP} above; or one for each. "
    f"TChannel is {TCHANNEL_OFFSET} above that.",
)
@click.option(
    "--web-port",
    "--ui-port",
    default=str(server.UI_PORT),
    envvar="TENUTO_UI_PORT",
    metavar="PORT[,...]",
    show_default=True,
    help="Likewise, for the web UIs. With 0, any that are free.",
)
@_data_option
@click.option(
    "--store",
    metavar="URL",
    help="Each cluster's database is this one's name with _cluster0 and so on, and is created if "
    "need be. By default SQLite files in the data folder.",
)
@running.log_options
@click.pass_context
def dev(
    context: click.Context,
    count: int,
    port: str,
    web_port: str,
    data: Path | None,
    store: str | None,
    log_level: str,
    log_format: str | None,
) -> None:
    """Run clusters that replicate to each other on this machine, until interrupted."""
    if context.invoked_subcommand:
        return
    from tenuto.cli.dev.clusters import Clusters, Plan

    names = [f"cluster{n}" for n in range(count)]
    ports, web_ports = _ports(port, count, "--port", 1), _ports(web_port, count, "--web-port", 0)
    fixed = [each for each in ports + web_ports if each]
    if twice := [each for each in fixed if fixed.count(each) > 1]:
        raise click.UsageError(f"The port {twice[0]} would be used twice. Change --web-port.")
    has_tchannel = [each + TCHANNEL_OFFSET not in fixed for each in ports]
    folder = Folder(data or Path(_DATA))
    for number in (signal.SIGINT, signal.SIGTERM):  # A shell's `&` has the first ignored.
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), folder.held(names):
        plans = [
            Plan(*each, folder, log_level, log_format)
            for each in zip(names, ports, web_ports, has_tchannel, strict=True)
        ]
        hint = f" --data {click.format_filename(data)}" if data else ""
        Clusters(plans, folder, hint).run(store)


def _ask(context: click.Context, data: Path | None, verb: str, name: str) -> bool:
    above = context.parent.params["data"] if context.parent else None
    return Folder(data or Path(above or _DATA)).ask(verb, name)


@dev.command()
@click.argument("cluster")
@_data_option
@click.pass_context
def kill(context: click.Context, cluster: str, data: Path | None) -> None:
    """End one of the running clusters at once, as if its region were lost."""
    _ask(context, data, "kill", cluster)
    output.say(f"{cluster} is down.")


@dev.command()
@click.argument("cluster")
@_data_option
@click.pass_context
def revive(context: click.Context, cluster: str, data: Path | None) -> None:
    """Start a cluster that is down again, with the data that it had."""
    if not _ask(context, data, "revive", cluster):
        raise click.ClickException(f"{cluster} did not start. `tenuto dev` has printed why.")
    output.say(f"{cluster} is up.")
