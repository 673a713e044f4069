"""Keeps a function whose import kills its child from starting one child after another."""

import time
from typing import NamedTuple

from taskglass._processes.exceptions import SentException, pack_exception, unpack_exception

FAILURES_ALLOWED = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
_MAX_NAMES = 1_024


class _Streak(NamedTuple):
    failures: int
    paused_until: float
    error: list[SentException]  # Packed, so that each attempt raises a copy of its own.
    pause: float


class FailedStarts:
    """By task name. Each step is one operation on a dict, so any thread may call it."""

    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}

    def refusal(self, name: str) -> BaseException | None:
        """During a pause, a copy of the last failure."""
        if (streak := self._streaks.get(name)) and time.monotonic() < streak.paused_until:
            error = unpack_exception(streak.error)
            error.add_note(
                f"That has happened {streak.failures} times in a row, so no process was started"
                " for this attempt."
            )
            return error
        return None

    def note_failure(self, name: str, error: BaseException) -> BaseException:
        """A child could not be started, or was lost before it had imported the function."""
        last = self._streaks.get(name) or _Streak(0, 0.0, [], 0.0)
        pause = 0.0
        if last.failures + 1 >= FAILURES_ALLOWED:
            pause = min(2 * last.pause or _FIRST_PAUSE, _LONGEST_PAUSE)
        if len(self._streaks) >= _MAX_NAMES:
            self._streaks.clear()
        paused_until = time.monotonic() + pause
        self._streaks[name] = _Streak(last.failures + 1, paused_until, pack_exception(error), pause)
        return error

    def note_success(self, name: str) -> None:
        """A child has imported the function, or has at least survived the attempt to."""
        self._streaks.pop(name, None)

    def trouble(self) -> str | None:
        """A reason for health to be degraded."""
        for name, streak in self._streaks.copy().items():
            if streak.pause and time.monotonic() < streak.paused_until + _LONGEST_PAUSE:
                return f"No process can start for task {name}: {streak.error[0].message}"
        return None
