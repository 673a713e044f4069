"""Reads crontab expressions and finds their ticks.

cronsim only matches minutes of the calendar, with no zone. Spellings, seconds and clock changes
are handled here: its daylight-saving rules cover neither six fields nor half-hour changes.
"""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Final, NamedTuple

from taskglass._model.declare.checks import wrong
from taskglass._model.errors import ConfigError

_MAX_LENGTH: Final = 1_000
_MAX_YEARS_WITHOUT_A_TICK: Final = 50
_NICKNAMES: Final = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FORMAT: Final = (
    'Give five fields (minute, hour, day of month, month, day of week), such as "*/5 * * * *", six'
    f" with the seconds first, or one of {', '.join(_NICKNAMES)}"
)
_MONTHS: Final = (
    "january february march april may june july august september october november december"
)
_WEEKDAYS: Final = "sunday monday tuesday wednesday thursday friday saturday"


class _Field(NamedTuple):
    name: str
    first: int
    last: int
    size: int  # Not always last - first + 1, since both 0 and 7 are Sunday.
    unit: str
    names: str = ""


_SECOND: Final = _Field("second", first=0, last=59, size=60, unit="seconds")
_MINUTE: Final = _Field("minute", first=0, last=59, size=60, unit="minutes")
_HOUR: Final = _Field("hour", first=0, last=23, size=24, unit="hours")
_DAY: Final = _Field("day-of-month", first=1, last=31, size=31, unit="days")
_MONTH: Final = _Field("month", first=1, last=12, size=12, unit="months", names=_MONTHS)
_WEEKDAY: Final = _Field("day-of-week", first=0, last=7, size=7, unit="days", names=_WEEKDAYS)


class _Invalid(Exception):
    """What is wrong with an expression, and the fix."""


class Crontab:
    """A checked expression in a zone. Raises `ConfigError` if either is wrong."""

    __slots__ = ("_calendar", "_fixed_time", "_seconds", "expression", "zone")

    def __init__(self, expression: object, tz: object) -> None:
        if not isinstance(expression, str) or len(expression) > _MAX_LENGTH:
            raise wrong("expression", expression, 'a crontab string, such as "*/5 * * * *"')
        text = re.sub(r"(?<=\w) ?([,-]) ?(?=\w)", r"\1", " ".join(expression.split()))
        self.expression = _NICKNAMES.get(text.lower(), text)
        self.zone = _zone(tz)
        try:
            self._seconds, fields = _parse(self.expression)
            self._calendar = " ".join(fields)
            self._fixed_time = not any("*" in field for field in fields[:2])
            self._check_that_it_fires()
        except _Invalid as fault:
            raise ConfigError(
                f"The cron expression {expression!r} is not valid: {fault}."
            ) from None

    def _check_that_it_fires(self) -> None:
        from cronsim import CronSimError

        try:
            next(self.ticks(time.time()))
        except CronSimError:  # Each field is right by itself, so only this is left.
            raise _Invalid(
                "bad day-of-month: none of its months has that day. L is a month's last day"
            ) from None
        except StopIteration:
            raise _Invalid(f"it never fires. {_FORMAT}") from None

    def ticks(self, start: float) -> Iterator[float]:
        """The ticks later than `start`, in order, in Unix time."""
        for minute in self._minutes(start - self._seconds[-1]):
            for second in self._seconds:
                if minute + second > start:
                    start = minute + second
                    yield start

    def _minutes(self, start: float) -> Iterator[float]:
        """When each matching minute begins, in order. The first few may be before `start`."""
        from cronsim import CronSim  # Imported on use, to keep `import taskglass` quick.

        local = self._local(start)
        if not self._fixed_time:  # If this hour will be repeated, its earlier minutes come again.
            local -= timedelta(seconds=max(self._moments(local), default=start) - start)
        repeats: deque[float] = deque()
        last_year = local.year
        for minute in CronSim(self._calendar, local):
            moments = self._moments(minute)
            while self._fixed_time and not moments:  # A skipped time runs just after the change.
                minute += timedelta(minutes=1)
                moments = self._moments(minute)
            if moments:
                while repeats and repeats[0] < moments[0]:
                    yield repeats.popleft()
                yield moments[0]
                if not self._fixed_time:
                    repeats.extend(moments[1:])
                last_year = minute.year
            elif minute.year > last_year + _MAX_YEARS_WITHOUT_A_TICK:
                break
        yield from repeats

    def _local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self.zone).replace(tzinfo=None)

    def _moments(self, local: datetime) -> list[float]:
        """When the zone's clocks show this time: once, twice if repeated, or never if skipped."""
        both = {local.replace(tzinfo=self.zone, fold=fold).timestamp() for fold in (0, 1)}
        return [moment for moment in sorted(both) if self._local(moment) == local]


