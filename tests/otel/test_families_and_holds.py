"""Spans for children, slow attempts, breakers, needs and operators' actions."""

import asyncio

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode

from support import eventually
from support.bodies import boom, forever, ok
from support.holds import slow_job
from support.otlp import Receiver, rotel
from taskglass import Backoff, Limit, Supervisor, TaskSpec, current
from taskglass_otel import OtelExporter


def supervised(provider):
    return Supervisor(subscribers=OtelExporter(provider), log_failures=False, drain_timeout=60)


@pytest.mark.service
@pytest.mark.real_time
async def test_a_real_collector_gets_a_parent_and_its_children_as_one_trace(tmp_path):
    async def second_try():
        if current().attempt == 1:
            raise ConnectionError

    def on_thread():
        with current().children() as group:
            group.add(TaskSpec.once(ok, name="grandchild"))

    async def parent():
        async with current().children() as group:
            group.add(TaskSpec.restartable(second_try, name="retried", backoff=Backoff.constant(0)))
            group.add(TaskSpec.once(on_thread, name="on_thread"))
            group.add(TaskSpec.once(int, name="in_process", run_in="process"))
            await sup.add(TaskSpec.once(ok, name="no_child"))

    with Receiver() as receiver, rotel(tmp_path, receiver.endpoint) as real:
        provider = TracerProvider(shutdown_on_exit=False)
        exporter = OTLPSpanExporter(f"{real.http_endpoint}/v1/traces")
        provider.add_span_processor(BatchSpanProcessor(exporter))
        async with supervised(provider) as sup:
            handle = sup.add(TaskSpec.once(parent, name="parent"))
            assert (await handle).ok
        provider.shutdown()
        eventually(lambda: len(receiver.spans) == 7)
    (root,) = receiver.named("parent")
    family = {span.span_id: span for span in receiver.spans if span.trace_id == root.trace_id}
    edges = [(family[s.parent_id].name, s.name) for s in family.values() if s is not root]
    assert sorted(edges) == [
        ("on_thread", "grandchild"),
        ("parent", "in_process"),
        ("parent", "on_thread"),
        ("parent", "retried"),
        ("parent", "retried"),
    ]
    assert receiver.named("on_thread")[0].attributes["taskglass.task.parent_id"] == handle.id
    assert receiver.named("no_child")[0].linked_ids == [root.span_id]


async def test_a_slow_attempt_has_a_span_with_its_stack_while_it_still_runs(tracing):
    async with supervised(tracing.provider) as sup:
        slow_job(sup, 10)
        await asyncio.sleep(6)
        (slow,) = eventually(tracing.finished)
        await sup.join()
    assert (slow.name, slow.status.status_code) == ("taskglass.attempt_slow", StatusCode.UNSET)
    assert slow.parent.span_id == tracing.one("report").context.span_id
    assert "in report" in slow.attributes["code.stacktrace"]


async def test_breakers_and_needs(tracing):
    async def db():
        current().ready()
        await forever()

    options = {
        "limits": [Limit("partner", trip_after=1)],
        "needs": [TaskSpec.worker(db, name="db")],
    }
    async with supervised(tracing.provider) as sup:
        for body in boom, ok:
            await sup.add(TaskSpec.once(body, **options))

    def told(name, subject):
        return [
            (span.attributes[subject], span.attributes["taskglass.detail"], span.status.is_ok)
            for span in tracing.finished(f"taskglass.{name}_changed")
        ]

    assert told("breaker", "taskglass.limit") == [
        ("partner", "open", False),
        ("partner", "probing", True),
        ("partner", "closed", True),
    ]
    assert told("readiness", "taskglass.task.name") == [
        ("db", "ready", True),
        ("db", "not_ready", True),
    ]


async def test_an_operators_action_has_a_span_even_if_no_attempt_follows(tracing):
    async with supervised(tracing.provider) as sup:
        worker = sup.add(TaskSpec.worker(forever))
        job = sup.add(forever)
        await asyncio.sleep(1)
        worker.pause(), worker.resume(by="ann"), job.cancel(by="operator")
    names = [span.name for span in tracing.finished()]
    assert names == ["taskglass.task_resumed", "taskglass.cancel_requested", "forever"]
    assert tracing.one(names[0]).attributes["taskglass.requested_by"] == "ann"
    assert tracing.one("forever").events[0].attributes["taskglass.requested_by"] == "operator"
