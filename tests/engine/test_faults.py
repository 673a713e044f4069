"""Errors in the engine and in users' exceptions, and shortages: nothing is stranded."""

import asyncio
import gc
import sys
import threading
from datetime import timedelta, tzinfo
from itertools import count

import pytest

from support import eventually, eventually_async
from support.bodies import Script, boom, forever, now, ok, output_of, recorded, settle
from taskglass import (
    COMPILED,
    Backoff,
    ConfigError,
    CriticalTaskError,
    Limit,
    State,
    Supervisor,
    TaskError,
    TaskSpec,
)
from taskglass._engine.task.states import TRANSITIONS


def broken(attribute, base):
    def fail(self):
        raise KeyError(attribute)

    return type("Broken", (base,), {attribute: property(fail), "__init__": lambda self: None})()


@pytest.mark.parametrize(
    "attribute", ["retry_after", "exit_code", "__class__", "__notes__", "__cause__"]
)
async def test_an_exception_that_cannot_be_read_is_an_ordinary_failure(attribute):
    async def work():
        raise broken(attribute, TaskError)

    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(TaskSpec.worker(work, critical=True, backoff=Backoff.constant(10)))
        await asyncio.sleep(35)
        assert (handle.state, handle.info().attempts) == ("backoff", 4)
        assert sup.health().status == "down"


@pytest.mark.parametrize(
    "backoff",
    [
        Backoff("1", 2, 30, 0, "none"),
        Backoff(1, None, 30, 0, "none"),
        Backoff.constant(1)._replace(max=float("nan")),
        Backoff.constant(1)._replace(jitter="some"),
        type("Own", (Backoff,), {"delay": lambda *_: 1 / 0}).constant(1),
    ],
)
def test_a_backoff_that_was_built_unchecked_is_refused_by_the_spec(backoff):
    with pytest.raises(ConfigError, match="is not valid"):
        TaskSpec.worker(ok, backoff=backoff)


class FailingZone(tzinfo):
    """The one object of a user's that the engine has to ask as it works."""

    fails = False

    def utcoffset(self, moment):
        if self.fails:
            raise OSError("the zone database is gone")
        return timedelta(0)

    def dst(self, moment):
        return timedelta(0)


@pytest.mark.parametrize("when", ["begin", "end", "resume", "hand-over"])
async def test_an_internal_error_ends_that_task_alone_and_is_told(when, caplog):
    zone = FailingZone()
    spec = TaskSpec.cron(Script(10), "* * * * *", tz=zone, name="report")
    async with recorded(max_concurrent=1, log_failures=False) as (sup, events):
        if when == "hand-over":
            sup.submit(Script(100), slot="s")
        handle = sup.submit(spec, slot="s")
        behind = sup.submit(ok, slot="s")
        if when in ("resume", "hand-over"):
            handle.pause()
        await asyncio.sleep(65 if when == "end" else 30)
        zone.fails = True
        if when == "resume":
            with pytest.raises(OSError):
                handle.resume(200)
        elif when == "hand-over":
            handle.resume(200)
        outcome = await handle
        assert (outcome.kind, type(outcome.error)) == ("fatal", OSError)
        assert (await behind).ok
        reason = "Taskglass had an internal error in task report: OSError."
        assert (sup.health().status, reason in sup.health().reasons) == ("degraded", True)
        await asyncio.sleep(301)
        assert sup.health().reasons == ("Task report ended by failure and no longer runs.",)
        assert sup.stats().active == 0
    story = [event.kind for event in events.find(task_id=handle.id)]
    assert story.count("attempt_started") == outcome.attempts
    assert story[-1] == "task_finished"
    eventually(lambda: "the zone database is gone" in caplog.text)


async def test_an_internal_error_in_a_critical_task_shuts_down():
    zone = FailingZone()
    with pytest.raises(CriticalTaskError):
        async with Supervisor(specs=[TaskSpec.cron(ok, "* * * * *", tz=zone, critical=True)]):
            zone.fails = True
            await forever()


async def test_an_illegal_transition_raises():
    assert set(TRANSITIONS) == {"new", *State}
    async with Supervisor() as sup:
        handle = sup.add(ok, delay=1)
        with pytest.raises(RuntimeError, match="cannot go from scheduled to running"):
            handle._task.move("running")
        assert (await handle).ok


