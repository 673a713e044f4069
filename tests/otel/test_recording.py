"""The quick way to record a histogram's values gives what `record` gives."""

import math
import random

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.metrics.view import (
    ExplicitBucketHistogramAggregation,
    ExponentialBucketHistogramAggregation,
    View,
)

from taskglass_otel._recording import recorder_of

ATTRIBUTES = {"supervisor": "shop", "task": "job"}


def collected(make_recorder):
    """Three collections, by a cumulative and a delta reader, through two views."""
    delta = {Histogram: AggregationTemporality.DELTA}
    readers = [InMemoryMetricReader(), InMemoryMetricReader(preferred_temporality=delta)]
    explicit = ExplicitBucketHistogramAggregation([0.1, 1])
    views = [
        View(instrument_name="h", aggregation=explicit, attribute_keys={"task"}),
        View(instrument_name="h", name="e", aggregation=ExponentialBucketHistogramAggregation()),
    ]
    provider = MeterProvider(readers, views=views, shutdown_on_exit=False)
    record = make_recorder(provider.get_meter("test").create_histogram("h"))
    ids = trace.SpanContext(1, 2, False, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    values, found = random.Random(0), []
    for _ in range(3):
        record(0.5, 0, trace.set_span_in_context(trace.NonRecordingSpan(ids)))
        for value in [0, -1, math.nan, math.inf, *(values.expovariate(1) for _ in range(200))]:
            record(value, 0, Context({"no span": True}))
        for reader in readers:
            for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
                (point,) = metric.data.data_points
                fields = {key: value for key, value in vars(point).items() if "time" not in key}
                fields["exemplars"] = [(each.value, each.span_id) for each in point.exemplars]
                found.append(fields)
    return found


def test_every_reader_and_view_gets_the_same_points():
    def quickly(histogram):
        recorder = recorder_of(histogram, ATTRIBUTES)
        assert recorder.__name__ == "record_quickly" or not hasattr(histogram, "_is_enabled")
        return recorder

    plain = collected(lambda h: lambda value, _, context: h.record(value, ATTRIBUTES, context))
    assert collected(quickly) == plain
    assert (len(plain), plain[-1]["count"], plain[0]["exemplars"]) == (12, 202, [(0.5, 2)])


def test_a_histogram_that_is_not_the_sdks_own_has_its_record_called():
    class Wrapper:
        def record(self, *arguments):
            calls.append(arguments)

    calls = []
    recorder_of(Wrapper(), ATTRIBUTES)(0.5, 0, Context())
    assert calls == [(0.5, ATTRIBUTES, {})]
