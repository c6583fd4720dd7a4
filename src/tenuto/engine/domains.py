"""The domains and the search attributes, all in memory, and written through to the store.

A built-in domain is known from the start, but is stored and listed only once it is used.
"""

import asyncio
from collections.abc import Awaitable, Callable

from google.protobuf.message import DecodeError

from tenuto.core import builtin, search_attributes
from tenuto.core.domains import Domain, built_in
from tenuto.core.group import Group
from tenuto.core.placement import revised
from tenuto.core.tuning import Tuning
from tenuto.search.attributes import DEFAULTS, Kind, Kinds
from tenuto.store.protocol import DomainRow, Store, StoreError
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest, DomainExists, NotFound, Unavailable, not_active


class Domains:
    def __init__(self, store: Store, group: Group, announce: Callable[[], Awaitable[None]]) -> None:
        """`announce` returns once the other nodes know of a change."""
        self._by_name = {name: Domain.of(built_in(name, group), group) for name in builtin.IDS}
        self.by_id = {domain.id: domain for domain in self._by_name.values()}
        self.search_kinds: Kinds = DEFAULTS
        self.tuning = Tuning(group.here)
        self.rebuilt: dict[str, int] = {}
        self.changes = 0
        self.on_change: list[Callable[[], None]] = []
        self._group = group
        self._revisions: dict[str, int] = {}
        self._store = store
        self._announce = announce
        self._turn = asyncio.Lock()

    async def load(self) -> None:
        """Reads may overlap, so one only ever adds to what is known."""
        added = await self._store.attribute_kinds()
        if added.keys() - self.search_kinds:
            self.search_kinds = {
                **self.search_kinds,
                **{name: Kind(n) for name, n in added.items()},
            }
            self._changed()
        rows = await self._store.domains()
        if not (newer := [row for row in rows if row.revision > self._revisions.get(row.id, 0)]):
            return
        try:
            read = {row.id: Domain.of(pb.Domain.FromString(row.data), self._group) for row in newer}
        except DecodeError:
            raise StoreError("A domain's record is damaged. Restore a backup.") from None
        self._revisions |= {row.id: row.revision for row in newer}
        self.by_id = dict(sorted((self.by_id | read).items()))
        self._by_name = {
            domain.name: domain for domain in self.by_id.values() if not domain.is_deleted
        }
        self._changed()

    def _changed(self) -> None:
        self.changes += 1
        for tell in self.on_change:
            tell()

    async def refresh(self) -> None:
        """For an answer that must include what another node has just changed."""
        if self._store.is_shared:
            await self.load()

    async def find(self, name: str) -> Domain | None:
        if name not in self._by_name:
            await self.refresh()
        return self._by_name.get(name)

    def listed(self) -> list[Domain]:
        """Those that are not deleted, in order of id."""
        return [domain for domain in self._by_name.values() if domain.id in self._revisions]

    @property
    def is_empty(self) -> bool:
        return not self._revisions

    def named(self, name: str) -> Domain:
        domain = self._by_name.get(name)
        if domain is not None:
            return domain
        if not name:
            raise BadRequest("The domain is not set.")
        raise NotFound(
            f"There is no domain {name!r}. Register it: tenuto --domain NAME domain register"
        )

    def with_id(self, domain_id: str) -> Domain:
        domain = self.by_id.get(domain_id)
        if domain is None:
            raise NotFound(f"There is no domain with the id {domain_id!r}.")
        return domain

    async def register(self, record: pb.Domain) -> None:
        async with self._turn:
            if record.name in builtin.IDS or not await self._put(record):
                raise DomainExists(f"The domain {record.name} already exists.")

    async def store_builtin(self, name: str) -> None:
        async with self._turn:
            if builtin.IDS[name] not in self._revisions:
                await self._put(self.named(name).record)

    async def change(self, name: str, change: Callable[[pb.Domain], pb.Domain]) -> pb.Domain:
        async with self._turn:
            await self.refresh()
            record = change(self.named(name).record)
            if not await self._put(record):
                raise Unavailable(f"The domain {name} was changed meanwhile. Try again.")
        return record

    async def revise(self, name: str, change: Callable[[pb.Domain], pb.Domain]) -> pb.Domain:
        """Change its settings, which for a global domain only the primary cluster may."""

        def counted(old: pb.Domain) -> pb.Domain:
            self.check_primary(old)
            return revised(old, change(old), self._group)

        return await self.change(name, counted)

    def check_primary(self, record: pb.Domain) -> None:
        if record.is_global_domain and self._group.here != self._group.primary:
            raise not_active(record.name, self._group.here, self._group.primary)

    async def merge(
        self, theirs: pb.Domain, merge: Callable[[pb.Domain, pb.Domain], pb.Domain]
    ) -> None:
        """Combine another record of a domain with ours, if we have one."""
        async with self._turn:
            await self.refresh()
            ours = self.by_id.get(theirs.id)
            record = merge(ours.record, theirs) if ours else theirs
            if (ours is None or record != ours.record) and not await self._put(record):
                if (other := self._by_name.get(record.name)) and other.id != record.id:
                    raise DomainExists(f"The domain {record.name} already exists.")
                raise Unavailable(f"The domain {record.name} was changed meanwhile. Try again.")

    async def add_search_attributes(self, kinds: dict[str, int]) -> None:
        async with self._turn:
            await self.refresh()
            search_attributes.check_new_kinds(kinds, self.search_kinds)
            try:
                await self._store.add_attribute_kinds(kinds)
            finally:
                await self._spread()

    async def _spread(self) -> None:
        await asyncio.gather(self.load(), self._announce())

    async def _put(self, record: pb.Domain) -> bool:
        revision = self._revisions.get(record.id, 0) + 1
        try:
            row = DomainRow(record.id, record.name, revision, record.SerializeToString())
            return await self._store.put_domain(row)
        finally:
            await self._spread()  # Also after a failure, which may have been written all the same.
