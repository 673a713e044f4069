"""Cron expressions: their spellings, their mistakes, and clock changes."""

import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from hypothesis import given
from hypothesis import strategies as st

from support.bodies import ok
from taskglass import ConfigError, Supervisor, TaskSpec, current, testing
from taskglass._model.declare.schedules import Interval, parse_cron

DAY = 86_400
NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)  # A Tuesday.


def first_ticks(expression, count, tz="UTC", start=NEW_YEAR):
    cron = parse_cron(expression, tz)
    tick = start.timestamp()
    found = []
    for _ in range(count):
        tick = cron.after(tick)
        found.append(datetime.fromtimestamp(tick, UTC))
    return found


@pytest.mark.parametrize("expression", ["30 2 * * *", "0 30 2 * * *"])
@pytest.mark.parametrize(
    ("start", "runs"),
    [
        ("2030-03-29T12:00Z", ["30 02:30+0100", "31 03:00+0200", "01 02:30+0200"]),
        ("2030-10-25T12:00Z", ["26 02:30+0200", "27 02:30+0200", "28 02:30+0100"]),
    ],
)
def test_a_fixed_time_runs_once_a_day_with_five_fields_or_six(expression, start, runs):
    seen = []

    async def bill():
        seen.append(f"{current().scheduled_at.astimezone(ZoneInfo('Europe/Berlin')):%d %H:%M%z}")

    async def main():
        async with Supervisor(specs=[TaskSpec.cron(bill, expression, tz="europe/berlin")]):
            await asyncio.sleep(3 * DAY)

    testing.run(main(), start=datetime.fromisoformat(start))
    assert seen == runs


def minutes_by_watching_the_clock(zone, start, end, matches, fixed_time):
    """A fixed time runs when the clock first reaches it; any other, whenever the clock shows it."""
    reached = datetime.fromtimestamp(start, zone).replace(tzinfo=None)
    for moment in range(start + 60, end, 60):
        shown = datetime.fromtimestamp(moment, zone).replace(tzinfo=None)
        passed = []
        while reached < shown:
            reached += timedelta(minutes=1)
            passed.append(reached)
        if any(map(matches, passed if fixed_time else [shown])):
            yield moment


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2030-03-31"),
        ("Europe/Berlin", "2030-10-27"),
        ("Europe/Dublin", "2030-10-27"),  # Its winter time is the one that counts as saving.
        ("Australia/Lord_Howe", "2030-04-07"),  # By half an hour.
        ("Australia/Lord_Howe", "2030-10-06"),
        ("America/Santiago", "2030-04-07"),  # At midnight.
        ("America/Santiago", "2030-09-08"),
        ("Antarctica/Troll", "2030-10-27"),  # By two hours.
    ],
)
def test_ticks_across_a_change_agree_with_watching_the_clock(zone, day):
    start = int(datetime.fromisoformat(f"{day}T00:00Z").timestamp()) - DAY + 7 * 60
    end = start + 2 * DAY
    for fields, fixed_time, matches in [
        ("30 2", True, lambda t: (t.minute, t.hour) == (30, 2)),
        ("0,45 23-3", True, lambda t: t.minute in (0, 45) and t.hour in (23, 0, 1, 2, 3)),
        ("*/15 0,3", False, lambda t: t.minute % 15 == 0 and t.hour in (0, 3)),
        ("*/20 *", False, lambda t: t.minute % 20 == 0),
        ("40 */2", False, lambda t: t.minute == 40 and t.hour % 2 == 0),
    ]:
        minutes = list(
            minutes_by_watching_the_clock(ZoneInfo(zone), start, end, matches, fixed_time)
        )
        for prefix, seconds in ("", [0]), ("0", [0]), ("10,50", [10, 50]):
            cron = parse_cron(f"{prefix} {fields} * * *", zone)
            ticks = [minute + second for minute in minutes for second in seconds]
            for earlier, tick in zip([start, *ticks], ticks, strict=False):
                for asked in earlier, (earlier + tick) / 2, tick - 0.001:
                    assert cron.after(asked) == tick, cron
            assert cron.catch_up(ticks[0], ticks[-1] - ticks[0]) == (ticks[-1], len(ticks) - 1)


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        ("0 8 * * sat-sun", "0 8 * * 6,0"),
        ("0 8 * * mon-sun", "0 8 * * *"),
        ("0 8 * * sun-sat", "0 8 * * *"),
        ("0 8 * * sun-sun", "0 8 * * 0"),
        ("0 8 * * fri-mon", "0 8 * * 5,6,0,1"),
        ("0 8 * * fri-tue/2", "0 8 * * 5,0,2"),
        ("0 8 * * 7-2", "0 8 * * 0-2"),
        ("0 8 * * 6-0", "0 8 * * 6,0"),
        ("0 8 * * Monday - FRIDAY", "0 8 * * 1-5"),
        ("0 8 * * mon, wed , fri", "0 8 * * 1,3,5"),
        ("0, 30 8 * * tues,thurs", "0,30 8 * * 2,4"),
        ("0 8 * * friday#2,monL", "0 8 * * 5#2,1L"),
        ("0 8 1 Nov-Mar *", "0 8 1 11,12,1,2,3 *"),
        ("0 8 1 nov-mar/2 *", "0 8 1 11,1,3 *"),
        ("0 8 l january,april,sept *", "0 8 L 1,4,9 *"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 0 30-2 * *", "0 0 30,31,1,2 * *"),
        ("58-1 0 0 * * *", "58,59,0,1 0 0 * * *"),
        ("0 0 4 * * ?", "0 4 * * *"),
        ("0 4 ? * mon", "0 4 * * 1"),
        ("0 4 15 * ?", "0 4 15 * *"),
        ("*/60 */24 * */12 *", "0 0 * 1 *"),
    ],
)
def test_an_ordinary_spelling_means_what_it_says(spelling, plain):
    assert first_ticks(spelling, 40) == list(islice(CronSim(plain, NEW_YEAR), 40))


