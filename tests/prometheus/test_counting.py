"""What the counters, histograms and gauges say. Counts must agree in both modes."""

import asyncio
import re
import threading
from functools import partial
from wsgiref.util import setup_testing_defaults

import pytest

from support import ROOT, eventually_async
from support.holds import await_count, hold_everything, idle_queue, slow_job
from support.prometheus import promtool, samples, total
from taskglass import (
    Backoff,
    FatalError,
    FileLeader,
    Limit,
    Subscriber,
    Supervisor,
    TaskSpec,
    Trace,
    current,
)
from taskglass.testing import wall_clock
from taskglass_metrics.catalog import FAMILIES
from taskglass_prometheus import DEFAULT_BUCKETS, PrometheusExporter, _multiprocess

quiet = partial(Supervisor, log_failures=False)


@pytest.fixture(params=["one process", "multiprocess"])
def make(request, registry, monkeypatch, tmp_path):
    if request.param == "multiprocess":
        monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    yield partial(PrometheusExporter, registry)
    _multiprocess._close_all_files()


def scrape(exporter, accept="text/plain"):
    environ = {"HTTP_ACCEPT": accept}
    setup_testing_defaults(environ)
    return b"".join(exporter.metrics_app(environ, lambda *_: None)).decode()


def by(label, text, name, **labels):
    return {s.labels[label]: s.value for s in samples(text, name, **labels) if s.value}


async def job(seconds=0):
    await asyncio.sleep(seconds)


async def fail(error=ConnectionError):
    raise error


async def forever():
    await asyncio.Event().wait()


async def mixed_workload(sup):
    for _ in range(20):
        await sup.add(job)
    await sup.add(TaskSpec.restartable(fail, name="job", max_retries=2))
    await sup.add(TaskSpec.once(fail, name="job"), FatalError("no"))
    await sup.add(TaskSpec.once(job, timeout=1), 5)
    owner = sup.submit(job, 5, slot="s")
    for _ in range(4):
        sup.submit(job, slot="s", policy="drop")
    await asyncio.sleep(1)
    owner.cancel()
    await owner
    late = sup.add(TaskSpec.periodic(job, name="late", every=1), 3.5)
    await asyncio.sleep(4)
    late.cancel()


def assert_mixed_counts(text):
    assert by("outcome", text, "taskglass_tasks_finished_total", task="job") == {
        "completed": 20,
        "failed": 2,
        "fatal": 1,
        "canceled": 1,
        "rejected": 4,
    }
    assert by("result", text, "taskglass_attempts_total", task="job") == {
        "succeeded": 20,
        "failed": 4,
        "timed_out": 1,
        "canceled": 1,
    }
    assert by("reason", text, "taskglass_tasks_rejected_total") == {"slot_busy": 4}
    assert by("task", text, "taskglass_retries_total") == {"job": 2}
    assert by("task", text, "taskglass_runs_missed_total") == {"late": 2}


async def test_a_known_workload_is_counted_exactly(make):
    exporter = make()
    async with quiet(subscribers=exporter) as sup:
        await mixed_workload(sup)
    text = scrape(exporter)
    assert_mixed_counts(text)
    assert by("error_type", text, "taskglass_errors_total") == {
        "ConnectionError": 3,
        "FatalError": 1,
        "AttemptTimeout": 1,
    }


async def test_counts_stay_exact_when_nearly_every_event_is_dropped(registry):
    class Stalled(PrometheusExporter):
        released = threading.Event()

        def on_batch(self, events):
            self.released.wait()
            super().on_batch(events)

    exporter = Stalled(registry, capacity=2)
    async with quiet(subscribers=exporter) as sup:
        await mixed_workload(sup)
        queue = sup.stats().subscribers["prometheus"]
        reported = total(scrape(exporter), "taskglass_subscriber_events_dropped_total")
        exporter.released.set()
    assert reported == queue.dropped == queue.offered - 2
    assert_mixed_counts(scrape(exporter))


