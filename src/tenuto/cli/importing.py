"""`tenuto admin import`."""

from typing import TYPE_CHECKING

import click

from tenuto.cli import credentials, output, terminal, values
from tenuto.cli.session import Session

if TYPE_CHECKING:
    from tenuto.importing.job import Job
    from tenuto.importing.report import Report

_SOURCE = "from_"
_SHOWN = 50
_SECOND = 1_000_000


@click.command("import")
@click.option("--from", "source", required=True, metavar="ADDRESS", help="The source's gRPC port.")
@click.option("--dry_run", "--dry-run", is_flag=True, help="Only count what would be copied.")
@click.option("--hold", is_flag=True, help="Copy and verify, but let no run go on here yet.")
@click.option("--force", is_flag=True, help="Release the runs whatever the verification finds.")
@click.option(
    "--rps",
    type=values.whole(1),
    default=600,
    show_default=True,
    help="Calls to the source a second.",
)
@click.option(
    "--wait",
    type=values.SECONDS,
    default="30",
    show_default=True,
    help="For decisions that are in flight at the source to end.",
)
@credentials.options(_SOURCE)
@terminal.yes_option
@output.json_option
@click.pass_obj
def import_domain(
    session: Session,
    /,
    source: str,
    dry_run: bool,
    hold: bool,
    force: bool,
    rps: int,
    wait: float,
    yes: bool,
    print_json: bool,
    **_: str | None,
) -> None:
    """Copy --domain from a Cadence cluster, with its running workflows.

    It only reads the source, and can be repeated. The runs are held here until a verification has
    found nothing wrong. Then they go on, so stop the source's workers first, or give --hold.
    The flags that begin with --from_ are the source's token and TLS.
    """
    from tenuto.env import Env
    from tenuto.importing.job import Job
    from tenuto.importing.sides import Side
    from tenuto.wire.bearer import Bearer
    from tenuto.wire.grpc_client import GrpcChannel

    if force and (hold or dry_run):
        raise click.UsageError("--force releases the runs, which --hold and --dry_run do not.")
    theirs, env = credentials.given(click.get_current_context(), _SOURCE), Env()
    token = theirs.token()
    channel = GrpcChannel(source, theirs.tls(), Bearer(token, env) if token else None)
    job = Job(
        Side(channel, env, session.domain, session.timeout, rps),
        Side(session.channel, env, session.domain, session.timeout),
        dry_run,
        lambda label, total: terminal.progress(label, (lambda: total) if total else None),
    )
    session.finish(_reach(session))
    try:
        session.finish(job.bring(0 if hold else round(wait * _SECOND)))
        if not print_json:
            _show(job.report, dry_run)
        if not (dry_run or hold) and (force or not job.report.problems) and _is_wanted(job, yes):
            session.finish(job.release())
    finally:
        session.finish(channel.close())
    _conclude(job, print_json)


async def _reach(session: Session) -> None:
    """Later calls wait for a server that is away, which a wrong address must not."""
    await session.channel.connect()


def _is_wanted(job: Job, yes: bool) -> bool:
    if yes or not (job.report.held and terminal.is_attended()):
        return True
    return terminal.ask("Have the source's workers stopped for good, so that runs may go on here?")


def _show(report: Report, is_dry: bool) -> None:
    output.facts(
        [
            ("Runs", f"{report.open:,} open, {report.closed:,} closed"),
            ("To copy" if is_dry else "Copied", f"{report.copied:,}"),
            ("To update" if is_dry else "Updated", f"{report.updated:,}"),
            ("Unchanged", f"{report.unchanged:,}"),
            ("Going on here", f"{report.kept:,}" if report.kept else ""),
            ("New events", f"{report.events:,}"),
            ("New search attributes", f"{report.search_attributes:,}"),
            ("Schedules, paused here", f"{report.schedules:,}"),
        ]
    )
    for remark in report.remarks:
        output.note(remark)
    if report.problems:
        output.heading("Problems")
        rows = ((p.workflow_id, p.run_id, p.problem) for p in report.problems[:_SHOWN])
        output.table(["Workflow", "Run", "Problem"], rows)
        if len(report.problems) > _SHOWN:
            output.note(f"And {len(report.problems) - _SHOWN:,} more, which --print_json gives.")


def _conclude(job: Job, print_json: bool) -> None:
    from tenuto.views import words

    report, is_dry = job.report, job.is_dry
    if is_dry:
        state = "Nothing was changed."
    elif report.held:
        state = f"Holding {words.count(report.held, 'run')} until an import releases them."
    else:
        state = f"Released {words.count(report.released, 'run')}."
    if print_json:
        output.json_lines([report])
    if report.problems:
        found = words.count(len(report.problems), "problem")
        raise click.ClickException(f"Found {found}. {state} {job.advice()}".rstrip())
    if not print_json:
        output.say(state if is_dry else f"Verified. {state}")
