"""What a marker records: a local activity's outcome, an update's, or something else."""

import contextlib
from dataclasses import dataclass
from typing import Literal

import msgspec

from tenuto.sdk.commands import Local
from tenuto.wire import pb, reserved

_JAVA_HEADER = "LocalActivityHeader"


@dataclass(frozen=True)
class Marker:
    kind: Literal["local activity", "update", "marker"]
    name: str
    """The activity's, the update's id, or the marker's own."""

    outcome: Literal["completed", "failed", "rejected", ""]
    data: bytes
    """Its result, or the details of its failure."""

    reason: str = ""


class _Foreign(msgspec.Struct, rename="camel"):
    """A local activity of Go's or Java's."""

    activity_type: str = ""
    err_reason: str | None = None
    err_json: str = ""
    result_json: str = ""


def read(marker: pb.MarkerRecordedEventAttributes) -> Marker:
    name, data = marker.marker_name, marker.details.data
    kind, colon, rest = name.partition(":")
    if colon and kind in (Local.DONE, Local.FAILED):
        activity = rest.split(":", 2)[-1]
        return Marker(
            "local activity", activity, "completed" if kind == Local.DONE else "failed", data
        )
    match kind + colon:
        case reserved.UPDATE_DONE:
            return Marker("update", rest, "completed", data)
        case reserved.UPDATE_FAILED:
            return Marker("update", rest, "failed", data)
        case reserved.UPDATE_REJECTED:
            return Marker("update", rest, "rejected", data)
        case Local.DONE:
            with contextlib.suppress(ValueError, RecursionError):
                return _foreign(marker)
    return Marker("marker", name, "", data)


def _foreign(marker: pb.MarkerRecordedEventAttributes) -> Marker:
    header, data = marker.header.fields.get(_JAVA_HEADER), marker.details.data
    local = msgspec.json.decode(header.data if header else data, type=_Foreign)
    if not header:
        data = (local.err_json if local.err_reason else local.result_json).encode()
    name = local.activity_type.removeprefix("ActivityType(name=").removesuffix(")")
    reason = local.err_reason or ""
    return Marker("local activity", name, "failed" if reason else "completed", data, reason)
