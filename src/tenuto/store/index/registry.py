"""The note by which every node knows whether its store has a search index.

A node reads it after each claim, and whoever changes it then gives every shard a new epoch. So from
then on no node can commit in ignorance of it, whatever options that node was started with.
"""

import msgspec

from tenuto.env import Env
from tenuto.store import urls
from tenuto.store.protocol import Store, StoreError

NOTE = "search-index"


class Registration(msgspec.Struct, frozen=True):
    """Without a `where`, the index was removed, and the change log is only to be emptied."""

    where: str = ""  # Its URL, without credentials.
    id: str = ""  # Part of its name, so that stores can share a cluster.

    @property
    def name(self) -> str:
        return f"{urls.parse(self.where).database or 'tenuto'}-{self.id}"


def parse(data: bytes) -> Registration:
    return msgspec.json.decode(data, type=Registration)


async def read(store: Store) -> Registration | None:
    data = (await store.notes(NOTE)).get(NOTE)
    return None if data is None else parse(data)


async def register(store: Store, where: str, env: Env) -> Registration:
    found = await read(store)
    if found is None or not found.where:
        found = Registration(where, env.new_id()[-12:])
        await store.put_note(NOTE, msgspec.json.encode(found))
    check(found, where)
    await announce(store, found)
    return found


def check(found: Registration, where: str) -> None:
    if found.where != where:
        raise StoreError(
            f"This store's search index is at {found.where}, not {where}. Give that URL, or run "
            "`tenuto search-index remove` first."
        )


async def announce(store: Store, registration: Registration) -> None:
    """Afterwards every change of a listing is logged."""
    done = f"{NOTE}/{registration.id}"
    if done not in await store.notes(done):
        await _renew_epochs(store)
        await store.put_note(done, b"")


async def remove(store: Store, registration: Registration) -> None:
    await store.put_note(NOTE, msgspec.json.encode(Registration()))
    await store.put_note(f"{NOTE}/{registration.id}", None)
    await _renew_epochs(store)


async def _renew_epochs(store: Store) -> None:
    """Each shard keeps its owner, who claims it again. One that is missed has just been claimed."""
    claims = await store.claims()
    for owner in {claim.owner for claim in claims.values()}:
        await store.claim(owner, {s: c.epoch for s, c in claims.items() if c.owner == owner})
