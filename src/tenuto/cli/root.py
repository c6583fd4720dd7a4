"""The top of the command tree: the flags that all commands share, and how any of them ends."""

import errno
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from tenuto.cli import (
    admin,
    canary,
    cluster,
    completion,
    credentials,
    dev,
    domain,
    flags,
    lane,
    output,
    schedule,
    schema,
    search_index,
    server,
    store,
    tasklist,
    values,
    worker,
    workflow,
)
from tenuto.cli.session import Session
from tenuto.wire.address import DEFAULT_ADDRESS, BadAddress, BadCredentials

INTERRUPTED, PIPE_CLOSED = 130, 141  # As a shell reports SIGINT and SIGPIPE.


def _explained(error: Exception) -> str | None:
    """The message of an error that is not a bug."""
    from tenuto.blobs import BlobError
    from tenuto.sdk.payloads import PayloadError
    from tenuto.wire.errors import ApiError, DeadlineExceeded, DomainNotActive
    from tenuto.wire.export import BadExport

    if isinstance(error, DeadlineExceeded):
        return f"{error} --context_timeout sets how long a call may take."
    if isinstance(error, DomainNotActive):
        return (
            f"{error} Give --address the active cluster's, which `tenuto cluster replication` "
            "shows, or move the domain with `tenuto domain failover`."
        )
    if isinstance(error, BlobError | PayloadError):
        return f"{error} --app MODULE gives this command your application's tenuto.Payloads."
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return f"Cannot write the output: {error.strerror}."
    if isinstance(error, UnicodeEncodeError):
        return f"{error.object!r} is not valid text. Check the terminal's encoding."
    is_known = isinstance(error, ApiError | BadAddress | BadCredentials | BadExport)
    return str(error) if is_known else None


class _Root(flags.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            args = flags.normalize(self, args)
        except click.UsageError:
            if not ctx.resilient_parsing:
                raise
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt, click.Abort:
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the last flush.
            ctx.exit(PIPE_CLOSED)
        except click.exceptions.Exit, click.exceptions.NoArgsIsHelpError:
            raise
        except click.ClickException as error:
            message = output.printable_lines(error.format_message())
            if isinstance(error, click.UsageError):
                raise click.UsageError(message, error.ctx) from None
            raise click.ClickException(message) from None
        except Exception as error:
            if (why := _explained(error)) is None:
                raise
            raise click.ClickException(output.printable_lines(why)) from None


def _shared[F: Callable[..., Any]](
    *names: str, envvar: str | list[str], **settings: Any
) -> Callable[[F], F]:
    return click.option(*names, envvar=envvar, show_envvar=True, show_default=True, **settings)


@click.group(
    cls=_Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@_shared(
    "--address",
    "--ad",
    envvar=["TENUTO_ADDRESS", "CADENCE_CLI_ADDRESS"],
    default=DEFAULT_ADDRESS,
    help="The server's host:port.",
)
@_shared(
    "--domain",
    "--do",
    "domain_name",
    envvar=["TENUTO_DOMAIN", "CADENCE_CLI_DOMAIN"],
    default="default",
    shell_complete=completion.domains,
    help="The domain to work in.",
)
@_shared(
    "--context_timeout",
    "--ct",
    envvar="CADENCE_CONTEXT_TIMEOUT",
    type=values.whole(1, 86_400),
    default=30,
    metavar="SECONDS",
    help="How long each call may take.",
)
@_shared(
    "--app",
    envvar="TENUTO_APP",
    metavar="MODULE",
    help="A module whose tenuto.Payloads has the keys and the blob store.",
)
@click.option(
    "--transport",
    "-t",
    envvar="CADENCE_CLI_TRANSPORT_PROTOCOL",
    type=values.Word("grpc", "tchannel"),
    hidden=True,
)
@credentials.options()
@click.version_option(None, "--version", "-v", package_name="tenuto")
@click.pass_context
def root(
    context: click.Context,
    /,
    address: str,
    domain_name: str,
    context_timeout: int,
    app: str | None,
    transport: str | None,
    **_: str | None,
) -> None:
    """Tenuto, a durable workflow engine. It takes the commands and flags of `cadence`."""
    if transport == "tchannel":
        raise click.ClickException("This command speaks only gRPC. Use --transport grpc.")
    context.obj = Session(
        address, domain_name, context_timeout * 1_000_000, app, credentials.given(context)
    )
    context.call_on_close(context.obj.close)


root.add_command(server.server)
root.add_command(dev.dev)
root.add_command(worker.worker)
root.add_command(workflow.workflow)
root.add_command(domain.domain)
root.add_command(tasklist.tasklist)
root.add_command(schedule.schedule)
root.add_command(lane.lane)
root.add_command(cluster.cluster)
root.add_command(search_index.search_index)
root.add_command(admin.admin)
root.add_command(canary.canary)
root.add_command(credentials.token)
root.add_command(schema.schema)
root.add_command(store.store)
root.add_command(completion.completion)
