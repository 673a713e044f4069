"""Publishes a `MetricStore` in a registry. Values are read when Prometheus scrapes."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from weakref import WeakValueDictionary

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Exemplar
from prometheus_client.utils import floatToGoString

from taskglass import ConfigError
from taskglass_metrics.catalog import FAMILIES, Distribution, Family
from taskglass_metrics.store import MetricStore


class StoreCollector(Collector):
    """The one collector of all the exporters that share a registry."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.store = MetricStore()
        self._registry = registry  # Kept alive, so that no other registry can reuse its id.

    def describe(self) -> Iterable[Metric]:
        return _empty_metrics().values()

    def collect(self) -> Iterable[Metric]:
        metrics = _empty_metrics()
        values = list(self.store.gauges().items())
        for each in self.store.all_metrics():
            counts = each.read()
            values += counts.counters
            for distribution in counts.distributions:
                _add_distribution(metrics[distribution.family], distribution)
        for (family, labels), value in values:
            metrics[family].add_sample(family.sample_name, dict(labels), float(value))
        return [metric for metric in metrics.values() if metric.samples]


# Keyed by id: with weak keys, a collector's supervisors would keep their own registry alive.
_collectors: WeakValueDictionary[int, StoreCollector] = WeakValueDictionary()
_lock = threading.Lock()


def store_in(registry: CollectorRegistry) -> MetricStore:
    """The store that the registry publishes. The first call registers it."""
    with _lock:
        known = _collectors.get(id(registry))
        collector = known or StoreCollector(registry)
        try:
            registry.register(collector)  # Every time, since test suites empty the registry.
        except ValueError as error:
            if known is None:
                raise ConfigError(
                    f"The registry has other metrics with Taskglass' names ({error}). Rename them,"
                    " or pass PrometheusExporter(registry=CollectorRegistry())."
                ) from error
        _collectors[id(registry)] = collector
        return collector.store


@lru_cache(maxsize=1_024)
def bound_label(bound: float) -> str:
    """The value of `le`, as prometheus-client spells it."""
    return str(floatToGoString(bound))  # type: ignore[no-untyped-call]


def _empty_metrics() -> dict[Family, Metric]:
    return {family: Metric(family.name, family.help, family.type) for family in FAMILIES}


def _add_distribution(metric: Metric, each: Distribution) -> None:
    labels = dict(each.labels)
    for bucket, count in enumerate(accumulate(each.counts)):
        exemplar = None
        if sampled := each.exemplars.get(bucket):
            trace_id, span_id, seconds, time_ns = sampled
            exemplar = Exemplar({"trace_id": trace_id, "span_id": span_id}, seconds, time_ns / 1e9)
        own = labels | {"le": bound_label(each.bounds[bucket])}
        metric.add_sample(f"{metric.name}_bucket", own, count, exemplar=exemplar)
    metric.add_sample(f"{metric.name}_count", labels, sum(each.counts))
    metric.add_sample(f"{metric.name}_sum", labels, each.total)
