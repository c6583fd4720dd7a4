"""What the pages need to know of a whole history, read once and then kept up to date.

A digest holds no payloads. It keeps the API's page tokens, so that any event can be read again.
"""

import asyncio
import bisect
import heapq
import sys
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tenuto.env import SECOND
from tenuto.views import events, markers, words
from tenuto.wire import limits, methods, pb, reserved
from tenuto.wire.errors import NotFound
from tenuto.wire.methods import Channel
from tenuto.wire.values import instant, span

Kind = Literal["activity", "local activity", "timer", "child", "signal", "update", "decision"]

_KEPT_EVENTS = 250_000  # About 20 MB, and more than the longest history.
_KEPT_RUNS = 200
_MARK_BYTES = 16 * limits.KIB  # Of history between the tokens that are kept.
_GAPS = 3
_NAME = 120
_OUTCOMES = {
    "completed": "completed",
    "fired": "fired",
    "failed": "failed",
    "timed_out": "timed out",
    "canceled": "cancelled",
    "terminated": "terminated",
}
_BAD = frozenset({"failed", "timed out", "terminated", "rejected"})
_FIELDS = [field.name for field in pb.HistoryEvent.DESCRIPTOR.oneofs_by_name["attributes"].fields]
_ENDINGS = {
    field: outcome
    for field in _FIELDS
    for word, outcome in _OUTCOMES.items()
    if field.endswith(f"_{word}_event_attributes")
}


@dataclass(slots=True)
class Step:
    """Something that took time, or happened at one. An outcome is empty until it has ended."""

    event_id: int
    kind: Kind
    name: str
    began: int
    started: int = 0  # When a worker took it.
    ended: int = 0
    outcome: str = ""
    attempts: int = 1
    due: int = 0  # Of a timer.
    last_id: int = 0

    @property
    def is_bad(self) -> bool:
        return self.outcome in _BAD


