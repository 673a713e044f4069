"""Runs six rounds of faults, samples the process throughout, and checks the counts at the end."""

import asyncio
import faulthandler
import logging
import os
import re
import sqlite3
import sys
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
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
from soak.application import Application
from soak.stored import JOBS_PER_SECOND, StoredWork
from soak.workload import Workload
from support.postgres import running_cluster
from support.queues import sql
from taskglass import COMPILED, EventKind, FileLeader, Subscriber, Supervisor
from taskglass_history import HistoryExporter
from taskglass_otel import OtelExporter
from taskglass_prometheus import PrometheusExporter
from taskglass_status import StatusServer
from taskglass_structlog import StructlogExporter

ROUNDS = 6
ATTEMPTS_PER_SECOND = 3_000_000 / 900
SPAN_WAIT = 30
QUEUE_ROWS = """
    SELECT (SELECT count(*) FROM taskglass_jobs) + (SELECT count(*) FROM taskglass_limits)"""


class Sample(NamedTuple):
    megabytes: int
    threads: int
    descriptors: int
    series: int
    file_megabytes: int
    thousands_of_queue_rows: int


def sample(url, path, dsn):
    with urlopen(f"{url}/metrics") as metrics, urlopen(f"{url}/status.json") as status:
        series = sum(not line.startswith(b"#") for line in metrics)
        status.read()
    kilobytes = int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    [(queue_rows,)] = sql(dsn, QUEUE_ROWS)
    return Sample(
        megabytes=kilobytes // 1000,
        threads=threading.active_count(),
        descriptors=len(os.listdir("/proc/self/fd")),
        series=series,
        file_megabytes=path.stat().st_size // 10**6,
        thousands_of_queue_rows=queue_rows // 1000,
    )


def explain(sup, receiver):
    """A stall may not come again, so print all that could tell its cause."""
    faulthandler.dump_traceback()
    return f"{sup.health()}\n{sup.stats().subscribers}\nThe receiver: {receiver.state()}"


class Notices(Subscriber):
    """Counts the events that make a row of history, apart from attempts and outcomes."""

    kinds = frozenset({EventKind.RUNS_MISSED, EventKind.ATTEMPT_SLOW})
    events = rows_if_dropped = 0

    def on_event(self, event):
        self.events += 1
        self.rows_if_dropped += event.count or 1


def disturb(seconds, sup, take_sample, path, receiver, history, application):
    """Returns each round's peaks. In a round, both targets fail and must then recover."""
    peaks = []
    for number in range(ROUNDS):
        samples = []
        active = []
        began = (time.monotonic(), time.process_time())

        def watch(share, samples=samples, active=active):
            end = time.monotonic() + seconds / ROUNDS * share
            while time.monotonic() < end:
                samples.append(take_sample())
                active.append(sup.stats().active)
                time.sleep(2)

        odd = number % 2
        with (
            receiver.hung() if odd else receiver.dead(),
            faults.unwritable() if odd else faults.locked(path),
        ):
            watch(0.2)
        watch(0.6)
        before = receiver.spans, history.rows.written
        application.receiver_works = True
        watch(0.2)
        application.receiver_works = False
        assert receiver.spans > before[0], f"Spans did not resume. {explain(sup, receiver)}"
        assert history.rows.written > before[1], f"Rows did not resume. {explain(sup, receiver)}"
        deadline = time.monotonic() + SPAN_WAIT
        while (lost := application.spans_owed - receiver.owed_spans) > 0:
            assert time.monotonic() < deadline, f"The application lost {lost} spans."
            time.sleep(0.1)
        peaks.append(Sample(*map(max, zip(*samples, strict=True))))
        load = (time.process_time() - began[1]) / (time.monotonic() - began[0])
        print(
            f"round {number + 1}: {peaks[-1]}, {max(active):,} tasks active at most and"
            f" {active[-1]:,} at last, {load:.2f} s of processor time a second",
            flush=True,
        )
    return peaks


def total(registry, metric):
    samples = (sample for family in registry.collect() for sample in family.samples)
    return int(sum(sample.value for sample in samples if sample.name == metric))


def growth(peaks):
    for field in Sample._fields:  # The first two rounds fill the queues and the caps.
        middle, last = (
            max(getattr(peak, field) for peak in pair) for pair in (peaks[2:4], peaks[4:])
        )
        yield f"{field} did not grow: {middle}, then {last}", last <= middle * 1.05 + 2


