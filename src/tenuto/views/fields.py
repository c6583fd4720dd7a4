"""The fields of an event, or of any other message, as a flat list."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.views import failures, payloads, words
from tenuto.wire import pb
from tenuto.wire.values import attributes, instant, span


@dataclass(frozen=True)
class Field:
    name: str
    """Its path, such as `retry_policy.maximum_attempts`."""

    kind: Literal["text", "time", "payload", "failure"]
    value: Any
    """A string, microseconds, bytes or a `Failure`."""

    def text(self, limit: int = payloads.LIMIT, *, indent: bool = True) -> str:
        """Without `indent`, a payload or a failure takes one line."""
        match self.kind:
            case "time":
                return words.time(self.value)
            case "payload" if indent:
                return payloads.show(self.value, limit).text
            case "payload":
                return payloads.line(self.value, limit)
            case "failure":
                problem = failures.read(self.value.reason, self.value.details)
                return words.cut(problem.text(), limit) if indent else problem.line(limit)
        return words.cut(self.value, limit)


def of_event(event: pb.HistoryEvent) -> list[Field]:
    what = attributes(event)
    return [] if what is None else of(what)


def of(message: Message) -> list[Field]:
    """Those that are set."""
    return list(_walk(message, ""))


def _walk(message: Message, prefix: str) -> Iterator[Field]:
    for field, value in message.ListFields():
        name = prefix + field.name
        if isinstance(value, Mapping):
            path = prefix if field.name in ("fields", "indexed_fields") else f"{name}."
            for key in sorted(value):
                yield from _one(f"{path}{key}", field, value[key])
        elif isinstance(value, Message | str | bytes | int | float):
            yield from _one(name, field, value)
        else:
            for index, each in enumerate(value):
                yield from _one(f"{name}.{index}", field, each)


def _one(name: str, field: Any, value: Any) -> Iterator[Field]:
    match value:
        case pb.Payload(data=data) | (bytes() as data):
            if data:
                yield Field(name, "payload", data)
        case pb.Failure():
            if value.reason or value.details:
                yield Field(name, "failure", value)
        case Timestamp():
            yield Field(name, "time", instant(value))
        case Duration():
            if span(value):
                yield Field(name, "text", words.span(span(value)))
        case pb.WorkflowType() | pb.ActivityType() | pb.TaskList():
            yield Field(name, "text", value.name)
        case Message():
            yield from _walk(value, f"{name}.")
        case _ if field.enum_type is not None:
            yield Field(name, "text", words.constant(field.enum_type, value))
        case _:
            yield Field(name, "text", str(value).lower() if value is True else str(value))
