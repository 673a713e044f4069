"""When to look next at each schedule whose run, or abandoned code, goes on."""

import math
from collections.abc import Callable
from typing import Final

from taskglass._engine.base import EARLY, Runtime, Timer, compact
from taskglass._engine.task import Task

_AT_MOST_EVERY: Final = 1.0


class LongRuns:
    """They share one timer, since nearly every run ends before its next tick."""

    def __init__(self, runtime: Runtime, look: Callable[[Task], None]) -> None:
        self._runtime = runtime
        self._look = look
        self.times: dict[Task, float] = {}
        self._timer: Timer | None = None

    def watch(self, task: Task, when: float, now: float) -> None:
        """Call `look(task)` once, at `when` or up to a second later."""
        self.times[task] = when
        self._wake_at(max(when, now + _AT_MOST_EVERY))

    def forget(self, task: Task) -> None:
        self.times.pop(task, None)

    def _wake_at(self, when: float) -> None:
        if self._timer is None or when < float(self._timer):
            self._runtime.timers.cancel(self._timer)
            self._timer = self._runtime.timers.set(when, self._sweep, when)

    def _sweep(self, _when: float) -> None:
        self._timer = None
        now = self._runtime.clock.now()
        for task in [task for task, when in self.times.items() if when <= now + EARLY]:
            del self.times[task]
            self._runtime.guarded(self._look, task)
        if (first := min(self.times.values(), default=math.inf)) < math.inf:
            self._wake_at(max(first, now + _AT_MOST_EVERY))

    def compact(self) -> None:
        compact(self.times)
