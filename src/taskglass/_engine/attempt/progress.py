"""What a running attempt reports about its progress."""

from typing import Final

from taskglass._engine.attempt.attempt import Attempt
from taskglass._engine.base import Runtime
from taskglass._engine.task import Events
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
        attempt.task.note_progress(progress)
        if "progress" in self._events.bus.wanted:
            self._emit_in_time(attempt)

    def _emit_in_time(self, attempt: Attempt) -> None:
        pace = attempt.ensure_progress_pace()
        if pace.timer is not None:
            return
        now = self._runtime.clock.now()
        pace.paid_until = max(pace.paid_until, now - _BURST * _SPACING) + _SPACING
        if pace.paid_until <= now + _SPACING / 2:
            self._emit(attempt)
        else:
            pace.timer = self._runtime.timers.set(pace.paid_until, self.flush, attempt)

    def flush(self, attempt: Attempt) -> None:
        """Emit the report that is held back, if there is one."""
        if (pace := attempt.progress_pace) is not None and pace.timer is not None:
            self._runtime.timers.cancel(pace.timer)
            pace.timer = None
            self._emit(attempt)

    def _emit(self, attempt: Attempt) -> None:
        self._events.emit(
            EventKind.PROGRESS,
            attempt.task,
            attempt=attempt.number,
            trace=attempt.trace,
            progress=attempt.task.ensure_details().progress,
        )
