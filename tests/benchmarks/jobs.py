"""Jobs with no exporter: against aiojobs, tenacity, asyncio.to_thread and APScheduler.

Neither side logs its failures here; `telemetry.py` compares the cost of that.
"""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

import aiojobs
import tenacity
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from taskglass import Backoff, Supervisor, TaskSpec


async def our_burst(work, limit=None):
    async with Supervisor(max_concurrent=limit, log_failures=False) as sup:
        with work.timed():
            for _ in range(work.size):
                sup.add(work.body)
            await sup.join()


def _scheduler(limit=None):
    return aiojobs.Scheduler(limit=limit, pending_limit=0, exception_handler=lambda *_: None)


async def aiojobs_burst(work, limit=None):
    scheduler = _scheduler(limit)
    with work.timed():
        for _ in range(work.size):
            await scheduler.spawn(work.body())
        while len(scheduler):  # Its own wait_and_close() would triple its cost.
            await asyncio.sleep(0)
    await scheduler.close()


async def our_steady(work, per_turn):
    async with Supervisor(log_failures=False) as sup:
        with work.timed():
            for batch in work.batches(per_turn):
                for _ in batch:
                    sup.add(work.body)
                await asyncio.sleep(0)
            await sup.join()


async def aiojobs_steady(work, per_turn):
    scheduler = _scheduler()
    with work.timed():
        for batch in work.batches(per_turn):
            for _ in batch:
                await scheduler.spawn(work.body())  # With no limit, this never suspends.
            await asyncio.sleep(0)
        while len(scheduler):
            await asyncio.sleep(0)
    await scheduler.close()


async def our_one_by_one(work):
    async with Supervisor(log_failures=False) as sup:
        with work.timed():
            for _ in range(work.size):
                await sup.add(work.body)


async def aiojobs_one_by_one(work):
    scheduler = _scheduler()
    with work.timed():
        for _ in range(work.size):
            job = await scheduler.spawn(work.body())
            try:  # noqa: SIM105 (suppress would add to the peer's cost)
                await job.wait()
            except ValueError:
                pass
    await scheduler.close()


async def our_retries(work):
    spec = TaskSpec.restartable(work.body, timeout=60, max_retries=3, backoff=Backoff.constant(0))
    async with Supervisor(log_failures=False) as sup:
        with work.timed():
            for key in range(work.size):
                sup.add(spec, key)
            await sup.join()


async def tenacity_retries(work):
    @tenacity.retry(stop=tenacity.stop_after_attempt(4), wait=tenacity.wait_fixed(0))
    async def job(key):
        async with asyncio.timeout(60):
            await work.body(key)

    with work.timed():
        async with asyncio.TaskGroup() as group:
            for key in range(work.size):
                group.create_task(job(key))


async def to_thread_burst(work):
    with work.timed():
        calls = (asyncio.to_thread(work.body) for _ in range(work.size))
        await asyncio.gather(*calls, return_exceptions=True)


async def to_thread_one_by_one(work):
    with work.timed():
        for _ in range(work.size):
            with suppress(ValueError):
                await asyncio.to_thread(work.body)


async def fire_all(work, first_tick):
    """Processor time from just before a tick that all tasks share until all have run."""
    assert time.time() < first_tick - 0.05, "setting up took too long"
    await asyncio.sleep(first_tick - 0.02 - time.time())
    with work.timed():
        await asyncio.sleep(0.02)
        while work.calls < work.size:
            await asyncio.sleep(0)
        for _ in range(3):  # Lets the last runs do their bookkeeping.
            await asyncio.sleep(0)


async def our_periodic(work):
    first_tick = time.time() + 0.2 + work.size * 30e-6
    spec = TaskSpec.periodic(work.body, every=3600)
    async with Supervisor(log_failures=False) as sup:
        for _ in range(work.size):
            sup.add(spec, delay=max(first_tick - time.time(), 0))
        await fire_all(work, first_tick)


def apscheduler_with(body, size, first_tick):
    scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
    start = {"next_run_time": datetime.fromtimestamp(first_tick, UTC)} if first_tick else {}
    for _ in range(size):
        scheduler.add_job(body, "interval", seconds=3600, **start)
    scheduler.start()
    return scheduler


async def apscheduler_periodic(work):
    first_tick = time.time() + 0.2 + work.size * 400e-6
    scheduler = apscheduler_with(work.body, work.size, first_tick)
    await fire_all(work, first_tick)
    scheduler.shutdown(wait=False)
