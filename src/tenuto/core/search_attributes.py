"""A run's search attributes, and the reset points that go with its binary checksums."""

from datetime import datetime

import msgspec

from tenuto.core.run import RESET_POINTS, SEARCH_ATTRIBUTES, Run
from tenuto.core.state import Child, Message
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import timestamp

_KINDS: dict[str, type] = {
    "BinaryChecksums": str,
    "CadenceChangeVersion": str,
    "CustomBoolField": bool,
    "CustomDatetimeField": datetime,
    "CustomDomain": str,
    "CustomDoubleField": float,
    "CustomIntField": int,
    "CustomKeywordField": str,
    "CustomStringField": str,
    "Operator": str,
}
_DECODERS = {
    key: msgspec.json.Decoder(kind | list[kind] | None)  # type: ignore[valid-type]
    for key, kind in _KINDS.items()
}


def check(attributes: pb.SearchAttributes) -> None:
    fields = attributes.indexed_fields
    if len(fields) > limits.SEARCH_KEYS:
        raise BadRequest(f"{len(fields)} search attributes are above the {limits.SEARCH_KEYS}.")
    if sum(len(key) + len(value.data) for key, value in fields.items()) > limits.SEARCH_BYTES:
        raise BadRequest(f"The search attributes are above {limits.SEARCH_BYTES} bytes in all.")
    for key, value in fields.items():
        if key not in _DECODERS:
            raise BadRequest(
                f"{key!r} is not a search attribute that can be set. Use: {', '.join(_KINDS)}."
            )
        if len(value.data) > limits.SEARCH_VALUE_BYTES:
            raise BadRequest(f"Search attribute {key} is above {limits.SEARCH_VALUE_BYTES} bytes.")
        try:
            _DECODERS[key].decode(value.data)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BadRequest(f"Search attribute {key} has a bad value: {error}.") from None


def current(run: Run) -> pb.SearchAttributes:
    return pb.SearchAttributes.FromString(run.parts.get(SEARCH_ATTRIBUTES, b""))


def merge(run: Run, update: pb.SearchAttributes) -> None:
    merged = current(run)
    merged.MergeFrom(update)
    run.set_part(SEARCH_ATTRIBUTES, merged.SerializeToString(deterministic=True) or None)


def reset_points(run: Run) -> pb.ResetPoints:
    return pb.ResetPoints.FromString(run.parts.get(RESET_POINTS, b""))


def inherit_reset_points(run: Run, points: pb.ResetPoints) -> None:
    run.set_part(RESET_POINTS, points.SerializeToString() or None)


def note_binary(run: Run, checksum: str, completed_id: int, time: int) -> None:
    """The first decision that a binary completes is a point to which the run can be reset."""
    points = reset_points(run)
    if any(point.binary_checksum == checksum for point in points.points):
        return
    del points.points[: 1 - limits.RESET_POINTS]
    points.points.add(
        binary_checksum=checksum,
        run_id=run.run_id,
        first_decision_completed_id=completed_id,
        created_time=timestamp(time),
        resettable=not any(isinstance(item, Child | Message) for item in run.items.values()),
    )
    run.set_part(RESET_POINTS, points.SerializeToString())
    checksums = msgspec.json.encode([point.binary_checksum for point in points.points])
    merge(run, pb.SearchAttributes(indexed_fields={"BinaryChecksums": pb.Payload(data=checksums)}))
