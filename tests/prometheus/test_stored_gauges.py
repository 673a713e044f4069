"""The gauges of a queue: their cap, and several workers that all report them."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from support import eventually
from support.bodies import forever, ok
from support.processes import python
from support.prometheus import samples, total
from support.queues import sql
from taskglass import JobQueue, Supervisor, TaskSpec
from taskglass_prometheus import PrometheusExporter

WORKER = """
import sys, time
from taskglass import JobQueue, Supervisor
from taskglass_prometheus import PrometheusExporter

with Supervisor(queue=JobQueue(sys.argv[1]), subscribers=PrometheusExporter()):
    print("started")
    time.sleep(100)
"""


def due(registry):
    found = samples(generate_latest(registry).decode(), "taskglass_stored_jobs", state="due")
    return {sample.labels["task"]: sample.value for sample in found}


def test_names_past_the_cap_add_up_and_a_name_that_has_gone_stays_at_zero(registry, tmp_path):
    location = str(tmp_path / "jobs.db")
    with closing(JobQueue(location)) as queue:
        for name in "abcd":
            queue.enqueue_blocking(queue.register(TaskSpec.once(ok, name=name)))
        exporter = PrometheusExporter(registry, max_names=2)
        with Supervisor(queue=queue, consumes=[], subscribers=exporter):
            assert eventually(lambda: due(registry)) == {"a": 1, "b": 1, "__other__": 2}
            sql(location, "DELETE FROM taskglass_jobs")
            eventually(lambda: due(registry) == {"a": 0, "b": 0, "__other__": 0}, every=0.1)


def test_past_the_cap_the_consumers_are_those_of_the_due_name_with_the_fewest(registry, tmp_path):
    def consumers_once_due(jobs):
        eventually(lambda: due(registry).get("__other__") == jobs, every=0.1)
        text = generate_latest(registry).decode()
        [sample] = samples(text, "taskglass_stored_consumers", task="__other__")
        return sample.value

    with closing(JobQueue(tmp_path / "jobs.db")) as queue:
        first = queue.register(TaskSpec.once(ok, name="first"))
        busy = queue.register(TaskSpec.once(forever, name="busy", max_concurrent=1))
        orphan = queue.register(TaskSpec.once(ok, name="orphan"))
        queue.enqueue_blocking(first, delay=3_600)
        exporter = PrometheusExporter(registry, max_names=1)
        with Supervisor(queue=queue, consumes=[], subscribers=exporter):
            eventually(lambda: due(registry) == {"first": 0})
            with Supervisor(queue=queue, consumes=[busy], grace=0, log_failures=False) as worker:
                queue.enqueue_many_blocking(busy, [(), ()])
                queue.enqueue_blocking(orphan, delay=3_600)
                assert consumers_once_due(1) == 1
                queue.enqueue_many_blocking(orphan, [(), ()])
                assert consumers_once_due(3) == 0
                worker.request_shutdown()


@pytest.mark.service
def test_in_multiprocess_mode_the_figures_count_once_and_a_frozen_workers_yield(tmp_path):
    location = str(tmp_path / "jobs.db")
    registry = CollectorRegistry()
    files = tmp_path / "metrics"
    files.mkdir()
    MultiProcessCollector(registry, str(files))
    with closing(JobQueue(location)) as queue:
        ids = queue.enqueue_many_blocking(queue.register(TaskSpec.once(ok, name="a")), [()] * 5)
        with python("-c", WORKER, location, PROMETHEUS_MULTIPROC_DIR=files) as first:
            eventually(lambda: due(registry) == {"a": 5}, every=0.05)
            with python("-c", WORKER, location, PROMETHEUS_MULTIPROC_DIR=files):
                eventually(
                    lambda: total(generate_latest(registry).decode(), "taskglass_health") == 2
                )
                assert due(registry) == {"a": 5}
                with closing(sqlite3.connect(location, timeout=30)) as writer:
                    writer.execute("BEGIN IMMEDIATE")  # So that it is not frozen with this lock.
                    first.send_signal(signal.SIGSTOP)
                    os.waitpid(first.pid, os.WUNTRACED)
                queue.cancel_blocking(ids[0])
                eventually(lambda: due(registry) == {"a": 4}, every=0.1)
