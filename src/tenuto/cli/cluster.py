"""`tenuto cluster`."""

import click

from tenuto.cli import flags, output, starts
from tenuto.cli.session import Session


@click.group("cluster/cl", cls=flags.Group)
def cluster() -> None:
    """See the nodes, and what all domains share."""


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


@cluster.command("nodes")
@output.json_option
@click.pass_obj
def nodes(session: Session, print_json: bool) -> None:
    """List the nodes that share the store."""
    from tenuto.wire import methods
    from tenuto.wire.messages import Empty

    found = [(n.address, n.state, len(n.shards)) for n in session.call(methods.NODES, Empty())]
    if print_json:
        output.json_lines(dict(zip(("address", "state", "shards"), n, strict=True)) for n in found)
    elif found:
        output.table(["Node", "State", "Shards"], ([*map(str, n)] for n in sorted(found)))
    else:
        output.note("This server is alone on its store.")


@cluster.command("health/h")
@click.pass_obj
def health(session: Session) -> None:
    """Fail unless the node should get calls."""
    from tenuto.wire import methods, pb

    if not session.call(methods.HEALTH, pb.HealthRequest()).ok:
        raise click.ClickException(
            "The node is starting or stopping, or out of touch with its store or the other nodes."
        )
    output.say("The node is serving.")
