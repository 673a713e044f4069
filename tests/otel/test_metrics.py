"""`OtelMetricsExporter`, judged by what a receiver gets."""

import asyncio
import math
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from prometheus_client import CollectorRegistry

from support import ROOT, eventually, eventually_async
from support.dashboards import panel_query
from support.holds import await_count, hold_everything, idle_queue
from support.labels import failures
from support.otlp import Receiver, rotel
from support.rules import DAY, Timeline
from taskglass import Backoff, ConfigError, FileLeader, Limit, Supervisor, TaskSpec, current
from taskglass_metrics.catalog import FAMILIES
from taskglass_otel import OtelExporter, OtelMetricsExporter, _instruments
from taskglass_prometheus import DEFAULT_BUCKETS, PrometheusExporter


@contextmanager
def sending_to(endpoint, *, reaches=None):
    """A provider that sends only when it is flushed. At the end, wait until all `reaches` there."""
    sent = []

    class Counting(OTLPMetricExporter):
        def export(self, metrics_data, **options):
            for scope in metrics_data.resource_metrics[0].scope_metrics:
                sent.extend(len(metric.data.data_points) for metric in scope.metrics)
            return super().export(metrics_data, **options)

    exporter = Counting(f"{endpoint}/v1/metrics", timeout=60)
    reader = PeriodicExportingMetricReader(exporter, export_interval_millis=math.inf)
    provider = MeterProvider([reader], shutdown_on_exit=False)
    yield provider
    provider.shutdown()
    if reaches:
        eventually(lambda: len(reaches.points) == sum(sent))


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def provider(receiver):
    with sending_to(receiver.endpoint) as provider:
        yield provider


def supervisor(*subscribers, **options):
    return Supervisor(subscribers=subscribers, log_failures=False, drain_timeout=60, **options)


def in_prometheus(point):
    """The name that Prometheus' default translation gives, for the units that we use."""
    words = re.findall(r"[a-zA-Z0-9:]+", point.name)
    words += [unit for unit in {"": [], "s": ["seconds"]}[point.unit] if unit not in words]
    if point.type == "counter":
        words = [*(word for word in words if word != "total"), "total"]
    return "_".join(words)


async def job(seconds=0):
    await asyncio.sleep(seconds)


async def fail(error=ConnectionError):
    raise error


async def beat():
    current().heartbeat()
    await asyncio.Event().wait()


async def known_workload(sup, name="job"):
    """11 tasks and 10 attempts."""
    twice = TaskSpec.restartable(fail, name=name, max_retries=1, backoff=Backoff.constant(0))
    handles = [sup.add(twice), sup.add(TaskSpec.once(job, name=name, timeout=1), 5)]
    handles += [sup.add(TaskSpec.once(job, name=name)) for _ in range(6)]
    spec = TaskSpec.once(job, name=name)
    handles += [sup.submit(spec, 2, slot=name, policy="drop") for _ in range(3)]
    await asyncio.gather(*handles)


def check_known_workloads(receiver, times, **task):
    def by(label, name):
        values = {point.attributes[label] for point in receiver.latest(name) if point.value}
        return {value: receiver.total(name, **{label: value}, **task) / times for value in values}

    assert by("result", "taskglass.attempts") == {"succeeded": 7, "failed": 2, "timed_out": 1}
    assert by("outcome", "taskglass.tasks_finished") == {"completed": 7, "failed": 2, "rejected": 2}
    assert by("reason", "taskglass.tasks_rejected") == {"slot_busy": 2}
    assert receiver.total("taskglass.retries", **task) == times


