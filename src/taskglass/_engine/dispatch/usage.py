"""What one value of a limit's label has used of it."""

from math import inf

from taskglass._engine.base import Timer
from taskglass._engine.dispatch.breaker import Breaker
from taskglass._engine.dispatch.rate import RateWindow
from taskglass._engine.task import Task
from taskglass._model.declare.limits import Limit


class Usage:
    """Its `LimitGate` changes it. An idle value has none."""

    def __init__(self, limit: Limit, value: str) -> None:
        self.value = value
        self._concurrent: int | None = limit.concurrent
        self.running: dict[Task, None] = {}
        self.abandoned = 0  # How many ended attempts have code that runs on. They count too.
        self.elsewhere = 0  # So do stored jobs that still run in the value's last process.
        self.window = RateWindow(limit.rate, limit.per) if limit.rate else None
        self.breaker = Breaker(limit, limit.trip_after) if limit.trip_after else None
        self.paused_until = -inf
        # The cost that the rate has refused, until the held tasks are told. None may get ahead.
        self.refused_cost = 0
        self.last_used = 0.0
        self.timer: Timer | None = None

    def at_once(self) -> int:
        return len(self.running) + self.abandoned + self.elsewhere

    def has_places_for(self, attempts: int) -> bool:
        return self._concurrent is None or self.at_once() + attempts <= self._concurrent

    def is_as_new(self, now: float) -> bool:
        """Whether there is nothing to remember, so that it can go without a timer."""
        if self.at_once() or self.window is not None or now < self.paused_until:
            return False
        return self.breaker is None or self.breaker.is_as_new()
