"""Concurrency limits."""

import asyncio
import time
from collections import Counter

import pytest

from support.bodies import Script, forever, now, ok, recorded, settle
from taskglass import Backoff, Supervisor, TaskSpec


async def test_the_supervisors_limit_serves_first_come_first():
    scripts = [Script(1) for _ in range(5)]
    async with Supervisor(max_concurrent=2) as sup:
        for script in scripts:
            sup.add(script)
        await settle()
        assert (sup.stats().states["running"], sup.stats().states["ready"]) == (2, 3)
        await sup.join()
    assert [script.starts for script in scripts] == [[0], [0], [1], [1], [2]]


async def test_a_name_at_its_limit_holds_up_nobody_else_and_keeps_its_place():
    starts = {}

    async def job(key, seconds):
        starts[key] = now()
        await asyncio.sleep(seconds)

    narrow = TaskSpec.once(job, name="narrow", max_concurrent=1)
    async with Supervisor(max_concurrent=2) as sup:
        for spec, *args in [
            (narrow, "a", 1),
            (narrow, "b", 1),
            (job, "c", 9),
            (job, "d", 1),
            (narrow, "e", 1),
        ]:
            sup.add(spec, *args)
        await sup.join()
    assert starts == {"a": 0, "c": 0, "b": 1, "d": 2, "e": 3}


async def test_no_permit_is_held_during_a_backoff_or_by_a_worker():
    async with Supervisor(max_concurrent=1) as sup:
        sup.add(TaskSpec.restartable(Script(OSError(), 0), backoff=Backoff.constant(60)))
        sup.add(TaskSpec.worker(forever))
        sup.add(asyncio.sleep, 5)
        late_worker = sup.add(TaskSpec.worker(forever))
        await settle()
        assert late_worker.state == "running"
        assert ((await sup.add(ok)).ok, now()) == (True, 5)


async def test_cancelling_a_task_whose_turn_has_come_passes_the_turn_on():
    spec = TaskSpec.once(ok, max_concurrent=1)
    async with Supervisor(max_concurrent=1) as sup:
        handles = [sup.add(spec) for _ in range(4)]
        handles[0].cancel(), handles[1].pause(), handles[2].cancel()
        assert (await handles[3]).ok


@pytest.mark.parametrize("priority", [0, 5])
async def test_a_loop_that_adds_hundreds_in_each_turn_builds_no_backlog(priority):
    started = []

    async def job(number):
        started.append(number)

    async with Supervisor() as sup:
        for added in range(0, 6_000, 300):
            assert added - len(started) <= 300
            for number in range(added, added + 300):
                sup.add(job, number, priority=priority)
            await asyncio.sleep(0)
    assert started == list(range(6_000))


@pytest.mark.real_time
async def test_schedules_that_share_a_tick_catch_up_on_a_loop_with_long_turns():
    runs = []
    turns = 0

    async def tick():
        runs.append(turns)

    async with Supervisor() as sup:
        spec = TaskSpec.periodic(tick, every=3_600, unique=False)
        for _ in range(2_000):
            sup.add(spec, delay=0.5)
        while len(runs) < 2_000:
            time.sleep(0.06)
            await asyncio.sleep(0)
            turns += 1
    assert max(Counter(runs).values()) > 200


async def test_a_burst_starts_in_order_a_few_hundred_a_turn():
    async with recorded() as (sup, events):
        ids = [sup.add(ok).id for _ in range(1000)]
        await asyncio.sleep(0)
        assert 0 < len(events.find("attempt_started")) <= 300
        await sup.join()
    assert [event.task_id for event in events.find("attempt_started")] == ids