@pytest.mark.service
async def test_a_real_collector_gets_the_counts_of_400_names(receiver, tmp_path):
    names = [f"job-{number}" for number in range(400)]
    with (
        rotel(tmp_path, receiver.endpoint) as real,
        sending_to(real.http_endpoint, reaches=receiver) as provider,
    ):
        async with supervisor(OtelMetricsExporter(provider, max_names=400)) as sup:
            await asyncio.gather(*(known_workload(sup, name) for name in names))
    assert not [point for point in receiver.points if "supervisor" not in point.attributes]
    check_known_workloads(receiver, 400)
    check_known_workloads(receiver, 1, task=names[-1])
    assert receiver.total("taskglass.attempt_wait") == 4_000
    timed = receiver.latest("taskglass.attempt_duration")
    assert {point.attributes["task"]: point.value for point in timed} == dict.fromkeys(names, 10)
    assert len(receiver.latest("taskglass.tasks", state="running")) == 400


@pytest.mark.service
async def test_a_real_collector_gets_exact_counts_through_a_tiny_queue(receiver, tmp_path):
    release = threading.Event()

    class Held(OtelMetricsExporter):
        def on_batch(self, events):
            release.wait()
            super().on_batch(events)

    with (
        rotel(tmp_path, receiver.endpoint) as real,
        sending_to(real.http_endpoint, reaches=receiver) as provider,
    ):
        async with supervisor(Held(provider, capacity=2)) as sup:
            for _ in range(50):
                await known_workload(sup)
            release.set()
    check_known_workloads(receiver, 50)
    assert receiver.total("taskglass.subscriber_events_dropped") > 500


async def test_each_name_and_unit_becomes_the_prometheus_one_with_the_same_values(
    receiver, provider, tmp_path
):
    registry = CollectorRegistry()
    exporters = OtelMetricsExporter(provider), PrometheusExporter(registry)
    options = {
        "max_concurrent": 1,
        "leader": FileLeader(tmp_path / "lock"),
        "grace": 0,
        "queue": idle_queue(tmp_path),
    }
    async with supervisor(*exporters, **options) as sup:
        await known_workload(sup)
        hold_everything(sup)
        await_count(sup)
        sup.add(TaskSpec.periodic(job, every=100))
        await asyncio.sleep(1)
        sup.add(beat), sup.add(beat)
        await asyncio.sleep(1)
        eventually(lambda: not any(each.depth for each in sup.stats().subscribers.values()))
        provider.force_flush()
        pushed = list(receiver.points)
        scraped = list(registry.collect())
        sup.request_shutdown()

    page = (ROOT / "docs/opentelemetry.md").read_text()
    table = re.findall(r"^\| `(taskglass\.\w+)` \|(?: `(s)`)? \| `(taskglass_\w+)` \|$", page, re.M)
    assert {(point.name, point.unit, in_prometheus(point)) for point in pushed} == set(table)
    types = {in_prometheus(point): point.type for point in pushed}
    assert types == {family.sample_name: family.type for family in FAMILIES}

    ours = {}
    theirs = {}
    for point in pushed:
        name = in_prometheus(point)
        labels = frozenset(point.attributes.items())
        if point.type != "histogram":
            ours[name, labels, None] = point.value
            continue
        ours[f"{name}_count", labels, None] = point.value
        ours[f"{name}_sum", labels, None] = point.raw.sum
        assert tuple(point.raw.explicit_bounds) == DEFAULT_BUCKETS
        for index, bound in enumerate([*DEFAULT_BUCKETS, math.inf]):
            ours[f"{name}_bucket", labels, bound] = sum(point.raw.bucket_counts[: index + 1])
    for metric in scraped:
        for name, labels, value, *_ in metric.samples:
            # The SDK has no histogram until its first value.
            if metric.type != "histogram" or labels["task"] not in ("beat", "db", "consume"):
                bound = float(labels.pop("le")) if "le" in labels else None
                theirs[name, frozenset(labels.items()), bound] = value
    assert ours.keys() == theirs.keys()
    for key, value in ours.items():
        if not re.search("timestamp|loop_|subscriber", key[0]):  # Those move between two reads.
            assert value == pytest.approx(theirs[key]), key


