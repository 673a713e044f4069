"""Collects from events each name's recent rates and attempts, and the recent failures."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any, TypeVar

from taskglass import ATTEMPT_ENDINGS, OTHER_NAME, DropKey, Event, EventKind, Mode, OutcomeKind
from taskglass.exporting import NameActivity, NameCap
from taskglass_status._attempts import TaskAttempts, shortened
from taskglass_status._endings import GAVE_UP, Endings, FailedChildren
from taskglass_status._failures import Failures, FoundFailures
from taskglass_status._filter import Filter

_V = TypeVar("_V")

STEP = 10  # Seconds in one bar of a rate chart.
STEPS = 30
RECENT_ATTEMPTS = 30  # Of each name.
MAX_ABORTED = 100
MAX_SLOW = 1_000
MAX_FAILING = 100  # Tasks of each name that are listed ahead of its others.
MAX_SLOTS = 10_000  # Whose last name is remembered while they are free.
_ALL_OF_THE_LAST = 20  # Attempts, as in the supervisor's health.

KINDS = frozenset(
    {
        *ATTEMPT_ENDINGS,
        EventKind.ATTEMPT_SLOW,
        EventKind.TASK_FINISHED,
        EventKind.TASK_RELEASED,
        EventKind.LOOP_BLOCKED,
        EventKind.BREAKER_CHANGED,
        EventKind.SUBSCRIBER_FAILED,
    }
)
_GOOD, _BAD, _CANCELED, _BLOCKS = range(4)  # The columns of a step.
_NO_COUNTS = (0, 0, 0, 0)
_COLUMNS = dict.fromkeys(ATTEMPT_ENDINGS, _BAD) | {
    EventKind.ATTEMPT_SUCCEEDED: _GOOD,
    EventKind.ATTEMPT_CANCELED: _CANCELED,
}
_LONG_LIVED = frozenset(mode for mode in Mode if mode.long_lived)


@dataclass(slots=True)
class _Series:
    steps: dict[int, list[int]] = field(default_factory=dict)
    recent: deque[Event] = field(default_factory=lambda: deque(maxlen=RECENT_ATTEMPTS))
    failing: dict[str, None] = field(default_factory=dict)
    """The ids of the active tasks whose last attempt failed, latest last."""

    def add(self, step: int, column: int, count: int) -> None:
        if step not in self.steps:
            # Later steps stay too: drops are counted at once, and the backlog after them.
            self.steps = {at: n for at, n in self.steps.items() if abs(at - step) < STEPS}
            self.steps[step] = list(_NO_COUNTS)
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
        self._endings = Endings()
        self._slow: dict[str, None] = {}
        self._slow_complete = True
        self._name_in_slot: dict[str, str] = {}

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
        self._drop_marks(event, series)
        if column == _BAD and event.task_id:
            _remember(series.failing, event.task_id, None, MAX_FAILING)
        if event.slot:
            _remember(self._name_in_slot, event.slot, name, MAX_SLOTS)
        # Jobs that succeed at once come in floods, and would push out the others.
        if column != _GOOD or event.attempt != 1 or event.mode in _LONG_LIVED:
            self._attempts.add(event)
            if column != _GOOD and event.is_failure:
                self._failures.add(event, name)

    def _drop_marks(self, event: Event, series: _Series | None) -> None:
        """Its task is no longer known to be slow or failing."""
        if self._slow:
            self._slow.pop(event.task_id or "", None)
        if series is not None and series.failing:
            series.failing.pop(event.task_id or "", None)

    def _record_other(self, event: Event) -> None:
        name = self._key(event.task, event.mode) if event.task else ""
        if event.kind is EventKind.ATTEMPT_SLOW:
            self._slow_complete = len(self._slow) < MAX_SLOW and self._slow_complete
            _remember(self._slow, event.task_id or "", None, MAX_SLOW)
        elif event.kind is EventKind.TASK_RELEASED:
            self._drop_marks(event, self._series.get(name))
        elif event.kind is EventKind.TASK_FINISHED:
            self._drop_marks(event, self._series.get(name))
            self._record_ending(event, name)
        elif event.is_failure:
            self._failures.add(event, name)
            if event.kind is EventKind.LOOP_BLOCKED and event.task:
                self._series[name].add(event.time_ns // (STEP * 10**9), _BLOCKS, 1)

    def _record_ending(self, event: Event, name: str) -> None:
        self._endings.add(event)
        last_attempt = self._attempts.last_of(event.task_id)
        if event.outcome is OutcomeKind.FORCE_ABORTED and event.task_id:
            self._aborted.append(event.task_id)
            cause = last_attempt
        elif last_attempt and event.error is not None and event.error == last_attempt.error:
            cause = last_attempt
        elif event.is_failure:  # By an error of no attempt, as when what it needs is gone.
            self._failures.add(event, name)
            cause = event
        else:
            return
        if cause is not None and event.outcome in GAVE_UP:
            self._failures.add_gave_up(cause, event)

    def record_dropped(self, dropped: Mapping[DropKey, int], now: float) -> None:
        """Keep the rates right when the queue overflows, and note which counts no longer are."""
        with self._lock:
            for key, attempts in dropped.items():
                name = self._key(key.task, key.mode)
                if (column := _COLUMNS.get(key.kind)) is not None:
                    self._series[name].add(int(now // STEP), column, attempts)
                if column == _BAD or key.outcome in GAVE_UP:
                    self._failures.note_gap(name)
                if key.kind is EventKind.ATTEMPT_SLOW:
                    self._slow_complete = False

    def _key(self, name: str | None, mode: Mode | None) -> str:
        return self._names.key(name or OTHER_NAME, mode in _LONG_LIVED)

    def totals(self, now: float) -> dict[str, NameActivity]:
        """Those of each name that did anything in the window."""
        window = _window(now)
        with self._lock:
            return {
                name: _added_up(steps, series.recent)
                for name, series in self._series.items()
                if (steps := [n for step, n in series.steps.items() if step in window])
            }

    def charts(self, name: str, now: float) -> dict[str, Any]:
        """The name's attempts in each step of the window, and its last durations; oldest first."""
        with self._lock:
            series = self._series.get(name) or _Series()
            steps = [tuple(series.steps.get(step, _NO_COUNTS)[:_BLOCKS]) for step in _window(now)]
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

    def slow(self) -> tuple[list[str], bool]:
        """The tasks with a slow attempt whose end has not been seen, and whether these are all."""
        with self._lock:
            return list(self._slow), self._slow_complete

    def failing_tasks(self) -> dict[str, list[str]]:
        """By name, the ids of active tasks whose last attempt failed."""
        with self._lock:
            return {name: list(each.failing) for name, each in self._series.items() if each.failing}

    def names_lately_in(self, wanted: Filter) -> set[str]:
        """Those that have ended an attempt with its slot and labels, so may soon have another."""
        with self._lock:
            names = {
                name
                for name, series in self._series.items()
                if any(wanted.takes_scope(each.slot, each.labels) for each in series.recent)
            }
            if wanted.slot in self._name_in_slot and not wanted.labels:
                names.add(self._name_in_slot[wanted.slot])
            return names

    def ending_of(self, task_id: str) -> Event | None:
        """The task's `task_finished`, if it is among the last that were not routine."""
        with self._lock:
            return self._endings.of(task_id)

    def failed_children(self, task_id: str) -> FailedChildren:
        """The children of the task that gave up."""
        with self._lock:
            return self._endings.failed_children(task_id)

    def failures(self, wanted: Filter, troubled: Collection[str] = ()) -> FoundFailures:
        """The kinds of failure that match, and the latest event of each."""
        with self._lock:
            return self._failures.matching(wanted, troubled)

    @property
    def failures_forgotten(self) -> int:
        """How many groups of failures have made room for newer ones."""
        return self._failures.forgotten


def _remember(table: dict[str, _V], key: str, value: _V, most: int) -> None:
    """Put it last, and forget the first if there are too many."""
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]


def _added_up(steps: list[list[int]], recent: Iterable[Event]) -> NameActivity:
    last = list(recent)[-_ALL_OF_THE_LAST:]
    return NameActivity(
        succeeded=sum(step[_GOOD] for step in steps),
        failed=sum(step[_BAD] for step in steps),
        canceled=sum(step[_CANCELED] for step in steps),
        blocks=sum(step[_BLOCKS] for step in steps),
        only_fails=all(event.kind is not EventKind.ATTEMPT_SUCCEEDED for event in last),
    )


def window_start(now: float) -> float:
    """The time from which `totals` and `charts` count."""
    return _window(now)[0] * STEP


def _window(now: float) -> range:
    last = int(now // STEP)
    return range(last - STEPS + 1, last + 1)
