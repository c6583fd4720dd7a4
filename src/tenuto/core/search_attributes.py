"""A run's search attributes, and the reset points that go with its binary checksums."""

from collections.abc import Mapping

import msgspec

from tenuto.core import troubles
from tenuto.core.run import RESET_POINTS, SEARCH_ATTRIBUTES, Run
from tenuto.core.tuning import Limits
from tenuto.search import attributes
from tenuto.search.attributes import Kinds
from tenuto.wire import attention, limits, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import timestamp


def check(given: pb.SearchAttributes, kinds: Kinds, tuned: Limits) -> None:
    fields = given.indexed_fields
    if len(fields) > tuned.search_keys:
        raise BadRequest(f"A run may have at most {tuned.search_keys} search attributes.")
    if sum(len(key) + len(value.data) for key, value in fields.items()) > tuned.search_bytes:
        raise BadRequest(f"The search attributes are above {tuned.search_bytes} bytes in all.")
    for key, value in fields.items():
        if key in attributes.SYSTEM or key == attention.ATTRIBUTE:
            raise BadRequest(f"The server sets the search attribute {key}.")
        if key not in kinds:
            raise BadRequest(
                f"There is no search attribute {key!r}. "
                "Add it: tenuto admin cluster add-search-attr"
            )
        if len(value.data) > tuned.search_value_bytes:
            raise BadRequest(f"Search attribute {key} is above {tuned.search_value_bytes} bytes.")
        try:
            attributes.values(kinds[key], value.data)
        except ValueError as error:
            raise BadRequest(f"Search attribute {key} has a bad value: {error}.") from None


def check_new_kinds(new: Mapping[str, int], kinds: Kinds) -> None:
    if not new:
        raise BadRequest("No search attribute was given.")
    for name, kind in new.items():
        if not attributes.NAME.fullmatch(name) or len(name) > limits.NAME_BYTES:
            raise BadRequest(f"The attribute {name!r} may have only letters, digits, _ and -.")
        if kind not in list(attributes.Kind):
            raise BadRequest(f"The type of the attribute {name} is not set, or not known.")
        if name in attributes.SYSTEM or kinds.get(name, kind) != kind:
            raise BadRequest(f"The attribute {name} exists, and its type cannot change.")


def current(run: Run) -> pb.SearchAttributes:
    return pb.SearchAttributes.FromString(run.parts.get(SEARCH_ATTRIBUTES, b""))


def shown(run: Run) -> pb.SearchAttributes:
    """With the one that the server keeps."""
    found = current(run)
    if kinds := troubles.kinds(run):
        found.indexed_fields[attention.ATTRIBUTE].data = msgspec.json.encode(kinds)
    return found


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
        resettable=True,
    )
    run.set_part(RESET_POINTS, points.SerializeToString())
    checksums = msgspec.json.encode([point.binary_checksum for point in points.points])
    merge(run, pb.SearchAttributes(indexed_fields={"BinaryChecksums": pb.Payload(data=checksums)}))