class Digest:
    def __init__(self, domain: str, execution: pb.WorkflowExecution) -> None:
        self.length = 0
        self.began = self._latest = 0
        self._gaps: list[tuple[int, int]] = []  # A heap of lengths, each with its start.
        self.steps: dict[int, Step] = {}
        self.timers: dict[int, Step] = {}  # Those that are pending.
        self.reset_from: tuple[str, int] | None = None
        # Event ids.
        self.decisions = array("q")  # Those that end one.
        self.work = array("q")  # All but those of decisions that went well.
        self.problems = array("q")
        self.signals = array("q")
        self._request: dict[str, Any] = {
            "domain": domain,
            "workflow_execution": {
                "workflow_id": execution.workflow_id,
                "run_id": execution.run_id,
            },
            "wait_for_new_event": True,  # Only such a token goes on as the history grows.
        }
        self._firsts, self._tokens = [1], [b""]
        self._next_token, self._unmarked = b"", 0
        self._reading = asyncio.Lock()
        self._updates: dict[str, Step] = {}
        self._deciding_since = 0

    async def extend(self, channel: Channel, length: int) -> None:
        """`length` is known to be there, so no call waits."""
        async with self._reading:
            while self.length < length:
                page = await self._page(channel, self._next_token, 0)
                if not page.history.events:
                    raise NotFound(f"The history ends at event {self.length}.")
                if self._unmarked >= _MARK_BYTES:
                    self._firsts.append(self.length + 1)
                    self._tokens.append(self._next_token)
                    self._unmarked = 0
                self._unmarked += page.ByteSize()
                self._take(page.history.events)
                self._next_token = page.next_page_token

    async def read(self, channel: Channel, ids: Sequence[int]) -> list[pb.HistoryEvent]:
        """These events, whose ids must rise."""
        found: list[pb.HistoryEvent] = []
        next_id, token = 1, b""
        while len(found) < len(ids):
            wanted = ids[len(found)]
            if not 1 <= wanted <= self.length:
                raise NotFound(f"The run has events 1 to {self.length}, and no event {wanted}.")
            mark = bisect.bisect_right(self._firsts, wanted) - 1
            if self._firsts[mark] > next_id:
                next_id, token = self._firsts[mark], self._tokens[mark]
            page = await self._page(channel, token, ids[-1] - next_id + 1)
            held = page.history.events
            for each in ids[len(found) :]:
                if each - next_id >= len(held):
                    break
                found.append(copy := pb.HistoryEvent())  # So that the page can be freed.
                copy.CopyFrom(held[each - next_id])
            next_id, token = next_id + len(held), page.next_page_token
        return found

    def gaps(self, last: int) -> list[tuple[int, int]]:
        """The longest stretches without an event, and the one from the latest event to `last`."""
        return [*((at, at + length) for length, at in self._gaps), (self._latest, last)]

    def decision_before(self, event_id: int) -> int:
        """The event that ends the latest decision up to this one, or 0."""
        index = bisect.bisect_right(self.decisions, event_id)
        return self.decisions[index - 1] if index else 0

    async def _page(
        self, channel: Channel, token: bytes, size: int
    ) -> pb.GetWorkflowExecutionHistoryResponse:
        await asyncio.sleep(0)  # In process, a call need not give other tasks a turn.
        request = pb.GetWorkflowExecutionHistoryRequest(
            next_page_token=token, page_size=size, **self._request
        )
        return await channel.call(methods.HISTORY, request)

    def _take(self, page: Iterable[pb.HistoryEvent]) -> None:
        for event in page:
            self.length += 1
            field = event.WhichOneof("attributes") or ""
            if field.startswith("decision_task"):
                self._decision(event, field)
            elif field:
                self.work.append(self.length)
                outcome = _ENDINGS.get(field, "")
                if outcome in _BAD:
                    self.problems.append(self.length)
                at = instant(event.event_time)
                self._step(getattr(event, field), at, outcome)
                if self._latest and at - self._latest > SECOND:
                    keep = heapq.heappush if len(self._gaps) < _GAPS else heapq.heappushpop
                    keep(self._gaps, (at - self._latest, self._latest))
                self._latest = max(at, self._latest)

    def _decision(self, event: pb.HistoryEvent, field: str) -> None:
        if field == "decision_task_started_event_attributes":
            self._deciding_since = instant(event.event_time)
        if not (outcome := _ENDINGS.get(field)):
            return
        self.decisions.append(self.length)
        if outcome == "completed":
            return
        self.work.append(self.length)
        what, at = getattr(event, field), instant(event.event_time)
        if what.new_run_id:
            self.reset_from = what.base_run_id, self.length
            self._end(self._begin("decision", "Reset", at), at, "reset")
        elif events.tone(event) == "bad":
            self.problems.append(self.length)
            self._end(self._begin("decision", "Decision", at), at, outcome)

    def _step(self, what: Any, at: int, outcome: str) -> None:
        match what:
            case pb.ActivityTaskScheduledEventAttributes():
                self._begin("activity", what.activity_type.name, at)
            case pb.ActivityTaskStartedEventAttributes():
                if step := self.steps.get(what.scheduled_event_id):
                    step.started, step.attempts = at, what.attempt + 1
            case _ if outcome:
                began = (getattr(what, field, 0) for field in events.ORIGINS)
                if step := self.steps.get(next(filter(None, began), 0)):
                    self.timers.pop(step.event_id, None)
                    self._end(step, at, outcome)
            case pb.MarkerRecordedEventAttributes():
                self._marker(markers.read(what), at)
            case pb.WorkflowExecutionSignaledEventAttributes():
                self._signal(what.signal_name, at)
            case pb.TimerStartedEventAttributes():
                wait = span(what.start_to_fire_timeout)
                step = self.timers[self.length] = self._begin("timer", words.span(wait), at)
                step.started, step.due = at, at + wait
            case pb.StartChildWorkflowExecutionInitiatedEventAttributes():
                self._begin("child", what.workflow_type.name, at)
            case pb.ChildWorkflowExecutionStartedEventAttributes():
                if step := self.steps.get(what.initiated_event_id):
                    step.started = at
            case pb.WorkflowExecutionStartedEventAttributes():
                self.began = at

    def _signal(self, name: str, at: int) -> None:
        self.signals.append(self.length)
        if name.startswith(reserved.UPDATE):
            update_id, name = reserved.parse_update(name)
            step = self._updates[update_id] = self._begin("update", name, at)
            step.started = at
        else:
            self._end(self._begin("signal", name, at), at, "received")

    def _marker(self, marker: markers.Marker, at: int) -> None:
        if marker.outcome in _BAD:
            self.problems.append(self.length)
        if marker.kind == "local activity":  # History has only its end. It ran in this decision.
            step = self._begin("local activity", marker.name, self._deciding_since or at)
            step.started = step.began
            self._end(step, at, marker.outcome)
        elif marker.kind == "update":
            self.signals.append(self.length)
            if marker.name in self._updates:
                self._end(self._updates.pop(marker.name), at, marker.outcome)

    def _begin(self, kind: Kind, name: str, at: int) -> Step:
        name = sys.intern(words.cut(name, _NAME))
        step = self.steps[self.length] = Step(self.length, kind, name, at)
        return step

    def _end(self, step: Step, at: int, outcome: str) -> None:
        step.ended, step.outcome, step.last_id = at, outcome, self.length


class Digests:
    """Those of the runs that were looked at last."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, str, str], Digest] = OrderedDict()

    async def of(self, channel: Channel, domain: str, info: pb.WorkflowExecutionInfo) -> Digest:
        """Visitors share them. That one has `info` shows that they may read the run."""
        execution, kept = info.workflow_execution, self._kept
        key = (domain, execution.workflow_id, execution.run_id)
        digest = kept[key] = kept.get(key) or Digest(domain, execution)
        kept.move_to_end(key)
        await digest.extend(channel, info.history_length)
        while len(kept) > _KEPT_RUNS or sum(each.length for each in kept.values()) > _KEPT_EVENTS:
            kept.popitem(last=False)
        return digest
