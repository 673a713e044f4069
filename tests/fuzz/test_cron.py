"""Cron expressions, against a walk through the calendar and the clock."""

import calendar
from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from fuzz import examples, joined
from taskglass import ConfigError
from taskglass._model.declare.schedules import parse_cron

MINUTE = 60
HOUR = 3_600
DAY = 86_400
MONTHS = list(calendar.month_name)
WEEKDAYS = [calendar.day_name[-1], *calendar.day_name[:-1]]
# Their clocks change at midnight, by half an hour, by two hours, or by a whole day.
ZONES = [
    *["Europe/Berlin", "America/New_York", "America/Santiago", "America/Havana", "Asia/Beirut"],
    *["Australia/Lord_Howe", "Antarctica/Troll", "Pacific/Apia", "Pacific/Chatham"],
    *["Africa/Casablanca", "America/St_Johns", "America/Nuuk", "Europe/Dublin"],
]


class Field(NamedTuple):
    text: str
    values: set


@st.composite
def terms(draw, first, last, names=()):
    def spelled(value):
        if value >= len(names) or draw(st.booleans()):
            return str(value)
        return names[value][: draw(st.integers(3, 9))]

    is_weekday = names is WEEKDAYS
    ring = list(range(first, 7 if is_weekday else last + 1))
    low = draw(st.integers(first, last))
    high = draw(st.integers(first, last))
    form = draw(st.sampled_from(["*", "value", "range", "*/step", "value/step", "range/step"]))
    if form.startswith("*"):
        text = "*"
        values = ring
    elif form.startswith("value"):
        text = spelled(low)
        values = range(low, last + 1) if "/" in form else [low]
    else:
        text = f"{spelled(low)}-{spelled(high)}"
        wrapped = [*ring[low - first :], *range(first, high + 1)]
        values = range(low, high + 1) if low <= high else wrapped
    if "/" in form:
        step = draw(st.integers(1, len(ring)))
        text += f"/{step}"
        values = values[::step]
    return Field(text, {value % 7 if is_weekday else value for value in values})


def fields(term):
    def listed(parts):
        values = set().union(*(part.values for part in parts))
        return Field(",".join(part.text for part in parts), values)

    return st.lists(term, min_size=1, max_size=3).map(listed)


def nth_weekday(day, mark):
    return Field(f"{day}{mark}", {(day % 7, mark)})


SIXTY = fields(terms(0, 59))
HOURS = fields(terms(0, 23))
LAST_DAYS = st.sampled_from([Field("L", {"L"}), Field("LW", {"LW"})])
NTH_DAYS = st.builds(nth_weekday, st.integers(0, 7), st.sampled_from(["L", "#1", "#2", "#5"]))


def is_its_day(day, of_month, months, of_week):
    if day.month not in months.values:
        return False
    length = calendar.monthrange(day.year, day.month)[1]
    last_workday = length - max(calendar.weekday(day.year, day.month, length) - 4, 0)
    names = {day.day, day.day == length and "L", day.day == last_workday and "LW"}
    weekday = day.isoweekday() % 7
    marks = [f"#{(day.day + 6) // 7}", day.day + 7 > length and "L"]
    matches = [
        names & of_month.values,
        {weekday, *((weekday, mark) for mark in marks)} & of_week.values,
    ]
    needs_both = of_month.text.startswith("*") or of_week.text.startswith("*")
    return all(matches) if needs_both else any(matches)


def ticks_of(cron, start):
    while True:
        start = cron.after(start)
        yield start


@examples(40)
@given(
    of_month=fields(terms(1, 31) | LAST_DAYS),
    months=fields(terms(1, 12, MONTHS)),
    of_week=fields(terms(0, 7, WEEKDAYS) | NTH_DAYS),
    start=st.dates(date(1971, 1, 1), date(2200, 1, 1)),
)
def test_the_days_are_those_of_the_calendar(of_month, months, of_week, start):
    days = (start + timedelta(count) for count in range(200 * 366))
    expected = list(islice((day for day in days if is_its_day(day, of_month, months, of_week)), 4))
    try:
        cron = parse_cron(f"0 12 {of_month.text} {months.text} {of_week.text}", "UTC")
    except ConfigError as error:
        if "none of its months has that day" in str(error):
            longest = max(calendar.monthrange(2000, month)[1] for month in months.values)
            assert min(day for day in of_month.values if isinstance(day, int)) > longest
            assert not of_month.values & {"L", "LW"}
        else:
            assert "never fires" in str(error) and not expected
        return
    ticks = islice(ticks_of(cron, calendar.timegm(start.timetuple())), 4)
    assert [datetime.fromtimestamp(tick, UTC).date() for tick in ticks] == expected


