"""Starts and stops the singleton tasks as this process gains and loses the lead."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Final

from taskglass._engine.attempt import Attempt, running_attempt
from taskglass._engine.attempt.stopping import Stopper
from taskglass._engine.base import Runtime
from taskglass._engine.dispatch.claims import Claims
from taskglass._engine.dispatch.leader_gate import LeaderGate
from taskglass._engine.lifecycle.lifecycle import Lifecycle
from taskglass._engine.lifecycle.needs import Needs
from taskglass._engine.task import PLANNED, Ending, Events, Registry, Task, Watcher
from taskglass._model.report.events import ErrorInfo
from taskglass._model.report.failures import describe
from taskglass._model.words import EventKind

_NO_GRACE: Final = 0.1  # Only time enough for a canceled coroutine to unwind.


class Leadership(Watcher):
    """Opens and closes the leader's gate, as the election says."""

    def __init__(
        self, runtime: Runtime, events: Events, registry: Registry, gate: LeaderGate,
        lifecycle: Lifecycle, stopper: Stopper, needs: Needs,
    ) -> None:  # fmt: skip
        self._runtime, self._events, self._registry, self.gate = runtime, events, registry, gate
        self._lifecycle, self._stopper, self._needs = lifecycle, stopper, needs
        self.lock_trouble: str | None = None
        self._claims_end = -math.inf  # On time.monotonic, like the lease. This value means none.
        self._stop_after: dict[Attempt, list[Attempt]] = {}  # Needed workers, after a step-down.

    def use_claims(self, claims: Claims) -> None:
        """As the election begins: tell `claims` of the singletons so far, and of all to come."""
        self.gate.claims = claims
        for task in self._registry.singletons:
            claims.note_wait(task)

    def gain(self, *, takeover: bool) -> None:
        """Start the singletons. In a `takeover`, another process may have led before."""
        self.gate.leading = True
        self._events.emit(EventKind.LEADERSHIP_CHANGED, detail="leader")
        self.gate.claims.begin_lead(takeover)

    def stand_by(self, error: ErrorInfo | None = None) -> None:
        """Interrupt the singletons at once, whatever protects them, and make them stand by."""
        self._end_lead(self._stop, error)

    def step_down(self, why: str) -> None:
        """Stand by, but let scheduled runs end under their claims, and stop workers in order."""
        self._end_lead(self._wind_down, ErrorInfo("SteppedDown", why, "", "taskglass.SteppedDown"))

    def _end_lead(self, stop: Callable[[Task], None], error: ErrorInfo | None) -> None:
        self._close_gate()
        if not self._runtime.ended:
            self._events.emit(EventKind.LEADERSHIP_CHANGED, detail="standby", error=error)
            self._registry.for_each(self._registry.singletons, stop)

    def _close_gate(self) -> None:
        self.gate.leading = False
        self.gate.claims.end_lead()

    def _stop(self, task: Task) -> None:
        self._lifecycle.timing.drop_pending_runs(task)
        if (attempt := running_attempt(task)) is not None:
            self._stopper.cancel(attempt, _NO_GRACE, urgent=True)
        elif task.state in PLANNED:
            self._lifecycle.replan(task)

    def _wind_down(self, task: Task) -> None:
        self._lifecycle.timing.drop_pending_runs(task)
        if (attempt := running_attempt(task)) is None:
            self._stop(task)
        elif task.policy.worker:
            self._stop_after[attempt] = users = self._needs.attempts_using(task)
            for user in users:
                user.task.watch(self)
            self._stop_if_unused(attempt)

    def _stop_if_unused(self, worker: Attempt) -> None:
        users = self._stop_after.get(worker)
        if users is not None and not any(user.under_way for user in users):
            del self._stop_after[worker]
            if worker.under_way:
                self._stopper.cancel(worker, self._runtime.settings.grace)

    def on_attempt_end(self, task: Task) -> None:
        # A turn later, so that a worker can first receive what its last dependent has sent.
        for worker in self._stop_after:
            self._runtime.timers.set(self._runtime.clock.now(), self._stop_if_unused, worker)

    def on_outcome(self, task: Task, ending: Ending) -> None:
        self.on_attempt_end(task)

    def resign_if_done(self) -> bool:
        """In a shutdown, stop leading once no singleton needs the lock."""
        if (done := self._runtime.closing and not self.needs_lock()) and self.gate.leading:
            self._close_gate()
        return done

    def confirm(self, lease_ends: float | None) -> None:
        """The lock has answered: it is ours until `lease_ends`, or with `None`, another's."""
        self.check_lease()
        self.lock_trouble = None
        self.gate.lease_ends = lease_ends or self.gate.lease_ends

    def confirm_claims(self, claims_end: float) -> None:
        """The store has answered: our claims hold until then."""
        self.check_lease()
        self._claims_end = claims_end

    def next_expiry(self) -> float:
        """When `check_lease` next has something to do, as things stand."""
        if self.gate.leading:
            return self.gate.lease_ends
        return self._claims_end if self._claims_end > -math.inf else math.inf

    def check_lease(self) -> None:
        """Stop what a lease no longer covers. After a freeze, any thread may be first to see."""
        if not self.gate.leading and time.monotonic() >= self._claims_end > -math.inf:
            self._claims_end = -math.inf
            if not self._runtime.ended:
                self._registry.for_each(self._registry.singletons, self._stop)
        if self.gate.leading and time.monotonic() >= self.gate.lease_ends:
            expired = TimeoutError("The leader's lock was not confirmed within its lease.")
            error = describe(expired, self._runtime.masker)
            self.note_trouble(error)
            self.stand_by(error)

    def note_trouble(self, error: ErrorInfo) -> None:
        """Degrade health: if every process is in this trouble, singletons run nowhere."""
        message = " ".join(error.message.split())
        self.lock_trouble = f"This process cannot lead: {error.type}: {message}"

    def troubles(self) -> Iterator[str]:
        """The reasons for degraded health."""
        if self.lock_trouble is not None:
            yield self.lock_trouble
        yield from self.gate.claims.troubles(of_the_store=self.lock_trouble is None)

    def needs_lock(self) -> bool:
        """Whether only the lock keeps others from overlapping some code, abandoned code too."""
        if time.monotonic() < self._claims_end and self.gate.claims.cover_running_code():
            return False
        return any(task.attempt is not None for task in self._registry.singletons)
