"""Which nodes are alive, and which should have each shard. All nodes read it from the same notes.

None of this is needed for safety, which comes from the shards' epochs. A node's lease is counted
in the heartbeats that its reader has managed to write, so that no clock matters, and neither an
outage of the store nor a stall of the reader ends it.
"""

import functools
import hashlib
from collections import Counter
from collections.abc import Mapping

from tenuto.env import SECOND
from tenuto.wire.messages import Record

NOTES = "node/"
BEAT = SECOND // 2
LEASE_BEATS = 8


class Member(Record):
    address: str
    host: str
    secret: bytes  # Whoever can read it from the store may call this node as its peer.
    joined_at: int
    beat: int = 0
    is_ready: bool = False  # From when it is in touch with the others, until it begins to leave.
    cut_off: list[str] = []  # Nodes that it cannot talk to.

    def __repr__(self) -> str:
        return self.address


class Roster:
    def __init__(self) -> None:
        self.alive: dict[str, Member] = {}
        self.serving: tuple[str, ...] = ()
        """Those that should have shards."""

        self._changes: dict[str, tuple[int, int]] = {}  # Its last beat, and ours when we saw that.

    def read(self, members: Mapping[str, Member], began: int, ended: int) -> list[str]:
        """Take in notes whose reading began and ended at these beats of ours. Returns the dead."""
        known, self._changes = self._changes, {}
        for node, member in members.items():
            last = known.get(node)
            self._changes[node] = last if last and last[0] == member.beat else (member.beat, ended)
        self.alive = {
            node: members[node]
            for node, (_, at) in sorted(self._changes.items())
            if began - at < LEASE_BEATS
        }
        self.serving = _connected({n: each for n, each in self.alive.items() if each.is_ready})
        return [node for node in self._changes if node not in self.alive]


def _connected(members: dict[str, Member]) -> tuple[str, ...]:
    """Leave out the worst connected, or else the newest, until the rest can all talk."""
    broken = {frozenset((a, b)) for a in members for b in members[a].cut_off if b in members}
    while broken:
        counts = Counter(node for pair in broken for node in pair)
        worst = max(counts, key=lambda node: (counts[node], members[node].joined_at, node))
        broken = {pair for pair in broken if worst not in pair}
        del members[worst]
    return tuple(members)


@functools.lru_cache(maxsize=4)
def assign(nodes: tuple[str, ...], shards: int) -> list[str]:
    """By rendezvous hashing, so a node that joins or leaves moves only its own share."""
    return [
        max(nodes, key=lambda node: hashlib.sha256(f"{node}/{shard}".encode()).digest())
        for shard in range(shards)
    ]
