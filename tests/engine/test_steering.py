"""Pause, resume, run_now, update, cancel_attempt, next_attempt and progress."""

import asyncio

import pytest

from support.bodies import Script, boom, forever, now, ok, recorded, settle
from taskglass import Backoff, ConfigError, Supervisor, TaskSpec, current

HOUR = 3600


async def play(spec, until, **at):
    """Call `handle.<method>(**keywords)` at each time, and return when the attempts started."""
    async with Supervisor() as sup:
        handle = sup.add(spec)
        for method, when in at.items():
            when, keywords = when if isinstance(when, tuple) else (when, {})
            await asyncio.sleep(when - now())
            assert getattr(handle, method)(**keywords)
        await asyncio.sleep(until - now())
    return spec.fn.starts


def periodic(*steps, **options):
    return TaskSpec.periodic(Script(*steps), every=10, **options)


def retrying():
    return TaskSpec.restartable(Script(OSError(), 0), backoff=Backoff.constant(10))


@pytest.mark.parametrize(
    ("spec", "until", "steps", "starts"),
    [
        (periodic, 25, {"pause": 1, "resume": 2}, [0, 10, 20]),
        (periodic, 55, {"pause": 1, "resume": 35}, [0, 35, 40, 50]),
        (periodic, 25, {"pause": 1, "resume": (2, {"delay": 12})}, [0, 14, 20]),
        (lambda: periodic(5), 25, {"pause": 1, "resume": (2, {"delay": 12})}, [0, 14, 20]),
        (lambda: TaskSpec.cron(Script(), "* * * * *"), 190, {"pause": 1, "resume": 130}, [180]),
        (lambda: periodic(5), 55, {"pause": 1, "resume": (2, {"delay": 33})}, [0, 35, 40, 50]),
        (retrying, 99, {"pause": 1, "resume": 2}, [0, 10]),
        (retrying, 99, {"pause": 1, "resume": 50}, [0, 50]),
        (periodic, 25, {"run_now": 3}, [0, 3, 10, 20]),
        (lambda: periodic(2), 25, {"run_now": 1}, [0, 2, 10, 20]),
        (lambda: periodic(fixed_rate=False), 25, {"run_now": 3}, [0, 3, 13, 23]),
        (lambda: TaskSpec.cron(Script(), "* * * * *"), 70, {"run_now": 3}, [3, 60]),
        (retrying, 99, {"run_now": 1}, [0, 1]),
        (periodic, 13, {"update": (1, {"every": 4})}, [0, 4, 8, 12]),
        (periodic, 13, {"update": (7, {"every": 4})}, [0, 7, 11]),
        (lambda: periodic(2), 45, {"update": (1, {"every": 20})}, [0, 20, 40]),
        (
            lambda: TaskSpec.cron(Script(), "@daily"),
            130,
            {"update": (1, {"expression": "* * * * *"})},
            [60, 120],
        ),
        (lambda: periodic(99, 0), 25, {"cancel_attempt": 1}, [0, 10, 20]),
    ],
)
async def test_steering_moves_the_starts_as_documented(spec, until, steps, starts):
    assert await play(spec(), until, **steps) == starts


async def test_pause_lets_the_attempt_end_and_a_paused_task_is_not_in_trouble():
    async with recorded() as (sup, events):
        handle = sup.add(TaskSpec.periodic(boom, every=10, max_retries=None))
        await events.wait_for("attempt_failed", attempt=4)
        assert [handle.pause(), handle.pause(), handle.run_now()] == [True, False, False]
        await asyncio.sleep(HOUR)
        name = sup.stats().names["boom"]
        assert (handle.state, name.failing, name.success_deadline) == ("paused", 0, None)
        assert sup.health().status == "ok"
        assert [handle.resume(), handle.resume()] == [True, False]
        assert sup.stats().names["boom"].streak == 4


async def test_update_spares_the_running_attempt_and_the_spec():
    spec = TaskSpec.periodic(Script(5), every=10, max_retries=0)
    async with Supervisor() as sup:
        changed = sup.add(spec)
        other = sup.add(spec)
        await settle()
        changed.update(timeout=1)
        assert (await changed.next_attempt()).kind == "attempt_succeeded"
        assert (await changed.next_attempt()).kind == "attempt_timed_out"
        assert (await other.next_attempt()).kind == "attempt_succeeded"
        for bad in ({"every": 0}, {"name": "x"}, {"tz": "UTC"}):
            with pytest.raises(ConfigError, match=next(iter(bad))):
                changed.update(**bad)


