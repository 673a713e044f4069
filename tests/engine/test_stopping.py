"""Cancels, timeouts, protect() and force-abort."""

import asyncio
import contextvars
import time
from contextlib import suppress

import pytest

from support.bodies import Script, forever, now, ok, recorded, settle, stubborn
from taskglass import AttemptTimeout, Backoff, Supervisor, TaskSpec, current


async def test_only_the_first_cancel_counts_and_an_unstarted_job_never_runs():
    script = Script()
    async with Supervisor() as sup:
        handle = sup.add(script)
        assert [handle.cancel(), handle.cancel()] == [True, False]
        assert (handle.outcome.kind, handle.outcome.attempts) == ("canceled", 0)
        done = sup.add(ok)
        await done
        assert not done.cancel()
    assert script.starts == []


@pytest.mark.parametrize("ending", ["value", OSError("in clean-up"), None])
async def test_after_a_cancel_the_outcome_is_canceled_whatever_the_function_does(ending):
    async def job():
        try:
            await forever()
        except asyncio.CancelledError:
            assert current().stopping
            await asyncio.sleep(3)  # There is no second cancel.
            if ending == "value":
                return ending
            if ending:
                raise ending from None
            raise

    async with Supervisor() as sup:
        handle = sup.add(TaskSpec.restartable(job))
        await settle()
        handle.cancel()
        assert handle.state == "stopping"
        outcome = await handle
        assert (outcome.kind, outcome.attempts, now()) == ("canceled", 1, 3)
        assert (outcome.value or outcome.error) is ending


@pytest.mark.parametrize("ending", [None, KeyError()])
async def test_past_its_timeout_an_attempt_is_timed_out_whatever_it_does(ending):
    async def job():
        with suppress(asyncio.CancelledError):
            await forever()
        if ending:
            raise ending

    spec = TaskSpec.restartable(job, timeout=2, max_retries=1, fatal_on=(KeyError, OSError))
    async with recorded() as (sup, events):
        outcome = await sup.add(spec)
    assert (outcome.kind, outcome.attempts) == ("failed", 2)
    assert isinstance(outcome.error, AttemptTimeout)
    assert outcome.error.__cause__ is ending
    assert [(round(e.duration), e.timeout) for e in events.find("attempt_timed_out")] == [
        (2, 2)
    ] * 2


async def test_a_timeout_is_not_retried_if_the_spec_says_so():
    async with Supervisor() as sup:
        outcome = await sup.add(TaskSpec.restartable(forever, timeout=1, retry_on_timeout=False))
    assert (outcome.kind, outcome.attempts) == ("failed", 1)


async def test_the_wait_to_start_does_not_count_towards_the_timeout():
    async with recorded(max_concurrent=1) as (sup, events):
        sup.add(asyncio.sleep, 10)
        assert (await sup.add(TaskSpec.once(asyncio.sleep, timeout=2), 1)).ok
    assert [round(event.waited) for event in events.find("attempt_succeeded")] == [0, 10]


@pytest.mark.real_time
async def test_blocking_the_loop_past_the_timeout_and_then_failing_is_a_timeout():
    async def blocks():
        time.sleep(0.05)
        raise OSError

    async with Supervisor() as sup:
        outcome = await sup.add(TaskSpec.once(blocks, timeout=0.01))
    assert isinstance(outcome.error, AttemptTimeout)


async def test_heartbeats_put_off_the_heartbeat_timeout():
    async def beats():
        for _ in range(5):
            await asyncio.sleep(2)
            current().heartbeat()
        await forever()

    async with Supervisor() as sup:
        handle = sup.add(TaskSpec.once(beats, heartbeat_timeout=3))
        await asyncio.sleep(5)
        assert sup.stats().names["beats"].last_heartbeat == handle.info().added_at + 4
        assert "no heartbeat for 3 s" in str((await handle).error)
        assert now() == 13
        assert sup.stats().names["beats"].last_heartbeat is None


