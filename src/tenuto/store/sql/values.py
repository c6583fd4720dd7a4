"""An attribute's values as text that sorts as they do, so that one index serves every kind.

Neither server has a type that holds each 64-bit integer and each double exactly.
"""

import struct

from tenuto.search.attributes import Value

HEAD = 200
"""How many characters of a value are indexed. With the longest name, that fits an index's key."""

TEXT, WHOLE, REAL = range(3)

_SIGN, _ALL = 1 << 63, (1 << 64) - 1
_NO_REST = 0x800  # An integer of 64 bits is at most 512 from the nearest double.


def form(value: Value) -> int:
    return TEXT if isinstance(value, str) else REAL if isinstance(value, float) else WHOLE


def sortable(value: Value) -> str:
    """A number is the bits of the nearest double, and then how far it is from that."""
    if isinstance(value, str):
        return value
    nearest = value + 0.0  # This also makes one of the two zeros.
    bits = int.from_bytes(struct.pack(">d", nearest))
    rest = 0 if isinstance(value, float) else value - int(nearest)
    return f"{bits ^ (_ALL if bits & _SIGN else _SIGN):016x}{_NO_REST + rest:03x}"


def restored(text: str, form: int) -> Value:
    if form == TEXT:
        return text
    bits = int(text[:16], 16)
    nearest: float = struct.unpack(">d", (bits ^ (_SIGN if bits & _SIGN else _ALL)).to_bytes(8))[0]
    return nearest if form == REAL else int(nearest) + int(text[16:], 16) - _NO_REST
