"""Stacks, the watchdog, health and the per-name figures."""

import asyncio
import ctypes
import re
import sys
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import eventually
from support.bodies import Script, boom, forever, ok, recorded, settle
from taskglass import Backoff, FatalError, Supervisor, TaskSpec
from taskglass._engine.observe import health, watchdog
from taskglass._engine.task.names import EarliestTimeIndex
from taskglass.testing import Recorder, wall_clock


async def innermost():
    await forever()


async def rows():
    yield await innermost()


async def through_generator():
    async for _ in rows():
        pass


async def through_task():
    await asyncio.create_task(innermost())


async def through_gather():
    await asyncio.gather(ok(), innermost())


async def through_wait_for():
    await asyncio.wait_for(innermost(), 99)


async def through_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(innermost())


@pytest.mark.parametrize(
    "job", [through_generator, through_task, through_gather, through_wait_for, through_task_group]
)
async def test_a_timeout_gives_the_whole_await_chain(job):
    async with recorded() as (sup, events):
        await sup.add(TaskSpec.once(job, timeout=1))
    functions = re.findall(r", in (\w+)", events.find("attempt_timed_out")[0].stack)
    assert (functions[0], functions[-3:]) == (job.__name__, ["innermost", "forever", "wait"])


def hog():
    time.sleep(0.8)  # The culprit.


async def blocks():
    hog()


async def blocks_in_a_child():
    await asyncio.gather(blocks())


@pytest.mark.real_time
@pytest.mark.parametrize("job", [blocks, blocks_in_a_child])
async def test_the_watchdog_names_the_task_and_the_line(job):
    async with recorded(loop_block_threshold=0.4) as (sup, events):
        sup.add(TaskSpec.worker(forever))
        await sup.add(job)
        on_uvloop = not isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)
        is_untold = job is blocks_in_a_child and on_uvloop and sys.version_info < (3, 12)
        event = await events.wait_for("loop_blocked", task=None if is_untold else job.__name__)
        assert sup.stats().loop_lag >= event.duration > 0.4
    assert "# The culprit." in event.stack.splitlines()[-1]


@pytest.mark.real_time
async def test_the_watchdog_says_when_it_was_no_supervised_task():
    async with recorded(loop_block_threshold=0.4) as (sup, events):
        sup.add(TaskSpec.worker(forever))
        await settle()
        hog()
    (event,) = [event for event in events.find("loop_blocked") if "in hog" in (event.stack or "")]
    assert (event.task, "not a supervised task" in event.detail) == (None, True)


@pytest.mark.real_time
async def test_when_native_code_holds_the_gil_nobody_is_blamed():
    async def native():
        ctypes.PyDLL(None).usleep(900_000)

    async def innocent():
        time.sleep(0.1)

    async with recorded(loop_block_threshold=0.5) as (sup, events):
        sup.add(native)
        sup.add(innocent)
        event = await events.wait_for("loop_blocked")
    assert (event.task, "uncertain" in event.detail, event.duration > 0.7) == (None, True, True)


@pytest.mark.real_time
async def test_many_short_blocks_are_nobodys_fault():
    async def brief():
        time.sleep(0.025)

    async with recorded(loop_block_threshold=0.5) as (sup, events):
        for _ in range(40):  # As many as start in one turn of the loop.
            sup.add(brief)
        assert (await events.wait_for("loop_blocked")).task is None


def test_a_block_that_lasts_is_reported_while_it_lasts_and_takes_health_down(monkeypatch):
    monkeypatch.setattr(watchdog, "_REPORT_EVERY", 0.3)
    monkeypatch.setattr(health, "LOOP_STUCK_AFTER", 0.5)
    release = threading.Event()
    events = Recorder()

    async def stuck():
        release.wait()

    with Supervisor(subscribers=[events], loop_block_threshold=0.1) as sup:
        sup.add(stuck)
        try:
            eventually(lambda: events.find("loop_blocked", task="stuck"))
            eventually(lambda: sup.health().status == "down")
        finally:
            release.set()
        eventually(lambda: sup.health().status == "ok")


@pytest.mark.parametrize("critical", [False, True])
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda **options: TaskSpec.worker(boom, **options), "boom is crash-looping"),
        (lambda **options: TaskSpec.periodic(forever, 10, **options), "forever is overdue"),
    ],
)
async def test_health_names_the_long_lived_task_in_trouble(make, reason, critical):
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(make(critical=critical))
        sup.add(TaskSpec.restartable(boom, name="only a job"))
        assert sup.health() == ("ok", ())
        await asyncio.sleep(30)
        assert sup.health().status == ("down" if critical else "degraded")
        assert all(reason in each for each in sup.health().reasons)
        handle.cancel()
        await handle
        assert sup.health() == ("ok", ())
        sup.request_shutdown()
    assert sup.health().status == Supervisor().health().status == "down"


async def test_a_dead_long_lived_task_degrades_health_until_it_is_added_again():
    spec = TaskSpec.worker(Script(FatalError(), 99), name="feed")
    async with Supervisor() as sup:
        await sup.add(spec)
        assert sup.health() == ("degraded", ("Task feed ended by failure and no longer runs.",))
        sup.add(spec)
        assert sup.health().status == "ok"


async def test_slow_but_healthy_schedules_are_never_overdue():
    specs = [
        TaskSpec.cron(Script(7200), "0 3 * * 1-5", name="weekdays"),
        TaskSpec.periodic(Script(50), every=1, fixed_rate=False, timeout=60, name="slow"),
        TaskSpec.periodic(Script(), every=600, jitter=500, delay=9000, name="jittered"),
    ]
    async with Supervisor(specs=specs) as sup:
        for _ in range(700):
            await asyncio.sleep(997)
            assert sup.health() == ("ok", ())


async def test_a_names_figures_are_those_of_its_worst_task():
    def spec(*steps):
        return TaskSpec.periodic(
            Script(*steps),
            10,
            name="n",
            unique=False,
            backoff=Backoff.constant(3),
            max_concurrent=2,
        )

    began = wall_clock().timestamp()
    async with Supervisor(grace=0, log_failures=False) as sup:
        sup.add(spec(0)), sup.add(spec(0, OSError))
        for delay in (17, 17.5, 18):
            sup.add(spec(999), delay=delay)
        await asyncio.sleep(18.5)
        name = sup.stats().names["n"]
    assert (name.failing, name.streak, name.long_lived) == (1, 3, True)
    times = name.last_success, name.success_deadline, name.oldest_attempt_start, name.oldest_waiting
    assert [time - began for time in times] == [0, 30, 17, 18]
    busy = {state: count for state, count in name.states.items() if count}
    assert busy == {"ready": 1, "running": 2, "backoff": 1, "scheduled": 1}


@given(st.lists(st.tuples(st.integers(0, 3), st.none() | st.integers(0, 5), st.booleans())))
def test_the_earliest_second_is_right_after_any_moves(moves):
    seconds = EarliestTimeIndex()
    held = {}
    for task, second, look in moves:
        held[task] = seconds.replace(held.get(task), second)
        if look:
            assert seconds.earliest() == min(set(held.values()) - {None}, default=None)
