"""Each Thrift call as the route that serves it: its arguments, its result and its exceptions."""

import functools
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from tenuto.wire import admin, errors, methods, pb
from tenuto.wire.errors import ApiError, BadRequest, Code, Unimplemented, WorkflowExists
from tenuto.wire.thrift import binary, shape
from tenuto.wire.thrift.binary import FORM, Member
from tenuto.wire.thrift.tables import rows, twin

_WORKFLOWS = "WorkflowService::"


class Call:
    def __init__(self, name: str, words: list[str]) -> None:
        service, _, call = name.partition("::")
        home, call = admin if service == "AdminService" else pb, call[0].upper() + call[1:]
        self.request_type = getattr(home, f"{call}Request")
        self.response_type = getattr(home, f"{call}Response")
        declare = admin.method if home is admin else methods.cadence
        self.path: str = declare(self.request_type, self.response_type).path

        asked, answered = twin(self.request_type.DESCRIPTOR), twin(self.response_type.DESCRIPTOR)
        self._read, self._write = shape.reader(asked, FORM), shape.writer(answered, FORM)
        self.arguments = binary.struct([Member(1, "request", binary.struct_of(asked))])
        outcomes = [] if "void" in words else [Member(0, "success", binary.struct_of(answered))]
        self._throws, number = set[type](), 0
        for given, _, error in (word.rpartition("=") for word in words if word != "void"):
            number, kind = int(given or number + 1), getattr(errors, error)
            outcomes.append(Member(number, error, _exception(kind)))
            self._throws.add(kind)
        self.result = binary.struct(outcomes)
        self._pack = binary.packer(self.result)

    def request(self, data: bytes) -> Message:
        try:
            with binary.bounded():
                given = binary.decode(self.arguments, data).request
                fields = {} if given is None else self._read(given)
        except ValueError as error:
            raise BadRequest(f"The request is malformed: {error}") from None
        known = self.request_type.DESCRIPTOR.fields_by_name
        if mask := known.get("update_mask"):  # Thrift's update changes all that it mentions.
            fields[mask.name] = {"paths": [f for f in fields if known[f].number > mask.number]}
        request: Message = self.request_type(**fields)
        return request

    def success(self, response: Any) -> bytes:
        return binary.encode(self._pack({"success": self._write(response)}))

    def failure(self, error: ApiError) -> bytes | None:
        """None if the call declares no exception for it.

        Clients retry what has no type, so a refusal that will not pass counts as a bad request.
        """
        is_final = not error.retryable and error.code != Code.INTERNAL
        kinds = [*type(error).__mro__, *[BadRequest] * is_final]
        kind: Any = next((kind for kind in kinds if kind in self._throws), None)
        if kind is None:
            return None
        detail = error.detail if type(error.detail) is kind.detail_type else None
        write = shape.writer(_details(kind), FORM)
        values = vars(write(detail or (kind.detail_type or Empty)()))
        exception = binary.packer(_exception(kind))(values | {"message": error.status().message})
        return binary.encode(self._pack({kind.__name__: exception}))


def names() -> list[str]:
    return [name if "::" in name else _WORKFLOWS + name for name in rows("calls")]


@functools.cache
def named(name: str) -> Call:
    if name not in names():
        raise Unimplemented(f"This server has no call {name:.200}.")
    return Call(name, rows("calls")[name.removeprefix(_WORKFLOWS)])


def _details(kind: type[ApiError]) -> shape.Twin:
    return twin((kind.detail_type or Empty).DESCRIPTOR)


@functools.cache
def _exception(kind: type[ApiError]) -> binary.Kind:
    message = Member(10 if kind is WorkflowExists else 1, "message", binary.BYTES)
    return binary.struct([message, *binary.members(_details(kind))])