@pytest.mark.real_time
@pytest.mark.parametrize(("options", "count"), [({}, 100_000), ({"capacity": 4}, 10_000)])
async def test_a_burst_is_counted_exactly(make, options, count):
    async def nothing():
        pass

    exporter = make(**options)
    async with Supervisor(subscribers=exporter) as sup:
        for _ in range(count):
            sup.add(nothing)
        await sup.join()
    text = scrape(exporter)
    assert by("outcome", text, "taskglass_tasks_finished_total") == {"completed": count}
    assert by("result", text, "taskglass_attempts_total") == {"succeeded": count}
    assert not options or total(text, "taskglass_subscriber_events_dropped_total")


async def test_histograms_hold_duration_and_wait(make):
    exporter = make(buckets=[1, 5])
    async with Supervisor(subscribers=exporter, max_concurrent=1) as sup:
        for seconds in (0.5, 3, 7):
            sup.add(job, seconds)
        await sup.join()
    text = scrape(exporter)
    for name, buckets, seconds in (
        ("duration", {"1.0": 1, "5.0": 2, "+Inf": 3}, 10.5),
        ("wait", {"1.0": 2, "5.0": 3, "+Inf": 3}, 4),
    ):
        assert by("le", text, f"taskglass_attempt_{name}_seconds_bucket") == buckets
        assert total(text, f"taskglass_attempt_{name}_seconds_count") == 3
        assert total(text, f"taskglass_attempt_{name}_seconds_sum") == pytest.approx(seconds, 0.01)
    assert (DEFAULT_BUCKETS[0], DEFAULT_BUCKETS[-1]) == (0.001, 3600)


async def test_only_sampled_traces_become_exemplars(registry):
    class Tracer(Subscriber):
        starts_trace = True

        def on_attempt(self, attempt):
            attempt.trace = Trace("a" * 32, "b" * 16, attempt.name == "sampled")

    exporter = PrometheusExporter(registry, buckets=[1, 5])
    async with Supervisor(subscribers=[exporter, Tracer()]) as sup:
        for name in ("sampled", "unsampled"):
            await sup.add(TaskSpec.once(job, name=name), 2)
    text = scrape(exporter, "application/openmetrics-text; version=1.0.0")
    found = re.findall(r'attempt_(\w+)_seconds_bucket{le="(.*?)".*task="(\w+)".* # {(.*)}', text)
    ids = f'span_id="{"b" * 16}",trace_id="{"a" * 32}"'
    assert found == [("duration", "5.0", "sampled", ids), ("wait", "1.0", "sampled", ids)]


async def test_a_name_has_its_series_at_zero_before_anything_ends(make):
    exporter = make()
    async with Supervisor(subscribers=exporter) as sup:
        sup.add(TaskSpec.worker(forever))
        text = scrape(exporter)
    for name, count in (("tasks_finished", 6), ("attempts", 5), ("tasks_rejected", 5)):
        found = samples(text, f"taskglass_{name}_total", task="forever")
        assert [sample.value for sample in found] == [0] * count


async def test_gauges_report_the_worst_task_and_go_when_they_no_longer_apply(make):
    async def beat():
        current().heartbeat()
        await forever()

    def age(name, task):
        value = total(scrape(exporter), f"taskglass_{name}_timestamp_seconds", task=task)
        return value and round(wall_clock().timestamp() - value)

    exporter = make()
    async with quiet(subscribers=exporter, max_concurrent=3, grace=1) as sup:
        tick = sup.add(TaskSpec.periodic(job, name="tick", every=100))
        crash = sup.add(TaskSpec.worker(fail, backoff=Backoff.constant(3)))
        sup.add(TaskSpec.worker(fail, name="dead"), FatalError("no"))
        for _ in range(5):
            sup.add(beat)
            await asyncio.sleep(2)
        text = scrape(exporter)
        assert by("state", text, "taskglass_tasks", task="beat") == {"running": 3, "ready": 2}
        assert by("task", text, "taskglass_failure_streak") == {"fail": 4}
        assert by("task", text, "taskglass_tasks_failing") == {"fail": 1}
        assert by("task", text, "taskglass_tasks_dead") == {"dead": 1}
        assert by("task", text, "taskglass_long_lived") == {"tick": 1, "fail": 1, "dead": 1}
        assert by("status", text, "taskglass_health") == {"degraded": 1}
        assert total(text, "taskglass_concurrency_limit") == 3
        assert total(text, "taskglass_leader") is None
        assert age("oldest_attempt_start", "beat") == age("last_heartbeat", "beat") == 10
        assert (age("oldest_waiting", "beat"), age("last_success", "tick")) == (4, 10)
        assert -202 <= age("success_deadline", "tick") <= -200

        tick.pause()
        crash.pause()
        await asyncio.sleep(1)
        assert age("success_deadline", "tick") is None
        assert not by("task", scrape(exporter), "taskglass_failure_streak")
        sup.request_shutdown()
    text = scrape(exporter)
    assert by("status", text, "taskglass_health") == {"down": 1}
    assert total(text, "taskglass_tasks") == 0


