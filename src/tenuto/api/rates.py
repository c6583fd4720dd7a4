"""Limits on the rate of calls: of a node, of a domain on it, and of a domain on all nodes.

Answers to tasks are never refused, nor are calls that stop work.
"""

from operator import attrgetter
from typing import Any

from tenuto.api.call import Call
from tenuto.api.routes import ROUTES, Route
from tenuto.core import builtin
from tenuto.engine.task_list import Rate
from tenuto.wire.errors import NotFound, ServiceBusy

_POLLS = {"PollForDecisionTask", "PollForActivityTask", "PollDecisions", "PollActivities"}


def _kind(route: Route) -> str | None:
    name = route.method.path.rpartition("/")[2]
    if name in _POLLS:
        return "polls"
    if name.endswith("WorkflowExecutions"):
        return "searches"
    return "calls" if route.is_new_work else None


_KINDS = {path: kind for path, route in ROUTES.items() if (kind := _kind(route))}
_LIMITS = {k: attrgetter(f"node_{k}", f"domain_{k}", f"cluster_{k}") for k in _KINDS.values()}


def admit(route: Route, call: Call, request: Any) -> None:
    """Raises `ServiceBusy`. The node that a client called has already counted a forwarded call."""
    kind, engine = _KINDS.get(route.method.path), call.engine
    if kind is None or route.locate is None or call.caller.is_peer:
        return
    try:
        route.locate(call, request)
    except NotFound:
        return
    if call.domain.name in builtin.IDS:
        return
    of_node, _, _ = _LIMITS[kind](engine.domains.tuning.of())
    _, of_domain, of_cluster = _LIMITS[kind](call.limits)
    if of_cluster:
        share = max(of_cluster / (1 + len(engine.peers.others) if engine.peers else 1), 1)
        of_domain = share if of_domain is None else min(share, of_domain)
    now, passed = engine.env.clock.now(), []
    for scope, limit in ((call.domain.id, of_domain), ("", of_node)):
        if limit is None:
            continue
        rate = engine.rates.get((scope, kind)) or engine.rates.setdefault((scope, kind), Rate())
        rate.per_second = limit
        if rate.wait(now):
            who = f"The domain {call.domain.name}" if scope else "This node"
            raise ServiceBusy(f"{who} is limited to {limit:g} {kind} a second. Try again shortly.")
        passed.append(rate)
    for rate in passed:
        rate.spend()
