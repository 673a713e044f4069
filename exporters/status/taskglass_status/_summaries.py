"""Checks a summary that comes from outside, so that a wrong one cannot spoil the whole view."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from taskglass.exporting import TROUBLES

_Check: TypeAlias = Callable[[object], bool]


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_flag(value: object) -> bool:
    return isinstance(value, bool)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e20  # Neither infinite nor NaN.


def _is_duration(value: object) -> bool:
    """Its seconds, and whether it failed."""
    return isinstance(value, list) and len(value) == 2 and _is_number(value[0])


def _one_of(*words: object) -> _Check:
    return lambda value: value in words


def _optional(check: _Check) -> _Check:
    return lambda value: value is None or check(value)


def _list_of(check: _Check) -> _Check:
    return lambda value: isinstance(value, list) and all(map(check, value))


def _dict_of(check: _Check) -> _Check:
    return lambda value: isinstance(value, dict) and all(map(check, value.values()))


def _having(**checks: _Check) -> _Check:
    return lambda value: (
        isinstance(value, dict)
        and all(key in value and check(value[key]) for key, check in checks.items())
    )


def _perhaps_having(**checks: _Check) -> _Check:
    return lambda value: (
        isinstance(value, dict)
        and all(key not in value or check(value[key]) for key, check in checks.items())
    )


_are_counts = _dict_of(_is_number)
_are_labels = _dict_of(_is_text)
_is_event = _perhaps_having(
    kind=_is_text,
    time_ns=_is_number,
    task=_is_text,
    task_id=_is_text,
    outcome=_is_text,
    rejection=_is_text,
    limit=_is_text,
    streak=_is_number,
    labels=_are_labels,
    detail=_is_text,
    stack=_is_text,
    error=_having(type=_is_text, message=_is_text, traceback=_is_text),
)
_is_failure = _having(count=_is_number, complete=_is_flag, gave_up=_is_number, event=_is_event)
_is_slow_task = _having(
    id=_is_text, name=_is_text, labels=_are_labels, started_at=_is_number, stack=_is_text
)
_has_fields_of_a_name = _having(
    name=_is_text,
    trouble=_one_of(*TROUBLES, None),
    states=_are_counts,
    attempts=_optional(_are_counts),
    last_success=_optional(_is_number),
)
_has_sound_durations = _perhaps_having(durations=_list_of(_is_duration))


def _is_name(value: object) -> bool:
    return _has_fields_of_a_name(value) and _has_sound_durations(value)


is_summary = _having(
    format=_one_of(1),
    process=lambda value: isinstance(value, str) and value.isascii() and value.isalnum(),
    supervisor=_is_text,
    host=_is_text,
    pid=_is_number,
    now=_is_number,
    started_at=_optional(_is_number),
    health=_having(status=_one_of("ok", "degraded", "down"), reasons=_list_of(_is_text)),
    loop_lag=_is_number,
    leader=_optional(_is_flag),
    active=_is_number,
    states=_are_counts,
    attempts=_optional(_are_counts),
    slow=_list_of(_is_slow_task),
    slow_total=_is_number,
    slow_complete=_is_flag,
    failures=_list_of(_is_failure),
    failures_complete=_is_flag,
    names=_list_of(_is_name),
    names_total=_is_number,
)
"""Whether data has all that the view reads of a summary, each of the right type."""
