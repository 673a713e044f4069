"""One circuit breaker. It has no clock and no timer: its limit tells it the time."""

from collections.abc import Iterable, Reversible
from math import inf
from typing import Final, Literal, NamedTuple, TypeAlias

from taskglass._engine.attempt import Attempt
from taskglass._engine.attempt.stopping import STABLE_WORKER
from taskglass._engine.base import discard
from taskglass._engine.task import Failure, Task
from taskglass._model.declare.limits import Limit

LONGEST_COOL_OFF: Final = 300.0
FORGET_AFTER: Final = 300.0  # Failures that are followed by no attempt for this long.

_Wanted: TypeAlias = Literal["any", "unfailed"] | None


class BreakerMemory(NamedTuple):
    """What a breaker in another process needs, to go on. The times count only if it `is_open`."""

    failures: int
    is_open: bool
    cool_off: float
    open_since: float
    probe_at: float


class Breaker:
    """Closed, it lets tasks through. Open, it lets none. Probing, it lets one."""

    def __init__(self, limit: Limit, trip_after: int) -> None:
        self._trip_after = trip_after
        self._trip_on = limit.trip_on
        self._first_cool_off = limit.cool_off
        self.state: Literal["closed", "open", "probing"] = "closed"
        self.failures = 0
        self.cool_off = self._first_cool_off
        self.open_since = 0.0
        self.changes_at = inf  # When to call `advance`.
        self.next_probe: Task | None = None
        self._wanted: _Wanted = None  # With none chosen, the first such task to come probes.
        self._newest_probes_next = True
        self._probes: dict[Task, None] = {}
        # Until the first success, no more run at once than it takes to trip. A burst would
        # otherwise be on its way, whole, before its first failure came back.
        self._first_allowance = inf if limit.concurrent else float(trip_after)
        self._allowance = self._first_allowance
        self._on_trial: dict[Task, None] = {}  # Those that count against the allowance.

    def admits(self, task: Task) -> bool:
        if self.state == "closed":
            return task.policy.worker or len(self._on_trial) < self._allowance
        if self.next_probe is not None:
            return task is self.next_probe
        return self._wanted == "any" or (self._wanted == "unfailed" and not task.streak)

    def has_room_for(self, jobs: int) -> bool:
        """`admits`, for jobs that are not here yet."""
        if self.state == "closed":
            return len(self._on_trial) + jobs <= self._allowance
        return self._wanted == "any" and jobs == 1

    @property
    def wants_newest(self) -> bool:
        """Whether the probe that it has asked for should be the newest task, or the oldest."""
        return not self._newest_probes_next

    def memory(self) -> BreakerMemory | None:
        if self.state == "closed" and not self.failures:
            return None
        if self.state == "closed":
            return BreakerMemory(self.failures, False, self.cool_off, 0.0, 0.0)
        probe_at = self.open_since if self._wanted == "any" else self.changes_at
        return BreakerMemory(self.failures, True, self.cool_off, self.open_since, probe_at)

    def adopt(self, memory: BreakerMemory) -> None:
        """Only a probe closes it, so one that is open here stays so."""
        if memory.is_open:
            self.failures = memory.failures
            self.state = "open"
            self.cool_off = memory.cool_off
            self.open_since = memory.open_since
            self._allowance = self._first_allowance
            self._want_probe(None, memory.probe_at)
        elif self.state == "closed":
            self.failures = memory.failures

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

    def enter(self, task: Task, now: float) -> None:
        if not task.policy.worker:  # A worker never succeeds.
            self._on_trial[task] = None
        if self.state != "closed":
            self._probes[task] = None
            self._want_probe(None, now + self.cool_off)

    def leave(self, task: Task, attempt: Attempt | None, now: float) -> None:
        """While it is not closed, only probes count: the others began before it opened."""
        discard(self._on_trial, task)
        probed = discard(self._probes, task)
        if attempt is None:  # A later gate has held it, so any task that can start may probe.
            if probed:
                self._want_probe("any", now + FORGET_AFTER)
            return
        if self.state == "closed" and _was_stable_worker(attempt, now):
            self.failures = 0
        if attempt.succeeded:
            if probed or self.state == "closed":
                self._close()
                self._allowance = inf
        elif self._counts(attempt.failure):
            self._note_failure(probed, now)
        elif probed and self.state == "probing":  # It has told us nothing, so try another now.
            self._want_probe(None, now)

    def _counts(self, failure: Failure | None) -> bool:
        if failure is None:
            return False
        if self._trip_on is None:
            return not failure.fatal
        # Not `issubclass`, which may run a user's code.
        return any(not self._trip_on.isdisjoint(kind.__mro__) for kind in failure.types)

    def _note_failure(self, probed: bool, now: float) -> None:
        if probed and self.state == "probing":
            self.failures += 1
            longest = max(LONGEST_COOL_OFF, self._first_cool_off)
            self.cool_off = min(2 * self.cool_off, longest)
            self._open(now)
        elif self.state == "closed":
            self.failures += 1
            if self.failures >= self._trip_after:
                self.open_since = now
                self._allowance = self._first_allowance
                self._open(now)

    def advance(self, held: list[Reversible[Task]], more_to_come: bool, now: float) -> None:
        """`changes_at` has come. `held` has the tasks that it holds, in queues, oldest first.

        With `more_to_come`, there are ready tasks that have not got as far as this gate.
        """
        if self.state == "closed":  # The first attempts take long, which is no failure.
            self._allowance *= 2
            self.changes_at = inf
        elif self._wanted == "any" or any(probe.policy.worker for probe in self._probes):
            self._close()  # Nobody has come to probe, or a worker has kept running.
        else:  # The cool-off is over, the probe hangs, or the chosen one could not start.
            self.state = "probing"
            self._ask_for_probe(held, more_to_come, now)

    def _ask_for_probe(self, held: list[Reversible[Task]], more_to_come: bool, now: float) -> None:
        if (chosen := self._unfailed_at_one_end(held)) is not None:
            self._want_probe(chosen, now + self.cool_off)
        elif not held:
            self._want_probe("any", now + FORGET_AFTER)
        elif more_to_come and self._wanted is None:
            self._want_probe("unfailed", now + self.cool_off)
        else:  # One that fails again goes to the back, so these take turns.
            oldest = min([next(iter(queue)) for queue in held], key=_arrival)
            self._want_probe(oldest, now + self.cool_off)

    def _unfailed_at_one_end(self, held: list[Reversible[Task]]) -> Task | None:
        """Bad input tends to come in a run, so one end of the queue is likely to be free of it."""
        newest = self._newest_probes_next
        self._newest_probes_next = not newest
        ends = [_first_unfailed(reversed(queue) if newest else queue) for queue in held]
        if not (unfailed := [task for task in ends if task is not None]):
            return None
        return max(unfailed, key=_arrival) if newest else min(unfailed, key=_arrival)

    def _want_probe(self, wanted: Task | _Wanted, until: float) -> None:
        self.next_probe = wanted if isinstance(wanted, Task) else None
        self._wanted = None if isinstance(wanted, Task) else wanted
        self.changes_at = until

    def _open(self, now: float) -> None:
        self.state = "open"
        self._want_probe(None, now + self.cool_off)

    def _close(self) -> None:
        self.state = "closed"
        self._want_probe(None, inf)
        self.failures = 0
        self.cool_off = self._first_cool_off
        self._newest_probes_next = True
        self._probes.clear()


def _was_stable_worker(attempt: Attempt, now: float) -> bool:
    """A worker never succeeds, but one that has run for long ends the failures in a row."""
    return attempt.policy.worker and attempt.begun and now - attempt.started >= STABLE_WORKER


def _first_unfailed(tasks: Iterable[Task]) -> Task | None:
    for task in tasks:
        if not task.streak:
            return task
    return None


def _arrival(task: Task) -> tuple[float, int]:
    return task.due, task.number
