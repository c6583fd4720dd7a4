"""Stores as people name them. A URL may hold a credential, so no error repeats one."""

import os
import re
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from tenuto.blobs.folder import Folder
from tenuto.blobs.guarded import Guarded, Listable, stays_inside
from tenuto.blobs.protocol import Blobs, BlobStore
from tenuto.env import Env

_FORMS = (
    "A blob store is file:///folder, s3://bucket/prefix, gs://bucket/prefix, "
    "az://container/prefix, a Path, or an object with put and get methods."
)


def open_blobs(store: str | os.PathLike[str] | BlobStore, env: Env) -> Blobs:
    """Raises ValueError for what cannot be a store. The store itself is not reached until used."""
    if isinstance(store, os.PathLike):
        return Guarded(Folder(Path(store)), env.threads, {})
    if not isinstance(store, str):
        if not all(callable(getattr(store, method, None)) for method in ("put", "get")):
            raise ValueError(f"{type(store).__name__} lacks put or get. {_FORMS}")
        return Guarded(store, env.threads, {})
    return open_url(store, env)


def open_url(store: str, env: Env) -> Listable:
    try:
        url = urlsplit(store, allow_fragments=False)
    except ValueError:
        raise ValueError(f"The blob store's URL is malformed. {_FORMS}") from None
    if url.scheme == "file":
        return Listable(Folder(_folder(url)), env.threads, {})
    if url.scheme in ("s3", "gs", "az"):
        return _cloud(url, env)
    raise ValueError(f"The blob store's URL has no known scheme. {_FORMS}")


def _folder(url: SplitResult) -> Path:
    if url.netloc not in ("", "localhost") or url.query or not url.path.startswith("/"):
        raise ValueError("Write a folder as file:///folder: an absolute path, with no settings.")
    path = unquote(url.path)
    return Path(path[1:] if os.name == "nt" and path[2:3] == ":" else path)


def _cloud(url: SplitResult, env: Env) -> Listable:
    prefix = unquote(url.path).removeprefix("/").removesuffix("/")
    if not re.fullmatch(r"[\w.-]+", url.netloc, re.ASCII) or (prefix and not stays_inside(prefix)):
        raise ValueError(
            f"Write the blob store as {url.scheme}://bucket/prefix. Credentials go in the "
            "provider's environment variables, and a server in ?endpoint=http://host:port."
        )
    try:
        from tenuto.blobs.cloud import Cloud
    except ImportError as error:
        raise ValueError(
            f"A blob store at {url.scheme}:// needs obstore. Run: pip install 'tenuto[blobs]'"
        ) from error
    settings = _settings(url.query)
    cloud = Cloud(url.scheme, url.netloc, prefix, settings, env.threads)
    return Listable(cloud, env.threads, settings)


def _settings(query: str) -> dict[str, str]:
    # parse_qsl would turn each + of a base64 key into a space.
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if not all(name.isidentifier() and value for name, _, value in pairs):
        raise ValueError("Write a blob store's settings as ?name=value&name=value.")
    return {name.lower(): unquote(value) for name, _, value in pairs}
