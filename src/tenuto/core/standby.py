"""A replicated run waits while another cluster is active for it, and goes on when this one is.

A waiting run is *parked*: it has no task, sends nothing, and has no wake-up in time. Its place in
the wake-up index is far beyond any date, among those of its domain and cluster attribute and in
order of urgency, which is how a cluster that takes over finds it.

Parking a run and adopting it are *quiet*. They give its workflow id no new stamp, so a cluster that
only looked does not outrank one that worked.
"""

import contextlib
import zlib
from collections.abc import Callable, Iterable, Iterator

from tenuto.core import archival, berths, kinship, timelines
from tenuto.core.domains import Domain
from tenuto.core.placement import Site
from tenuto.core.run import PARKED, Run
from tenuto.core.state import Activity, Decision, Facts, Item, Live, Origin, Timeline, Timer
from tenuto.core.workflow import Turn, Workflow
from tenuto.env import DAY, SECOND
from tenuto.wire import lanes, limits

_TIME_BITS = 44
_GRAIN_BITS = 8
_FEW = 32
_FIRST_DELAY = 5 * SECOND


class Trespass(Exception):
    pass


def shelves(domain_id: str, attribute: str) -> tuple[range, range]:
    """The places of the runs that are in lanes, and of the others. Others' runs may share them."""
    first = PARKED + (zlib.crc32(f"{domain_id}/{attribute}".encode()) % 2**16 << _TIME_BITS + 1)
    middle = first + 2**_TIME_BITS
    return range(first, middle), range(middle, middle + 2**_TIME_BITS)


def place(
    domain_id: str,
    attribute: str,
    facts: Facts,
    live: Live,
    decision: Decision | None,
    items: Iterable[Item] | None,
) -> int:
    """`items` is None for a run with too many to look through."""
    due = facts.started_at
    if not (facts.status or decision or live.schedule or items is None):
        dues = [item.due_at if isinstance(item, Timer) else due for item in items or ()]
        due = min(dues, default=facts.times_out_at if facts.previous_started_id else due)
    shelf = shelves(domain_id, attribute)[not live.berths]
    return shelf[min(max(due, 0) >> _GRAIN_BITS, len(shelf) - 1)]


def place_of(domain_id: str, attribute: str, run: Run) -> int:
    items = run.items.values() if len(run.items) <= _FEW else None
    return place(domain_id, attribute, run.facts, run.live, run.decision, items)


def site(domain: Domain, workflow: Workflow, wanted: str | None = None) -> Site:
    """Where a workflow id is active. `wanted` is the attribute of a start, if no run is open."""
    record = workflow.record
    current, attribute, timeline = (
        workflow.runs.get(record.current),
        record.attribute,
        record.timeline,
    )
    if wanted is not None and not (current and current.open):
        attribute = wanted
    found = domain.sites.get(attribute) or domain.sites[""]
    is_stamped = timeline and timeline.eras and timeline.attribute == attribute
    if timeline and is_stamped and (version := timeline.eras[-1].version) > found.version:
        return Site(domain.group.owner(version), version, False)  # The failover is news to us.
    return found


def begin(domain: Domain, workflow: Workflow) -> Timeline:
    record = workflow.record
    eras = [timelines.PREHISTORY] if record.runs else []
    record.timeline = Timeline(eras, record.attribute, served=site(domain, workflow).version)
    return record.timeline


def enter(turn: Turn, wanted: str | None = None) -> None:
    """Say under which version a turn writes, if it may; and park or adopt the loaded runs."""
    workflow, record = turn.workflow, turn.workflow.record
    if workflow.workflow_id.startswith(lanes.PREFIX):
        return  # Each cluster has its own.
    own = site(turn.domain, workflow)
    timeline = record.timeline or begin(turn.domain, workflow)
    turn.version, served = own.version, own.version if own.is_here else None
    for run in workflow.runs.values():
        is_current = run.run_id == record.current
        is_busy = run.open or bool(run.outbox) or (is_current and bool(timeline.strays))
        if served is None:
            if is_busy and (not run.parked or (is_current and timeline.served is not None)):
                _park(turn, run)
        elif (is_busy or run.parked) and (timeline.served != served if is_current else run.parked):
            _adopt(turn, run)
    if not record.current or record.current in workflow.runs:
        timeline.served = served
    writer = own if wanted is None else site(turn.domain, workflow, wanted)
    turn.version = writer.version
    if writer.is_here:
        workflow.version = writer.version
        if writer != own:  # The run that it starts needs no adoption.
            timeline.served = writer.version
    else:
        turn.active_in = writer


