from datetime import UTC, datetime

import pytest

from tenuto.core import cron
from tenuto.env import SECOND
from tenuto.wire.errors import BadRequest


def firings(spec, start, count):
    at, found = int(datetime.fromisoformat(f"{start}Z").timestamp()) * SECOND, []
    for _ in range(count):
        at = cron.parse(spec).after(at)
        found.append(datetime.fromtimestamp(at // SECOND, UTC).strftime("%m-%d %H:%M:%S"))
    return found


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("@hourly", ["01-01 01:00:00", "01-01 02:00:00"]),
        ("@weekly", ["01-06 00:00:00", "01-13 00:00:00"]),
        ("@every 1h30m", ["01-01 01:30:00", "01-01 03:00:00"]),
        ("@every 10ms", ["01-01 00:00:01", "01-01 00:00:02"]),
        (" 5/30  9 ? feb Mon ", ["02-04 09:05:00", "02-04 09:35:00", "02-11 09:05:00"]),
        (
            "0 0 */10 * FRI",
            ["01-04 00:00:00", "01-11 00:00:00", "01-18 00:00:00", "01-21 00:00:00"],
        ),
        ("0 0 * * 1/3", ["01-03 00:00:00", "01-07 00:00:00"]),
        ("TZ=Asia/Kolkata @daily", ["01-01 18:30:00"]),
    ],
)
def test_dialect(spec, expected):
    assert firings(spec, "2030-01-01T00:00", len(expected)) == expected


@pytest.mark.parametrize("start", ["2030-03-29T12:00", "2030-10-25T12:00"])
def test_a_daily_time_fires_once_on_the_days_that_clocks_change(start):
    days = [at[:5] for at in firings("CRON_TZ=Europe/Berlin 30 2 * * *", start, 3)]
    assert days in (["03-30", "03-31", "04-01"], ["10-26", "10-27", "10-28"])


@pytest.mark.parametrize(
    "spec",
    [
        "* * * *",
        "* * * * * *",
        "61 * * * *",
        "0 0 31 2 *",
        "@often",
        "@every soon",
        "TZ=../x @daily",
    ],
)
def test_bad_specs_are_named(spec):
    with pytest.raises(BadRequest, match="is not valid"):
        cron.parse(spec)


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe"])
@pytest.mark.parametrize("day", ["2030-03-09", "2030-04-06", "2030-10-05", "2030-11-02"])
def test_firings_never_go_back_around_a_change_of_clocks(zone, day):
    schedule = cron.parse(f"CRON_TZ={zone} 45 1,2 * * *")
    start = int(datetime.fromisoformat(f"{day}T00:00Z").timestamp()) * SECOND
    first = schedule.after(start - 86400 * SECOND)
    for now in range(start, start + 2 * 86400 * SECOND, 600 * SECOND):
        last = schedule.last_before(first, now)
        assert last < now <= schedule.after(last) and schedule.after(now) > now
