"""The records of closed runs in an archive, and searches of them.

Records are kept in *segments*, each named by its newest and its oldest close time, so that names
sort newest first. A run is in one segment with others of its hour, and in one of its own that is
filed under its workflow id. Segments overlap and may repeat a run; a search merges them.
"""

import asyncio
import contextlib
import hashlib
import itertools
import re
from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Annotated, NamedTuple

from msgspec import Meta

from tenuto.archive.queries import Wanted
from tenuto.archive.shelves import Shelf
from tenuto.env import MINUTE, Env
from tenuto.search.attributes import LARGEST
from tenuto.wire import limits, pb
from tenuto.wire.values import instant

Info = pb.WorkflowExecutionInfo

_HOUR = 60 * MINUTE
_AT_ONCE = 16
_NAME = re.compile(r"([0-9a-f]{16})-([0-9a-f]{16})-[^/]+\.gz")


class Place(NamedTuple):
    """A run's place in a search, which goes from the greatest down."""

    closed_at: Annotated[int, Meta(ge=0, le=LARGEST)]
    run_id: str


class _Segment(NamedTuple):
    key: str
    newest: int
    oldest: int


def _place(info: Info) -> Place:
    return Place(instant(info.close_time), info.workflow_execution.run_id)


def _falling(number: int) -> str:
    return f"{LARGEST - number:016x}"


def _of_id(workflow_id: str) -> tuple[str, str]:
    """The folder of its segments, and how their names begin."""
    digest = hashlib.sha256(workflow_id.encode()).hexdigest()[:24]
    return f"visibility/ids/{digest[:3]}", f"{digest}-"


async def write_by_id(shelf: Shelf, info: Info) -> None:
    (folder, start), place = _of_id(info.workflow_execution.workflow_id), _place(info)
    at = _falling(place.closed_at)
    await shelf.save(f"{folder}/{start}{at}-{at}-{place.run_id}.gz", [info.SerializeToString()])


async def write_by_time(shelf: Shelf, infos: Iterable[Info]) -> None:
    newest_first = sorted(infos, key=_place, reverse=True)
    for hour, group in itertools.groupby(newest_first, lambda info: _place(info)[0] // _HOUR):
        while some := list(_up_to_a_page(group, limits.PAGE_RUNS)):
            places = list(map(_place, some))
            tag = hashlib.sha256(" ".join(each.run_id for each in places).encode()).hexdigest()
            name = f"{_falling(places[0].closed_at)}-{_falling(places[-1].closed_at)}-{tag[:24]}"
            records = [info.SerializeToString() for info in some]
            await shelf.save(f"visibility/times/{_falling(hour)}/{name}.gz", records)


def _up_to_a_page(infos: Iterable[Info], limit: int) -> Iterator[Info]:
    """It takes no more from them than it gives."""
    room = limits.PAGE_BYTES
    for info in itertools.islice(infos, limit):
        yield info
        if (room := room - info.ByteSize()) <= 0:
            return


async def search(
    shelf: Shelf, wanted: Wanted, after: Place | None, limit: int, env: Env
) -> tuple[list[Info], Place | None]:
    """A page, and where the next begins. It may be short or empty, to bound one call's work."""
    after = min(after or Place(LARGEST, ""), Place(min(wanted.latest + 1, LARGEST), ""))
    ceiling = after.closed_at - (not after.run_id)
    page: list[Info] = []
    is_full, read = False, 0

    def matches(segments: list[list[bytes] | None]) -> dict[Place, Info]:
        infos = (Info.FromString(record) for each in segments for record in each or ())
        return {_place(info): info for info in infos if _place(info) < after and wanted.has(info)}

    async with contextlib.aclosing(_groups(shelf, wanted, ceiling)) as groups:
        async for group in groups:
            unread = group[0].newest  # Every run that closed later than this has been seen.
            if is_full and _place(page[-1]).closed_at > unread:
                break
            if read >= limits.ARCHIVE_SEGMENTS and unread < ceiling:
                return [i for i in page if _place(i).closed_at > unread], Place(unread + 1, "")
            read += len(group)
            segments = await asyncio.gather(*(shelf.load(each.key, list[bytes]) for each in group))
            found = await env.threads.run(lambda: matches(segments))  # noqa: B023
            found |= {_place(info): info for info in page}
            page = list(_up_to_a_page((found[at] for at in sorted(found, reverse=True)), limit))
            is_full = is_full or len(page) < len(found)
    return page, _place(page[-1]) if is_full else None


async def _groups(shelf: Shelf, wanted: Wanted, ceiling: int) -> AsyncGenerator[list[_Segment]]:
    """The segments that may have matches which closed no later than `ceiling`, newest first."""
    if ceiling < wanted.earliest:
        return
    if wanted.workflow_id is None:
        folder, start, after = "visibility/times", "", _falling(ceiling // _HOUR)
    else:
        folder, start = _of_id(wanted.workflow_id)
        after = start + _falling(ceiling)
    group: list[_Segment] = []
    async for key in shelf.keys(folder, after):
        if not key.startswith(start):
            break
        if not (times := _NAME.fullmatch(key.rpartition("/")[2].removeprefix(start))):
            continue
        segment = _Segment(f"{folder}/{key}", *(LARGEST - int(at, 16) for at in times.groups()))
        if segment.newest < wanted.earliest:
            break
        if segment.oldest <= ceiling:
            group.append(segment)
        if len(group) == _AT_ONCE:
            yield group
            group = []
    if group:
        yield group
