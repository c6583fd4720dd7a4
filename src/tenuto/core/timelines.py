"""How two clusters' copies of a workflow id compare.

Each change is stamped with the failover version under which it was made, and with a number that
only grows. One cluster owns a version, and never goes back under it, so a stamp names one state
and all that led to it. A timeline lists the last stamp of each of its eras.
"""

from collections.abc import Sequence
from enum import Enum, auto

from tenuto.core.domains import Domain
from tenuto.core.state import Era, Timeline

_ERAS = 32  # A copy that is further behind is taken for a rival, which it then loses to.

PREHISTORY = Era(0, -1, 1)
"""Of what was there before its domain had a second cluster."""


class Relation(Enum):
    SAME = auto()
    BEHIND = auto()
    AHEAD = auto()
    LOSING = auto()
    WINNING = auto()


def _includes(eras: Sequence[Era], others: Sequence[Era]) -> bool:
    return not others or any(era[:2] == others[-1][:2] and era >= others[-1] for era in eras)


def relation(ours: Sequence[Era], theirs: Sequence[Era]) -> Relation:
    """What ours is. Of rivals, the one that was last changed under the higher version wins."""
    if _includes(ours, theirs):
        return Relation.SAME if _includes(theirs, ours) else Relation.AHEAD
    if _includes(theirs, ours):
        return Relation.BEHIND
    return Relation.WINNING if ours[-1] > theirs[-1] else Relation.LOSING


def last_common(ours: Sequence[Era], theirs: Sequence[Era]) -> int:
    """The number of the last change that both have."""
    lasts = {era[:2]: era.last for era in theirs}
    return max((min(era.last, lasts[era[:2]]) for era in ours if era[:2] in lasts), default=0)


def last(timeline: Timeline) -> int:
    return timeline.eras[-1].last if timeline.eras else 0


def advance(timeline: Timeline, domain: Domain, attribute: str, version: int, now: int) -> None:
    """Stamp a change. The numbers follow the clock, so they grow past an id's deletion too."""
    eras, number = timeline.eras, max(last(timeline) + 1, now)
    if attribute != timeline.attribute or (not eras and len(domain.sites) > 1):
        # Two attributes' versions say nothing of each other, so the later start wins.
        nobodys = -1 - domain.group.members[domain.group.here].initial_version
        timeline.attribute, era = attribute, Era(number, nobodys, number)
    else:
        era = Era(eras[-1].since if eras else 0, version, number)
    timeline.eras = [*(each for each in eras[-_ERAS:] if each[:2] != era[:2]), era]
