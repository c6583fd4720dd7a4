"""The schemas in the package: for each store a snapshot, and the steps that lead to it."""

from importlib import resources
from importlib.resources.abc import Traversable

import msgspec

from tenuto.store.protocol import StoreError


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    version: str
    description: str
    changes: list[str]


def number(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))


def _folder(store: str) -> Traversable:
    return resources.files(__name__) / store


def snapshot(store: str) -> str:
    (file,) = (each for each in _folder(store).iterdir() if each.name.startswith("schema."))
    return file.read_text(encoding="utf-8")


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


def check(store: str, found: str | None, where: str) -> None:
    """A later minor version only adds, so nodes of the release before can go on using it.

    A SQLite file has no other nodes, and its statements count on the very columns that they know.
    """
    ours = current(store)
    if found is None or number(found) < number(ours):
        raise StoreError(
            f"{where} has schema {found}, and this version of Tenuto needs {ours}. "
            "Run `tenuto schema update`."
        )
    if number(found)[0] > number(ours)[0] or (store == "sqlite" and found != ours):
        raise StoreError(
            f"{where} has schema {found}, and this version of Tenuto uses {ours}. "
            "Upgrade Tenuto to the version that wrote it, or a later one."
        )
