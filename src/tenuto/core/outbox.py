"""What one entity does to another: how a message is sent, received and settled.

A message is stored with its cause and delivered at least once, so receiving it is idempotent.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from tenuto.core import admission, berths, children, externals, firing, kinship, lanes
from tenuto.core.domains import Domain
from tenuto.core.letters import Forward, Letter
from tenuto.core.run import Run
from tenuto.core.state import Child, Errand, Message, Parent, Receiver
from tenuto.core.workflow import Turn, cancel_key, signal_key, start_key
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest


class _Errand(NamedTuple):
    receive: Callable[[Turn, Letter], str | Forward | None]
    settle: Callable[[Turn, Run, Letter, str | None], None] | None = None
    key: Callable[[str], str] | None = None
    needs_event: bool = True


_FROM_LANE = (Errand.OFFER, Errand.PROBE, Errand.OUST, Errand.DISCARD, Errand.EVICT)
_OF_BERTHS = (Errand.JOIN, Errand.QUIT, *_FROM_LANE)
_ERRANDS = {
    Errand.START_CHILD: _Errand(children.start, children.started, start_key),
    Errand.RELEASE_CHILD: _Errand(children.release, children.released, needs_event=False),
    Errand.CANCEL_CHILD: _Errand(children.stop, None, cancel_key, needs_event=False),
    Errand.TERMINATE_CHILD: _Errand(children.stop, needs_event=False),
    Errand.REPORT: _Errand(children.report),
    Errand.SIGNAL: _Errand(externals.signal, externals.signaled, signal_key),
    Errand.CANCEL: _Errand(externals.cancel, externals.cancelled, cancel_key),
    Errand.ADMIT: _Errand(firing.start, firing.started, start_key, needs_event=False),
    Errand.CANCEL_HOLDER: _Errand(firing.oust, None, cancel_key, needs_event=False),
    Errand.TERMINATE_HOLDER: _Errand(firing.oust, needs_event=False),
    Errand.LEAVE: _Errand(firing.leave),
    Errand.JOIN: _Errand(lanes.join, admission.joined, needs_event=False),
    Errand.QUIT: _Errand(lanes.quit, needs_event=False),
    Errand.CHECK_CHILD: _Errand(kinship.check_child, children.released, start_key),
    Errand.CHECK_PARENT: _Errand(kinship.check_parent, kinship.parent_answered, needs_event=False),
    Errand.CHECK_HOLDER: _Errand(
        kinship.check_holder, kinship.holder_answered, start_key, needs_event=False
    ),
    **dict.fromkeys(_FROM_LANE, _Errand(admission.receive, lanes.answered, needs_event=False)),
}
_TO_CHAIN = (Errand.RELEASE_CHILD, Errand.CANCEL_CHILD, Errand.TERMINATE_CHILD, Errand.CHECK_CHILD)


def needs_event(message: Message) -> bool:
    return _ERRANDS[message.errand].needs_event


def _must_wait(turn: Turn, run: Run) -> bool:
    return turn.active_in is not None or run.live.is_arriving


def send(turn: Turn, run_id: str, receiver: Receiver) -> Letter | None:
    """The run's next message for a receiver, if it has one."""
    run = turn.find(run_id)
    if run is None or receiver not in run.outbox or _must_wait(turn, run):
        return None
    message = next(iter(run.outbox[receiver].values()))
    errand, domain, facts, live = _ERRANDS[message.errand], turn.domain, run.facts, run.live
    sender = Parent(domain.id, domain.name, turn.workflow.workflow_id, run_id, message.event_id)
    if message.errand in _OF_BERTHS:
        letter = Letter(message, sender, run.open, 0, "", 0, "", "", "")
        if message.errand in _FROM_LANE:
            letter.event = lanes.verdict(turn, run, message.event_id)
        else:
            berth = live.berths[message.event_id - 1]
            letter.policy, letter.lineage = berth.policy, live.lineage
            letter.failovers = domain.failovers if domain.is_replicated else 0
            letter.berth = replace(berth) if berth.is_doubted else None
        return letter
    if message.errand == Errand.LEAVE and live.seat:
        place = live.seat.place_id
    else:
        place = facts.parent.initiated_id if facts.parent else 0
    letter = Letter(
        message,
        sender,
        run.open,
        live.generation,
        facts.first_run_id,
        place,
        live.replaces,
        "" if message.errand in _TO_CHAIN else message.run_id,
        # By branch, so that what a reset sends again is known as the same request.
        f"{run.branch_of(message.event_id)}/{message.event_id}",
        needs_event=errand.needs_event,
        origin=live.origin,
    )
    if message.errand == Errand.RELEASE_CHILD:
        child = run.get(Child, message.event_id)
        if child and child.close_policy != pb.PARENT_CLOSE_POLICY_ABANDON:
            letter.lineage = berths.lineage(run)
    elif message.errand in (Errand.ADMIT, Errand.CHECK_HOLDER):
        letter.event = firing.request(turn, run, message.event_id)
        letter.request_id = letter.event.request_id
    elif message.errand in (Errand.START_CHILD, Errand.CHECK_CHILD) and domain.is_replicated:
        letter.branches = live.branches
        letter.attribute = live.attribute if message.domain == domain.name else ""
    if live.doubted_at:
        letter.doubted_for = run.now - live.doubted_at
    letter.request_key = errand.key(letter.request_id) if errand.key else ""
    return letter


def receive(turn: Turn, letter: Letter) -> str | Forward | None:
    """The id of the run that took the letter, or None if it is refused for good."""
    if turn.domain.origin is not None:
        turn.domain.check_not_shut()
        if run := turn.find(letter.run_id):
            run.check_arrived()
    if turn.active_in is None:
        return _ERRANDS[letter.message.errand].receive(turn, letter)
    if letter.message.errand in _FROM_LANE:
        return None  # It joins the lane of the cluster that has it now.
    raise turn.not_active()


def is_for_a_run(letter: Letter) -> bool:
    """One that should exist, and that any cluster may have."""
    return letter.message.errand not in (*_OF_BERTHS, Errand.START_CHILD, Errand.ADMIT)


def attribute(domain: Domain, letter: Letter) -> str | None:
    """For a letter that starts a run: its cluster attribute, by default that of its parent."""
    if letter.message.errand not in (Errand.START_CHILD, Errand.CHECK_CHILD, Errand.ADMIT):
        return None
    if letter.event.HasField("active_cluster_selection_policy"):
        try:
            letter.attribute = domain.attribute_in(letter.event.active_cluster_selection_policy)
        except BadRequest:
            letter.attribute = ""  # The start is then refused.
    return letter.attribute


def settle(turn: Turn, letter: Letter, taker: str | None) -> None:
    """Record at the sender how its message ended, and take it out of the outbox."""
    run, message = turn.find(letter.sender.run_id), letter.message
    if run is not None and run.items.get(message.id) == message and not _must_wait(turn, run):
        run.drop(message.id)
        if note := _ERRANDS[message.errand].settle:
            note(turn, run, letter, taker)
