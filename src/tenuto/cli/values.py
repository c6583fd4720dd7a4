"""The kinds of value that flags take, as people write them. Times and spans are microseconds."""

import re
from collections.abc import Callable
from typing import Any

import click

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_LONGEST = 100 * 365 * _DAY
_UNITS = {
    "second": _SECOND,
    "minute": 60 * _SECOND,
    "hour": 3600 * _SECOND,
    "day": _DAY,
    "week": 7 * _DAY,
    "month": 30 * _DAY,
    "year": 365 * _DAY,
}
_LETTERS = dict(zip("smhdwMy", _UNITS.values(), strict=True))
_LARGEST = 2**31 - 1  # Of the API's counts.


def _counted(text: str) -> int | None:
    """`15m`, `2 days` or `3M`, which is months."""
    if not (match := re.fullmatch(r"([0-9]{1,9}) ?([A-Za-z]+)", text)):
        return None
    number, unit = match.groups()
    size = _LETTERS.get(unit) or _LETTERS.get(unit.lower())
    size = size or _UNITS.get(unit.lower().removesuffix("s"))
    return size and int(number) * size


def span(text: str) -> int:
    """`90`, `90s`, `1h30m` or `2d`."""
    from tenuto.wire.values import parse_span

    text = text.lower().replace(" ", "")
    micros = _counted(text) or parse_span(f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text)
    if micros > _LONGEST:
        raise ValueError(f"{text} is more than 100 years")
    return micros


def time(text: str) -> int:
    """RFC 3339, a date in UTC, Unix nanoseconds, or an age such as `15m`."""
    from datetime import UTC, datetime

    from tenuto.wire.values import from_datetime

    text = text.strip()
    if (age := _counted(text.removesuffix(" ago"))) is not None:
        return max(0, from_datetime(datetime.now(UTC)) - age)
    if re.fullmatch(r"[0-9]+", text):
        if text != "0" and not 18 <= len(text) <= 19:
            raise ValueError(f"a number is Unix nanoseconds, of 19 digits; {text} has {len(text)}")
        return int(text) // 1000
    spelled = re.sub(r"^(\d{4})[/.](\d\d)[/.]", r"\1-\2-", text.upper())
    spelled = re.sub(r" (?=[+-]\d)", "", re.sub(r" ?(UTC|GMT)$", "Z", spelled))
    try:
        parsed = datetime.fromisoformat(spelled if len(spelled) > 10 else f"{spelled}T00:00Z")
    except ValueError:
        raise ValueError(
            f"cannot read {text!r} as a time. Put the year first, as in 2030-01-31T12:00:00Z, "
            "or give an age such as 15m"
        ) from None
    if parsed.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone. Add Z for UTC, or an offset such as +01:00")
    if not 1970 <= parsed.year < 2262:
        raise ValueError(f"{text!r} is not between the years 1970 and 2261")
    return from_datetime(parsed)


class _Parsed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """`name` is how the help shows the value."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def whole(least: int, most: int = _LARGEST) -> _Parsed:
    """Like `click.IntRange`, but it does not crowd the help with bounds that nobody meets."""
    return _Parsed("n", click.IntRange(least, most))


COUNT, PAGE_SIZE = whole(0), whole(1)
TIME, SPAN = _Parsed("time", time), _Parsed("seconds", span)
SECONDS = _Parsed("seconds", lambda text: span(text) / _SECOND)


def _squeezed(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


class Word(click.Choice[str]):
    """One of some names, in any case and with any dashes. `also` has other spellings of them."""

    def __init__(self, *names: str, also: dict[str, str] | None = None) -> None:
        super().__init__(names)
        self._meanings = {_squeezed(name): name for name in names} | (also or {})

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(self._meanings.get(_squeezed(value), value), param, ctx)


class Enum(Word):
    """One of the API's enums. The names are in its order, and it counts from 1.

    With `numbered`, a name may also be given as `cadence` takes it: by its number, from 0.
    """

    def __init__(self, *names: str, numbered: bool = False) -> None:
        super().__init__(*names, also={str(n): name for n, name in enumerate(names) if numbered})

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return list(self.choices).index(super().convert(value, param, ctx)) + 1

    def word(self, number: int) -> str:
        """A value that is not set means the first."""
        return list(self.choices)[max(number, 1) - 1]


ATTRIBUTE_TYPE = Enum("string", "keyword", "int", "double", "bool", "datetime", numbered=True)
CONSISTENCY = Enum("eventual", "strong")


def split(texts: tuple[str, ...]) -> list[str]:
    """The values of a flag that may be repeated, and may have several with commas between."""
    return [part.strip() for text in texts for part in text.split(",") if part.strip()]
