"""The templates, what they may call, and the static files."""

import hashlib
import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

import jinja2
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.views import clusters, domains, failures, lanes, payloads, runs, words
from tenuto.web import addresses
from tenuto.wire.values import instant, span

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_TOKENS = re.compile(
    r'(?P<key>"(?:[^"\\]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\]|\\.)*+"?)'
    r'|(?P<literal>[-+.\w]+)|(?P<plain>[^-+.\w"]+)'
)
# What a browser would drop, or obey by reordering the text around it. Scripts and emoji need the
# joiners and the direction marks, so those stay.
_UNSEEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff]")


class Assets:
    """Their addresses change with their content, so a browser may keep them."""

    def __init__(self) -> None:
        files = (resources.files(__package__) / "static").iterdir()
        self.files = {
            file.name: (file.read_bytes(), _TYPES[kind])
            for file in sorted(files, key=lambda file: file.name)
            if (kind := file.name.rpartition(".")[2]) in _TYPES
        }
        content = b"".join(data for data, _ in self.files.values())
        self._version = hashlib.sha256(content).hexdigest()[:12]

    def address(self, name: str) -> str:
        return f"/static/{name}?v={self._version}"


def _visible(value: object) -> object:
    """Markup is left alone, so `|e` keeps a value exact where it is to be sent or copied."""
    if not isinstance(value, str) or hasattr(value, "__html__") or value.isprintable():
        return value
    return _UNSEEN.sub(lambda match: f"\\u{ord(match[0]):04x}", value)


def _micros(value: int | Timestamp | Duration) -> int:
    if isinstance(value, int):
        return value
    return instant(value) if isinstance(value, Timestamp) else span(value)


def _tokens(json: str) -> Iterator[tuple[str | None, str]]:
    return ((match.lastgroup, match[0]) for match in _TOKENS.finditer(json))


def _constant(message: Any, field: str) -> str:
    kind, value = message.DESCRIPTOR.fields_by_name[field].enum_type, getattr(message, field)
    return words.constant(kind, value) if value else ""


def templates(assets: Assets) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        asset=assets.address,
        link=addresses.link,
        with_query=addresses.with_query,
        show=payloads.show,
        read_failure=failures.read,
        clusters=clusters,
        domains=domains,
        runs=runs,
        policy=lanes.policy,
        words=words,
    )
    environment.filters.update(
        micros=_micros,
        span=lambda value: words.span(_micros(value)),
        number="{:,}".format,
        constant=_constant,
        tokens=_tokens,
        time=lambda value: words.time(_micros(value)),
    )
    return environment
