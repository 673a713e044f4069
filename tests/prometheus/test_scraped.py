"""A real Prometheus scrapes the exporter."""

import asyncio
import io
import json

import pytest
import structlog
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry

from support import eventually
from support.prometheus import Prometheus, fetch, promtool
from taskglass import Backoff, FatalError, Supervisor, TaskSpec, current
from taskglass_otel import OtelExporter
from taskglass_prometheus import PrometheusExporter
from taskglass_structlog import StructlogExporter

pytestmark = pytest.mark.service


async def send(failures):
    if current().attempt <= failures:
        raise ConnectionError


async def hang():
    await asyncio.Event().wait()


async def refuse():
    raise FatalError("bad address")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    exporter = PrometheusExporter(CollectorRegistry(), port=0)
    provider = TracerProvider(shutdown_on_exit=False)
    spans = InMemorySpanExporter()
    log = io.StringIO()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    logger = structlog.wrap_logger(
        structlog.PrintLogger(log), [structlog.processors.JSONRenderer()]
    )
    subscribers = [exporter, OtelExporter(provider), StructlogExporter(logger)]
    with (
        Supervisor(subscribers=subscribers) as sup,
        Prometheus(tmp_path_factory.mktemp("scraped"), exporter.url) as prometheus,
    ):
        spec = TaskSpec.restartable(send, max_retries=2, backoff=Backoff.constant(0))
        for failures in [0] * 100 + [1] * 10 + [9] * 3:
            sup.add(spec, failures)
        sup.add(TaskSpec.once(hang, timeout=0.05))
        sup.add(refuse)
        sup.add(TaskSpec.worker(hang, name="consumer"))
        sup.join_blocking(30)
        eventually(lambda: not any(each.depth for each in sup.stats().subscribers.values()))
        prometheus.wait_for_scrape()
        yield prometheus, exporter, spans, log


@pytest.mark.parametrize(
    ("label", "metric", "expected"),
    [
        ("outcome", "tasks_finished_total", {"completed": 110, "failed": 4, "fatal": 1}),
        ("result", "attempts_total", {"succeeded": 110, "failed": 20, "timed_out": 1}),
        ("error_type", 'errors_total{task="send"}', {"ConnectionError": 19}),
        ("task", "retries_total", {"send": 16}),
        ("task", "attempt_duration_seconds_count", {"send": 129, "hang": 1, "refuse": 1}),
        ("task", 'attempt_wait_seconds_bucket{le="+Inf"}', {"send": 129, "hang": 1, "refuse": 1}),
        ("task", 'tasks{state="running"}', {"consumer": 1}),
        ("status", "health", {"ok": 1}),
    ],
)
def test_promql_returns_the_exact_counts(world, label, metric, expected):
    assert world[0].by(label, f"sum by ({label}) (taskglass_{metric}) > 0") == expected


def test_promtool_finds_nothing_wrong(world):
    text = fetch(world[1].url)
    assert "taskglass_attempts_total" in text
    assert promtool("check", "metrics", stdin=text) == ""


def test_one_trace_id_leads_from_an_exemplar_to_the_span_and_the_log_line(world):
    prometheus, _, spans, log = world
    (exemplar,) = prometheus.exemplars('taskglass_attempt_duration_seconds_bucket{task="refuse"}')
    trace_id = exemplar["labels"]["trace_id"]
    (span,) = (s for s in spans.get_finished_spans() if f"{s.context.trace_id:032x}" == trace_id)
    assert (span.name, f"{span.context.span_id:016x}") == ("refuse", exemplar["labels"]["span_id"])
    records = map(json.loads, log.getvalue().splitlines())
    assert {record["task"] for record in records if record.get("trace_id") == trace_id} == {
        "refuse"
    }
