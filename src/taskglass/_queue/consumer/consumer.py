"""The thread that does a supervisor's rounds in its queue: renew, save, check, take, sleep."""

import threading
import time
from collections.abc import Callable, Collection
from math import inf
from time import sleep

from taskglass._engine.base import EARLY, Timer
from taskglass._engine.engine import Engine
from taskglass._model.report.failures import describe, masked_text
from taskglass._model.report.stored import QueueStats
from taskglass._model.words import OTHER_NAME, EventKind
from taskglass._queue.consumer import claims
from taskglass._queue.consumer.alarm import Alarm
from taskglass._queue.consumer.holdings import Holdings
from taskglass._queue.consumer.housekeeping import Housekeeping
from taskglass._queue.consumer.intake import Intake
from taskglass._queue.consumer.lease import Lease
from taskglass._queue.consumer.slots import settle_turns
from taskglass._queue.consumer.ticks import TickAnnouncer, make_ticks
from taskglass._queue.local import LocalPeers
from taskglass._queue.registry import Registry
from taskglass._queue.settings import QueueSettings
from taskglass._queue.store import Store, virtual_now_of
from taskglass._util.waiting import Wakeup, wake_all

# After any news it looks again soon, and then less and less often.
_FIRST_POLL = 0.005
_LONGEST_POLL = 0.25
_SHORTEST_PAUSE = 0.001
_LONGEST_VIRTUAL_POLL = 60.0
_GATHER_RESULTS_FOR = 0.004  # One statement saves many results for the price of one.
_LONGEST_RECONNECT_PAUSE = 1.0
_STUCK_LOOP = 0.5
_UNKNOWN_NAMES_LISTED = 10


