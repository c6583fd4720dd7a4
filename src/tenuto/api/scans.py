"""The steps of the scanner and the fixer: check a page of rows, and look closely at one."""

import asyncio
import logging

from tenuto.api.call import Call
from tenuto.core import checks
from tenuto.engine.invariants import problems, walk
from tenuto.engine.invariants.inspector import Inspection, source
from tenuto.engine.invariants.looks import Look, Source
from tenuto.env import MINUTE
from tenuto.store.protocol import StoreError, shard_of
from tenuto.wire import methods
from tenuto.wire.errors import ApiError, BadRequest
from tenuto.wire.scans import AskPage, Examine, Finding, Page, Subject

log = logging.getLogger(__name__)

_AT_ONCE = 16  # On a store whose reads take a round trip.
_EVENTS_A_ROW = 100
_REMEMBERED = MINUTE  # A long queue is read that often, and not for each run that waits in it.


async def page(call: Call, request: AskPage) -> Page:
    """It ends early once it has cost as much as its limit of rows."""
    engine = call.engine
    domains = {engine.domains.named(name).id for name in request.domains}
    rows = await walk.subjects(engine.store, request.after, request.limit, request.invariants)
    done, shared = Page(None, 0, 0, []), source(engine, engine.scanned)
    if not engine.scanned:
        engine.env.clock.call_later(_REMEMBERED, engine.scanned.clear)
    width = _AT_ONCE if engine.store.is_shared else 1
    for first in range(0, len(rows), width):
        some = rows[first : first + width]
        wanted = [each for each in some if not domains or each.domain_id in domains]
        looking = [_check(call, shared, each, request) for each in wanted]
        if width == 1:
            await asyncio.sleep(0)  # Its reads do not suspend.
        for events, findings in await asyncio.gather(*looking):
            done.cost += events // _EVENTS_A_ROW
            done.findings += findings
        done.last, done.checked = some[-1], done.checked + len(wanted)
        done.cost += len(some)
        if done.cost >= request.limit:
            break
    return done


async def _check(
    call: Call, shared: Source, subject: Subject, request: AskPage
) -> tuple[int, list[Finding]]:
    """Any node takes the first look, with no lock. Only what that finds is looked at again."""
    look = Look(shared, subject)
    try:
        await look.read()
        is_sound = not await problems(look, request.invariants)
    except Exception:  # Rows of different moments may not fit together at all.
        is_sound = False
    if is_sound:
        return look.audit.end_id, []
    try:
        findings = await examine(call, Examine(subject, "check", request.invariants))
    except (ApiError, StoreError) as error:
        if not request.goes_on:
            raise
        findings = [_failed(call, subject, str(error))]
    return 2 * look.audit.end_id, findings


def _failed(call: Call, subject: Subject, why: str) -> Finding:
    domain = call.engine.domains.by_id.get(subject.domain_id)
    return Finding(subject, domain.name if domain else subject.domain_id, "all", "failed", why)


async def examine(call: Call, request: Examine) -> list[Finding]:
    engine, subject = call.engine, request.subject
    for name in (subject.domain_id, subject.workflow_id):
        checks.name(name, "id of the domain or the workflow")
    if bool(subject.run_id) == (subject.kind == "workflow"):
        raise BadRequest("A workflow id's record has no run id, and any other row has one.")

    async def here(_: int) -> list[Finding]:
        try:
            return await Inspection(engine, request).run()
        except ApiError, StoreError:
            raise
        except Exception as error:  # One row must not keep a scan from the rest.
            log.exception("A check failed", extra={"workflow_id": subject.workflow_id})
            why = f"The check failed with {type(error).__name__}. See the server's log."
            return [_failed(call, subject, why)]

    if engine.peers is None or call.caller.is_peer:
        return await here(call.timeout)
    shard = shard_of(subject.domain_id, subject.workflow_id, engine.store.shards)
    return await engine.peers.at_owner(shard, here, methods.EXAMINE, request, call.timeout)
