"""`tenuto admin`."""

import click

from tenuto.cli.flags import Group
from tenuto.cli.running import Globals

_TYPES = ["string", "keyword", "int", "double", "bool", "datetime"]


@click.group("admin/adm", cls=Group)
def admin() -> None:
    """Change what all domains share."""


@admin.group("cluster/cl", cls=Group)
def cluster() -> None:
    """Change the cluster."""


@cluster.command("add-search-attr/asa")
@click.option("--search_attr_key", "name", required=True)
@click.option(
    "--search_attr_type",
    "kind",
    type=click.Choice([*_TYPES, *map(str, range(len(_TYPES)))], case_sensitive=False),
    required=True,
)
@click.pass_obj
def add_search_attribute(where: Globals, name: str, kind: str) -> None:
    """Add a search attribute. Its type cannot be changed afterwards."""
    from tenuto.wire import admin as messages

    number = int(kind) if kind.isdigit() else _TYPES.index(kind)  # The API counts from 1.
    request = messages.AddSearchAttributeRequest(search_attribute={name: number + 1})
    where.call(messages.ADD_SEARCH_ATTRIBUTE, request)
    click.echo(f"Search attribute {name} is added, of type {_TYPES[number]}.")
