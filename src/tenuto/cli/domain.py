"""`tenuto domain`."""

import time
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import (
    domain_settings,
    failovers,
    flags,
    formats,
    migration,
    output,
    queries,
    tasklist,
    terminal,
    values,
)
from tenuto.cli.session import Session

if TYPE_CHECKING:
    from tenuto.wire import pb

_GRACE_SECONDS = 60


@click.group("domain/d", cls=flags.Group)
def domain() -> None:
    """Register, inspect and change domains."""


@domain.command("register/re")
@domain_settings.options
@click.option("--global_domain", "--gd", type=bool, default=True, show_default=True)
@click.pass_obj
def register(session: Session, /, global_domain: bool, security_token: str, **given: Any) -> None:
    """Register the domain that --domain names."""
    from tenuto.wire import methods, pb

    request = pb.RegisterDomainRequest(
        name=session.domain,
        is_global_domain=global_domain,
        security_token=security_token,
        **domain_settings.fields(
            given | {"retention": 3 if given["retention"] is None else given["retention"]}
        ),
    )
    session.call(methods.REGISTER_DOMAIN, request)
    output.say(f"Domain {session.domain} is registered.")


@domain.command("update/up/u")
@domain_settings.options
@click.option("--add_bad_binary", metavar="CHECKSUM", help="Resets the open runs that it touched.")
@click.option("--remove_bad_binary", metavar="CHECKSUM")
@click.option("--reason", help="Required with --add_bad_binary.")
@click.option("--failover_type", "--ft", type=values.Word("force", "grace"))
@click.option("--failover_timeout_seconds", "--fts", type=values.COUNT, metavar="SECONDS")
@click.pass_obj
def update(session: Session, /, security_token: str, reason: str | None, **given: Any) -> None:
    """Change the settings that are given, and leave the others."""
    from tenuto.wire import methods, pb

    changes = domain_settings.fields(given)
    if (checksum := given["add_bad_binary"]) and not reason:
        raise click.UsageError("Say why the binary is bad, with --reason.")
    if checksum:
        info = {"reason": reason, "operator": session.identity}
        changes["bad_binaries"] = {"binaries": {checksum: info}}
    elif reason:
        output.note("--reason is kept only with --add_bad_binary.")
    if given["remove_bad_binary"]:
        changes["delete_bad_binary"] = given["remove_bad_binary"]
    if not changes:
        raise click.UsageError("Give a setting to change.")
    grace = given["failover_timeout_seconds"]
    if given["failover_type"] == "grace":
        changes["failover_timeout"] = {"seconds": grace or _GRACE_SECONDS}
    elif grace:
        raise click.UsageError("--failover_timeout_seconds needs --failover_type grace.")
    request = pb.UpdateDomainRequest(
        name=session.domain,
        security_token=security_token,
        update_mask={"paths": list(changes)},
        **changes,
    )
    began = time.monotonic()
    updated = session.call(methods.UPDATE_DOMAIN, request).domain
    if changes.keys() & {"active_cluster_name", "active_clusters"}:
        failovers.see_through(session, updated, began)
    else:
        output.say(f"Domain {session.domain} is updated.")


def _record(each: pb.Domain) -> formats.Record:
    from tenuto.views import domains, words
    from tenuto.wire import pb

    def archival(status: int) -> str:
        return words.constant(pb.ArchivalStatus.DESCRIPTOR, status).upper()

    return {
        "Name": each.name,
        "UUID": each.id,
        "Description": each.description,
        "OwnerEmail": each.owner_email,
        "DomainData": dict(sorted(each.data.items())),
        "Status": words.constant(pb.DomainStatus.DESCRIPTOR, each.status).upper(),
        "IsGlobal": each.is_global_domain,
        "ActiveCluster": each.active_cluster_name,
        "IsActiveActiveDomain": bool(placed := dict(domains.attributes(each))),
        "ActiveClustersByClusterAttribute": placed,
        "Clusters": [cluster.cluster_name for cluster in each.clusters],
        "RetentionDays": each.workflow_execution_retention_period.seconds
        // domain_settings.DAY_SECONDS,
        "HistoryArchivalStatus": archival(each.history_archival_status),
        "HistoryArchivalURI": each.history_archival_uri,
        "VisibilityArchivalStatus": archival(each.visibility_archival_status),
        "VisibilityArchivalURI": each.visibility_archival_uri,
        "BadBinaries": [
            {
                "Checksum": checksum,
                "Operator": info.operator,
                "StartTime": output.stamp(info.created_time),
                "Reason": info.reason,
            }
            for checksum, info in sorted(each.bad_binaries.binaries.items())
        ],
    }


def _retention(each: pb.Domain) -> str:
    days = each.workflow_execution_retention_period.seconds / domain_settings.DAY_SECONDS
    return "1 day" if days == 1 else f"{days:g} days"


