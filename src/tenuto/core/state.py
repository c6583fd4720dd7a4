"""What is stored about a run besides its history.

These records are MessagePack arrays on disk, so a field is only ever appended, with a default.
Times are microseconds, and a time or an event id of zero means none.
"""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from tenuto.wire import pb
from tenuto.wire.imports import Stamp
from tenuto.wire.lanes import Policy
from tenuto.wire.messages import Record

BUFFERED = -123
"""The id of an event that waits for the decision in flight to end."""

LOCAL_VERSION = -24
"""The failover version of a local domain."""


class Parent(Record):
    domain_id: str
    domain: str
    workflow_id: str
    run_id: str
    initiated_id: int

    def info(self) -> pb.ParentExecutionInfo:
        return pb.ParentExecutionInfo(
            domain_id=self.domain_id,
            domain_name=self.domain,
            workflow_execution=pb.WorkflowExecution(
                workflow_id=self.workflow_id, run_id=self.run_id
            ),
            initiated_id=self.initiated_id,
        )


class Facts(Record):
    """The part that history holds: applying the run's events gives it again."""

    workflow_type: str = ""
    task_list: str = ""
    first_run_id: str = ""
    request_id: str = ""
    started_at: int = 0
    backoff: int = 0
    times_out_at: int = 0
    execution_timeout: int = 0
    task_timeout: int = 0
    parent: Parent | None = None
    next_event_id: int = 1
    versions: list[tuple[int, int]] = []  # (first event id, failover version), where it changes
    previous_started_id: int = 0  # Of the last decision that completed.
    signals: int = 0
    cancel_request_id: str | None = None
    status: int = 0  # A `WorkflowExecutionCloseStatus`; zero while open.
    closed_at: int = 0
    reset_at: int = 0


class Seat(Record):
    """A run's place under a schedule's overlap policy, and the run that keeps the schedule."""

    workflow_id: str
    run_id: str
    place_id: int


class Standing(IntEnum):
    NEW = 0
    ASKING = 1
    UNDECIDED = 2  # It has a place, and the lane is about to admit or discard it.
    WAITING = 3
    HELD = 4


class Berth(Record):
    """A run's side of its place in a lane."""

    lane: str
    policy: Policy | None  # A key's. That of a type is in the domain.
    id: str = ""
    standing: Standing = Standing.NEW
    asked_at: int = 0
    is_doubted: bool = False  # After a failover, until this cluster's lane has counted it.


class LaneState(Record):
    policy: Policy | None = None  # A key's, from its latest start.
    wake_at: int = 0
    recheck_at: int = 0
    admitted_at: int = 0
    accepted: int = 0  # The last place that came within the bound of the queue.
    probed_for: int = 0  # The holders have been asked for a sign of life since this place came.
    versions: int = -1  # Of its domain, when it last advanced.
    probe_at: int = 0
    failovers: int = 0  # The most that any of its runs has known of.
    is_shuffled: bool = False  # Runs from another cluster have joined out of order.
    restoring_until: int = 0  # The fixer may have more of its runs to put back.


class Backfill(Record):
    id: str
    start: int
    end: int
    overlap: int
    total: int
    next_fire: int
    done: int = 0


class Schedule(Record):
    """How far a schedule has got. What it was told is in a part of its own."""

    updated_at: int
    next_fire: int = 0
    due_at: int = 0  # With its jitter.
    on_time_before: int = 0  # Earlier fires are being caught up with, and do not count as missed.
    paused: bytes | None = None  # A `SchedulePauseInfo`.
    backfills: list[Backfill] = []
    backfilled: list[str] = []  # The ids of the latest that are done.
    backfill_at: int = 0
    last_run_at: int = 0
    runs: int = 0
    missed: int = 0
    skipped: int = 0

    def wake_at(self) -> int:
        due = [at for at in (self.due_at, self.backfill_at) if at and self.paused is None]
        return min(due, default=0)


class Pause(Record):
    at: int
    reason: str
    identity: str


class Imported(Record):
    """How far a run had got at the cluster that it came from."""

    started_at: int
    end_id: int = 1
    last_at: int = 0
    is_closed: bool = False
    stamp: Stamp | None = None  # None until it is whole.
    progress: int = 0  # A checksum of its state then.
    gaps: list[str] = []
    remarks: list[str] = []


