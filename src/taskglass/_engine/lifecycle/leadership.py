"""Starts and stops the singleton tasks as this process gains and loses the right to run them."""

import math
from collections.abc import Iterator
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
        self,
        *,
        runtime: Runtime,
        events: Events,
        registry: Registry,
        gate: LeaderGate,
        lifecycle: Lifecycle,
        stopper: Stopper,
        needs: Needs,
    ) -> None:
        self._runtime = runtime
        self._events = events
        self._registry = registry
        self._lifecycle = lifecycle
        self._stopper = stopper
        self._needs = needs
        self.gate = gate
        self.stands_by = False  # An event has said so.
        self.lock_trouble: str | None = None
        self._stop_after: dict[Attempt, list[Attempt]] = {}  # Needed workers that are moving away.

    def use_claims(self, claims: Claims) -> None:
        """As the election begins: tell `claims` of the singletons so far, and of all to come."""
        self.gate.claims = claims
        for task in self._registry.singletons:
            claims.note_wait(task)

    def gain(self, *, takeover: bool) -> None:
        """Start the singletons. In a `takeover`, another process may have led before."""
        self.gate.leading = True
        self.stands_by = False
        self._events.emit(EventKind.LEADERSHIP_CHANGED, detail="leader")
        self.gate.claims.begin_lead(takeover)

    def stand_by(self, error: ErrorInfo | None = None) -> None:
        """Say that this process does not lead. If it did, interrupt its singletons."""
        was_leading = self.gate.leading
        self.gate.leading = False
        self.stands_by = True
        if not self._runtime.ended:
            self._events.emit(EventKind.LEADERSHIP_CHANGED, detail="standby", error=error)
        if was_leading:
            self.interrupt_all()

    def interrupt_all(self) -> None:
        """Give up every singleton, since another process may be about to run it."""
        self.gate.claims.resign()
        self._registry.for_each(self._registry.singletons, self.interrupt)

    def interrupt(self, task: Task) -> None:
        """Stop a singleton that the gate no longer admits at once, whatever protects it."""
        if self._runtime.ended:
            return
        self._lifecycle.timing.drop_pending_runs(task)
        if (attempt := running_attempt(task)) is not None:
            self._stopper.cancel(attempt, _NO_GRACE, urgent=True)
        elif task.state in PLANNED:
            self._lifecycle.replan(task)

    def wind_down(self, task: Task) -> None:
        """Let a scheduled run end under its claim, and stop a worker after those that need it."""
        self._lifecycle.timing.drop_pending_runs(task)
        if (attempt := running_attempt(task)) is None:
            self.interrupt(task)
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
            self.gate.leading = False
            self.gate.claims.resign()
        return done

    def confirm(self, lease_ends: float | None) -> None:
        """The lock has answered: it is ours until `lease_ends`, or with `None`, another's."""
        self.check_lease()
        self.lock_trouble = None
        self.gate.lease_ends = lease_ends or self.gate.lease_ends

    def confirm_claims(self, claims_end: float) -> None:
        """The store has answered: our claims hold until then."""
        self.check_lease()
        self.gate.claims_end = claims_end

    def next_expiry(self) -> float:
        """When `check_lease` next has something to do, as things stand."""
        lease_ends = self.gate.lease_ends if self.gate.leading else math.inf
        return min(lease_ends, self.gate.claims_end or math.inf)

    def check_lease(self) -> None:
        """Stop what a lease no longer covers. After a freeze, any thread may be first to see."""
        if self.gate.leading and not self.gate.is_open():
            expired = TimeoutError("The leader's lock was not confirmed within its lease.")
            error = describe(expired, self._runtime.masker)
            self.note_trouble(error)
            self.stand_by(error)
        if self.gate.claims_end is not None and not self.gate.claims_hold():
            self.gate.claims_end = None
            self.interrupt_all()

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
        if self.gate.claims.cover_running_code():
            return False
        return any(task.attempt is not None for task in self._registry.singletons)
