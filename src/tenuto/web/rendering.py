"""The templates, what they may call, and the static files."""

import hashlib
import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

import jinja2
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.views import failures, lanes, payloads, runs, words
from tenuto.web import addresses
from tenuto.wire.values import instant, span

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_TOKENS = re.compile(
    r'(?P<key>"(?:[^"\\]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\]|\\.)*+"?)'
    r'|(?P<literal>[-+.\w]+)|(?P<plain>[^-+.\w"]+)'
)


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
