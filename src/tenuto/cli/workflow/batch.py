"""`tenuto workflow batch`. A job is a workflow of the server's own, so it outlives the command."""

from typing import TYPE_CHECKING, Any, get_args

import click

from tenuto.cli import flags, inputs, jobs, output, queries, terminal, values
from tenuto.cli.session import Session
from tenuto.cli.workflow import reset_types
from tenuto.core.builtin import BATCHER
from tenuto.wire.choices import BatchType

if TYPE_CHECKING:
    from tenuto.sdk.kept import Job
    from tenuto.wire.batches import Params

_TYPES = values.Word(*get_args(BatchType), also={"unpause": "resume"})
_NEEDED = {"signal": ("signal_name",), "reset": ("reset_type",)}
_ONLY_FOR = {
    "signal_name": ("signal",),
    "input": ("signal",),
    "reset_type": ("reset",),
    "skip_signal_reapply": ("reset",),
    "children": ("terminate", "cancel"),
}

_job_id = click.option("--job_id", "--jid", required=True)
_rps = click.option("--rps", type=values.whole(1), help="Runs a second. By default 50.")
_concurrency = click.option(
    "--concurrency", type=values.whole(1), help="Runs at once. By default 5."
)


@click.group("batch", cls=flags.Group)
def batch() -> None:
    """Have the server terminate, cancel, signal, reset, pause or resume all that a search finds."""


def _params(session: Session, given: dict[str, Any]) -> Params:
    from tenuto.wire import batches, pb

    kind = given["batch_type"]
    for flag, kinds in _ONLY_FOR.items():
        if given[flag] is not None and kind not in kinds:
            raise click.UsageError(f"--{flag} needs --batch_type {' or '.join(kinds)}.")
    for needed in ("query", "reason", *_NEEDED.get(kind, ())):
        if not (given[needed] or "").strip():
            raise click.UsageError(f"This job needs --{needed}.")
    reset_types.check(given)
    plain = b" ".join(inputs.json_values("--input", given["input"], None))
    sealed = pb.SignalWorkflowExecutionRequest(signal_input=pb.Payload(data=plain))
    session.seal(sealed)
    name, data = given["signal_name"] or "", sealed.signal_input.data
    return batches.Params(
        session.domain,
        given["query"],
        given["reason"],
        kind,
        batches.Terminate(given["children"]),
        batches.Cancel(given["children"]),
        batches.Signal(name, plain.decode()) if data == plain else batches.Signal(name, "", data),
        reset_types.params(given) if kind == "reset" else None,
        given["rps"] or batches.RPS,
        given["concurrency"] or batches.CONCURRENCY,
        given["pagesize"] or batches.PAGE_SIZE,
        given["retry_attempts"] or batches.ATTEMPTS,
    )


@batch.command("start")
@click.option("--query", "-q", required=True, help="A search that finds the runs.")
@click.option("--batch_type", "--bt", type=_TYPES, required=True)
@click.option("--reason", "--re", required=True)
@click.option("--signal_name", "--sn")
@click.option("--input", "--in", help="The signal's arguments, as JSON.")
@click.option(
    "--children/--no_children",
    default=None,
    help="Also their open children, whatever their close policy. By default for terminate only.",
)
@reset_types.options
@click.option("--skip_signal_reapply", is_flag=True, default=None, help="For a reset.")
@_rps
@_concurrency
@click.option(
    "--retry_attempts", type=values.whole(1), help="Seconds for which a busy run is tried again."
)
@click.option("--pagesize", type=values.PAGE_SIZE, hidden=True)
@click.option("--heart_beat_timeout_seconds", "--hbt", hidden=True, expose_value=False)
@click.option("--max_activity_retries", hidden=True, expose_value=False)
@click.option("--v1", is_flag=True, hidden=True, expose_value=False)
@click.option("--wait", is_flag=True, help="Until it ends. Exit with 1 if any run had an error.")
@terminal.yes_option
@output.json_option
@click.pass_obj
def start(session: Session, /, **given: Any) -> None:
    """Start a job. It chooses all of its runs first, and goes on after a crash."""
    from tenuto.views import words
    from tenuto.wire import batches

    params = _params(session, given)
    count = words.count(queries.count(session, params.query), "run")
    terminal.confirm(f"{params.batch_type} {count} in {session.domain}", given["yes"])
    marks = {batches.DOMAIN: session.domain, batches.OPERATOR: session.identity}
    job_id = jobs.start(
        session,
        BATCHER,
        batches.TYPE,
        batches.TASK_LIST,
        [params],
        options={"memo": {batches.REASON: params.reason}, "search_attributes": marks},
    )
    if given["wait"]:
        output.note(f"Batch job {job_id} is started, for {count}.")
        job = jobs.wait(session, BATCHER, job_id, "Working")
        _show(job, given["print_json"])
        if job.trouble or _progress(job.progress).error_count:
            raise click.exceptions.Exit(1)
    elif given["print_json"]:
        output.json_lines([{"jobID": job_id}])
    else:
        output.say(f"Batch job {job_id} is started, for {count}.")