def field(first, last, *special):
    number = st.integers(first, last)
    step = st.integers(1, min(last, 12))
    span = st.tuples(number, number).map(lambda ends: f"{min(ends)}-{max(ends)}")
    base = st.just("*") | number.map(str) | span
    term = base | st.builds("{}/{}".format, base, step) | st.sampled_from(["*", *special])
    return st.lists(term, min_size=1, max_size=2).map(",".join)


@given(
    st.tuples(
        st.just("") | field(0, 59),
        *(field(0, 59), field(0, 23), field(1, 28), field(1, 12), field(0, 7, "5L", "1#2")),
    ).map(" ".join)
)
def test_what_cronsim_accepts_keeps_its_meaning(expression):
    if expected := list(islice(CronSim(expression, NEW_YEAR), 5)):
        assert first_ticks(expression, 5) == expected


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 9 13 * fri", [4, 11, 13, 18]),
        ("0 9 */2 * fri", [11, 25, 1, 15]),
        ("0 9 1-31/2 * fri", [1, 3, 4, 5]),
        ("0 9 * * fri#1", [4, 1, 1, 5]),
        ("0 9 LW * *", [31, 28, 29, 30]),
    ],
)
def test_how_the_two_day_fields_combine(expression, days):
    assert [tick.day for tick in first_ticks(expression, 4)] == days


def test_a_star_anywhere_in_a_list_goes_by_real_time():
    before_the_change = datetime(2030, 10, 26, 23, 45, tzinfo=UTC)
    ticks = first_ticks("30 5,*/1 * * *", 3, "Europe/Berlin", before_the_change)
    assert [tick.hour for tick in ticks] == [0, 1, 2]


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("*/90 * * * *", r"periodic\(fn, every=timedelta\(minutes=90\)\)"),
        ("0,5-59/61 * * * *", "minutes=61"),
        ("*/90 * * * * *", "seconds=90"),
        ("0 */36 * * *", "hours=36"),
        ("0 0 */45 * *", "days=45"),
        ("0 0 * * mon/14", "days=14"),
        ("0 0 1 */18 *", "every 18 months"),
        ("*/0 * * * *", "1 or more"),
        ("60 * * * * *", "bad second"),
        ("0 0 * * mo", "sun to sat"),
        ("0 0 * * monkey", "bad day-of-week 'monkey'"),
        ("0 0 * * fri#6", "bad day-of-week"),
        ("0 0 * mon *", "jan to dec"),
        ("0 0 8, * * *", "bad hour"),
        ("0 12 * * ? *", "bad month.*seconds first"),  # With the year last, as AWS has it.
        ("0 ² * * *", "bad hour"),
        ("0 0 31 nov *", "last day"),
        ("* 2 * mar sunL", "never fires"),  # Only in the hour that is skipped.
    ],
)
def test_a_mistake_is_refused_with_the_fix(expression, advice):
    with pytest.raises(ConfigError, match=advice):
        TaskSpec.cron(ok, expression, tz="Europe/Berlin")


@pytest.mark.parametrize(
    ("spelling", "zone"),
    [("EUROPE/BERLIN", "Europe/Berlin"), (" america/new york", "America/New_York"), ("Utc", "UTC")],
)
def test_spellings_of_a_zone(spelling, zone):
    assert parse_cron("@daily", spelling) == parse_cron("0 0 * * *", zone)


@pytest.mark.parametrize("zone", ["", "Europe", "berlin", "a\0b", "/etc/localtime", None, 1])
def test_what_is_no_zone_is_refused(zone):
    with pytest.raises(ConfigError, match="IANA"):
        parse_cron("@daily", zone)


def test_schedules_are_equal_by_value():
    def schedules():
        crons = [parse_cron(text, tz) for text in ("@daily", "@hourly") for tz in ("UTC", "CET")]
        return [Interval(1, True), Interval(1, False), Interval(2, True), *crons]

    assert schedules() == schedules()
    assert [schedules().count(each) for each in schedules()] == [1] * 7
    assert len({*schedules(), *schedules()}) == 7


def test_importing_taskglass_loads_neither_cronsim_nor_zoneinfo():
    check = "import sys, taskglass; assert not {'cronsim', 'zoneinfo'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)
