"""The clusters that replicate to each other, and the failover versions that each of them owns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tenuto.wire.errors import BadRequest

Forwarding = Literal["nothing", "writes", "everything"]


class Member(NamedTuple):
    initial_version: int
    address: str = ""  # Of one or more of its nodes.


@dataclass(frozen=True, slots=True)
class Group:
    here: str
    primary: str
    members: Mapping[str, Member]
    increment: int = 10
    forwarding: Forwarding = "writes"
    secret: bytes = field(default=b"", repr=False)

    @property
    def others(self) -> list[str]:
        return [name for name in self.members if name != self.here]

    def check(self, cluster: str) -> None:
        if cluster not in self.members:
            raise BadRequest(
                f"There is no cluster {cluster[:100]!r}. This server is {self.here}"
                + (f", beside {', '.join(self.others)}." if self.others else ".")
            )

    def next_version(self, cluster: str, version: int) -> int:
        """The cluster's first that is not below this one."""
        self.check(cluster)
        return version + (self.members[cluster].initial_version - version) % self.increment

    def owner(self, version: int) -> str:
        wanted = version % self.increment
        return next((name for name, m in self.members.items() if m.initial_version == wanted), "")


ALONE = Group("cluster0", "cluster0", {"cluster0": Member(0)})
