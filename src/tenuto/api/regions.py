"""A call on a replicated domain is served by the cluster that is active for its workflow id.

Any other serves what only reads, from its replica. For the rest it raises `DomainNotActive`, and
the node that the caller reached passes the call on, if its policy says so.
"""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from tenuto.api.call import Call, subject_of, workflow_id_of
from tenuto.api.routes import Need, Route
from tenuto.core import checks, standby
from tenuto.core.placement import Site
from tenuto.engine.matching import queue_name
from tenuto.engine.runs import Target
from tenuto.env import SECOND
from tenuto.wire import pb
from tenuto.wire.errors import (
    ApiError,
    DomainNotActive,
    NotFound,
    Unavailable,
    Unreachable,
    not_active,
)

_MARGIN = SECOND // 10
_DISAGREEING = 2 * SECOND  # How long two clusters may each name the other.
_PAUSE = SECOND // 50
_NEED_IDS = (pb.SignalWorkflowExecutionRequest, pb.RequestCancelWorkflowExecutionRequest)


async def serve(route: Route, call: Call, request: Any) -> Any:
    domain, group = call.domain, call.engine.group
    is_away = all(site.cluster != group.here for site in domain.sites.values())
    call.caller.can_move |= getattr(request, "can_move", False)
    wants_active = group.forwarding == "everything" or getattr(request, "can_move", False)
    is_foreign = group.here not in domain.clusters
    if is_away and (wants_active or is_foreign) and route.need is not Need.PRIMARY:
        raise _elsewhere(call, domain.sites[""])
    if len(domain.sites) > 1:
        await _look_for(call, request)
    if route.need is Need.ACTIVE or _is_strong(request):
        await _await_activity(call, request)
        await _prepare(route, call, request)
    elif type(request) is pb.QueryWorkflowRequest and group.forwarding != "nothing":
        await _check_workers(call, request)
    site = await _site(call, request)
    try:
        return await route.handler(call, request)
    except NotFound as error:
        if type(error) is not NotFound or site.is_here:
            raise
        if site.cluster != group.here:
            error.detail = pb.EntityNotExistsError(  # It may be on its way, so Go asks again.
                current_cluster=group.here, active_cluster=site.cluster
            )
            raise
    await _await_activity(call, request)  # The cluster that hands over may still have it.
    return await route.handler(call, request)


async def _look_for(call: Call, request: Any) -> None:
    """Only a run itself says where it is active. A start has that in its request."""
    subject = call.token if hasattr(call, "token") else subject_of(request)
    is_start = isinstance(subject, pb.StartWorkflowExecutionRequest)
    if not is_start and (workflow_id := getattr(subject, "workflow_id", "")):
        checks.workflow_id(workflow_id)
        checks.length(run_id := getattr(subject, "run_id", "").lower(), "run id")
        with contextlib.suppress(Unreachable):
            await call.replicator.look_for(call.domain, workflow_id, run_id)


def _is_strong(request: Any) -> bool:
    return getattr(request, "query_consistency_level", 0) == pb.QUERY_CONSISTENCY_LEVEL_STRONG


def _elsewhere(call: Call, site: Site) -> DomainNotActive:
    error = not_active(call.domain.name, call.engine.group.here, site.cluster)
    if len(sites := call.domain.sites) > 1:
        error.detail.active_clusters.extend(sorted({each.cluster for each in sites.values()}))
    return error


async def _site(call: Call, request: Any) -> Site:
    engine, workflow_id, subject = call.engine, workflow_id_of(call, request), subject_of(request)
    entry = await engine.commits.cache.load((call.domain.id, workflow_id)) if workflow_id else None
    domain = call.domain = engine.domains.by_id[call.domain.id]
    if entry is None:
        return next((site for site in domain.sites.values() if site.is_here), domain.sites[""])
    if isinstance(subject, pb.StartWorkflowExecutionRequest):
        return standby.site(
            domain, entry, domain.attribute_in(subject.active_cluster_selection_policy)
        )
    return standby.site(domain, entry)


