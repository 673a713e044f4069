"""The graphs of rates, at Grafana's own intervals, in a real Prometheus with sparse samples."""

import json
import time

import pytest

from support.dashboards import DASHBOARDS, filled_in, intervals, panels
from support.prometheus import Prometheus, promtool
from taskglass_metrics.catalog import DEFAULT_BUCKETS, FAMILIES

pytestmark = pytest.mark.service

HOUR = 3_600
PER_SECOND = 0.5
OWN_LABELS = {
    "taskglass_attempts": {"result": "failed"},
    "taskglass_errors": {"error_type": "KeyError"},
    "taskglass_tasks_finished": {"outcome": "failed"},
    "taskglass_tasks_rejected": {"reason": "queue_full"},
}
SPACINGS = {"scraped-15s": 15, "scraped-30s": 30, "pushed-60s": 60}
RATE_QUERIES = [
    (panel, target)
    for dashboard in DASHBOARDS
    for panel in panels(dashboard)
    for target in panel["targets"]
    if "$__rate_interval" in target["expr"]
]


def counters():
    """The name and labels of a series of each counter, and of each bucket of each histogram."""
    for family in FAMILIES:
        owner = "subscriber" if "subscriber" in family.name else "task"
        labels = {owner: "a"} | OWN_LABELS.get(family.name, {})
        if family.type == "counter":
            yield family.sample_name, labels
        elif family.type == "histogram":
            for bound in (DEFAULT_BUCKETS[0], "+Inf"):
                yield f"{family.name}_bucket", labels | {"le": str(bound)}


def samples(job, spacing, end):
    """The lines of a process whose counters have all grown evenly for 90 minutes."""
    start = end - 90 * 60

    def line(name, labels, value, at):
        labels = {"job": job, "instance": "a", "supervisor": "default"} | labels
        pairs = ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items())
        return f"{name}{{{pairs}}} {value} {at}\n"

    for number, due in enumerate(range(start + spacing, end, spacing)):
        at = due + 7 + number % 2  # Neither in step with Grafana, nor quite punctual.
        yield line("taskglass_counting_since_timestamp_seconds", {}, start, at)
        for name, labels in counters():
            yield line(name, labels, PER_SECOND * (at - start), at)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Prometheus with those samples, and the time at which they end."""
    directory = tmp_path_factory.mktemp("intervals")
    end = int(time.time()) // HOUR * HOUR - 4 * HOUR  # Older than what a new Prometheus writes.
    lines = [line for job, spacing in SPACINGS.items() for line in samples(job, spacing, end)]
    source = directory / "samples.txt"
    source.write_text("".join(lines) + "# EOF\n")
    promtool("tsdb", "create-blocks-from", "openmetrics", source, directory / "data")
    with Prometheus(directory, targets={}) as prometheus:
        yield prometheus, end


@pytest.mark.parametrize("job", SPACINGS)
@pytest.mark.parametrize("time_range", [300, HOUR, 24 * HOUR])
@pytest.mark.parametrize("scrape_interval", [5, 15], ids=["local stack", "default data source"])
def test_each_graph_of_a_rate_has_the_true_value_at_every_step(
    world, job, time_range, scrape_interval
):
    prometheus, end = world
    assert len(RATE_QUERIES) >= 20
    for panel, target in RATE_QUERIES:
        variables = intervals(target, time_range, scrape_interval)
        step = int(variables["__interval"].removesuffix("s"))
        steps = min(time_range, HOUR) // step
        found = prometheus.api(
            "query_range",
            query=filled_in(target["expr"], job=job, task="a", **variables),
            start=end - steps * step,
            end=end,
            step=step,
        )
        assert found["result"], panel["title"]
        for series in found["result"]:
            values = [float(value) for _, value in series["values"]]
            assert len(values) == steps + 1, panel["title"]
            if panel["fieldConfig"]["defaults"]["unit"] == "ops":
                assert values == pytest.approx([PER_SECOND] * len(values)), panel["title"]