def _show(each: pb.Domain) -> None:
    from tenuto.views import domains

    record = _record(each)
    output.facts(
        [
            ("Name", each.name),
            ("Id", each.id),
            ("Status", record["Status"].lower()),
            ("Description", each.description),
            ("Owner", each.owner_email),
            ("Retention", _retention(each)),
            ("Replication", domains.mode(each)),
            ("Clusters", ", ".join(record["Clusters"])),
            ("Active cluster", each.active_cluster_name),
            ("Failover", domains.handover(each)),
            *((f"Active for {name}", cluster) for name, cluster in domains.attributes(each)),
            *domains.archives(each),
        ]
    )
    if data := domains.data(each):
        output.heading("Data")
        output.facts(((key, value or '""') for key, value in data), 2)
    if binaries := record["BadBinaries"]:
        output.say()
        output.table(["Bad binary", "By", "Since", "Reason"], [[*b.values()] for b in binaries])


@domain.command("describe/desc")
@click.option("--domain_id", default="", help="Instead of --domain.")
@formats.options
@click.pass_obj
def describe(session: Session, domain_id: str, print_json: bool, style: str | None) -> None:
    """Show the domain that --domain names."""
    found = session.describe_domain(domain_id)
    if print_json:
        output.json_lines([found])
    elif style:
        formats.one(_record(found), style)
    else:
        _show(found)


@domain.command("list/l")
@click.option("--all", "-a", "with_all", is_flag=True, help="Deprecated domains too.")
@click.option("--deprecated", "--dep", is_flag=True, help="Only deprecated domains.")
@click.option("--prefix", default="", help="Only names that begin with this.")
@click.option("--pagesize", "--ps", type=values.PAGE_SIZE, help="Domains to a call.")
@click.option("--print_full", "--pf", is_flag=True, help="Every setting of each.")
@formats.options
@click.pass_obj
def list_all(
    session: Session,
    with_all: bool,
    deprecated: bool,
    prefix: str,
    pagesize: int | None,
    print_full: bool,
    print_json: bool,
    style: str | None,
) -> None:
    """Show the domains."""
    from tenuto.views.domains import active_in
    from tenuto.wire import methods, pb

    if with_all and deprecated:
        raise click.UsageError("Give --all or --deprecated, not both.")
    status = pb.DOMAIN_STATUS_DEPRECATED if deprecated else pb.DOMAIN_STATUS_REGISTERED
    found = [
        each
        for page in session.pages(
            methods.LIST_DOMAINS, pb.ListDomainsRequest(page_size=pagesize or 0)
        )
        for each in page.domains
        if each.name.startswith(prefix) and (with_all or each.status == status)
    ]
    found.sort(key=lambda each: each.name)
    if print_json:
        output.json_lines(found)
    elif style:
        formats.many(map(_record, found), style)
    elif print_full:
        for each in found:
            _show(each)
            output.say()
    else:
        rows = [
            [d.name, _record(d)["Status"].lower(), _retention(d), d.owner_email, d.description]
            for d in found
        ]
        headings = ["Name", "Status", "Retention", "Owner", "Description"]
        if any(len(each.clusters) > 1 for each in found):
            headings.insert(2, "Active in")
            for row, each in zip(rows, found, strict=True):
                row.insert(2, active_in(each))
        output.table(headings, rows, empty="No domain matches.")


@domain.command("deprecate/dep")
@click.option("--force", is_flag=True, help="Even if it has open runs or workers.")
@domain_settings.token_option
@click.pass_obj
def deprecate(session: Session, force: bool, security_token: str) -> None:
    """Refuse new runs in a domain, for good. Its open runs go on."""
    from tenuto.views.words import count
    from tenuto.wire import methods, pb

    if not force:
        runs = queries.count(session, queries.OPEN)
        lists = [name for name in tasklist.polled(session) if tasklist.has_workers(session, name)]
        if runs or lists:
            raise click.ClickException(
                f"The domain {session.domain} has {count(runs, 'open run')}, and workers on "
                f"{count(len(lists), 'task list')}. Add --force to deprecate it anyway."
            )
    request = pb.DeprecateDomainRequest(name=session.domain, security_token=security_token)
    session.call(methods.DEPRECATE_DOMAIN, request)
    output.say(f"Domain {session.domain} is deprecated.")


@domain.command("delete/del")
@terminal.yes_option
@domain_settings.token_option
@click.pass_obj
def delete(session: Session, yes: bool, security_token: str) -> None:
    """Delete a deprecated domain, which frees its name."""
    from tenuto.views.words import count
    from tenuto.wire import methods, pb

    if (
        session.describe_domain().status == pb.DOMAIN_STATUS_DEPRECATED
    ):  # Otherwise the server refuses.
        runs = count(queries.count(session, ""), "run")
        terminal.confirm(f"delete the domain {session.domain} with its {runs}", yes)
    request = pb.DeleteDomainRequest(name=session.domain, security_token=security_token)
    session.call(methods.DELETE_DOMAIN, request)
    output.say(f"Domain {session.domain} is deleted.")


for _command in (failovers.failover, failovers.history, migration.migration):
    domain.add_command(_command)
