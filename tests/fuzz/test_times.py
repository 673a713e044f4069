"""Durations and times, as options, as the command's text, and in a Retry-After header."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz import assert_linear, examples, joined
from taskglass import ConfigError
from taskglass._model.declare import checks
from taskglass._model.declare.retry_after import retry_delay
from taskglass_cli._history import local_time, moment, parse_time
from taskglass_cli._values import duration

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "Min": 60, "h": 3_600, "hours": 3_600, "d": 86_400}
PIECES = [
    *"0159 .,:-+@_eTZ\t",
    *[*UNITS, "w", "ago", "now", "today", "yesterday", "utc", "inf", "nan", "9" * 20, "23:59"],
    *["2030-03-31", "0001-01-01", "9999-12-31", "1893456000", "Tue,", " Jan ", "GMT", "+9999"],
]
DATE_PARTS = ["Tue,", "01", "Jan", "2030", "12:00:00", "GMT", "01-Jan-30", "-0000", "12.00", ","]
HEADERS = st.lists(st.sampled_from(DATE_PARTS) | joined(PIECES, most=3), max_size=7).map(" ".join)
OFFSETS = st.integers(-1_439, 1_439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
MOMENTS = st.datetimes(timezones=OFFSETS) | st.builds(
    datetime.replace, st.sampled_from([datetime.min, datetime.max]), tzinfo=OFFSETS
)
VALUES = st.one_of(
    st.floats(),
    st.integers() | st.sampled_from([10**400, -(10**5_000)]),
    st.decimals(),
    st.fractions(),
    st.timedeltas(),
    st.none() | st.booleans() | st.complex_numbers() | st.text() | st.binary(),
    st.datetimes() | st.dates() | MOMENTS,
)


@examples(100)
@given(VALUES, st.sampled_from([checks.seconds, checks.time_limit, checks.head_start]))
def test_an_option_keeps_its_length_or_is_refused_by_name(value, check):
    try:
        result = check("option", value)
    except ConfigError as error:
        assert "option must be" in str(error) and len(str(error)) < 200
        assert not (type(value) in (int, float) and value > 0)
        return
    if value is not None:
        given = value.total_seconds() if isinstance(value, timedelta) else value
        assert result == float(max(min(given, checks.MAX_SECONDS), -checks.MAX_SECONDS))
        assert result >= 0 or check is checks.head_start


@examples(30)
@given(MOMENTS)
def test_any_moment_that_a_job_may_be_due_at_can_be_printed(when):
    due = checks.start_delay("delay", when).seconds
    assert due == pytest.approx((when - NOW).total_seconds() + NOW.timestamp(), abs=0.001)
    assert local_time(due)


@examples(100)
@given(HEADERS | HEADERS.map(lambda text: text.encode(errors="surrogatepass")) | VALUES)
def test_any_retry_after_is_a_wait_or_is_ignored(value):
    delay = retry_delay(value, NOW.timestamp())
    assert delay is None or 0 < delay <= checks.MAX_SECONDS


@examples(30)
@given(st.integers(-(10**8), 10**9), OFFSETS)
def test_a_date_in_retry_after_is_waited_for(seconds, zone):
    when = NOW + timedelta(seconds=seconds)
    headers = [format_datetime(when, usegmt=True), format_datetime(when.astimezone(zone))]
    for header in [*headers, when.ctime(), str(seconds)]:
        assert retry_delay(header, NOW.timestamp()) == (seconds if seconds > 0 else None)


AMOUNTS = st.tuples(st.integers(0, 9_999), st.sampled_from(["", " "]), st.sampled_from([*UNITS]))


@examples(30)
@given(st.lists(AMOUNTS, min_size=1, max_size=4), st.sampled_from(["", " "]))
def test_the_command_adds_up_amounts_with_units(amounts, between):
    text = between.join(f"{tenths / 10:g}{space}{unit}" for tenths, space, unit in amounts)
    expected = sum(tenths / 10 * UNITS[unit] for tenths, _, unit in amounts)
    assert duration(None, None, text) == pytest.approx(expected)
    assert (NOW - parse_time(f"{text} ago", NOW)).total_seconds() == pytest.approx(expected)


@examples(30)
@given(st.datetimes(datetime(1900, 1, 1), datetime(9000, 1, 1), timezones=OFFSETS))
def test_the_command_reads_a_time_with_an_offset(when):
    for text in when.isoformat(), str(when), f"{when.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f} UTC":
        assert moment(None, None, text) == when


@examples(100)
@given(joined(PIECES, most=8))
def test_the_command_reads_any_text_or_refuses_it_by_name(text):
    try:
        assert isinstance(duration(None, None, text), float)
    except click.BadParameter as error:
        assert f"{text!r} is not a duration" in error.message
    try:
        assert moment(None, None, text).utcoffset() is not None
    except click.BadParameter as error:
        assert f"{text!r} is not a time" in error.message


def read_in_every_way(text):
    retry_delay(text, NOW.timestamp())
    for read in duration, moment:
        with suppress(click.BadParameter):
            read(None, None, text)


@examples(15)
@given(joined(PIECES, most=3), joined(PIECES, most=3).filter(bool), joined(PIECES, most=3))
def test_the_time_is_in_proportion_to_the_length(start, piece, end):
    assert_linear(read_in_every_way, start, piece, end)
