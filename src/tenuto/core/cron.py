"""Cadence's cron dialect, as a front for cronsim."""

import functools
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from tenuto.env import DAY, SECOND
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import FOREVER, parse_span

_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ZONE = re.compile(r"(?:CRON_)?TZ=(\S*)\s+(.*)", re.DOTALL)


@dataclass(frozen=True)
class Cron:
    fields: str = ""
    zone: tzinfo = UTC
    every: int = 0

    def after(self, time: int) -> int | None:
        """The first firing that is later than `time`."""
        if self.every:
            return time + self.every
        if self.zone is not UTC and any(f.startswith("*") for f in self.fields.split()[:2]):
            return self._by_the_clock(time // SECOND)
        # In the hour that clocks repeat, cronsim may give a time from its first pass.
        firings = (at * SECOND for at in self._walk(time // SECOND, self.zone))
        return next((at for at in firings if at > time), None)

    def _walk(self, seconds: int, zone: tzinfo) -> Iterator[int]:
        start = datetime.fromtimestamp(seconds, zone)
        return (int(at.timestamp()) for at in CronSim(self.fields, start))

    def _by_the_clock(self, seconds: int) -> int | None:
        """When the zone's clock next shows a matching time, found one offset at a time.

        Given the zone, cronsim misses firings after a shift of half an hour, and loops for ever
        on one that crosses midnight.
        """
        while True:
            offset = self._offset(seconds + 1)
            shown = next(self._walk(seconds + offset, UTC), None)
            if shown is None:
                return None
            firing = shown - offset
            # Two shifts on the way cancel out, unless the first repeats times that have passed.
            for end in (min(firing, seconds + DAY // SECOND), firing):
                if self._offset(end) != offset:
                    later = range(seconds + 1, end + 1)
                    seconds += bisect_left(
                        later, True, key=functools.partial(self._differs, offset)
                    )
                    break
            else:
                return firing * SECOND

    def _offset(self, seconds: int) -> int:
        shown = datetime.fromtimestamp(seconds, self.zone).replace(tzinfo=UTC)
        return int(shown.timestamp()) - seconds

    def _differs(self, offset: int, seconds: int) -> bool:
        return self._offset(seconds) != offset

    def first_from(self, time: int) -> int | None:
        """The first firing at `time` or later. An interval counts from `time`."""
        return time + -time % SECOND if self.every else self.after(time - 1)

    def last_before(self, firing: int, time: int) -> int:
        """The last firing before `time`, given one that is."""
        if self.every:
            return time - 1 - (time - 1 - firing) % self.every
        # By halving: cronsim, run backwards, loops for ever on a day whose last hour is skipped.
        last, end = firing, time
        while (later := self.after(last)) is not None and later < time:
            middle = (later + end) // 2
            beyond = self.after(middle)
            last, end = (beyond, end) if beyond is not None and beyond < time else (later, middle)
        return last

    def wait(self, previous: int, now: int, *, catch_up: bool) -> int | None:
        """From `now` to the firing after `previous`. A missed one is run at once, or skipped."""
        firing = self.after(previous)
        if firing is not None and firing < now:
            if catch_up:
                return 0
            if self.every:
                return (firing - now) % self.every
            firing = self.after(now - 1)
        return None if firing is None else firing - now


@functools.lru_cache(maxsize=256)
def parse(spec: str) -> Cron:
    try:
        cron = _parse(spec.strip())
        if cron.after(0) is None:
            raise ValueError("it never fires")
    except (CronSimError, ValueError) as error:
        raise BadRequest(f"The cron schedule {spec!r} is not valid: {error}.") from None
    return cron


def _parse(spec: str) -> Cron:
    zone: tzinfo = UTC
    if match := _ZONE.fullmatch(spec):
        try:
            zone, spec = ZoneInfo(match[1]), match[2]
        except KeyError, ValueError, OSError:
            raise ValueError(f"{match[1]!r} is not a time zone") from None
    if spec.startswith("@every "):
        every = parse_span(spec.removeprefix("@every ").strip())
        return Cron(every=min(max(every - every % SECOND, SECOND), FOREVER))
    fields = _DESCRIPTORS.get(spec, spec).replace("?", "*").split()
    if len(fields) != 5:
        raise ValueError(f"it needs 5 fields, not {len(fields)}")
    fields[2] = _days(fields[2], "1-31")
    fields[4] = _days(fields[4], "0-6")
    return Cron(" ".join(fields), zone)


def _days(field: str, whole: str) -> str:
    """Spell a day field so that cronsim joins the two as Cadence does.

    A day matches either field unless one of them is unrestricted. To cronsim that is any field
    that starts with a star, even `*/2`. Its weekdays also run to 7, where Cadence's end at 6.
    """
    terms = field.split(",")
    if "*" in terms or "*/1" in terms:
        return "*"
    last = whole.partition("-")[2]
    return ",".join(re.sub(r"^(\w+)/", rf"\1-{last}/", term).replace("*", whole) for term in terms)
