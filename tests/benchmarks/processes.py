"""Calls in warm child processes, beside ProcessPoolExecutor and pebble, all awaited on a loop.

Each pool has one process for each core, started with spawn. Processor time is that of this process
and all its descendants, so it needs Linux.
"""

import asyncio
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.process_stalls import process_stalls
from benchmarks.work import run
from support.family import descendants
from taskglass import Supervisor, TaskSpec

CORES = len(os.sched_getaffinity(0))
CALLS, ROUNDS = 3_000, 9
SPAWN = multiprocessing.get_context("spawn")


def add_one(number):
    return number + 1


@dataclass
class Page:
    number: int
    title: str


def page(number):
    return Page(number, f"Page {number}")


class HookedPage(Page):
    """Its hook keeps it off the loop, so each of our calls goes through a thread."""

    def __setstate__(self, state):
        vars(self).update(state)


def hooked(number):
    return HookedPage(number, f"Page {number}")


def count(limit):
    return sum(number % 7 for number in range(limit))


@asynccontextmanager
async def taskglass_pool(fn, size=CORES):
    spec = TaskSpec.once(fn, run_in="process")
    # Or it would log that the other pools' bursts block the loop.
    async with Supervisor(max_processes=size, log_failures=False) as sup:
        yield lambda argument: sup.add(spec, argument), lambda outcome: outcome.value


@asynccontextmanager
async def standard_pool(fn):
    loop = asyncio.get_running_loop()
    with ProcessPoolExecutor(CORES, SPAWN) as pool:
        yield lambda argument: loop.run_in_executor(pool, fn, argument), lambda value: value


@asynccontextmanager
async def pebble_pool(fn):
    from pebble import ProcessPool

    with ProcessPool(CORES, context=SPAWN) as pool:
        yield (
            lambda argument: asyncio.wrap_future(pool.schedule(fn, [argument])),
            lambda value: value,
        )


async def one_by_one(submit, read, arguments):
    return [read(await submit(each)) for each in arguments]


async def burst(submit, read, arguments):
    return [read(await call) for call in [submit(each) for each in arguments]]


def processor_time():
    stats = (
        file for pid in descendants(os.getpid()) for file in Path(f"/proc/{pid}").glob("task/*")
    )
    nanoseconds = sum(int((each / "schedstat").read_text().split()[0]) for each in stats)
    return time.process_time() + nanoseconds / 1e9


async def timed(pattern, pool, fn):
    spent, began = processor_time(), time.perf_counter()
    values = await pattern(*pool, range(CALLS))
    elapsed = time.perf_counter() - began
    assert values == [fn(number) for number in range(CALLS)]
    return elapsed / CALLS * 1e6, (processor_time() - spent) / CALLS * 1e6


async def compare(fn):
    sides = {"ours": taskglass_pool, "ProcessPoolExecutor": standard_pool, "pebble": pebble_pool}
    async with AsyncExitStack() as stack:
        pools = {name: await stack.enter_async_context(sides[name](fn)) for name in sides}
        for pool in pools.values():
            await burst(*pool, range(CALLS))
        await asyncio.sleep(1)  # A pool may be done before its last child has started.
        for pattern in (one_by_one, burst):
            rounds = [
                [await timed(pattern, pool, fn) for pool in pools.values()] for _ in range(ROUNDS)
            ]
            for index, clock in enumerate(("elapsed", "processor")):
                ours, *peers = (
                    statistics.median(each[index] for each in side)
                    for side in zip(*rounds, strict=True)
                )
                line = f"{fn.__name__:8} {pattern.__name__:11} {clock:10} ours {ours:6.1f} us"
                for name, peer in zip(list(sides)[1:], peers, strict=True):
                    line += f"   {name} {peer:6.1f} us {peer / ours:5.2f}x"
                print(line, flush=True)


async def scale():
    jobs, seconds = [3_000_000] * (4 * CORES), {}
    for size in sorted({1, CORES}):
        async with taskglass_pool(count, size) as pool:
            await burst(*pool, jobs[:size])
            times = []
            for _ in range(3):
                began = time.perf_counter()
                assert await burst(*pool, jobs) == [8_999_994] * len(jobs)
                times.append(time.perf_counter() - began)
        seconds[size] = statistics.median(times)
    print(
        f"processes: {len(jobs)} CPU-bound jobs take {seconds[1]:.2f} s in 1 process and"
        f" {seconds[CORES]:.2f} s in {CORES}: {seconds[1] / seconds[CORES]:.2f}x"
    )


def processes(loop_factory):
    for fn in add_one, page, hooked:
        run(compare(fn), loop_factory)
    run(scale(), loop_factory)
    process_stalls(loop_factory)
