"""`taskglass.testing` itself, and the public types."""

import asyncio
import inspect
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import create_autospec

import pytest

import taskglass
from support.bodies import boom, ok
from taskglass import (
    CapacityError,
    ConfigError,
    FileLeader,
    NotRunningError,
    Supervisor,
    TaskSpec,
    current,
    testing,
)


def test_a_day_of_cron_and_retries():
    events = testing.Recorder()

    async def main():
        async with Supervisor(
            specs=[TaskSpec.cron(boom, "@hourly")], subscribers=[events], log_failures=False
        ):
            await events.wait_for("retries_exhausted", times=24)
            return testing.wall_clock()

    end = testing.run(main(), start=datetime(2031, 5, 1, tzinfo=UTC))
    assert (end.day, end.hour, len(events.find("attempt_failed", task="boom"))) == (2, 0, 96)


async def test_the_recorder_refuses_to_mislead():
    events = testing.Recorder(limit=3)
    async with Supervisor(subscribers=[events]) as sup:
        with pytest.raises(ConfigError, match="task_id"):
            events.find(name="ok")
        await sup.add(ok)
        with pytest.raises(CapacityError):
            events.find()
    events = testing.Recorder()
    await Supervisor(subscribers=[events]).run()
    with pytest.raises(NotRunningError, match="0 of 1"):
        await events.wait_for("task_added")


@pytest.mark.real_time
async def test_the_virtual_clock_needs_the_virtual_loop():
    with pytest.raises(ConfigError, match=r"testing\.run"):
        testing.step_wall_clock(1)
    await asyncio.sleep(0)


@pytest.mark.service
def test_mypy_accepts_right_calls_and_refuses_wrong_ones(tmp_path):
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir",
        tmp_path,
        Path(__file__).with_name("typed_calls.py"),
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


async def test_wait_for_looks_at_each_event_once():
    class Name:
        def __eq__(self, other):
            looks.append(other)
            return True

        __hash__ = None

    looks = []
    events = testing.Recorder()
    async with Supervisor(specs=[TaskSpec.periodic(ok, every=1)], subscribers=[events]):
        await events.wait_for("attempt_succeeded", times=200, task=Name())
    assert len(looks) == 200


def test_the_end_of_a_run_waits_for_the_executor_in_real_time():
    class Slow(ThreadPoolExecutor):
        def shutdown(self, wait=True):
            time.sleep(0.01)
            super().shutdown(wait)

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(Slow())
        return loop

    assert testing.run(main()).time() < 60


def test_public_classes_are_plain_python_in_every_build():
    for value in (getattr(taskglass, name) for name in taskglass.__all__):
        if inspect.isclass(value):
            assert inspect.getsource(value).lstrip().startswith("class "), value
    assert create_autospec(Supervisor, instance=True).add(print)


def test_a_function_can_be_called_under_a_stand_in():
    def export(rows):
        context = taskglass.current()
        for done, _ in enumerate(rows, 1):
            with context.protect():
                context.progress(done, len(rows), tenant=context.slot)
            context.heartbeat()
            if done == 2:
                context.cancel()
            if context.wait(3600):
                return context.call_on_loop(asyncio.sleep, 0, context.attempt)

    with testing.StandIn(attempt=3, slot=42) as task:
        assert export("abc") == 3
    assert [tuple(report) for report in task.reports][-1] == (2, 3, {"tenant": "42"})
    assert (task.heartbeats, task.waits, task.canceled) == (2, [3600, 3600], True)
    with pytest.raises(taskglass.NotRunningError, match="StandIn"):
        taskglass.current()
    assert {name for name in dir(taskglass.TaskContext) if name[0] != "_"} <= set(dir(task))


async def test_a_stand_in_can_stop_a_coroutine():
    async def worker():
        await taskglass.current().stopped()

    with testing.StandIn() as task:
        running = asyncio.create_task(worker())
    await asyncio.sleep(5)
    assert not running.done()
    task.stop()
    await running


def test_a_stand_in_has_needs_and_keeps_what_is_provided():
    db = TaskSpec.worker(print)
    other = TaskSpec.worker(print)
    with testing.StandIn(needs={db: "connection"}) as task:
        current().ready(current().need(db))
        with pytest.raises(ConfigError, match="needs="):
            current().need(other)
        with pytest.raises(NotRunningError, match="needs a supervisor"):
            current().children()
    assert task.provided == ["connection"]


async def test_time_stands_still_as_a_saved_claim_goes_to_a_thread(tmp_path, monkeypatch):
    loop = asyncio.get_running_loop()
    ticks = []
    monkeypatch.setattr("taskglass.testing._virtual_time._THREAD_PATIENCE", 10)

    def tick():
        time.sleep(0.005)
        ticks.append(loop.time())

    def give_other_threads_a_turn():
        time.sleep(0.002)
        return False

    spec = TaskSpec.periodic(tick, every=60, singleton=True, jitter=0)
    async with Supervisor(specs=spec, leader=FileLeader(tmp_path / "lock")):
        loop.clock.holds.insert(1, give_other_threads_a_turn)
        await asyncio.sleep(1_230)
    assert ticks == pytest.approx(range(0, 1_230, 60), abs=0.001)


async def test_no_attempt_begins_between_the_look_at_the_threads_and_the_skip():
    loop = asyncio.get_running_loop()
    go = threading.Event()
    begun = threading.Event()
    began_meanwhile = []

    def add_from_outside():
        go.wait()
        sup.add(begun.set)

    def let_it_add():
        loop.clock.holds.remove(let_it_add)
        go.set()
        began_meanwhile.append(begun.wait(0.1))
        return False

    async with Supervisor() as sup:
        (adder := threading.Thread(target=add_from_outside)).start()
        loop.clock.holds.append(let_it_add)
        await asyncio.sleep(60)
        adder.join()
        await sup.join()
    assert (began_meanwhile, begun.is_set()) == ([False], True)
