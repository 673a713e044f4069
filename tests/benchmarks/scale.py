"""What idle tasks cost: their memory, a snapshot of them, and the import."""

import asyncio
import gc
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest

from benchmarks.growth import nothing
from benchmarks.jobs import apscheduler_with
from benchmarks.work import run
from taskglass import Supervisor, TaskSpec
from taskglass_prometheus import PrometheusExporter


async def _idle(size):
    registry = CollectorRegistry()
    async with Supervisor(subscribers=[PrometheusExporter(registry)], log_failures=False) as sup:
        spec = TaskSpec.periodic(nothing, every=3600)
        for index in range(size):
            sup.add(spec, delay=600 + index * 3600 / size)
        costs = []
        for call in (lambda: generate_latest(registry), sup.stats, sup.health):
            times = []
            for _ in range(21):
                began = time.perf_counter()
                call()
                times.append(time.perf_counter() - began)
            costs.append(statistics.median(times) * 1e6)
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3
        scrape, stats, health = costs
        print(
            f"idle {size:>9,} scheduled tasks: process {peak:4.0f} MB   scrape {scrape:5.0f} us"
            f"   stats() {stats:4.0f} us   health() {health:4.0f} us"
        )


def idle(loop_factory):
    for size in (100, 10_000, 1_000_000):  # Each in a process of its own, to read its peak size.
        source = f"import asyncio, benchmarks.scale as scale; asyncio.run(scale._idle({size}))"
        subprocess.run([sys.executable, "-c", source], check=True)


async def _bytes_per_task(side, size, *, after_a_run):
    calls = []

    async def body():
        calls.append(None)

    async with Supervisor(log_failures=False) as sup:
        spec = TaskSpec.periodic(body, every=3600)
        delay = 0 if after_a_run else 3600
        gc.collect()
        tracemalloc.start()
        if side == "ours":
            for _ in range(size):
                sup.add(spec, delay=delay)
        else:
            scheduler = apscheduler_with(body, size, time.time() if after_a_run else None)
        while after_a_run and len(calls) < size:
            await asyncio.sleep(0.01)
        await asyncio.sleep(1.5)
        calls.clear()
        gc.collect()
        used = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        if side != "ours":
            scheduler.shutdown(wait=False)
    return used / size


def memory(loop_factory):
    for after_a_run in (False, True):
        # The median, because now and then the interpreter grows a table of its own.
        ours, peer = (
            statistics.median(
                run(_bytes_per_task(side, 10_000, after_a_run=after_a_run), loop_factory)
                for _ in range(3)
            )
            for side in ("ours", "peer")
        )
        when = "after" if after_a_run else "before"
        print(
            f"memory of an idle periodic task {when} its first run:"
            f" ours {ours:.0f} B   APScheduler {peer:.0f} B   {peer / ours:.2f}x"
        )


def _import_time(module, cache):
    source = (
        f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    )
    # With bytecode cached, as it is after an install.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
    return float(subprocess.check_output([sys.executable, "-c", source], env=variables)) * 1e3


def imports(loop_factory):
    with tempfile.TemporaryDirectory() as cache:
        pairs = [
            (_import_time("taskglass", cache), _import_time("asyncio", cache)) for _ in range(21)
        ]
    ours, base = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(
        f"import taskglass {ours:.1f} ms   import asyncio {base:.1f} ms"
        f"   {ours / base:.2f} times as long"
    )
