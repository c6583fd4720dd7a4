"""Finds the runs that need attention, and pauses and resumes one.

Each kind has an index that names candidates, and the run itself has the last word.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import get_args

from tenuto.api.call import Call
from tenuto.core import checks, lanes, pausing, standby, troubles
from tenuto.core.state import Activity, Standing
from tenuto.core.workflow import Turn, pause_key
from tenuto.engine import listings
from tenuto.engine.matching import Matching
from tenuto.engine.runs import Target
from tenuto.env import MINUTE
from tenuto.search.query import Query, Test
from tenuto.wire import limits, methods, pb
from tenuto.wire.attention import ATTRIBUTE, AskAttention, Attention, Kind, Pause, Trouble
from tenuto.wire.errors import NotFound
from tenuto.wire.lanes import PREFIX
from tenuto.wire.messages import Empty

_LOOKS = 10_000  # At the candidates of one kind.
_PAGE = 200
_REPLY_BYTES = 2 * limits.MIB  # Of the errors of one kind.

_Candidates = AsyncIterator[Target | None]


def _target(call: Call, workflow_id: str, run_id: str) -> Target:
    return call.run(pb.WorkflowExecution(workflow_id=workflow_id, run_id=run_id))


async def pause(call: Call, request: Pause) -> Empty:
    checks.length(request.reason, "reason")
    checks.length(request.identity, "identity")
    checks.length(request.request_id, "request id")
    target = _target(call, request.workflow_id, request.run_id)
    key = target.request_key = pause_key(request.request_id)

    def transition(turn: Turn) -> None:
        if turn.workflow.seen(key):
            return
        run = turn.open_run(target.run_id)
        if request.paused:
            pausing.pause(run, request.reason, request.identity)
        else:
            pausing.resume(run)
        turn.workflow.remember(key, run)

    await call.engine.runs.update(target, transition)
    return Empty()


async def find(call: Call, request: AskAttention) -> Attention:
    wanted = dict.fromkeys(request.kinds or get_args(Kind))
    if request.workflow_id:
        found = await _of_run(call, _target(call, request.workflow_id, request.run_id))
        return Attention([each for each in found if each.kind in wanted], [])
    answer = Attention([], [])
    for kind in wanted:
        found, is_all = await _of_kind(call, kind, request.limit)
        answer.troubles += sorted(found, key=lambda each: each.since)
        answer.more += [] if is_all else [kind]
    return answer


async def _of_kind(call: Call, kind: Kind, limit: int) -> tuple[list[Trouble], bool]:
    if kind == "no_worker":
        candidates = _unserved(call)
    elif kind == "holding_lane":
        candidates = _holders(call)
    else:
        candidates = _marked(call, kind, limit + 1)
    found: dict[str, list[Trouble]] = {}
    looks = size = 0
    async for target in candidates:
        if (looks := looks + 1) > _LOOKS:
            break
        await asyncio.sleep(0)  # Reads may not suspend.
        try:
            own = await _ask_about(call, target, kind) if target else []
        except NotFound:
            continue
        if own and own[0].run_id not in found:
            if len(found) == limit or size > _REPLY_BYTES:
                break
            found[own[0].run_id] = own
            size += sum(len(e.details) for t in own for e in (t.first, t.latest) if e)
    else:
        return [each for own in found.values() for each in own], True
    return [each for own in found.values() for each in own], False


async def _ask_about(call: Call, target: Target, kind: Kind) -> list[Trouble]:
    request = AskAttention(
        call.domain.name, kinds=[kind], workflow_id=target.workflow_id, run_id=target.run_id
    )
    answer = await call.at_owner(
        target.workflow_id, lambda _: find(call, request), methods.ATTENTION, request
    )
    return answer.troubles


async def _marked(call: Call, kind: Kind, count: int) -> _Candidates:
    query, timeout = Query(Test(ATTRIBUTE, "=", (kind,))), min(call.timeout, MINUTE)
    after = None
    while True:
        page = await call.engine.store.search(
            call.domain.id, query, after, count, limits.PAGE_BYTES, timeout
        )
        for listing in page.listings:
            yield Target(call.domain, listing.workflow_id, listing.run_id)
        if (after := page.more_after) is None:
            return


async def _unserved(call: Call) -> _Candidates:
    engine, prefix = call.engine, f"{call.domain.id}/"
    queue = prefix
    while (queue := await engine.store.next_backlog(queue)).startswith(prefix):
        yield None
        after = (0, "")
        while engine.matching.is_deserted(queue) and (
            rows := await engine.store.backlog(queue, after, _PAGE)
        ):
            after = (rows[-1].position, rows[-1].run_id)
            for row in {row.run_id: row for row in rows}.values():
                is_ours = row.domain_id == call.domain.id
                yield Target(call.domain, row.workflow_id, row.run_id) if is_ours else None


async def _holders(call: Call) -> _Candidates:
    engine, after = call.engine, ""
    while ids := await engine.store.attribute_values(
        call.domain.id, listings.HAS_WAITERS, after, _PAGE
    ):
        after = ids[-1]
        for lane_id in ids:
            yield None
            jam = await engine.afar.update(Target(call.domain, lane_id), lanes.jam)
            for workflow_id in jam.holders if jam else ():
                yield Target(call.domain, workflow_id)


async def _of_run(call: Call, target: Target) -> list[Trouble]:
    runs = call.engine.runs

    def look(turn: Turn) -> tuple[list[Trouble], tuple[str, str, str], list[str]]:
        run = turn.run(target.run_id)
        who = (target.workflow_id, run.run_id, run.facts.workflow_type)
        held = [b.lane for b in run.live.berths if b.standing == Standing.HELD and run.open]
        own = troubles.of(run, target.workflow_id)
        return [*own, *_without_worker(turn, call.engine.matching, who)], who, held

    found, who, held = await runs.update(target, look)
    cause = next((each for each in found if each.first), None)
    for name in held:
        jam = await call.engine.afar.update(Target(call.domain, PREFIX + name), lanes.jam)
        if jam and (found or jam.is_long):
            errors = (cause.first, cause.latest) if cause else (None, None)
            found.append(Trouble("holding_lane", *who, name, jam.since, jam.waiters, *errors))
    return found


def _without_worker(turn: Turn, matching: Matching, who: tuple[str, str, str]) -> Iterator[Trouble]:
    run = turn.run(who[1])
    if turn.domain.is_replicated and not standby.site(turn.domain, turn.workflow).is_here:
        return iter(())  # Its workers poll the cluster where it is active.
    tasks = [(each.task, each.task_list) for each in run.each(Activity)]
    if run.decision and not run.live.sticky_list:  # A sticky one soon goes to the normal list.
        tasks.append((run.decision.task, run.facts.task_list))
    counts, since = Counter[str](), dict[str, int]()
    for task, name in tasks:
        if task.ticket and matching.is_deserted(task.ticket.queue):
            counts[name] += 1
            since[name] = min(since.get(name, task.scheduled_at), task.scheduled_at)
    return (Trouble("no_worker", *who, name, since[name], n) for name, n in counts.items())
