"""Virtual time beside other libraries' threads and test runners, and the recorder's time limit."""

import asyncio
import queue
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import Mock

import aiosqlite
import anyio
import pytest

from support import ROOT, needs_gil
from support.bodies import boom, now, ok, recorded
from taskglass import ConfigError, Supervisor, TaskSpec, testing
from taskglass.testing import _foreign_threads, _recorder

DAY = 86_400
WORK = 0.02

sees_sleeping_threads = needs_gil("a thread that waits or sleeps does not hold time back")


@contextmanager
def thread(target, *args):
    running = threading.Thread(target=target, args=args, daemon=True)
    running.start()
    try:
        yield
    finally:
        running.join(30)


async def queries():
    async with aiosqlite.connect(":memory:") as db:
        await db.create_function("work", 0, lambda: time.sleep(WORK))
        await db.execute("select work()")
        for _ in range(200):
            await asyncio.sleep(0.01)  # So that each query has to wake the thread.
            assert await db.execute_fetchall("select 1") == [(1,)]


async def own_pool():
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            await asyncio.wrap_future(pool.submit(threading.Event().wait, WORK))


async def anyio_thread():
    for _ in range(2):
        await anyio.to_thread.run_sync(time.sleep, WORK)


async def timer_and_future():
    future = asyncio.Future()
    threading.Timer(WORK, future.get_loop().call_soon_threadsafe, [future.set_result, 1]).start()
    await future


async def thread_and_event():
    loop = asyncio.get_running_loop()
    done = asyncio.Event()

    def work():
        time.sleep(WORK)
        loop.call_soon_threadsafe(done.set)

    with thread(work):
        await done.wait()


async def thread_between_queues():
    loop = asyncio.get_running_loop()
    jobs = queue.SimpleQueue()
    answers = asyncio.Queue()

    def work():
        for job in iter(jobs.get, None):
            loop.call_soon_threadsafe(answers.put_nowait, job)

    with thread(work):
        try:
            for job in range(200):
                await asyncio.sleep(0.01)
                jobs.put(job)
                assert await answers.get() == job
        finally:
            jobs.put(None)


@pytest.mark.parametrize(
    "job",
    [
        anyio_thread,
        thread_between_queues,
        pytest.param(queries, marks=sees_sleeping_threads),
        pytest.param(own_pool, marks=sees_sleeping_threads),
        pytest.param(timer_and_future, marks=sees_sleeping_threads),
        pytest.param(thread_and_event, marks=sees_sleeping_threads),
    ],
)
async def test_work_on_a_foreign_thread_does_not_time_out(job):
    async with Supervisor() as sup:
        (await sup.add(TaskSpec.once(job, timeout=60))).unwrap()


async def test_a_query_that_comes_while_the_thread_returns_from_the_last_does_not_time_out():
    async with aiosqlite.connect(":memory:") as db:
        for _ in range(2_000):
            await asyncio.sleep(1)
            async with asyncio.timeout(60):
                await db.execute_fetchall("select 1")


async def test_a_query_does_not_time_out_while_its_thread_still_looks_asleep(monkeypatch):
    position = _foreign_threads._position
    last = {}
    stale_looks = {}

    def lagging(thread):
        if stale_looks.get(thread) and not db._tx.empty():
            stale_looks[thread] -= 1
        else:
            last[thread] = position(thread)
        return last[thread]

    monkeypatch.setattr(_foreign_threads, "_position", lagging)
    async with aiosqlite.connect(":memory:") as db:
        await db.create_function("pause", 1, time.sleep)
        await asyncio.sleep(1)
        stale_looks[db._thread] = 1
        async with asyncio.timeout(60):
            await db.execute_fetchall("select pause(0.02)")


@sees_sleeping_threads
async def test_a_job_that_its_thread_has_taken_but_not_yet_named_does_not_time_out():
    loop = asyncio.get_running_loop()
    jobs = queue.SimpleQueue()

    def be_held_up():  # As by the collector, or by a busy machine.
        end = time.monotonic() + 0.15
        while time.monotonic() < end:
            time.sleep(0)

    def work():
        future = jobs.get()
        _ = be_held_up()
        loop.call_soon_threadsafe(future.set_result, "done")

    with thread(work):
        await asyncio.sleep(1)
        jobs.put(answer := loop.create_future())
        assert await asyncio.wait_for(asyncio.shield(answer), 60) == "done"


