"""The route table: for each call, how its domain is found and which handler serves it."""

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
from tenuto.api.call import Call
from tenuto.cluster import calls
from tenuto.core import schedules as rules
from tenuto.core import tokens
from tenuto.replication import calls as abroad
from tenuto.wire import admin, methods, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.methods import Method

Locator = Callable[[Call, Any], None]
Handler = Callable[[Call, Any], Awaitable[Any]]


class Need(Enum):
    """Which cluster serves a call on a replicated domain."""

    ANY = auto()
    ACTIVE = auto()
    PRIMARY = auto()


@dataclass(frozen=True, slots=True)
class Route:
    method: Method[Any, Any]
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


def _cadence(name: str, locate: Locator | None, handler: Handler, parks: bool = False) -> Route:
    method = methods.cadence(getattr(pb, f"{name}Request"), getattr(pb, f"{name}Response"))
    return Route(method, locate, handler, parks)


def _reports(name: str, report: activities.Report) -> list[Route]:
    return [
        _cadence(name, _token, activities.by_token(report, getattr(pb, f"{name}Response"))),
        _cadence(
            f"{name}ByID", _domain, activities.by_id(report, getattr(pb, f"{name}ByIDResponse"))
        ),
    ]


def _list(name: str, query_of: Any) -> Route:
    return _cadence(name, _domain, search.lister(query_of, getattr(pb, f"{name}Response")), True)


def _schedule(name: str, transition: Any) -> Route:
    return _cadence(name, _domain, schedules.changer(transition, getattr(pb, f"{name}Response")))


