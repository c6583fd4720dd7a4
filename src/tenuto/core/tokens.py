"""The tokens that clients hand back unread: one names a task, the other a page of history."""

from typing import Annotated

from msgspec import Meta, Struct, json, structs

from tenuto.core.run import Run
from tenuto.core.workflow import Turn
from tenuto.wire import limits
from tenuto.wire.messages import Record
from tenuto.wire.methods import Codec, codec

_Name = Annotated[str, Meta(max_length=limits.NAME_BYTES)]
# An empty one would stand for the current run, whose task of the same number is another.
_RunId = Annotated[str, Meta(min_length=1, max_length=limits.NAME_BYTES)]
_EventId = Annotated[int, Meta(ge=1, le=2**62)]


class TaskToken(Record):
    domain_id: _Name
    workflow_id: _Name
    run_id: _RunId
    scheduled_id: int
    attempt: int
    version: int = 0


class _CadenceToken(Struct, rename="camel"):
    domain_id: _Name
    workflow_id: _Name
    run_id: _RunId
    schedule_id: int
    schedule_attempt: int = 0


class PageToken(Record):
    run_id: _Name
    next_id: _EventId
    end_id: _EventId  # The first event that is not part of the range.
    transient: bytes = b""  # A `History` that follows the range's last event.


TASK: Codec[TaskToken] = codec(TaskToken)
PAGE: Codec[PageToken] = codec(PageToken)
_CADENCE = Codec[_CadenceToken](json.encode, json.Decoder(_CadenceToken).decode)


def is_from_cadence(data: bytes) -> bool:
    """An imported activity may still be answered with the token that its source gave out."""
    return data.startswith(b"{")


def of_cadence(data: bytes) -> TaskToken:
    """It lacks its version, which is that of its domain."""
    return TaskToken(*structs.astuple(_CADENCE.decode(data, "task token")))


def for_task(turn: Turn, run: Run, scheduled_id: int, attempt: int) -> bytes:
    where = (turn.domain.id, turn.workflow.workflow_id, run.run_id)
    return TASK.encode(TaskToken(*where, scheduled_id, attempt, run.version))