@pytest.mark.parametrize("call", ["add", "add_limited", "submit", "cancel", "pause"])
def test_ctrl_c_at_any_point_of_a_call_leaves_no_task_without_an_outcome(call):
    def interrupt_at(step):
        steps = count()

        def profile(frame, event, argument):
            # A signal is handled on entering a function and after a call into C.
            if event in ("call", "c_return") and next(steps) == step:
                raise KeyboardInterrupt

        return profile

    limited = TaskSpec.once(ok, limits=Limit("api", rate=9, trip_after=9, by="tenant"))
    for step in count():
        with Supervisor(grace=0, log_failures=False, max_concurrent=1) as sup:
            first = sup.submit(ok, slot="s", delay=1000)
            action = {
                "add": lambda: sup.add(ok),
                "add_limited": lambda: sup.add(limited, priority=1),
                "submit": lambda: sup.submit(ok, slot="s", policy="replace"),
                "cancel": first.cancel,
                "pause": first.pause,
            }[call]
            try:
                gc.disable()  # Python ignores an exception in a finalizer.
                sys.setprofile(interrupt_at(step))
                action()
            except KeyboardInterrupt:
                handles = [first, *sup.tasks()]
            else:
                break
            finally:
                sys.setprofile(None)
                gc.enable()
        assert all(handle.outcome for handle in handles), step
    assert step > (1 if COMPILED else 20)


async def test_a_late_stream_gets_the_event_that_was_or_would_have_been_published():
    async with Supervisor(log_failures=False) as sup:
        handles = [sup.add(Script(2)), sup.add(boom)]
        await sup.join()
        await asyncio.sleep(3600)
        first = [await anext(handle.events()) for handle in handles]
        await asyncio.sleep(3600)
        assert [await anext(handle.events()) for handle in handles] == first
        added_at = handles[0].info().added_at
    assert [event.duration for event in first] == [2, 0]
    assert [event.time_ns / 1e9 - added_at for event in first] == pytest.approx([2, 0], abs=1e-3)
    assert first[1].error.message == "boom"
    async with recorded() as (sup, events):
        await (handle := sup.add(ok))
        await asyncio.sleep(5)
        assert [await anext(handle.events())] == events.find("task_finished")


@pytest.mark.parametrize(
    ("spec", "more"),
    [
        (TaskSpec.once, False),
        (lambda fn: TaskSpec.restartable(fn, max_retries=0), False),
        (lambda fn: TaskSpec.restartable(fn, max_retries=1, backoff=Backoff.constant(99)), True),
    ],
)
async def test_run_now_on_a_running_job_says_whether_another_attempt_can_follow(spec, more):
    async def fails_slowly():
        await asyncio.sleep(1)
        raise OSError

    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(spec(fails_slowly))
        await settle()
        assert handle.run_now() is more
        assert (await handle).attempts == now() == 1 + more


@pytest.mark.real_time
@pytest.mark.parametrize("pool_threads", [0, 1])
async def test_with_no_new_thread_plain_jobs_wait(monkeypatch, pool_threads):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    release = threading.Event()
    async with Supervisor() as sup:
        for _ in range(pool_threads):
            await sup.add(int)
        await asyncio.to_thread(int)  # The test's own helper thread.
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            handles = [sup.add(release.wait) for _ in range(200)]
            assert (await sup.add(ok)).ok
            assert "No new thread can start" in sup.health().reasons[0]
            release.set()
            if pool_threads:
                await sup.join()
        assert [(await handle).kind for handle in handles] == ["completed"] * 200
        await eventually_async(lambda: sup.health().status == "ok")


def test_plain_jobs_share_the_threads_there_are_under_a_real_limit():
    assert output_of("""
        import resource, threading, time
        from taskglass import Limit, Supervisor

        with Supervisor() as sup:
            sup.add(int).wait()
            size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (size + 100 * 2**20, -1))
            release = threading.Event()
            try:
                while True:
                    threading.Thread(target=release.wait, daemon=True).start()
            except RuntimeError:
                handles = [sup.add(time.sleep, 0.001) for _ in range(100)]
                print(*{handle.wait().kind for handle in handles})
    """).split() == ["completed"]
