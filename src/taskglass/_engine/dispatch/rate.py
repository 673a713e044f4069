"""The starts that still count against a rate."""

from bisect import insort
from collections import OrderedDict, deque
from math import inf
from typing import Final, TypeAlias

from taskglass._engine.attempt import attempt_of
from taskglass._engine.task import Task

_LONGEST_TRANSIT: Final = 0.25

Start: TypeAlias = tuple[float, int]  # When it stops counting, and its cost.


def transit_of(per: float) -> float:
    """How long a call may take to arrive at the other side."""
    return min(per / 4, _LONGEST_TRANSIT)


class RateWindow:
    """A start counts for `per` seconds from when its call must have arrived at the other side.

    That is the attempt's end, or a short while after its start. Counted from the start itself, a
    slow call and a later quick one could arrive less than `per` apart.
    """

    def __init__(self, rate: int, per: float) -> None:
        self._rate = rate
        self._per = per
        self._transit = transit_of(per)
        self._in_transit: OrderedDict[Task, int] = OrderedDict()  # With their costs.
        self._arrived: deque[Start] = deque()  # In order.
        self._used = 0
        self.empty_at = -inf  # Once nothing runs.

    def next_start(self, now: float, cost: int) -> float:
        """The earliest time for a start of this cost, as far as is known now."""
        self._catch_up(now)
        lacking = self._used + cost - self._rate
        if lacking <= 0:
            return now
        for expiry, freed in self._arrived:
            lacking -= freed
            if lacking <= 0:
                return expiry
        if not self._in_transit:
            return max(self.empty_at, now + self._transit)  # It is more than the whole rate.
        return self._arrival_of(next(iter(self._in_transit)), now) + self._per

    def _catch_up(self, now: float) -> None:
        in_transit = self._in_transit
        while in_transit and (arrival := self._arrival_of(next(iter(in_transit)), now)) <= now:
            self._note_arrival(arrival, in_transit.popitem(last=False)[1])
        arrived = self._arrived
        while arrived and arrived[0][0] <= now:
            self._used -= arrived.popleft()[1]

    def _arrival_of(self, task: Task, now: float) -> float:
        attempt = attempt_of(task)
        return (attempt.started if attempt is not None and attempt.begun else now) + self._transit

    def _note_arrival(self, arrival: float, cost: int) -> None:
        expiry = arrival + self._per
        if expiry >= self.empty_at:
            self._arrived.append((expiry, cost))
            self.empty_at = expiry
        else:
            insort(self._arrived, (expiry, cost))

    def enter(self, task: Task, cost: int) -> None:
        if cost:
            self._in_transit[task] = cost
            self._used += cost

    def leave(self, task: Task, started: float | None, now: float) -> None:
        """`started` is `None` if its function was never called."""
        cost = self._in_transit.pop(task, 0)
        if started is None:
            self._used -= cost
        elif cost:
            self._note_arrival(min(now, started + self._transit), cost)

    def starts(self, now: float) -> list[Start]:
        """All that count now."""
        self._catch_up(now)
        in_transit = self._in_transit.items()
        latest = [(self._arrival_of(task, now) + self._per, cost) for task, cost in in_transit]
        return [*self._arrived, *latest]

    def adopt(self, starts: list[Start]) -> None:
        """Count another process's starts too. They may include ours, so the higher count holds."""
        ours = [(expiry, cost, 0) for expiry, cost in self._arrived]
        theirs = [(expiry, 0, cost) for expiry, cost in starts]
        self._used -= sum([cost for _, cost in self._arrived])
        self._arrived = deque()
        our_total = 0
        their_total = 0
        counted = 0
        for expiry, our_cost, their_cost in sorted(ours + theirs, reverse=True):
            our_total += our_cost
            their_total += their_cost
            if (more := max(our_total, their_total) - counted) > 0:
                self._arrived.appendleft((expiry, more))
                self.empty_at = max(self.empty_at, expiry)
                counted += more
        self._used += counted
