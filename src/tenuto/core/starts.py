"""Starts a workflow id: plainly, with a signal, or over again. Each request starts one run."""

from tenuto.core import berths, checks, closing, cron, requests, runs
from tenuto.core.run import Run
from tenuto.core.runs import Started
from tenuto.core.tuning import Limits
from tenuto.core.workflow import Turn, signal_key, start_key
from tenuto.search.attributes import Kinds
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest, WorkflowExists
from tenuto.wire.values import FOREVER, duration, instant, optional, recast, span

SCHEDULE_PREFIX = "cadence-scheduler:"


def check(request: pb.StartWorkflowExecutionRequest, kinds: Kinds, tuned: Limits) -> None:
    checks.workflow_id(request.workflow_id)
    checks.name(request.workflow_type.name, "workflow type")
    checks.task_list(request.task_list.name)
    checks.length(request.request_id, "request id")
    checks.length(request.identity, "identity")
    if span(request.execution_start_to_close_timeout) <= 0:
        raise BadRequest("The execution timeout must be set, and above 0.")
    if span(request.task_start_to_close_timeout) <= 0:
        raise BadRequest("The decision task timeout must be set, and above 0.")
    if span(request.delay_start) < 0 or span(request.jitter_start) < 0:
        raise BadRequest("The start's delay and jitter must not be negative.")
    checks.enum(request.workflow_id_reuse_policy, pb.WorkflowIdReusePolicy, "id reuse policy")
    checks.new_run(request, kinds, tuned)


def start(turn: Turn, request: pb.StartWorkflowExecutionRequest) -> str:
    """Returns the run's id."""
    if earlier := _earlier_start(turn, request.request_id):
        return earlier
    jitter = span(request.jitter_start)
    if jitter and request.cron_schedule:
        schedule = cron.parse(request.cron_schedule)
        first = schedule.after(turn.now) or turn.now
        if jitter > (schedule.after(first) or FOREVER + first) - first:
            raise BadRequest("The jitter is longer than the interval of the cron schedule.")
    run = create(turn, request, runs.describe_start(request))
    runs.begin(turn, run)
    return run.run_id


def signal_with_start(turn: Turn, request: pb.SignalWithStartWorkflowExecutionRequest) -> str:
    spec = request.start_request
    if earlier := turn.workflow.seen(signal_key(spec.request_id)):
        return earlier
    run = turn.find()
    replace = spec.workflow_id_reuse_policy == pb.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING
    if run is None or not run.open or replace:
        checks.name(spec.request_id, "request id")
        run = create(turn, spec, runs.describe_start(spec))
    signaled = pb.WorkflowExecutionSignaledEventAttributes(
        signal_name=request.signal_name,
        input=optional(request, "signal_input"),
        identity=spec.identity,
        request_id=spec.request_id,
    )
    requests.signal(turn, run.run_id, signaled)
    runs.begin(turn, run)
    return run.run_id


def restart(turn: Turn, started: Started, jitter: int, identity: str) -> str:
    """Start afresh from a run's started event, and terminate the run that is open."""
    request = recast(
        started,
        pb.StartWorkflowExecutionRequest,
        identity=identity,
        request_id=turn.env.new_id(),
        jitter_start=duration(jitter),
        workflow_id_reuse_policy=pb.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING,
    )
    return start(turn, request)


def _earlier_start(turn: Turn, request_id: str) -> str | None:
    current = turn.find()
    if current and current.facts.request_id == request_id:
        return current.run_id
    return turn.workflow.seen(start_key(request_id))


def create(
    turn: Turn,
    request: pb.StartWorkflowExecutionRequest,
    started: Started,
    *,
    is_own: bool = False,
    run_id: str = "",
) -> Run:
    """Create a run if the id's reuse policy allows it. Its first decision is not scheduled."""
    if not turn.domain.takes_starts:
        raise BadRequest(f"The domain {turn.domain.name} is deprecated, and starts no workflows.")
    if turn.workflow.workflow_id.startswith(SCHEDULE_PREFIX) and not is_own:
        raise BadRequest(f"Workflow ids that start with {SCHEDULE_PREFIX} are for schedules.")
    is_again, run_id, attribute = bool(run_id), run_id or turn.env.new_id(), ""
    if len(turn.domain.sites) > 1:
        attribute = turn.domain.attribute_in(request.active_cluster_selection_policy)
    if current := turn.find():
        current.check_arrived()
        _make_way(turn, current, request.workflow_id_reuse_policy, run_id)
    jitter = span(request.jitter_start)
    run = runs.create(
        turn, run_id, started, _first_backoff(turn, request, jitter), jitter, is_again=is_again
    )
    turn.workflow.remember(start_key(request.request_id), run)
    run.live.attribute = turn.workflow.record.attribute = attribute
    if (turn.domain.lanes or started.HasField("header")) and not is_own:
        run.live.berths = berths.needed(
            turn, run.facts.workflow_type, berths.key_in(started.header)
        )
    return run


def create_own(turn: Turn, kind: str, memo: pb.Memo | None = None) -> Run:
    """A run that the server keeps for itself, and that no worker sees."""
    request = pb.StartWorkflowExecutionRequest(
        workflow_type=pb.WorkflowType(name=kind),
        task_list=pb.TaskList(name=kind),
        execution_start_to_close_timeout=duration(FOREVER),
        request_id=turn.env.new_id(),
        workflow_id_reuse_policy=pb.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING,
        memo=memo,
    )
    run = create(turn, request, runs.describe_start(request), is_own=True)
    run.live.held = True
    return run


def _make_way(turn: Turn, current: Run, policy: int, run_id: str) -> None:
    if policy == pb.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING:
        if current.open:
            details = pb.Payload(data=f"New runID: {run_id}".encode())
            closing.terminate(turn, current, "TerminateIfRunning Policy", details)
        return
    if current.open:
        why = "is already running"
    elif policy == pb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE:
        why = "has already run, and its id reuse policy rejects duplicates"
    elif (
        policy != pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
        and current.facts.status == pb.WORKFLOW_EXECUTION_CLOSE_STATUS_COMPLETED
    ):
        why = "has already completed, and its id reuse policy allows only a failed one to run again"
    else:
        return
    raise WorkflowExists(
        f"Workflow {turn.workflow.workflow_id!r} {why}. Its run is {current.run_id}.",
        pb.WorkflowExecutionAlreadyStartedError(
            start_request_id=current.facts.request_id, run_id=current.run_id
        ),
    )


def _first_backoff(turn: Turn, request: pb.StartWorkflowExecutionRequest, jitter: int) -> int:
    if request.HasField("first_run_at") and instant(request.first_run_at) > turn.now:
        return min(instant(request.first_run_at) - turn.now, FOREVER)
    at = turn.now + span(request.delay_start)
    if request.cron_schedule:
        at = cron.parse(request.cron_schedule).after(at) or at
    return at - turn.now + runs.draw_jitter(turn, jitter)
