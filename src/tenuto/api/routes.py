"""The route table: for each call, who may make it, how its domain is found and what serves it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from tenuto.api import (
    activities,
    archives,
    attention,
    blobs,
    cluster,
    decisions,
    domains,
    imports,
    lanes,
    leases,
    peers,
    polls,
    queries,
    repairs,
    replication,
    scans,
    schedules,
    search,
    task_lists,
    updates,
    workflows,
)
from tenuto.api.access import (
    ADMIN,
    FAIL_OVER,
    OPEN,
    PEER,
    PROCESS,
    PROCESS_TASKS,
    READ,
    READ_FAILOVERS,
    READ_RUN,
    SEE,
    SEE_DESCRIBED,
    SEE_NAMED,
    SIGNED_IN,
    START,
    STEER,
    WRITE,
    Locator,
    Rule,
)
from tenuto.api.call import Call
from tenuto.cluster import calls
from tenuto.core import schedules as rules
from tenuto.core import tokens
from tenuto.replication import calls as abroad
from tenuto.wire import admin, methods, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.methods import Method

Handler = Callable[[Call, Any], Awaitable[Any]]


class Need(Enum):
    """Which cluster serves a call on a replicated domain."""

    ANY = auto()
    ACTIVE = auto()
    PRIMARY = auto()


@dataclass(frozen=True, slots=True)
class Route:
    method: Method[Any, Any]
    rule: Rule
    locate: Locator | None
    handler: Handler
    parks: bool = False
    is_new_work: bool = False  # It waits at the gate, behind the work that is under way.
    need: Need = Need.ANY
    waits_for_import: bool = False  # It is refused while its domain is shut.


def _domain(call: Call, request: Any) -> None:
    call.domain = call.engine.domains.named(request.domain)


def _start_request(call: Call, request: Any) -> None:
    _domain(call, request.start_request)


def _fetch(call: Call, request: calls.Fetch) -> None:
    _domain(call, request.poll)


def _wrapped(locate: Locator) -> Locator:
    return lambda call, outer: locate(call, outer.request)


def _bare_token(call: Call, token: bytes) -> None:
    if not token:
        raise BadRequest("The task token is not set.")
    is_foreign = tokens.is_from_cadence(token)
    call.token = tokens.of_cadence(token) if is_foreign else tokens.TASK.decode(token, "task token")
    call.domain = call.engine.domains.with_id(call.token.domain_id)
    if is_foreign:
        call.token.version = call.domain.version


def _token(call: Call, request: Any) -> None:
    _bare_token(call, request.task_token)


def _cadence(
    name: str, rule: Rule, locate: Locator | None, handler: Handler, parks: bool = False
) -> Route:
    method = methods.cadence(getattr(pb, f"{name}Request"), getattr(pb, f"{name}Response"))
    return Route(method, rule, locate, handler, parks)


def _reports(name: str, report: activities.Report) -> list[Route]:
    return [
        _cadence(
            name, PROCESS, _token, activities.by_token(report, getattr(pb, f"{name}Response"))
        ),
        _cadence(
            f"{name}ByID",
            PROCESS,
            _domain,
            activities.by_id(report, getattr(pb, f"{name}ByIDResponse")),
        ),
    ]


def _list(name: str, query_of: Any) -> Route:
    return _cadence(
        name, READ, _domain, search.lister(query_of, getattr(pb, f"{name}Response")), True
    )


def _schedule(name: str, transition: Any) -> Route:
    return _cadence(
        name, WRITE, _domain, schedules.changer(transition, getattr(pb, f"{name}Response"))
    )


_ROUTES = [
    _cadence("RegisterDomain", ADMIN, None, domains.register),
    _cadence("DescribeDomain", SEE_DESCRIBED, None, domains.describe),
    _cadence("ListDomains", SIGNED_IN, None, domains.list_all),
    _cadence("UpdateDomain", ADMIN, None, domains.update),
    _cadence("DeprecateDomain", ADMIN, None, domains.deprecate),
    _cadence("DeleteDomain", ADMIN, None, domains.delete),
    _cadence("FailoverDomain", FAIL_OVER, None, domains.failover),
    _cadence("ListFailoverHistory", READ_FAILOVERS, None, domains.failover_history),
    _cadence("Health", OPEN, None, cluster.health),
    _cadence("GetClusterInfo", SIGNED_IN, None, cluster.info),
    _cadence("StartWorkflowExecution", START, _domain, workflows.start),
    _cadence(
        "SignalWithStartWorkflowExecution", WRITE, _start_request, workflows.signal_with_start
    ),
    _cadence("StartWorkflowExecutionAsync", WRITE, _wrapped(_domain), workflows.start_async),
    _cadence(
        "SignalWithStartWorkflowExecutionAsync",
        WRITE,
        _wrapped(_start_request),
        workflows.signal_with_start_async,
    ),
    _cadence("SignalWorkflowExecution", STEER, _domain, workflows.signal),
    _cadence("RequestCancelWorkflowExecution", STEER, _domain, workflows.cancel),
    _cadence("TerminateWorkflowExecution", STEER, _domain, workflows.terminate),
    _cadence("RestartWorkflowExecution", WRITE, _domain, workflows.restart),
    _cadence("DescribeWorkflowExecution", READ_RUN, _domain, archives.describe),
    _cadence("GetWorkflowExecutionHistory", SEE, _domain, archives.get_history, parks=True),
    _cadence("QueryWorkflow", READ_RUN, _domain, queries.query, parks=True),
    _cadence("RespondQueryTaskCompleted", PROCESS, _token, queries.answered),
    _cadence("DescribeTaskList", READ, _domain, task_lists.describe),
    _cadence("GetTaskListsByDomain", READ, _domain, task_lists.by_domain),
    _cadence("ListTaskListPartitions", READ, _domain, task_lists.partitions),
    _cadence("ResetWorkflowExecution", WRITE, _domain, repairs.reset),
    _cadence("RefreshWorkflowTasks", WRITE, _domain, repairs.refresh),
    _cadence("DiagnoseWorkflowExecution", READ, _domain, repairs.diagnose),
    _list("ListWorkflowExecutions", search.by_query),
    _list("ScanWorkflowExecutions", search.unordered),
    _list("ListOpenWorkflowExecutions", search.open_runs),
    _list("ListClosedWorkflowExecutions", search.closed_runs),
    _cadence("ListArchivedWorkflowExecutions", READ, _domain, archives.list_runs, parks=True),
    _cadence("CountWorkflowExecutions", READ, _domain, search.count, parks=True),
    _cadence("GetSearchAttributes", SIGNED_IN, None, search.known_attributes),
    _cadence("CreateSchedule", WRITE, _domain, schedules.create),
    _cadence("DescribeSchedule", READ, _domain, schedules.describe),
    _cadence("ListSchedules", READ, _domain, schedules.list_all),
    _cadence("DeleteSchedule", WRITE, _domain, schedules.delete),
    _schedule("UpdateSchedule", rules.update),
    _schedule("PauseSchedule", rules.pause),
    _schedule("UnpauseSchedule", rules.unpause),
    _schedule("BackfillSchedule", rules.backfill),
    _cadence("PollForDecisionTask", PROCESS, _domain, polls.cadence_decision, parks=True),
    _cadence("PollForActivityTask", PROCESS, _domain, polls.cadence_activity, parks=True),
    _cadence("RespondDecisionTaskCompleted", PROCESS, _token, decisions.completed),
    _cadence("RespondDecisionTaskFailed", PROCESS, _token, decisions.failed),
    _cadence("ResetStickyTaskList", PROCESS, _domain, decisions.reset_sticky),
    *_reports("RespondActivityTaskCompleted", activities.completed),
    *_reports("RespondActivityTaskFailed", activities.failed),
    *_reports("RespondActivityTaskCanceled", activities.canceled),
    *_reports("RecordActivityTaskHeartbeat", activities.heartbeat),
    Route(admin.ADD_SEARCH_ATTRIBUTE, ADMIN, None, search.add_attributes),
    Route(admin.DESCRIBE_CLUSTER, SIGNED_IN, None, cluster.describe),
    Route(methods.NODES, ADMIN, None, cluster.nodes),
    Route(methods.REPLICATION, ADMIN, None, replication.status),
    Route(methods.WHERE, SEE_NAMED, None, replication.where),
    Route(methods.DEAD_LETTERS, ADMIN, None, replication.read_dead_letters),
    Route(methods.SETTLE_DEAD_LETTER, ADMIN, None, replication.settle_dead_letter),
    Route(methods.SET_LANE, WRITE, _domain, lanes.set_policy),
    Route(methods.DESCRIBE_LANE, READ, _domain, lanes.describe),
    Route(methods.LIST_LANES, READ, _domain, lanes.list_all),
    Route(methods.PREVIEW_RESET, READ, _domain, repairs.preview_reset),
    Route(methods.PAUSE, WRITE, _domain, attention.pause),
    Route(methods.ATTENTION, READ, _domain, attention.find),
    Route(methods.SCAN_PAGE, ADMIN, None, scans.page),
    Route(methods.EXAMINE, ADMIN, None, scans.examine),
    Route(methods.IMPORT_DOMAIN, ADMIN, None, imports.domain),
    Route(methods.IMPORT_RUN, ADMIN, _domain, imports.take),
    Route(methods.IMPORTED_RUN, ADMIN, _domain, imports.settle),
    Route(methods.EXECUTE, WRITE, _domain, workflows.execute, parks=True),
    Route(methods.POLL_DECISIONS, PROCESS, _domain, polls.decisions, parks=True),
    Route(methods.POLL_ACTIVITIES, PROCESS, _domain, polls.activities, parks=True),
    Route(methods.STOP_POLLING, PROCESS, _domain, polls.stop),
    Route(methods.DECIDE, PROCESS, _token, decisions.decide),
    Route(methods.CHECKPOINT, PROCESS, _token, decisions.checkpoint),
    Route(methods.HOLD_DECISION, PROCESS, _bare_token, decisions.hold, parks=True),
    Route(methods.RENEW, PROCESS_TASKS, None, leases.renew),
    Route(methods.HAND_BACK, PROCESS_TASKS, None, leases.hand_back),
    Route(methods.DECLINE, PROCESS_TASKS, None, leases.decline),
    Route(methods.DETACH, PROCESS_TASKS, None, leases.detach),
    Route(methods.UPDATE, WRITE, _domain, updates.update, parks=True),
    Route(methods.RENEW_BLOB, PROCESS, _domain, blobs.renew),
    Route(methods.PUT_BLOB, PROCESS, _domain, blobs.put),
    Route(methods.SEAL_BLOB, PROCESS, _domain, blobs.seal),
    Route(methods.GET_BLOB, SEE, _domain, archives.get_blob),
    Route(methods.RESUME, PROCESS_TASKS, None, leases.resume),
]

_NEW_WORK = {
    *("StartWorkflowExecution", "StartWorkflowExecutionAsync", "Execute"),
    *("SignalWithStartWorkflowExecution", "SignalWithStartWorkflowExecutionAsync"),
    *("SignalWorkflowExecution", "QueryWorkflow", "Update"),
    *("RestartWorkflowExecution", "ResetWorkflowExecution", "PreviewReset"),
    *("DescribeWorkflowExecution", "DiagnoseWorkflowExecution", "Attention"),
    *("ListWorkflowExecutions", "ScanWorkflowExecutions", "CountWorkflowExecutions"),
    *("ListOpenWorkflowExecutions", "ListClosedWorkflowExecutions"),
    *("ListArchivedWorkflowExecutions", "ImportRun"),
}
_OF_IMPORTS = {"ImportRun", "ImportedRun", "CreateSchedule", "UpdateSchedule", "DeleteSchedule"}
_OF_LANES = {"DescribeLane", "ListLanes"}

_PRIMARY = {"RegisterDomain", "UpdateDomain", "DeprecateDomain", "DeleteDomain", "SetLane"}
_ON_REPLICAS = {
    *("DescribeWorkflowExecution", "GetWorkflowExecutionHistory", "DiagnoseWorkflowExecution"),
    *("QueryWorkflow", "RespondQueryTaskCompleted", "PreviewReset", "Attention"),
    *("ListWorkflowExecutions", "ScanWorkflowExecutions", "CountWorkflowExecutions"),
    *("ListOpenWorkflowExecutions", "ListClosedWorkflowExecutions"),
    *("ListArchivedWorkflowExecutions", "DescribeSchedule", "ListSchedules"),
    *("DescribeTaskList", "GetTaskListsByDomain", "ListTaskListPartitions"),
    *("PollForDecisionTask", "PollForActivityTask", "PollDecisions", "PollActivities"),
    *("StopPolling", "RenewBlob", "PutBlob", "SealBlob", "GetBlob"),
}


def _finished(route: Route) -> Route:
    name = route.method.path.rpartition("/")[2]
    need = Need.PRIMARY if name in _PRIMARY else Need.ANY if name in _ON_REPLICAS else Need.ACTIVE
    waits = need is Need.ACTIVE and route.locate is not None and name not in _OF_IMPORTS | _OF_LANES
    return replace(route, is_new_work=name in _NEW_WORK, need=need, waits_for_import=waits)


ROUTES = {route.method.path: _finished(route) for route in _ROUTES}

CLUSTER_ROUTES = ROUTES | {
    route.method.path: route
    for route in (
        Route(abroad.SHIP, PEER, None, replication.ship),
        Route(abroad.SURVEY, PEER, None, replication.survey),
        Route(abroad.HISTORY, PEER, None, replication.history),
        Route(abroad.BLOB, PEER, None, replication.blob),
        Route(abroad.DOMAINS, PEER, None, replication.domains),
        Route(abroad.GREET, PEER, None, replication.greet),
        Route(abroad.DELIVER, PEER, None, replication.deliver),
        Route(abroad.DRAIN, PEER, None, replication.drain),
        Route(abroad.FEEDS, PEER, None, replication.feeds),
    )
}

PEER_ROUTES = CLUSTER_ROUTES | {
    route.method.path: route
    for route in (
        Route(calls.PING, PEER, None, peers.ping),
        Route(calls.LOOK, PEER, None, peers.look),
        Route(calls.RELOAD_DOMAINS, PEER, None, peers.reload_domains),
        Route(calls.STEP, PEER, peers.locate, peers.step),
        Route(calls.DELIVER, PEER, peers.locate, peers.deliver),
        Route(calls.PLACED, PEER, peers.locate, peers.placed),
        Route(calls.REVOKE, PEER, None, peers.revoke),
        Route(calls.DISMISS, PEER, None, peers.dismiss),
        Route(calls.WATCH, PEER, None, peers.watch),
        Route(calls.BORROW, PEER, None, peers.borrow),
        Route(calls.HURRY, PEER, None, peers.hurry),
        Route(calls.ABANDON, PEER, None, peers.abandon),
        Route(abroad.DRAINED, PEER, None, replication.drained),
        Route(abroad.SWEPT, PEER, None, replication.swept),
        Route(abroad.OWN_FEEDS, PEER, None, replication.own_feeds),
        Route(calls.POLLED, PEER, None, peers.polled),
        Route(calls.FETCH_DECISIONS, PEER, _fetch, polls.fetch_decisions),
        Route(calls.FETCH_ACTIVITIES, PEER, _fetch, polls.fetch_activities),
    )
}