class QueueConsumer:
    """`start`, `is_busy`, `finish` and `has_saved` are called under the engine's lock."""

    def __init__(
        self,
        *,
        settings: QueueSettings,
        registry: Registry,
        peers: LocalPeers,
        consumes: Collection[str] | None,
        engine: Engine,
        loop_stuck_for: Callable[[], float],
        summarize: Callable[[], object],
    ) -> None:
        self._settings = settings
        self._peers = peers
        self._engine = engine
        self._loop_stuck_for = loop_stuck_for
        self._virtual_now = virtual_now_of(engine.runtime.clock)
        self._lease = Lease(settings.lease)
        self._holdings = Holdings(engine, self._lease)
        self._intake = Intake(
            engine=engine,
            registry=registry,
            consumes=consumes,
            lease=self._lease,
            holdings=self._holdings,
        )
        self._housekeeping = Housekeeping(
            settings=settings,
            virtual_now=self._virtual_now,
            owner=self._lease.owner,
            summarize=summarize,
        )
        self._ticks = TickAnnouncer(engine)
        self._alarm: Alarm | None = None
        self._all_ended = Wakeup()
        self._exited = Wakeup()
        self._virtual_timer: Timer | None = None
        self._poll = _FIRST_POLL
        self._check_at = 0.0
        self._failures = 0
        self._error: Exception | None = None
        self._at_work = False
        self._finishing = False
        self._has_saved = False
        self._has_exited = False

    def start(self) -> None:
        self._alarm = Alarm()
        self._at_work = True
        self._engine.stored.listen(self._on_ended)
        self._peers.add_consumer(self._on_news, self._engine)
        self._engine.lock.after_release(self._start_threads)

    def _start_threads(self) -> None:
        for body in self._run, self._watch_lease, self._housekeeping.run:
            threading.Thread(target=body, name="taskglass-consumer", daemon=True).start()

    def is_busy(self) -> bool:
        rung = self._alarm is not None and self._alarm.has_rung
        return (self._at_work or rung) and not self._has_exited

    def finish(self) -> None:
        self._finishing = True
        self._ring()

    def has_saved(self) -> bool:
        nothing_to_save = self._alarm is None or (self._failures > 0 and not self._holdings.jobs)
        return self._has_saved or nothing_to_save

    def _ring(self, _timer: object = None) -> None:
        if self._alarm is not None:
            self._alarm.ring()

    def _on_news(self) -> None:
        self._poll = _FIRST_POLL
        self._check_at = 0.0 if self._virtual_now else self._check_at
        self._ring()

    def _on_ended(self) -> None:
        if not self._engine.stored.active:
            self._all_ended.set()
        self._ring()

    def _run(self) -> None:
        assert self._alarm is not None
        try:
            while not self._connect_and_work(self._alarm):
                if self._finishing and not (self._lease.is_held() and self._holdings.jobs):
                    break
                sleep(min(0.05 * 2**self._failures, _LONGEST_RECONNECT_PAUSE))
        finally:
            self._has_exited = True
            self._peers.remove_consumer(self._on_news)
            self._housekeeping.stop()
            self._exited.set()
            self._alarm.close()
            self._say_saved()

    def _connect_and_work(self, alarm: Alarm) -> bool:
        """True when all is done, and False after an error."""
        store = None
        try:
            store = Store(self._settings.database, self._settings.name, self._virtual_now)
            self._check_at = 0.0
            while (pause := self._do_round(store, alarm)) is not None:
                self._note_success()
                self._sleep(store, alarm, pause)
            self._intake.leave(store)
        except Exception as error:
            self._note_failure(error)
            return False
        finally:
            if store is not None:
                store.close()
        return True

    def _do_round(self, store: Store, alarm: Alarm) -> float | None:
        """Returns how soon a delayed job is due, or `None` when the consumer may end."""
        self._at_work = True
        finishing = self._finishing
        alarm.reset()
        self._ticks.announce_if_due()
        if not self._engine.runtime.closing:
            self._intake.learn_new_specs()
        self._lease.renew_if_due(store, self._intake.policies)
        self._save_results(store)
        if self._holdings.has_unsaved():
            self._ring()
            return 0.0
        if time.monotonic() >= self._check_at or finishing:
            self._holdings.check(store)
            self._check_at = time.monotonic() + _LONGEST_POLL
        if finishing and not self._holdings.jobs:
            return None
        if finishing and not self._has_saved:
            self._holdings.prepare_for_exit(store)
            self._say_saved()
        if freed := self._lease.free_jobs_of_the_dead(store):
            self._notify(f"{freed} job(s) of a process that fell silent went back to the queue.")
        return self._take_jobs(store)

    def _save_results(self, store: Store) -> None:
        if self._engine.stored.has_ended() and self._engine.stored.active and not self._virtual_now:
            self._all_ended.wait(_GATHER_RESULTS_FOR)
        self._all_ended.clear()
        states = self._holdings.save_results(store)
        self._peers.wake_waiters(states)
        if "ready" in states.values():
            store.connection.tell_consumers()

    def _take_jobs(self, store: Store) -> float:
        outlook = claims.look(store)
        next_due_in = min(outlook.next_delay_ends_in, outlook.next_tick_in)
        if outlook.next_delay_ends_in <= 0:
            claims.end_delays(store)
        if outlook.next_tick_in <= 0 and not self._engine.runtime.closing:
            self._ticks.add(make_ticks(store))
        if outlook.has_unsettled_turns:
            settle_turns(store)
            next_due_in = 0.0
        closing = self._engine.runtime.closing
        if self._intake.take(store, may_start=not closing and self._loop_stuck_for() < _STUCK_LOOP):
            self._poll = _FIRST_POLL
            if self._virtual_now:
                return 0.0
        return inf if closing else min(next_due_in, self._intake.has_room_in)

    def _sleep(self, store: Store, alarm: Alarm, next_due_in: float) -> None:
        if self._finishing != self._has_saved or (next_due_in <= 0 and self._virtual_now):
            return
        pause = min(self._poll, _LONGEST_POLL, self._lease.next_duty() - time.monotonic())
        if self._virtual_now is None:
            # What is due may be locked by another process that is dealing with it.
            pause = min(pause, max(next_due_in, _SHORTEST_PAUSE))
        else:
            self._engine.lock.run(self._set_virtual_timer, next_due_in)
        self._poll = min(2 * self._poll, _LONGEST_VIRTUAL_POLL)
        self._at_work = False
        if store.connection.wait_for_news(alarm.socket, max(pause, 0.0)):
            self._poll = _FIRST_POLL

    def _set_virtual_timer(self, next_due_in: float) -> None:
        """The clock may skip far while this thread sleeps, so a timer of the engine wakes it."""
        runtime = self._engine.runtime
        polls = self._poll < _LONGEST_VIRTUAL_POLL or self._intake.left_jobs
        runtime.timers.cancel(self._virtual_timer)
        if (wait := min(next_due_in, self._poll if polls else inf)) < inf and not runtime.closing:
            when = runtime.clock.now() + wait + 4 * EARLY
            self._virtual_timer = runtime.timers.set(when, self._ring, self)

    def _say_saved(self) -> None:
        self._has_saved = True
        self._engine.lock.run(wake_all, self._engine.runtime.changes)

    def _watch_lease(self) -> None:
        """On a thread of its own, since the other may hang in a call when the lease runs out."""
        lease = self._lease
        stopped_for = 0.0
        while not self._has_exited:
            if not self._engine.runtime.ended:  # Or the other thread might try for ever.
                lease.extend_if_late()
            now = time.monotonic()
            if stopped_for < (held_until := lease.held_until) <= now:
                stopped_for = held_until
                self._holdings.stop_all()
            elif lease.is_overdue():
                self._holdings.give_back_unstarted()
            pauses = lease.trusted_until - now, held_until - now, lease.time_to_stop / 4
            self._exited.wait(min(pause for pause in pauses if pause > 0))

    def _note_failure(self, error: Exception) -> None:
        """A connection that was lost once is no trouble, if the next one works."""
        self._failures = min(self._failures + 1, 10)
        self._error = error
        self._lease.note_failure()
        self._at_work = False
        if self._failures == 2:
            self._notify("Stored jobs can be neither taken nor saved.", error)
        self._engine.lock.run(wake_all, self._engine.runtime.changes)

    def _note_success(self) -> None:
        if self._failures >= 2:
            self._notify("The queue's database is back.")
        self._failures = 0

    def _notify(self, detail: str, error: Exception | None = None) -> None:
        engine = self._engine
        info = describe(error, engine.settings.masker)._replace(traceback="") if error else None

        def emit() -> None:
            if not engine.runtime.ended:
                engine.events.emit(EventKind.QUEUE_NOTICE, detail=detail, error=info)

        engine.lock.run(emit)

    def _is_reachable(self) -> bool:
        return self._failures < 2 and not self._lease.is_overdue()

    def stats(self) -> QueueStats:
        """Any thread may ask."""
        counts = self._housekeeping
        return QueueStats(
            name=self._settings.name,
            reachable=self._is_reachable(),
            counted_at=counts.counted_at,
            names=counts.backlog,
        )

    def troubles(self) -> list[str]:
        """The reasons for degraded health. Any thread may ask, without the lock."""
        masker = self._engine.settings.masker
        reasons = [
            f"Stored jobs of {name} cannot run here: {masked_text(error, masker)}"
            for name, error in self._intake.refusals.items()
        ]
        if not self._is_reachable():
            why = masked_text(self._error, masker) if self._failures else "It does not answer."
            return [f"The queue's database is out of reach. {why}", *reasons]
        return [*self._names_that_nobody_runs()[:_UNKNOWN_NAMES_LISTED], *reasons]

    def _names_that_nobody_runs(self) -> list[str]:
        """A lease is allowed for, since a deploy may leave such a gap."""
        due_before = (self._housekeeping.counted_at or 0.0) - self._settings.lease
        return [
            f"{jobs.due} stored job(s) of {name} are due, but no live process runs that name."
            for name, jobs in self._housekeeping.backlog.items()
            if not (jobs.consumers or name == OTHER_NAME)
            if jobs.oldest_due is not None and jobs.oldest_due < due_before
        ]
