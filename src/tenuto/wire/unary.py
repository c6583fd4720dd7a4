"""What the calls of Cadence's clients have in common, whether they come by gRPC or by TChannel."""

import functools
from collections.abc import Callable

from google.protobuf import json_format

from tenuto.wire import claims, limits, pb
from tenuto.wire.errors import ServiceBusy
from tenuto.wire.service import Caller

GRACE_SECONDS = 5  # For the open calls of a server that stops.
SMALL_REPLY = 4 * limits.KIB  # The bound on a connection's calls covers these.
UNREAD_SECONDS = 120

_KNOWS_COMPLETED_SINCE = {b"uber-go": (1, 7), b"uber-java": (1, 4), b"cli": (1, 7)}


def caller(header: Callable[[str], bytes | None]) -> Caller:
    client = header("cadence-client-name")
    knows_completed = _knows_completed(
        header("cadence-client-feature-flags"), client, header("cadence-client-feature-version")
    )
    return Caller("", knows_completed, client != b"uber-java", token=header(claims.HEADER) or b"")


def too_much_unread() -> ServiceBusy:
    return ServiceBusy("This connection has too many replies that it has not read.")


@functools.lru_cache(maxsize=64)
def _knows_completed(flags: bytes | None, client: bytes | None, version: bytes | None) -> bool:
    if not (flags and version and client in _KNOWS_COMPLETED_SINCE):
        return False
    try:
        parsed = json_format.Parse(flags, pb.FeatureFlags(), ignore_unknown_fields=True)
        recent = tuple(map(int, version.split(b"."))) >= _KNOWS_COMPLETED_SINCE[client]
    except json_format.ParseError, ValueError:
        return False
    return recent and parsed.workflow_execution_already_completed_error_enabled
