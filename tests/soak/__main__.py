"""Runs six rounds of faults, samples the process throughout, and checks the books at the end."""

import asyncio
import faulthandler
import logging
import os
import re
import sqlite3
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import click
import structlog
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from prometheus_client import CollectorRegistry

from soak import faults
from soak.workload import Workload
from taskglass import FileLeader, Supervisor
from taskglass_history import HistoryExporter
from taskglass_otel import OtelExporter
from taskglass_prometheus import PrometheusExporter
from taskglass_status import StatusServer
from taskglass_structlog import StructlogExporter

ROUNDS = 6


class Sample(NamedTuple):
    megabytes: int
    threads: int
    descriptors: int
    series: int
    file_megabytes: int


def sample(url, path):
    with urlopen(f"{url}/metrics") as metrics, urlopen(f"{url}/status.json") as status:
        series = sum(not line.startswith(b"#") for line in metrics)
        status.read()
    kilobytes = int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    descriptors, size = len(os.listdir("/proc/self/fd")), path.stat().st_size
    return Sample(kilobytes // 1000, threading.active_count(), descriptors, series, size // 10**6)


def explain(sup, receiver):
    """A stall may not come again, so print all that could tell its cause."""
    faulthandler.dump_traceback()
    return f"{sup.health()}\n{sup.stats().subscribers}\nThe receiver: {receiver.state()}"


def disturb(seconds, sup, url, path, receiver, history):
    """Returns each round's peaks. In a round, both targets fail and must then recover."""
    peaks = []
    for number in range(ROUNDS):
        samples = []

        def watch(duration, samples=samples):
            end = time.monotonic() + duration
            while time.monotonic() < end:
                samples.append(sample(url, path))
                time.sleep(2)

        odd = number % 2
        with (
            receiver.hung() if odd else receiver.dead(),
            faults.unwritable() if odd else faults.locked(path),
        ):
            watch(seconds / ROUNDS * 0.2)
        watch(seconds / ROUNDS * 0.6)
        before = receiver.spans, history.rows.written
        watch(seconds / ROUNDS * 0.2)
        assert receiver.spans > before[0], f"Spans did not resume. {explain(sup, receiver)}"
        assert history.rows.written > before[1], f"Rows did not resume. {explain(sup, receiver)}"
        peaks.append(Sample(*map(max, zip(*samples, strict=True))))
        print(f"round {number + 1}: {peaks[-1]}", flush=True)
    return peaks


def total(registry, metric):
    samples = (sample for family in registry.collect() for sample in family.samples)
    return int(sum(sample.value for sample in samples if sample.name == metric))


async def soak(seconds, rate, folder, receiver, log):
    provider, registry = TracerProvider(shutdown_on_exit=False), CollectorRegistry()
    otlp = OTLPSpanExporter(f"http://127.0.0.1:{receiver.port}/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(otlp))
    path, work = folder / "history.db", Workload(rate)
    history, status = HistoryExporter(path), StatusServer(port=0)
    exporters = [PrometheusExporter(registry), OtelExporter(provider), StructlogExporter(log)]
    async with Supervisor(
        specs=work.long_lived(),
        subscribers=[*exporters, history, status],
        leader=FileLeader(folder / "leader.lock"),
    ) as sup:
        feeding = asyncio.create_task(work.feed(sup))
        peaks = await asyncio.to_thread(disturb, seconds, sup, status.url, path, receiver, history)
        assert feeding.cancel(), feeding.exception()
        await sup.join()
    provider.shutdown()

    attempts, tasks = work.calls(), work.added + work.children + len(work.long_lived())
    print(
        f"{attempts:,} attempts of {tasks:,} tasks; {receiver.spans:,} spans came; {history.rows}"
    )
    for name, books in sup.stats().subscribers.items():
        print(f"{name}: {books}")
        assert (books.offered, books.depth) == (books.delivered + books.dropped, 0)
    assert (await sup.shutdown()).clean
    assert total(registry, "taskglass_attempts_total") == attempts
    assert total(registry, "taskglass_tasks_finished_total") == tasks
    assert history.rows.written + history.rows.lost == attempts + tasks
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert attempts >= 3_000_000 * seconds / 900
    for field in Sample._fields:  # The first two rounds fill the queues and the caps.
        middle, last = (
            max(getattr(peak, field) for peak in pair) for pair in (peaks[2:4], peaks[4:])
        )
        assert last <= middle * 1.05 + 2, f"{field} grew from {middle} to {last}"
    print("The books balance, and nothing grew.")


@click.command()
@click.option("--minutes", default=15.0, show_default=True)
@click.option("--rate", default=3_500, show_default=True, help="Tasks added each second.")
def main(minutes, rate):
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as null:
        logging.basicConfig(stream=null)
        log = structlog.wrap_logger(
            structlog.WriteLogger(null), [structlog.processors.JSONRenderer()]
        )
        receiver = faults.Receiver(Path(folder))
        try:
            asyncio.run(soak(minutes * 60, rate, Path(folder), receiver, log))
        finally:
            receiver.stop()


main()
