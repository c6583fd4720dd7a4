"""What an import does to a domain's record.

A domain that is new or empty takes the source's settings, and is *shut* until its runs are
released: a client that came early would start an id again, or be told that its run is not there.
"""

import msgspec

from tenuto.core import builtin, checks, domains
from tenuto.core.domains import Archive, Domain
from tenuto.core.group import Group
from tenuto.env import DAY
from tenuto.wire import imports, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.imports import Origin
from tenuto.wire.values import duration, recast, span


def check(source: pb.Domain, ours: Domain | None, namesake: Domain | None, now: int) -> None:
    """`namesake` is the domain here that has the source's id."""
    name = source.name
    checks.uuid(source.id, "domain's id")
    if name in builtin.IDS:
        raise BadRequest(f"The domain {name} is the server's own.")
    if namesake is not None and (namesake is not ours or namesake.origin is None):
        raise BadRequest(
            f"This server has or had the source's domain {name} itself, with the id {source.id}."
        )
    if ours is None:
        return
    check_alone(ours)
    if (origin := ours.origin) and origin.domain_id != source.id:
        raise BadRequest(f"The domain {name} was imported from another, {origin.domain_id}.")
    if origin and 0 < origin.released_at < now - ours.retention:
        raise BadRequest(
            f"The domain {name} was imported longer ago than its retention. Runs that have "
            "finished here may be gone, and would run again."
        )


def check_alone(domain: Domain) -> None:
    if domain.is_replicated:
        raise BadRequest(
            f"The domain {domain.name} is replicated. Import into one cluster, and then add others."
        )


def remarks(source: pb.Domain, *, is_shut: bool) -> list[str]:
    if not is_shut:
        return ["The domain is in use here, so it keeps its settings."]
    said = {
        "The domain is deprecated at the source, but not here.": (
            source.status != pb.DOMAIN_STATUS_REGISTERED
        ),
        "The domain's archives stay at the source. Archival is not turned on here.": any(
            kind.is_enabled(source) for kind in Archive
        ),
        "The domain has only this cluster here.": len(source.clusters) > 1,
        "The domain's retention was raised to one day.": (
            span(source.workflow_execution_retention_period) < DAY
        ),
    }
    return [remark for remark, holds in said.items() if holds]


def blank(source: pb.Domain, group: Group) -> pb.Domain:
    """With the source's id, which is in its task tokens and in its children's histories."""
    request = domains.default_registration()
    request.name, request.is_global_domain = source.name, source.is_global_domain
    return domains.register(request, source.id, group)


def begin(old: pb.Domain, source: pb.Domain, *, is_shut: bool) -> pb.Domain:
    origin = Domain.of(old).origin or Origin(source.id, is_shut)
    origin.is_shut = is_shut
    if not is_shut:
        return _with(old, origin)
    data = {key: text for key, text in source.data.items() if key not in domains.OWN_KEYS}
    record = recast(
        old,
        pb.Domain,
        description=source.description,
        owner_email=source.owner_email,
        data=dict(old.data) | data,
        bad_binaries=source.bad_binaries,
        workflow_execution_retention_period=duration(
            max(span(source.workflow_execution_retention_period), DAY)
        ),
    )
    return _with(record, origin)


def release(old: pb.Domain, now: int) -> pb.Domain:
    origin = Domain.of(old).origin
    if origin is None:
        raise BadRequest(f"The domain {old.name} is not being imported.")
    return _with(old, Origin(origin.domain_id, False, origin.released_at or now))


def _with(old: pb.Domain, origin: Origin) -> pb.Domain:
    record = recast(old, pb.Domain)
    record.data[imports.KEY] = msgspec.json.encode(origin).decode()
    return domains.checked(record)