async def test_the_most_error_types_of_many_names_do_not_overflow_the_sdk(receiver, provider):
    errors = [type(f"Error{number}", (Exception,), {}) for number in range(22)]
    async with supervisor(OtelMetricsExporter(provider, max_names=100)) as sup:
        for number in range(102):
            spec = TaskSpec.once(fail, name=f"job-{number}")
            await asyncio.gather(*(sup.add(spec, error) for error in errors))
    assert len(receiver.latest("taskglass.errors", supervisor="default")) == 101 * 21
    assert receiver.total("taskglass.errors", supervisor="default") == 102 * 22
    assert receiver.total("taskglass.attempt_wait", task="__other__") == 2 * 22


async def test_the_most_limits_and_causes_do_not_overflow_the_sdk(receiver, provider):
    limits = [Limit(f"limit-{number}", rate=1, per=60, trip_after=9) for number in range(110)]
    async with supervisor(OtelMetricsExporter(provider, max_names=100), grace=0) as sup:
        await asyncio.gather(*(sup.add(TaskSpec.once(job, limits=[each])) for each in limits))
        for number in range(102):
            for limit in limits[:22]:
                sup.add(TaskSpec.once(job, name=f"job-{number}", limits=[limit]))
        await asyncio.sleep(1)
        provider.force_flush()
        held = receiver.latest("taskglass.tasks_held", supervisor="default")
        assert (len(held), sum(point.value for point in held)) == (100 * 21, 102 * 22)
        assert len(receiver.latest("taskglass.breakers_open", supervisor="default")) == 101
        sup.request_shutdown()
    assert receiver.total("taskglass.tasks_held") == 0  # No last value lingers.


async def test_supervisors_share_a_provider_and_counts_outlive_a_restart(receiver, provider):
    first, twin, other = (
        supervisor(OtelMetricsExporter(provider), OtelMetricsExporter(provider), name=name)
        for name in ("shop", "shop", "mail")
    )
    for _ in range(2):
        async with first, twin, other:
            for sup in (first, twin, other):
                await sup.add(job)
    for name in ("taskglass.attempts", "taskglass.attempt_duration"):
        assert [receiver.total(name, supervisor=each) for each in ("shop", "mail")] == [4, 2]


async def test_an_exporter_serves_one_supervisor_at_a_time(provider):
    exporter = OtelMetricsExporter(provider)
    async with supervisor(exporter):
        with pytest.raises(ConfigError, match="serves another supervisor"):
            await supervisor(exporter).start()


async def test_a_sampled_attempt_is_an_exemplar(receiver, provider, tracing):
    async with supervisor(OtelExporter(tracing.provider), OtelMetricsExporter(provider)) as sup:
        await sup.add(job)
    (point,) = receiver.latest("taskglass.attempt_duration")
    (exemplar,) = point.raw.exemplars
    assert int.from_bytes(exemplar.span_id) == tracing.one("job").context.span_id


@pytest.mark.service
async def test_the_last_pushes_of_a_deploy_raise_no_alert(receiver, provider, tmp_path):
    def latest():
        found = {(in_prometheus(p), frozenset(p.attributes.items())): p for p in receiver.points}
        return {key: point.value for key, point in found.items() if "timestamp" not in key[0]}

    async def slow_to_stop():
        try:
            await asyncio.Event().wait()
        finally:
            provider.force_flush()
            pushes.append(latest())

    pushes = []
    exporter = OtelMetricsExporter(provider)
    leader = FileLeader(tmp_path / "lock")
    async with supervisor(exporter, leader=leader) as sup:
        sup.add(TaskSpec.worker(slow_to_stop))
        await sup.add(job)
        eventually(lambda: sup.stats().leader)
        provider.force_flush()
        pushes.append(latest())
    running, stopping = pushes
    stopped = latest()

    # The new process starts after the old has ended, and is first heard of three minutes later.
    timeline = Timeline(20)
    old, new = (
        timeline.process(name, start, end, pushed=True)
        for name, start, end in (("old", -DAY, 5), ("new", 7, None))
    )
    for (name, labels), value in running.items():
        last = {4: stopping[name, labels], 5: stopped[name, labels]}
        name = name.removeprefix("taskglass_")
        labels = dict(labels)
        old(name, lambda at, last=last, value=value: last.get(at, value), **labels)
        new(name, value, **labels)
    timeline.fired()
    timeline.expect(panel_query("overview", "Health"), 8, [("{}", 0)])
    timeline.expect(panel_query("runtime", "Supervisors"), 8, [("{}", 1)])
    timeline.check(tmp_path)