_ROUTES = [
    _cadence("RegisterDomain", None, domains.register),
    _cadence("DescribeDomain", None, domains.describe),
    _cadence("ListDomains", None, domains.list_all),
    _cadence("UpdateDomain", None, domains.update),
    _cadence("DeprecateDomain", None, domains.deprecate),
    _cadence("DeleteDomain", None, domains.delete),
    _cadence("FailoverDomain", None, domains.failover),
    _cadence("ListFailoverHistory", None, domains.failover_history),
    _cadence("Health", None, cluster.health),
    _cadence("GetClusterInfo", None, cluster.info),
    _cadence("StartWorkflowExecution", _domain, workflows.start),
    _cadence("SignalWithStartWorkflowExecution", _start_request, workflows.signal_with_start),
    _cadence("StartWorkflowExecutionAsync", _wrapped(_domain), workflows.start_async),
    _cadence(
        "SignalWithStartWorkflowExecutionAsync",
        _wrapped(_start_request),
        workflows.signal_with_start_async,
    ),
    _cadence("SignalWorkflowExecution", _domain, workflows.signal),
    _cadence("RequestCancelWorkflowExecution", _domain, workflows.cancel),
    _cadence("TerminateWorkflowExecution", _domain, workflows.terminate),
    _cadence("RestartWorkflowExecution", _domain, workflows.restart),
    _cadence("DescribeWorkflowExecution", _domain, archives.describe),
    _cadence("GetWorkflowExecutionHistory", _domain, archives.get_history, parks=True),
    _cadence("QueryWorkflow", _domain, queries.query, parks=True),
    _cadence("RespondQueryTaskCompleted", _token, queries.answered),
    _cadence("DescribeTaskList", _domain, task_lists.describe),
    _cadence("GetTaskListsByDomain", _domain, task_lists.by_domain),
    _cadence("ListTaskListPartitions", _domain, task_lists.partitions),
    _cadence("ResetWorkflowExecution", _domain, repairs.reset),
    _cadence("RefreshWorkflowTasks", _domain, repairs.refresh),
    _cadence("DiagnoseWorkflowExecution", _domain, repairs.diagnose),
    _list("ListWorkflowExecutions", search.by_query),
    _list("ScanWorkflowExecutions", search.unordered),
    _list("ListOpenWorkflowExecutions", search.open_runs),
    _list("ListClosedWorkflowExecutions", search.closed_runs),
    _cadence("ListArchivedWorkflowExecutions", _domain, archives.list_runs, parks=True),
    _cadence("CountWorkflowExecutions", _domain, search.count, parks=True),
    _cadence("GetSearchAttributes", None, search.known_attributes),
    _cadence("CreateSchedule", _domain, schedules.create),
    _cadence("DescribeSchedule", _domain, schedules.describe),
    _cadence("ListSchedules", _domain, schedules.list_all),
    _cadence("DeleteSchedule", _domain, schedules.delete),
    _schedule("UpdateSchedule", rules.update),
    _schedule("PauseSchedule", rules.pause),
    _schedule("UnpauseSchedule", rules.unpause),
    _schedule("BackfillSchedule", rules.backfill),
    _cadence("PollForDecisionTask", _domain, polls.cadence_decision, parks=True),
    _cadence("PollForActivityTask", _domain, polls.cadence_activity, parks=True),
    _cadence("RespondDecisionTaskCompleted", _token, decisions.completed),
    _cadence("RespondDecisionTaskFailed", _token, decisions.failed),
    _cadence("ResetStickyTaskList", _domain, decisions.reset_sticky),
    *_reports("RespondActivityTaskCompleted", activities.completed),
    *_reports("RespondActivityTaskFailed", activities.failed),
    *_reports("RespondActivityTaskCanceled", activities.canceled),
    *_reports("RecordActivityTaskHeartbeat", activities.heartbeat),
    Route(admin.ADD_SEARCH_ATTRIBUTE, None, search.add_attributes),
    Route(admin.DESCRIBE_CLUSTER, None, cluster.describe),
    Route(methods.NODES, None, cluster.nodes),
    Route(methods.REPLICATION, None, replication.status),
    Route(methods.WHERE, None, replication.where),
    Route(methods.DEAD_LETTERS, None, replication.read_dead_letters),
    Route(methods.SETTLE_DEAD_LETTER, None, replication.settle_dead_letter),
    Route(methods.SET_LANE, _domain, lanes.set_policy),
    Route(methods.DESCRIBE_LANE, _domain, lanes.describe),
    Route(methods.LIST_LANES, _domain, lanes.list_all),
    Route(methods.PREVIEW_RESET, _domain, repairs.preview_reset),
    Route(methods.PAUSE, _domain, attention.pause),
    Route(methods.ATTENTION, _domain, attention.find),
    Route(methods.SCAN_PAGE, None, scans.page),
    Route(methods.EXAMINE, None, scans.examine),
    Route(methods.IMPORT_DOMAIN, None, imports.domain),
    Route(methods.IMPORT_RUN, _domain, imports.take),
    Route(methods.IMPORTED_RUN, _domain, imports.settle),
    Route(methods.EXECUTE, _domain, workflows.execute, parks=True),
    Route(methods.POLL_DECISIONS, _domain, polls.decisions, parks=True),
    Route(methods.POLL_ACTIVITIES, _domain, polls.activities, parks=True),
    Route(methods.STOP_POLLING, _domain, polls.stop),
    Route(methods.DECIDE, _token, decisions.decide),
    Route(methods.HOLD_DECISION, _bare_token, decisions.hold, parks=True),
    Route(methods.RENEW, None, leases.renew),
    Route(methods.HAND_BACK, None, leases.hand_back),
    Route(methods.DECLINE, None, leases.decline),
    Route(methods.DETACH, None, leases.detach),
    Route(methods.UPDATE, _domain, updates.update, parks=True),
    Route(methods.RENEW_BLOB, _domain, blobs.renew),
    Route(methods.PUT_BLOB, _domain, blobs.put),
    Route(methods.SEAL_BLOB, _domain, blobs.seal),
    Route(methods.GET_BLOB, _domain, archives.get_blob),
    Route(methods.RESUME, None, leases.resume),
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
        Route(abroad.SHIP, None, replication.ship),
        Route(abroad.SURVEY, None, replication.survey),
        Route(abroad.HISTORY, None, replication.history),
        Route(abroad.BLOB, None, replication.blob),
        Route(abroad.DOMAINS, None, replication.domains),
        Route(abroad.GREET, None, replication.greet),
        Route(abroad.DELIVER, None, replication.deliver),
        Route(abroad.DRAIN, None, replication.drain),
        Route(abroad.FEEDS, None, replication.feeds),
    )
}

PEER_ROUTES = CLUSTER_ROUTES | {
    route.method.path: route
    for route in (
        Route(calls.PING, None, peers.ping),
        Route(calls.LOOK, None, peers.look),
        Route(calls.RELOAD_DOMAINS, None, peers.reload_domains),
        Route(calls.STEP, peers.locate, peers.step),
        Route(calls.DELIVER, peers.locate, peers.deliver),
        Route(calls.PLACED, peers.locate, peers.placed),
        Route(calls.REVOKE, None, peers.revoke),
        Route(calls.DISMISS, None, peers.dismiss),
        Route(calls.WATCH, None, peers.watch),
        Route(calls.BORROW, None, peers.borrow),
        Route(calls.HURRY, None, peers.hurry),
        Route(calls.ABANDON, None, peers.abandon),
        Route(abroad.DRAINED, None, replication.drained),
        Route(abroad.SWEPT, None, replication.swept),
        Route(abroad.OWN_FEEDS, None, replication.own_feeds),
        Route(calls.POLLED, None, peers.polled),
        Route(calls.FETCH_DECISIONS, _fetch, polls.fetch_decisions),
        Route(calls.FETCH_ACTIVITIES, _fetch, polls.fetch_activities),
    )
}
