"""The threads that try for the leader's lock, keep it, and give it back.

One makes the leader's calls, which may block. The other ends the lead when the lease runs out,
whatever the first is doing. Both keep real time, as the other processes do.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing

from taskglass._engine.base import VirtualClock
from taskglass._engine.engine import Engine
from taskglass._model.report.events import ErrorInfo
from taskglass._model.report.failures import describe
from taskglass._singletons.leaders.base import STOP_MARGIN, Leader
from taskglass._singletons.lock_only import LockOnly
from taskglass._singletons.record_keeper import RecordKeeper
from taskglass._util.waiting import block_until, wake_all

REPORT_EVERY = 60.0  # While the lock stays out of reach.
LONGEST_RETRY_WAIT = 4.0
_SAVE_WAIT = 0.25  # A claim that is still unsaved after this only delays its own task.


class Election:
    """Campaigns from the supervisor's start until its singletons no longer need the lock."""

    def __init__(self, leader: Leader, engine: Engine, is_down: Callable[[], bool]) -> None:
        self._runtime = engine.runtime
        self._lock = engine.lock
        self._leader = leader
        self._leadership = engine.leadership
        self._gate = engine.leadership.gate
        self._holding = False
        self._ended = False
        self._undecided = True  # It has been neither leader nor standby yet.
        self._takeover = False  # Some process, this or another, has been seen to lead.
        self._standby_unreported = True  # No event says yet that it stands by with nothing wrong.
        self._next_report = -math.inf
        self._retry_wait = leader.poll_interval
        self._keeper: RecordKeeper | None = None
        store = leader._new_store(durable=not isinstance(engine.runtime.clock, VirtualClock))
        if store is None:
            self._leadership.use_claims(LockOnly(engine, type(leader).__name__))
        else:
            self._keeper = RecordKeeper(engine, leader, store, is_down)
            self._leadership.use_claims(self._keeper.claims)

    def start(self) -> None:
        """Start the threads. Hold no lock."""
        threading.Thread(target=self._run, name="taskglass-election", daemon=True).start()
        if self._leader.lease is not None:
            threading.Thread(target=self._guard, name="taskglass-lease", daemon=True).start()

    @property
    def done(self) -> bool:
        """True once nothing is left to give back or to save, but for what abandoned code holds.

        A shutdown need not wait for a slow connect.
        """
        giving_back = self._holding and not self._leadership.needs_lock()
        saved = self._keeper is None or self._keeper.is_idle()
        return self._runtime.closing and saved and not giving_back

    def _wait_unless_closing(self, timeout: float) -> None:
        self._pause(lambda: self._runtime.closing, timeout)

    def is_busy(self) -> bool:
        """Virtual time must not skip past the ticks of a process that is about to lead."""
        busy = self._keeper is not None and self._keeper.is_busy()
        return (self._undecided or busy) and not self._runtime.closing

    def _run(self) -> None:
        if self._keeper is None:
            # Standbys go first. One that replaces the leader would else repeat its start-up run.
            self._wait_unless_closing(2 * self._leader.poll_interval)
        while not self._runtime.closing:
            try:
                self._campaign()
            except BaseException as error:  # Even SystemExit must not leave us leading.
                self._lock.run(self._lose, describe(error, self._runtime.masker))
            self._holding = False
            self._lock.run(wake_all, self._runtime.changes)
            self._wait_unless_closing(self._retry_wait)
            self._retry_wait = min(2 * self._retry_wait, LONGEST_RETRY_WAIT)
            # Code that survived a loss would run beside the singletons of our next lead.
            while not self._pause(self._may_go_on, self._leader.poll_interval):
                pass
        self._ended = True
        if self._keeper is not None:
            self._lock.run(self._keeper.wake)
        self._lock.run(wake_all, self._runtime.changes)

    def _campaign(self) -> None:
        """Return, with the lock released, when the supervisor has no more use for it."""
        leader = self._leader
        last_lease_ends = math.inf
        with closing(leader.campaign()) as steps:
            while True:
                asked_at = time.monotonic()  # The answer may be as old as the question.
                if (answer := next(steps, None)) is None or (self._holding and not answer):
                    raise RuntimeError(f"The campaign of {type(leader).__name__} lost the lock.")
                if self._keeper is not None:
                    self._keeper.start()
                if answer and not self._holding:
                    last_lease_ends = self._end_of_last_lease()
                self._retry_wait = leader.poll_interval
                lease_ends = asked_at + (leader.lease or math.inf)
                self._lock.run(self._note_answer, bool(answer), last_lease_ends, lease_ends)
                self._pause(self._may_resign, leader.poll_interval)
                if self._lock.run(self._leadership.resign_if_done):
                    break
            if self._keeper is not None and self._holding:
                self._pause(self._keeper.claims.all_saved, _SAVE_WAIT)

    def _end_of_last_lease(self) -> float:
        """The lock may have been taken from a leader that still trusts its lease."""
        lease = self._leader.lease
        return time.monotonic() + (0.0 if lease is None else lease + STOP_MARGIN)

    def _may_resign(self) -> bool:
        return self._runtime.closing and not self._leadership.needs_lock()

    def _note_answer(self, held: bool, last_lease_ends: float, lease_ends: float) -> None:
        self._leadership.confirm(lease_ends if held else None)
        self._holding = held
        self._takeover |= not held
        if self._keeper is not None:
            self._keeper.check_timeout()
        if self._gate.leading or self._runtime.closing:
            return
        if held and self._may_lead(last_lease_ends):
            self._lead(last_lease_ends)
        elif not held and self._standby_unreported:
            self._leadership.stand_by()
            self._standby_unreported = False
            self._undecided = False

    def _may_lead(self, last_lease_ends: float) -> bool:
        now = time.monotonic()
        # Records tell whether the last leader's code still runs, so with them there is no wait.
        is_clear = self._keeper is not None or now >= last_lease_ends
        return is_clear and now < self._gate.lease_ends and not self._leadership.needs_lock()

    def _lead(self, last_lease_ends: float) -> None:
        self._leadership.gain(takeover=self._takeover)
        if self._keeper is not None:
            self._keeper.note_lead(last_lease_ends)
        self._standby_unreported = False
        self._undecided = False
        self._takeover = True
        wake_all(self._runtime.changes)

    def _lose(self, error: ErrorInfo) -> None:
        self._leadership.note_trouble(error)
        if (now := time.monotonic()) >= self._next_report or self._gate.leading:
            self._leadership.stand_by(error)
            self._next_report = now + REPORT_EVERY
            self._standby_unreported = True
        self._undecided = False

    def _may_go_on(self) -> bool:
        return self._runtime.closing or not self._leadership.needs_lock()

    def _guard(self) -> None:
        while not self._is_over():
            left = self._leadership.next_expiry() - time.monotonic()
            self._pause(self._is_over, min(left, self._leader.poll_interval))
            self._lock.run(self._leadership.check_lease)

    def _is_over(self) -> bool:
        return self._ended and not (self._keeper is not None and self._keeper.active)

    def _pause(self, ready: Callable[[], object], timeout: float | None) -> bool:
        return block_until(self._lock, self._runtime.changes, ready, timeout)
