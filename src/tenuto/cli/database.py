"""`tenuto admin database`: the scanner and the fixer. Both run in the server."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import flags, jobs, output, values
from tenuto.cli.session import Session
from tenuto.cli.workflow import runs
from tenuto.core.builtin import SYSTEM

if TYPE_CHECKING:
    from tenuto.sdk.kept import Job
    from tenuto.wire.scans import Finding, Report, Scope

_SCHEDULE = "scan"

_invariants = click.option(
    "--invariant", "invariants", multiple=True, metavar="NAME", help="Only these. It may repeat."
)
_scope = flags.together(
    _invariants,
    click.option("--only_domain", multiple=True, metavar="NAME", help="By default all domains."),
    click.option("--rps", type=values.whole(1), help="Rows a second. By default 1000."),
)
_dry_run = click.option("--dry_run", is_flag=True, help="Only say what would be done.")
_detach = click.option("--detach", is_flag=True, help="Do not wait for its report.")


@click.group("database/db", cls=flags.Group)
def database() -> None:
    """Find damage in the store, and mend it."""


database.lacks(
    "unsupported-workflow/usw decode_thrift/dt",
    "This server's store has no Thrift and no unsupported workflows.",
)


def _named(given: tuple[str, ...]) -> list[Any]:
    from typing import get_args

    from tenuto.wire.scans import Invariant

    known = values.Word(*get_args(Invariant))
    return [known.convert(name, None, None) for name in values.split(given)]


def _asked(session: Session, given: dict[str, Any]) -> Scope:
    from tenuto.wire import methods, pb, scans

    invariants, domains = _named(given["invariants"]), values.split(given["only_domain"])
    for name in domains:
        session.call(methods.DESCRIBE_DOMAIN, pb.DescribeDomainRequest(name=name))
    fix, dry_run = given.get("fix", False), given.get("dry_run", False)
    return scans.Scope(invariants, domains, given["rps"] or scans.RPS, fix, dry_run)


def _run(session: Session, kind: str, arguments: list[Any], given: dict[str, Any]) -> None:
    from tenuto.wire import scans

    noun = "scan" if kind == scans.SCANNER else "fix"
    name = jobs.start(session, SYSTEM, kind, scans.TASK_LIST, arguments, f"{noun}-")
    if given["detach"]:
        output.json_lines([{"id": name}]) if given["print_json"] else output.say(name)
        return
    try:
        jobs.wait(session, SYSTEM, name, "Scanning" if noun == "scan" else "Fixing")
    except KeyboardInterrupt:
        output.note(f"The {noun} goes on. End it with: tenuto admin database stop {name}")
        raise
    _show(session, name, given["print_json"])


@database.command("scan")
@_scope
@_detach
@output.json_option
@click.pass_obj
def scan(session: Session, /, **given: Any) -> None:
    """Check every row, and change none. Exit with 1 if anything is found."""
    from tenuto.wire import scans

    _run(session, scans.SCANNER, [_asked(session, given)], given)


@database.command("fix/clean")
@click.option("--scan", "scan_id", metavar="ID", help="By default the latest that has finished.")
@_dry_run
@_scope
@_detach
@output.json_option
@click.pass_obj
def fix(session: Session, /, scan_id: str | None, **given: Any) -> None:
    """Check again what a scan found, and mend it. Exit with 1 if anything is left."""
    from tenuto.wire import scans

    scope, kept = _asked(session, given), jobs.kept(session, SYSTEM)
    job, found = session.finish(kept.report(scan_id or session.finish(kept.latest_scan())))
    if job.info.type.name != scans.SCANNER or not (found and job.info.close_status):
        raise click.ClickException(f"{scan_id} is not a scan that has finished.")
    _run(session, scans.FIXER, [scope, found], given)


def _findings(session: Session, found: Report) -> Iterator[Finding]:
    for page in range(found.pages + 1):
        yield from session.finish(jobs.kept(session, SYSTEM).findings(found, page))


def _list(findings: Iterable[Finding], print_json: bool) -> None:
    from tenuto.views import scans

    if print_json:
        output.json_lines(findings)
        return
    for each in findings:
        subject = each.subject
        output.say()
        output.facts(
            [
                ("Workflow", f"{subject.workflow_id} in {each.domain}"),
                ("Run", subject.run_id),
                (each.invariant, output.toned(each.result, scans.TONES.get(each.result))),
                ("Detail", scans.detail(each)),
            ]
        )


def _row(job: Job, found: Report | None) -> dict[str, str]:
    from tenuto.views import runs, scans

    return {
        "Id": job.info.workflow_execution.workflow_id,
        "Kind": scans.title(job.info.type.name, found).lower(),
        "Started": output.stamp(job.info.start_time),
        "Status": runs.status(job.info),
        "Outcome": scans.outcome(found) if found else "",
    }


def _show(session: Session, name: str, print_json: bool) -> None:
    from tenuto.views import scans

    job, found = session.finish(jobs.kept(session, SYSTEM).report(name))
    facts = [*_row(job, found).items(), ("Trouble", job.trouble)]
    if found:
        facts += [("Only", scans.scope(found.scope)), ("Checked", scans.checked(found))]
        facts += [("Only counted", str(found.left_out or ""))]
    output.facts(facts, err=print_json)
    _list(_findings(session, found) if found else (), print_json)
    if job.info.close_status and not (found and found.total() == found.total("fixed")):
        raise click.exceptions.Exit(1)


@database.command("report")
@click.argument("id", required=False)
@output.json_option
@click.pass_obj
def report(session: Session, id: str | None, print_json: bool) -> None:
    """Show a scan or a fix with its findings, by default the latest."""
    if id is None:
        if not (latest := session.finish(jobs.kept(session, SYSTEM).passes(1))):
            raise click.ClickException("There is no report. Run: tenuto admin database scan")
        id = latest[0][0].info.workflow_execution.workflow_id
    _show(session, id, print_json)


@database.command("list/l")
@click.option("--pagesize", "--ps", type=values.PAGE_SIZE, default=20, show_default=True)
@output.json_option
@click.pass_obj
def list_passes(session: Session, pagesize: int, print_json: bool) -> None:
    """List the latest scans and fixes."""
    rows = [_row(*each) for each in session.finish(jobs.kept(session, SYSTEM).passes(pagesize))]
    if print_json:
        output.json_lines({name.lower(): text for name, text in row.items()} for row in rows)
    elif rows:
        output.table(list(rows[0]), (list(row.values()) for row in rows))
    else:
        output.note("There has been no scan lately.")


@database.command("stop")
@click.argument("id")
@click.pass_obj
def stop(session: Session, id: str) -> None:
    """End a scan or a fix that is running."""
    session.finish(jobs.kept(session, SYSTEM).report(id))
    jobs.stop(session, SYSTEM, id, f"Stopped by {session.identity}.")
    output.say(f"{id} is stopped.")


@database.command("copy")
@click.argument("id")
@click.pass_obj
def copy(session: Session, id: str) -> None:
    """Print the rows that a fix kept before it changed them, as JSON."""
    output.payload(session.finish(jobs.kept(session, SYSTEM).result(id)))


@database.command("enable")
@click.option("--cron", default="0 3 * * *", show_default=True, help="When to scan.")
@click.option("--fix", is_flag=True, help="Also mend what each scan finds.")
@_dry_run
@_scope
@click.pass_obj
def enable(session: Session, /, cron: str, **given: Any) -> None:
    """Scan on a schedule, in place of any that was set."""
    from tenuto.sdk import payloads
    from tenuto.wire import methods, pb, scans
    from tenuto.wire.errors import NotFound

    if given["dry_run"] and not given["fix"]:
        raise click.UsageError("--dry_run needs --fix. A scan changes nothing.")
    start = pb.StartWorkflowAction(
        workflow_type=pb.WorkflowType(name=scans.SCANNER),
        task_list=pb.TaskList(name=scans.TASK_LIST),
        input=pb.Payload(data=payloads.encode(_asked(session, given))),
    )
    parts: dict[str, Any] = {"domain": SYSTEM, "schedule_id": _SCHEDULE}
    parts |= {"spec": {"cron_expression": cron}, "action": {"start_workflow": start}}
    try:
        session.call(methods.UPDATE_SCHEDULE, pb.UpdateScheduleRequest(**parts))
    except NotFound:
        session.call(methods.CREATE_SCHEDULE, pb.CreateScheduleRequest(**parts))
    output.say(f"The store is scanned{' and mended' * given['fix']} at {cron}.")


@database.command("disable")
@click.pass_obj
def disable(session: Session) -> None:
    """Stop scanning on a schedule."""
    from tenuto.wire import methods, pb

    request = pb.DeleteScheduleRequest(domain=SYSTEM, schedule_id=_SCHEDULE)
    session.call(methods.DELETE_SCHEDULE, request)
    output.say("The store is scanned only on request.")


@click.command("fix_corruption/fc")
@runs.options
@_dry_run
@_invariants
@output.json_option
@click.pass_obj
def fix_corruption(session: Session, /, workflow_id: str, run_id: str, **given: Any) -> None:
    """Check one workflow, and mend it."""
    from tenuto.wire import methods
    from tenuto.wire.scans import Examine, Mode, Subject

    domain_id, names = session.describe_domain().id, _named(given["invariants"])
    mode: Mode = "dry run" if given["dry_run"] else "fix"
    subject = Subject("run" if run_id else "workflow", domain_id, workflow_id, run_id.lower())
    found = session.call(methods.EXAMINE, Examine(subject, mode, names))
    if not found:
        runs.describe(session, workflow_id, run_id)  # Which says if there is no such workflow.
        output.note("Nothing is wrong with it.")
    _list(found, given["print_json"])
    if any(each.result != "fixed" for each in found):
        raise click.exceptions.Exit(1)
