"""`tenuto server`."""

import click

from tenuto.cli import running
from tenuto.wire.address import DEFAULT_HOST, DEFAULT_PORT


@click.command()
@click.option(
    "--store",
    envvar="TENUTO_STORE",
    default="sqlite:///tenuto.db",
    show_default=True,
    show_envvar=True,
    help="The store's URL. A new file is set up on first use.",
)
@click.option("--host", default=DEFAULT_HOST, show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True)
@click.option("--insecure", is_flag=True, help="Allow a host that other machines can reach.")
@running.log_options
def server(
    store: str, host: str, port: int, insecure: bool, log_level: str, log_format: str | None
) -> None:
    """Run a server until it is interrupted."""
    import logging

    from tenuto.env import Env
    from tenuto.node import logs
    from tenuto.node.node import Listen, run_node

    logs.configure(log_format, log_level)
    log = logging.getLogger("tenuto.server")

    async def serve() -> None:
        stop = running.stop_signal()
        async with run_node(store, Env(), Listen(host, port, insecure)) as node:
            running.settle_memory()
            log.info("Serving", extra={"address": node.address, "store": store})
            await stop.wait()
            log.info("Stopping")

    running.run(serve())
