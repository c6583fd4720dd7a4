"""`tenuto cluster`."""

import click

from tenuto.cli import flags, output, starts
from tenuto.cli.session import Session


@click.group("cluster/cl", cls=flags.Group)
def cluster() -> None:
    """See the nodes, the other clusters, and what all domains share."""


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


@cluster.command("replication")
@output.json_option
@click.pass_obj
def replication(session: Session, print_json: bool) -> None:
    """Show the clusters, and how far each is behind the others."""
    from tenuto.views import clusters
    from tenuto.wire import methods
    from tenuto.wire.messages import Empty

    found = session.call(methods.REPLICATION, Empty())
    if print_json:
        members = [
            {"name": each.name, "address": each.address, "trouble": each.trouble}
            for each in found.clusters
        ]
        feeds = [
            {"source": feed.source, "target": feed.target, "lagSeconds": lag and lag / 1e6}
            | {"waiting": waiting, "deadLetters": dead, "trouble": feed.trouble}
            for feed in found.feeds
            for lag, waiting, dead in [clusters.figures(found, feed)]
        ]
        known = {"cluster": found.here, "primary": found.primary}
        output.json_lines([known | {"clusters": members, "feeds": feeds}])
    elif len(found.clusters) == 1:
        output.note(f"This is {found.here}, and it knows no other cluster.")
    else:
        states = (
            (c.name, c.address, clusters.roles(found, c), _state(c.trouble)) for c in found.clusters
        )
        output.table(["Cluster", "Address", "Role", "State"], states)
        output.say()
        rows = (
            (f.source, f.target, *clusters.figures(found, f).in_words(), f.trouble)
            for f in found.feeds
        )
        output.table(["From", "To", "Lag", "Waiting", "Dead letters", "Trouble"], rows)


def _state(trouble: str) -> str:
    return output.toned(trouble or "up", "bad" if trouble else "good")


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
