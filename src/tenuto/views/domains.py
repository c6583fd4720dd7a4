"""A domain's settings in words."""

from collections.abc import Iterator

from tenuto.wire import pb


def archives(domain: pb.Domain) -> Iterator[tuple[str, str]]:
    """Each that it has, with a label."""
    for label, uri, status in (
        ("History archive", domain.history_archival_uri, domain.history_archival_status),
        ("Visibility archive", domain.visibility_archival_uri, domain.visibility_archival_status),
    ):
        if uri:
            yield label, uri if status == pb.ARCHIVAL_STATUS_ENABLED else f"{uri} (disabled)"
