"""What the application on the same loop feels while the supervisor is busy."""

import asyncio
import gc
import socket
import statistics
import time

from benchmarks.telemetry import Sinks
from benchmarks.work import run
from taskglass import Supervisor, TaskSpec

RATE = 5_000
SECONDS = 10


async def _job():
    await asyncio.sleep(0)


async def _echo(reader, writer):
    while data := await reader.read(1):
        writer.write(data)
    writer.close()


async def _round_trips():
    near, far = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=near)
    echo = asyncio.create_task(_echo(*await asyncio.open_connection(sock=far)))
    sinks = Sinks()
    trips = []
    added = 0
    async with Supervisor(subscribers=sinks.exporters(everything=True)) as sup:
        began = time.perf_counter()
        while added < RATE * SECONDS:
            while added < min(time.perf_counter() - began, SECONDS) * RATE:
                sup.add(_job)
                added += 1
            sent = time.perf_counter()
            writer.write(b"x")
            await reader.read(1)
            trips.append(time.perf_counter() - sent)
            await asyncio.sleep(0.001)
    writer.close()
    await echo
    sinks.provider.shutdown()
    dropped = (await sup.shutdown()).events_dropped
    assert (dropped, sinks.spans) == (0, added)
    cuts = statistics.quantiles(trips, n=100)
    print(
        f"round trip at {RATE:,} tasks a second with all three exporters, nothing dropped:"
        f" median {cuts[49] * 1e3:.2f} ms   p99 {cuts[98] * 1e3:.2f} ms   ({len(trips):,} trips)"
    )


async def _longest_stall(during):
    task = asyncio.ensure_future(during)
    longest = 0.0
    while not task.done():
        began = time.perf_counter()
        await asyncio.sleep(0)
        longest = max(longest, time.perf_counter() - began)
    await task
    return longest * 1e3


async def _forever():
    await asyncio.Event().wait()


async def _stalls(label, spec, state, size=100_000):
    sup = Supervisor(specs=[spec] * size, log_failures=False)

    async def start():
        await sup.start()
        while sup.stats().states[state] < size:
            await asyncio.sleep(0)

    gc.disable()
    try:
        starting = await _longest_stall(start())
        stopping = await _longest_stall(sup.shutdown())
    finally:
        gc.enable()
    print(
        f"longest stall with {size:,} {label}, collector off:"
        f" start {starting:.0f} ms   shutdown {stopping:.0f} ms"
    )


def responsiveness(loop_factory):
    run(_round_trips(), loop_factory)
    run(_stalls("workers", TaskSpec.worker(_forever), "running"), loop_factory)
    run(_stalls("periodic tasks", TaskSpec.periodic(_job, every=3600), "scheduled"), loop_factory)
