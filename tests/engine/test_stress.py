"""Real threads do everything at once, with the interpreter switching between them all the time."""

import asyncio
import random
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from taskglass import Backoff, NotRunningError, Supervisor, TaskSpec, current
from taskglass.testing import Recorder
from taskglass_prometheus import PrometheusExporter

OPERATIONS = 400  # For each thread, before the shutdown comes.


@pytest.fixture
def tiny_switch_interval():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.parametrize("seed", range(4))
def test_adds_cancels_snapshots_scrapes_and_a_shutdown_at_once(seed, tiny_switch_interval):
    calls = []
    owners = {}
    overlaps = []
    handles = []
    canceled = []

    def enter():
        context = current()
        calls.append(context.task_id)
        if owners.setdefault(context.slot or context.task_id, context) is not context:
            overlaps.append(context)
        context.progress(1)
        return context

    def leave(context):
        owners.pop(context.slot or context.task_id, None)
        if context.attempt == 1 and hash(context.task_id) % 3 == 0:
            raise OSError

    def on_thread():
        leave(enter())

    async def on_loop():
        context = enter()
        try:
            await asyncio.sleep(0)
        finally:
            leave(context)

    quick = Backoff.constant(0.001)
    specs = [on_loop, on_thread, TaskSpec.periodic(on_loop, every=0.2, backoff=quick)]
    specs += [TaskSpec.restartable(fn, backoff=quick, max_concurrent=3) for fn in specs[:2]]

    def act(rng):
        roll = rng.randrange(10)
        recent = rng.choice(handles[-20:])
        if roll < 3:
            handles.append(sup.add(rng.choice(specs)))
        elif roll < 5:
            policy = rng.choice(["queue", "replace", "drop"])
            handles.append(sup.submit(rng.choice(specs), slot=rng.choice("ab"), policy=policy))
        elif roll < 7:
            canceled.extend([recent] * recent.cancel())
        elif roll == 7:
            rng.choice([recent.pause, recent.resume, recent.resume, recent.run_now])()
        elif roll == 8:
            stats = sup.stats()
            assert sum(stats.states.values()) == stats.active
            assert all(
                b.offered == b.delivered + b.dropped + b.depth for b in stats.subscribers.values()
            )
            sup.health(), sup.slots(), sup.tasks(state="running"), recent.info()
        elif rng.random() < 0.1:
            generate_latest(registry)

    def user(number):
        rng = random.Random(f"{seed}-{number}")
        try:
            for _ in range(OPERATIONS):
                with suppress(NotRunningError):
                    act(rng)
        finally:
            busy.wait()
        for _ in range(OPERATIONS // 4):
            with suppress(NotRunningError):
                act(rng)
        return sup.shutdown_blocking()

    busy = threading.Barrier(6)
    events = Recorder()
    registry = CollectorRegistry()
    subscribers = [events, PrometheusExporter(registry, capacity=50)]
    sup = Supervisor(
        subscribers=subscribers,
        max_concurrent=8,
        max_threads=4,
        drain_timeout=60,
        log_failures=False,
    )
    with sup, ThreadPoolExecutor(6) as pool:
        handles.append(sup.add(on_loop))
        reports = list(pool.map(user, range(6)))

    assert all(report is reports[0] for report in reports)
    assert (overlaps, reports[0].aborted, sup.stats().active) == ([], (), 0)
    assert Counter(calls) == +Counter({handle.id: handle.outcome.attempts for handle in handles})
    assert len(set(canceled)) == len(canceled)
    assert {handle.outcome.kind for handle in canceled} == {"canceled", "rejected"}
    finished = [(event.task_id, event.outcome) for event in events.find("task_finished")]
    assert sorted(finished) == sorted((handle.id, handle.outcome.kind) for handle in handles)
    assert [event.seq for event in events.events] == list(range(1, len(events.events) + 1))
    counted = Counter()
    for family in registry.collect():
        for sample in family.samples:
            if sample.name == "taskglass_tasks_finished_total":
                counted[sample.labels["outcome"]] += sample.value
    assert +counted == Counter(handle.outcome.kind for handle in handles)
