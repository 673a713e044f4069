"""A run that an earlier leader left cut short has a span and a count, but no duration."""

import asyncio
from collections import Counter

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import CollectorRegistry

from support.bodies import forever
from taskglass import FileLeader, Supervisor, TaskSpec
from taskglass_otel import OtelExporter, OtelMetricsExporter
from taskglass_prometheus import PrometheusExporter


async def test_an_inherited_failure(tracing, tmp_path):
    async def lead(body, *subscribers):
        spec = TaskSpec.periodic(body, name="sync", every=3_600, singleton=True)
        leader = FileLeader(tmp_path / "lock")
        async with Supervisor(specs=spec, leader=leader, grace=0, subscribers=subscribers):
            await asyncio.sleep(5)

    async def quick():
        pass

    registry = CollectorRegistry()
    reader = InMemoryMetricReader()
    meters = OtelMetricsExporter(MeterProvider([reader], shutdown_on_exit=False))
    await lead(forever)
    await lead(quick, OtelExporter(tracing.provider), PrometheusExporter(registry), meters)

    inherited, retry = tracing.finished("sync")
    assert inherited.attributes["error.type"] == "RunCutShort"
    assert (inherited.status.is_ok, retry.status.is_ok) == (False, True)
    totals = Counter()
    for sample in (sample for family in registry.collect() for sample in family.samples):
        totals[sample.name.removeprefix("taskglass_")] += sample.value
    assert (totals["attempts_total"], totals["attempt_duration_seconds_count"]) == (2, 1)
    scope = reader.get_metrics_data().resource_metrics[0].scope_metrics[0]
    (timed,) = (each for each in scope.metrics if each.name == "taskglass.attempt_duration")
    assert timed.data.data_points[0].count == 1
