import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.core.errors import InputError
from fanfold.schedules.timing import Timing
from tests.schedules.bench import HOUR, instant

SPRING, AUTUMN = "2027-03-27T12:00:00Z", "2027-10-30T12:00:00Z"


def slots(cron, start, count):
    timing = Timing.parse(cron, None, "Europe/Berlin")
    found = itertools.islice(timing.slots_after(instant(start)), count)
    return [timing.local(slot).strftime("%d %H:%M%z") for slot in found]


def test_an_hourly_schedule_stays_an_hour_apart_over_both_clock_changes():
    assert slots("0 * * * *", "2027-03-27T23:30Z", 2) == ["28 01:00+0100", "28 03:00+0200"]
    assert slots("@hourly", "2027-10-30T23:30Z", 3) == ["31 02:00+0200", "31 02:00+0100", "31 03:00+0100"]


def test_a_time_that_has_passed_is_not_offered_again_from_within_the_repeated_hour():
    assert slots("30 2 * * *", "2027-10-31T02:10+01:00", 1) == ["01 02:30+0100"]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (SPRING, ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]),
        (AUTUMN, ["2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"]),
    ],
)
async def test_a_nightly_slot_starts_one_job_a_night_over_a_clock_change(bench, embedded, start, expected):
    bench.clock.now = instant(start)
    await bench.schedules.add("s", embedded.job(model="echo"), cron="30 2 * * *", timezone="Europe/Berlin")
    for step in range(46 * 3):
        if step % 2:
            bench.restart()
        await bench.next_slot(HOUR / 3)
    assert [result["slot"] for result in (await bench.schedules.get("s"))["recentResults"]] == expected[::-1]
    assert await bench.job_count() == 2


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    cron=st.sampled_from(["30 2 * * *", "0,30 0-3 * * *", "*/20 * * * *", "0 */2 * * *", "0 0 * * *", "45 23 * * 6"]),
    change=st.sampled_from(
        [
            *(("Europe/Berlin", day) for day in ("2027-03-27", "2027-10-30")),
            *(("America/Santiago", day) for day in ("2027-04-03", "2027-09-04")),
            *(("Australia/Lord_Howe", day) for day in ("2027-04-03", "2027-10-02")),
        ]
    ),
    start=st.integers(0, 30 * HOUR),
    downtime=st.integers(0, 100 * HOUR),
)
def test_the_slot_caught_up_is_the_last_that_a_running_scheduler_would_have_had(cron, change, start, downtime):
    timing, after = Timing.parse(cron, None, change[0]), instant(f"{change[1]}T00:00Z") + start
    last = None
    while (slot := next(timing.slots_after(last or after))) <= after + downtime:
        last = slot
    assert timing.latest_slot(after, after + downtime) == last


@pytest.mark.parametrize(
    ("every", "seconds"), [("4s", 4), ("10m", 600), ("1H", 3600), ("1h 30m", 5400), ("2d", 172800)]
)
def test_periods_are_read_as_people_type_them(every, seconds):
    assert next(Timing.parse(None, every, "UTC").slots_after(0)) == seconds


@pytest.mark.parametrize(
    ("cron", "every", "zone", "message"),
    [
        (None, None, "UTC", "either --cron"),
        ("* * * * *", "1h", "UTC", "either --cron"),
        ("0 2 * *", None, "UTC", "4 fields"),
        ("0 0 2 * * *", None, "UTC", "6 fields"),
        ("0 25 * * *", None, "UTC", "bad hour"),
        ("0 0 31 2 *", None, "UTC", "day"),
        (None, "60", "UTC", "a unit"),
        (None, "1.5h", "UTC", "whole number"),
        (None, "500ms", "UTC", "not a period"),
        (None, "0s", "UTC", "from 1s"),
        (None, "1h", "Europe/Berln", "Europe/Berlin"),
        (None, "1h", "../x", "not a time zone"),
        (None, "1h", "Europe", "not a time zone"),
    ],
)
def test_bad_timing_is_refused_with_its_cause(cron, every, zone, message):
    with pytest.raises(InputError, match=message):
        Timing.parse(cron, every, zone)