async def test_a_worker_that_has_recovered_has_no_streak_to_alert_on(make):
    async def recovers():
        await (fail() if current().attempt <= 5 else forever())

    exporter = make()
    async with quiet(subscribers=exporter) as sup:
        sup.add(TaskSpec.worker(recovers))
        await asyncio.sleep(120)
        assert total(scrape(exporter), "taskglass_failure_streak") == 0


async def test_names_past_the_cap_share_a_label_but_never_crowd_out_a_long_lived_task(make):
    exporter = make(max_names=3)
    async with quiet(subscribers=exporter, grace=0) as sup:
        for number in range(1_500):
            sup.add(TaskSpec.once(job, name=f"job-{number}"))
            sup.add(TaskSpec.once(job, name=f"job-{number}"), delay=60)
        sup.add(TaskSpec.worker(forever))
        await asyncio.sleep(1)
        tasks = by("task", scrape(exporter), "taskglass_tasks")
    assert tasks == {"job-0": 1, "job-1": 1, "job-2": 1, "forever": 1, "__other__": 1_497}
    completed = by("task", scrape(exporter), "taskglass_tasks_finished_total", outcome="completed")
    assert completed == {"job-0": 1, "job-1": 1, "job-2": 1, "__other__": 1_497}


async def scrape_when(exporter, condition):
    """In multiprocess mode, gauges are written every second."""
    return await eventually_async(lambda: condition(text := scrape(exporter)) and text)


@pytest.mark.real_time
async def test_held_tasks_breakers_needs_and_slow_attempts(make):
    exporter = make()
    async with quiet(subscribers=exporter, grace=0) as sup:
        hold_everything(sup)
        await slow_job(sup, 0.4)
        slow = "taskglass_attempts_slow_total"
        stats = sup.stats()
        text = await scrape_when(
            exporter, lambda text: total(text, "taskglass_breakers_open") and total(text, slow)
        )
        sup.request_shutdown()
    assert by("held_by", text, "taskglass_tasks_held") == {"breaker:partner": 2, "need:db": 1}
    assert by("task", text, "taskglass_tasks_held") == {"deliver": 2, "consume": 1}
    assert by("limit", text, "taskglass_breakers_open") == {"partner": 1}
    assert by("task", text, "taskglass_needs_unready") == {"db": 1}
    assert by("task", text, slow) == {"report": 1}
    since = {
        "taskglass_breaker_open_since_timestamp_seconds": stats.limits["partner"].open_since,
        "taskglass_need_unready_since_timestamp_seconds": stats.needs["db"].unready_since,
    }
    assert {name: total(text, name) for name in since} == pytest.approx(since, abs=0.01)
    assert "acme" not in text
    stopped = scrape(exporter)
    assert [total(stopped, name) for name in since] == [None, None]
    for name in "tasks_held", "breakers_open", "needs_unready":
        assert not total(stopped, f"taskglass_{name}")


async def test_a_breaker_that_closes_and_a_need_that_gets_ready_go_back_to_zero(registry):
    async def db():
        await asyncio.sleep(10)
        current().ready()
        await forever()

    def gauges():
        names = ["tasks_held", "breakers_open", "needs_unready"]
        names += ["breaker_open_since_timestamp_seconds", "need_unready_since_timestamp_seconds"]
        return [total(scrape(exporter), f"taskglass_{name}") for name in names]

    partner = Limit("partner", trip_after=1, cool_off=10)
    exporter = PrometheusExporter(registry)
    async with quiet(subscribers=exporter, grace=0) as sup:
        await sup.add(TaskSpec.once(fail, limits=[partner]))
        sup.add(TaskSpec.once(job, limits=[partner], needs=[TaskSpec.worker(db)]))
        await asyncio.sleep(1)
        assert gauges()[:3] == [1, 1, 1]
        await asyncio.sleep(20)
        assert gauges() == [0, 0, 0, None, None]


