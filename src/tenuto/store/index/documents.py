"""A run as the index holds it: only what is searched. Memos and results stay in the store.

An attribute's field is under a group that gives its type, so a new one needs no change of mapping.
"""

import string
from collections import defaultdict
from typing import Any

from tenuto.search import attributes
from tenuto.search.attributes import Kind, Kinds, Value
from tenuto.store.protocol import LISTED, Listing
from tenuto.wire import pb

_GROUPS = {Kind.KEYWORD: "text", Kind.STRING: "words", Kind.DOUBLE: "real"}
_TYPES: dict[str, dict[str, Any]] = {
    "text": {"type": "keyword", "ignore_above": 8191},  # Lucene would refuse a longer term.
    "folded": {"type": "keyword", "doc_values": False, "ignore_above": 8191},  # For LIKE.
    "words": {"type": "text", "analyzer": "whitespace", "norms": False},
    "whole": {"type": "long"},
    "real": {"type": "double"},
}
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

SETTINGS = {"index.mapping.total_fields.limit": 10_000}
MAPPING = {
    "date_detection": False,
    "dynamic_templates": [
        {group: {"path_match": f"{group}.*", "mapping": how}} for group, how in _TYPES.items()
    ],
    "properties": {"bytes": {"type": "long", "index": False}, "deleted_at": {"type": "long"}},
}


def _group(kind: Kind) -> str:
    return _GROUPS.get(kind, "whole")


def field(name: str, kind: Kind) -> str:
    return f"{_group(kind)}.{name}"


def field_type(kind: Kind) -> Any:
    return _TYPES[_group(kind)]["type"]


def fold(text: str) -> str:
    return text.translate(_LOWER)


def plain(value: Value, kind: Kind) -> Value:
    """Lucene tells -0.0 from 0.0, and does not take true for 1."""
    if isinstance(value, str):
        return value
    return value + 0.0 if kind == Kind.DOUBLE else int(value)


def custom(listing: Listing) -> dict[str, bytes]:
    fields = pb.WorkflowExecutionInfo.FromString(listing.details).search_attributes.indexed_fields
    return {name: payload.data for name, payload in fields.items()}


def document(listing: Listing, own: dict[str, bytes], kinds: Kinds) -> dict[str, Any]:
    """`own` is what `custom` gave."""
    values = {name: attributes.values(kinds[name], data) for name, data in own.items()}
    for name, where in LISTED.items():
        if (value := getattr(listing, where)) is not None:
            values[name] = [value]
    groups = defaultdict[str, dict[str, Any]](dict)
    for name, each in values.items():
        if each:
            groups[_group(kinds[name])][name] = [plain(value, kinds[name]) for value in each]
            if kinds[name] in (Kind.KEYWORD, Kind.STRING):
                groups["folded"][name] = [fold(str(value)) for value in each]
    return {**groups, "bytes": listing.size}
