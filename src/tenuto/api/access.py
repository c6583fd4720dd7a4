"""The rules in the route table's permission column, and the one check that applies them.

Each node that a call passes through makes this check, with the token of the call's first sender.
What a decision does in other domains is checked with the decision, in `core.batch`.
"""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from tenuto.api.call import Call, subject_of
from tenuto.core import builtin, diagnostics, tokens
from tenuto.core.domains import Domain
from tenuto.core.rights import WRITE_GROUPS, Level, Rights, listed
from tenuto.env import SECOND
from tenuto.wire import batches, pb
from tenuto.wire.errors import AccessDenied, BadToken, NotFound
from tenuto.wire.messages import Decline

Locator = Callable[[Call, Any], None]

_SHORTEST_WAIT = 2 * SECOND  # The nearest deadline that a poll may have.


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    level: Level | None = None
    """What the caller needs in each of the call's domains."""

    domains: Callable[[Call, Any], Iterable[Domain]] | None = None
    """By default the one that the route locates."""

    unless: Callable[[Call, Any, Rights], bool] | None = None
    """Lets a call through that lacks the level."""

    needs_token: bool = True


def _by_name(call: Call, name: str) -> list[Domain]:
    return [call.engine.domains.named(name)]


def _by_id(call: Call, domain_id: str) -> list[Domain]:
    return [call.engine.domains.with_id(domain_id)]


def _described(call: Call, request: pb.DescribeDomainRequest) -> list[Domain]:
    return _by_id(call, request.id) if request.id else _by_name(call, request.name)


def _of_tasks(call: Call, request: Any) -> Iterable[Domain]:
    raw = [request.token] if type(request) is Decline else request.tokens
    ids = dict.fromkeys(tokens.TASK.decode(each, "task token").domain_id for each in raw)
    return map(call.engine.domains.with_id, ids)


def _runs_jobs(call: Call, _: Any, rights: Rights) -> bool:
    is_batcher = call.domain.name == builtin.BATCHER
    return is_batcher and not rights.groups.isdisjoint(listed(call.domain.record, WRITE_GROUPS))


class _Job(msgspec.Struct, rename="pascal"):
    domain_name: str


def _starts_own_job(call: Call, request: pb.StartWorkflowExecutionRequest, rights: Rights) -> bool:
    is_job = request.workflow_type.name in (batches.TYPE, batches.OLD_TYPE)
    if not (is_job and _runs_jobs(call, request, rights)):
        return False
    try:
        name = msgspec.json.decode(request.input.data, type=_Job).domain_name
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        raise AccessDenied("A batch job must name its domain in plain JSON.") from None
    with contextlib.suppress(NotFound):
        if rights.may(Level.WRITE, call.engine.domains.named(name).groups):
            return True
    raise AccessDenied(rights.lack(Level.WRITE, name))


def _reads_own_diagnosis(call: Call, request: Any, rights: Rights) -> bool:
    domain_id = diagnostics.domain_of(subject_of(request).workflow_id)
    domain = call.engine.domains.by_id.get(domain_id)
    is_kept = call.domain.name == diagnostics.DOMAIN
    return is_kept and domain is not None and rights.may(Level.READ, domain.groups)


OPEN = Rule(needs_token=False)
PEER = Rule(needs_token=False)  # Only a link that has shown the cluster's secret has these routes.
SIGNED_IN = Rule()
ADMIN = Rule()
SEE, READ, PROCESS, WRITE = map(Rule, Level)
SEE_DESCRIBED = Rule(Level.SEE, _described)
SEE_NAMED = Rule(Level.SEE, _by_name)
READ_RUN = Rule(Level.READ, unless=_reads_own_diagnosis)
READ_FAILOVERS = Rule(Level.READ, lambda call, request: _by_id(call, request.filters.domain_id))
PROCESS_TASKS = Rule(Level.PROCESS, _of_tasks)
START = Rule(Level.WRITE, unless=_starts_own_job)
STEER = Rule(Level.WRITE, unless=_runs_jobs)
FAIL_OVER = Rule(Level.WRITE, lambda call, request: _by_name(call, request.domain_name))


def check(rule: Rule, locate: Locator | None, call: Call, request: Any, rights: Rights) -> None:
    """Raises `AccessDenied`."""
    if rights.is_admin or rule is SIGNED_IN:
        return
    if (level := rule.level) is None:
        raise AccessDenied("This needs an admin's token.")
    try:
        if rule.domains is not None:
            if all(rights.may(level, each.groups) for each in rule.domains(call, request)):
                return
        elif locate is not None:
            locate(call, request)
            if rights.may(level, call.domain.groups):
                return
            if rule.unless and rule.unless(call, request, rights):
                return
    except NotFound:
        pass
    raise AccessDenied(rights.lack(level, _name_in(request)))


def _name_in(request: Any) -> str:
    """Only what the caller said, so that a refusal tells it nothing."""
    for field in ("request", "start_request", "domain", "domain_name", "name"):
        request = getattr(request, field, request)
    return request if isinstance(request, str) else ""


def bound(call: Call, rights: Rights) -> None:
    """A call that may wait ends before its token does."""
    left = rights.expiry - call.engine.env.clock.now()
    if left < call.timeout:
        if left < _SHORTEST_WAIT:
            raise BadToken("The token is about to expire, and this call may have to wait.")
        call.timeout = left


def check_unexpired(call: Call, rights: Rights) -> None:
    if rights.expiry <= call.engine.env.clock.now():
        raise BadToken("The token expired while the call waited. It may have taken effect.")


def after_wait(call: Call, rights: Rights) -> None:
    """What the call has waited, for the gate or the store, comes off its further waits."""
    check_unexpired(call, rights)
    call.timeout = min(call.timeout, rights.expiry - call.engine.env.clock.now())
