"""Publishes a `MetricStore` through a meter provider's instruments."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from functools import partial
from weakref import WeakSet

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Histogram, Meter, MeterProvider, Observation

from taskglass.exporting import at_fork
from taskglass_metrics.catalog import DEFAULT_BUCKETS, FAMILIES, Family, Labels
from taskglass_metrics.counting import MAX_ERROR_TYPES
from taskglass_metrics.holds import MAX_CAUSES, MAX_LIMITS
from taskglass_metrics.labels import DETAIL_LABELS
from taskglass_metrics.store import MetricStore

# The SDK keeps 2,000 series of an instrument and merges the rest, so further names go to the same
# instruments of another scope. A name's most series in one instrument are its error types, or
# what holds it. Each set of task labels counts as a name of its own, and so does each limit.
NAMES_PER_SCOPE = 2_000 // (max(MAX_ERROR_TYPES, MAX_CAUSES) + 1)
# Nothing marks a pushed series as stale, so the last push of a process is read for five minutes.
# If it said `down`, every deploy would page.
HIDE_STOP_FOR = 60.0


def name_and_unit(family: Family) -> tuple[str, str]:
    """What Prometheus' OTLP translation turns back into the family's name."""
    name = family.name.replace("_", ".", 1)
    return name.removesuffix("_seconds"), "s" if name.endswith("_seconds") else ""


class Instruments:
    """The instruments of all the exporters that share a provider.

    Counters and gauges are observed at each collection, so they cost the SDK nothing for an event.
    """

    def __init__(self, provider: MeterProvider | None) -> None:
        self.store = MetricStore(hide_stop_for=HIDE_STOP_FOR)
        self._given = provider
        self._histograms: list[dict[Family, Histogram]] = []  # By scope.
        self._places: dict[Labels, int] = {}  # By supervisor, task and task labels.
        self._unread: dict[tuple[int, Family], list[Observation]] = {}

    @property
    def provider(self) -> MeterProvider:
        """The provider in use now: the global one may be set late."""
        return metrics.get_meter_provider() if self._given is None else self._given

    def make_room(self) -> None:
        """Create the scopes for every name and label set that the store could admit.

        It cannot wait until they are needed: during a collection, creating an instrument deadlocks.
        """
        with _creating:
            more = MAX_LIMITS + 3  # With `__other__`, `__none__`, and the series that have neither.
            names = 0
            for each in self.store.all_metrics():
                of_a_queue = each.options.max_names + 2  # With `__other__`, and the queue itself.
                names += each.options.most_label_sets + of_a_queue + more
            while len(self._histograms) * NAMES_PER_SCOPE < len(self._places) + names:
                self._create_scope(len(self._histograms))

    def histograms_of(self, labels: Labels) -> dict[Family, Histogram]:
        """The histograms in which to record a series."""
        return self._histograms[self._scope_of(labels)]

    def _create_scope(self, scope: int) -> None:
        meter: Meter = self.provider.get_meter(f"taskglass.{scope}" if scope else "taskglass")
        histograms = {}
        for family in FAMILIES:
            name, unit = name_and_unit(family)
            if family.type == "histogram":
                histograms[family] = meter.create_histogram(
                    name, unit, family.help, explicit_bucket_boundaries_advisory=DEFAULT_BUCKETS
                )
            else:
                create: Callable[..., object] = meter.create_observable_gauge
                if family.type == "counter":
                    create = meter.create_observable_counter
                observe = partial(self._observe, scope, family)
                create(name, callbacks=[observe], unit=unit, description=family.help)
        self._histograms.append(histograms)

    def _scope_of(self, labels: Labels) -> int:
        key = tuple([pair for pair in labels if pair[0] not in DETAIL_LABELS])
        if (place := self._places.get(key)) is None:
            with _placing:
                place = self._places.setdefault(key, len(self._places))
        return place // NAMES_PER_SCOPE

    def _observe(self, scope: int, family: Family, _: CallbackOptions) -> Iterable[Observation]:
        # One reading serves a whole collection. An instrument that asks again begins the next.
        if (observations := self._unread.pop((scope, family), None)) is None:
            self._unread = self._read()
            observations = self._unread.pop((scope, family), [])
        return observations

    def _read(self) -> dict[tuple[int, Family], list[Observation]]:
        values = list(self.store.gauges().items())
        for each in self.store.all_metrics():
            values += each.read().counters
        found: dict[tuple[int, Family], list[Observation]] = {
            (scope, family): [] for scope in range(len(self._histograms)) for family in FAMILIES
        }
        for (family, labels), value in values:
            key = self._scope_of(labels), family
            found.setdefault(key, []).append(Observation(value, dict(labels)))
        return found


# A provider keeps its own alive, by their callbacks. It need not be hashable, so it is not a key.
_all: WeakSet[Instruments] = WeakSet()
_creating = threading.Lock()
_placing = threading.Lock()  # Taken inside a collection, for which `_creating` may be waiting.


def instruments_of(provider: MeterProvider | None) -> Instruments:
    """Those of a provider. It has one set, since it ignores the callbacks of a second."""
    with _creating:
        global_provider = metrics.get_meter_provider()
        if provider is global_provider:
            provider = None  # It may be a proxy, which is replaced later and cannot be flushed.
        for each in _all:
            if each.provider is (global_provider if provider is None else provider):
                return each
        instruments = Instruments(provider)
        _all.add(instruments)
        return instruments


def _renew_locks() -> None:
    global _creating, _placing
    _creating = threading.Lock()
    _placing = threading.Lock()


at_fork(after_in_child=_renew_locks)