async def _await_activity(call: Call, request: Any) -> None:
    """The cluster that is taking over holds calls until it has, so that nobody sees an error."""
    engine, began = call.engine, call.engine.env.clock.now()
    while not (site := await _site(call, request)).is_here:
        left = began + call.timeout - _MARGIN - engine.env.clock.now()
        if site.cluster != engine.group.here:
            is_beat = type(request) is pb.RecordActivityTaskHeartbeatRequest
            if is_beat and await call.strands_session(call.token):
                raise NotFound("The session has ended, since its domain has failed over.")
            raise _elsewhere(call, site)
        if not 0 < left <= call.timeout or engine.parking.closed:
            raise Unavailable(str(_elsewhere(call, site)))
        await call.replicator.until_changed(left)
    call.timeout -= max(engine.env.clock.now() - began, 0)


async def _prepare(route: Route, call: Call, request: Any) -> None:
    named = getattr(getattr(request, "request", request), "start_request", request)
    if (isinstance(request, _NEED_IDS) or named is not request) and not named.request_id:
        named.request_id = call.engine.env.new_id()  # By which it is known on a losing branch.
    # Its sender may have put them in another cluster.
    sources = [name for name in call.domain.clusters if name != call.engine.group.here]
    data = route.method.request.encode(request)
    await call.replicator.receiver.fetcher.blobs(call.domain.id, sources, [data])


async def _check_workers(call: Call, request: pb.QueryWorkflowRequest) -> None:
    """A replica answers an eventual query if it has a worker."""
    if (site := await _site(call, request)).cluster != call.engine.group.here:
        target: Target = call.run(request.workflow_execution)
        run = await call.engine.runs.update(target, lambda turn: turn.find(target.run_id))
        queue = queue_name(call.domain.id, "decision", run.facts.task_list if run else "")
        if not (run and run.facts.previous_started_id) or call.engine.matching.is_deserted(queue):
            raise _elsewhere(call, site)


def destination(route: Route, call: Call, request: Any, error: ApiError) -> str:
    """The cluster that a refused call is to be sent on to, if any."""
    caller, group = call.caller, call.engine.group
    if caller.is_peer or caller.is_forwarded or getattr(request, "can_move", False):
        return ""
    if group.forwarding == "nothing" and route.need is not Need.PRIMARY:
        return ""
    cluster: str = getattr(error.detail, "active_cluster", "")
    return "" if cluster == group.here else cluster


async def forward(
    route: Route,
    call: Call,
    request: Any,
    error: ApiError,
    here: Callable[[], Awaitable[Any]],
) -> Any:
    """While news of a failover spreads, the other cluster may name this one. Then try again."""
    env, began, timeout = call.engine.env, call.engine.env.clock.now(), call.timeout
    while cluster := destination(route, call, request, error):
        try:
            remotes = call.replicator.remotes
            return await remotes.call(cluster, route.method, request, call.timeout, call.caller)
        except Unreachable as why:
            raise Unavailable(_out_of_reach(route, cluster, why)) from None
        except DomainNotActive:
            waited = env.clock.now() - began
            if not 0 <= waited < min(_DISAGREEING, timeout - _MARGIN):
                raise Unavailable(f"The domain is failing over. {error}") from None
        await env.sleep(_PAUSE + waited // 4)
        call.timeout = timeout - waited
        try:
            return await here()
        except (DomainNotActive, NotFound) as again:
            error = again
    if isinstance(error, DomainNotActive) and error.detail.active_cluster == call.engine.group.here:
        raise Unavailable(str(error))  # A handover to this cluster began while it served the call.
    raise error


def _out_of_reach(route: Route, cluster: str, why: ApiError) -> str:
    if route.need is Need.PRIMARY:
        return f"Only the primary cluster, {cluster}, changes a global domain's settings. {why}"
    return (
        f"The domain is active in {cluster}. If that is lost, run `tenuto domain failover`. {why}"
    )
