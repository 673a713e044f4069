"""One subscriber's bounded queue, and its counts. Callers hold the lock."""

import time
from collections import deque
from typing import Final

from taskglass._delivery.failure_log import ALWAYS_LOGGED
from taskglass._delivery.subscriber import DropKey
from taskglass._delivery.subscription import Subscription
from taskglass._model.names import NameCap
from taskglass._model.report.events import ErrorInfo, Event
from taskglass._model.report.snapshots import SubscriberStats
from taskglass._model.words import OTHER_NAME, EventKind
from taskglass._util.gil import hand_over_gil
from taskglass._util.lock import Lock
from taskglass._util.waiting import Wakeup

NOTICES: Final = frozenset({EventKind.SUBSCRIBER_OVERFLOW, EventKind.SUBSCRIBER_FAILED})
MAX_LABELED_TALLIES: Final = 10_000

# While a queue is backed up, whoever fills it hands the GIL over for one time slice.
_HAND_OVER_EVERY: Final = 512  # Events.
_HAND_OVERS_UNANSWERED: Final = 48  # Then the subscriber is blocked, and the GIL would not help.
# Each of a tracer's events holds a live span, which is some 15 objects. Left waiting by the
# thousand, they reach the garbage collector's oldest generation and leave the processor's cache.
_TRACER_BACKLOG: Final = 16


class EventQueue:
    """Holds events from `offer` until `settle`, and accounts for every one."""

    def __init__(self, options: Subscription, lock: Lock) -> None:
        self.options = options
        self.subscriber = options.subscriber
        self.name = options.name
        self.capacity = options.capacity
        self.wakeup = Wakeup()
        self.offered = 0
        self.delivered = 0
        self.dropped = 0
        self.errors = 0
        self.last_drop = float("-inf")
        self.last_error: ErrorInfo | None = None
        # An event stays here while the subscriber handles it, so the bound covers it too.
        self.events: deque[Event] = deque()
        self._lock = lock
        self._unreported_drops = 0
        self._unreported_errors = 0
        self._routine_limit = self.capacity - (self.capacity + 8) // 10
        self._backed_up_at = self.capacity // 16
        if options.starts_trace:
            self._backed_up_at = min(self._backed_up_at, _TRACER_BACKLOG)
        self._wake_at = 0  # The depth at which the subscriber's thread wants to be woken.
        self._hand_overs = 0  # Since the subscriber last finished an event.
        self._tallies: dict[DropKey, int] = {}
        self._tallied_names = NameCap()

    def offer(self, event: Event) -> None:
        """Accept or drop an event. Never blocks."""
        self.offered += 1
        depth = len(self.events)
        if depth >= self._routine_limit and (depth >= self.capacity or not event.is_failure):
            self._drop(event)
            return
        self.events.append(event)
        if depth >= self._wake_at:
            self._wake_at = self.capacity
            self.wakeup.set()
        due = self.offered % _HAND_OVER_EVERY == 0 and self._hand_overs < _HAND_OVERS_UNANSWERED
        if due and self.is_backed_up():
            self._hand_overs += 1
            self._lock.after_release(hand_over_gil)

    def is_backed_up(self) -> bool:
        """Whether the subscriber must catch up, even at some cost to the event loop."""
        return len(self.events) >= self._backed_up_at

    def wake_when(self, *, filling: bool) -> None:
        """Set `wakeup` at the next event, or only once the queue is `filling`."""
        self.wakeup.clear()
        self._wake_at = self._routine_limit // 4 if filling else 0

    def settle(self, count: int) -> None:
        """Count the first `count` events as delivered."""
        self.delivered += count
        self._hand_overs = 0
        for _ in range(count):
            self.events.popleft()

    def drop_all(self) -> None:
        """Give up on the events that are still here."""
        self.dropped += len(self.events)
        self.events.clear()

    def _drop(self, event: Event) -> None:
        self.dropped += 1
        self.last_drop = time.monotonic()
        if event.kind not in NOTICES:  # A dropped notice must not cause the next one.
            self._unreported_drops += 1
        self.tally(event)

    def tally(self, event: Event) -> None:
        """Remember what kind of event the subscriber missed."""
        name = event.task
        if name is not None:
            name = self._tallied_names.key(name, event.mode is not None and event.mode.long_lived)
        given = event.labels or {}
        labels = tuple([(key, given[key]) for key in self.options.label_keys if key in given])
        key = DropKey(
            kind=event.kind,
            task=name,
            mode=event.mode,
            outcome=event.outcome,
            rejection=event.rejection,
            labels=labels,
            queue=event.queue,
        )
        if labels and key not in self._tallies and len(self._tallies) >= MAX_LABELED_TALLIES:
            key = key._replace(labels=tuple([(each, OTHER_NAME) for each, _ in labels]))
        amount = event.count if event.kind == "runs_missed" and event.count else 1
        self._tallies[key] = self._tallies.get(key, 0) + amount

    def take_tallies(self) -> dict[DropKey, int]:
        """What was dropped since the last call."""
        tallies = self._tallies
        self._tallies = {}
        if tallies:
            self._tallied_names = NameCap()
        return tallies

    def count_error(self, error: ErrorInfo, report: bool = True) -> None:
        """Count an exception from the subscriber."""
        self.errors += 1
        if report:
            self._unreported_errors += 1
            self.last_error = error

    def take_unreported(self) -> tuple[int, int]:
        """How many drops and errors there were since the last call."""
        counts = self._unreported_drops, self._unreported_errors
        self._unreported_drops = 0
        self._unreported_errors = 0
        return counts

    def stats(self) -> SubscriberStats:
        """The counts."""
        return SubscriberStats(
            offered=self.offered,
            delivered=self.delivered,
            dropped=self.dropped,
            errors=self.errors,
            depth=len(self.events),
            capacity=self.capacity,
        )


class FailureQueue(EventQueue):
    """Takes each failure once: an error that ends a task mostly came already, with its attempt."""

    def __init__(self, options: Subscription, lock: Lock) -> None:
        super().__init__(options, lock)
        self._attempt_errors: dict[str | None, ErrorInfo] = {}  # Of stored jobs, until they leave.

    def offer(self, event: Event) -> None:
        if event.queue is not None and event.kind in ("task_finished", "task_released"):
            # A stored job can fail with no attempt to blame, as at its third crash.
            logged = self._attempt_errors.pop(event.task_id, None)
            wanted = event.error is not None and event.error != logged
        elif event.is_failure:
            wanted = event.kind != "task_finished" or event.rejection is not None
            if event.queue is not None and event.error is not None:
                self._attempt_errors[event.task_id] = event.error
        elif event.kind == "runs_missed":
            wanted = event.task_id is None  # A stored schedule has no task that would show it.
        else:
            wanted = event.kind in ALWAYS_LOGGED or event.requested_by is not None
        if wanted:
            super().offer(event)
