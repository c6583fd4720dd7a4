"""A message of the outbox on its way, with what its receiver needs to know of the sender."""

from typing import Any, NamedTuple

from tenuto.core.state import Berth, Message, Parent
from tenuto.wire.lanes import Policy
from tenuto.wire.messages import Record


class Letter(Record):
    message: Message
    sender: Parent  # Its initiated id is that of the message's event.
    sender_open: bool
    generation: int
    first_run_id: str
    place: int  # The item that stands for the sender at its parent, or in its lane.
    after: str  # A run whose messages to this receiver go first.
    run_id: str  # The receiver's run to load; empty for the current one.
    request_id: str
    request_key: str = ""
    lineage: list[str] = []  # For a lane, or a child that cannot outlive the sender.
    needs_event: bool = False
    event: Any = None  # The attributes of the message's event, read from history.
    policy: Policy | None = None  # With which the sender joins a lane.
    berth: Berth | None = None  # If it had its place in another cluster's lane.
    failovers: int = 0  # Of the domain, as the sender's node knows it.
    attribute: str = ""  # Of a child.
    branches: list[tuple[int, str]] = []  # Of a parent in a replicated domain.
    origin: str = ""  # Of a child: the branch on which its parent started it.
    doubted_for: int = -1  # Since a cluster took the sender over, if one has.
    is_missing: bool = False  # The run that it names was not found.


class Forward(NamedTuple):
    """The letter is for another run of the same workflow id."""

    run_id: str
