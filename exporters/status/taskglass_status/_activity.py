"""Collects from events each name's recent rates and attempts, and the recent failures."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from taskglass import ATTEMPT_ENDINGS, OTHER_NAME, DropKey, Event, EventKind, Mode, OutcomeKind
from taskglass.exporting import NameCap
from taskglass_status._attempts import TaskAttempts, shortened
from taskglass_status._failures import Failures
from taskglass_status._filter import Filter

STEP = 10  # Seconds in one bar of a rate chart.
STEPS = 30
RECENT_ATTEMPTS = 30  # Of each name.
MAX_ABORTED = 100
MAX_SLOW = 1_000

KINDS = frozenset(
    {
        *ATTEMPT_ENDINGS,
        EventKind.ATTEMPT_SLOW,
        EventKind.TASK_FINISHED,
        EventKind.LOOP_BLOCKED,
        EventKind.BREAKER_CHANGED,
        EventKind.SUBSCRIBER_FAILED,
    }
)
_GOOD, _BAD, _CANCELED = range(3)
_COLUMNS = dict.fromkeys(ATTEMPT_ENDINGS, _BAD) | {
    EventKind.ATTEMPT_SUCCEEDED: _GOOD,
    EventKind.ATTEMPT_CANCELED: _CANCELED,
}
_LONG_LIVED = frozenset(mode for mode in Mode if mode.long_lived)


class Totals(NamedTuple):
    """What a name did in the window."""

    succeeded: int = 0
    failed: int = 0
    canceled: int = 0
    blocks: int = 0
    """The times that it was blamed for blocking the event loop."""


_BLOCKS = Totals._fields.index("blocks")


@dataclass(slots=True)
class _Series:
    steps: dict[int, list[int]] = field(default_factory=dict)
    recent: deque[Event] = field(default_factory=lambda: deque(maxlen=RECENT_ATTEMPTS))

    def add(self, step: int, column: int, count: int) -> None:
        if step not in self.steps:
            # Later steps stay too: drops are counted at once, and the backlog after them.
            self.steps = {at: n for at, n in self.steps.items() if abs(at - step) < STEPS}
            self.steps[step] = list(Totals())
        self.steps[step][column] += count


class Activity:
    """Written by the subscriber's thread and read by the server's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._series: defaultdict[str, _Series] = defaultdict(_Series)
        self._names = NameCap()
        self._failures = Failures()
        self._attempts = TaskAttempts()
        self._aborted: deque[str] = deque(maxlen=MAX_ABORTED)
        self._slow: dict[str | None, Event] = {}

    def record(self, events: Iterable[Event]) -> None:
        """Count the attempts that ended, and keep the failures."""
        with self._lock:
            for event in events:
                if (column := _COLUMNS.get(event.kind)) is not None:
                    self._record_attempt(event, column)
                else:
                    self._record_other(event)

    def _record_attempt(self, event: Event, column: int) -> None:
        name = self._key(event.task, event.mode)
        series = self._series[name]
        series.add(event.time_ns // (STEP * 10**9), column, 1)
        series.recent.append(shortened(event))
        if self._slow:
            self._slow.pop(event.task_id, None)
        # Jobs that succeed at once come in floods, and would push out the others.
        if column != _GOOD or event.attempt != 1 or event.mode in _LONG_LIVED:
            self._attempts.add(event)
            if column != _GOOD and event.is_failure:
                self._failures.add(event, name)

    def _record_other(self, event: Event) -> None:
        if event.kind is EventKind.ATTEMPT_SLOW:
            self._slow[event.task_id] = shortened(event)
            if len(self._slow) > MAX_SLOW:
                del self._slow[next(iter(self._slow))]
            return
        name = self._key(event.task, event.mode) if event.task else ""
        if event.kind is EventKind.LOOP_BLOCKED and event.task:
            self._series[name].add(event.time_ns // (STEP * 10**9), _BLOCKS, 1)
        if event.outcome is OutcomeKind.FORCE_ABORTED and event.task_id:
            self._aborted.append(event.task_id)
        elif event.is_failure and not self._seen_on_its_attempt(event):
            self._failures.add(event, name)

    def _seen_on_its_attempt(self, event: Event) -> bool:
        """A task may also end by an error of no attempt, as when what it needs is gone."""
        errors = (each.error for each in self._attempts.of(event.task_id))
        return event.error is not None and event.error in errors

    def record_dropped(self, dropped: Mapping[DropKey, int], now: float) -> None:
        """Keep the rates right when the queue overflows."""
        with self._lock:
            for key, attempts in dropped.items():
                if (column := _COLUMNS.get(key.kind)) is not None:
                    series = self._series[self._key(key.task, key.mode)]
                    series.add(int(now // STEP), column, attempts)

    def _key(self, name: str | None, mode: Mode | None) -> str:
        return self._names.key(name or OTHER_NAME, mode in _LONG_LIVED)

    def totals(self, now: float) -> dict[str, Totals]:
        """Those of each name that did anything in the window."""
        window = _window(now)
        with self._lock:
            return {
                name: Totals(*map(sum, zip(*recent, strict=True)))
                for name, series in self._series.items()
                if (recent := [n for step, n in series.steps.items() if step in window])
            }

    def charts(self, name: str, now: float) -> dict[str, Any]:
        """The name's attempts in each step of the window, and its last durations; oldest first."""
        with self._lock:
            series = self._series.get(name) or _Series()
            steps = [tuple(series.steps.get(step, Totals())[:_BLOCKS]) for step in _window(now)]
            durations = [
                (event.duration, _COLUMNS[event.kind] == _BAD)
                for event in series.recent
                if event.duration is not None  # Unknown for a run that an earlier leader left.
            ]
        return {
            "steps": steps,
            "durations": [(round(seconds, 6), failed) for seconds, failed in durations],
            "median_duration": median(each for each, _ in durations) if durations else None,
        }

    def recent(self, name: str) -> list[Event]:
        """The events that ended the name's last attempts, oldest first."""
        with self._lock:
            return list(self._series[name].recent) if name in self._series else []

    def attempts_of(self, task_id: str, name: str) -> list[Event]:
        """The events that ended the task's last attempts. Of two for one, the later tells more."""
        among = self.recent(name) or self.recent(OTHER_NAME)
        with self._lock:
            return [*(e for e in among if e.task_id == task_id), *self._attempts.of(task_id)]

    def aborted(self) -> list[str]:
        """The ids of the last tasks that ended force-aborted. Their code may still run."""
        with self._lock:
            return list(self._aborted)

    def slow(self) -> dict[str | None, Event]:
        """By task, the `attempt_slow` of attempts whose end has not been seen."""
        with self._lock:
            return dict(self._slow)

    def failures(self, wanted: Filter, troubled: Collection[str] = ()) -> list[dict[str, Any]]:
        """The kinds of failure that match, and the latest event of each."""
        with self._lock:
            return self._failures.matching(wanted, troubled)

    @property
    def failures_forgotten(self) -> int:
        """How many groups of failures have made room for newer ones."""
        return self._failures.forgotten


def window_start(now: float) -> float:
    """The time from which `totals` and `charts` count."""
    return _window(now)[0] * STEP


def _window(now: float) -> range:
    last = int(now // STEP)
    return range(last - STEPS + 1, last + 1)
