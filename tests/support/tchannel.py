"""A TChannel client that can also send what no real one would."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass

from tenuto.wire.address import split_address
from tenuto.wire.tchannel import frames
from tenuto.wire.tchannel.frames import Checksum, Fault, Type
from tenuto.wire.thrift import binary, calls, shape
from tenuto.wire.thrift.tables import twin

INIT = frames.frame(Type.INIT, 1, b"\0\2" + frames.pairs({"host_port": "0.0.0.0:0"}, 2))
TRACING = bytes(range(25))


def named(name):
    return name if "::" in name else f"WorkflowService::{name}"


def struct(message):
    return shape.writer(twin(message.DESCRIPTOR), binary.FORM)(message)


def arguments(name, /, **fields):
    call = calls.named(named(name))
    request = struct(call.request_type(**fields))
    return binary.encode(binary.packer(call.arguments)({"request": request}))


def outcome(name, data):
    """The response, or `Thrown`."""
    call = calls.named(named(name))
    result = vars(binary.decode(call.result, data))
    for kind in result.keys() - {"success"}:
        raise Thrown(kind, vars(result[kind]))
    read = shape.reader(twin(call.response_type.DESCRIPTOR), binary.FORM)
    return call.response_type(**read(result["success"])) if result else None


def head(ttl=60_000, scheme="thrift"):
    transport = frames.pairs({"as": scheme, "cn": "test"}, 1)
    return ttl.to_bytes(4) + TRACING + frames.sized(b"cadence-frontend", 1) + transport


def call_frames(id, name, data, headers=None, checksum=Checksum.CRC32, **options):
    parts = (named(name).encode(), frames.pairs(headers or {}, 2), data)
    return list(frames.fragments(Type.CALL, id, head(**options), checksum, parts))


def reply(body):
    cursor = frames.Cursor(body)
    flags, code = cursor.take(2)
    assert (cursor.take(25), cursor.pairs(1)) == (TRACING, [(b"as", b"thrift")])
    return code, frames.Message(flags, cursor)


@dataclass
class Thrown(Exception):
    kind: str
    fields: dict


@dataclass
class Refused(Exception):
    fault: Fault
    message: str


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.ids = reader, writer, itertools.count(2)
        self._answers, self._partial, self._deframer = {}, {}, frames.Deframer()
        self._reading = asyncio.Lock()

    async def answer(self, id):
        """A reply's code and message, or another frame's type. Nothing is read between these."""
        while id not in self._answers:
            async with self._reading:
                if id not in self._answers:
                    await self._read()
        if isinstance(found := self._answers.pop(id), Exception):
            raise found
        return found

    async def _read(self):
        if not (data := await self.reader.read(1 << 20)):
            raise EOFError
        for kind, id, body in self._deframer.feed(data):
            if kind == Type.ERROR:
                self._answers[id] = Refused(Fault(body[0]), body[28:].decode())
            elif kind == Type.REPLY:
                self._partial[id] = reply(body)
            elif kind == Type.REPLY_MORE:
                self._partial[id][1].add(body)
            else:
                self._answers[id] = Type(kind)
            if id in self._partial and self._partial[id][1].is_whole:
                self._answers[id] = self._partial.pop(id)

    def send(self, name, data, **options):
        self.writer.writelines(call_frames(id := next(self.ids), name, data, **options))
        return id

    async def result(self, name, id):
        code, message = await self.answer(id)
        try:
            response = outcome(name, message.arguments()[2])
        except Thrown:
            assert code == 1
            raise
        assert code == 0
        return response

    async def call(self, name, options=None, /, **fields):
        return await self.result(name, self.send(name, arguments(name, **fields), **options or {}))

    async def ping(self):
        """When it returns, the server has read all that was sent before."""
        self.writer.write(frames.frame(Type.PING, id := next(self.ids)))
        assert await self.answer(id) == Type.PONG


@contextlib.asynccontextmanager
async def dial(address, greets=True, tls=None):
    client = Client(*await asyncio.open_connection(*split_address(address), ssl=tls))
    try:
        if greets:
            client.writer.write(INIT)
            assert await client.answer(1) == Type.INIT_REPLY
        yield client
    finally:
        client.writer.transport.abort()
