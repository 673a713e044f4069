"""Keeps a function whose import kills its child from starting one child after another.

Each failed start is followed by a pause, as long as the failures have lasted. Attempts wait it
out, since the cause may pass. But once it is clear that the function is at fault, they fail at
once, and hold up no other task.
"""

import signal
import time
from typing import NamedTuple

from taskglass._model.errors import ProcessDied
from taskglass._processes.exceptions import SentException, pack_exception, unpack_exception

HOPELESS_AFTER = 10.0
_LONGEST_PAUSE = 2.0
_REMEMBERED = 30.0
_MAX_NAMES = 1_024


class _Streak(NamedTuple):
    first: float
    last: float
    failures: int
    own_fault: bool  # Unlike a SIGKILL or a shortage, which the system is to blame for.
    error: list[SentException]  # Packed, so that each attempt gets a copy of its own.

    @property
    def hopeless(self) -> bool:
        return self.own_fault and self.failures >= 3 and self.last - self.first >= HOPELESS_AFTER


class FailedStarts:
    """By task name. Each step is one operation on a dict, so any thread may call it."""

    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}

    def _recent(self, name: str) -> _Streak | None:
        streak = self._streaks.get(name)
        return streak if streak and time.monotonic() < streak.last + _REMEMBERED else None

    def is_paused(self, name: str) -> bool:
        """Whether no child may start for it now."""
        if (streak := self._recent(name)) is None:
            return False
        return time.monotonic() < streak.last + min(streak.last - streak.first, _LONGEST_PAUSE)

    def refusal(self, name: str) -> BaseException | None:
        """A copy of the last failure, if an attempt is not to wait for the end of the pause."""
        if (streak := self._recent(name)) is None or not streak.hopeless:
            return None
        error = unpack_exception(streak.error)
        error.add_note(
            f"That has happened {streak.failures} times in a row, so no process was started for"
            " this attempt."
        )
        return error

    def note_failure(self, name: str, error: BaseException) -> BaseException:
        """A child could not be started, or was lost before it had imported the function."""
        now = time.monotonic()
        before = self._recent(name)
        if len(self._streaks) >= _MAX_NAMES:
            self._streaks.clear()
        self._streaks[name] = _Streak(
            first=before.first if before else now,
            last=now,
            failures=before.failures + 1 if before else 1,
            own_fault=isinstance(error, ProcessDied) and error.exit_code != -signal.SIGKILL,
            error=pack_exception(error),
        )
        return error

    def note_success(self, name: str) -> None:
        """A child has imported the function, or has at least survived the attempt to."""
        self._streaks.pop(name, None)

    def trouble(self) -> str | None:
        """A reason for health to be degraded."""
        for name in self._streaks.copy():
            if (streak := self._recent(name)) and streak.failures >= 3:
                return f"No process can start for task {name}: {streak.error[0].message}"
        return None
