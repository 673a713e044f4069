"""prometheus-client's multiprocess mode, with processes that the test starts and ends itself."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from support import eventually, free_port
from support.prometheus import fetch, promtool, samples, total
from taskglass import ConfigError, Supervisor, TaskSpec
from taskglass_prometheus import PrometheusExporter, _multiprocess

pytestmark = pytest.mark.service

WORKER = """
import os, sys, time
from prometheus_client import Counter
from taskglass import Backoff, Supervisor, TaskSpec
from taskglass_prometheus import PrometheusExporter

port, size = map(int, sys.argv[1:])
Counter("orders", "The application's own.").inc()

async def job(): pass
async def flaky(): raise ConnectionError

with Supervisor(subscribers=PrometheusExporter(port=port), max_concurrent=size) as sup:
    for _ in range(size):
        sup.add(job).wait()
    task = sup.add(TaskSpec.periodic(flaky, every=1000 * size, max_retries=size - 1,
                                     backoff=Backoff.constant(0)))
    child = os.fork()  # It outlives its parent, as a process pool's can.
    if child:
        print(child, flush=True)
    sys.stdin.read()
    os._exit(0)
"""


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    yield tmp_path
    _multiprocess._close_all_files()


@pytest.fixture
def start(directory):
    with ExitStack() as stack:

        def start(port, size):
            command = [sys.executable, "-W", "ignore", "-c", WORKER, str(port), str(size)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            worker = stack.enter_context(subprocess.Popen(command, **pipes))
            assert worker.stdout.readline()
            return worker

        yield start


def stock_collector(directory):
    registry = CollectorRegistry()
    MultiProcessCollector(registry, str(directory))
    return generate_latest(registry).decode()


def test_workers_add_up_and_a_killed_one_leaves_its_counts_but_no_gauges(directory, start):
    port = free_port()

    def served():
        with suppress(OSError):
            return fetch(f"http://127.0.0.1:{port}/metrics")
        return ""

    def figures(text):
        return (
            total(text, "taskglass_attempts_total", task="job"),
            total(text, "taskglass_health"),
            total(text, "taskglass_concurrency_limit"),
            total(text, "taskglass_failure_streak", task="flaky"),
        )

    def deadline():
        return total(served(), "taskglass_success_deadline_timestamp_seconds")

    first = start(port, 5)
    alone = eventually(deadline)
    start(port, 2)
    eventually(lambda: figures(served()) == (7, 2, 7, 5))
    eventually(lambda: 0 < deadline() < alone - 2000)
    assert total(served(), "orders_total") == 2
    assert promtool("check", "metrics", stdin=served()) == ""

    os.kill(first.pid, signal.SIGKILL)  # It is not reaped, and its child lives on.
    eventually(lambda: figures(stock_collector(directory)) == (7, 1, 2, 2))
    eventually(lambda: figures(served()) == (7, 1, 2, 2))

    start(port, 1)
    eventually(lambda: figures(served()) == (8, 2, 3, 2))
    assert len(list(directory.glob("counter_taskglass*"))) == 2


def test_recycled_workers_do_not_pile_up_a_flood_of_names(directory):
    for worker in range(8):
        with Supervisor(subscribers=PrometheusExporter(max_names=3)) as sup:
            for name in ("steady", *(f"order-{worker}-{number}" for number in range(5))):
                sup.add(TaskSpec.once(int, name=name)).wait()
        _multiprocess._close_all_files()  # As at the end of its process.
    text = stock_collector(directory)
    names = {sample.labels["task"] for sample in samples(text, "taskglass_attempts_total")}
    assert len(names - {"__other__"}) == 6
    assert total(text, "taskglass_attempts_total", task="steady") == 8
    assert total(text, "taskglass_attempts_total") == 48


def test_a_port_that_a_stranger_holds_fails_the_start(directory):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        Supervisor(subscribers=PrometheusExporter(port=taken.getsockname()[1])).start_in_thread()


def test_the_registry_never_has_one_workers_numbers(directory, registry):
    with Supervisor(subscribers=PrometheusExporter(registry)):
        assert generate_latest(registry) == b""
        eventually(lambda: total(stock_collector(directory), "taskglass_health", status="ok"))


def test_a_range_of_ports_keeps_each_process_a_target_of_its_own(directory, registry):
    exporter = PrometheusExporter(registry, port=range(1))
    with Supervisor(subscribers=exporter):
        assert total(fetch(exporter.url), "taskglass_health") == 1
    assert not list(directory.iterdir())


def test_a_missing_directory_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path / "missing"))
    with pytest.raises(ConfigError, match=r"is not a directory\. Create it"):
        Supervisor(subscribers=PrometheusExporter()).start_in_thread()
