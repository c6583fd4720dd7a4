"""Sizes, times and the API's constants as people write them."""

from google.protobuf.descriptor import EnumDescriptor

from tenuto.env import DAY, MILLISECOND, MINUTE, SECOND
from tenuto.wire.values import FOREVER, to_datetime

_UNITS = ((DAY, "d"), (60 * MINUTE, "h"), (MINUTE, "m"), (SECOND, "s"))


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int) -> str:
    return cut(" ".join(cut(text, 4 * limit).split()), limit)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(length: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if length >> power:
            return f"{length / (1 << power):.1f} {unit}"
    return count(length, "byte")


def span(micros: int) -> str:
    """In its two largest units, such as `3m 20s`."""
    if micros >= FOREVER:
        return "no limit"
    if micros <= 0:
        return "0s"
    if micros < SECOND:
        return f"{round(micros / MILLISECOND, 0 if micros >= 10 * MILLISECOND else 1):g}ms"
    if micros < 10 * SECOND:
        return f"{round(micros / SECOND, 1):g}s"
    parts: list[str] = []
    for length, unit in _UNITS:
        number, micros = divmod(micros, length)
        if number or parts:
            parts.append(f"{number}{unit}" if number else "")
    return " ".join(parts[:2]).strip()


def time(micros: int) -> str:
    """As RFC 3339, in UTC."""
    try:
        return to_datetime(micros).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    except OverflowError:
        return "out of range"


def constant(kind: EnumDescriptor, number: int) -> str:
    """`TIMEOUT_TYPE_START_TO_CLOSE` is "start to close"."""
    if number not in kind.values_by_number:
        return str(number)
    prefix = kind.values[0].name.removesuffix("INVALID")
    return str(kind.values_by_number[number].name).removeprefix(prefix).replace("_", " ").lower()
