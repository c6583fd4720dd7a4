"""Parses Cadence's query language. Each error points at its place in the text."""

import contextlib
import difflib
import functools
import math
import re
from datetime import datetime
from typing import Any, NoReturn

import msgspec
from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from tenuto.search import attributes
from tenuto.search.attributes import SYSTEM, Kind, Kinds, Value
from tenuto.search.query import All, Either, Filter, Not, Query, Test
from tenuto.wire import limits
from tenuto.wire.errors import BadRequest

_GRAMMAR = r"""
    start: [either] [order]
    order: _ORDER _BY NAME [ASC | DESC]
    ?either: all (_OR all)*
    ?all: term (_AND term)*
    ?term: "(" either ")"
         | NAME COMPARISON value                   -> compare
         | NAME [NOT] _IN "(" value ("," value)* ")" -> among
         | NAME [NOT] _BETWEEN value _AND value    -> between
         | NAME [NOT] _LIKE STRING                 -> like
    ?value: NUMBER | STRING | WORD

    _AND.2: /and\b/i
    _OR.2: /or\b/i
    _IN.2: /in\b/i
    _BETWEEN.2: /between\b/i
    _LIKE.2: /like\b/i
    _ORDER.2: /order(?=\s+by\b)/i
    _BY.2: /by\b/i
    NOT.2: /not\b/i
    ASC.2: /asc\b/i
    DESC.2: /desc\b/i
    WORD: /(missing|true|false)\b/i
    NAME: /[A-Za-z_][A-Za-z0-9_-]*|`[^`]+`/
    COMPARISON: /!=|<>|<=|>=|=|<|>/
    NUMBER: /[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
    STRING: /'([^'\\]|\\.|'')*'|"([^"\\]|\\.|"")*"/s
    %ignore /\s+/
"""

_EXPECTED = {
    "NAME": "an attribute",
    "COMPARISON": "a comparison",
    "NUMBER": "a number",
    "STRING": "a quoted string",
    "WORD": "missing",
    "LPAR": "(",
    "RPAR": ")",
    "COMMA": "a comma",
    "_ORDER": "ORDER BY",
    "$END": "the end",
}
_CLOSED = ("COMPLETED", "FAILED", "CANCELED", "TERMINATED", "CONTINUED_AS_NEW", "TIMED_OUT")
_STATUSES = {"CloseStatus": _CLOSED, "ExecutionStatus": ("PENDING", "STARTED", *_CLOSED)}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


@functools.cache
def _lark() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def parse(text: str, custom: Kinds) -> Query:
    """Raises `BadRequest`."""
    if len(text) > limits.QUERY_CHARACTERS:
        raise BadRequest(f"Invalid query. It is above {limits.QUERY_CHARACTERS} characters.")
    reader = _Reader(text, {**SYSTEM, **custom})
    try:
        parts: Any = _lark().parse(text).children
    except UnexpectedInput as error:
        names = getattr(error, "accepts", None) or getattr(error, "allowed", None) or ()
        expected = ", ".join(sorted({_EXPECTED.get(name, name.strip("_")) for name in names}))
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        place = len(text.rstrip()) if at_end else error.pos_in_stream or 0
        reader.refuse(place, f"Invalid query. Expected {expected}")
    where, order = parts
    query = Query() if where is None else Query(reader.filter(where, 0))
    return query if order is None else reader.order(query, *order.children)


