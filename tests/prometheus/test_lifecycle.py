"""Options, ports, restarts, and several supervisors or exporters on one registry."""

import gc
import math
import socket
import subprocess
import sys
import weakref
from datetime import timedelta

import pytest
from prometheus_client import CollectorRegistry, Counter, generate_latest

from support import eventually
from support.prometheus import fetch, samples, total
from taskglass import ConfigError, Supervisor
from taskglass_prometheus import PrometheusExporter


async def job():
    pass


def read(registry, name, **labels):
    return total(generate_latest(registry).decode(), f"taskglass_{name}", **labels)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("registry", 9464),
        ("port", "9464"),
        ("port", 70_000),
        ("host", ""),
        ("capacity", 0),
        ("max_names", True),
        *[("buckets", v) for v in ([], 5, "15", [-1], [math.nan], [None], [math.inf], range(101))],
    ],
)
def test_a_bad_option_is_refused_with_the_fix(keyword, value):
    with pytest.raises(ConfigError, match=f"{keyword}=.* is not valid: {keyword} must be"):
        PrometheusExporter(**{keyword: value})


async def test_buckets_take_any_order_timedeltas_and_a_closing_infinity(registry):
    exporter = PrometheusExporter(registry, buckets=(math.inf, timedelta(minutes=1), 2, 2.0))
    await Supervisor(subscribers=exporter).run(job)
    found = samples(generate_latest(registry).decode(), "taskglass_attempt_wait_seconds_bucket")
    assert [sample.labels["le"] for sample in found] == ["2.0", "60.0", "+Inf"]


def test_the_port_is_on_loopback_serves_the_whole_registry_and_is_freed(registry):
    Counter("orders", "The application's own.", registry=registry).inc()
    exporter = PrometheusExporter(registry, port=0)
    assert exporter.port is exporter.url is None
    with Supervisor(subscribers=exporter):
        port = exporter.port
        text = fetch(exporter.url)
        assert exporter.url == f"http://127.0.0.1:{port}/metrics"
    assert total(text, "orders_total") == total(text, "taskglass_health", status="ok") == 1
    assert exporter.port is None
    again = PrometheusExporter(registry, port)
    with Supervisor(subscribers=again):
        assert again.port == port


def test_a_taken_port_fails_the_start_and_a_later_start_works(registry):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        sup = Supervisor(subscribers=PrometheusExporter(registry, taken.getsockname()[1]))
        with pytest.raises(OSError, match="Several workers need a port each"):
            sup.start_in_thread()
    with sup:
        sup.add(job)
    assert read(registry, "attempts_total") == 1


async def test_counts_go_on_across_restarts_and_across_supervisors_of_one_name(registry):
    first, second = (Supervisor(subscribers=PrometheusExporter(registry)) for _ in range(2))
    for runs, sup in enumerate([first, first, second, first], 1):
        async with sup:
            await sup.add(job)
            assert read(registry, "health") == read(registry, "health", status="ok") == 1
        assert read(registry, "attempts_total") == runs
        assert read(registry, "subscriber_events_delivered_total") == runs


async def test_supervisors_share_a_registry_and_those_of_one_name_add_up(registry):
    a, b, b_too = (Supervisor(name=n, subscribers=PrometheusExporter(registry)) for n in "abb")
    async with a, b, b_too:
        for sup in (a, b, b_too):
            sup.add(job)
        assert read(registry, "health", supervisor="b", status="ok") == 2
    assert [read(registry, "attempts_total", supervisor=name) for name in "ab"] == [1, 2]


async def test_two_exporters_of_one_supervisor_count_once(registry):
    await Supervisor(subscribers=[PrometheusExporter(registry) for _ in range(2)]).run(job)
    assert read(registry, "attempts_total") == read(registry, "health") == 1


async def test_other_options_are_refused_only_while_the_name_is_running(registry):
    other = Supervisor(subscribers=PrometheusExporter(registry, buckets=[1]))
    async with Supervisor(subscribers=PrometheusExporter(registry)):
        with pytest.raises(ConfigError, match="name the supervisors apart"):
            await other.start()
    await other.run(job)
    assert read(registry, "attempt_wait_seconds_bucket") == 2


async def test_one_exporter_serves_one_supervisor_at_a_time(registry):
    exporter = PrometheusExporter(registry)
    async with Supervisor(subscribers=exporter) as sup:
        with pytest.raises(ConfigError, match="Give each supervisor one"):
            await Supervisor(name="second", subscribers=exporter).start()
        sup.add(job)
    assert read(registry, "attempts_total") == 1


async def test_supervisor_names_are_capped(registry):
    for number in range(103):
        await Supervisor(name=f"s{number}", subscribers=PrometheusExporter(registry)).run(job)
    assert read(registry, "attempts_total", supervisor="__other__") == 3


async def test_a_clash_of_metric_names_is_explained(registry):
    Counter("taskglass_retries", "Somebody else's.", registry=registry)
    with pytest.raises(ConfigError, match=r"taskglass_retries.*Rename them"):
        await Supervisor(subscribers=PrometheusExporter(registry)).start()


async def test_a_registry_that_a_test_suite_emptied_is_filled_again(registry):
    sup = Supervisor(subscribers=PrometheusExporter(registry))
    await sup.run(job)
    for collector in list(registry._collector_to_names):
        registry.unregister(collector)
    await sup.run(job)
    assert read(registry, "attempts_total") == 2


def test_a_registry_that_is_let_go_is_collected():
    registry = CollectorRegistry()
    with Supervisor(subscribers=PrometheusExporter(registry)):
        pass
    gone = weakref.ref(registry)
    del registry

    def collected():
        gc.collect()
        return gone() is None

    eventually(collected)


@pytest.mark.service
def test_two_exporters_share_the_default_registry_and_a_forked_child_starts_from_zero():
    script = """
import os
from prometheus_client import generate_latest
from taskglass import Supervisor
from taskglass_prometheus import PrometheusExporter

def job(): pass
def show():
    text = generate_latest().decode().replace(str(os.getpid()), "me")
    print(*(line for line in text.splitlines() if 'result="succeeded"' in line), flush=True)

with Supervisor(subscribers=PrometheusExporter()) as sup:
    sup.add(job)
with Supervisor(subscribers=PrometheusExporter(port=0)) as sup:
    sup.add(job).wait()
    if not os.fork():
        with sup:
            sup.add(job)
        show()
        os._exit(0)
    os.wait()
show()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    labels = 'result="succeeded",supervisor="default",task="job"'
    assert done.stdout.splitlines() == [
        f'taskglass_attempts_total{{pid="me",{labels}}} 1.0',
        f"taskglass_attempts_total{{{labels}}} 2.0",
    ], done.stderr
