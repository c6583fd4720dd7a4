"""Reads the two tables beside this module, when they are first needed."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

_ROW = re.compile(r"^(\w.*?):(?!\S)(.*?)(?=^\S|\Z)", re.MULTILINE | re.DOTALL)
_WORD = re.compile(r"(?:(\d+)=)?([^:/]+)(?::(\w+))?(?:/(\w+))?")


@dataclass(frozen=True, slots=True, eq=False)
class Slot:
    """One field of a Thrift struct."""

    number: int
    name: str
    path: tuple[Any, ...]
    """The protobuf fields that lead to its value, or to the message that has its `group`."""

    note: str = ""
    group: tuple[Slot, ...] = ()


@functools.cache
def rows(table: str) -> dict[str, list[str]]:
    text = resources.files(__package__).joinpath(f"{table}.txt").read_text(encoding="utf-8")
    found = _ROW.findall(text)
    return {name: words.split() for names, words in found for name in names.split()}


@functools.cache
def twin(descriptor: Any) -> tuple[Slot, ...]:
    words = rows("twins")[descriptor.name] if descriptor.fields else []
    slots = _slots(descriptor, iter(words))
    return tuple(s for s in slots if "-" + ".".join(field.name for field in s.path) not in words)


def kind_of(field: Any) -> str | None:
    return field.message_type.name if field.message_type else None


def map_value(field: Any) -> Any:
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def _slots(descriptor: Any, words: Iterator[str]) -> Iterator[Slot]:
    number = 0
    for word in words:
        if word == ")":
            return
        if word.startswith("-"):
            continue
        given, dotted, note, name = _WORD.findall(word)[0]
        number = int(given) if given else number // 10 * 10 + 10
        if dotted == "(":
            yield Slot(number, name, (), group=tuple(_slots(descriptor, words)))
        elif note == "case":
            yield Slot(number, name, (), note)
        elif dotted.endswith(".*"):
            part = descriptor.fields_by_name[dotted.removesuffix(".*")]
            yield from (replace(slot, path=(part, *slot.path)) for slot in twin(part.message_type))
        else:
            path = tuple(_path(descriptor, dotted))
            usual = path[-1].json_name + ("Seconds" if kind_of(path[-1]) == "Duration" else "")
            yield Slot(number, name or usual, path, note)


def _path(descriptor: Any, dotted: str) -> Iterator[Any]:
    for name in dotted.split("."):
        yield (field := descriptor.fields_by_name[name])
        descriptor = field.message_type
