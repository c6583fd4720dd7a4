"""One store's index in a cluster.

Every write has a version that begins with the epoch of its run's shard, and the cluster keeps only
the highest. A deleted run leaves an empty document for a day. So a write that comes late, or from a
deposed node, cannot bring back an older state. Searches go through an alias that only a complete
index has.
"""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from tenuto.env import DAY, MILLISECOND, SECOND, Env
from tenuto.search.attributes import DEFAULTS, SYSTEM, Kind, Kinds
from tenuto.search.query import Query
from tenuto.store.index import documents, queries
from tenuto.store.index.cluster import Cluster, Refused
from tenuto.store.index.registry import Registration
from tenuto.store.protocol import (
    Found,
    Listing,
    Place,
    SearchTimedOut,
    Store,
    StoreError,
    shard_of,
)
from tenuto.wire.errors import BadRequest
from tenuto.wire.limits import MIB

_WRITE_BITS = 36  # Of a version. Above them is the epoch.
_WRITE_TIME = 30 * SECOND
_BULK_BYTES = 4 * MIB
_SWEPT = 1000
_SEARCHES = 8  # At once.


class Incomplete(StoreError):
    def __init__(self, where: str) -> None:
        super().__init__(
            f"The search index at {where} is being built. Try again soon. If this lasts, check "
            "that every server has --search-index, and see their logs."
        )


class State(NamedTuple):
    build: str  # Tells it from an earlier index of its name. Empty if Tenuto has not created it.
    is_complete: bool


