"""`tenuto server`."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from tenuto.cli import configured, running
from tenuto.cli.configured import flag
from tenuto.wire.address import DEFAULT_HOST, DEFAULT_PORT, TCHANNEL_OFFSET

if TYPE_CHECKING:
    from tenuto.configuring import Layers
    from tenuto.core.group import Group
    from tenuto.node.config import Config
    from tenuto.node.node import Node

UI_PORT = 8088


def _group(layers: Layers[Config], config: Config) -> Group:
    from tenuto.core.group import ALONE

    if not config.clusters:
        if config.cluster:
            raise layers.refusal("cluster", "It names one of the clusters of --clusters.")
        return ALONE
    from tenuto.node import clusters

    secret = os.environ.get(clusters.SECRET, "").strip()
    return clusters.read(config.clusters, config.cluster, secret)


@click.command()
@configured.store
@configured.search_index
@flag(
    "archive",
    "--archive",
    multiple=True,
    metavar="URL",
    help="A bucket or a folder where domains may keep their archives. The first is the default.",
)
@flag("listen.host", "--host", help=f"By default {DEFAULT_HOST}.")
@flag("listen.port", "--port", metavar="PORT", help=f"By default {DEFAULT_PORT}.")
@flag(
    "tchannel.port",
    "--tchannel-port",
    metavar="PORT",
    help=f"For Thrift clients. By default {TCHANNEL_OFFSET} above --port, if that is free.",
)
@flag("tchannel.enabled", "--no-tchannel", flag_value="no", help="Serve no TChannel.")
@flag(
    "advertise",
    "--advertise",
    metavar="HOST[:PORT]",
    help="Where the other nodes on this store reach this one. By default where it listens.",
)
@flag(
    "clusters",
    "--clusters",
    metavar="FILE",
    help="A YAML file that names the clusters which replicate to each other.",
)
@flag(
    "cluster",
    "--cluster",
    metavar="NAME",
    help="Which of those this server belongs to, if the file does not say.",
)
@flag(
    "ui.port",
    "--ui-port",
    "--web-port",
    metavar="PORT",
    help=f"The web UI's port. By default {UI_PORT}, or a free one if that is taken.",
)
@flag(
    "ui.hosts",
    "--ui-host",
    multiple=True,
    help="A further name by which browsers reach the web UI.",
)
@flag("ui.enabled", "--no-ui", flag_value="no", help="Serve no web UI.")
@flag(
    "listen.insecure",
    "--insecure",
    is_flag=True,
    help="Allow a host that other machines can reach, without tokens or mutual TLS.",
)
@flag("log.level", "--log-level", metavar="debug|info|warning|error", help="By default info.")
@flag("log.format", "--log-format", metavar="text|json", help=running.LOG_FORMAT_HELP)
@configured.layered
def server(layers: Layers[Config]) -> None:
    """Run a server until it is interrupted."""
    from tenuto.archive.shelves import Shelves
    from tenuto.env import Env
    from tenuto.node import logs

    config = layers.settle()
    try:
        Shelves(config.archive, Env())
    except ValueError as error:
        raise layers.refusal("archive", str(error)) from None
    group = _group(layers, config)
    logs.configure(config.log.format, config.log.level)
    serve(config, group)


def serve(config: Config, group: Group, on_ready: Callable[[Node], None] = lambda _: None) -> None:
    """Until a signal comes."""
    import logging

    from tenuto.engine.settings import Settings
    from tenuto.env import Env
    from tenuto.node.node import Listen, TChannel, Ui, run_node
    from tenuto.store.urls import redact

    log = logging.getLogger("tenuto.server")
    host, insecure, ui = config.listen.host, config.listen.insecure, config.ui
    tls = config.tls.for_listeners() if config.tls else None
    ui_listen = Listen(host, UI_PORT if ui.port is None else ui.port, insecure, tls=tls)

    async def run() -> None:
        stop = running.stop_signal()
        starting = run_node(
            config.store,
            Env(),
            Listen(host, config.listen.port, insecure, config.advertise, tls),
            Settings(archives=config.archive, auth=config.auth),
            Ui(ui_listen, may_move=ui.port is None, hosts=ui.hosts) if ui.enabled else None,
            config.search_index,
            group=group,
            tchannel=TChannel(config.tchannel.port) if config.tchannel.enabled else None,
            metrics=config.metrics,
            dynamic=config.dynamic_config,
        )
        async with running.unless(stop, starting) as node:
            running.settle_memory()
            where = {"address": node.address, "tchannel": node.tchannel_address, "ui": node.ui_url}
            log.info("Serving", extra=where | {"store": redact(config.store)})
            on_ready(node)
            await stop.wait()
            log.info("Stopping")

    running.run(run())
