"""One circuit breaker. It has no clock and no timer: its limit tells it the time."""

from math import inf
from typing import Any, Final, Literal

from taskglass._engine.attempt.stopping import STABLE_WORKER
from taskglass._engine.base import discard
from taskglass._engine.task import Task

LONGEST_COOL_OFF: Final = 300.0
FORGET_AFTER: Final = 300.0  # Failures that are followed by no attempt for this long.


class Breaker:
    """Closed, it lets tasks through. Open, it lets none. Probing, it lets one."""

    def __init__(self, limit: Any) -> None:
        self._trip_after: int = limit.trip_after
        self._first_cool_off: float = limit.cool_off
        self.state: Literal["closed", "open", "probing"] = "closed"
        self.failures = 0
        self.cool_off = self._first_cool_off
        self.open_since = 0.0
        self.changes_at = inf  # When to call `advance`.
        self.last_to_fail: dict[Task, None] = {}  # Those that opened it, oldest first.
        self.wants_probe = False
        self._probes: dict[Task, None] = {}
        # Until the first success, no more run at once than it takes to trip. A burst would
        # otherwise be on its way, whole, before its first failure came back.
        self._first_allowance = inf if limit.concurrent else float(limit.trip_after)
        self._allowance = self._first_allowance
        self._on_trial: dict[Task, None] = {}  # Those that count against the allowance.

    def admits(self, task: Task) -> bool:
        if self.state != "closed":
            return self.wants_probe and task not in self.last_to_fail
        return task.policy.worker or len(self._on_trial) < self._allowance

    def is_as_new(self) -> bool:
        """Whether, once nothing runs, a new breaker would decide as this one does."""
        untroubled = self.state == "closed" and not self.failures
        return untroubled and self._allowance == self._first_allowance

    def note_refusal(self, now: float) -> float:
        """Returns when to call `advance`."""
        if self.state == "closed":
            self.changes_at = min(self.changes_at, now + self.cool_off)
        return self.changes_at

    def note_wait(self, task: Task) -> bool:
        """It may be waiting for a task that the allowance holds. True if that makes room."""
        return discard(self._on_trial, task)

    def note_uptime(self, seconds: float) -> None:
        """A worker never succeeds, but one that has run for long ends the failures in a row."""
        if seconds >= STABLE_WORKER and self.state == "closed":
            self.failures = 0

    def enter(self, task: Task, now: float) -> None:
        if not task.policy.worker:  # A worker never succeeds.
            self._on_trial[task] = None
        if self.wants_probe:
            self._probes[task] = None
            self.wants_probe, self.changes_at = False, now + self.cool_off

    def leave(self, task: Task, succeeded: bool | None, now: float) -> None:
        """While it is not closed, only probes count: the others began before it opened."""
        discard(self._on_trial, task)
        probed = discard(self._probes, task)
        if succeeded is None:
            if probed and self.state == "probing":
                self._ask_for_probe(now)
        elif succeeded and (probed or self.state == "closed"):
            self._close()
            self._allowance = inf
        elif probed and self.state == "probing":
            self.failures += 1
            longest = max(LONGEST_COOL_OFF, self._first_cool_off)
            self.cool_off = min(2 * self.cool_off, longest)
            self._open(task, now)
        elif not succeeded and self.state == "closed":
            self.failures += 1
            if self.failures >= self._trip_after:
                self.open_since, self._allowance = now, self._first_allowance
                self._open(task, now)

    def advance(self, now: float) -> None:
        """`changes_at` has come."""
        if self.state == "closed":  # The first attempts take long, which is no failure.
            self._allowance, self.changes_at = 2 * self._allowance, inf
        elif self.wants_probe or any(probe.policy.worker for probe in self._probes):
            self._close()  # Nobody has come to probe, or a worker has kept running.
        else:  # The cool-off is over, or the probe hangs.
            self._ask_for_probe(now)

    def _ask_for_probe(self, now: float) -> None:
        self.state, self.wants_probe, self.changes_at = "probing", True, now + FORGET_AFTER

    def _open(self, task: Task, now: float) -> None:
        self.state, self.wants_probe, self.changes_at = "open", False, now + self.cool_off
        self.last_to_fail = {each: None for each in self.last_to_fail if each.outcome is None}
        self.last_to_fail[task] = None

    def _close(self) -> None:
        self.state, self.wants_probe, self.changes_at = "closed", False, inf
        self.failures, self.cool_off = 0, self._first_cool_off
        self._probes.clear()

    def readmit_oldest(self) -> Task:
        """Let a task that has opened it start again, and say which."""
        task = next(iter(self.last_to_fail))
        del self.last_to_fail[task]
        return task