class SearchIndex:
    def __init__(self, cluster: Cluster, store: Store, env: Env, of: Registration) -> None:
        self.registration, self.name = of, of.name
        self._alias = f"{self.name}-complete"
        self._cluster, self._store, self._env = cluster, store, env
        self._kinds: Kinds = {**SYSTEM, **DEFAULTS}
        self._type = ""  # Elasticsearch 6 wants one in mappings and writes.
        self._writes = 0
        self._slots = asyncio.Semaphore(_SEARCHES)

    async def state(self) -> State:
        try:
            (found,) = (await self._cluster.call("GET", f"/{self.name}")).values()
        except Refused as error:
            if error.kind != "index_not_found_exception":
                raise
            return State("", False)
        self._type = "/_doc" if "_doc" in found["mappings"] else ""
        mapping = found["mappings"].get("_doc", found["mappings"])
        return State(mapping.get("_meta", {}).get("build", ""), self._alias in found["aliases"])

    async def delete(self) -> None:
        try:
            await self._cluster.call("DELETE", f"/{self.name}", timeout=_WRITE_TIME)
        except Refused as error:
            if error.kind != "index_not_found_exception":
                raise

    async def create(self) -> None:
        await self.delete()  # A write just after a deletion makes one without our mapping.
        version = (await self._cluster.call("GET", "/"))["version"]
        mapping: Any = documents.MAPPING | {"_meta": {"build": self._env.new_id()}}
        if "distribution" not in version and version["number"].startswith("6."):
            mapping = {"_doc": mapping}
        body = {"settings": documents.SETTINGS, "mappings": mapping}
        await self._cluster.call("PUT", f"/{self.name}", body, _WRITE_TIME)

    async def fill(self, build: str) -> None:
        """Its writes beat those of earlier epochs, and lose to those of each shard's owner."""
        store, claims = self._store, await self._store.claims()
        async for page in store.dump(Listing):
            if (await self.state()).build != build:
                return
            shards = {e.run_id: shard_of(e.domain_id, e.workflow_id, store.shards) for e in page}
            await self._write(
                {id: claims[s].epoch << _WRITE_BITS for id, s in shards.items()}, page
            )
        if (await self.state()).build == build:
            await self._cluster.call("PUT", f"/{self.name}/_alias/{self._alias}", None, _WRITE_TIME)

    async def update(self, epochs: Mapping[str, int]) -> None:
        """Write the present state of runs whose shards we have claimed. One call at a time."""
        self._writes += 1
        versions = {id: epoch << _WRITE_BITS | self._writes for id, epoch in epochs.items()}
        await self._write(versions, await self._store.listings(list(epochs)))

    async def _write(self, versions: Mapping[str, int], listings: list[Listing]) -> None:
        custom = [documents.custom(listing) for listing in listings]
        kinds = await self._knowing(name for own in custom for name in own)
        sources = {
            listing.run_id: documents.document(listing, own, kinds)
            for listing, own in zip(listings, custom, strict=True)
        }
        lines, gone = bytearray(), {"deleted_at": self._env.clock.now()}
        for run_id, version in versions.items():
            action = {"index": {"_id": run_id, "version": version, "version_type": "external"}}
            lines += _lines([action, sources.get(run_id, gone)])
            if len(lines) >= _BULK_BYTES:
                await self._bulk(bytes(lines))
                lines.clear()
        await self._bulk(bytes(lines))

    async def _bulk(self, lines: bytes) -> None:
        if not lines:
            return
        path = f"/{self.name}{self._type}/_bulk?filter_path=items.*.status,items.*.error"
        for item in (await self._cluster.call("POST", path, lines, _WRITE_TIME))["items"]:
            (result,) = item.values()
            if "error" in result and result["status"] != 409:  # That has a later version.
                raise self._cluster.refusal(result["status"], result["error"])

    async def sweep(self) -> bool:
        """Forget some runs that were deleted over a day ago. Says whether that was all."""
        old = {"range": {"deleted_at": {"lt": self._env.clock.now() - DAY}}}
        body = {"query": old, "size": _SWEPT, "_source": False}
        hits = (await self._cluster.call("POST", f"/{self.name}/_search", body))["hits"]["hits"]
        await self._bulk(_lines({"delete": {"_id": hit["_id"]}} for hit in hits))
        return len(hits) < _SWEPT

    async def _knowing(self, names: Iterable[str]) -> Kinds:
        if not self._kinds.keys() >= set(names):
            added = await self._store.attribute_kinds()
            self._kinds = {**{name: Kind(kind) for name, kind in added.items()}, **self._kinds}
        return self._kinds

    async def count(self, domain_id: str, query: Query, end: int) -> int:
        kinds = await self._knowing(queries.names(query.filter))
        body = {"query": queries.matching(domain_id, query.filter, kinds), "size": 0}
        total = (await self._hits(body | {"track_total_hits": True}, end))["total"]
        return int(total["value"] if isinstance(total, dict) else total)

    async def search(
        self, domain_id: str, query: Query, after: Place | None, limit: int, size: int, end: int
    ) -> Found:
        kinds = await self._knowing({query.order_by, *queries.names(query.filter)})
        hits: list[Any] = []
        for body in queries.pages(domain_id, query, after, kinds):
            if (room := limit + 1 - len(hits)) > 0:
                body |= {"size": room, "_source": ["bytes"], "track_total_hits": False}
                hits += (await self._hits(body, end))["hits"]
        places: list[Place] = []
        for hit in hits[:limit]:
            places.append(Place(hit["sort"][0] if len(hit["sort"]) > 1 else None, hit["_id"]))
            if (size := size - hit["_source"]["bytes"]) <= 0:
                break
        ids = [place.run_id for place in places]
        found = {each.run_id: each for each in (await self._store.listings(ids) if ids else ())}
        more_after = places[-1] if len(hits) > len(places) else None
        return Found([found[id] for id in ids if id in found], more_after)

    async def _hits(self, body: queries.Json, end: int) -> Any:
        path, clock = f"/{self._alias}/_search?allow_partial_search_results=false", self._env.clock
        try:
            async with asyncio.timeout((end - clock.now()) / SECOND), self._slots:
                # It shows what has been written, and tells a silent cluster from a slow search.
                await self._cluster.call("POST", f"/{self._alias}/_refresh")
                left = max(end - clock.now(), MILLISECOND)
                body = body | {"timeout": f"{(left + SECOND) // MILLISECOND}ms"}
                answer = await self._cluster.call("POST", path, body, left + self._cluster.patience)
        except TimeoutError:
            raise SearchTimedOut from None
        except Refused as error:
            if error.kind == "index_not_found_exception":
                raise Incomplete(self._cluster.where) from None
            if error.status == 400 or "maxClauseCount" in str(error):
                raise BadRequest(f"{error} Make the query simpler.") from None
            raise
        return answer["hits"]


def _lines(values: Iterable[Any]) -> bytes:
    return msgspec.json.Encoder().encode_lines(values)
