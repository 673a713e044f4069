"""`OtelMetricsExporter`: the Prometheus exporter's metrics, through OpenTelemetry."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider

from taskglass import ATTEMPT_ENDINGS, ConfigError, DropKey, Event, Subscriber, Supervisor
from taskglass.exporting import whole, wrong
from taskglass_metrics import catalog
from taskglass_metrics.counting import KINDS
from taskglass_metrics.labels import checked_labels
from taskglass_metrics.series import Options, SupervisorMetrics
from taskglass_otel._attributes import span_of
from taskglass_otel._instruments import Instruments, instruments_of

MOST_NAMES = 10_000  # The instruments for all of them are created at the start.

# Given an empty context, the SDK would take an exemplar from the exporter thread's current span.
_NO_SPAN = trace.set_span_in_context(trace.INVALID_SPAN, Context())


class _Run(NamedTuple):
    """What an exporter holds from its start to its close."""

    pid: int
    supervisor: Supervisor
    instruments: Instruments
    metrics: SupervisorMetrics


class OtelMetricsExporter(Subscriber):
    """Publishes a supervisor's metrics through OpenTelemetry.

    Prometheus' OTLP translation gives them the names that `PrometheusExporter` uses.

    Args:
        meter_provider: By default the global one. It is flushed at shutdown, and never shut down.
        max_names: How many job names get a label of their own, and as many again of long-lived
            tasks. The rest share `__other__`.
        labels: The keys of the task labels to put on counters and histograms. A dict renames them.
        max_label_values: The most values of each of those.
        max_label_sets: The most combinations of a name and such values.
        capacity: The most events that wait for it. Past it they are dropped and counted.
    """

    name = "otel_metrics"
    kinds = KINDS
    routine_finishes = False
    batch_size = 64  # Recording is slow, and the event loop gets its turn between batches.

    def __init__(
        self,
        meter_provider: MeterProvider | None = None,
        *,
        max_names: int = 200,
        labels: Iterable[str] | Mapping[str, str | None] = (),
        max_label_values: int = 50,
        max_label_sets: int = 400,
        capacity: int = Subscriber.capacity,
    ) -> None:
        if meter_provider is not None and not hasattr(meter_provider, "get_meter"):
            raise wrong("meter_provider", meter_provider, "a MeterProvider, or None")
        for keyword, most in (("max_names", max_names), ("max_label_sets", max_label_sets)):
            if whole(keyword, most, least=1) > MOST_NAMES:
                raise wrong(keyword, most, f"at most {MOST_NAMES:,}")
        listed = checked_labels(labels, max_label_values, max_label_sets)
        self.label_keys = listed.keys if listed else ()
        self.capacity = whole("capacity", capacity, least=1)
        self._provider = meter_provider
        # The SDK has the buckets.
        self._options = Options(buckets=(), max_names=max_names, pid=None, labels=listed)
        self._run: _Run | None = None

    def start(self, supervisor: Supervisor) -> None:
        """Begin to publish."""
        if (last := self._run) is not None and last.pid == os.getpid():
            if last.supervisor is not supervisor:
                raise ConfigError(
                    "This OtelMetricsExporter serves another supervisor. Give each supervisor one"
                    " of its own; they can share a provider."
                )
            last.instruments.store.detach(supervisor)  # The last run's drain timed out.
        self._run = None
        instruments = instruments_of(self._provider)
        if (metrics := instruments.store.attach(supervisor, self._options)) is None:
            return
        try:
            instruments.make_room()
        except BaseException:
            instruments.store.detach(supervisor)
            raise
        self._run = _Run(os.getpid(), supervisor, instruments, metrics)

    def on_batch(self, events: Sequence[Event]) -> None:
        """Count the events. No histogram can be observed, so each timing is recorded."""
        if (run := self._run) is None:
            return
        run.metrics.count(events)
        for event in events:
            if event.kind in ATTEMPT_ENDINGS:
                _record_timings(run, event)

    def on_dropped(self, tallies: Mapping[DropKey, int]) -> None:
        """Count the events that the queue dropped, so that the totals stay exact."""
        if (run := self._run) is not None:
            run.metrics.count_dropped(tallies)

    def close(self) -> None:
        """Have the provider send the final counts. They stay published."""
        run = self._run
        self._run = None
        if run is not None:
            run.instruments.store.detach(run.supervisor)
            if flush := getattr(run.instruments.provider, "force_flush", None):  # Only the SDK's.
                flush()


def _record_timings(run: _Run, event: Event) -> None:
    if event.task is None or event.duration is None:  # As for a run that an earlier leader left.
        return
    long_lived = event.mode is None or event.mode.long_lived
    labels = run.metrics.labels_of(event.task, long_lived, event.labels)
    histograms = run.instruments.histograms_of(labels)
    attributes = dict(labels)
    context = _exemplar_context(event)
    histograms[catalog.DURATION].record(event.duration, attributes, context)
    histograms[catalog.WAIT].record(event.waited or 0.0, attributes, context)


def _exemplar_context(event: Event) -> Context:
    """A context from which the SDK takes a sampled attempt's ids for an exemplar."""
    if event.sampled and (span := span_of(event)):
        return trace.set_span_in_context(span, _NO_SPAN)
    return _NO_SPAN
