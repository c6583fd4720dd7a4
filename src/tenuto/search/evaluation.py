"""Holds one run to a filter, where there is no database to do that."""

import fnmatch
import functools
import operator
import re
from collections.abc import Callable, Sequence

from tenuto.search.attributes import Value
from tenuto.search.query import All, Either, Filter, Not


def _lowered(text: str) -> str:
    """As in SQL, only ASCII letters have a case."""
    return text.encode().lower().decode()


@functools.lru_cache(64)
def _glob(pattern: str) -> str:
    def translated(found: re.Match[str]) -> str:
        letter = found[0][-1]
        return {"%": "*", "_": "?"}.get(found[0], f"[{letter}]" if letter in "*?[" else letter)

    return re.sub(r"\\?.", translated, _lowered(pattern), flags=re.DOTALL)


_TESTS: dict[str, Callable[..., bool]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, *choices: value in choices,
    "between": lambda value, low, high: low <= value <= high,
    "like": lambda value, pattern: fnmatch.fnmatchcase(_lowered(value), _glob(pattern)),
    "phrase": lambda value, *phrases: any(phrase in value for phrase in phrases),
    "exists": lambda _: True,
}


def passes(where: Filter, values_of: Callable[[str], Sequence[Value]]) -> bool:
    match where:
        case All(parts):
            return all(passes(part, values_of) for part in parts)
        case Either(parts):
            return any(passes(part, values_of) for part in parts)
        case Not(test):
            return not passes(test, values_of)
    return any(_TESTS[where.operator](value, *where.values) for value in values_of(where.name))
