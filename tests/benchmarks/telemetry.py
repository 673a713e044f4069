"""Jobs with exporters on, against the same telemetry written inline in a plain asyncio task.

The cost is processor time, until every metric is counted, span exported and line written.
"""

import asyncio
import logging
import os
import time
from contextlib import contextmanager

import aiojobs
import structlog
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from taskglass import Supervisor
from taskglass_otel import OtelExporter
from taskglass_prometheus import PrometheusExporter
from taskglass_structlog import StructlogExporter

ROOM = 1_000_000  # For the SDK's span queue, on both sides. Our own queues keep their default.


class Sinks(SpanExporter):
    """Where both sides send their telemetry. It counts, so that each is seen to do its work."""

    def __init__(self):
        self.spans = self.lines = 0
        self.registry = CollectorRegistry()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(BatchSpanProcessor(self, max_queue_size=ROOM))
        processors = [
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.JSONRenderer(),
        ]
        level = structlog.make_filtering_bound_logger(logging.INFO)
        self.log = structlog.wrap_logger(self, processors, wrapper_class=level).bind()

    def export(self, spans):
        self.spans += len(spans)
        return SpanExportResult.SUCCESS

    def info(self, line):
        self.lines += 1

    warning = error = info

    def total(self, metric):
        families = self.registry.collect()
        return sum(s.value for family in families for s in family.samples if s.name == metric)

    def exporters(self, *, everything, **options):
        exporters = [PrometheusExporter(self.registry, **options)]
        if everything:
            exporters += [
                OtelExporter(self.provider, **options),
                StructlogExporter(self.log, **options),
            ]
        return exporters

    def check(self, work, metric, *, everything):
        self.provider.shutdown()
        assert self.total(metric) == work.size
        assert self.spans == (work.size if everything else 0)
        # At the default level a failed job has two lines, its attempt's and its outcome's.
        assert self.lines // work.size == (2 if everything and work.fails else 0), self.lines


async def ours(work, everything):
    sinks = Sinks()
    exporters = sinks.exporters(everything=everything)
    sup = Supervisor(subscribers=exporters, log_failures=False, drain_timeout=600)
    await sup.start()
    with work.timed():
        for _ in range(work.size):
            sup.add(work.body)
        await sup.join()
        report = await sup.shutdown()
        sinks.provider.force_flush()
    assert report.events_dropped == 0
    sinks.check(work, "taskglass_attempt_duration_seconds_count", everything=everything)


async def inline(work, everything, same_detail=False):
    """With `same_detail`, its spans and log context carry what ours do; otherwise nothing."""
    sinks = Sinks()
    registry = sinks.registry
    tracer = sinks.provider.get_tracer("inline")
    log = sinks.log
    running = Gauge("running", "", ["task"], registry=registry)
    finished = Counter("finished", "", ["task", "outcome"], registry=registry)
    duration = Histogram("duration", "", ["task"], registry=registry)

    async def measured(body):
        running.labels("job").inc()
        began = time.monotonic()
        outcome = "completed"
        try:
            await body()
        except ValueError:
            outcome = "failed"
        finally:
            running.labels("job").dec()
            finished.labels("job", outcome).inc()
            duration.labels("job").observe(time.monotonic() - began)

    async def traced():
        with tracer.start_as_current_span("job") as span:
            if same_detail:
                _describe(span, f"job-{work.calls}")
            try:
                await work.body()
            except ValueError:
                trace_id = f"{span.get_span_context().trace_id:032x}"
                log.error("attempt_failed", task="job", trace_id=trace_id, exc_info=True)
                log.error("task_finished", task="job", trace_id=trace_id, outcome="failed")
                raise

    with work.timed():
        async with asyncio.TaskGroup() as group:
            for _ in range(work.size):
                group.create_task(measured(traced if everything else work.body))
        sinks.provider.force_flush()
    sinks.check(work, "duration_count", everything=everything)


def _describe(span, task_id):
    ids = span.get_span_context()
    structlog.contextvars.bind_contextvars(
        task="job",
        task_id=task_id,
        attempt=1,
        trace_id=f"{ids.trace_id:032x}",
        span_id=f"{ids.span_id:016x}",
    )
    span.set_attributes(
        {
            "supervisor": "default",
            "id": task_id,
            "mode": "once",
            "attempt": 1,
            "waited": 0.0,
            "result": "done",
        }
    )


@contextmanager
def _standard_log(work):
    """Send the standard log to the null device, and check that each failure reached it."""
    records = []
    with open(os.devnull, "w") as null:
        handler = logging.StreamHandler(null)
        handler.addFilter(lambda record: records.append(record.levelno) or True)
        logging.root.addHandler(handler)
        try:
            yield
        finally:
            logging.root.removeHandler(handler)
    assert records.count(logging.ERROR) == work.size, len(records)


async def our_logged_failures(work):
    sup = Supervisor(drain_timeout=600)
    await sup.start()
    with _standard_log(work), work.timed():
        for _ in range(work.size):
            sup.add(work.body)
        await sup.join()
        await sup.shutdown()


async def aiojobs_logged_failures(work):
    scheduler = aiojobs.Scheduler(limit=None)
    with _standard_log(work), work.timed():
        for _ in range(work.size):
            await scheduler.spawn(work.body())
        while len(scheduler):
            await asyncio.sleep(0)
        await scheduler.close()
