"""Brings the copy of one run up to date.

The description is read first, and then just the events that it counted. History only grows, so the
two show the run at one moment, however busy the source is.
"""

import contextlib
import hashlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from tenuto.core.closing import SERVER_IDENTITY
from tenuto.importing.sides import RunKey, Side
from tenuto.wire import limits, methods, pb
from tenuto.wire.errors import BadRequest, NotFound
from tenuto.wire.imports import Action, AskCopy, Copy, Piece, Stamp
from tenuto.wire.values import attributes, instant

type Result = Literal["copied", "updated", "unchanged", "kept", "gone"]
"""One that is `kept` differs from the source, but goes its own way here."""

_Description = pb.DescribeWorkflowExecutionResponse

_CORRUPTED = "execution corrupted"  # Cadence says so with the error for a run that is not there.
_BY_OTHERS = (
    pb.DecisionTaskStartedEventAttributes,
    pb.DecisionTaskCompletedEventAttributes,
    pb.ActivityTaskCompletedEventAttributes,
    pb.ActivityTaskFailedEventAttributes,
    pb.ActivityTaskCanceledEventAttributes,
    pb.WorkflowExecutionSignaledEventAttributes,
)
_BY_ANYONE = (
    pb.WorkflowExecutionCancelRequestedEventAttributes,
    pb.WorkflowExecutionTerminatedEventAttributes,
)
# Once the workers have left the source, these say nothing of the runs that go on here.
_ENDINGS = (
    pb.WorkflowExecutionTerminatedEventAttributes,
    pb.ChildWorkflowExecutionTerminatedEventAttributes,
    pb.ChildWorkflowExecutionTimedOutEventAttributes,
)


class Unfit(Exception):
    """The source's history of a run does not fit its description, or its copy."""


class _Rewritten(Unfit):
    def __init__(self) -> None:
        super().__init__("Its history at the source no longer begins with the one that was copied.")


@dataclass(slots=True)
class Outcome:
    result: Result
    copy: Copy
    is_open: bool = False  # At the source.
    events: int = 0
    was_used: bool = False
    """Whether a worker or a client has moved it at the source. What the source's clock does to a
    run, this server does to the copy too."""


def _is_by_others(event: pb.HistoryEvent) -> bool:
    what = attributes(event)
    if isinstance(what, pb.WorkflowExecutionStartedEventAttributes):
        return not what.continued_execution_run_id
    if isinstance(what, _BY_ANYONE):
        return what.identity != SERVER_IDENTITY
    return isinstance(what, _BY_OTHERS)


def _stamp(description: _Description) -> Stamp:
    activities, decision = description.pending_activities, description.pending_decision
    pending = sorted(each.SerializeToString(deterministic=True) for each in (*activities, decision))
    info = description.workflow_execution_info
    state = info.history_length, pending, sorted(info.partition_config.items())
    times = [t for each in activities for t in (each.last_started_time, each.last_heartbeat_time)]
    worked_at = max(map(instant, (*times, decision.started_time)))
    return Stamp(hashlib.blake2b(repr(state).encode(), digest_size=16).digest(), max(worked_at, 0))


