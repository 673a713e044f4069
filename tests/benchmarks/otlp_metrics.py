"""Jobs under `OtelMetricsExporter`, against plain tasks that record the same with the SDK.

The cost is the whole process's processor time, running the jobs included, until one collection has
reached an exporter that only counts. Both sides give the attempts by result, the tasks by outcome,
the errors by type, the duration, the wait and the number running. The inline side builds its
attributes once, and leaves out our other gauges.
"""

import asyncio
import math
import time
from collections import Counter

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricExportResult,
    PeriodicExportingMetricReader,
)

from taskglass import Supervisor
from taskglass_otel import OtelMetricsExporter
from taskglass_prometheus import DEFAULT_BUCKETS


class Sink(MetricExporter):
    """Adds up each metric, so that each side is seen to do its work."""

    def __init__(self):
        super().__init__()
        self.totals = Counter()
        reader = PeriodicExportingMetricReader(self, export_interval_millis=math.inf)
        self.provider = MeterProvider([reader], shutdown_on_exit=False)

    def export(self, metrics_data, timeout_millis=0, **_):
        for scope in metrics_data.resource_metrics[0].scope_metrics:
            for metric in scope.metrics:
                for point in metric.data.data_points:
                    self.totals[metric.name] += getattr(point, "count", None) or point.value
        return MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis=0):
        return True

    def shutdown(self, timeout_millis=0, **_):
        pass

    def check(self, work):
        for name in ("attempts", "tasks_finished", "attempt_duration", "attempt_wait"):
            assert self.totals[f"taskglass.{name}"] == work.size, name
        assert self.totals["taskglass.errors"] == work.size * work.fails


async def ours(work):
    sink = Sink()
    exporter = OtelMetricsExporter(sink.provider)
    sup = Supervisor(subscribers=exporter, log_failures=False, drain_timeout=600)
    await sup.start()
    with work.timed():
        for _ in range(work.size):
            sup.add(work.body)
        await sup.join()
        report = await sup.shutdown()  # It flushes the provider.
    assert report.events_dropped == 0
    sink.check(work)


async def inline(work):
    sink = Sink()
    meter = sink.provider.get_meter("inline")
    attempts, finished, errors = (
        meter.create_counter(f"taskglass.{name}")
        for name in ("attempts", "tasks_finished", "errors")
    )
    duration, wait = (
        meter.create_histogram(
            f"taskglass.{name}", "s", explicit_bucket_boundaries_advisory=DEFAULT_BUCKETS
        )
        for name in ("attempt_duration", "attempt_wait")
    )
    tasks = meter.create_up_down_counter("taskglass.tasks")
    task = {"supervisor": "default", "task": "job"}
    running = task | {"state": "running"}
    value_error = task | {"error_type": "ValueError"}
    success = task | {"result": "succeeded"}, task | {"outcome": "completed"}
    failure = task | {"result": "failed"}, task | {"outcome": "failed"}

    async def measured(due):
        tasks.add(1, running)
        began = time.monotonic()
        (result, outcome) = success
        try:
            await work.body()
        except ValueError:
            result, outcome = failure
            errors.add(1, value_error)
        finally:
            duration.record(time.monotonic() - began, task)
            wait.record(began - due, task)
            tasks.add(-1, running)
            attempts.add(1, result)
            finished.add(1, outcome)

    with work.timed():
        async with asyncio.TaskGroup() as group:
            for _ in range(work.size):
                group.create_task(measured(time.monotonic()))
        sink.provider.force_flush()
    sink.check(work)
