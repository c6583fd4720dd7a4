"""`tenuto domain`."""

from typing import TYPE_CHECKING

import click

from tenuto.cli import output
from tenuto.cli.flags import Group
from tenuto.cli.running import Globals

if TYPE_CHECKING:
    from tenuto.wire import pb

_DAY_SECONDS = 86400


@click.group("domain/d", cls=Group)
def domain() -> None:
    """Register and inspect domains."""


@domain.command("register/re")
@click.option("--description", "--desc", default="")
@click.option("--owner_email", "--oe", default="")
@click.option(
    "--retention",
    "--rd",
    type=click.IntRange(1, 36500),
    default=3,
    show_default=True,
    help="Days for which closed runs are kept.",
)
@click.pass_obj
def register(where: Globals, description: str, owner_email: str, retention: int) -> None:
    """Register the domain that --domain names."""
    from tenuto.wire import methods, pb

    request = pb.RegisterDomainRequest(
        name=where.domain, description=description, owner_email=owner_email
    )
    request.workflow_execution_retention_period.seconds = retention * _DAY_SECONDS
    where.call(methods.REGISTER_DOMAIN, request)
    click.echo(f"Domain {where.domain} is registered.")


@domain.command("describe/desc")
@output.json_option
@click.pass_obj
def describe(where: Globals, print_json: bool) -> None:
    """Show the domain that --domain names."""
    from tenuto.wire import methods, pb

    request = pb.DescribeDomainRequest(name=where.domain)
    _show([where.call(methods.DESCRIBE_DOMAIN, request).domain], print_json)


@domain.command("list/l")
@output.json_option
@click.pass_obj
def list_all(where: Globals, print_json: bool) -> None:
    """Show every domain."""
    from tenuto.wire import methods, pb

    page = where.call(methods.LIST_DOMAINS, pb.ListDomainsRequest())
    found = list(page.domains)
    while page.next_page_token:
        request = pb.ListDomainsRequest(next_page_token=page.next_page_token)
        page = where.call(methods.LIST_DOMAINS, request)
        found += page.domains
    _show(sorted(found, key=lambda each: each.name), print_json)


def _show(domains: "list[pb.Domain]", as_json: bool) -> None:
    from tenuto.wire import pb

    if as_json:
        output.json_lines(domains)
        return
    rows = [
        (
            each.name,
            pb.DomainStatus.Name(each.status).removeprefix("DOMAIN_STATUS_").lower(),
            f"{each.workflow_execution_retention_period.seconds / _DAY_SECONDS:g} days",
            each.owner_email,
            each.description,
        )
        for each in domains
    ]
    output.table(["Name", "Status", "Retention", "Owner", "Description"], rows)
