"""The thread that reads and writes the singletons' records, so that no task or loop has to."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from taskglass._engine.engine import Engine
from taskglass._engine.task import Task
from taskglass._model.report.events import ErrorInfo
from taskglass._model.report.failures import describe
from taskglass._singletons.leaders.base import Leader
from taskglass._singletons.leaders.claims import Request
from taskglass._singletons.leaders.records import Records
from taskglass._singletons.leaders.store import RecordError, Store
from taskglass._singletons.leaders.succession import Succession, Wanted
from taskglass._singletons.stored_claims import StoredClaims
from taskglass._util.waiting import block_until, wake_all

_R = TypeVar("_R")

STORE_TIMEOUT = 10.0  # For which a leader waits on a store that fails, before it runs without.
READ_EVERY = 1.0  # To see a pause, or a leader's wish to step down.
_RETRY_LASTING_AFTER = 5.0
_NO_OFFER_FOR = 60.0  # If the trouble moves with the lead, the lead must not move all the time.
_FIRST_PRUNE, _PRUNE_EVERY = 60.0, 3_600.0  # The application may still be adding its tasks.
_STORE_LOCK_WAIT = 0.5


class RecordKeeper:
    """Runs from the lock's first answer until the last singleton's code has ended and is saved."""

    def __init__(
        self, engine: Engine, leader: Leader, store: Store, is_down: Callable[[], bool]
    ) -> None:
        self._engine, self._runtime, self._lock = engine, engine.runtime, engine.lock
        self._leadership, self._gate = engine.leadership, engine.leadership.gate
        self._leader, self._is_down = leader, is_down
        self._store, self._records, self._succession = store, Records(store), Succession(store)
        self._store_lock = threading.Lock()  # The election uses the store too.
        self.claims = StoredClaims(engine)
        self.step_down_for: Wanted | None = None  # Once a standby has offered itself.
        self.active = self._working = self._used = self._lasting = False
        self._failing_since: float | None = None  # Or waiting for its answer.
        self._answered_at = -math.inf  # In this round, which is long with many singletons.
        self._failures = 0
        self._next_read = self._next_renewal = self._stepped_down_at = -math.inf
        self._times_down = 0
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
        claims = self.claims
        return self.active and not claims.given_up and bool(claims.changed or self._working)

    def is_idle(self) -> bool:
        """Whether a shutdown has no reason left to wait for it."""
        if not self.active or self.claims.given_up:
            return True
        lingers = self._failures or self._engine.registry.singletons
        return bool(lingers) and self.claims.all_saved()

    def note_lead(self) -> None:
        """This process has begun to lead. Trouble from before may have passed with the lock's."""
        self.step_down_for = None
        self._failing_since = self._failing_since and time.monotonic()
        self._next_prune = self._runtime.clock.now() + _FIRST_PRUNE
        if self._failures and self._lasting:
            self.claims.give_up(STORE_TIMEOUT)
        else:
            self.claims.given_up = False

    def step_down(self, why: Wanted) -> None:
        """Leave the lead to the standby that has offered itself."""
        self.step_down_for = None
        if why.down:
            self._stepped_down_at, self._times_down = time.monotonic(), self._times_down + 1
        reason = "This process's health is down" if why.down else "A singleton has failed here"
        self._leadership.step_down(f"{reason}, so it leaves the lead to a standby.")

    def check_timeout(self) -> None:
        """Called while the lock answers, since this thread may be stuck in the store."""
        if (since := self._failing_since) is None or not self._gate.leading:
            return
        if time.monotonic() > max(since, self._answered_at) + STORE_TIMEOUT:
            if self.claims.failure is None:
                message = f"The store has not answered for {STORE_TIMEOUT:g} s."
                self.claims.note_failure(ErrorInfo("TimeoutError", message, "", "TimeoutError"))
            self.claims.give_up(STORE_TIMEOUT)

    def wake(self) -> None:
        wake_all(self.claims.waiters)

    def announce_handover(self) -> None:
        """Spare the next leader its wait, if that can be done at once. Hold no lock."""
        self._try(self._records.announce_handover)

    def take_handover(self) -> bool:
        """Whether the last leader has handed over. Hold no lock."""
        return bool(self._try(self._records.take_handover))

    def _try(self, call: Callable[[], _R]) -> _R | None:
        usable = (self._used or self.claims.entries) and not self._failures
        if usable and self._store_lock.acquire(timeout=_STORE_LOCK_WAIT):
            try:
                with suppress(Exception):  # It only saves time.
                    return call()
            finally:
                if not self.active:
                    self._store.close()
                self._store_lock.release()
        return None

    def _run(self) -> None:
        while not self._lock.run(self._is_finished):
            wait = self._work()
            ready = self._is_finished if self._failures else self._is_needed
            block_until(self._lock, self.claims.waiters, ready, wait)
        with self._store_lock:
            if self._next_renewal > -math.inf and not self._failures:
                with suppress(Exception):  # It lapses by itself.
                    self._store.forget(self.claims.process)
            self._store.close()
            self.active = False
        self._lock.run(wake_all, self._runtime.changes)

    def _is_needed(self) -> bool:
        return bool(self.claims.changed) or self._is_finished()

    def _is_finished(self) -> bool:
        if not self._runtime.closing or self._engine.registry.singletons:
            return False
        timed_out = self._failures and time.monotonic() > (self._failing_since or 0) + STORE_TIMEOUT
        return self.claims.all_saved() or self.claims.given_up or bool(timed_out)

    def _work(self) -> float:
        """One round. Returns how long to wait for the next, unless something changes."""
        self._working = True
        self._failing_since = self._failing_since or time.monotonic()
        try:
            with self._store_lock:
                self._exchange()
        except Exception as error:
            lasting = isinstance(error, RecordError)
            self._lock.run(self._note_failure, describe(error, self._runtime.masker), lasting)
            if lasting:
                return _RETRY_LASTING_AFTER
            return self._leader.poll_interval if self._failures > 1 else 0.0
        else:
            self._failures, self._failing_since = 0, None
            return self._lock.run(self._end_round)
        finally:
            self._working, self._answered_at = False, -math.inf
            if self._runtime.closing or not self._gate.leading or self.step_down_for:
                self._lock.run(wake_all, self._runtime.changes)

    def _note_failure(self, error: ErrorInfo, lasting: bool) -> None:
        self._failures, self._lasting = self._failures + 1, lasting
        # One failure may be only a connection that has ended, and the lock reports its own.
        if lasting or (self._failures > 1 and self._leadership.lock_trouble is None):
            self.claims.note_failure(error)
        if lasting:
            self.claims.give_up(STORE_TIMEOUT)

    def _end_round(self) -> float:
        claims = self.claims
        claims.note_recovery()
        if claims.any_waiting():
            self._next_read = min(
                self._next_read, time.monotonic() + self._leader.poll_interval / 2
            )
        renewal = self._next_renewal if claims.any_claimed() else math.inf
        return min(self._next_read, renewal) - time.monotonic()

    def _exchange(self) -> None:
        claims, clock = self.claims, self._runtime.clock
        everything = time.monotonic() >= self._next_read or bool(self._failures)
        if everything:
            self._next_read = time.monotonic() + READ_EVERY
        pairs, known, claimed = self._lock.run(self._collect, everything)
        if not (known or claims.failed):  # With no singletons it makes no table and no folder.
            return
        self._used = True
        tasks = {request.owner: task for task, request in pairs}
        self._renew(claimed)
        requests = [request for _, request in pairs]
        for request, answer in self._records.exchange(requests, known, clock.wall_ns() / 1e9):
            self._answered_at = time.monotonic()
            step = partial(claims.apply, request, answer)
            self._lock.run(self._runtime.guarded, step, tasks[request.owner])
            self._renew(claimed)
        if self._runtime.closing:
            return
        if everything:
            self._arrange_succession(known)
        if self._gate.leading and clock.now() >= self._next_prune:
            self._next_prune = clock.now() + _PRUNE_EVERY
            for notice in self._records.prune(known, clock.wall_ns() / 1e9):
                self._lock.run(claims.announce, notice, None)

    def _collect(self, everything: bool) -> tuple[list[tuple[Task, Request]], set[str], bool]:
        known = {entry.key for entry in self.claims.entries.values()}
        return self.claims.requests(everything), known, self.claims.any_claimed()

    def _renew(self, claimed: bool) -> None:
        if claimed and (asked_at := time.monotonic()) >= self._next_renewal:
            lease = self._leader.lease
            self._store.keep_alive(self.claims.process)
            self._next_renewal = asked_at + (READ_EVERY if lease is None else lease / 5)
            self._lock.run(self._leadership.confirm_claims, asked_at + (lease or math.inf))

    def _arrange_succession(self, known: set[str]) -> None:
        """A leader that is down, or whose singleton has failed, leaves for a better standby."""
        failed = self._lock.run(lambda: frozenset(self.claims.failed))
        if self._gate.leading:
            why = Wanted(self._is_down(), failed)
            self.step_down_for = why if self._succession.seek(why) else None
        elif (wanted := self._succession.wanted()) is not None:
            helps = wanted.down or wanted.gains_from(known, failed)
            if helps and self._may_offer(wanted):
                self._succession.offer(wanted)

    def _may_offer(self, wanted: Wanted) -> bool:
        # A process that is down only while it leads looks well again as a standby.
        wait = _NO_OFFER_FOR * (1 if wanted.down else 2 ** min(self._times_down, 10))
        waited = time.monotonic() >= self._stepped_down_at + wait
        return waited and self._leadership.lock_trouble is None and not self._is_down()
