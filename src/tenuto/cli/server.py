"""`tenuto server`."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO

import click

from tenuto.cli import running
from tenuto.wire.address import DEFAULT_HOST, DEFAULT_PORT, TCHANNEL_OFFSET

if TYPE_CHECKING:
    from tenuto.core.group import Group
    from tenuto.node.node import Listen, Node, TChannel, Ui

UI_PORT = 8088

store_option = click.option(
    "--store",
    envvar="TENUTO_STORE",
    default="sqlite:///tenuto.db",
    show_default=True,
    show_envvar=True,
    help="The store's URL. A server sets up a new one.",
)
search_index_option = click.option(
    "--search-index",
    envvar="TENUTO_SEARCH_INDEX",
    show_envvar=True,
    metavar="URL",
    help="An OpenSearch or Elasticsearch cluster that keeps the store's search index.",
)


def _group(file: BinaryIO | None, name: str) -> Group:
    from tenuto.core.group import ALONE

    if file is None:
        if name:
            raise click.UsageError("--cluster names one of the clusters of --clusters.")
        return ALONE
    from tenuto.node import clusters

    try:
        return clusters.parse(file.read(), name, os.environ.get(clusters.SECRET, "").strip())
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--clusters") from None


@click.command()
@store_option
@search_index_option
@click.option(
    "--archive",
    "archives",
    multiple=True,
    envvar="TENUTO_ARCHIVE",
    show_envvar=True,
    metavar="URL",
    help="A bucket or a folder where domains may keep their archives. The first is the default.",
)
@click.option("--host", default=DEFAULT_HOST, show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True)
@click.option(
    "--tchannel-port",
    type=click.IntRange(0, 65535),
    envvar="TENUTO_TCHANNEL_PORT",
    show_envvar=True,
    help=f"For Thrift clients. By default {TCHANNEL_OFFSET} above --port, if that is free.",
)
@click.option("--no-tchannel", is_flag=True, help="Serve no TChannel.")
@click.option(
    "--advertise",
    envvar="TENUTO_ADVERTISE",
    default="",
    metavar="HOST[:PORT]",
    show_envvar=True,
    help="Where the other nodes on this store reach this one. By default where it listens.",
)
@click.option(
    "--clusters",
    envvar="TENUTO_CLUSTERS",
    type=click.File("rb"),
    show_envvar=True,
    help="A YAML file that names the clusters which replicate to each other.",
)
@click.option(
    "--cluster",
    envvar="TENUTO_CLUSTER",
    default="",
    metavar="NAME",
    show_envvar=True,
    help="Which of those this server belongs to, if the file does not say.",
)
@click.option(
    "--ui-port",
    "--web-port",
    type=click.IntRange(0, 65535),
    envvar="TENUTO_UI_PORT",
    show_envvar=True,
    help=f"The web UI's port. By default {UI_PORT}, or a free one if that is taken.",
)
@click.option("--ui-host", multiple=True, help="A further name by which browsers reach the web UI.")
@click.option("--no-ui", is_flag=True, help="Serve no web UI.")
@click.option("--insecure", is_flag=True, help="Allow a host that other machines can reach.")
@running.log_options
def server(
    store: str,
    search_index: str | None,
    archives: tuple[str, ...],
    host: str,
    port: int,
    tchannel_port: int | None,
    no_tchannel: bool,
    advertise: str,
    clusters: BinaryIO | None,
    cluster: str,
    ui_port: int | None,
    ui_host: tuple[str, ...],
    no_ui: bool,
    insecure: bool,
    log_level: str,
    log_format: str | None,
) -> None:
    """Run a server until it is interrupted."""
    from tenuto.archive.shelves import Shelves
    from tenuto.env import Env
    from tenuto.node import logs
    from tenuto.node.node import Listen, TChannel, Ui

    try:
        Shelves(archives, Env())
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--archive") from None
    group = _group(clusters, cluster)
    logs.configure(log_format, log_level)
    ui_listen = Listen(host, UI_PORT if ui_port is None else ui_port, insecure)
    ui = None if no_ui else Ui(ui_listen, may_move=ui_port is None, hosts=ui_host)
    listen = Listen(host, port, insecure, advertise)
    tchannel = None if no_tchannel else TChannel(tchannel_port)
    serve(store, listen, tchannel, archives, ui, group, search_index)


def serve(
    store: str,
    listen: Listen,
    tchannel: TChannel | None,
    archives: tuple[str, ...],
    ui: Ui | None,
    group: Group,
    search_index: str | None = None,
    on_ready: Callable[[Node], None] = lambda _: None,
) -> None:
    """Until a signal comes."""
    import logging

    from tenuto.engine.settings import Settings
    from tenuto.env import Env
    from tenuto.node.node import run_node
    from tenuto.store.urls import redact

    log = logging.getLogger("tenuto.server")

    async def run() -> None:
        stop = running.stop_signal()
        settings = Settings(archives=archives)
        starting = run_node(
            store, Env(), listen, settings, ui, search_index, group=group, tchannel=tchannel
        )
        async with running.unless(stop, starting) as node:
            running.settle_memory()
            where = {"address": node.address, "tchannel": node.tchannel_address, "ui": node.ui_url}
            log.info("Serving", extra=where | {"store": redact(store)})
            on_ready(node)
            await stop.wait()
            log.info("Stopping")

    running.run(run())
