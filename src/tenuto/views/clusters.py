"""Replication in words."""

from typing import NamedTuple

from tenuto.env import MILLISECOND
from tenuto.views import words
from tenuto.wire.replication import ClusterInfo, FeedInfo, Replication


def roles(found: Replication, cluster: ClusterInfo) -> str:
    named = {"primary": found.primary, "this one": found.here}
    return ", ".join(role for role, name in named.items() if name == cluster.name)


class Figures(NamedTuple):
    """Of a feed. One is None if the only cluster that knows it is out of reach."""

    lag: int | None
    waiting: int | None
    dead: int | None

    def in_words(self) -> list[str]:
        lag = words.span(max(self.lag, MILLISECOND)) if self.lag else "none"
        texts = (lag, f"{self.waiting or 0:,}", f"{self.dead or 0:,}")
        return ["unknown" if n is None else text for n, text in zip(self, texts, strict=True)]


def figures(found: Replication, feed: FeedInfo) -> Figures:
    lost = {each.name for each in found.clusters if each.trouble}
    lag, waiting = (None, None) if feed.source in lost else (feed.lag, feed.waiting)
    return Figures(lag, waiting, None if feed.target in lost else feed.dead)
