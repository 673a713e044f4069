"""Backoff, retry limits, workers and defaults."""

import asyncio
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.bodies import Script, boom, forever, now, recorded
from taskglass import Backoff, Supervisor, TaskDefaults, TaskError, TaskSpec

DOUBLING = Backoff.exponential(1, max=5, jitter="none")


@pytest.mark.parametrize(
    ("jitter", "low", "high"), [("none", 4, 4), ("equal", 2, 4), ("full", 0, 4), ("band", 1, 12)]
)
def test_jitter_spans_its_stated_range(jitter, low, high):
    backoff = Backoff.exponential(1, jitter=jitter)
    assert (backoff.delay(2, 0), backoff.delay(2, 1)) == (low, high)
    assert (len({backoff.delay(2) for _ in range(20)}) > 1) == (jitter != "none")


@given(
    st.integers(0, 10**400),
    st.floats(1e-9, 30),
    st.floats(1, allow_infinity=True),
    st.sampled_from(["none", "equal", "full", "band"]),
)
def test_a_delay_is_finite_and_within_floor_and_max(index, first, factor, jitter):
    delay = Backoff.exponential(first, factor, floor=0.5, jitter=jitter).delay(index)
    assert math.isfinite(delay)
    assert 0.5 <= delay <= 30


async def test_three_retries_allow_four_attempts():
    script = Script(OSError())
    async with recorded() as (sup, events):
        outcome = await sup.add(TaskSpec.restartable(script, max_retries=3, backoff=DOUBLING))
    assert (outcome.kind, outcome.attempts, script.starts) == ("failed", 4, [0, 1, 3, 7])
    assert [event.delay for event in events.find("attempt_failed")] == [1, 2, 4, None]
    assert [(e.attempt, e.delay) for e in events.find("retry_scheduled")] == [
        (2, 1),
        (3, 2),
        (4, 4),
    ]
    assert [event.streak for event in events.find("retries_exhausted")] == [4]


async def test_retries_are_unlimited_by_default():
    async with Supervisor(log_failures=False) as sup:
        outcome = await sup.add(TaskSpec.restartable(Script(*[OSError] * 200, 0)))
    assert (outcome.kind, outcome.attempts) == ("completed", 201)


async def test_retry_after_replaces_the_backoff_unless_it_is_garbage():
    script = Script(TaskError("", retry_after=90), TaskError("", retry_after=float("nan")), 0)
    async with Supervisor() as sup:
        await sup.add(TaskSpec.restartable(script, backoff=DOUBLING))
    assert script.starts == [0, 90, 92]


async def test_a_worker_restarts_after_success_which_resets_streak_and_backoff():
    script = Script(OSError(), OSError(), 0, OSError(), 1000)
    async with recorded() as (sup, events):
        sup.add(TaskSpec.worker(script, max_retries=2, backoff=DOUBLING))
        await asyncio.sleep(10)
    assert script.starts == [0, 1, 3, 4, 5]
    assert [event.streak for event in events.find("attempt_failed")] == [1, 2, 1]


async def test_a_workers_streak_ends_once_an_attempt_has_lasted_a_minute():
    async def worker():
        if now() > 5:
            await asyncio.sleep(100)
        raise OSError

    async with recorded() as (sup, events):
        sup.add(TaskSpec.worker(worker, max_retries=3, backoff=DOUBLING))
        await asyncio.sleep(66)
        assert sup.health().status == "degraded"
        await asyncio.sleep(2)
        assert sup.health().status == "ok"
        failure = await events.wait_for("attempt_failed", attempt=4)
    assert (failure.streak, failure.delay) == (1, 1)


async def test_defaults_fill_gaps_yield_to_none_and_spare_workers():
    defaults = TaskDefaults(timeout=2, max_retries=1, backoff=Backoff.constant(7))
    async with Supervisor(defaults=defaults) as sup:
        filled = sup.add(TaskSpec.restartable(forever))
        once = sup.add(forever)
        unlimited = sup.add(TaskSpec.once(asyncio.sleep, timeout=None), 10)
        script = Script(OSError(), OSError(), 100)
        worker = sup.add(TaskSpec.worker(script))
        await asyncio.sleep(50)
        assert (filled.outcome.attempts, once.outcome.attempts) == (2, 1)
        assert unlimited.outcome.ok
        assert (script.starts, worker.state) == ([0, 7, 14], "running")


async def test_a_retry_with_no_backoff_does_not_starve_the_loop():
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(TaskSpec.restartable(boom, backoff=Backoff.constant(0)))
        for _ in range(10):
            await asyncio.sleep(0)
        assert 5 <= handle.info().attempts <= 11
        sup.request_shutdown()
