"""The quick way to record a histogram's values gives what `record` gives."""

import math
import random

import pytest
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.metrics.view import (
    ExplicitBucketHistogramAggregation,
    ExponentialBucketHistogramAggregation,
    View,
)

from taskglass_otel._recording import IS_KNOWN_SDK, Recorder

ATTRIBUTES = {"supervisor": "shop", "task": "job"}


class Plain:
    def __init__(self, histogram, attributes):
        self.record = lambda value, _, context: histogram.record(value, attributes, context)


def collected(kind, case):
    """The recorder, and three collections by two readers through two views."""
    delta = {Histogram: AggregationTemporality.DELTA} if case == "delta" else {}
    readers = [InMemoryMetricReader(), InMemoryMetricReader(preferred_temporality=delta)]
    keys = {"task"} if case == "fewer attributes" else None
    explicit = ExplicitBucketHistogramAggregation([0.1, 1])
    views = [
        View(instrument_name="h", aggregation=explicit, attribute_keys=keys),
        View(instrument_name="h", name="e", aggregation=ExponentialBucketHistogramAggregation()),
    ]
    provider = MeterProvider(readers, views=views, shutdown_on_exit=False)
    recorder = kind(provider.get_meter("test").create_histogram("h"), ATTRIBUTES)
    ids = trace.SpanContext(1, 2, False, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    values, found = random.Random(0), []
    for _ in range(3):
        for value in [0, -1, math.inf, *(values.expovariate(1) for _ in range(200))]:
            if math.isfinite(value) or IS_KNOWN_SDK:
                recorder.record(value, 0, Context({"no span": True}))
        recorder.record(0.5, 0, trace.set_span_in_context(trace.NonRecordingSpan(ids)))
        for reader in readers:
            for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
                (point,) = metric.data.data_points
                fields = {key: value for key, value in vars(point).items() if "time" not in key}
                fields["exemplars"] = [(each.value, each.span_id) for each in point.exemplars]
                found.append(fields)
        if case == "a late reader" and IS_KNOWN_SDK:
            provider.add_metric_reader(late := InMemoryMetricReader())
            readers = [*readers, late]
    return recorder, found


@pytest.mark.parametrize("case", ["usual", "a late reader", "delta", "fewer attributes"])
def test_every_reader_and_view_gets_the_same_points(case):
    (_, expected), (recorder, points) = collected(Plain, case), collected(Recorder, case)
    assert points == expected
    assert (points[0]["count"], points[0]["exemplars"]) == (202, [(0.5, 2)])
    assert recorder.may_be_quick == (IS_KNOWN_SDK and case in ("usual", "a late reader"))


def test_another_release_of_the_sdk_has_its_record_called(monkeypatch):
    monkeypatch.setattr("taskglass_otel._recording.IS_KNOWN_SDK", False)
    recorder, points = collected(Recorder, "usual")
    assert (recorder.may_be_quick, points) == (False, collected(Plain, "usual")[1])


def test_a_histogram_that_is_not_the_sdks_own_has_its_record_called():
    class Wrapper:
        def record(self, *arguments):
            calls.append(arguments)

    calls, recorder = [], Recorder(Wrapper(), ATTRIBUTES)
    for _ in range(2):
        recorder.record(0.5, 0, Context())
    assert calls == [(0.5, ATTRIBUTES, {})] * 2