async def test_a_supervisor_that_stays_stopped_is_down(receiver, provider, monkeypatch):
    monkeypatch.setattr(_instruments, "HIDE_STOP_FOR", 0.05)
    async with supervisor(OtelMetricsExporter(provider)):
        pass
    eventually(lambda: provider.force_flush() and receiver.total("taskglass.health", status="down"))


async def test_a_hung_receiver_holds_up_no_task_and_no_shutdown():
    with Receiver(hung=True) as hung, sending_to(hung.endpoint) as provider:
        try:
            sup = Supervisor(subscribers=OtelMetricsExporter(provider), drain_timeout=0.2)
            async with sup:
                await sup.add(job)
            await eventually_async(lambda: hung.requests)
            assert (await sup.shutdown()).clean and not hung.points
        finally:
            hung.answer()
        eventually(lambda: hung.total("taskglass.attempts") == 1)


LATE_GLOBAL_PROVIDER = """
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from taskglass import Supervisor
from taskglass_otel import OtelMetricsExporter

with Supervisor(subscribers=OtelMetricsExporter()) as early:
    early.add(int).wait()
    metrics.set_meter_provider(provider := MeterProvider([reader := InMemoryMetricReader()]))
    with Supervisor(subscribers=OtelMetricsExporter(provider)) as late:
        late.add(int).wait()
for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics:
    for metric in scope.metrics:
        if metric.name == "taskglass.attempts":
            print(sum(point.value for point in metric.data.data_points))
"""


@pytest.mark.service
def test_the_global_provider_may_be_set_late():
    command = [sys.executable, "-c", LATE_GLOBAL_PROVIDER]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("2\n", "")


@pytest.mark.parametrize(
    "option",
    [{"meter_provider": "otlp"}, {"max_names": 0}, {"max_names": 10_001}, {"capacity": None}],
)
def test_a_wrong_option(option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        OtelMetricsExporter(**option)


async def test_each_label_set_has_room_in_the_sdk_and_timings_of_its_own(receiver, provider):
    errors = [type(f"Error{number}", (Exception,), {}) for number in range(21)]
    exporter = OtelMetricsExporter(provider, max_names=1, labels=["tenant"], max_label_values=100)
    async with supervisor(exporter) as sup:
        for tenant in [*range(102), None]:
            await asyncio.gather(*(sup.add(fail, e, labels={"tenant": tenant}) for e in errors))
    assert len(receiver.latest("taskglass.errors", task="fail")) == 102 * 21
    timed = receiver.latest("taskglass.attempt_duration")
    expected = dict.fromkeys([*map(str, range(100)), None], 21) | {"__other__": 42}
    assert {point.attributes.get("tenant"): point.value for point in timed} == expected


async def test_a_flood_of_label_values_is_bounded_and_exact_through_a_tiny_queue(
    receiver, provider
):
    exporter = OtelMetricsExporter(provider, labels=["tenant"], capacity=2)
    async with supervisor(exporter) as sup:
        exporter.on_batch(list(failures(1_000)))
        await asyncio.gather(*(sup.add(job, labels={"tenant": n % 100}) for n in range(300)))
    assert len(receiver.latest("taskglass.attempt_wait")) == 51
    assert receiver.total("taskglass.subscriber_events_dropped") > 0
    assert receiver.total("taskglass.attempts", result="succeeded", tenant="7") == 3
    assert receiver.total("taskglass.attempts", tenant="__other__") == 950 + 150
