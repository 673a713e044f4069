"""What is read of other threads on a free-threaded build. Any build can take those paths."""

import asyncio
import re
import sys
import threading
import time

import pytest

from support import eventually
from support.bodies import forever, output_of, recorded
from taskglass import Supervisor, TaskSpec


@pytest.fixture(autouse=True)
def no_gil(monkeypatch):
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)


def hält(release):
    release.wait()


def on_a_thread(release):
    hält(release)


async def on_the_loop(release):
    hält(release)


@pytest.mark.parametrize("job", [on_a_thread, on_the_loop])
def test_another_thread_sees_the_line_that_blocks(job):
    release = threading.Event()
    with Supervisor() as sup:
        handle = sup.add(job, release)
        try:
            eventually(lambda: "release.wait()" in (handle.stack() or ""))
            assert re.findall(r", in (\S+)", handle.stack())[:2] == [job.__name__, "hält"]
        finally:
            release.set()


def test_another_thread_gets_the_await_chain_from_the_loop():
    with Supervisor(grace=0) as sup:
        handle = sup.add(forever)
        try:
            eventually(lambda: "in wait" in (handle.stack() or ""))
        finally:
            handle.cancel()


async def test_a_timeout_gives_the_await_chain():
    async with recorded() as (sup, events):
        await sup.add(TaskSpec.once(forever, timeout=1))
    assert "in forever" in events.find("attempt_timed_out")[0].stack


@pytest.mark.real_time
@pytest.mark.skipif(sys.version_info < (3, 12), reason="No such build lacks Task.get_context.")
async def test_the_watchdog_names_the_task_and_the_line():
    async def blocks():
        time.sleep(0.8)  # The culprit.

    async with recorded(loop_block_threshold=0.4) as (sup, events):
        sup.add(blocks)
        event = await events.wait_for("loop_blocked", task="blocks")
    assert "# The culprit." in event.stack


async def test_virtual_time_waits_for_a_thread_that_computes_and_not_for_one_that_waits():
    def computes():
        began.set()
        sum(range(100_000))
        loop.call_soon_threadsafe(answer.set_result, 7)
        release.wait()

    loop = asyncio.get_running_loop()
    answer = loop.create_future()
    began = threading.Event()
    release = threading.Event()
    threading.Thread(target=computes).start()
    try:
        began.wait()
        assert await asyncio.wait_for(answer, 60) == 7
        await asyncio.sleep(86_400)
    finally:
        release.set()


def test_taking_stacks_of_busy_tasks_does_not_crash():
    """Only a free-threaded build can crash here."""
    source = """
        import asyncio, contextlib, time
        from taskglass import Supervisor, current

        def fails(depth):
            if not depth:
                raise ValueError
            fails(depth - 1)

        def on_a_thread():
            while not current().stopping:
                with contextlib.suppress(ValueError):
                    fails(4)

        async def nested(depth):
            await (nested(depth - 1) if depth else asyncio.sleep(0))

        async def on_the_loop():
            while True:
                await nested(4)

        async def in_an_executor():
            while True:
                await asyncio.to_thread(sum, range(99))

        with Supervisor() as sup:
            handles = [sup.add(job) for job in (on_a_thread, on_the_loop, in_an_executor)]
            end = time.monotonic() + 1
            while time.monotonic() < end:
                for handle in handles:
                    handle.stack()
            print([handle.cancel() for handle in handles])
    """
    assert output_of(source) == "[True, True, True]\n"
