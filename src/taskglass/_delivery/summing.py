"""Keeps a log readable while many attempts fail in the same way."""

import re
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Hashable

from taskglass._model.report.events import Event
from taskglass._model.words import ATTEMPT_ENDINGS

IN_FULL = 10  # So many like failures within the window are logged as they are.
WINDOW_NS = 60 * 10**9
SUM_EVERY_NS = 10 * 10**9
MAX_GROUPS = 1_000

_TOOK_LONG = ("attempt_slow", "attempt_succeeded")
_FRAME = r'\n(?:  \| )*(  File ".*)'  # Also in a member of an exception group.


class _Group:
    """When the latest like failures happened."""

    def __init__(self) -> None:
        self._times: deque[int] = deque(maxlen=IN_FULL)
        self._last_final: int | None = None

    def add(self, now: int, *, final: bool) -> bool:
        """Count a failure. True if it is to be logged in full."""
        in_full = len(self._times) < IN_FULL or _has_passed(WINDOW_NS, self._times[0], now)
        self._times.append(now)
        if final:
            # A handler that takes only errors has seen none of the retried failures' tracebacks.
            last = self._last_final
            self._last_final = now
            return in_full or last is None or _has_passed(WINDOW_NS, last, now)
        return in_full


class _Sum:
    """Like failures that have not been logged yet."""

    def __init__(self, first: Event) -> None:
        self.began = first.time_ns
        self.really_began = time.monotonic_ns()
        self.latest = first
        self.count = 0

    def as_event(self) -> Event:
        return self.latest._replace(count=self.count, detail="summed")


class FailureSummer(threading.local):
    """Sums like failures for a subscriber that logs. Each method returns the events to log.

    Failures are alike if they have the same task name, error type and frames. After ten in a
    minute, those that will be retried become one event every 10 s: the latest, with a `count` and
    `detail="summed"`. That event, and the final failures, have no traceback or stack. Slow
    attempts and late successes are treated as final failures are.

    Each thread has its own counts, so one subscriber can serve several supervisors.
    """

    tick_interval = 1.0
    """What the subscriber's `tick_interval` should be."""

    def __init__(self) -> None:
        self._groups: OrderedDict[Hashable, _Group] = OrderedDict()  # Least recently seen first.
        self._sums: dict[Hashable, _Sum] = {}  # Oldest first.

    def on_event(self, event: Event) -> list[Event]:
        """The sums that are due, and then the event, unless it was added to a sum."""
        if event.kind == "supervisor_stopped":
            return [*self.close(), event]
        # Time is read from the events, so neither virtual time nor a backlog changes the result.
        due = self._take_due(event.time_ns) if self._sums else []
        failed = event.kind in ATTEMPT_ENDINGS and event.is_failure
        if not (failed or (event.stack and event.kind in _TOOK_LONG)):
            return [*due, event]
        key = _key_of(event)
        final = event.delay is None
        group = self._groups.setdefault(key, _Group())
        self._groups.move_to_end(key)
        if len(self._groups) > MAX_GROUPS:
            forgotten, _ = self._groups.popitem(last=False)
            due += self._take(forgotten)
        if group.add(event.time_ns, final=final):
            return [*due, event]
        short = _shortened(event)
        if final:
            return [*due, short]
        total = self._sums.setdefault(key, _Sum(short))
        total.latest = short
        total.count += 1
        return due

    def on_tick(self) -> list[Event]:
        """The sums that have waited for 10 s of real time, since no later event may come."""
        limit = time.monotonic_ns() - SUM_EVERY_NS
        return self._take(*(key for key, each in self._sums.items() if each.really_began <= limit))

    def close(self) -> list[Event]:
        """All the sums that are left."""
        return self._take(*self._sums)

    def _take_due(self, now: int) -> list[Event]:
        keys = []
        for key, total in self._sums.items():
            if not _has_passed(SUM_EVERY_NS, total.began, now):
                break
            keys.append(key)
        return self._take(*keys)

    def _take(self, *keys: Hashable) -> list[Event]:
        return [self._sums.pop(key).as_event() for key in keys if key in self._sums]


def _shortened(event: Event) -> Event:
    error = None if event.error is None else event.error._replace(traceback="")
    return event._replace(error=error, stack=None, attachment=None)


def _has_passed(span: int, since: int, now: int) -> bool:
    return abs(now - since) >= span  # The wall clock may have been set back.


def _key_of(event: Event) -> Hashable:
    error = event.error
    text = f"\n{event.stack or ''}\n{error.traceback if error else ''}"
    # A set, so that the depth of a recursion and the size of a group make no difference.
    place = hash(frozenset(re.findall(_FRAME, text)))
    return event.task, event.kind, error and (error.qualified_type or error.type), place