def _progress(data: bytes) -> Any:
    import msgspec

    from tenuto.wire.batches import Progress

    return msgspec.json.decode(data or b"{}", type=Progress)


def _summary(info: Any) -> dict[str, Any]:
    from tenuto.sdk.payloads import decode_fields
    from tenuto.views import runs
    from tenuto.wire import batches

    marks = decode_fields(info.search_attributes.indexed_fields)
    return {
        "jobID": info.workflow_execution.workflow_id,
        "status": runs.status(info),
        "domain": str(marks.get(batches.DOMAIN, "")),
        "startTime": output.stamp(info.start_time),
        "closeTime": output.stamp(info.close_time),
        "operator": str(marks.get(batches.OPERATOR, "")),
        "reason": str(decode_fields(info.memo.fields).get(batches.REASON, "")),
    }


def _show(job: Job, print_json: bool) -> None:
    summary, progress = _summary(job.info), _progress(job.progress) if job.progress else None
    if print_json:
        output.json_lines([summary | {"progress": progress, "trouble": job.trouble}])
        return
    names = ("Job", "Status", "Domain", "Started", "Closed", "Operator", "Reason")
    facts: list[tuple[str, object]] = list(zip(names, summary.values(), strict=True))
    if progress:
        facts += [
            ("Done", f"{progress.done} of {progress.total_estimate}"),
            (
                "Rate",
                f"{progress.rps} a second, {progress.concurrency} at once" * (progress.rps > 0),
            ),
            ("Errors", progress.error_count),
            ("First errors", output.Block("\n".join(progress.errors))),
        ]
    output.facts([*facts, ("Trouble", job.trouble)])


@batch.command("describe/desc")
@_job_id
@output.json_option
@click.pass_obj
def describe(session: Session, job_id: str, print_json: bool) -> None:
    """Show a job and its progress."""
    _show(session.finish(jobs.kept(session, BATCHER).job(job_id)), print_json)


@batch.command("list/l")
@click.option("--pagesize", "--ps", type=values.PAGE_SIZE, default=30, show_default=True)
@output.json_option
@click.pass_obj
def list_jobs(session: Session, pagesize: int, print_json: bool) -> None:
    """List the domain's latest jobs."""
    import itertools

    from tenuto.wire import methods, pb

    # A search by the attribute would match a phrase, and on Cassandra would need an index.
    pages = session.pages(methods.LIST, pb.ListWorkflowExecutionsRequest(domain=BATCHER))
    everything = (_summary(info) for page in pages for info in page.executions)
    found = itertools.islice(
        (job for job in everything if job.pop("domain") == session.domain), pagesize
    )
    if print_json:
        output.json_lines(found)
        return
    headings = ("Job", "Status", "Started", "Closed", "Operator", "Reason")
    output.table(headings, (list(job.values()) for job in found), empty="There is no batch job.")


@batch.command("tune")
@_job_id
@_rps
@_concurrency
@click.pass_obj
def tune(session: Session, job_id: str, rps: int | None, concurrency: int | None) -> None:
    """Change the pace of a job that is running."""
    import msgspec

    from tenuto.cli.workflow import runs
    from tenuto.wire import batches, methods, pb

    if not (rps or concurrency):
        raise click.UsageError("Give --rps, --concurrency or both.")
    request = pb.SignalWorkflowExecutionRequest(
        domain=BATCHER,
        workflow_execution=pb.WorkflowExecution(workflow_id=job_id),
        signal_name=batches.TUNE,
        signal_input={"data": msgspec.json.encode(batches.Tuning(rps or 0, concurrency or 0))},
        identity=session.identity,
        request_id=runs.new_id(),
    )
    session.call(methods.SIGNAL, request)
    output.say(f"Batch job {job_id} is tuned.")


@batch.command("terminate")
@_job_id
@click.option("--reason", "--re", required=True)
@click.pass_obj
def terminate(session: Session, job_id: str, reason: str) -> None:
    """Stop a job. What it has done stays done."""
    jobs.stop(session, BATCHER, job_id, reason)
    output.say(f"Batch job {job_id} is terminated.")
