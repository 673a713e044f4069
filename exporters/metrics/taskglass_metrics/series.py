"""One supervisor name's counters and histograms, as labelled series."""

from __future__ import annotations

import math
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from taskglass import (
    ATTEMPT_ENDINGS,
    OTHER_NAME,
    DropKey,
    Event,
    EventKind,
    OutcomeKind,
    Rejection,
    Stats,
    SubscriberStats,
    Supervisor,
)
from taskglass.exporting import NameCap
from taskglass_metrics import catalog
from taskglass_metrics.catalog import Distribution, Family, Labels, Series
from taskglass_metrics.counting import EventCounter, Histogram, TaskCounts
from taskglass_metrics.labels import LabelCap, LabelOptions, LabelSet

NO_TASK = "__none__"

_NOTHING_SEEN = SubscriberStats._make(0 for _ in SubscriberStats._fields)

# The series of each word that `TaskCounts` counts.
_COUNTERS: dict[str, Series] = {
    **{word: (catalog.FINISHED, (("outcome", word.value),)) for word in OutcomeKind},
    **{word: (catalog.REJECTED, (("reason", word.value),)) for word in Rejection},
    **{kind: (catalog.ATTEMPTS, (("result", r.value),)) for kind, r in ATTEMPT_ENDINGS.items()},
    EventKind.RETRY_SCHEDULED: (catalog.RETRIES, ()),
    EventKind.RUNS_MISSED: (catalog.RUNS_MISSED, ()),
    EventKind.ATTEMPT_SLOW: (catalog.SLOW, ()),
}


class Options(NamedTuple):
    """The options that decide which series exist."""

    buckets: tuple[float, ...]
    max_names: int
    pid: int | None
    """Set if this process is one worker of several, to label its numbers as its own."""
    labels: LabelOptions | None = None

    @property
    def most_label_sets(self) -> int:
        """How many there can be in one process, with each bare name counted as one."""
        names = 2 * self.max_names + 1  # Jobs, long-lived tasks and `__other__`.
        # With labels, each name also has a set for what is past the cap.
        return names if self.labels is None else 2 * names + self.labels.max_sets


class Counts(NamedTuple):
    """A consistent copy of counters and histograms."""

    counters: list[tuple[Series, float]]
    distributions: list[Distribution]


class SupervisorMetrics:
    """The counts behind one value of the `supervisor` label. They outlive restarts."""

    def __init__(
        self, supervisor: str, options: Options, inherited: Collection[LabelSet] = ()
    ) -> None:
        """The label sets `inherited` from earlier workers are published already, and stay so."""
        self.options = options
        self.labels: Labels = (("supervisor", supervisor),)
        if options.pid is not None:
            self.labels += (("pid", str(options.pid)),)
        self._lock = threading.Lock()
        self._bounds = (*options.buckets, math.inf)
        # However many workers follow one another, their files hold at most 3 x max_names names.
        names = {name for name, _ in inherited} - {OTHER_NAME}
        jobs = min(options.max_names, 2 * options.max_names - len(names))
        long_lived = min(options.max_names, 3 * options.max_names - len(names))
        labeled = [(name, labels) for name, labels in inherited if labels]
        label_cap = None if options.labels is None else LabelCap(options.labels, labeled)
        self._counter = EventCounter(options.buckets, NameCap(jobs, long_lived, names), label_cap)
        self._subscriber_totals: dict[Series, float] = {}
        self._seen: WeakKeyDictionary[Supervisor, dict[str, SubscriberStats]] = WeakKeyDictionary()

    def count(self, events: Sequence[Event]) -> None:
        """Count a batch of events."""
        with self._lock:
            self._counter.count(events)

    def count_dropped(self, dropped: Mapping[DropKey, int]) -> None:
        """Count the events that the queue dropped."""
        with self._lock:
            self._counter.count_dropped(dropped)

    def labels_of(self, name: str, long_lived: bool, given: Mapping[str, str] | None) -> Labels:
        """The labels under which a task is counted, from its name and those it was `given`."""
        with self._lock:
            return self._labels_of(self._counter.counts_of(name, long_lived, given))

    def add_stats(self, supervisor: Supervisor, stats: Stats) -> dict[str, Labels]:
        """Add a snapshot's names and subscriber counts. Returns the labels of each name."""
        with self._lock:
            seen = self._seen.setdefault(supervisor, {})
            for name, now in stats.subscribers.items():
                labels = (*self.labels, ("subscriber", name))
                before = seen.get(name, _NOTHING_SEEN)
                self._add(catalog.DELIVERED, labels, now.delivered - before.delivered)
                self._add(catalog.DROPPED, labels, now.dropped - before.dropped)
                self._add(catalog.SUBSCRIBER_ERRORS, labels, now.errors - before.errors)
                seen[name] = now
            names = {name: each.long_lived for name, each in stats.names.items()}
            return {
                name: self._labels_of(self._counter.counts_of(name, long_lived, None))
                for name, long_lived in (dict.fromkeys(stats.needs, True) | names).items()
            }

    def read(self, *, changed_only: bool = False) -> Counts:
        """Copy the counts: all of them, or only the names that changed since the last such read."""
        with self._lock:
            counters = list(self._subscriber_totals.items())
            distributions = []
            blocked = self._counter.loop_blocked_outside_tasks
            if namesake := self._counter.by_label_set.get((NO_TASK, ())):  # A task may be so named.
                blocked += namesake.loop_blocked
            counters.append(((catalog.LOOP_BLOCKED, (*self.labels, ("task", NO_TASK))), blocked))
            for counts in self._counter.by_label_set.values():
                if counts.changed or not changed_only:
                    if changed_only:
                        counts.changed = False
                    labels = self._labels_of(counts)
                    counters += _counters_of(counts, labels)
                    distributions += [
                        self._distribution(catalog.DURATION, labels, counts.duration),
                        self._distribution(catalog.WAIT, labels, counts.wait),
                    ]
            return Counts(counters, distributions)

    def _labels_of(self, counts: TaskCounts) -> Labels:
        return (*self.labels, ("task", counts.name), *counts.labels)

    def _add(self, family: Family, labels: Labels, amount: float) -> None:
        totals = self._subscriber_totals
        totals[family, labels] = totals.get((family, labels), 0) + amount

    def _distribution(self, family: Family, labels: Labels, histogram: Histogram) -> Distribution:
        return Distribution(
            family=family,
            labels=labels,
            bounds=self._bounds,
            counts=list(histogram.counts),
            total=histogram.total,
            exemplars=dict(histogram.exemplars),
        )


def _counters_of(counts: TaskCounts, labels: Labels) -> Iterator[tuple[Series, float]]:
    for word, (family, own_labels) in _COUNTERS.items():
        yield (family, labels + own_labels), counts.get(word)
    for error_type, count in counts.errors.items():
        yield (catalog.ERRORS, (*labels, ("error_type", error_type))), count
    if counts.name != NO_TASK or counts.labels:
        yield (catalog.LOOP_BLOCKED, labels), counts.loop_blocked
