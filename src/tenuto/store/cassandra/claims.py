"""Who has each shard. It is one register, so that a claim of any number of shards is one write."""

from collections.abc import Callable

import msgspec

from tenuto.store.cassandra import registers
from tenuto.store.cassandra.session import Session


class Shard(msgspec.Struct, array_like=True):
    epoch: int = 0
    owner: str = ""
    writer: int = 0  # The open store that claimed it.
    unsettled: list[tuple[int, int]] = []
    """Earlier writers, with their epochs, who may not be fenced yet or have a commit to apply."""

    def tenures(self) -> list[tuple[int, int]]:
        return [*self.unsettled, (self.writer, self.epoch)] if self.writer else []


class Claims(msgspec.Struct, array_like=True):
    shards: list[Shard]
    floor: int = 0
    """No settled tenure wrote with a later timestamp."""


_decode = msgspec.msgpack.Decoder(Claims).decode


def _decoded(found: dict[str, bytes], shards: int) -> Claims:
    return _decode(found[""]) if found else Claims([Shard() for _ in range(shards)])


async def read(session: Session, shards: int) -> Claims:
    return _decoded(await registers.read(session, "claims"), shards)


async def change(session: Session, shards: int, edit: Callable[[Claims], None]) -> Claims:
    def edited(found: dict[str, bytes]) -> tuple[str, bytes] | None:
        claims = _decoded(found, shards)
        edit(claims)
        data = msgspec.msgpack.encode(claims)
        return None if data == found.get("") else ("", data)

    return _decoded(await registers.change(session, "claims", edited), shards)