async def test_next_attempt_cannot_miss_a_quick_thread_and_ends_with_the_task():
    async with Supervisor() as sup:
        handle = sup.add(TaskSpec.periodic(int, every=HOUR), delay=HOUR)
        for number in range(1, 50):
            handle.run_now()
            assert (await handle.next_attempt()).attempt == number
        pending = handle.next_attempt()
        handle.cancel()
        assert (await pending).kind == (await handle.next_attempt()).kind == "task_finished"
        assert not any((handle.pause(), handle.run_now(), handle.update(timeout=1)))


async def test_a_handles_stream_always_ends_with_task_finished():
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(TaskSpec.restartable(boom, max_retries=20))
        quiet = sup.add(ok)
        await quiet
        stream = handle.events(capacity=3)
        await handle
        assert [event.kind async for event in stream][3:] == ["task_finished"]
        assert stream.dropped > 50
    for finished in (handle, quiet):
        (last,) = [event async for event in finished.events()]
        assert (last.task_id, last.outcome) == (finished.id, finished.outcome.kind)


async def test_progress_reaches_info_and_events():
    async def job():
        for done in range(3):
            current().progress(done, 3, file="a.csv")
        await forever()

    async with recorded(grace=0) as (sup, events):
        handle = sup.add(job)
        await settle()
        assert handle.info().progress == (2, 3, {"file": "a.csv"})
        with pytest.raises(ConfigError, match=r"handle\.cancel"):
            handle.cancel_attempt()
        sup.request_shutdown()
    assert [event.progress.done for event in events.find("progress")] == [0, 1, 2]


@pytest.mark.parametrize("first_attempt", [5, OSError()], ids=["running", "in backoff"])
@pytest.mark.parametrize("cron", [False, True])
async def test_a_hold_in_the_middle_of_a_run_misses_no_ticks(first_attempt, cron):
    script = Script(first_attempt, 0)
    options = {"backoff": Backoff.constant(3)}
    spec = (
        TaskSpec.cron(script, "*/10 * * * * *", **options)
        if cron
        else TaskSpec.periodic(script, every=10, **options)
    )
    async with recorded() as (sup, events):
        handle = sup.add(spec)
        await events.wait_for("attempt_started")
        await asyncio.sleep(1)
        handle.pause()
        handle.resume(delay=105 - now())
        await asyncio.sleep(80)
        assert sup.health().status == "ok"
        await asyncio.sleep(125 - now())
    waits_for_its_tick = cron and first_attempt == 5
    assert script.starts[1:] == ([110, 120] if waits_for_its_tick else [105, 110, 120])
    assert not events.find("runs_missed")


async def test_the_last_resume_decides_the_delay():
    async with Supervisor() as sup:
        handle = sup.add(spec := periodic(5))
        await settle()
        assert all([handle.pause(), handle.resume(HOUR), handle.pause(), handle.resume()])
        await asyncio.sleep(11)
    assert spec.fn.starts == [0, 10]


async def test_update_leaves_a_ready_task_its_place_in_line():
    jobs = [Script(5), Script(5), Script(5)]
    async with Supervisor(max_concurrent=1) as sup:
        handles = [sup.add(job) for job in jobs]
        handles[0].update(timeout=1)  # It has its permit, and has not begun.
        handles[1].update(timeout=2)
        await sup.join()
    assert [job.starts for job in jobs] == [[0], [1], [3]]


async def test_only_a_run_that_will_happen_is_announced():
    async with recorded() as (sup, events):
        paused = sup.add(periodic(5))
        owner = sup.submit(forever, slot="a")
        sup.submit(ok, slot="a", delay=20, policy="drop")
        queued = sup.submit(ok, slot="a", delay=20)
        await settle()
        paused.pause()
        await asyncio.sleep(7 - now())
        assert not events.find("run_scheduled")
        paused.resume()
        owner.cancel()
        await owner
        announced = [(e.task_id, round(e.delay)) for e in events.find("run_scheduled")]
        assert announced == [(paused.id, 3), (queued.id, 13)]
