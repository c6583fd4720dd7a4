"""A store stays the cluster that it was, since its data is stamped with that one's versions."""

from tenuto.core.domains import Domain
from tenuto.core.group import Group
from tenuto.store.protocol import IDENTITY, Store, StoreError
from tenuto.wire import pb


async def check(store: Store, group: Group) -> None:
    """Raises `StoreError`."""
    was = (await store.notes(IDENTITY)).get(IDENTITY, b"").decode()
    if not (was or group.others):
        return
    known = (Domain.of(pb.Domain.FromString(row.data), group) for row in await store.domains())
    shared = [domain for domain in known if domain.record.is_global_domain]
    own = group.members[group.here].initial_version
    terms = f"{group.here}, with initial failover version {own} of {group.increment}"
    if was and shared and was != terms:
        raise StoreError(
            f"This store is that of cluster {was}. Start its servers with the --clusters file "
            "that says so."
        )
    if was and not group.others and (replicated := [d for d in shared if d.is_replicated]):
        raise StoreError(
            f"The domain {replicated[0].name} of this store is replicated. Start its servers with "
            "--clusters, or their changes would not reach the other clusters."
        )
    if not was and shared and group.others and (group.here, own) != ("cluster0", 0):
        raise StoreError(
            f"This store has the global domain {shared[0].name}, from when it stood alone. "
            "In the --clusters file, name it cluster0 and give it initialFailoverVersion 0."
        )
    if group.others and was != terms:
        await store.put_note(IDENTITY, terms.encode())
