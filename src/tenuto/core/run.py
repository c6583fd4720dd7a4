"""A run in memory: its state, the indexes over it, and what changed since it was last saved."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec.structs import replace

from tenuto.core.state import (
    Activity,
    Decision,
    Facts,
    Item,
    Live,
    Message,
    Parent,
    Receiver,
    Standing,
    Task,
    Ticket,
    Timer,
)
from tenuto.wire import pb
from tenuto.wire.errors import ServiceBusy

# Large values that seldom change are parts of their own, so that a step does not rewrite them.
SEED = "seed"  # The started event's attributes, for a run that may be retried or has a cron.
SEARCH_ATTRIBUTES = "search"
RESET_POINTS = "resets"
SCHEDULE = "schedule"
FIRST_ERROR, LATEST_ERROR = "error/first", "error/latest"  # Of decisions that failed in a row.

PARKED = 2**61
"""Wake-ups from here to twice as far are places of runs that wait for a cluster; see `standby`."""

TRIES = 3
"""After so many failures in a row, a decision or an activity needs attention."""

type Timeout = Literal["schedule_to_start", "start_to_close", "schedule_to_close", "heartbeat"]
type News = Literal["started", "closed", "decision failed", "activity failed"] | Timeout


def heartbeat_part(activity: Activity) -> str:
    return f"heartbeat/{activity.id}"


def failure_part(activity: Activity) -> str:
    return f"failure/{activity.id}"


def first_error_part(activity: Activity) -> str:
    return f"error/{activity.id}"


def update_part(update_id: str) -> str:
    return f"update/{update_id}"


class Run:
    __slots__ = (
        "activity_ids",
        "buffer",
        "buffer_bytes",
        "changed_items",
        "changed_parts",
        "deadlines",
        "decision",
        "dequeued",
        "dirty",
        "events",
        "facts",
        "items",
        "lane",
        "live",
        "news",
        "now",
        "outbox",
        "parked",
        "part_bytes",
        "parts",
        "retrying",
        "run_id",
        "summary",
        "timer_ids",
        "unsaved",
        "version",
        "was_loaded",
    )

    def __init__(self, run_id: str, facts: Facts, live: Live) -> None:
        self.run_id = run_id
        self.facts = facts
        self.live = live
        self.decision: Decision | None = None
        self.items: dict[int, Item] = {}
        self.parts: dict[str, bytes] = {}
        self.buffer: list[pb.HistoryEvent] = []

        self.buffer_bytes = 0
        self.part_bytes = 0
        self.activity_ids: dict[str, int] = {}
        self.timer_ids: dict[str, int] = {}
        self.retrying: dict[int, Activity] = {}
        self.outbox: dict[Receiver, dict[int, Message]] = {}  # In order, for each receiver.
        self.lane: Any = None  # Its `Places`, once they have been needed.
        self.deadlines: list[tuple[int, int]] = []  # A heap of (time, item id); see `deadlines`.

        self.now = 0
        self.version = 0
        self.parked = 0  # Its place, which it then has instead of a wake-up.

        self.dirty = False
        self.was_loaded = False  # And has not been saved since.
        self.events: pb.History | None = None  # Those that have yet to be saved.
        self.unsaved: Any = ()  # Its list of them, which protobuf is slow to look up.
        self.changed_items: dict[int, None] = {}  # An ordered set, like the next.
        self.changed_parts: dict[str, None] = {}
        self.dequeued: list[Ticket] = []
        self.news: tuple[News, ...] = ()  # For metrics. Replaying events makes none.
        self.summary: bytes | None = None  # Of a new run: what its listing takes from its start.

    def begin(self, now: int, version: int) -> None:
        """Set the time of the transitions that follow. A run's time never goes back."""
        self.now = now if now > self.live.updated_at else self.live.updated_at
        self.version = version

    @property
    def open(self) -> bool:
        return not self.facts.status

    @property
    def in_flight(self) -> bool:
        """Whether a worker is deciding, so that other events must wait in the buffer."""
        return self.decision is not None and self.decision.started_id > 0

    @property
    def unbegun(self) -> bool:
        """Whether its first decision has yet to be scheduled."""
        return self.decision is None and not self.facts.previous_started_id

    @property
    def queued(self) -> bool:
        """Whether a lane has yet to admit it."""
        berths = self.live.berths
        return bool(berths) and berths[-1].standing != Standing.HELD

    @property
    def is_partial(self) -> bool:
        """Whether an import has brought only some of its events."""
        return self.live.imported is not None and self.live.imported.stamp is None

    def check_arrived(self) -> None:
        if self.live.is_arriving:
            raise ServiceBusy(f"Run {self.run_id} is being imported, and has not been released.")

    @property
    def parent(self) -> Parent | None:
        """The run that waits for this one: the one that started it, or a reset of that."""
        parent, adopter = self.facts.parent, self.live.adopter
        return replace(parent, run_id=adopter[1]) if parent and adopter else parent

    def stood_still(self, since: int) -> int:
        """How much of the time since then has passed in the present pause."""
        pause = self.live.pause
        return max(self.now - max(pause.at, since), 0) if pause else 0

    def branch_of(self, event_id: int) -> str:
        return next(name for first, name in reversed(self.live.branches) if first <= event_id)

    def version_of(self, event_id: int) -> int:
        return next((v for first, v in reversed(self.facts.versions) if first <= event_id), 0)

    def fork(self, name: str) -> None:
        """Append further events to a new branch."""
        first_id = self.facts.next_event_id
        self.live.branches = [each for each in self.live.branches if each[0] < first_id]
        self.live.branches.append((first_id, f"{self.run_id}@{name}"))
        self.live.branch_version = self.version

    def touch(self) -> None:
        self.dirty = True
        self.live.updated_at = self.now

    def get[ItemT: Item](self, kind: type[ItemT], item_id: int) -> ItemT | None:
        item = self.items.get(item_id)
        return item if isinstance(item, kind) else None

    def each[ItemT: Item](self, kind: type[ItemT]) -> Iterator[ItemT]:
        return (item for item in list(self.items.values()) if isinstance(item, kind))

    def index(self, item: Item) -> None:
        self.items[item.id] = item
        if isinstance(item, Activity):
            self.activity_ids[item.activity_id] = item.id
            if item.task.attempt >= TRIES:
                self.retrying[item.id] = item
        elif isinstance(item, Timer):
            self.timer_ids[item.timer_id] = item.id
        elif isinstance(item, Message):
            self.outbox.setdefault(item.receiver, {})[item.id] = item

    def put(self, item: Item) -> None:
        """Add an item, or note that it changed."""
        self.index(item)
        self.changed_items[item.id] = None
        self.touch()

    def drop(self, item_id: int) -> None:
        item = self.items.pop(item_id, None)
        if item is None:
            return
        self.changed_items[item_id] = None
        self.touch()
        # A name may already belong to a successor: history can show a reuse before the end of
        # the first use, when that end was buffered.
        if isinstance(item, Activity):
            if self.activity_ids.get(item.activity_id) == item_id:
                del self.activity_ids[item.activity_id]
            self.dequeue(item.task)
            if self.parts:
                self.set_part(heartbeat_part(item), None)
                self.set_part(failure_part(item), None)
                self.set_part(first_error_part(item), None)
                self.retrying.pop(item_id, None)
        elif isinstance(item, Timer) and self.timer_ids.get(item.timer_id) == item_id:
            del self.timer_ids[item.timer_id]
        elif isinstance(item, Message):
            waiting = self.outbox[item.receiver]
            del waiting[item_id]
            if not waiting:
                del self.outbox[item.receiver]

    def set_part(self, key: str, data: bytes | None) -> None:
        old = self.parts.get(key)
        if old == data:
            return
        self.part_bytes += len(data or b"") - len(old or b"")
        if data is None:
            del self.parts[key]
        else:
            self.parts[key] = data
        self.changed_parts[key] = None
        self.touch()

    def dequeue(self, task: Task) -> None:
        if task.ticket is not None:
            self.dequeued.append(task.ticket)
            task.ticket = None

    def end_decision(self) -> None:
        if self.decision is not None:
            self.dequeue(self.decision.task)
            self.decision = None
            self.touch()
