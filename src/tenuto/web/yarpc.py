"""Serves a `Service` as Cadence's HTTP API, which follows YARPC: a header names the call."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import msgspec
from google.protobuf import json_format, text_format
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from tenuto.env import MILLISECOND, SECOND, Env
from tenuto.wire import grpc, limits, proto_json, unary
from tenuto.wire.errors import ApiError, BadRequest, Unimplemented, busy
from tenuto.wire.service import Caller, Service
from tenuto.wire.shares import Shares

_SERVICE = "cadence-frontend"
_PROCEDURE = re.compile(r"(uber\.cadence\.[\w.]+)::(\w+)", re.ASCII)
_NO_TTL = 70 * SECOND  # Longer than a poll.
_CONTENT_TYPES = {"json": "application/json", "proto": "application/x-protobuf"}
_WORTH_A_THREAD = 64 * limits.KIB
_CHUNK = 64 * limits.KIB
_DETAILS_CHARACTERS = 256
# By gRPC's code. Any other is 500.
_STATUSES = {3: 400, 4: 504, 5: 404, 6: 409, 7: 403, 8: 429, 9: 400, 10: 409, 11: 400, 12: 501}
_STATUSES |= {14: 503, 16: 401}

type _Reply = tuple[int, dict[str, str], bytes]


def is_call(scope: Scope) -> bool:
    """No page takes a POST at the root."""
    is_named = any(name == b"rpc-procedure" for name, _ in scope["headers"])
    return is_named or (scope["method"] == "POST" and scope["raw_path"] == b"/")


class HttpApi:
    def __init__(self, service: Service, env: Env) -> None:
        self._service, self._env = service, env
        self._arriving = Shares(limits.OPEN_BYTES)
        self._unread = Shares(limits.UNREAD_UNARY_BYTES)
        self._calls: set[asyncio.Task[Any]] = set()

    async def finish(self) -> None:
        """Wait a little for the calls that are open."""
        if self._calls:
            await asyncio.wait(self._calls, timeout=unary.GRACE_SECONDS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, task = Request(scope, receive), asyncio.current_task()
        assert task is not None
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        with (
            contextlib.suppress(ClientDisconnect, TimeoutError),
            _charging(self._unread, request) as charge,
        ):
            try:
                status, headers, body = await self._answer(request)
                if len(body) >= unary.SMALL_REPLY and not charge(len(body)):
                    raise unary.too_much_unread()
            except ApiError as error:
                status, headers, body = _refusal(error, request)
            headers["rpc-service"] = request.headers.get("rpc-service", _SERVICE)
            async with asyncio.timeout(unary.UNREAD_SECONDS):
                await _respond(send, status, headers, body)

    async def _answer(self, request: Request) -> _Reply:
        path, encoding, timeout = _terms(request)
        method, caller = self._service.method(path), _caller(dict(request.scope["headers"]))
        with _charging(self._arriving, request) as charge:
            data = await _body(request, charge)
            if encoding == "json":
                blank = method.request.parse(b"")
                message = await self._convert(len(data), proto_json.parse, data, blank)
            else:
                message = method.request.decode(data, "request")
        size = len(data)
        del data
        serving = self._service.serve(path, message, caller, timeout, size)
        response = await (_while_wanted(serving, request) if self._service.parks(path) else serving)
        if encoding == "json":
            body = await self._convert(response.ByteSize(), proto_json.encode, response)
        else:
            body = method.response.encode(response)
        return 200, {"rpc-status": "success", "content-type": _CONTENT_TYPES[encoding]}, body

    async def _convert[T](self, size: int, work: Callable[..., T], *arguments: Any) -> T:
        """JSON is converted in Python, field by field, which would hold up the engine."""
        if size < _WORTH_A_THREAD:
            return work(*arguments)
        return await self._env.threads.run(lambda: work(*arguments))


@contextlib.contextmanager
def _charging(shares: Shares, request: Request) -> Iterator[Callable[[int], bool]]:
    """Yields the way to take bytes of a share, for the length of the block."""
    try:
        yield lambda size: shares.take(id(request), size)
    finally:
        if used := shares.used(id(request)):
            shares.give_back(id(request), used)


def _terms(request: Request) -> tuple[str, str, int]:
    """The call's path, encoding and timeout."""
    header = request.headers.get
    if request.method != "POST":
        raise BadRequest(f"A call must be a POST, not a {request.method}.")
    if not (procedure := header("rpc-procedure")):
        raise BadRequest(
            "Name the call in the header rpc-procedure, as in "
            "uber.cadence.api.v1.WorkflowAPI::StartWorkflowExecution."
        )
    if (service := header("rpc-service", _SERVICE)) != _SERVICE:
        raise Unimplemented(f"This is the service {_SERVICE}, not {service!r}.")
    if not (named := _PROCEDURE.fullmatch(procedure)):
        raise Unimplemented(f"There is no procedure {procedure!r}. Write PACKAGE.SERVICE::CALL.")
    if (encoding := header("rpc-encoding", "json")) not in _CONTENT_TYPES:
        raise BadRequest(f"The rpc-encoding must be json or proto, not {encoding!r}.")
    if (ttl := header("context-ttl-ms")) is not None and not re.fullmatch("[0-9]{1,12}", ttl):
        raise BadRequest(f"The context-ttl-ms {ttl!r} is not a whole number of milliseconds.")
    return f"/{named[1]}/{named[2]}", encoding, int(ttl) * MILLISECOND if ttl else _NO_TTL


