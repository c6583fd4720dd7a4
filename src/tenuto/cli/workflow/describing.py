"""Commands that say how a run stands, and what went wrong in it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import output
from tenuto.cli.session import Session
from tenuto.cli.workflow import attention, runs

if TYPE_CHECKING:
    from tenuto.wire import pb

_VALUE_CHARACTERS = 500


def status(info: pb.WorkflowExecutionInfo) -> str:
    from tenuto.views import runs as told

    word = told.status(info)
    return output.toned(word, told.TONES.get(word))


def _facts(found: pb.DescribeWorkflowExecutionResponse) -> Iterator[tuple[str, object]]:
    from tenuto.views import words
    from tenuto.views.domains import attribute_name
    from tenuto.wire import attention, lanes, reserved
    from tenuto.wire.values import FOREVER, span

    info, config = found.workflow_execution_info, found.execution_configuration
    notes, timeout = info.partition_config, span(config.execution_start_to_close_timeout)
    yield "Workflow", info.workflow_execution.workflow_id
    yield "Run", info.workflow_execution.run_id
    yield "Type", info.type.name
    yield "Status", status(info)
    yield "Kept in", "the archive" if reserved.ARCHIVED in notes else None
    yield "Paused at", output.moment(int(notes.get(attention.PAUSED_AT, 0)))
    yield "Paused by", notes.get(attention.PAUSED_BY)
    yield "Paused because", notes.get(attention.PAUSE_REASON)
    if lanes.PLACE in notes:
        yield "Lane", f"{notes[lanes.NAME]}, in place {notes[lanes.PLACE]}"
    yield "Task list", info.task_list
    policy = info.active_cluster_selection_policy
    yield "Cluster attribute", attribute_name(policy.cluster_attribute)
    yield "Started", output.stamp(info.start_time)
    if info.execution_time.seconds > info.start_time.seconds:
        yield "Begins", output.stamp(info.execution_time)
    yield "Closed", output.stamp(info.close_time)
    yield "Timeout", words.span(timeout) if timeout < FOREVER else None
    yield "Cron", info.cron_schedule
    yield "Parent", info.parent_execution_info.workflow_execution.workflow_id
    yield "Events", info.history_length
    if found.HasField("pending_decision"):
        decision = found.pending_decision
        state = "started" if decision.HasField("started_time") else "scheduled"
        yield "Decision", state + f", attempt {decision.attempt + 1}" * bool(decision.attempt)


def _outcome(session: Session, info: pb.WorkflowExecutionInfo) -> Iterator[tuple[str, object]]:
    from tenuto.views import events, payloads
    from tenuto.wire import pb
    from tenuto.wire.values import attributes

    run, only_last = info.workflow_execution, pb.EVENT_FILTER_TYPE_CLOSE_EVENT
    for last in runs.events(
        session, run.workflow_id, run.run_id, history_event_filter_type=only_last
    ):
        what, problem = attributes(session.reveal(last)), events.problem(last)
        if hasattr(what, "result"):
            yield "Result", payloads.line(what.result.data, _VALUE_CHARACTERS)
        yield "Error", problem and output.Block(problem.text())
        yield "Reason", getattr(what, "reason", "")
        yield "Next run", getattr(what, "new_execution_run_id", "")


def _values(title: str, fields: Any) -> None:
    from tenuto.views import payloads

    if fields:
        output.heading(title)
        lines = (
            (key, payloads.line(fields[key].data, _VALUE_CHARACTERS)) for key in sorted(fields)
        )
        output.facts(lines, 2)


def _activity(each: pb.PendingActivityInfo) -> list[str]:
    from tenuto.views import failures, payloads, words
    from tenuto.wire import pb

    failure = each.last_failure
    return [
        each.activity_type.name,
        each.activity_id,
        words.constant(pb.PendingActivityState.DESCRIPTOR, each.state),
        f"{each.attempt + 1}" + f" of {each.maximum_attempts}" * bool(each.maximum_attempts),
        payloads.line(each.heartbeat_details.data),
        failures.read(failure.reason, failure.details).line() if failure.reason else "",
    ]


def pending_activities(found: pb.DescribeWorkflowExecutionResponse) -> None:
    if found.pending_activities:
        output.say()
        headings = ["Pending activity", "Id", "State", "Attempt", "Progress", "Last error"]
        output.table(headings, map(_activity, found.pending_activities))


def _reset_points(info: pb.WorkflowExecutionInfo, as_json: bool) -> None:
    points = info.auto_reset_points.points
    if as_json:
        output.json_lines(points)
        return
    rows = [
        (
            p.binary_checksum,
            output.stamp(p.created_time),
            p.run_id,
            str(p.first_decision_completed_id),
        )
        for p in points
    ]
    empty = "It has no reset points: none of its workers has sent a binary checksum."
    output.table(["Binary", "First decided", "Run", "Event"], rows, empty=empty)


@click.command("describe/desc")
@runs.options
@click.option("--reset_points_only", is_flag=True, help="The first decision of each binary.")
@runs.consistency_option
@click.option("--print_json", "--pjson", "--print_raw", "--praw", is_flag=True, help="Print JSON.")
@click.pass_obj
def describe(
    session: Session,
    workflow_id: str,
    run_id: str,
    reset_points_only: bool,
    consistency: int | None,
    print_json: bool,
) -> None:
    """Show how a run stands: what it waits for, and what is the matter with it."""
    from tenuto.wire import methods
    from tenuto.wire.attention import AskAttention

    found = session.reveal(runs.describe(session, workflow_id, run_id, consistency))
    info = found.workflow_execution_info
    if reset_points_only:
        _reset_points(info, print_json)
        return
    ask = AskAttention(
        session.domain, workflow_id=workflow_id, run_id=info.workflow_execution.run_id
    )
    troubles = [] if info.close_status else session.call(methods.ATTENTION, ask).troubles
    if print_json:
        records = [attention.record(session, trouble) for trouble in troubles]
        output.json_lines([output.builtins(found) | {"troubles": records}])
        return
    output.facts([*_facts(found), *(_outcome(session, info) if info.close_status else ())])
    if troubles := [trouble for trouble in troubles if trouble.kind != "paused"]:
        output.heading("Needs attention")
        for trouble in troubles:
            attention.explain(session, trouble, in_full=["latest"])
    _values("Memo", info.memo.fields)
    _values("Search attributes", info.search_attributes.indexed_fields)
    pending_activities(found)
    if found.pending_children:
        output.say()
        rows = (
            (c.workflow_execution.workflow_id, c.workflow_type_name, c.workflow_execution.run_id)
            for c in found.pending_children
        )
        output.table(["Pending child", "Type", "Run"], rows)


describe_id = runs.positional("describeid/descid", describe)


@click.command("diagnose/diag")
@runs.options
@output.json_option
@click.pass_obj
def diagnose(session: Session, workflow_id: str, run_id: str, print_json: bool) -> None:
    """List the timeouts and failures in a run's history, with their likely causes."""
    import json

    from tenuto.views import failures
    from tenuto.wire import methods, pb

    request = pb.DiagnoseWorkflowExecutionRequest(
        identity=session.identity, **session.run(workflow_id, run_id)
    )
    kept = session.call(methods.DIAGNOSE, request)
    question = pb.QueryWorkflowRequest(
        domain=kept.domain,
        workflow_execution=kept.diagnostic_workflow_execution,
        query={"query_type": "query-diagnostics-report"},
    )
    report = json.loads(session.call(methods.QUERY, question).query_result.data)
    if print_json:
        output.json_lines([report])
        return
    rows = []
    for section in filter(None, report["DiagnosticsResult"].values()):
        causes = {cause["IssueID"]: cause["RootCauseType"] for cause in section["RootCause"]}
        for issue in section["Issues"]:
            facts = issue["Metadata"]
            reason = failures.read(issue["Reason"], facts.get("Details", "").encode()).line()
            cause = causes.get(issue["IssueID"], "")
            rows.append((str(facts["EventID"]), issue["InvariantType"], reason, cause))
    rows.sort(key=lambda row: int(row[0]))
    empty = "Its history has no timeout or failure."
    output.table(["Event", "What", "Reason", "Likely cause"], rows, empty=empty)
