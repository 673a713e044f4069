"""The thread that reads and writes the singletons' records, so that no task or loop has to."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from taskglass._engine.engine import Engine
from taskglass._engine.task import Task
from taskglass._model.report.events import ErrorInfo
from taskglass._model.report.failures import describe
from taskglass._singletons.leaders.base import Leader
from taskglass._singletons.leaders.claims import Request
from taskglass._singletons.leaders.records import Records
from taskglass._singletons.leaders.store import NoStoreError, RecordError, Store
from taskglass._singletons.stored_claims import StoredClaims
from taskglass._util.waiting import block_until, wake_all

STORE_TIMEOUT = 10.0  # For which a store may be silent before health says so.
READ_EVERY = 1.0  # To see what other processes have changed.
_FIRST_PRUNE = 60.0  # The application may still be adding its tasks.
_PRUNE_EVERY = 3_600.0


class RecordKeeper:
    """Runs from the lock's first answer until the last singleton's code has ended and is saved."""

    def __init__(
        self, engine: Engine, leader: Leader, store: Store, is_down: Callable[[], bool]
    ) -> None:
        self._runtime = engine.runtime
        self._lock = engine.lock
        self._registry = engine.registry
        self._leadership = engine.leadership
        self._leader = leader
        self._is_down = is_down
        self._store = store
        self._records = Records(store)
        self.claims = StoredClaims(engine, leader._standby_wait)
        self.active = False
        self._working = False
        self._has_seen_store = False
        self._failures = 0  # In a row.
        self._needs_a_person = False  # The last failure will not pass by itself.
        self._unanswered_since: float | None = None
        self._lock_suffices_from = math.inf
        self._next_read = -math.inf
        self._next_renewal = -math.inf
        self._next_prune = math.inf

    def start(self) -> None:
        """Start the thread, unless that was done. Hold no lock."""
        if not self.active and not self._runtime.closing:
            self.active = True
            try:
                threading.Thread(target=self._run, name="taskglass-records", daemon=True).start()
            except RuntimeError:  # No thread is to be had. The next campaign tries again.
                self.active = False
                raise

    def is_busy(self) -> bool:
        """Whether a singleton may be waiting for it."""
        return self.active and (self._working or self._has_work())

    def is_idle(self) -> bool:
        """Whether a shutdown has no reason left to wait for it."""
        if not self.active or (self._needs_a_person and not self.is_busy()):
            return True
        lingers = self._failures or self._registry.singletons
        return bool(lingers) and self.claims.all_saved()

    def note_lead(self, last_lease_ends: float) -> None:
        """This process has begun to lead. With no store, it must wait out the last leader."""
        self._lock_suffices_from = last_lease_ends
        self._next_prune = self._runtime.clock.now() + _FIRST_PRUNE

    def check_timeout(self) -> None:
        """Called while the lock answers, since this thread may be stuck in the store."""
        if self._is_overdue() and not self._is_failing():
            message = f"The store has not answered for {STORE_TIMEOUT:g} s."
            error = ErrorInfo("TimeoutError", message, "", "TimeoutError")
            self.claims.notices.note_failure(error, without_store=False)

    def wake(self) -> None:
        wake_all(self.claims.waiters)

    def _is_overdue(self) -> bool:
        since = self._unanswered_since
        return since is not None and time.monotonic() > since + STORE_TIMEOUT

    def _is_failing(self) -> bool:
        """One failure may be only a connection that has ended."""
        return self._needs_a_person or self._failures > 1

    def _has_work(self) -> bool:
        """Whether a round should begin at once. What has just failed waits for the next."""
        return bool(self.claims.changed or (self.claims.unanswered and not self._is_failing()))

    def _is_finished(self) -> bool:
        if not self._runtime.closing or self._registry.singletons:
            return False
        hopeless = self._needs_a_person or (self._is_failing() and self._is_overdue())
        return self.claims.all_saved() or (hopeless and not self.claims.changed)

    def _should_wake(self) -> bool:
        return self._has_work() or self._is_finished()

    def _run(self) -> None:
        while not self._lock.run(self._is_finished):
            wait = self._work()
            block_until(self._lock, self.claims.waiters, self._should_wake, wait)
        if self._has_seen_store and (self._needs_a_person or not self._failures):
            with suppress(Exception):  # It lapses by itself.
                self._store.forget(self.claims.process)
        self._store.close()
        self.active = False
        self._lock.run(wake_all, self._runtime.changes)

    def _work(self) -> float:
        """One round. Returns how long to wait for the next, unless something changes."""
        self._working = True
        self._unanswered_since = self._unanswered_since or time.monotonic()
        try:
            self._exchange()
        except Exception as error:
            info = describe(error, self._runtime.masker)
            return self._lock.run(self._note_failure, error, info)
        else:
            return self._lock.run(self._note_success)
        finally:
            self._working = False
            if self._runtime.closing:
                self._lock.run(wake_all, self._runtime.changes)

    def _note_failure(self, error: Exception, info: ErrorInfo) -> float:
        self._failures += 1
        self._needs_a_person = isinstance(error, RecordError)
        if isinstance(error, NoStoreError) and not self._has_seen_store:
            self.claims.note_no_store(may_start=time.monotonic() >= self._lock_suffices_from)
        elif self._needs_a_person:
            self.claims.note_store()
        # A lock that is out of reach reports the same cause itself.
        if self._needs_a_person or (self._failures > 1 and self._leadership.lock_trouble is None):
            self.claims.notices.note_failure(info, without_store=self.claims.without_store)
        if self._needs_a_person:
            return self._renewal_interval()
        return self._leader.poll_interval if self._failures > 1 else 0.0

    def _note_success(self) -> float:
        self._failures = 0
        self._needs_a_person = False
        self._unanswered_since = None
        self.claims.notices.note_recovery()
        now = time.monotonic()
        if self.claims.any_waiting():
            self._next_read = min(self._next_read, now + self._leader.poll_interval / 2)
        renewal = self._next_renewal if self.claims.entries else math.inf
        return min(self._next_read, renewal) - now

    def _exchange(self) -> None:
        everything = time.monotonic() >= self._next_read or bool(self._failures)
        if everything:
            self._next_read = time.monotonic() + READ_EVERY
        if self.claims.entries and self._is_down():
            self._lock.run(self.claims.note_down)
        pairs, known = self._lock.run(self._collect, everything)
        if not known:  # With no singletons it makes no table and no folder.
            return
        self._renew()
        tasks = {request.owner: task for task, request in pairs}
        requests = [request for _, request in pairs]
        for request, answer in self._records.exchange(requests, self._runtime.clock.unix_time()):
            self._unanswered_since = time.monotonic()  # A round is long with many singletons.
            step = partial(self.claims.apply, request, answer)
            self._lock.run(self._runtime.guarded, step, tasks[request.owner])
            self._renew()
        self._prune(known)

    def _collect(self, everything: bool) -> tuple[list[tuple[Task, Request]], set[str]]:
        known = {entry.key for entry in self.claims.entries.values()}
        return self.claims.requests(everything=everything), known

    def _renew(self) -> None:
        """Say that this process lives, so that its assignments and claims hold."""
        if (asked_at := time.monotonic()) < self._next_renewal:
            return
        self._store.keep_alive(self.claims.process)
        self._has_seen_store = True
        self._next_renewal = asked_at + self._renewal_interval()
        self._lock.run(self._leadership.confirm_claims, asked_at + (self._leader.lease or math.inf))
        self._lock.run(self.claims.note_store)

    def _renewal_interval(self) -> float:
        return min(READ_EVERY, (self._leader.lease or math.inf) / 5)

    def _prune(self, known: set[str]) -> None:
        now = self._runtime.clock.now()
        if self._leadership.gate.leading and not self._runtime.closing and now >= self._next_prune:
            self._next_prune = now + _PRUNE_EVERY
            for notice in self._records.prune(known, self._runtime.clock.unix_time()):
                self._lock.run(self.claims.notices.announce, notice, None)
