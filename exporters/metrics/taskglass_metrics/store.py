"""Everything that one process publishes in one registry, directory or meter provider."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from weakref import WeakSet

from taskglass import OTHER_NAME, ConfigError, Supervisor
from taskglass.exporting import at_fork
from taskglass_metrics import catalog
from taskglass_metrics.catalog import Series
from taskglass_metrics.gauges import Reading, merge_into, of_names, of_supervisor
from taskglass_metrics.holds import HoldGauges
from taskglass_metrics.labels import LabelSet
from taskglass_metrics.series import Options, SupervisorMetrics
from taskglass_metrics.stored import StoredGauges

MAX_SUPERVISORS = 100

_HIDDEN_AT_A_STOP = (catalog.HEALTH, catalog.DEAD)

_stores: WeakSet[MetricStore] = WeakSet()


@dataclass
class _Entry:
    """The supervisors of one name: those that run, or else the last that did."""

    metrics: SupervisorMetrics
    counting_since: float
    stored: StoredGauges
    running: dict[Supervisor, float] = field(default_factory=dict)  # With the time of its start.
    holds: HoldGauges = field(default_factory=HoldGauges)
    stopped: Supervisor | None = None
    last_start: float = 0.0
    stop_hidden_until: float = 0.0  # Monotonic.


class MetricStore:
    """Keeps one set of metrics for each supervisor name, so that no series is published twice."""

    def __init__(
        self,
        *,
        inherited: Mapping[str, Collection[LabelSet]] | None = None,
        counting_since: float | None = None,
        hide_stop_for: float = 0.0,
    ) -> None:
        """Where counts go on from earlier workers, give the label sets that those left, by
        supervisor, and the time when the first began.

        With `hide_stop_for`, a supervisor has no status and no dead tasks while it starts or shuts
        down, and for that many seconds after.
        """
        self._inherited = inherited or {}
        self._counting_since = counting_since
        self._hide_stop_for = hide_stop_for
        self.reset()
        _stores.add(self)

    def reset(self) -> None:
        """Forget everything."""
        self._lock = threading.Lock()
        self._entries: dict[str, _Entry] = {}

    def attach(self, supervisor: Supervisor, options: Options) -> SupervisorMetrics | None:
        """Where to count its events; `None` if another exporter counts them here already."""
        with self._lock:
            name = self._name_of(supervisor)
            entry = self._entries.get(name)
            if entry is None or (entry.metrics.options != options and not entry.running):
                entry = self._entries[name] = _Entry(
                    metrics=SupervisorMetrics(name, options, self._inherited.get(name, ())),
                    counting_since=self._counting_since or time.time(),
                    stored=StoredGauges(options.max_names),
                )
            if supervisor in entry.running:
                return None
            if entry.metrics.options != options:
                raise ConfigError(
                    f"Another running supervisor is named {name!r}, and its metrics exporter has"
                    " other options, so their series cannot be added up. Give the exporters the"
                    ' same options, or name the supervisors apart: Supervisor(name="billing").'
                )
            if entry.stopped is not None:
                entry.metrics.add_stats(entry.stopped, entry.stopped.stats())
            entry.stopped = None
            entry.running[supervisor] = time.time()
            return entry.metrics

    def detach(self, supervisor: Supervisor) -> None:
        """Keep its counts, and report it as down unless another of its name is running."""
        with self._lock:
            entry = self._entries[self._name_of(supervisor)]
            entry.metrics.add_stats(supervisor, supervisor.stats())
            entry.last_start = entry.running.pop(supervisor)
            entry.stop_hidden_until = time.monotonic() + self._hide_stop_for
            entry.stopped = None if entry.running else supervisor

    def gauges(self) -> dict[Series, float]:
        """Read each supervisor's gauges. This may add task names, so read the counts after it."""
        gauges: dict[Series, float] = {}
        with self._lock:  # Also keeps two scrapes from adding their snapshots out of order.
            for entry in self._entries.values():
                for supervisor in [entry.stopped] if entry.stopped else entry.running:
                    merge_into(gauges, self._readings(entry, supervisor))
        return gauges

    def _readings(self, entry: _Entry, supervisor: Supervisor) -> Iterator[Reading]:
        # Health first: if a shutdown begins between the two, the stats must be the ones to know.
        health = supervisor.health().status
        stats = supervisor.stats()
        labels = entry.metrics.labels
        names = entry.metrics.add_stats(supervisor, stats)
        if entry.stopped:
            hidden = time.monotonic() < entry.stop_hidden_until
        else:
            hidden = self._hide_stop_for > 0 and not stats.running
        for readings in (of_supervisor(stats, health, labels), of_names(stats, names)):
            for family, its_labels, value in readings:
                yield family, its_labels, 0 if hidden and family in _HIDDEN_AT_A_STOP else value
        yield from entry.holds.read(stats, labels, names)
        if stats.queue is not None:
            yield from entry.stored.read(stats.queue, labels)
        yield catalog.STARTED, labels, entry.running.get(supervisor, entry.last_start)
        yield catalog.COUNTING_SINCE, labels, entry.counting_since

    def all_metrics(self) -> list[SupervisorMetrics]:
        """The metrics of each supervisor name."""
        with self._lock:
            return [entry.metrics for entry in self._entries.values()]

    def _name_of(self, supervisor: Supervisor) -> str:
        known = supervisor.name in self._entries or len(self._entries) < MAX_SUPERVISORS
        return supervisor.name if known else OTHER_NAME


def _reset_in_child() -> None:
    """The parent goes on publishing its own counts, so a child must not repeat them."""
    for store in list(_stores):
        store.reset()


at_fork(after_in_child=_reset_in_child)