def is_waiting(workflow: Workflow) -> bool:
    """Whether its current run was parked, rather than adopted, when last it was entered."""
    return workflow.record.timeline is not None and workflow.record.timeline.served is None


def guarded[T](turn: Turn, transition: Callable[[], T]) -> T:
    """For a turn that may only read. Raises `Trespass`, after which its runs cannot be trusted."""
    runs = turn.workflow.runs
    unsaved = [run for run in runs.values() if run.dirty]  # From before the failover.
    for run in unsaved:
        run.dirty = False
    try:
        return transition()
    finally:
        if any(run.dirty for run in runs.values()):
            raise Trespass
        for run in unsaved:
            run.dirty = True


def wake(turn: Turn, run: Run, *, is_needed: bool) -> bool:
    """Says whether that was all. A run stays past its retention while replication `is_needed`."""
    timeline = turn.workflow.record.timeline
    if timeline is None:
        return False
    if run.open or run.outbox:
        if turn.active_in is None:
            return False
    elif archival.expires_at(run) <= run.now:
        if is_needed or timeline.strays:
            overdue = run.now - run.facts.closed_at - turn.domain.retention
            run.live.delete_at = run.now + min(max(overdue, _FIRST_DELAY), DAY)
        else:
            archival.expire(turn, run)
    turn.save(run)
    return True


@contextlib.contextmanager
def quietly(turn: Turn, run: Run) -> Iterator[None]:
    was_dirty, updated_at = run.dirty, run.live.updated_at
    turn.save(run)
    yield
    run.dirty, run.live.updated_at = was_dirty, updated_at
    if (run.open or run.outbox) and (timeline := turn.workflow.record.timeline):
        timeline.origin = Origin.ALTERED


def _unqueue(run: Run) -> None:
    for activity in run.each(Activity):
        if activity.task.ticket is not None:
            run.dequeue(activity.task)
            run.put(activity)
    if run.decision is not None:
        run.dequeue(run.decision.task)
    run.live.sticky_list = ""


def _park(turn: Turn, run: Run) -> None:
    with quietly(turn, run):
        _unqueue(run)
        run.parked = PARKED


def _adopt(turn: Turn, run: Run) -> None:
    """Tasks that are under way go on: their workers get time to find this cluster."""
    with quietly(turn, run):
        run.parked, run.was_loaded = 0, True
        if not run.open:
            return
        _unqueue(run)
        grace = run.now + limits.LEASE
        for activity in run.each(Activity):
            task = activity.task
            if task.started_at:
                task.resumed_at, task.held_until = run.now, grace if task.holder else 0
            run.put(activity)
        if run.decision is not None and run.decision.task.holder:
            run.decision.task.held_until = grace
        berths.doubt(run)
        kinship.doubt(turn, run)


def settle(turn: Turn, run: Run) -> None:
    """Before a run is saved: note whether it has letters left, and give it its place if it waits.

    An adopted run keeps that place until its lanes count it and its strays are applied, so that
    the cluster can tell from its store alone whether it has finished taking over.
    """
    record = turn.workflow.record
    timeline = record.timeline
    assert timeline is not None
    is_unsettled = not run.open and bool(run.outbox)
    if is_unsettled != (run.run_id in timeline.unsettled):
        others = [each for each in timeline.unsettled if each != run.run_id]
        timeline.unsettled = others + [run.run_id] * is_unsettled
    if len(turn.domain.sites) > 1 and run.open and not run.live.ask_at:
        kinship.watch(run)
    waits = bool(timeline.strays) and run.run_id == record.current
    if turn.active_in is not None:
        waits = waits or run.open or is_unsettled
    elif run.open and run.live.berths:
        waits = berths.confirm(run) or waits
    run.parked = place_of(turn.domain.id, record.attribute, run) if waits else 0
