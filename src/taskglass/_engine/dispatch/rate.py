"""The starts that still count against a rate."""

from collections import OrderedDict
from heapq import heappop, heappush
from math import inf
from typing import Final

from taskglass._engine.attempt import attempt_of
from taskglass._engine.base import discard
from taskglass._engine.task import Task

_LONGEST_TRANSIT: Final = 0.25


class RateWindow:
    """A start counts for `per` seconds from when its call must have arrived at the other side.

    That is the attempt's end, or a short while after its start. Counted from the start itself, a
    slow call and a later quick one could arrive less than `per` apart.
    """

    def __init__(self, rate: int, per: float) -> None:
        self._rate = rate
        self._per = per
        self._transit = min(per / 4, _LONGEST_TRANSIT)
        self._running: OrderedDict[Task, None] = OrderedDict()
        self._ended: list[float] = []  # A heap of the times at which they stop counting.
        self.empty_at = -inf  # Once nothing runs.

    def next_start(self, now: float) -> float:
        """The earliest time for another start, as far as is known now."""
        ended = self._ended
        running = self._running
        while ended and ended[0] <= now:
            heappop(ended)
        if len(ended) + len(running) < self._rate:
            return now
        earliest = ended[0] if ended else inf
        if running:
            attempt = attempt_of(next(iter(running)))
            started = attempt.started if attempt is not None and attempt.begun else now
            if (expiry := started + self._transit + self._per) <= now:
                running.popitem(last=False)
            earliest = min(earliest, expiry)
        return earliest

    def enter(self, task: Task) -> None:
        self._running[task] = None

    def leave(self, task: Task, started: float | None, now: float) -> None:
        """`started` is `None` if its function was never called."""
        if discard(self._running, task) and started is not None:
            expiry = min(now, started + self._transit) + self._per
            heappush(self._ended, expiry)
            self.empty_at = max(self.empty_at, expiry)
