"""Whether every shard of this cluster has reached some point, whichever node has it."""

from tenuto.engine.engine import Engine
from tenuto.env import SECOND
from tenuto.replication.calls import Mark
from tenuto.wire.methods import Method


async def lagging(
    engine: Engine, own: dict[int, int], method: Method[Mark, dict[int, int]], mark: Mark
) -> list[int]:
    """The shards that have not. A node speaks only for the epochs that are still the latest."""
    answers = (await engine.peers.everywhere(method, mark, SECOND)).values() if engine.peers else []
    reached = {held for epochs in (own, *answers) for held in epochs.items()}
    claims = await engine.store.claims()
    return [shard for shard, claim in claims.items() if (shard, claim.epoch) not in reached]