@cache
def clock_changes(zone, year):
    """The hours in which they fall, and the new year."""
    start = calendar.timegm((year, 1, 1, 0, 0, 0))

    def changes(moments):
        offsets = {each: datetime.fromtimestamp(each, zone).utcoffset() for each in moments}
        return [early for early, late in pairwise(moments) if offsets[early] != offsets[late]]

    days = changes(range(start, start + 367 * DAY, DAY))
    return [*(hour for day in days for hour in changes(range(day, day + DAY + 1, HOUR))), start]


def minutes_by_the_clock(minutes, hours, zone, span):
    """A fixed time runs when the clock first reaches or passes it. Any other goes by real time."""
    is_fixed = "*" not in minutes.text + hours.text
    reached = None
    for moment in span:
        shown = (moment + datetime.fromtimestamp(moment, zone).utcoffset().total_seconds()) // 60
        shown = int(shown)
        passed = range(reached + 1, shown + 1) if is_fixed and reached else [shown]
        reached = max(shown, reached or shown)
        if any(each % 60 in minutes.values and each // 60 % 24 in hours.values for each in passed):
            yield moment


@examples(30)
@given(
    seconds=SIXTY,
    minutes=SIXTY,
    hours=HOURS,
    zone=st.sampled_from(ZONES).map(ZoneInfo),
    year=st.integers(2005, 2045),
    which=st.integers(0, 3),
    offset=st.integers(-2 * HOUR, 3 * HOUR),
    fraction=st.sampled_from([0, 0.001, 0.5, 0.999]),
)
def test_the_ticks_are_those_of_the_clock(
    seconds, minutes, hours, zone, year, which, offset, fraction
):
    changes = clock_changes(zone, year)
    change = changes[which % len(changes)]
    start = change + offset + fraction
    span = range(change - 6 * HOUR, change + 2 * DAY, MINUTE)
    begins = minutes_by_the_clock(minutes, hours, zone, span)
    ticks = (minute + second for minute in begins for second in sorted(seconds.values))
    expected = list(islice((tick for tick in ticks if tick > start), 100))
    cron = parse_cron(f"{seconds.text} {minutes.text} {hours.text} * * *", zone)
    assert list(islice(ticks_of(cron, start), len(expected))) == expected
    for most in 3, 1_000:
        caught_up = cron.catch_up(expected[0], expected[-1] - expected[0] + fraction, most)
        assert caught_up == (expected[-1], min(len(expected) - 1, most))


PIECES = [*"*****,,--//?#0123579lw ", "31", "60", "LW", "mon", "feb", "@daily", "9" * 30]
FIELD = st.just("*") | joined(PIECES, most=4)
ZONE_PIECES = ["UTC", "Europe", "berlin", "Etc", "GMT+1", "zone.tab", "__init__", *"/. ", "x" * 300]


@examples(80)
@given(st.lists(FIELD, min_size=4, max_size=7).map(" ".join) | joined(PIECES) | st.text())
def test_any_text_ticks_or_is_refused_by_name(expression):
    try:
        cron = parse_cron(expression, "Europe/Berlin")
    except ConfigError as error:
        assert f"{expression!r} is not valid: " in str(error)
        return
    ticks = list(islice(ticks_of(cron, 1.9e9), 5))
    assert all(early < late for early, late in pairwise([1.9e9, *ticks]))
    assert parse_cron(cron.expression, cron.zone) == cron  # As a stored schedule is read.


@examples(3)
@given(joined(ZONE_PIECES, most=4))
def test_any_zone_is_found_or_refused_by_name(name):
    try:
        assert parse_cron("@hourly", name).after(0) <= HOUR
    except ConfigError as error:
        assert "tz must be an IANA zone" in str(error)
