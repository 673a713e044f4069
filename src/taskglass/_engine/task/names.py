"""What is kept for each name, so that a snapshot never has to visit the tasks."""

from math import inf
from typing import TypeVar

from taskglass._engine.base import Timer, compact
from taskglass._engine.task.states import StateName, state_counts

_Key = TypeVar("_Key")


def decrement(counts: dict[_Key, int], key: _Key) -> None:
    """Count one less, and keep no zero."""
    if (left := counts[key] - 1) > 0:
        counts[key] = left
    else:
        del counts[key]


class EarliestTimeIndex:
    """How many tasks have a time in each whole second, so the earliest is found without them."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._last: int | None = None
        self._earliest: int | None = None  # Stale once it is no longer in `_counts`.

    def replace(self, old: int | None, new: int | None) -> int | None:
        """Move a task from one second to another. Returns the second, for it to keep."""
        if old is not None:
            decrement(self._counts, old)
        if new is not None:
            if self._earliest is not None and new < self._earliest:
                self._earliest = new
            self._counts[new] = self._counts.get(new, 0) + 1
        if new != self._last:  # To save memory, tasks that share a second share its object too.
            self._last = new
        return self._last

    def earliest(self) -> int | None:
        if self._earliest not in self._counts:
            self._earliest = min(self._counts, default=None)
        return self._earliest


class NameFigures:
    """The figures of one name, or of all the names past the cap."""

    def __init__(self) -> None:
        self.long_lived = False
        self.dead = 0
        self.last_success: float | None = None
        self.last_duration = 0.0
        self.last_failure = 0.0
        self.usual_duration: float | None = None  # A moving average, of the successes.
        self.slow_sweep: Timer | None = None
        self.slow_sweep_at = inf
        self.failures_in_a_row = 0
        self.waiting: dict[object, None] = {}
        self.started: dict[object, None] = {}
        self.heartbeats: dict[object, float] = {}  # The oldest first.
        self.successes = EarliestTimeIndex()
        self.deadlines = EarliestTimeIndex()
        # Tasks by streak, whether long-lived, and the message if the last failure was a timeout.
        self.streaks: dict[tuple[int, bool, str], int] = {}
        self._failing: dict[object, tuple[int, bool, str]] = {}
        self.counts = state_counts(self.waiting, self.started)
        self.worker_counts = state_counts(self.waiting, None)  # They are meant to run long.

    def count(self, state: StateName) -> int:
        return self.counts[state].count + self.worker_counts[state].count

    def record_long_lived(self, *, died: bool) -> None:
        """A long-lived task has ended by failure, or else was added and may replace such a one."""
        self.long_lived = True
        self.dead = self.dead + 1 if died else max(self.dead - 1, 0)

    def record_success(self, now: float, duration: float) -> None:
        self.last_success = now
        self.last_duration = duration
        self.failures_in_a_row = 0
        # It weighs over a tenth, so that a duration that was just seen is never slow next time.
        usual = self.usual_duration
        self.usual_duration = duration if usual is None else usual + (duration - usual) / 8

    def record_failure(self, now: float) -> None:
        self.failures_in_a_row = self.recent_failures(now) + 1
        self.last_failure = now

    def recent_failures(self, now: float) -> int:
        """How many attempts have failed in a row. Five quiet minutes start the count afresh."""
        return self.failures_in_a_row if now < self.last_failure + 300 else 0

    def forget_streak(self, task: object) -> None:
        if (old := self._failing.pop(task, None)) is not None:
            decrement(self.streaks, old)

    def record_streak(self, task: object, streak: int, *, long_lived: bool, timeout: str) -> None:
        """Report `streak` for this task from now on."""
        self.forget_streak(task)
        if streak:
            self._failing[task] = key = (streak, long_lived, timeout)
            self.streaks[key] = self.streaks.get(key, 0) + 1

    def compact(self) -> None:
        compact(self.waiting, self.started, self.heartbeats, self._failing)


class NameState:
    """What the active tasks of one name share. Its counts are exact past the cap on names too."""

    def __init__(self, figures: NameFigures, *, past_cap: bool) -> None:
        self.figures = figures
        self.past_cap = past_cap
        self.new_jobs = figures.counts["new"]
        self.new_workers = figures.worker_counts["new"]
        self.active_tasks = 0
        self.permits_held = 0