async def soak(seconds, rate, folder, receiver, log, dsn):
    """Returns each final check, with whether it holds."""
    provider = TracerProvider(shutdown_on_exit=False)
    registry = CollectorRegistry()
    otlp = OTLPSpanExporter(f"http://127.0.0.1:{receiver.port}/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(otlp))
    path = folder / "history.db"
    work = Workload(rate)
    stored = StoredWork(dsn)
    await stored.queue.jobs()  # Makes the tables, which the first sample counts.
    notices = Notices()
    history = HistoryExporter(path)
    status = StatusServer(port=0)
    exporters = [PrometheusExporter(registry), OtelExporter(provider), StructlogExporter(log)]
    async with Supervisor(
        specs=work.long_lived(),
        subscribers=[*exporters, history, status, notices],
        leader=FileLeader(folder / "leader.lock"),
        queue=stored.queue,
    ) as sup:
        application = Application(provider, lambda: work.add_for_request(sup))
        load = asyncio.create_task(work.feed(sup)), asyncio.create_task(application.run())
        feeding = asyncio.create_task(stored.feed())
        take_sample = partial(sample, status.url, path, dsn)
        peaks = await asyncio.to_thread(
            disturb, seconds, sup, take_sample, path, receiver, history, application
        )
        for each in load:
            assert each.cancel(), each.exception()
        await asyncio.wait(load)
        await stored.finish(feeding)
        await sup.join()
    stored.queue.close()
    provider.shutdown()

    attempts = work.calls() + stored.calls
    tasks = work.tasks() + stored.enqueued + stored.ticks
    queues = sup.stats().subscribers
    print(
        f"{attempts:,} attempts of {tasks:,} tasks; {application.requests:,} requests;"
        f" {receiver.spans:,} spans came; {history.rows}"
    )
    checks = {
        f"{name} counted every event: {q}": (q.offered, q.depth) == (q.delivered + q.dropped, 0)
        for name, q in queues.items()
    }
    with closing(sqlite3.connect(path)) as database:
        integrity = database.execute("PRAGMA integrity_check").fetchall()
    other_rows = history.rows.written + history.rows.lost - attempts - tasks
    most = notices.rows_if_dropped if queues["history"].dropped else notices.events
    counted = total(registry, "taskglass_attempts_total")
    finished = total(registry, "taskglass_tasks_finished_total")
    least = ATTEMPTS_PER_SECOND * seconds
    return checks | {
        "the shutdown was clean": (await sup.shutdown()).clean,
        f"Prometheus counted every attempt: {counted:,}": counted == attempts,
        f"Prometheus counted every task: {finished:,}": finished == tasks,
        f"history counted every row: {other_rows} for {notices.events} other events": (
            notices.events <= other_rows <= most
        ),
        f"each of {stored.enqueued:,} stored jobs succeeded once: {stored.successes:,}": (
            stored.successes == stored.enqueued
        ),
        "the stored jobs kept their rate": stored.enqueued >= seconds * JOBS_PER_SECOND * 0.9,
        f"the stored schedule kept ticking: {stored.ticks}": stored.ticks >= seconds * 0.9,
        "the history file is sound": integrity == [("ok",)],
        f"there were at least {least:,.0f} attempts": attempts >= least,
        **dict(growth(peaks)),
    }


@click.command()
@click.option("--minutes", default=15.0, show_default=True)
@click.option("--rate", default=3_500, show_default=True, help="Tasks added each second.")
def main(minutes, rate):
    print(f"The {'compiled' if COMPILED else 'uncompiled'} build, {rate:,} tasks a second.")
    with (
        tempfile.TemporaryDirectory() as folder,
        open(os.devnull, "w") as null,
        running_cluster() as cluster,
    ):
        logging.basicConfig(stream=null)
        log = structlog.wrap_logger(
            structlog.WriteLogger(null), [structlog.processors.JSONRenderer()]
        )
        receiver = faults.Receiver(Path(folder))
        try:
            checks = asyncio.run(soak(minutes * 60, rate, Path(folder), receiver, log, cluster.dsn))
        finally:
            receiver.stop()
    for check, holds in checks.items():
        print("ok    " if holds else "FAILED", check)
    sys.exit(not all(checks.values()))


main()
