"""Messages as JSON: protobuf's standard form, and the further ones that Cadence's library reads.

Python's parser is lenient where that one is strict. It would take any text for base64, and with
unknown fields it would pass over a misspelt enum value.
"""

import base64
import functools
import re
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message

from tenuto.wire.errors import BadRequest, Internal
from tenuto.wire.values import duration, parse_span

_SECONDS = re.compile(r"-?[\d.]+s")


def parse[M: Message](data: bytes, message: M) -> M:
    """Fill in a message. Raises `BadRequest`."""
    try:
        given = msgspec.json.decode(data or b"{}")
        return json_format.ParseDict(_standard(given, message.DESCRIPTOR), message)
    except (json_format.ParseError, ValueError, RecursionError) as error:
        raise BadRequest(f"The request is malformed: {error}") from None


def encode(message: Message) -> bytes:
    try:
        return msgspec.json.encode(json_format.MessageToDict(message)) + b"\n"
    except (json_format.SerializeToJsonError, ValueError) as error:
        raise Internal(f"The response has no JSON form: {error}") from None


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    return {name: field for field in kind.fields for name in (field.name, field.json_name)}


def _standard(given: Any, kind: Any) -> Any:
    """Without unknown fields."""
    match kind.full_name, given:
        case "google.protobuf.Duration", str() if not _SECONDS.fullmatch(given):
            return duration(parse_span(given)).ToJsonString()
        case "google.protobuf.FieldMask", {"paths": [*paths]}:
            return ",".join(re.sub("_(.)", lambda at: at[1].upper(), str(p)) for p in paths)
        case name, _ if name.startswith("google.protobuf."):
            return given
        case _, dict():
            fields = _fields(kind)
            return {key: _field(given[key], fields[key]) for key in given if key in fields}
    raise ValueError(f"a {kind.name} must be an object.")


def _field(given: Any, field: Any) -> Any:
    if field.is_repeated and isinstance(given, list):
        return [_value(each, field) for each in given]
    if isinstance(given, dict) and (kind := field.message_type) and kind.GetOptions().map_entry:
        return {key: _value(each, _fields(kind)["value"]) for key, each in given.items()}
    return _value(given, field)


def _value(given: Any, field: Any) -> Any:
    if given is not None and field.message_type:
        return _standard(given, field.message_type)
    if given is not None and field.type == field.TYPE_BYTES:
        try:
            padded = given + "=" * (-len(given) % 4)
            base64.b64decode(padded.replace("-", "+").replace("_", "/"), validate=True)
        except ValueError, TypeError:
            raise ValueError(f"{field.json_name} must be a string in base64.") from None
    return given
