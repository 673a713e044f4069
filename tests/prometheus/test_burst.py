"""A saturated event loop does not starve the exporter's thread."""

import asyncio
import threading

import pytest
from prometheus_client import CollectorRegistry

from taskglass import COMPILED, Subscriber, Supervisor
from taskglass._engine.run import gil_sharing
from taskglass._util import gil
from taskglass_prometheus import PrometheusExporter

BURST = 1_000_000 if COMPILED else 300_000


async def returns():
    pass


async def awaits():
    await asyncio.sleep(0)


@pytest.mark.real_time
@pytest.mark.timeout(300)
@pytest.mark.parametrize("body", [returns, awaits])
async def test_at_default_capacity_a_burst_drops_nothing(body):
    if asyncio.get_running_loop().get_debug():
        pytest.skip("Debug mode is too slow to saturate anything.")
    registry = CollectorRegistry()
    async with Supervisor(subscribers=[PrometheusExporter(registry)]) as sup:
        for _ in range(BURST):
            sup.add(body)
        await sup.join()
    labels = {"supervisor": "default", "task": body.__name__}
    assert (await sup.shutdown()).events_dropped == 0
    assert registry.get_sample_value("taskglass_attempt_duration_seconds_count", labels) == BURST


@pytest.fixture
def pauses(monkeypatch):
    """The seconds of each sleep on the loop's thread, without those that any busy loop gets."""
    monkeypatch.setattr(gil_sharing, "_BUSY_SHARE", float("inf"))
    pauses = []
    loop_thread = threading.current_thread()

    def sleep(seconds):
        if threading.current_thread() is loop_thread:
            pauses.append(seconds)

    monkeypatch.setattr(gil, "sleep", sleep)
    return pauses


class Hung(Subscriber):
    def __init__(self, starts_trace=False):
        self.starts_trace = starts_trace
        self.release = threading.Event()

    def on_event(self, event):
        self.release.wait()

    async def sit_out(self, jobs):
        async with Supervisor(subscribers=[self]) as sup:
            for _ in range(jobs):
                sup.add(returns)
            await sup.join()
            self.release.set()


@pytest.mark.real_time
async def test_a_hung_subscriber_is_offered_the_gil_for_five_milliseconds_in_all(pauses):
    await Hung().sit_out(jobs=40_000)
    assert 0 < sum(pauses) <= 0.005


@pytest.mark.real_time
@pytest.mark.parametrize("starts_trace", [False, True])
async def test_only_a_tracer_is_offered_the_gil_for_a_short_backlog(pauses, starts_trace):
    await Hung(starts_trace).sit_out(jobs=500)
    assert bool(pauses) == starts_trace
