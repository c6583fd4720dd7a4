"""The schemas in the package: for each store a snapshot, and the steps that lead to it."""

from importlib import resources
from importlib.resources.abc import Traversable

import msgspec


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    version: str
    description: str
    changes: list[str]


def number(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))


def _folder(store: str) -> Traversable:
    return resources.files(__name__) / store


def snapshot(store: str) -> str:
    return (_folder(store) / "schema.sql").read_text(encoding="utf-8")


def versions(store: str) -> dict[str, list[str]]:
    """Each version with its changes, oldest first."""
    found = {}
    for step in (_folder(store) / "versioned").iterdir():
        manifest = msgspec.json.decode((step / "manifest.json").read_bytes(), type=Manifest)
        found[manifest.version] = [
            (step / name).read_text(encoding="utf-8") for name in manifest.changes
        ]
    return {version: found[version] for version in sorted(found, key=number)}


def current(store: str) -> str:
    return list(versions(store))[-1]
