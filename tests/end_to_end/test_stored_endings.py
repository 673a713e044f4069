"""Each way in which a stored job leaves a process, as every exporter shows it."""

import asyncio
import logging
import threading
from contextlib import closing

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry, generate_latest
from structlog.testing import capture_logs

from support import eventually_async
from support.prometheus import total
from support.queues import sql
from taskglass import Backoff, JobQueue, Supervisor, TaskSpec, current
from taskglass_history import History, HistoryExporter
from taskglass_otel import OtelExporter
from taskglass_prometheus import PrometheusExporter
from taskglass_structlog import StructlogExporter


async def work(failures: int = 0, seconds: int = 0):
    await asyncio.sleep(seconds)
    if current().attempt <= failures:
        raise ConnectionError("refused")


WORK = TaskSpec.restartable(work, name="work", max_retries=1, backoff=Backoff.constant(5))


class Telemetry:
    def __init__(self, folder):
        self.location = str(folder / "jobs.db")
        self.queue = JobQueue(self.location)
        self.queue.register(WORK)
        self.registry = CollectorRegistry()
        self.history = History(folder / "history.db")
        self._spans = InMemorySpanExporter()
        self._provider = TracerProvider(shutdown_on_exit=False)
        self._provider.add_span_processor(SimpleSpanProcessor(self._spans))

    def supervisor(self, *others):
        subscribers = [
            PrometheusExporter(self.registry),
            OtelExporter(self._provider),
            HistoryExporter(self.history.path),
            *others,
        ]
        return Supervisor(queue=self.queue, subscribers=subscribers, grace=1)

    def total(self, name, **labels):
        return total(generate_latest(self.registry).decode(), f"taskglass_{name}", **labels)

    def spans(self, name):
        return [span for span in self._spans.get_finished_spans() if span.name == name]


@pytest.fixture
def seen(tmp_path):
    telemetry = Telemetry(tmp_path)
    with closing(telemetry.queue):
        yield telemetry


def levels(records, event):
    return [record["log_level"] for record in records if record["event"] == event]


async def test_each_job_is_counted_and_logged_once(seen, caplog):
    async with seen.supervisor():
        for failures in range(3):
            await seen.queue.wait(await seen.queue.enqueue(WORK, failures))
    assert seen.total("tasks_finished_total", outcome="completed") == 2
    assert seen.total("tasks_finished_total") == 3
    assert seen.total("attempts_total") == 5
    assert [record.levelname for record in caplog.records] == ["WARNING", "WARNING", "ERROR"]
    assert not seen.spans("taskglass.task_released")


async def test_a_success_that_is_not_saved_finishes_nothing(seen):
    async def lose_the_claim():
        if current().attempt == 1:
            sql(seen.location, "UPDATE taskglass_jobs SET state = 'ready', owner = NULL")

    spec = seen.queue.register(TaskSpec.restartable(lose_the_claim, name="twice"))
    async with seen.supervisor():
        await seen.queue.wait(await seen.queue.enqueue(spec))
    assert seen.total("attempts_total", result="succeeded") == 2
    assert seen.total("tasks_finished_total") == 1


async def test_the_counts_are_exact_when_events_are_dropped(seen):
    release = threading.Event()

    class Held(PrometheusExporter):
        def on_batch(self, events):
            release.wait()
            super().on_batch(events)

    exporter = Held(seen.registry, capacity=2)
    async with Supervisor(queue=seen.queue, subscribers=exporter, log_failures=False) as sup:
        for job_id in await seen.queue.enqueue_many(WORK, [(0,), (1,), (2,)] * 10):
            await seen.queue.wait(job_id)
        await sup.add(WORK, 1)
        release.set()
    assert seen.total("subscriber_events_dropped_total") > 50
    assert seen.total("tasks_finished_total", outcome="completed") == 21
    assert seen.total("tasks_finished_total") == 31


@pytest.mark.parametrize("with_structlog", [False, True])
@pytest.mark.parametrize(
    "damage", ["state = 'suspect', crashes = 3, attempts = 3", """args = '["ada-lovelace"]'"""]
)
async def test_a_failure_without_an_attempt_is_seen(seen, caplog, damage, with_structlog):
    job_id = await seen.queue.enqueue(WORK, 0)
    sql(seen.location, f"UPDATE taskglass_jobs SET {damage}")
    with capture_logs() as records:
        async with seen.supervisor(*[StructlogExporter()] * with_structlog):
            job = await seen.queue.wait(job_id)
    if with_structlog:
        assert levels(records, "task_finished") == ["error"]
    else:
        (record,) = caplog.records
        assert record.levelno == logging.ERROR
        assert f"Task work ({job_id}) has failed for good: {job.error.type}" in record.getMessage()
    assert seen.total("tasks_finished_total", outcome="failed") == 1
    assert seen.total("attempts_total") == 0
    (span,) = seen.spans("taskglass.task_failed")
    assert span.attributes["error.type"] == job.error.type
    (row,) = seen.history.query(task_id=job_id)
    assert (row.result, row.error_type) == ("failed", job.error.type)
    assert "lovelace" not in f"{records} {caplog.text} {span.to_json()} {tuple(row)} {job.error}"


async def test_a_shutdown_releases_a_stored_job_and_leaves_another_undone(seen):
    job_id = await seen.queue.enqueue(WORK, 0, 3_600)
    with capture_logs() as records:
        async with seen.supervisor(StructlogExporter()) as sup:
            undone = sup.add(TaskSpec.once(work, name="in_memory"), delay=3_600)
            await asyncio.sleep(5)
            sup.request_shutdown()
    assert levels(records, "task_released") == ["info"]
    assert levels(records, "task_finished") == ["warning"]
    assert seen.total("tasks_finished_total", task="work") == 0
    (released,) = seen.spans("taskglass.task_released")
    assert released.attributes["taskglass.task.id"] == job_id
    (canceled,) = seen.spans("taskglass.task_canceled")
    assert canceled.attributes["taskglass.detail"] == "undone"
    assert [row.result for row in seen.history.query(task_id=job_id)] == ["aborted"]
    assert seen.history.query(task_id=undone.id)[0].detail == "undone"


async def test_the_missed_ticks_of_a_stored_schedule_are_seen(seen, caplog):
    async with seen.supervisor():
        await seen.queue.schedule("often", WORK, 0, 35, every=10)
        await asyncio.sleep(38)
        await seen.queue.unschedule("often")
    assert seen.total("runs_missed_total", task="work") == 2
    spans = seen.spans("taskglass.runs_missed")
    assert [span.attributes["taskglass.count"] for span in spans] == [1, 1]
    assert [row.count for row in seen.history.query(name="work", result="missed")] == [1, 1]
    assert caplog.text.count("Task work missed 1 tick(s)") == 2


@pytest.mark.real_time
@pytest.mark.parametrize("with_structlog", [False, True])
async def test_a_database_that_is_lost_and_back_is_seen(tmp_path, caplog, with_structlog):
    seen = Telemetry(tmp_path)
    (tmp_path / "jobs.db").mkdir()
    with closing(seen.queue), capture_logs() as records:
        async with seen.supervisor(*[StructlogExporter()] * with_structlog):
            await eventually_async(lambda: seen.total("queue_reachable") == 0)
            assert seen.total("stored_jobs") is None
            (tmp_path / "jobs.db").rmdir()
            await eventually_async(lambda: seen.total("stored_consumers") == 1)
    logged = levels(records, "queue_notice") + [each.levelname.lower() for each in caplog.records]
    assert logged == ["error", "warning"]
    assert [span.status.is_ok for span in seen.spans("taskglass.queue_notice")] == [False, True]
