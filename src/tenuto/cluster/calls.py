"""The calls that nodes make of each other.

Adjacent versions work together: from one to the next, calls may be added, and records may gain
fields that have defaults. A release that does either raises `VERSION`.
"""

import hmac
from typing import Any

import msgspec
from google.protobuf import message_factory
from google.protobuf.message import Message

from tenuto.core.letters import Letter
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest, Unimplemented
from tenuto.wire.messages import ActivityTask, DecisionTask, Empty, Poll, Record
from tenuto.wire.methods import Codec, Method

VERSION = 1
PREFIX = "/tenuto.v1.Peer/"


def credential(secret: bytes, link_id: str, version: int) -> str:
    return f"{version}:{hmac.digest(secret, f'{version}:{link_id}'.encode(), 'sha256').hex()}"


def check_credential(given: str, secret: bytes, link_id: str, otherwise: str) -> None:
    number = given.partition(":")[0][:9]
    version = int(number) if number.isascii() and number.isdigit() else 0
    if not hmac.compare_digest(given.encode(), credential(secret, link_id, version).encode()):
        raise BadRequest(otherwise)
    if abs(version - VERSION) > 1:
        raise Unimplemented(
            f"One node has version {VERSION} of the calls between nodes, and the other {version}. "
            "Upgrade all of them by one release at a time."
        )


def _pack(message: Message) -> msgspec.msgpack.Ext:
    name = message.DESCRIPTOR.full_name
    return msgspec.msgpack.Ext(0, name.encode() + b" " + message.SerializeToString())


def _unpack(_code: int, packed: memoryview) -> Message:
    name, _, data = bytes(packed).partition(b" ")
    kind: Any = pb.History.DESCRIPTOR.file.pool.FindMessageTypeByName(name.decode())
    return message_factory.GetMessageClass(kind).FromString(data)


def codec(kind: Any) -> Codec[Any]:
    """For records that may hold protobuf messages."""
    return Codec(
        msgspec.msgpack.Encoder(enc_hook=_pack).encode,
        msgspec.msgpack.Decoder(kind, ext_hook=_unpack).decode,
    )


def _method(name: str, request: Any, response: Any) -> Method[Any, Any]:
    return Method(PREFIX + name, codec(request), codec(response))


class Envelope(Record):
    """Any call, with what is known of the client that it is made for."""

    path: str
    request: bytes
    link: str
    knows_completed: bool
    answers_on_decisions: bool
    token: bytes = b""
    is_server: bool = False


class Address(Record):
    domain_id: str
    workflow_id: str
    run_id: str = ""


class Step(Record):
    """One of the transitions in `engine.afar`."""

    address: Address
    name: str
    arguments: bytes


class Delivery(Record):
    domain_id: str
    letter: Letter
    epoch: int  # Of the receiver's shard, from before the letter was read.
    stamp: tuple[int, int]  # The sender's epoch, and how many letters its node has given up on.


class Revoke(Record):
    link: str
    domain_ids: frozenset[str] | None  # Where its tasks are taken back. None is everywhere.


class Watch(Record):
    queue: str
    kind: int
    rate: float


class Borrow(Record):
    queue: str
    rate: float
    count: int


class Polled(Record):
    """What one node knows of a task list's workers."""

    kind: int
    rate: float
    pollers: dict[str, tuple[int, float]]  # Each identity's last poll and its rate.


class Fetch(Record):
    poll: Poll
    sticky: str


_ENCODED: Codec[bytes] = Codec(bytes, bytes)

ENVELOPE: Method[Envelope, bytes] = Method(PREFIX + "Envelope", codec(Envelope), _ENCODED)
PING: Method[str, bool] = _method("Ping", str, bool)
LOOK: Method[Empty, Empty] = _method("Look", Empty, Empty)
RELOAD_DOMAINS: Method[Empty, Empty] = _method("ReloadDomains", Empty, Empty)
STEP: Method[Step, bytes] = Method(PREFIX + "Step", codec(Step), _ENCODED)
DELIVER: Method[Delivery, str | None] = _method("Deliver", Delivery, str | None)
PLACED: Method[Address, None] = _method("Placed", Address, None)
REVOKE: Method[Revoke, Empty] = _method("Revoke", Revoke, Empty)
DISMISS: Method[str, Empty] = _method("Dismiss", str, Empty)
WATCH: Method[Watch, bool] = _method("Watch", Watch, bool)
BORROW: Method[Borrow, int | None] = _method("Borrow", Borrow, int | None)
HURRY: Method[str, Empty] = _method("Hurry", str, Empty)
ABANDON: Method[str, Empty] = _method("Abandon", str, Empty)
POLLED: Method[str, dict[str, Polled]] = _method("Polled", str, dict[str, Polled])
FETCH_DECISIONS: Method[Fetch, list[DecisionTask]] = _method(
    "FetchDecisions", Fetch, list[DecisionTask]
)
FETCH_ACTIVITIES: Method[Fetch, list[ActivityTask]] = _method(
    "FetchActivities", Fetch, list[ActivityTask]
)
