"""Cadence's dynamic configuration file: for each key, a list of values with their constraints."""

import difflib
import logging
from typing import Any

from tenuto.configuring import Layers, Section, named, nearest
from tenuto.core.tuning import KEYS, Filters, parse

log = logging.getLogger(__name__)

_FILTERS = (
    *("domainName", "domainID", "taskListName", "taskType", "clusterName"),
    *("shardID", "workflowID", "workflowType", "ratelimitKey", "namespace"),  # These match nothing.
)


class _Entry(Section, frozen=True):
    value: Any = None
    constraints: dict[str, str] = {}


class Values:
    def __init__(self, name: str, data: bytes) -> None:
        """Raises `BadSetting`."""
        layers = Layers(dict[str, list[_Entry]])
        layers.add_file(name, data)
        self._entries: dict[str, list[_Entry]] = {}
        others = []
        for given, entries in layers.settle().items():
            if (key := named(given, KEYS)) is None:
                close = difflib.get_close_matches(given, KEYS, n=1, cutoff=0.9)
                others.append(given + "".join(f" ({each}?)" for each in close))
                continue
            if key in self._entries:
                raise layers.refusal(given, "It is given twice.")
            self._entries[key] = checked = []
            for number, entry in enumerate(entries):
                try:
                    parse(key, entry.value)
                    checked.append(
                        _Entry(entry.value, dict(map(_filter, entry.constraints.items())))
                    )
                except ValueError as error:
                    raise layers.refusal(f"{given}[{number}]", str(error)) from None
        if others:
            log.warning("%s has keys that Tenuto does not use: %s", name, ", ".join(others))

    def __call__(self, key: str, filters: Filters) -> Any:
        """The first entry that matches, or else the last that has no constraints."""
        fallback = None
        for entry in self._entries.get(key, ()):
            if not entry.constraints:
                fallback = entry.value
            elif entry.constraints.items() <= filters.items():
                return entry.value
        return fallback


def _filter(constraint: tuple[str, str]) -> tuple[str, str]:
    given, value = constraint
    if not (name := named(given, _FILTERS)):
        raise ValueError(f"There is no filter {given}. {nearest(given, _FILTERS)}")
    if not value:
        raise ValueError(f"Its constraint {given} has no value. Give it one, or take it out")
    if name == "taskType" and not value.isdecimal():
        raise ValueError("Its taskType is 0 for decisions, or 1 for activities")
    return name, value
