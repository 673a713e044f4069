"""What a running attempt reports about its progress."""

import math
from typing import Final

from taskglass._engine.attempt.attempt import Attempt
from taskglass._engine.base import Runtime
from taskglass._engine.task import Events
from taskglass._engine.task.task import TaskDetails
from taskglass._model.report.events import Progress
from taskglass._model.words import EventKind

_BURST: Final = 100  # Progress events that an attempt may emit at once,
_SPACING: Final = 0.05  # and the seconds between those that follow.


class ProgressReports:
    """Keeps each task's last report, and thins a flood of them to one every `_SPACING`."""

    def __init__(self, runtime: Runtime, events: Events) -> None:
        self._runtime = runtime
        self._events = events

    def report(self, attempt: Attempt, progress: Progress) -> None:
        """Keep the report, and emit it now or soon."""
        if not attempt.under_way:
            return
        attempt.task.ensure_details().progress = progress
        if attempt.progress_timer is None and "progress" in self._events.bus.wanted:
            now = self._runtime.clock.now()
            paid_until = max(attempt.progress_paid_until or -math.inf, now - _BURST * _SPACING)
            attempt.progress_paid_until = paid_until = paid_until + _SPACING
            if paid_until <= now + _SPACING / 2:
                self.flush(attempt)
            else:
                attempt.progress_timer = self._runtime.timers.set(paid_until, self.flush, attempt)

    def flush(self, attempt: Attempt) -> None:
        """Emit the last report."""
        self._runtime.timers.cancel(attempt.progress_timer)
        task = attempt.task
        attempt.progress_timer = None
        self._events.emit(
            EventKind.PROGRESS,
            task,
            attempt=attempt.number,
            trace=attempt.trace,
            progress=task.ensure_details().progress,
        )

    def forget(self, details: TaskDetails) -> None:
        """A new attempt starts with no progress."""
        details.progress = None
