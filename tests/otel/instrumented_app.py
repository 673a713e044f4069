"""A service for `test_instrumented.py`, which runs it in an environment of its own."""

import asyncio
import os
import sys

from opentelemetry import trace
from opentelemetry.instrumentation.threading import ThreadingInstrumentor

from taskglass import Supervisor, TaskSpec
from taskglass_otel import OtelExporter

tracer = trace.get_tracer("application")


class Lost(Exception):
    pass


async def nothing():
    pass


def on_thread():
    tracer.start_span("query").end()


async def consume():
    raise Lost("the broker went away")


async def serve():
    while True:
        tracer.start_span("GET /").end()
        await asyncio.sleep(0.01)


async def main():
    assert ThreadingInstrumentor().is_instrumented_by_opentelemetry
    exporter = OtelExporter()
    serving = asyncio.create_task(serve())
    sup = Supervisor(subscribers=exporter, drain_timeout=60, log_failures=False)
    with tracer.start_as_current_span("start-up"):
        await sup.start()
        worker = sup.add(TaskSpec.worker(consume, max_retries=0))
    await worker
    for _ in range(2):  # The second finds a used thread.
        with tracer.start_as_current_span("request"):
            await sup.add(on_thread)
    sup.add(nothing, delay=60).cancel()
    await asyncio.gather(*(sup.add(nothing) for _ in range(4_000)))
    await sup.shutdown()
    serving.cancel()
    assert (sup.stats().subscribers["otel"].errors, exporter.trouble()) == (0, None)
    os._exit(0)  # No exit hook sends what the shutdown left.


if sys.argv[1:] == ["logfire"]:
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False)
    ThreadingInstrumentor().instrument()
asyncio.run(main())