def _parse(expression: str) -> tuple[list[int], list[str]]:
    """The seconds, and the other five fields as cronsim spells them."""
    texts = expression.lower().split()
    if len(texts) not in (5, 6):
        raise _Invalid(f"wrong number of fields. {_FORMAT}")
    seconds = texts.pop(0) if len(texts) == 6 else "0"
    fields = zip((_MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY), texts, strict=True)
    return (
        sorted({value for term in seconds.split(",") for value in _values(_SECOND, term)}),
        [",".join(_respell(field, term) for term in text.split(",")) for field, text in fields],
    )


def _respell(field: _Field, term: str) -> str:
    if term == "?" and field in (_DAY, _WEEKDAY):
        return "*"
    if field is _DAY and term in ("l", "lw"):
        return term
    if field is _WEEKDAY and (nth := re.fullmatch(r"(\w+)(l|#[1-5])", term)):
        return f"{_value(field, nth[1], term)}{nth[2]}"
    values = _values(field, term)
    # A star decides how the day fields combine, and what a clock change does.
    return term if term.startswith("*") else ",".join(map(str, values))


def _values(field: _Field, term: str) -> list[int]:
    """The numbers that a term such as `5`, `*/15`, `10/5` or `fri-mon` stands for."""
    span, slash, step = term.partition("/")
    low, dash, high = span.partition("-")
    if span == "*":
        first = field.first
        last = field.last
    else:
        first = _value(field, low, term)
        last = _value(field, high, term) if dash else field.last if slash else first
    if last < first:  # The range goes round the end of the field.
        last += field.size
    values = range(first, last + 1, _step(field, step, term) if slash else 1)
    return [value - field.size if value > field.last else value for value in values]


def _value(field: _Field, text: str, term: str) -> int:
    if text.isascii() and text.isdigit() and field.first <= int(text) <= field.last:
        return int(text)
    names = field.names.split()
    for number, name in enumerate(names, field.first):
        if len(text) >= 3 and name.startswith(text):
            return number
    or_names = f", or {names[0][:3]} to {names[-1][:3]}" if names else ""
    raise _Invalid(
        f"bad {field.name} {term!r}, whose values are {field.first} to {field.last}{or_names}."
        f" {_FORMAT}"
    )


def _step(field: _Field, text: str, term: str) -> int:
    if not (text.isascii() and text.isdigit() and (step := int(text))):
        raise _Invalid(f"bad {field.name} {term!r}. A step is a whole number, 1 or more, as in */2")
    if step > field.size:
        every = f"days={step * 30}" if field is _MONTH else f"{field.unit}={step}"
        raise _Invalid(
            f"a step starts again after {field.size} {field.unit}, so {term} would not run every"
            f" {step} {field.unit}. Use TaskSpec.periodic(fn, every=timedelta({every}))"
        )
    return step


def _zone(tz: object) -> tzinfo:
    # Zones are set with `replace`, which pins one of pytz's to a single offset: go by its name.
    name = (hasattr(tz, "localize") and getattr(tz, "zone", None)) or tz
    if isinstance(name, tzinfo):
        return name
    if isinstance(name, str) and (zone := _named_zone("_".join(name.split()))):
        return zone
    raise wrong("tz", name, 'an IANA zone, such as "Europe/Berlin", or a tzinfo')


def _named_zone(name: str) -> tzinfo | None:
    if name.lower() == "utc":
        return UTC  # Needs no time zone database.
    from zoneinfo import ZoneInfo, available_timezones

    try:
        return ZoneInfo(name)
    except (KeyError, OSError, ValueError):  # Only now list the zones, which opens every file.
        known = {each.lower(): each for each in available_timezones()}.get(name.lower())
        return ZoneInfo(known) if known else None