class Live(Record):
    """The part that history does not hold."""

    branches: list[tuple[int, str]] = []
    """(first event id, branch), oldest first. Events are appended to the last."""

    updated_at: int = 0
    history_bytes: int = 0
    jitter: int = 0
    held: bool = False  # A child whose start its parent has yet to record.
    closing: bool = False  # It tried to close but had unseen events, so signals now wait.
    sticky_list: str = ""
    sticky_timeout: int = 0
    delete_at: int = 0
    successor: str = ""  # The run that continued it, or was reset in its place.
    replaces: str = ""  # The run that its reset terminated, whose messages go before its own.
    fresh_from: int = 0  # The first event that it has neither inherited nor been given again.
    generation: int = 0  # How many resets its workflow id had seen when it was made.
    adopter: tuple[int, str] | None = None  # The generation and id of its parent's run, if reset.
    seat: Seat | None = None
    places: int = 0  # How many places its lane has given out.
    schedule: Schedule | None = None
    passed_signals: bool = False  # To its successor, unhandled.
    berths: list[Berth] = []
    lineage: list[str] = []  # The berths of the ancestors that it cannot outlive.
    waited: int = 0  # For its lanes or while paused, which its execution timeout does not count.
    lane: LaneState | None = None  # If it is no run at all, but keeps a lane.
    pause: Pause | None = None
    failures: int = 0  # Of its decisions, in a row.
    archived: int = 0  # The `Archive` flags of those that have it.
    archiving: int = 0  # Its position in the queue for the others.
    branch_version: int = LOCAL_VERSION  # Each failover version appends to a branch of its own.
    attribute: str = ""  # Its cluster attribute, as `scope.name`.
    born: int = 0  # Above the number of every earlier change of its workflow id.
    previous: str = ""  # The run that was current until then.
    lost: str = ""  # If it is of a timeline that lost: what ranks this copy against others.
    origin: str = ""  # The branch of its parent's history that started its chain.
    close_policy: int = 0
    doubted_at: int = 0  # When a cluster last took it over.
    ask_at: int = 0
    imported: Imported | None = None
    is_arriving: bool = False  # An import holds it; see `imports`.


class Ticket(Struct, array_like=True, gc=False, frozen=True):
    """A task's row in the backlog."""

    queue: str
    position: int


class Task(Record):
    """One attempt at a decision or an activity."""

    attempt: int = 0
    scheduled_at: int = 0  # In the future while it backs off.
    started_at: int = 0
    identity: str = ""
    ticket: Ticket | None = None
    holder: str = ""  # The link that it is leased to.
    held_until: int = 0
    wants_worker: bool = False  # It backs off only because no worker could run it.
    paused_for: int = 0  # Since it started.
    resumed_at: int = 0
    version: int = 0  # Under which it started. A losing branch may have another task of its ids.

    @property
    def idle(self) -> bool:
        """Neither started nor queued: it has yet to be offered."""
        return not self.started_at and self.ticket is None


class Decision(Record):
    """The pending decision. Past attempt 0 it is transient: history has no events for it."""

    scheduled_id: int
    timeout: int
    first_scheduled_at: int
    task: Task
    started_id: int = 0
    checkpoints: list[tuple[str, bytes]] = []  # Markers that are durable, but not yet in history.
    checkpoint_bytes: int = 0


class Retry(Record):
    initial: int
    coefficient: float
    maximum: int
    attempts: int
    expires_at: int
    final_reasons: list[str]


class Activity(Record, tag=1):
    id: int  # Of the event that scheduled it.
    activity_id: str
    activity_type: str
    domain: str
    task_list: str
    first_scheduled_at: int
    schedule_to_start: int
    schedule_to_close: int
    start_to_close: int
    heartbeat_timeout: int
    retry: Retry | None
    task: Task
    size: int  # Of its scheduled event.
    started_id: int = 0
    cancel_requested_id: int = 0
    heartbeat_at: int = 0
    lost_attempts: int = 0  # Those that ended with their worker. They do not count as tries.
    last_identity: str = ""
    failed_at: int = 0
    paused_for: int = 0


