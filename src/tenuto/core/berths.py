"""A run's berths: one in the lane of its key, if it has one, and then one in that of its type.

They are always taken in that order, so two runs cannot wait for each other. A run gets no task
until it holds them all. A berth belongs to the chain, and passes from run to run under the same id.
"""

import msgspec

from tenuto.core import decisions
from tenuto.core.run import Run
from tenuto.core.state import Activity, Berth, Errand, Message, Standing, message_id
from tenuto.core.workflow import Turn
from tenuto.wire import lanes, pb
from tenuto.wire.lanes import Policy

NEVER = 2**62


def key_in(header: pb.Header) -> Policy | None:
    given = header.fields.get(lanes.HEADER)
    return None if given is None else lanes.parse(given.data, is_keyed=True)


def key_of(run: Run) -> Policy | None:
    return run.live.berths[0].policy if run.live.berths else None


def pass_key(run: Run, header: pb.Header) -> None:
    """A chain keeps its key, whatever a worker sends along."""
    if policy := key_of(run):
        header.fields[lanes.HEADER].data = msgspec.json.encode(policy)
    elif lanes.HEADER in header.fields:
        del header.fields[lanes.HEADER]


def needed(turn: Turn, workflow_type: str, key: Policy | None) -> list[Berth]:
    found = [Berth(lanes.KEY + key.key, key)] if key else []
    if workflow_type in turn.domain.lanes:
        found.append(Berth(lanes.TYPE + workflow_type, None))
    return found


def add_type(turn: Turn, run: Run) -> None:
    """For a run that is about to be let go, and whose type may have got a policy meanwhile."""
    for berth in needed(turn, run.facts.workflow_type, None):
        if all(each.lane != berth.lane for each in run.live.berths):
            run.live.berths.append(berth)
            run.touch()


def take_over(turn: Turn, run: Run, workflow_type: str) -> list[Berth]:
    """A successor's berths, with those that `run` holds and it needs. Call before it ends."""
    held, found = {b.lane: b for b in run.live.berths}, needed(turn, workflow_type, key_of(run))
    for berth in found:
        old = held.get(berth.lane)
        if old is None or old.standing != Standing.HELD:
            break
        berth.id, berth.standing = old.id, Standing.HELD
        berth.asked_at, berth.is_doubted = old.asked_at, old.is_doubted
        old.id, old.standing = "", Standing.NEW
    return found


def wanted(run: Run) -> Berth | None:
    """The first that it does not hold."""
    return next((berth for berth in run.live.berths if berth.standing != Standing.HELD), None)


def with_id(run: Run | None, berth_id: str) -> Berth | None:
    found = run.live.berths if run and run.open else []
    return next((berth for berth in found if berth.id == berth_id), None)


def lineage(run: Run) -> list[str]:
    """The berths that a child of this run would find held by its ancestors."""
    return [*run.live.lineage, *(berth.id for berth in run.live.berths if berth.id)]


def _post(run: Run, errand: Errand, berth: Berth) -> None:
    number = run.live.berths.index(berth) + 1
    run.put(Message(errand, number, "", lanes.PREFIX + berth.lane, berth.id))


def new_id(run: Run, berth: Berth) -> str:
    return f"{run.run_id}/{berth.lane[0]}"


def ask(run: Run) -> None:
    """Ask for the next berth, unless it has. Once it holds them all, let the run go."""
    berth = wanted(run)
    if berth is None:
        began = run.facts.reset_at or run.facts.started_at + run.facts.backoff
        run.live.waited = max(
            run.now - began - run.stood_still(began), 0
        )  # A resume adds the rest.
        _set_activities(run, run.now)
        decisions.schedule(run)
    elif berth.standing == Standing.NEW:
        berth.id, berth.standing = new_id(run, berth), Standing.ASKING
        berth.asked_at = run.now
        _set_activities(run, NEVER)
        _post(run, Errand.JOIN, berth)


def _set_activities(run: Run, ready_at: int) -> None:
    """Those that a reset has left pending wait with their run."""
    for activity in run.each(Activity):
        activity.task.scheduled_at = ready_at
        run.put(activity)


def give_up(run: Run) -> None:
    for berth in run.live.berths:
        if berth.id:
            _post(run, Errand.QUIT, berth)


def doubt(run: Run) -> None:
    """The run has come from another cluster, whose lanes are not this one's."""
    for berth in run.live.berths:
        berth.is_doubted = bool(berth.id)
    confirm(run)


def confirm(run: Run) -> bool:
    """Tell its lanes of the places that it had elsewhere. Says whether any has yet to answer."""
    doubted = [berth for berth in run.live.berths if berth.is_doubted and berth.id]
    for berth in doubted:
        if message_id(Errand.JOIN, run.live.berths.index(berth) + 1) not in run.items:
            _post(run, Errand.JOIN, berth)
    return bool(doubted)
