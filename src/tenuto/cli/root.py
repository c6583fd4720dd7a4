"""The top of the command tree, with the flags that all commands share."""

import click

from tenuto.cli import admin, domain, lane, server, worker, workflow
from tenuto.cli.flags import Group
from tenuto.cli.running import Globals
from tenuto.wire.address import DEFAULT_ADDRESS


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--address",
    "--ad",
    envvar=["TENUTO_ADDRESS", "CADENCE_CLI_ADDRESS"],
    default=DEFAULT_ADDRESS,
    show_default=True,
    show_envvar=True,
    help="The server's host:port.",
)
@click.option(
    "--domain",
    "--do",
    "domain_name",
    envvar=["TENUTO_DOMAIN", "CADENCE_CLI_DOMAIN"],
    default="default",
    show_default=True,
    show_envvar=True,
    help="The domain to work in.",
)
@click.version_option(package_name="tenuto")
@click.pass_context
def root(context: click.Context, address: str, domain_name: str) -> None:
    """Tenuto, a durable workflow engine."""
    context.obj = Globals(address, domain_name)


root.add_command(server.server)
root.add_command(worker.worker)
root.add_command(domain.domain)
root.add_command(workflow.workflow)
root.add_command(lane.lane)
root.add_command(admin.admin)