class Timer(Record, tag=2):
    id: int
    timer_id: str
    due_at: int
    started_at: int
    paused_for: int = 0


class Child(Record, tag=3):
    id: int
    domain: str
    workflow_id: str
    workflow_type: str
    close_policy: int
    run_id: str = ""  # The first of its chain.
    started_id: int = 0


class Errand(IntEnum):
    START_CHILD = 0
    RELEASE_CHILD = 1
    CANCEL_CHILD = 2
    TERMINATE_CHILD = 3
    SIGNAL = 4
    CANCEL = 5
    REPORT = 6
    ADMIT = 7
    CANCEL_HOLDER = 8
    TERMINATE_HOLDER = 9
    LEAVE = 10
    JOIN = 11
    QUIT = 12
    OFFER = 13
    PROBE = 14
    OUST = 15
    DISCARD = 16
    EVICT = 17
    CHECK_CHILD = 18
    CHECK_PARENT = 19
    CHECK_HOLDER = 20


Receiver = tuple[str, str]
"""A domain's name, which is empty for the sender's own, and a workflow id."""


class Message(Record, tag=4):
    """An entry of the outbox. Its content stays in the event that caused it."""

    errand: Errand
    event_id: int  # Or, from a lane, the id of the place.
    domain: str
    workflow_id: str
    run_id: str = ""  # Or, to or from a lane, the id of the berth.

    @property
    def id(self) -> int:
        return message_id(self.errand, self.event_id)

    @property
    def receiver(self) -> Receiver:
        return self.domain, self.workflow_id


def message_id(errand: Errand, event_id: int) -> int:
    """Negative, to stay apart from other items; the greater id is delivered first."""
    return -(event_id * 32 + errand)


class Place(Record, tag=5):
    """A holder of a lane, or one that waits to be."""

    id: int
    workflow_id: str
    at: int  # When it came, or a schedule's fire.
    holding: bool = False
    ousted_at: int = 0
    evict_at: int = 0
    limit: int = 0  # A fire is admitted while there are fewer holders; zero for always.
    backfill_id: str = ""
    berth: str = ""
    ancestors: list[str] = []  # Their berths in this lane.
    verdict: str = ""  # Why it has to go.


Item = Activity | Timer | Child | Message | Place


class Head(Record):
    """A run's row."""

    facts: Facts
    live: Live
    decision: Decision | None
    items: dict[int, Item]
    has_parts: bool


class Era(NamedTuple):
    """A stretch of changes by one cluster. As the stamp of its last, the greater wins."""

    since: int  # When the workflow id took its cluster attribute.
    version: int
    last: int


class Origin(IntEnum):
    """Of the rows of a replicated workflow id."""

    WRITTEN = 0  # By the change of its last stamp.
    COPIED = 1  # From those, byte for byte.
    ALTERED = 2  # They say the same, but a later change's rows would not fit on them.


class Stray(Record):
    """A signal or a cancel request that only a losing branch has. It is a chunk by itself."""

    branch: str
    position: int
    chain: str = ""  # Of a cancel request: the first run of the chain that it was for.


class Timeline(Record):
    """What replication keeps about a workflow id. The first three fields are replicated."""

    eras: list[Era] = []
    attribute: str = ""  # Of the last era.
    unsettled: list[str] = []  # Closed runs with letters to send.
    origin: Origin = Origin.WRITTEN
    served: int | None = None  # The version under which its current run was adopted here.
    ahead: dict[str, int] = {}  # The last event of branches that were fetched but not yet used.
    unused: list[str] = []  # Branches that are stored, but that no run reads.
    strays: dict[str, Stray] = {}  # By request key. None of them is in this timeline.


class WorkflowRecord(Record):
    """What is stored about a workflow id."""

    current: str = ""
    runs: int = 0  # How many are kept.
    resets: int = 0
    requests: dict[str, str] = {}  # The latest request keys, and the run that took each.
    spilled: bool = False  # Whether older request keys have rows of their own.
    shared_branches: dict[str, int] = {}  # How many runs use each, beyond the first.
    attribute: str = ""  # Of its latest run.
    timeline: Timeline | None = None
