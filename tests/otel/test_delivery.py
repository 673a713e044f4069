"""Spans on their way through a default BatchSpanProcessor to an OTLP receiver."""

import asyncio
import threading
from contextlib import AsyncExitStack, contextmanager

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from support import eventually_async
from support.otlp import Receiver, dead_endpoint
from taskglass import Supervisor, TaskSpec
from taskglass_otel import OtelExporter, _pacing

pytestmark = pytest.mark.real_time


async def nothing():
    pass


@contextmanager
def sending_to(endpoint, timeout=60, **options):
    exporter = OTLPSpanExporter(f"{endpoint}/v1/traces", timeout=timeout)
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, **options))
    try:
        yield provider
    finally:
        exporter.shutdown()  # First, so that what is still queued is not retried.
        provider.shutdown()


async def test_a_burst_of_ten_thousand_arrives_whole():
    with Receiver() as receiver, sending_to(receiver.endpoint) as provider:
        async with Supervisor(subscribers=OtelExporter(provider), drain_timeout=60) as sup:
            ids = {sup.add(nothing).id for _ in range(10_000)}
            await sup.join()
        spans = receiver.named("nothing")
        assert len(spans) == 10_000
        assert {span.attributes["taskglass.task.id"] for span in spans} == ids


async def test_text_that_is_not_unicode_does_not_spoil_the_batch():
    async def fail():
        raise OSError("no such file: \udcff")

    with Receiver() as receiver, sending_to(receiver.endpoint) as provider:
        async with Supervisor(subscribers=OtelExporter(provider)) as sup:
            await sup.submit(TaskSpec.once(fail, name="bad\udcff"), slot="\udcff")
            await sup.add(nothing)
        assert [span.failed for span in receiver.spans] == [True, False]


async def run_past_a_broken_receiver(provider, is_stuck):
    sup = Supervisor(subscribers=OtelExporter(provider, capacity=3_000), drain_timeout=0.2)
    async with sup:
        await asyncio.gather(*(sup.add(nothing) for _ in range(1_600)))
        await eventually_async(is_stuck)
        outcomes = await asyncio.gather(*(sup.add(nothing) for _ in range(3_000)))
    assert all(outcome.ok for outcome in outcomes)
    report = await sup.shutdown()
    queue = sup.stats().subscribers["otel"]
    assert report.clean
    assert report.events_dropped == queue.dropped
    assert (queue.offered, queue.depth) == (queue.delivered + queue.dropped, 0)
    return report


async def test_a_hung_receiver_holds_up_no_task_and_no_shutdown():
    with Receiver(hung=True) as receiver, sending_to(receiver.endpoint) as provider:
        try:
            report = await run_past_a_broken_receiver(provider, lambda: receiver.requests)
            assert report.events_dropped > 0
            assert not receiver.spans  # All of that happened with the first request unanswered.
        finally:
            receiver.answer()


async def test_a_dead_receiver_holds_up_no_task_and_no_shutdown(caplog):
    def refused():
        return any(record.name.startswith("opentelemetry.") for record in caplog.records)

    with dead_endpoint() as endpoint, sending_to(endpoint) as provider:
        await run_past_a_broken_receiver(provider, refused)


@pytest.mark.parametrize("given", [None, trace.ProxyTracerProvider()], ids=["none", "proxy"])
async def test_a_global_provider_that_is_set_later_is_flushed(monkeypatch, given):
    exporter = OtelExporter(given)
    with Receiver() as receiver, sending_to(receiver.endpoint) as provider:
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # Its setter works only once.
        await Supervisor(subscribers=exporter, drain_timeout=60).run(nothing)
        assert len(receiver.spans) == 1


class Gate(SpanExporter):
    """Holds each batch until it is opened."""

    def __init__(self):
        self.opened = threading.Event()
        self.spans = []

    def export(self, spans):
        self.opened.wait()
        self.spans += spans


async def test_supervisors_that_share_a_provider_do_not_overfill_its_queue(monkeypatch):
    monkeypatch.setattr(_pacing, "LONG_WAIT", 0)
    gate = Gate()
    provider = TracerProvider(shutdown_on_exit=False)
    exporters = [OtelExporter(provider) for _ in range(4)]
    provider.add_span_processor(BatchSpanProcessor(gate))
    async with AsyncExitStack() as stack:
        stack.callback(provider.shutdown)
        for exporter in exporters:
            sup = Supervisor(subscribers=exporter, drain_timeout=60)
            await stack.enter_async_context(sup)
            await asyncio.gather(*(sup.add(nothing) for _ in range(1_600)))
        stack.callback(gate.opened.set)
        await eventually_async(lambda: all("have waited" in str(e.trouble()) for e in exporters))
    assert len(gate.spans) == 6_400


