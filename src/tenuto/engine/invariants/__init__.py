"""What must hold of stored state, and how each breach is mended.

The scanner, the fixer, the tests and the simulator all go by this one table. A check is exact only
while the workflow id's rows do not change, so in a live store a problem needs a second look.
"""

from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from tenuto.engine.invariants import checks, fixes, lane_checks
from tenuto.engine.invariants.audit import kind
from tenuto.engine.invariants.bench import Bench
from tenuto.engine.invariants.looks import Look
from tenuto.wire import scans

__all__ = ["INVARIANTS", "Invariant", "kind", "problems"]

_SHOWN = 3  # Problems of one invariant.


class Invariant(NamedTuple):
    name: scans.Invariant
    check: Callable[[Look], checks.Problems]
    fix: Callable[[Bench], Awaitable[str]]
    remedy: str  # For a dry run.
    kinds: tuple[scans.Kind, ...] = ("run",)
    of_active_runs: bool = False
    """It holds only where the run is at work: it is about tasks, wake-ups, lanes or pointers."""

    on_request: bool = False
    """Its fix deletes a run that might still be of use, so it is made only if it is named."""


_DELETE = "Terminate the run if it is open, and delete it."
_REBUILD = "Rebuild the run from its history, or else delete what is left of it."

# In the order of their fixes, each of which can count on those before it.
INVARIANTS = (
    Invariant(
        "inactive_domain_exists",
        checks.domain,
        fixes.domain,
        "Give a lost domain a record again. In a deleted one, terminate the run and delete it.",
    ),
    Invariant(
        "open_current_execution",
        checks.pointer,
        fixes.pointer,
        "Make the record of the workflow id anew. Terminate the run if another is open too.",
        of_active_runs=True,
    ),
    Invariant("concrete_execution_exists", checks.pointee, fixes.pointee, _REBUILD, ("workflow",)),
    Invariant("history_exists", checks.history, fixes.remove, _DELETE),
    Invariant("state_matches_history", checks.state, fixes.rebuild, _REBUILD),
    Invariant("history_invalid", checks.order, fixes.remove, _DELETE, on_request=True),
    Invariant("blobs_exist", checks.blobs, fixes.remove, _DELETE, on_request=True),
    Invariant(
        "run_progress",
        checks.progress,
        fixes.progress,
        "Give the run a decision.",
        of_active_runs=True,
    ),
    Invariant(
        "backlog_task",
        checks.backlog,
        fixes.backlog,
        "Queue the run's tasks anew.",
        of_active_runs=True,
    ),
    Invariant(
        "lane_place",
        lane_checks.place,
        fixes.place,
        "Give the run a place in its lane.",
        of_active_runs=True,
    ),
    Invariant(
        "lane_holders",
        lane_checks.holders,
        fixes.holders,
        "Free the places that have been left, and tell the holders again.",
        of_active_runs=True,
    ),
    Invariant(
        "search_entry",
        checks.listing,
        fixes.listing,
        "List the run anew. If it is missing, rebuild it or delete its entry.",
        ("run", "listing"),
    ),
    Invariant("stale_workflow", checks.retention, fixes.expire, "Let the run expire now."),
    Invariant("wake_up", checks.wake_up, fixes.wake_up, "Wake the run.", of_active_runs=True),
    Invariant(
        "abandoned_task_list",
        checks.stray_task,
        fixes.stray_task,
        "Take the task out of its backlog.",
        ("task",),
    ),
)


def chosen(names: Collection[str], kind: scans.Kind) -> list[Invariant]:
    """No names stand for all."""
    return [each for each in INVARIANTS if kind in each.kinds and (not names or each.name in names)]


async def problems(look: Look, names: Collection[str] = ()) -> dict[Invariant, str]:
    """Of a look that has just been read."""
    found: dict[Invariant, str] = {}
    if look.run and look.run.is_partial:
        return found
    if look.exists or look.subject.kind != "run":
        for invariant in chosen(names, look.subject.kind):
            if invariant.of_active_runs and look.run and look.run.parked:
                continue
            if lines := [line async for line in invariant.check(look)]:
                more = [f"And {len(lines) - _SHOWN} more."] * (len(lines) > _SHOWN)
                found[invariant] = " ".join(lines[:_SHOWN] + more)
    return found