@dataclass
class Copier:
    source: Side
    target: Side
    is_dry: bool

    async def ask(self, key: RunKey, action: Action = "look") -> Copy:
        try:
            request = AskCopy(self.target.domain, *key, action)
            return await self.target.call(methods.IMPORTED_RUN, request)
        except NotFound:
            if self.is_dry:  # Which has not registered the domain.
                return Copy("absent")
            raise

    async def is_held(self, key: RunKey) -> bool:
        with contextlib.suppress(BadRequest):  # Its ids may be why it could not be copied.
            return (await self.ask(key)).state in ("held", "partial")
        return False

    async def sync(self, key: RunKey) -> Outcome:
        copy = await self.ask(key)
        if copy.state == "own" or (copy.is_closed and copy.stamp):
            return Outcome("unchanged", copy)
        description = None
        try:
            description = await self.source.describe(key)
            try:
                return await self._update(key, copy, description)
            except _Rewritten:  # By a failover between the source's clusters.
                if copy.state not in ("held", "partial"):
                    raise
                return await self._update(key, await self._discard(key), description)
        except NotFound as error:
            is_open = description and not description.workflow_execution_info.close_status
            if is_open or _CORRUPTED in str(error):
                raise
            # It has closed and expired there, so it must not come to life here.
            return Outcome("gone", await self._discard(key))

    async def _discard(self, key: RunKey) -> Copy:
        return Copy("absent") if self.is_dry else await self.ask(key, "discard")

    async def _update(self, key: RunKey, copy: Copy, description: _Description) -> Outcome:
        stamp, length = _stamp(description), description.workflow_execution_info.history_length
        is_open = not description.workflow_execution_info.close_status
        if copy.stamp and copy.stamp.digest == stamp.digest:
            return Outcome("unchanged", copy, is_open)
        outcome = Outcome("updated" if copy.stamp else "copied", copy, is_open)
        outcome.was_used = copy.stamp is not None and stamp.worked_at > copy.stamp.worked_at
        is_ready = copy.state == "held" and copy.is_late and not copy.gaps
        if is_ready or copy.state in ("released", "moved"):
            # The source's timeouts would be wrong here, where its workers and children go on.
            has_ending = False
            async for event in self._news(key, copy, length):
                outcome.was_used |= _is_by_others(event)
                has_ending |= isinstance(attributes(event), _ENDINGS)
            if has_ending and copy.state == "released":
                copy.refusal = "It or a child was ended there, but goes on here."
            if copy.state == "moved" or copy.refusal or not outcome.was_used:
                outcome.result = "kept"
                return outcome
        if self.is_dry:
            outcome.events = max(length + 1 - copy.end_id, 0)
            return outcome
        history, size = pb.History(), 0
        async for event in self._news(key, copy, length):
            if len(history.events) == limits.PAGE_EVENTS or size >= limits.PAGE_BYTES:
                await self._send(key, outcome, description, history, None)
                history, size = pb.History(), 0
            outcome.was_used |= _is_by_others(event)
            history.events.append(event)
            size += event.ByteSize()
        await self._send(key, outcome, description, history, stamp)
        return outcome

    async def _news(self, key: RunKey, copy: Copy, length: int) -> AsyncIterator[pb.HistoryEvent]:
        """The events that the copy lacks. The API has no way to skip the others."""
        last_id = 0
        if length + 1 < copy.end_id:
            raise _Rewritten
        async for page in self.source.history(key, length):
            for event in page:
                if event.event_id != (last_id := last_id + 1):
                    raise Unfit(f"Its history at the source lacks event {last_id}.")
                if last_id >= copy.end_id:
                    yield event
                elif last_id + 1 == copy.end_id and instant(event.event_time) != copy.last_at:
                    raise _Rewritten
        if last_id < length:
            raise Unfit(f"Its history at the source lacks event {last_id + 1}.")

    async def _send(
        self,
        key: RunKey,
        outcome: Outcome,
        description: _Description,
        history: pb.History,
        stamp: Stamp | None,
    ) -> None:
        """The last piece has a stamp."""
        if outcome.copy.refusal:
            return
        info = description.workflow_execution_info
        piece = Piece(
            self.target.domain,
            *key,
            instant(info.start_time),
            info.close_status,
            history.SerializeToString(),
            description.SerializeToString() if stamp else None,
            stamp,
        )
        outcome.copy = await self.target.call(methods.IMPORT_RUN, piece)
        if outcome.copy.refusal:
            outcome.result = "kept"
        elif stamp and outcome.copy.stamp != stamp:
            raise Unfit("Another import of this domain is under way.")
        else:
            outcome.events += len(history.events)
