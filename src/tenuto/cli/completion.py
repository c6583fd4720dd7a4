"""`tenuto completion`, and the names that the server is asked for when Tab is pressed."""

import contextlib
from collections.abc import Callable, Iterable

import click

from tenuto.cli import credentials
from tenuto.cli.session import Session

_PATIENCE = 1_000_000
_MOST = 50

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags and ids.

    \b
    In ~/.bashrc:    eval "$(tenuto completion bash)"
    In ~/.zshrc:     eval "$(tenuto completion zsh)"
    In config.fish:  tenuto completion fish | source
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "tenuto", "_TENUTO_COMPLETE", f"{shell}_source")


def _asking(names: Callable[[Session, str], Iterable[str]]) -> Completer:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
        import re

        from tenuto.wire.address import BadAddress, BadCredentials
        from tenuto.wire.errors import ApiError

        shared = context.find_root().params
        session = Session(shared.get("address") or "", shared.get("domain_name") or "", _PATIENCE)
        session.credentials = credentials.given(context.find_root())
        with contextlib.closing(session), contextlib.suppress(ApiError, BadAddress, BadCredentials):
            found = {name for name in names(session, typed) if name.startswith(typed)}
            # Bash puts a completion on the command line as it is, without quotes.
            return sorted(name for name in found if re.fullmatch(r"[\w.:@/+=-]+", name))
        return []

    return complete


@_asking
def domains(session: Session, _: str) -> Iterable[str]:
    from tenuto.wire import methods, pb

    listed = session.call(methods.LIST_DOMAINS, pb.ListDomainsRequest())
    return (each.name for each in listed.domains)


@_asking
def workflow_ids(session: Session, typed: str) -> Iterable[str]:
    from tenuto.cli import queries
    from tenuto.wire import methods, pb

    query = f"WorkflowID LIKE {queries.quoted(typed)}" if typed else ""
    request = pb.ListWorkflowExecutionsRequest(domain=session.domain, query=query, page_size=_MOST)
    return (
        run.workflow_execution.workflow_id for run in session.call(methods.LIST, request).executions
    )


@_asking
def schedule_ids(session: Session, _: str) -> Iterable[str]:
    from tenuto.wire import methods, pb

    listed = session.call(methods.LIST_SCHEDULES, pb.ListSchedulesRequest(domain=session.domain))
    return (each.schedule_id for each in listed.schedules)
