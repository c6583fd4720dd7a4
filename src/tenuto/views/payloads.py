"""Payloads as text. The work that one takes is bounded by the length that is asked for."""

import asyncio
import codecs
import itertools
import re
import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

import msgspec

from tenuto.sdk import claims
from tenuto.sdk.payloads import PayloadError
from tenuto.views import words
from tenuto.wire import limits, methods, references
from tenuto.wire.errors import BadRequest
from tenuto.wire.messages import BlobChunk
from tenuto.wire.methods import Channel

Form = Literal["empty", "json", "text", "bytes", "encrypted", "offloaded", "unreadable"]

LIMIT = 16 * limits.KIB
_ZLIB = claims.envelope("zlib")[:-1]
_DEEPEST = 32  # Indenting takes the square of the depth.
_STRINGS = re.compile(rb'"(?:[^"\\]|\\.)*+"')
_BRACKETS = re.compile(rb"[\[\]{}]")
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_split = msgspec.json.Decoder(msgspec.Raw).decode_lines


@dataclass(frozen=True)
class Shown:
    text: str
    """The content; or, if it is encrypted, offloaded or unreadable, a sentence that says so."""

    form: Form
    size: int
    """In bytes, before compression or offloading, where that is known."""

    is_cut: bool = False
    is_compressed: bool = False
    is_on_server: bool = False
    """It was offloaded, and `pieces` can fetch it."""


def show(data: bytes, limit: int = LIMIT, *, indent: bool = True) -> Shown:
    """In at most `limit` characters. Several arguments get a line each, or else a comma between."""
    data = data.removeprefix(claims.JAVA_INLINE)
    if data.startswith(claims.JAVA_REFERENCE):
        reference = data[1:300].decode(errors="replace")
        return Shown(words.cut(f"Offloaded to a store: {reference}", limit), "offloaded", len(data))
    if not data.startswith(references.MARK):
        text, form, is_cut = _plain(data, len(data), limit, indent)
        return Shown(text, form, len(data), is_cut)
    try:
        return _enveloped(data, limit, indent)
    except (PayloadError, ValueError, zlib.error) as error:
        return Shown(words.cut(f"Unreadable: {error}", limit), "unreadable", len(data))


def line(data: bytes, limit: int = 100) -> str:
    return show(data, limit, indent=False).text.replace("\n", " ")


async def pieces(data: bytes, channel: Channel, domain: str) -> AsyncIterator[bytes]:
    """All of it, a little at a time: fetched if it is on the server, and decompressed."""
    inflater, is_first = None, True
    async for piece in _stored(data.removeprefix(claims.JAVA_INLINE), channel, domain):
        if is_first and piece.startswith(_ZLIB):
            inflater, piece = zlib.decompressobj(), bytes(claims.unwrap(piece)[1])
        is_first = False
        if inflater is None:
            yield piece
        while inflater and not inflater.eof and (plain := _inflate(inflater, piece)):
            yield plain
            piece = inflater.unconsumed_tail
            await asyncio.sleep(0)


async def _stored(data: bytes, channel: Channel, domain: str) -> AsyncIterator[bytes]:
    if not (shown := show(data, 1)).is_on_server:
        yield data
        return
    digest = claims.unwrap(data)[0][1]
    for index in range(-(-shown.size // limits.BLOB_CHUNK_BYTES)):
        yield await channel.call(methods.GET_BLOB, BlobChunk(domain, digest, index))
        await asyncio.sleep(0)


def _inflate(inflater: zlib._Decompress, data: bytes) -> bytes:
    try:
        return inflater.decompress(data, limits.MIB)
    except zlib.error as error:
        raise BadRequest(f"A compressed payload is damaged: {error}") from None


def values(data: bytes) -> list[bytes]:
    """The JSON values that follow one another in it; none if it is not JSON."""
    try:
        return [bytes(value) for value in _split(data)]
    except msgspec.DecodeError, RecursionError:
        return []


def _enveloped(data: bytes, limit: int, indent: bool) -> Shown:
    head, body = claims.unwrap(data)
    match head:
        case ["aes-gcm", key]:
            return Shown(words.cut(f"Encrypted with the key {key}", limit), "encrypted", len(body))
        case ["blob", digest, size, place]:
            where = "the server" if place == "server" else "a store"
            text = words.cut(f"{words.size(int(size))} offloaded to {where}: {digest}", limit)
            return Shown(text, "offloaded", int(size), is_on_server=place == "server")
        case ["zlib", size]:
            start = zlib.decompressobj().decompress(body, 4 * limit)
            text, form, is_cut = _plain(start, int(size), limit, indent)
            return Shown(text, form, int(size), is_cut, is_compressed=True)
    raise PayloadError(f"it has the unknown envelope {' '.join(head)!r}")


def _plain(data: bytes, size: int, limit: int, indent: bool) -> tuple[str, Form, bool]:
    if not data:
        return "", "empty", False
    data = data[: 4 * limit]
    is_partial = len(data) < size
    form: Form = "text"
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(data, final=not is_partial)
    except UnicodeDecodeError:
        text = None
    if text is None or _CONTROLS.search(text):
        form, text = "bytes", data[:limit].hex(" ")
    elif not is_partial and (found := values(data)) and _is_shallow(data):
        parts = [msgspec.json.format(value, indent=2 if indent else 0).decode() for value in found]
        form, text = "json", ("\n" if indent else ", ").join(parts)
    return words.cut(text, limit), form, is_partial or len(text) > limit


def _is_shallow(json: bytes) -> bool:
    steps = (1 if each in b"[{" else -1 for each in _BRACKETS.findall(_STRINGS.sub(b"", json)))
    return max(itertools.accumulate(steps), default=0) <= _DEEPEST
