"""An event loop that never sleeps must still let other threads have the GIL."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import pytest

from support import eventually_async
from support.bodies import Script, recorded
from taskglass import Backoff, Supervisor, TaskSpec
from taskglass._engine.run import gil_sharing
from taskglass._util import gil


async def compute_until(condition, patience=30):
    """In turns too short for the interpreter to force a switch of threads."""
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline
        turn_ends = time.monotonic() + 0.001
        while time.monotonic() < turn_ends:
            pass
        await asyncio.sleep(0)


@pytest.fixture
def clocks(monkeypatch):
    """Notes pauses and looks. The loop counts as busy whatever else the machine is doing."""
    seen = SimpleNamespace(pauses=[], looks=0, share=1)

    def thread_time():
        if threading.current_thread() is not threading.main_thread():
            return 0  # The loop of another test's supervisor.
        seen.looks += 1
        return seen.share * time.monotonic()

    def sleep(_):
        seen.pauses.append(gil._last_pause.at)

    monkeypatch.setattr(gil_sharing, "thread_time", thread_time)
    monkeypatch.setattr(gil, "sleep", sleep)
    return seen


def takes_the_gil_often():
    for _ in range(100):
        time.sleep(0.0001)


@pytest.mark.real_time
async def test_threads_make_progress_beside_it_and_it_is_not_reported_as_blocked():
    async with recorded(loop_block_threshold=5) as (sup, events):
        handle = sup.add(takes_the_gil_often)
        await compute_until(lambda: handle.state == "finished")
    assert (await handle).kind == "completed"
    assert not events.find("loop_blocked")


@pytest.mark.real_time
async def test_only_a_busy_loop_pauses(clocks):
    clocks.share = 0.2
    async with Supervisor():
        await eventually_async(lambda: clocks.looks > 4)
        assert not clocks.pauses
        clocks.share = 1
        await eventually_async(lambda: len(clocks.pauses) > 3)


@pytest.mark.real_time
async def test_several_supervisors_pause_a_loop_no_more_often_than_one(clocks):
    async with AsyncExitStack() as stack:
        for index in range(5):
            await stack.enter_async_context(Supervisor(name=f"sup{index}"))
        await eventually_async(lambda: len(clocks.pauses) > 20)
    # uvloop's timers count whole milliseconds from the start of a turn, so some come early.
    gaps = sorted(later - earlier for earlier, later in pairwise(clocks.pauses))
    assert gaps[len(gaps) // 2] > 0.008


@pytest.mark.real_time
async def test_the_pauses_end_with_the_supervisor(clocks):
    async with Supervisor():
        await eventually_async(lambda: clocks.pauses)
    looks = clocks.looks
    await asyncio.sleep(0.05)  # Its timer would be due before this one.
    assert clocks.looks == looks


async def test_virtual_time_has_no_timer_for_it(clocks):
    async with Supervisor():
        await asyncio.sleep(60)
    assert clocks.looks == 0


@pytest.mark.real_time
async def test_a_supervisor_on_a_thread_pauses_its_callers_loop_until_it_ends(clocks):
    sup = Supervisor()
    sup.start_in_thread()
    await eventually_async(lambda: len(clocks.pauses) > 3)
    await sup.shutdown()
    await asyncio.sleep(0)
    looks = clocks.looks
    await asyncio.sleep(0.05)  # Its timer would be due before this one.
    assert clocks.looks == looks


@pytest.mark.real_time
async def test_a_supervisor_on_a_thread_makes_progress_beside_its_callers_loop():
    with Supervisor() as sup:
        handle = sup.add(takes_the_gil_often)
        await compute_until(lambda: handle.state == "finished")
        await sup.shutdown()
    assert handle.outcome.ok


@pytest.mark.real_time
async def test_a_users_mock_of_sleep_sees_no_call(monkeypatch):
    monkeypatch.setattr(gil_sharing, "_BUSY_SHARE", 0)
    began = time.monotonic()
    with mock.patch("time.sleep") as sleep:
        async with recorded() as (sup, _):
            await compute_until(lambda: sup.add(Script(0)) and gil.has_paused_since(began))
    sleep.assert_not_called()


def test_a_loop_whose_time_is_patched_skips_a_backoff_and_is_not_looked_at(clocks):
    loop = asyncio.SelectorEventLoop()
    skipped = 0.0
    select = loop._selector.select
    spec = TaskSpec.restartable(Script(ValueError(), 0), backoff=Backoff.constant(3_600))

    def skip_ahead(timeout):
        nonlocal skipped
        skipped += timeout or 0
        return select(0 if timeout else timeout)

    async def main():
        async with Supervisor(log_failures=False) as sup:
            loop._selector.select = skip_ahead
            outcome = await sup.add(spec)
            loop._selector.select = select
        return outcome

    loop.time = lambda: time.monotonic() + skipped
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        assert runner.run(main()).ok
    assert 1_800 <= skipped < 7_200 and clocks.looks == 0
