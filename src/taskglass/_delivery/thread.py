"""The thread that carries one queue's events to its subscriber, for one run of a supervisor."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from time import sleep
from typing import Any

from taskglass._delivery.failure_log import log_without_waiting, logger
from taskglass._delivery.queue import NOTICES, EventQueue
from taskglass._delivery.subscriber import SubscriberTo, overrides
from taskglass._model.declare.checks import time_limit
from taskglass._model.masking import Masker
from taskglass._model.report.events import Event
from taskglass._model.report.failures import describe
from taskglass._util.lock import Lock
from taskglass._util.waiting import Waiters, wake_all

_LINGER = 0.005  # Waking for each event would cost the loop more than the event did.
_SLICE = 0.0003  # How long to hold the GIL before offering it to the event loop.
_EVENTS_PER_ROUND = 512
_LAST_RUN_PATIENCE = 5.0  # For a subscriber that is still closing to give up its port or file.


class SubscriberThread:
    """Starts the subscriber, feeds it, and closes it. It wakes `changes` after each of those."""

    def __init__(
        self,
        queue: EventQueue,
        lock: Lock,
        changes: Waiters,
        masker: Masker,
        supervisor: object,
        previous: SubscriberThread | None,
    ) -> None:
        self.subscriber: SubscriberTo[object] = queue.subscriber
        self.queue = queue
        self.started = False
        self.done = False
        self.start_error: BaseException | None = None
        self._lock = lock
        self._changes = changes
        self._masker = masker
        self._closing = False
        self._given_up = False
        self._superseded = False
        self._handled = 0  # Events at the queue's head that are handled but not yet settled.
        self._left_behind: list[Event] = []
        run = partial(self._run, supervisor, previous)
        self._thread = threading.Thread(target=run, name=f"taskglass-{queue.name}", daemon=True)

    def start(self) -> None:
        """Start the thread. Hold no lock."""
        self._batched = overrides(self.subscriber, "on_batch")
        self._thread.start()

    def close(self) -> None:
        """Ask it to deliver what is left and close the subscriber. The caller holds the lock."""
        self._closing = True
        self.queue.wakeup.set()

    def give_up(self) -> None:
        """Count what is left as dropped. The caller holds the lock."""
        if not self._given_up:
            self._given_up = True
            self._left_behind = list(self.queue.events)
            self.queue.settle(self._handled)
            if lost := len(self.queue.events):
                message = "Subscriber %s did not drain in time, and lost its last %d event(s)."
                log_without_waiting(self._lock, logger.warning, message, self.queue.name, lost)
            elif self.started and not self.done:
                message = "Subscriber %s did not close in time, and may have lost what it held."
                log_without_waiting(self._lock, logger.warning, message, self.queue.name)
            self.queue.drop_all()
            self.close()

    def _run(self, supervisor: object, previous: SubscriberThread | None) -> None:
        if previous is not None and previous._thread.is_alive():
            previous._thread.join(_LAST_RUN_PATIENCE)
            previous._superseded = True  # Its late close() would shut what we are about to open.
        try:
            self.subscriber.start(supervisor)
        except BaseException as error:
            self.start_error = error
        with self._lock.mutex:
            self.started = True
            wake_all(self._changes)
        if self.start_error is None:
            self._deliver_until_closed()
            # What was in hand when we gave up has been handled since, so it gets no tally.
            with self._lock.mutex:
                for event in self._left_behind[self._handled :]:
                    self.queue.tally(event)
            self._left_behind = []
            if not self._superseded:
                self._hand_over_tallies()
                self._guarded(self.subscriber.close)
                self._log_last_errors()
        with self._lock.mutex:
            self.done = True
            wake_all(self._changes)

    def _log_last_errors(self) -> None:
        """No event can report what went wrong after the last event."""
        with self._lock.mutex:
            _, errors = self.queue.take_unreported()
            error = self.queue.last_error if errors else None
        if error is not None:
            logger.error(
                "Subscriber %s raised as the supervisor stopped:\n%s",
                self.queue.name,
                error.traceback,
            )

    def _deliver_until_closed(self) -> None:
        queue = self.queue
        interval = time_limit("tick_interval", self.subscriber.tick_interval)
        size = self.subscriber.batch_size if self._batched else _EVENTS_PER_ROUND
        next_tick = time.monotonic() + (interval or 0)
        idle = True
        while True:
            with self._lock.mutex:
                events = list(islice(queue.events, size))
                if self._given_up or (self._closing and not events):
                    return
                if not events:
                    queue.wake_when(filling=False)
            if not events:
                queue.wakeup.wait(interval and max(next_tick - time.monotonic(), 0))
                idle = True
            elif idle and len(events) < size:
                idle = False
                self._linger()
            else:
                self._deliver(events)
                self._hand_over_tallies()
                idle = len(events) < size
            if interval and time.monotonic() >= next_tick and not self._given_up:
                self._guarded(self.subscriber.on_tick)
                next_tick = time.monotonic() + interval

    def _linger(self) -> None:
        with self._lock.mutex:
            if self._closing or len(self.queue.events) >= self.queue.capacity // 4:
                return
            self.queue.wake_when(filling=True)
        self.queue.wakeup.wait(_LINGER)

    def _deliver(self, events: list[Event]) -> None:
        if self._batched:
            notices_only = all(event.kind in NOTICES for event in events)
            self._guarded(self.subscriber.on_batch, events, report=not notices_only)
            self._handled = len(events)
            self._yield_to_loop()
        else:
            self._deliver_singly(events)
        self._settle()

    def _settle(self) -> None:
        with self._lock.mutex:
            if not self._given_up:
                self.queue.settle(self._handled)
                self._handled = 0

    def _deliver_singly(self, events: list[Event]) -> None:
        slice_end = time.perf_counter() + _SLICE
        for event in events:
            try:
                self.subscriber.on_event(event)
            except BaseException as error:
                self._count(error, report=event.kind not in NOTICES)
            self._handled += 1
            if self._given_up:
                return
            if time.perf_counter() > slice_end:
                self._settle()  # Frees room, and keeps a slow subscriber's counts fresh.
                self._yield_to_loop()
                slice_end = time.perf_counter() + _SLICE

    def _yield_to_loop(self) -> None:
        # A thread that always yields gets little time from a busy loop, so stop as the queue fills.
        if not self.queue.is_backed_up() and not self._closing:
            sleep(0)

    def _hand_over_tallies(self) -> None:
        with self._lock.mutex:
            tallies = self.queue.take_tallies()
        if tallies:
            self._guarded(self.subscriber.on_dropped, tallies)

    def _guarded(self, method: Callable[..., object], *args: Any, report: bool = True) -> None:
        try:
            method(*args)
        except BaseException as error:
            self._count(error, report=report)

    def _count(self, error: BaseException, *, report: bool) -> None:
        described = describe(error, self._masker)
        with self._lock.mutex:
            self.queue.count_error(described, report=report)
