"""Numbers events and routes them. It outlives a run, so `seq` and the counts never restart."""

from __future__ import annotations

import time
from collections import deque
from typing import Any, Final

from taskglass._delivery.failure_log import FailureLog
from taskglass._delivery.queue import EventQueue, FailureQueue
from taskglass._delivery.streams import EventStream, StreamBuffer
from taskglass._delivery.subscription import ALL_ROUTES, ROUTINE_SUCCESS, subscription_of
from taskglass._delivery.thread import SubscriberThread
from taskglass._model.errors import ConfigError
from taskglass._model.masking import Masker
from taskglass._model.report.events import Event
from taskglass._model.report.failures import describe, masked_text
from taskglass._model.words import ATTEMPT_ENDINGS, EventKind
from taskglass._util.lock import Lock
from taskglass._util.waiting import Waiters

_ALL_KINDS: Final = frozenset(EventKind)
LAST_OF_A_TASK: Final = frozenset({EventKind.TASK_FINISHED, EventKind.TASK_RELEASED})
_LAST_OF_A_RUN: Final = frozenset({EventKind.SUPERVISOR_STOPPED})
_ROUTE_OF_RESULT: Final = {result.value: kind.value for kind, result in ATTEMPT_ENDINGS.items()} | {
    "succeeded": ROUTINE_SUCCESS
}


class Bus:
    """The subscribers and streams of one supervisor."""

    def __init__(self, masker: Masker, *, log_failures: bool) -> None:
        self.masker = masker
        self.lock = Lock()
        self.changes: Waiters = {}  # Woken when a run or a subscriber's thread moves on.
        self.subscribed: list[EventQueue] = []
        self.wanted: frozenset[str] = frozenset()  # Routes, and attempts' results.
        self.hooks: list[tuple[Any, EventQueue]] = []
        self._seq = 0
        self._threads: list[SubscriberThread] = []
        self._log_failures = log_failures
        self._log = FailureQueue(subscription_of(FailureLog()), self.lock)
        self._routes: dict[str, list[EventQueue]] = {route: [] for route in ALL_ROUTES}
        self._subscribed_routes: frozenset[str] = frozenset()
        self._streams: dict[str | None, list[StreamBuffer]] = {}  # By task id; None is for all.
        self._detached: deque[tuple[str | None, StreamBuffer]] = deque()

    def subscribe(self, given: object) -> None:
        """Check a subscriber and give it a queue, for the runs to come."""
        options = subscription_of(given)
        if any(options.subscriber is queue.subscriber for queue in self.subscribed):
            raise ConfigError(f"{type(given).__name__} is subscribed already: list it once.")
        taken = {queue.name for queue in [self._log, *self.subscribed]}
        name = options.name
        number = 1
        while name in taken:
            number += 1
            name = f"{options.name}-{number}"
        self.subscribed.append(EventQueue(options._replace(name=name), self.lock))

    def for_child_process(self) -> Bus:
        """A new bus with the same subscribers, since a fork may have left our lock held."""
        bus = Bus(self.masker, log_failures=self._log_failures)
        bus.subscribed = [EventQueue(queue.options, bus.lock) for queue in self.subscribed]
        return bus

    def active(self) -> list[EventQueue]:
        """The subscribers' queues, and the failure log's if it is needed."""
        logged = any(queue.options.logs_failures for queue in self.subscribed)
        return (
            [*self.subscribed, self._log] if self._log_failures and not logged else self.subscribed
        )

    def open(self, supervisor: object) -> list[SubscriberThread]:
        """Begin a run. Returns a thread for each subscriber, for the caller to start."""
        active = self.active()
        previous = {thread.queue: thread for thread in self._threads}
        self._routes = {key: [q for q in active if key in q.options.routes] for key in ALL_ROUTES}
        self._subscribed_routes = frozenset(
            route for queue in active for route in queue.options.routes
        )
        self._refresh_wanted()
        tracers_first = sorted(active, key=lambda queue: not queue.options.starts_trace)
        self.hooks = [(q.subscriber, q) for q in tracers_first if q.options.has_hook]
        self._threads = [
            SubscriberThread(
                queue=queue,
                lock=self.lock,
                changes=self.changes,
                masker=self.masker,
                supervisor=supervisor,
                previous=previous.get(queue),
            )
            for queue in active
        ]
        return self._threads

    def close(self) -> None:
        """Take no more events, and ask the threads to finish."""
        self._routes = {route: [] for route in ALL_ROUTES}
        for buffer in self._streams.pop(None, ()):  # A start that fails has no last event.
            buffer.end()
        for thread in self._threads:
            thread.close()

    def next_seq(self) -> int:
        """The number of a new event."""
        self._seq += 1
        return self._seq

    def publish(
        self, event: Event, route: str, attachments: dict[EventQueue, Any] | None = None
    ) -> None:
        """Offer the event to all that want it. A subscriber sees no attachment but its own."""
        for queue in self._routes[route]:
            if attachments and queue in attachments:
                queue.offer(event._replace(attachment=attachments[queue]))
            else:
                queue.offer(event)
        if self._streams:
            self._feed_streams(event)

    def _feed_streams(self, event: Event) -> None:
        for key in {None, event.task_id}:
            for buffer in self._streams.get(key, ()):
                buffer.offer(event)
                if buffer.ended:
                    self._detached.append((key, buffer))
        self._remove_detached()

    def stream(
        self,
        task_id: str | None,
        capacity: int,
        kinds: frozenset[EventKind] | None = None,
        leftovers: list[Event] | None = None,
    ) -> EventStream:
        """Open a stream of one task's events, or of all. With `leftovers`, it has only those."""
        last_kinds = LAST_OF_A_TASK if task_id else _LAST_OF_A_RUN
        buffer = StreamBuffer(self.lock, capacity, kinds or _ALL_KINDS, last_kinds)
        self._remove_detached()
        if leftovers is not None:
            buffer.events += leftovers
            buffer.ended = True
        else:
            self._streams.setdefault(task_id, []).append(buffer)
            self._refresh_wanted()
        # The collector may detach a stream in the middle of anything, so it only leaves a note.
        return EventStream(buffer, lambda: self._detached.append((task_id, buffer)))

    def _remove_detached(self) -> None:
        while self._detached:
            key, buffer = self._detached.popleft()
            if buffer in (buffers := self._streams.get(key, [])):
                buffers.remove(buffer)
                if not buffers:
                    del self._streams[key]
                    self._refresh_wanted()

    def _refresh_wanted(self) -> None:
        routes = ALL_ROUTES if self._streams else self._subscribed_routes
        self.wanted = routes | {r for r, route in _ROUTE_OF_RESULT.items() if route in routes}

    def troubles(self) -> list[str]:
        """What the subscribers say is wrong with them. This runs their code, so hold no lock."""
        reasons = []
        for queue in self.subscribed:
            try:
                if reason := queue.subscriber.trouble():
                    reasons.append(masked_text(reason, self.masker))
            except Exception as error:
                self.lock.run(queue.count_error, describe(error, self.masker))
        return reasons

    def dropped(self) -> int:
        """How many events the subscribers have lost in all."""
        return sum(queue.dropped for queue in self.active())

    def dropping(self, within: float) -> list[str]:
        """The subscribers that dropped an event in the last `within` seconds."""
        since = time.monotonic() - within
        return [queue.name for queue in self.active() if queue.last_drop > since]