@pytest.mark.parametrize("between", [0, 1])
async def test_a_loop_of_protected_blocks_stops_between_two_of_them(between):
    steps = []

    async def job():
        while True:
            with current().protect():
                steps.append("in")
                await asyncio.sleep(1)
                with current().protect():
                    await asyncio.sleep(1)
                await asyncio.sleep(1)
                steps.append("out")
            if between:
                await asyncio.sleep(between)

    async with Supervisor() as sup:
        handle = sup.add(job)
        await asyncio.sleep(0.5)
        handle.cancel()
        assert ((await handle).kind, now(), steps) == ("canceled", 3, ["in", "out"])


async def test_a_task_may_cancel_itself_inside_a_protected_block():
    async def job():
        with current().protect():
            assert current().cancel()
            await asyncio.sleep(2)
        await forever()

    async with Supervisor() as sup:
        assert ((await sup.add(job)).kind, now()) == ("canceled", 2)


async def test_protect_does_not_hold_back_a_timeout():
    async def job():
        with current().protect():
            await forever()

    async with Supervisor() as sup:
        handle = sup.add(TaskSpec.once(job, timeout=5))
        await settle()
        handle.cancel()
        assert ((await handle).kind, now()) == ("canceled", 5)


async def test_after_the_grace_protected_code_is_cancelled_anyway():
    async def job():
        with current().protect():
            await forever()

    async with Supervisor(grace=4) as sup:
        handle = sup.add(job)
        await settle()
        handle.cancel()
        assert ((await handle).kind, now()) == ("force_aborted", 4)


async def test_code_that_swallows_cancels_is_closed_in_its_own_context():
    variable = contextvars.ContextVar("variable")
    closed_with = []

    async def job():
        token = variable.set("mine")
        try:
            await stubborn()
        finally:
            closed_with.append(variable.get())
            variable.reset(token)

    async with recorded(grace=4) as (sup, events):
        outcome = await sup.add(TaskSpec.restartable(job, timeout=1))
        assert (outcome.kind, outcome.attempts, closed_with) == ("force_aborted", 1, ["mine"])
        assert 5 < now() <= 6
        assert sup.health().status == "ok"
    assert "in stubborn" in events.find("attempt_aborted")[0].stack


def survivor(release):
    async def survives():
        while not release.is_set():
            with suppress(BaseException):
                await asyncio.sleep(1)

    return survives


async def test_a_survivor_is_abandoned_with_its_slot_but_without_its_permit():
    release = asyncio.Event()
    async with Supervisor(grace=1, max_concurrent=1) as sup:
        first = sup.submit(TaskSpec.once(survivor(release), timeout=1), slot="s")
        second = sup.submit(ok, slot="s")
        assert (await first).kind == "force_aborted"
        assert (await sup.add(ok)).ok
        await asyncio.sleep(100)
        assert (first.state, second.state, sup.health().status) == (
            "abandoned",
            "queued",
            "degraded",
        )
        release.set()
        assert (await second).ok
        assert (first.state, sup.health().status) == ("finished", "ok")


async def test_a_long_lived_task_that_only_timed_out_resumes_when_its_code_ends():
    release = asyncio.Event()
    async with Supervisor(grace=1) as sup:
        handle = sup.add(TaskSpec.periodic(survivor(release), every=5, timeout=1))
        await asyncio.sleep(100)
        assert (handle.state, handle.outcome, handle.info().attempts) == ("abandoned", None, 1)
        release.set()
        await asyncio.sleep(2)
        assert handle.info().attempts > 1


async def test_a_cancel_ends_a_backoff_at_once():
    async with Supervisor() as sup:
        handle = sup.add(TaskSpec.restartable(Script(OSError()), backoff=Backoff.constant(60)))
        await settle()
        assert handle.state == "backoff"
        handle.cancel()
        assert (handle.outcome.kind, handle.outcome.attempts) == ("canceled", 1)


@pytest.mark.real_time
async def test_a_stranger_who_cancels_our_asyncio_task_before_it_starts_causes_a_failure():
    async with Supervisor() as sup:
        before = asyncio.all_tasks()
        handle = sup.add(ok)
        (asyncio.all_tasks() - before).pop().cancel()
        assert (await handle).kind == "failed"
