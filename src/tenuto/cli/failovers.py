"""Moving a domain between clusters, and the record of its moves."""

import time
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import domain_settings, formats, output, terminal, values
from tenuto.cli.session import Session

if TYPE_CHECKING:
    from tenuto.wire import pb

_LOOK_SECONDS = 0.05
_NEWS_SECONDS = 5  # For the new cluster to tell the others that its time is up.


def see_through(session: Session, moved: pb.Domain, began: float) -> None:
    """Say how a failover ends. `began` is the monotonic time from before it was asked for."""
    from tenuto.views.domains import attributes

    name, target = moved.name, moved.active_cluster_name
    if moved.HasField("failover_info"):
        _wait(session, moved, began)
        output.say(f"Domain {name} is active in {target}, which has all that was written before.")
        return
    output.say(f"Domain {name} is active in {target}.")
    output.facts(((f"Active for {each}", cluster) for each, cluster in attributes(moved)), 2)


def _wait(session: Session, moved: pb.Domain, began: float) -> None:
    info, target, now = moved.failover_info, moved.active_cluster_name, moved
    allowed = info.failover_expire_timestamp.seconds - info.failover_start_timestamp.seconds
    with terminal.progress(f"Handing over to {target}, for at most {allowed} s"):
        while now.HasField("failover_info"):
            if time.monotonic() - began > allowed + _NEWS_SECONDS:
                raise click.ClickException(
                    f"There is no word that {target} has taken the domain, so it may be active "
                    "nowhere. See `tenuto cluster replication`, and if need be force a failover to "
                    "a cluster that is up."
                )
            time.sleep(_LOOK_SECONDS)
            now = session.describe_domain(moved.id)
            if now.failover_version != moved.failover_version:
                raise click.ClickException(
                    f"Another failover, to {now.active_cluster_name}, has overtaken this one."
                )
    if _was_forced(session, moved):
        raise click.ClickException(
            f"The handover did not finish in {allowed} s, so the failover was forced. The domain "
            f"is active in {target}, which may repeat steps that had not reached it."
        )


def _was_forced(session: Session, moved: pb.Domain) -> bool:
    from tenuto.wire import methods, pb

    request = pb.ListFailoverHistoryRequest(filters={"domain_id": moved.id})
    return any(
        event.failover_type == pb.FAILOVER_TYPE_FORCE
        for event in session.call(methods.FAILOVER_HISTORY, request).failover_events
        for move in event.cluster_failovers
        if move.to_cluster.failover_version == moved.failover_version
    )


@click.command("failover/fo")
@domain_settings.cluster_options
@click.option("--reason", "-r", default="")
@click.option(
    "--failover_timeout_seconds",
    "--fts",
    "grace",
    type=values.COUNT,
    metavar="SECONDS",
    help="Be graceful: wait this long for the old cluster's last changes. Without it, force.",
)
@click.pass_obj
def failover(session: Session, /, reason: str, grace: int | None, **given: Any) -> None:
    """Make a cluster the active one for a global domain, or for some of its attributes."""
    from tenuto.wire import methods, pb

    placed = domain_settings.active_clusters(given)
    if placed is None and not given["active_cluster"]:
        raise click.UsageError("Say where to, with --active_cluster or --active_clusters.")
    request = pb.FailoverDomainRequest(
        domain_name=session.domain,
        domain_active_cluster_name=given["active_cluster"],
        active_clusters=placed,
        reason=reason,
        failover_timeout={"seconds": grace} if grace else None,
    )
    began = time.monotonic()
    see_through(session, session.call(methods.FAILOVER_DOMAIN, request).domain, began)


@click.command("list-failover-history/lfh")
@click.option("--all", "-a", "with_all", is_flag=True, help="Every page, not only the latest.")
@formats.options
@click.pass_obj
def history(session: Session, with_all: bool, print_json: bool, style: str | None) -> None:
    """Show the times that a domain has moved between clusters, the latest first."""
    from tenuto.views.domains import moves
    from tenuto.wire import methods, pb

    request = pb.ListFailoverHistoryRequest(filters={"domain_id": session.describe_domain().id})
    page = session.call(methods.FAILOVER_HISTORY, request)
    events = list(page.failover_events)
    while with_all and page.next_page_token:
        request.pagination.next_page_token = page.next_page_token
        page = session.call(methods.FAILOVER_HISTORY, request)
        events += page.failover_events
    rows = [(output.moment(at), *rest) for at, *rest in moves(events)]
    if print_json:
        output.json_lines(events)
    elif style:
        fields = ("CreatedTime", "Type", "FromCluster", "ToCluster", "Attribute")
        formats.many((dict(zip(fields, row, strict=True)) for row in rows), style)
    else:
        headings = ["Time", "Type", "From", "To", "Attribute"][: 4 + any(row[4] for row in rows)]
        empty = f"The domain {session.domain} has never failed over."
        output.table(headings, (row[: len(headings)] for row in rows), empty=empty)
