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
from taskglass._singletons.record_keeper import RecordKeeper
from taskglass._singletons.starting import LockOnly
from taskglass._util.waiting import block_until, wake_all

REPORT_EVERY = 60.0  # While the lock stays out of reach.
LONGEST_RETRY_WAIT = 4.0
_SAVE_WAIT = 0.25  # A claim that is still unsaved after this only delays its own task.
_POLLS_FOR_A_SUCCESSOR = 5


class Election:
    """Campaigns from the supervisor's start until its singletons no longer need the lock."""

    def __init__(self, leader: Leader, engine: Engine, is_down: Callable[[], bool]) -> None:
        self._runtime, self._lock = engine.runtime, engine.lock
        self._leader, self._leadership = leader, engine.leadership
        self._gate = engine.leadership.gate
        self._holding = self._ended = False
        self._undecided = True  # It has been neither leader nor standby yet.
        self._takeover = False  # Some process, this or another, has been seen to lead.
        self._standby_unreported = True  # No event says yet that it stands by with nothing wrong.
        self._next_report = -math.inf
        clock = engine.runtime.clock
        self._keeper: RecordKeeper | None = None
        if (store := leader._new_store(durable=not isinstance(clock, VirtualClock))) is not None:
            self._keeper = RecordKeeper(engine, leader, store, is_down)
        self._leadership.use_claims(self._keeper.claims if self._keeper else LockOnly(engine))

    def start(self) -> None:
        """Start the threads. Hold no lock."""
        self._retry_wait = self._leader.poll_interval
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
        leader, keeper, starts_at = self._leader, self._keeper, math.inf
        with closing(leader.campaign()) as steps:
            while True:
                asked_at = time.monotonic()  # The answer may be as old as the question.
                if (answer := next(steps, None)) is None or (self._holding and not answer):
                    raise RuntimeError(f"The campaign of {type(leader).__name__} lost the lock.")
                if keeper is not None:
                    keeper.start()
                if answer and not self._holding:
                    starts_at = self._end_of_last_lease()
                self._retry_wait, lease_ends = leader.poll_interval, leader.lease or math.inf
                self._lock.run(self._note_answer, bool(answer), starts_at, asked_at + lease_ends)
                if self._pause(self._may_resign, leader.poll_interval) and self._lock.run(
                    self._resign
                ):
                    break
            if keeper is not None and time.monotonic() >= starts_at:
                self._pause(keeper.claims.all_saved, _SAVE_WAIT)
                if leader.lease is not None:
                    keeper.announce_handover()

    def _end_of_last_lease(self) -> float:
        """The lock may have been taken from a leader that still trusts its lease."""
        now, lease = time.monotonic(), self._leader.lease
        if lease is None or (self._keeper is not None and self._keeper.take_handover()):
            return now
        return now + lease + STOP_MARGIN

    def _may_resign(self) -> bool:
        wanted = self._keeper and self._keeper.step_down_for and self._gate.leading
        return bool(self._runtime.closing or wanted) and not self._leadership.needs_lock()

    def _resign(self) -> bool:
        if not self._may_resign():
            return False
        keeper = self._keeper
        if not self._leadership.resign_if_done() and keeper is not None:
            if (why := keeper.step_down_for) is None:  # Its thread has just withdrawn the wish.
                return False
            keeper.step_down(why)
            self._retry_wait = _POLLS_FOR_A_SUCCESSOR * self._leader.poll_interval
        return True

    def _note_answer(self, held: bool, starts_at: float, lease_ends: float) -> None:
        leadership, gate, now = self._leadership, self._gate, time.monotonic()
        leadership.confirm(lease_ends if held else None)
        self._holding = held
        self._takeover |= not held
        if self._keeper is not None:
            self._keeper.check_timeout()
        if gate.leading or self._runtime.closing:
            return
        if starts_at <= now < gate.lease_ends and not leadership.needs_lock():
            leadership.gain(takeover=self._takeover)
            if self._keeper is not None:
                self._keeper.note_lead()
            self._standby_unreported, self._undecided, self._takeover = False, False, True
            wake_all(self._runtime.changes)
        elif not held and self._standby_unreported:
            leadership.stand_by()
            self._standby_unreported = self._undecided = False

    def _lose(self, error: ErrorInfo) -> None:
        self._leadership.note_trouble(error)
        if (now := time.monotonic()) >= self._next_report or self._gate.leading:
            self._leadership.stand_by(error)
            self._next_report, self._standby_unreported = now + REPORT_EVERY, True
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
