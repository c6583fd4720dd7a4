"""What a token lets its holder do in a domain, by the groups that the domain's data names."""

from dataclasses import dataclass
from enum import IntEnum

from tenuto.core import builtin
from tenuto.wire import pb

READ_GROUPS, PROCESS_GROUPS, WRITE_GROUPS = "READ_GROUPS", "PROCESS_GROUPS", "WRITE_GROUPS"


class Level(IntEnum):
    SEE = 0  # What both readers and workers need.
    READ = 1
    PROCESS = 2
    WRITE = 3


KEYS = {
    Level.SEE: (READ_GROUPS, PROCESS_GROUPS, WRITE_GROUPS),
    Level.READ: (READ_GROUPS, WRITE_GROUPS),
    Level.PROCESS: (PROCESS_GROUPS, WRITE_GROUPS),
    Level.WRITE: (WRITE_GROUPS,),
}

type Groups = tuple[frozenset[str], ...]
"""For each level."""


def listed(record: pb.Domain, *keys: str) -> frozenset[str]:
    return frozenset(name for key in keys for name in record.data.get(key, "").split())


def groups_of(record: pb.Domain) -> Groups:
    """The server's own workflows act in every domain, so no group may start or run them."""
    highest = Level.READ if record.name in builtin.IDS else Level.WRITE
    return tuple(listed(record, *KEYS[each]) if each <= highest else frozenset() for each in Level)


@dataclass(frozen=True, slots=True)
class Rights:
    name: str
    groups: frozenset[str]
    is_admin: bool
    expiry: int

    def may(self, level: Level, groups: Groups) -> bool:
        return self.is_admin or not self.groups.isdisjoint(groups[level])

    def lack(self, level: Level, domain: str) -> str:
        """It does not tell whether the domain exists."""
        if domain in builtin.IDS and level > Level.READ:
            return f"This needs an admin's token, since {domain} is the server's own domain."
        where = f"the domain {domain[:200]!r}" if domain else "the call's domain"
        groups = " ".join(sorted(self.groups))[:200] or "it has none"
        return (
            f"None of the token's groups ({groups}) is in {' or '.join(KEYS[level])} of {where}, "
            "or there is no such domain."
        )
