"""Tasks in company: a rate against aiojobs with aiolimiter, and how dispatch grows."""

import asyncio
import statistics
from itertools import chain

import aiojobs
from aiolimiter import AsyncLimiter

from benchmarks.work import Work, run
from taskglass import Limit, Supervisor, TaskSpec, current

PER = 0.1


def _rate(work, binds):
    """One that binds is far below what either side could start, and takes ten steps or more."""
    return min(max(work.size // 10, 1), 1_000) if binds else 10**9


async def our_rate(work, binds):
    spec = TaskSpec.once(work.body, limits=Limit("api", rate=_rate(work, binds), per=PER))
    async with Supervisor(log_failures=False) as sup:
        with work.timed():
            for _ in range(work.size):
                sup.add(spec)
            await sup.join()


async def aiolimiter_rate(work, binds):
    limiter = AsyncLimiter(_rate(work, binds), PER)
    done = asyncio.Event()
    scheduler = aiojobs.Scheduler(limit=None, pending_limit=0)

    async def job():
        await limiter.acquire()
        await work.body()
        if work.calls == work.size:
            done.set()

    with work.timed():
        for _ in range(work.size):
            await scheduler.spawn(job())
        await done.wait()
    await scheduler.close()


async def _plain(work):
    """For comparison: the collector and the processor's cache make any task dearer among more."""
    async with Supervisor(max_concurrent=60, log_failures=False) as sup:
        with work.timed():
            for _ in range(work.size):
                sup.add(work.body)
            work.note_added()
            await sup.join()


async def _tenants(work, rate=None):
    """Ten tasks for each value, behind their own limit, a shared one and the permits."""
    each = Limit("each", rate=rate, concurrent=2, trip_after=5, by="tenant")
    spec = TaskSpec.once(work.body, limits=[each, Limit("all", concurrent=50)])
    async with Supervisor(max_concurrent=60, log_failures=False) as sup:
        with work.timed():
            for number in range(work.size):
                sup.add(spec, labels={"tenant": str(number // 10)})
            work.note_added()
            await sup.join()


async def _with_rates(work):
    """A rate must remember each value between its tasks."""
    await _tenants(work, rate=10)


async def _priorities(work):
    async with Supervisor(max_concurrent=60, log_failures=False) as sup:
        with work.timed():
            for number in range(work.size):
                sup.add(work.body, priority=number * 7919 % 100)
            work.note_added()
            await sup.join()


async def _needs(work):
    async def connect():
        await asyncio.sleep(0)
        current().ready()
        await current().stopped()

    spec = TaskSpec.once(work.body, needs=TaskSpec.worker(connect))
    async with Supervisor(log_failures=False) as sup:
        with work.timed():
            for _ in range(work.size):
                sup.add(spec)
            work.note_added()
            await sup.join()


async def _children(work):
    async def parent():
        async with current().children() as group:
            for _ in range(work.size):
                group.add(work.body)
            work.note_added()

    async with Supervisor(max_concurrent=60, log_failures=False) as sup:
        with work.timed():
            (await sup.add(parent)).unwrap()


async def _awaited(work):
    async def parent():
        work.note_added()
        for _ in range(work.size):
            await sup.add(work.body)

    async with Supervisor(max_concurrent=60, log_failures=False) as sup:
        with work.timed():
            (await sup.add(parent)).unwrap()


def dispatch(loop_factory):
    for side in _plain, _tenants, _with_rates, _priorities, _needs, _children, _awaited:
        works = [(Work(10_000, "awaits"), Work(100_000, "awaits")) for _ in range(5)]
        for work in chain(*works):
            run(side(work), loop_factory)
            assert work.calls == work.size
        for part, cost in ("whole", "seconds"), ("dispatch alone", "seconds_since_added"):
            few, many = (
                statistics.median(getattr(work, cost) / work.size * 1e6 for work in of_size)
                for of_size in zip(*works, strict=True)
            )
            print(
                f"{side.__name__[1:]:11} {part:15} {few:5.1f} us a task at 10,000, {many:5.1f} at"
                f" 100,000: {many / few:.2f}x",
                flush=True,
            )