async def test_a_hung_query_still_times_out():
    release = threading.Event()
    async with aiosqlite.connect(":memory:") as db:
        await db.create_function("hang", 0, release.wait)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(db.execute("select hang()"), 0.05)
        release.set()


@pytest.mark.parametrize("has_proc", [True, False])
async def test_idle_and_unrelated_threads_do_not_hold_time_back(monkeypatch, has_proc):
    if not has_proc:
        monkeypatch.setattr(_foreign_threads, "open", Mock(side_effect=OSError), raising=False)
    loop = asyncio.get_running_loop()
    stop = threading.Event()
    messages = asyncio.Queue()
    ours, theirs = socket.socketpair()

    def listen():
        while message := theirs.recv(1):
            loop.call_soon_threadsafe(messages.put_nowait, message)

    def poll():
        while not stop.wait(0.001):
            time.sleep(0.001)

    async with aiosqlite.connect(":memory:") as db, Supervisor() as sup:
        await db.execute("select 1")
        sup.add(TaskSpec.worker(messages.get))
        with theirs, ThreadPoolExecutor(1) as pool, thread(listen), thread(poll), ours:
            try:
                await asyncio.wrap_future(pool.submit(int))
                with thread(sup.add(asyncio.sleep, DAY).wait):
                    for _ in range(365):  # At its real speed, this would outlast any test run.
                        await asyncio.sleep(DAY)
            finally:
                stop.set()


async def test_a_wait_that_runs_out_says_what_was_seen():
    async with recorded() as (sup, events):
        sup.add(TaskSpec.once(boom))
        with pytest.raises(TimeoutError) as raised:
            await events.wait_for("task_finished", task="boom", outcome="completed", timeout=DAY)
        assert now() == DAY
    assert "0 of 1 task_finished with task='boom', outcome='completed'" in str(raised.value)
    assert "1 attempt_failed" in str(raised.value)
    assert "task_finished task=boom outcome=failed" in str(raised.value)


@pytest.mark.parametrize("run", [testing.run, asyncio.run])
@pytest.mark.parametrize("specs", [[], [TaskSpec.periodic(ok, every=60)]])
def test_by_default_a_wait_is_limited_in_real_time(monkeypatch, run, specs):
    monkeypatch.setattr(_recorder, "DEFAULT_WAIT", 0.05)
    events = testing.Recorder()

    async def main():
        async with Supervisor(specs=specs, subscribers=[events]):
            with pytest.raises(TimeoutError, match=r"0\.05 s of real time.*timeout="):
                await events.wait_for("attempt_failed")

    run(main())


async def test_the_default_limit_allows_years_of_virtual_time():
    async with recorded() as (sup, events):
        sup.add(ok, delay=3 * 365 * DAY)
        await events.wait_for("task_finished")
        await events.wait_for("task_finished", timeout=0)
        with pytest.raises(ConfigError, match="timeout"):
            await events.wait_for("task_finished", timeout="1")


async def test_the_default_limit_starts_again_with_each_match(monkeypatch):
    real_time = [0.0]
    monkeypatch.setattr(_recorder, "monotonic", lambda: real_time[0])

    async def slow():
        real_time[0] += _recorder.DEFAULT_WAIT * 0.9

    async with recorded() as (sup, events):
        sup.add(TaskSpec.periodic(slow, every=60))
        await events.wait_for("attempt_succeeded", times=5)


@pytest.mark.service
@pytest.mark.parametrize(("heading", "other"), [("pytest-asyncio", "anyio"), ("anyio", "asyncio")])
@pytest.mark.parametrize("alone", [True, False])
def test_the_recipes_in_the_docs_pass(tmp_path, heading, other, alone):
    section = (ROOT / "docs/testing.md").read_text().split(f"\n## With {heading}\n")[1]
    for name, source in re.findall(r"```\w+\n# (\S+)\n(.*?)```", section.split("\n## ")[0], re.S):
        (tmp_path / name).write_text(source)
    command = [sys.executable, "-m", "pytest", *(["-p", f"no:{other}"] if alone else [])]
    command += ["-W", "error"] if alone else []
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (result.returncode, "1 passed" in result.stdout) == (0, True), result.stdout


def test_their_plugins_stay_out_of_this_suite(pytestconfig):
    assert not any(map(pytestconfig.pluginmanager.has_plugin, ["anyio", "asyncio"]))