async def test_a_need_on_standby_is_not_expected_to_be_ready(registry, tmp_path):
    db = TaskSpec.worker(forever, singleton=True)
    async with quiet(leader=FileLeader(tmp_path / "lock")) as first:
        await eventually_async(lambda: first.stats().leader)
        exporter = PrometheusExporter(registry)
        leader = FileLeader(tmp_path / "lock")
        async with quiet(subscribers=exporter, leader=leader, grace=0) as sup:
            sup.add(TaskSpec.worker(forever, name="user", needs=[db], singleton=True))
            await asyncio.sleep(1)
            assert total(scrape(exporter), "taskglass_needs_unready") == 0


async def test_error_types_are_capped(make):
    exporter = make()
    async with quiet(subscribers=exporter) as sup:
        for number in range(30):
            await sup.add(fail, type(f"Error{number}", (Exception,), {}))
    errors = by("error_type", scrape(exporter), "taskglass_errors_total")
    assert (len(errors), errors["__other__"]) == (21, 10)


@pytest.mark.real_time
async def test_a_blocked_loop_is_charged_to_its_task(make):
    async def block():
        threading.Event().wait(0.6)

    exporter = make()
    async with quiet(subscribers=exporter, loop_block_threshold=0.2) as sup:
        await sup.add(block)
        name = "taskglass_loop_blocked_seconds_total"
        assert await eventually_async(lambda: total(scrape(exporter), name, task="block")) > 0.2


@pytest.mark.service
async def test_odd_names_stay_text_and_nothing_private_is_published(make):
    async def leaky(argument):
        local = "secret-local"
        raise ValueError(argument + local)

    names = ['a"} 1\ntaskglass_forged{b="', "back\\slash", "\ud800", "ünï", "__none__"]
    exporter = make()
    async with quiet(subscribers=exporter) as sup:
        for name in names:
            await sup.submit(TaskSpec.once(leaky, name=name), "secret-argument", slot="secret-slot")
    text = scrape(exporter)
    assert promtool("check", "metrics", stdin=text) == ""
    assert list(by("task", text, "taskglass_errors_total").values()) == [1] * len(names)
    assert "secret" not in text and not samples(text, "taskglass_forged")
    series = [line.rpartition(" ")[0] for line in text.splitlines() if not line.startswith("#")]
    assert len(series) == len(set(series))


async def test_the_table_in_the_docs_is_what_is_published(registry, tmp_path):
    page = (ROOT / "docs" / "prometheus.md").read_text()
    row = re.compile(r"^\| `(\w+)` \| (counter|gauge|histogram) \|(.*?)\| (\w+) \|", re.M)
    documented = {
        f"taskglass_{name}": (kind, set(re.findall(r"`(\w+)`", labels)), merge)
        for name, kind, labels, merge in row.findall(page)
    }

    async def beat():
        current().heartbeat()
        await forever()

    options = {
        "max_concurrent": 1,
        "leader": FileLeader(tmp_path / "lock"),
        "grace": 0,
        "queue": idle_queue(tmp_path),
    }
    async with quiet(subscribers=PrometheusExporter(registry), **options) as sup:
        await sup.add(fail)
        hold_everything(sup)
        await_count(sup)
        sup.add(TaskSpec.periodic(job, every=100))
        await asyncio.sleep(1)
        sup.add(beat), sup.add(beat)
        await asyncio.sleep(1)
        running = list(registry.collect())
        sup.request_shutdown()
    labels = {m.name: set(m.samples[0].labels) for m in [*running, *registry.collect()]}
    assert documented == {
        f.sample_name: (f.type, labels[f.name] - {"supervisor", "le"}, f.merge) for f in FAMILIES
    }