class _Reader:
    def __init__(self, text: str, kinds: Kinds) -> None:
        self._text = text
        self._kinds = kinds
        self._values = 0

    def refuse(self, place: Token | int, message: str) -> NoReturn:
        at = place if isinstance(place, int) else place.start_pos or 0
        before, after = (
            re.sub(r"\s", " ", part) for part in (self._text[:at][-40:], self._text[at : at + 40])
        )
        raise BadRequest(
            f"{message} at character {at + 1}:\n{before}{after}\n{'^':>{len(before) + 1}}"
        )

    def _name(self, token: Token, complaint: str = "invalid search attribute") -> str:
        name = token.strip("`")
        if name not in self._kinds:
            folded = {known.lower(): known for known in self._kinds}
            near = difflib.get_close_matches(name.lower()[:100], folded, 1)
            hint = f" (did you mean {folded[near[0]]}?)" if near else ""
            self.refuse(token, f'{complaint} "{name[:100]}"{hint}')
        return name

    def order(self, query: Query, token: Any, direction: Any) -> Query:
        name = self._name(token, "invalid order by attribute")
        if self._kinds[name] == Kind.STRING:
            self.refuse(token, f'invalid order by attribute "{name}": a String has no order')
        return Query(query.filter, name, direction is not None and direction.type == "DESC")

    def filter(self, tree: Any, depth: int) -> Filter:
        if tree.data not in ("all", "either"):
            return self._term(tree)
        if depth >= limits.QUERY_DEPTH:
            while isinstance(tree, Tree):
                tree = tree.children[0]
            self.refuse(tree, f"Invalid query. It is nested more than {limits.QUERY_DEPTH} deep")
        kind = All if tree.data == "all" else Either
        parts: list[Filter] = []
        for child in tree.children:
            part = self.filter(child, depth + 1)
            parts += part.parts if isinstance(part, kind) else [part]
        return kind(tuple(parts))

    def _term(self, tree: Any) -> Filter:
        token, sign, *operands = tree.children
        name = self._name(token)
        kind, negated = self._kinds[name], sign is not None and sign.lower() in ("not", "!=", "<>")
        self._values += len(operands)
        if self._values > limits.QUERY_VALUES:
            self.refuse(token, f"Invalid query. It has more than {limits.QUERY_VALUES} values")
        operator: Any = {"compare": "=" if negated else str(sign), "among": "in"}.get(
            tree.data, str(tree.data)
        )
        if operator == "=" and operands[0].type == "WORD" and operands[0].lower() == "missing":
            return Test(name, "exists") if negated else Not(Test(name, "exists"))
        if operator == "like":
            if kind not in (Kind.KEYWORD, Kind.STRING):
                self.refuse(token, f"Invalid query. LIKE needs text, and {name} is not")
            pattern = _unquote(operands[0], keep_wildcards=True)
            # As on Elasticsearch it matches a prefix: of a Keyword, or of any word of a String.
            if kind == Kind.STRING:
                pattern = "% " + re.sub(r"[^\w%]+", " ", pattern.casefold()).lstrip()
            if len(pattern) > limits.SEARCH_VALUE_BYTES:
                self.refuse(operands[0], "Invalid query. The pattern is longer than any value")
            test = Test(name, "like", (f"{pattern}%",))
        else:
            if kind == Kind.STRING:
                if operator not in ("=", "in"):
                    self.refuse(token, f"Invalid query. {name} is a String, which has no order")
                operator = "phrase"
            test = Test(name, operator, tuple(self._value(name, each) for each in operands))
        return Not(test) if negated else test

    def _value(self, name: str, token: Token) -> Value:
        kind = self._kinds[name]
        text = _unquote(token) if token.type == "STRING" else str(token)
        if kind in (Kind.KEYWORD, Kind.STRING) and token.type != "WORD":
            return attributes.words(text) if kind == Kind.STRING else text
        if kind == Kind.BOOL:
            if text.lower() not in ("true", "false"):
                self.refuse(token, f"Invalid query. {name} is true or false")
            return int(text.lower() == "true")
        is_time = kind == Kind.DATETIME or name in attributes.TIMES
        statuses = _STATUSES.get(name, ())
        if text.upper() in statuses:
            return statuses.index(text.upper())
        with contextlib.suppress(ValueError, OverflowError):
            number = int(text) if re.fullmatch(r"[+-]?\d+", text) else float(text)
            if abs(number) <= attributes.LARGEST or (kind == Kind.DOUBLE and math.isfinite(number)):
                return float(number) if kind == Kind.DOUBLE else number
        with contextlib.suppress(msgspec.ValidationError):
            time = msgspec.convert(text, datetime)  # It rounds as it did for the stored value.
            if is_time and time.tzinfo is not None:
                return attributes.nanos(time)
        if is_time:
            wanted = "Unix nanoseconds, or a time with its zone such as '2030-01-31T12:00:00Z'"
        elif statuses:
            wanted = f"one of {', '.join(statuses)}"
        else:
            wanted = "a quoted string" if kind in (Kind.KEYWORD, Kind.STRING) else "a number"
        self.refuse(token, f"Invalid query. {name} takes {wanted}")


def _unquote(token: str, *, keep_wildcards: bool = False) -> str:
    """In a pattern, a backslash stays before what is to be taken literally."""

    def plain(match: re.Match[str]) -> str:
        if match[1] is None:
            return token[0]
        if match[1] in "%_\\":
            return match[0] if keep_wildcards else match[1]
        return _ESCAPES.get(match[1], match[1])

    return re.sub(rf"\\(.)|{token[0] * 2}", plain, token[1:-1], flags=re.DOTALL)
