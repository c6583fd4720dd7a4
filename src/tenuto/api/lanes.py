"""Sets and shows lanes, and tells the calls on a run about its place in one."""

import asyncio
import functools

from tenuto.api.call import Call
from tenuto.api.domains import revise
from tenuto.cluster import calls
from tenuto.core import berths, checks, domains, lanes
from tenuto.core.run import Run
from tenuto.core.state import Standing
from tenuto.core.workflow import Turn
from tenuto.engine.runs import Target
from tenuto.env import MILLISECOND, SECOND
from tenuto.wire.errors import BadRequest, NotFound, Unavailable, not_active
from tenuto.wire.lanes import KEY, PREFIX, TYPE, AskLanes, LaneInfo, SetLane, parse
from tenuto.wire.messages import Empty

_MARGIN = 100 * MILLISECOND
_VERDICT = 2 * SECOND  # It takes milliseconds, unless the policy has changed meanwhile.


def _target(call: Call, name: str) -> Target:
    if not name.startswith((TYPE, KEY)):
        raise BadRequest(f"A lane's name begins with {TYPE} or {KEY}, and {name[:100]!r} does not.")
    checks.name(name.partition(":")[2], "lane's workflow type or key")
    return Target(call.domain, PREFIX + name)


async def set_policy(call: Call, request: SetLane) -> Empty:
    engine, target = call.engine, _target(call, request.name)
    policy = parse(request.policy, is_keyed=request.name.startswith(KEY))
    if policy.key and call.domain.is_replicated and not call.domain.versions:
        raise not_active(call.domain.name, engine.group.here, call.domain.sites[""].cluster)
    if not policy.key:
        await engine.afar.update(target, lanes.expect_change)
        kind = request.name.removeprefix(TYPE)
        await revise(call, call.domain.name, lambda old: domains.with_lane(old, kind, policy))
    await engine.afar.update(target, lanes.changed, policy)
    return Empty()


async def describe(call: Call, request: AskLanes) -> LaneInfo:
    found = await call.engine.afar.update(
        _target(call, request.name), lanes.describe, request.count
    )
    if found is None:
        raise NotFound(f"The lane {request.name!r} has no policy and no runs.")
    return found


async def list_all(call: Call, request: AskLanes) -> list[LaneInfo]:
    """In order of name. An empty page is the last."""
    after, afar, found = request.name, call.engine.afar, list[LaneInfo]()
    while not found:
        ids = await call.engine.store.workflow_ids(
            call.domain.id, PREFIX + after, PREFIX + "~", request.count
        )
        names = {each.removeprefix(PREFIX) for each in ids}
        names |= {TYPE + kind for kind in call.domain.lanes if TYPE + kind > after}
        if not (page := sorted(names)[: request.count]):
            break
        infos = (afar.update(_target(call, name), lanes.describe, 0) for name in page)
        after, found = page[-1], list(filter(None, await asyncio.gather(*infos)))
    return found


def _standing(run: Run) -> Standing:
    berth = berths.wanted(run) if run.open else None
    return berth.standing if berth else Standing.HELD


async def placed(call: Call, workflow_id: str, run_id: str) -> None:
    """Wait until a new run's lanes have committed its place, so that later starts come after it."""
    run = calls.Address(call.domain.id, workflow_id, run_id)
    here = functools.partial(await_place, call, run)
    await call.at_owner(workflow_id, here, calls.PLACED, run)


async def await_place(call: Call, address: calls.Address, timeout: int) -> None:
    runs, run_id = call.engine.runs, address.run_id
    target = Target(call.domain, address.workflow_id, run_id, is_fenced=True)
    began = call.engine.env.clock.now()
    patience = {
        Standing.ASKING: timeout - _MARGIN,
        Standing.UNDECIDED: min(_VERDICT, timeout - _MARGIN),
    }
    while (
        standing := await runs.update(target, lambda turn: _standing(turn.run(run_id)))
    ) in patience:
        left = began + patience[standing] - call.engine.env.clock.now()
        if left <= 0 or call.engine.parking.closed:
            if standing == Standing.ASKING:
                raise Unavailable(
                    "The run has started, but has no place in its lane yet. Ask again."
                )
            return
        await runs.until(target, lambda run: _standing(run) not in patience, left)


def waits_in(turn: Turn, run_id: str) -> tuple[str, str] | None:
    """The name of the lane that a run waits for, and its berth."""
    run = turn.run(run_id)
    berth = berths.wanted(run) if run.open else None
    return (berth.lane, berth.id) if berth and berth.id else None


async def position(call: Call, name: str, berth: str) -> int:
    """From 1. A run that is just arriving or being admitted has none, and counts as first."""
    return await call.engine.afar.update(_target(call, name), lanes.position, berth) or 1