def _caller(given: dict[bytes, bytes]) -> Caller:
    """Never by a cookie, which a browser would send for others."""

    def header(name: str) -> bytes | None:
        return given.get(f"rpc-header-{name}".encode()) or given.get(name.encode())

    caller = unary.caller(header)
    caller.token = caller.token or given.get(b"authorization", b"")
    return caller


async def _body(request: Request, charge: Callable[[int], bool]) -> bytes:
    if (promised := int(request.headers.get("content-length", 0))) > limits.MESSAGE_BYTES:
        raise grpc.too_large(promised)
    data = bytearray()
    async with asyncio.timeout(unary.UNREAD_SECONDS):
        async for chunk in request.stream():
            data += chunk
            if len(data) > limits.MESSAGE_BYTES:
                raise grpc.too_large(len(data))
            if chunk and not charge(len(chunk)):
                raise busy("many bytes of requests in hand")
    return bytes(data)


async def _while_wanted(call: Awaitable[Any], request: Request) -> Any:
    """Cancel a call when its caller leaves, so that no task goes to a dead poll."""
    serving, leaving = asyncio.ensure_future(call), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([serving, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not serving.done():
            raise ClientDisconnect
        return serving.result()
    finally:
        serving.cancel()
        leaving.cancel()


def _refusal(error: ApiError, request: Request) -> _Reply:
    status, details = error.status(), []
    headers = {"rpc-status": "error", "rpc-error-code": error.code.name.lower().replace("_", "-")}
    if (detail := error.detail) is not None:
        name, fields = detail.DESCRIPTOR.name, text_format.MessageToString(detail, as_one_line=True)
        headers["rpc-application-error-name"] = name
        headers["rpc-application-error-details"] = _one_line(
            f"[]{{ {name}{{{fields}}} }}"[:_DETAILS_CHARACTERS]
        )
        details = [{"@type": status.details[0].type_url, **json_format.MessageToDict(detail)}]
    headers["content-type"], body = "text/plain; charset=utf-8", f"{status.message}\n".encode()
    if request.headers.get("rpc-accepts-both-response-error") == "true":  # As YARPC's clients do.
        encoding = "proto" if request.headers.get("rpc-encoding") == "proto" else "json"
        body = msgspec.json.encode(
            {"code": status.code, "message": status.message, "details": details}
        )
        headers |= {
            "content-type": _CONTENT_TYPES[encoding],
            "rpc-both-response-error": "true",
            "rpc-error-message": _one_line(status.message),
            "grpc-status-details-bin": _one_line(body.decode()),  # Clients then read the body.
        }
        body = status.SerializeToString() if encoding == "proto" else body
    return _STATUSES.get(error.code, 500), headers, body


def _one_line(text: str) -> str:
    """As a header's value: its UTF-8, with spaces for control characters."""
    return re.sub(r"[\x00-\x20\x7f]", " ", text.encode().decode("latin-1")).strip(" ")


async def _respond(send: Send, status: int, headers: dict[str, str], body: bytes) -> None:
    """In pieces, so that it lasts until the client has read nearly all."""
    headers["content-length"] = str(len(body))
    pairs = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": pairs})
    for start in range(0, len(body) or 1, _CHUNK):
        end = start + _CHUNK
        await send(
            {"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)}
        )
