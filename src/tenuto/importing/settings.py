"""Copies what a domain has besides its runs: search attributes and schedules."""

import contextlib

from tenuto.core.starts import SCHEDULE_PREFIX
from tenuto.importing.report import Problem, Report
from tenuto.importing.sides import Side
from tenuto.search.attributes import NAME, SYSTEM, Kind
from tenuto.wire import admin, methods, pb
from tenuto.wire.errors import ApiError, NotFound, Unavailable, Unimplemented
from tenuto.wire.values import instant, recast

_IDENTITY = "tenuto-import"
_PAGE = 100
_TEXTS = {pb.INDEXED_VALUE_TYPE_STRING, pb.INDEXED_VALUE_TYPE_KEYWORD}


async def copy_attributes(source: Side, target: Side, report: Report, *, is_dry: bool) -> None:
    request = pb.GetSearchAttributesRequest()
    ours = (await target.call(methods.SEARCH_ATTRIBUTES, request)).keys
    theirs = (await source.call(methods.SEARCH_ATTRIBUTES, request)).keys
    new = {}
    for name, kind in sorted(theirs.items()):
        if name not in ours and NAME.fullmatch(name) and kind in Kind:
            new[name] = kind
        elif name not in ours:
            report.remark(f"The search attribute {name} has a name or a type that is not allowed.")
        elif name not in SYSTEM and ours[name] != kind and {ours[name], kind} != _TEXTS:
            report.remark(f"The search attribute {name} has another type here.")
    if new and not is_dry:
        adding = admin.AddSearchAttributeRequest(search_attribute=new)
        await target.call(admin.ADD_SEARCH_ATTRIBUTE, adding)
    report.search_attributes = len(new)


async def _schedule_ids(side: Side) -> list[str]:
    request = pb.ListSchedulesRequest(domain=side.domain, page_size=_PAGE)
    pages = side.pages(methods.LIST_SCHEDULES, request)
    return [each.schedule_id async for page in pages for each in page.schedules]


async def _schedule(side: Side, name: str) -> pb.DescribeScheduleResponse | None:
    with contextlib.suppress(NotFound):
        request = pb.DescribeScheduleRequest(domain=side.domain, schedule_id=name)
        return await side.call(methods.DESCRIBE_SCHEDULE, request)
    return None


async def copy_schedules(source: Side, target: Side, report: Report, *, is_dry: bool) -> None:
    try:
        names = await _schedule_ids(source)
    except Unimplemented:
        report.remark("The source has no schedule API.")
        return
    with contextlib.suppress(NotFound):
        names += await _schedule_ids(target)
    for name in dict.fromkeys(names):
        try:
            await _copy_schedule(source, target, name, report, is_dry=is_dry)
        except Unavailable:
            raise
        except ApiError as error:  # A deadline too: Cadence has to ask a worker that may be off.
            problem = f"It could not be copied. {error}"
            report.problems.append(Problem(SCHEDULE_PREFIX + name, "", problem))


async def _copy_schedule(
    source: Side, target: Side, name: str, report: Report, *, is_dry: bool
) -> None:
    """One that is no longer under the import's pause is the team's, and stays as it is."""
    theirs, ours = await _schedule(source, name), await _schedule(target, name)
    if theirs is not None:
        report.schedules += 1
        if not theirs.state.paused:
            report.remark(f"The schedule {name} still fires at the source. Pause it there.")
    if is_dry or (ours is not None and ours.state.pause_info.paused_by != _IDENTITY):
        return
    # What the source has fired since our copy was made must not count as missed here.
    is_behind = ours is not None and (
        theirs is None or instant(theirs.info.last_run_time) > instant(ours.info.create_time)
    )
    if is_behind:
        request = pb.DeleteScheduleRequest(domain=target.domain, schedule_id=name)
        await target.call(methods.DELETE_SCHEDULE, request)
    if theirs is None:
        return
    fields = theirs.search_attributes.indexed_fields
    for key in [key for key in fields if key.startswith("CadenceSchedule")]:
        del fields[key]
    if ours is not None and not is_behind:
        update = recast(theirs, pb.UpdateScheduleRequest, domain=target.domain, schedule_id=name)
        await target.call(methods.UPDATE_SCHEDULE, update)
        return
    why = theirs.state.pause_info.reason[:200] or "no reason given"
    reason = f"Imported while paused: {why}" if theirs.state.paused else "Imported while active"
    reason = ours.state.pause_info.reason if ours else reason
    state = {"paused": True, "pause_info": {"reason": reason, "paused_by": _IDENTITY}}
    new = recast(
        theirs, pb.CreateScheduleRequest, domain=target.domain, schedule_id=name, state=state
    )
    await target.call(methods.CREATE_SCHEDULE, new)
