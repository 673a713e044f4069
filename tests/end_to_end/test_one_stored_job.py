"""One stored job, from a request through a retry in another process, in all the telemetry."""

import sys

import pytest

from support import eventually
from support.command import taskglass, write_jobs
from support.otlp import Receiver, rotel, sends_logs
from support.prometheus import fetch, total
from support.queues import sql
from taskglass_history import History

pytestmark = [pytest.mark.service, sends_logs]

ARGUMENT = "ada-lovelace"
JOBS = """
import os
from opentelemetry import baggage

async def welcome(user: str):
    log.info("welcoming", plan=baggage.get_baggage("plan"))
    if "FAILS" in os.environ:
        raise ConnectionError("the mail server is down")
    return user

queue = JobQueue(os.environ["QUEUE"])
spec = queue.register(TaskSpec.restartable(welcome, name="welcome", backoff=Backoff.constant(3600)))
"""
REQUEST = """
import sys, structlog
from opentelemetry import baggage, context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from jobs import queue, spec

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
context.attach(baggage.set_baggage("plan", "gold"))
structlog.contextvars.bind_contextvars(request_id="r-7")
with provider.get_tracer("web").start_as_current_span("POST /users") as span:
    span.set_attribute("job", queue.enqueue_blocking(spec, sys.argv[1]))
"""


def test_one_id_leads_from_the_request_to_spans_logs_history_and_metrics(location, tmp_path):
    write_jobs(tmp_path, JOBS)
    history = tmp_path / "history.db"
    with Receiver() as receiver, rotel(tmp_path, receiver.endpoint) as collector:
        env = {
            "QUEUE": location,
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_endpoint,
            "OTEL_METRICS_EXPORTER": "otlp",
            "OTEL_LOGS_EXPORTER": "otlp",
            "TASKGLASS_HISTORY": history,
            "TASKGLASS_LOG_LEVEL": "debug",
        }
        with taskglass("-c", REQUEST, ARGUMENT, program=sys.executable, cwd=tmp_path, **env) as web:
            assert (web.wait(30), web.err) == (0, "")

        def run_until(last_event, name, **more):
            """Returns the process's log records, and all that it printed and served."""
            with taskglass("run", "jobs:queue", "--name", name, cwd=tmp_path, **env, **more) as run:
                run.await_output(last_event)
                served = fetch(f"{run.url}/metrics") + fetch(f"{run.url}/status.json")
                assert total(fetch(f"{run.url}/metrics"), "taskglass_queue_reachable") == 1
                assert run.stop() == 0
                return run.records(), run.out + run.err + served

        first_records, first_text = run_until("task_released", "first", FAILS=1)
        sql(location, "UPDATE taskglass_jobs SET due = due - 3600")
        second_records, second_text = run_until("task_finished", "second")
        eventually(lambda: len(receiver.named("welcome")) == 2)
        eventually(lambda: any(each.body == "task_finished" for each in receiver.logs))
        eventually(lambda: receiver.total("taskglass.tasks_finished", supervisor="second"))
        eventually(lambda: receiver.total("taskglass.attempts", supervisor="first"))

    (request,) = receiver.named("POST /users")
    job_id = request.attributes["job"]
    spans = [span for span in receiver.spans if span.attributes.get("taskglass.task.id") == job_id]
    assert [(span.attributes["taskglass.attempt.number"], span.failed) for span in spans] == [
        (1, True),
        (2, False),
    ]
    assert len({span.resource["service.instance.id"] for span in spans}) == 2
    for span in spans:
        assert span.linked_ids == [request.span_id]
        assert span.attributes["taskglass.queue"] == "default"
    traces = [span.trace_id for span in spans]

    records = [each for each in first_records + second_records if each.get("task_id") == job_id]
    own = [each for each in records if each["event"] == "welcoming"]
    assert [(each["trace_id"], each["plan"], each["request_id"]) for each in own] == [
        (trace, "gold", "r-7") for trace in traces
    ]
    story = [each["event"] for each in records if each["event"].startswith("task_")]
    assert story == ["task_added", "task_released", "task_added", "task_finished"]
    sent = [each for each in receiver.logs if each.body == "welcoming"]
    assert [(log.attributes["task_id"], log.raw.trace_id.hex()) for log in sent] == [
        (job_id, trace) for trace in traces
    ]

    rows = History(history).query(task_id=job_id)[::-1]
    assert [(row.result, row.trace_id) for row in rows] == [
        ("failed", traces[0]),
        ("succeeded", traces[1]),
        ("completed", traces[1]),
    ]

    assert receiver.total("taskglass.attempts", supervisor="first", result="failed") == 1
    assert receiver.total("taskglass.attempts", task="welcome") == 2
    assert receiver.total("taskglass.tasks_finished", outcome="completed") == 1
    assert receiver.total("taskglass.tasks_finished", task="welcome") == 1
    timed = [point for point in receiver.points if point.name == "taskglass.attempt_duration"]
    assert {each.trace_id.hex() for point in timed for each in point.raw.exemplars} == set(traces)

    written = b"".join(path.read_bytes() for path in tmp_path.glob("history.db*"))
    everything = b"".join(receiver.bodies) + written + (first_text + second_text).encode()
    assert ARGUMENT.encode() not in everything