async def test_a_burst_of_long_tracebacks_fits_the_requests_that_grpc_takes():
    async def fail():
        errors = [ValueError(f"{number} {'x' * 2_000}") for number in range(10)]
        raise ExceptionGroup("several", errors)

    with Receiver() as receiver, sending_to(receiver.endpoint) as provider:
        async with Supervisor(
            subscribers=OtelExporter(provider), drain_timeout=60, log_failures=False
        ) as sup:
            await asyncio.gather(*(sup.add(fail) for _ in range(400)))
        assert len(receiver.spans) == 400
        assert max(map(len, receiver.bodies)) < 4 * 2**20 < sum(map(len, receiver.bodies))


class BusyReceiver(Receiver):
    """While it handles each request, the application ends five more spans."""

    provider = None

    def _receive(self, request, respond):
        for _ in range(5 if self.provider else 0):
            self.provider.get_tracer("application").start_span("GET /").end()
        return super()._receive(request, respond)


@pytest.mark.parametrize("wave", [100, 5_000], ids=["steady", "burst"])
async def test_beside_the_applications_spans_all_arrive_in_full_batches(wave, caplog):
    with (
        BusyReceiver(latency=0.05) as receiver,
        sending_to(receiver.endpoint, schedule_delay_millis=600_000) as provider,
    ):
        receiver.provider = provider
        exporter = OtelExporter(provider)
        async with Supervisor(subscribers=exporter, drain_timeout=60) as sup:
            for _ in range(5_000 // wave):
                await asyncio.gather(*(sup.add(nothing) for _ in range(wave)))
            await eventually_async(lambda: len(receiver.spans) > 5_000 - 512)
        receiver.provider = None
        assert len(receiver.named("nothing")) == 5_000
        assert len(receiver.requests) <= 11  # Ten hold them. The shutdown may need one more.
        assert (exporter.trouble(), caplog.text) == (None, "")


@pytest.mark.parametrize(("queue", "batch"), [(64, 8), (64, 64), (4_096, 4_096)])
async def test_a_burst_arrives_whole_through_a_queue_of_any_size(queue, batch):
    options = {"max_queue_size": queue, "max_export_batch_size": batch}
    with Receiver() as receiver, sending_to(receiver.endpoint, **options) as provider:
        exporter = OtelExporter(provider)
        jobs = queue + 500
        async with Supervisor(subscribers=exporter, drain_timeout=60) as sup:
            await asyncio.gather(*(sup.add(nothing) for _ in range(jobs)))
        assert (len(receiver.spans), exporter.trouble()) == (jobs, None)


def hidden(processor):
    """A wrapper that gives no sign of what is behind it."""

    class Wrapper(SpanProcessor):
        def on_end(self, span):
            processor.on_end(span)

        def force_flush(self, timeout_millis=30_000):
            return processor.force_flush(timeout_millis)

    return Wrapper()


@pytest.mark.parametrize("alone", [True, False])
async def test_a_processor_that_hides_its_queue_is_flushed_the_public_way(alone):
    gate = Gate()
    provider = TracerProvider(shutdown_on_exit=False)
    gate.opened.set()
    with Receiver(latency=0.05) as receiver, sending_to(receiver.endpoint) as behind:
        provider.add_span_processor(hidden(behind._active_span_processor))
        if not alone:
            provider.add_span_processor(BatchSpanProcessor(gate))
        async with Supervisor(subscribers=OtelExporter(provider), drain_timeout=60) as sup:
            await asyncio.gather(*(sup.add(nothing) for _ in range(3_000)))
        assert (len(receiver.spans), len(gate.spans)) == (3_000, 0 if alone else 3_000)
        provider.shutdown()


async def test_a_batch_that_the_receiver_refuses_is_told_until_it_is_long_ago(caplog, monkeypatch):
    with Receiver() as receiver, sending_to(receiver.endpoint, schedule_delay_millis=1) as provider:
        receiver.status = "401 Unauthorized"
        exporter = OtelExporter(provider)
        async with Supervisor(subscribers=exporter) as sup:
            await sup.add(nothing)
            loss = await eventually_async(exporter.trouble)
            assert loss == "OTLPSpanExporter could not send 1 span(s), which are lost."
            await eventually_async(lambda: loss in caplog.text)
            assert sup.health().status == "degraded"
            assert any(loss in reason for reason in sup.health().reasons)
            monkeypatch.setattr(_pacing, "LOSS_REMEMBERED", 0)
            assert exporter.trouble() is None
            assert sup.health().status == "ok"


async def test_an_exporter_that_raises_in_the_last_flush_is_logged(caplog):
    class Broken(SpanExporter):
        def export(self, spans):
            raise OSError("no route")

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(Broken()))
    await Supervisor(subscribers=OtelExporter(provider)).run(nothing)
    assert "Broken could not send 1 span(s)" in caplog.text
    provider.shutdown()


async def test_a_queue_that_the_applications_spans_overfill_is_told():
    with Receiver(hung=True) as receiver, sending_to(receiver.endpoint) as provider:
        exporter = OtelExporter(provider)
        tracer = provider.get_tracer("application")
        async with Supervisor(subscribers=exporter, drain_timeout=60):
            for _ in range(3_000):
                tracer.start_span("GET /").end()
            receiver.answer()
            assert "2,048 spans was full" in await eventually_async(exporter.trouble)
