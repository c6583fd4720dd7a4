"""`tenuto cluster`."""

import click

from tenuto.cli import flags, output, starts
from tenuto.cli.session import Session


@click.group("cluster/cl", cls=flags.Group)
def cluster() -> None:
    """See what all domains share."""


@cluster.command("get-search-attr")
@output.json_option
@click.pass_obj
def search_attributes(session: Session, print_json: bool) -> None:
    """Show the attributes that a query can name."""
    kinds = starts.attribute_types(session)
    if print_json:
        output.json_lines([kinds])
    else:
        output.table(["Attribute", "Type"], kinds.items())
