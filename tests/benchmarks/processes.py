"""Calls in warm child processes, beside ProcessPoolExecutor, all awaited on a loop.

Each pool has one process for each core, started with spawn. Processor time is that of this process
and all its descendants, so it needs Linux. The standard pool's log records and progress reach this
process by the usual recipe, a queue and a thread that reads it. Its prints go to the descriptor.
"""

import asyncio
import logging
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from logging.handlers import QueueHandler, QueueListener
from pathlib import Path
from typing import NamedTuple

from benchmarks.process_stalls import process_stalls
from benchmarks.work import run
from support.family import descendants
from taskglass import Supervisor, TaskSpec, current

CORES = len(os.sched_getaffinity(0))
CALLS = 3_000
ROUNDS = 9
SPAWN = multiprocessing.get_context("spawn")

log = logging.getLogger("benchmarks.processes")
to_parent = None  # In a peer's child.


def add_one(number):
    return number + 1


@dataclass
class Page:
    number: int
    title: str


def page(number):
    return Page(number, f"Page {number}")


def pages_300(number):
    return [page(number + n) for n in range(300)]


def text_200k(number):
    return f"{number:200000}"


def logs(number):
    log.warning("Page %d is done", number)
    return number


def logs_10(number):
    return sum(map(logs, range(10)))


def prints(number):
    print(f"Page {number} is done", flush=True)
    return number


def reports(number):
    if to_parent is None:
        current().progress(1, 2)
    else:
        to_parent.put((number, 1, 2))
    return number


class Load(NamedTuple):
    share_of_calls: float = 1
    lines_written: int = 0


FUNCTIONS = {
    add_one: Load(),
    page: Load(),
    pages_300: Load(share_of_calls=0.1),
    text_200k: Load(share_of_calls=0.2),
    logs: Load(share_of_calls=0.5, lines_written=1),
    logs_10: Load(share_of_calls=0.1, lines_written=10),
    prints: Load(lines_written=1),
    reports: Load(),
}


def count(limit):
    return sum(number % 7 for number in range(limit))


@asynccontextmanager
async def taskglass_pool(fn, size=CORES):
    spec = TaskSpec.once(fn, run_in="process")
    # Or it would log that the other pool's bursts block the loop.
    async with Supervisor(max_processes=size, log_failures=False) as sup:
        yield lambda argument: sup.add(spec, argument), lambda outcome: outcome.value


def set_up_peer(queue):
    global to_parent
    to_parent = queue
    logging.root.addHandler(QueueHandler(queue))


class Listener(QueueListener):
    def handle(self, record):
        if type(record) is tuple:
            self.progress = record
        else:
            log.handle(record)


@contextmanager
def listening():
    """Yields the options that connect a peer's children to this process."""
    (listener := Listener(queue := SPAWN.Queue())).start()
    try:
        yield {"initializer": set_up_peer, "initargs": (queue,)}
    finally:
        listener.stop()


@asynccontextmanager
async def standard_pool(fn):
    loop = asyncio.get_running_loop()
    with listening() as options, ProcessPoolExecutor(CORES, SPAWN, **options) as pool:
        yield lambda argument: loop.run_in_executor(pool, fn, argument), lambda value: value


@contextmanager
def output_to_file():
    """Yields a file that gets standard output and the log, and a stream for the figures."""
    sys.stdout.flush()
    with tempfile.TemporaryFile() as file, open(os.dup(1), "w") as real:
        os.dup2(file.fileno(), 1)
        log.addHandler(handler := logging.StreamHandler(sys.stdout))
        try:
            yield file, real
        finally:
            log.removeHandler(handler)
            os.dup2(real.fileno(), 1)


async def one_by_one(submit, read, arguments):
    return [read(await submit(each)) for each in arguments]


async def burst(submit, read, arguments):
    return [read(await call) for call in [submit(each) for each in arguments]]


async def by_8_callers(submit, read, arguments):
    shares = [one_by_one(submit, read, arguments[first::8]) for first in range(8)]
    values = await asyncio.gather(*shares)
    return [values[index % 8][index // 8] for index in range(len(arguments))]


def processor_time():
    stats = (
        file for pid in descendants(os.getpid()) for file in Path(f"/proc/{pid}").glob("task/*")
    )
    nanoseconds = sum(int((each / "schedstat").read_text().split()[0]) for each in stats)
    return time.process_time() + nanoseconds / 1e9


async def timed(pattern, pool, fn, expected, output):
    calls = len(expected)
    lines = calls * FUNCTIONS[fn].lines_written
    os.ftruncate(output.fileno(), 0)
    os.lseek(output.fileno(), 0, os.SEEK_SET)
    spent = processor_time()
    began = time.perf_counter()
    values = await pattern(*pool, range(calls))
    while os.pread(output.fileno(), 1 << 20, 0).count(b"\n") < lines:  # A queue may lag behind.
        assert time.perf_counter() < began + 60
        await asyncio.sleep(0.001)
    elapsed = time.perf_counter() - began
    spent = processor_time() - spent
    assert values == expected
    return elapsed / calls * 1e6, spent / calls * 1e6


async def compare(fn):
    sides = {"ours": taskglass_pool, "ProcessPoolExecutor": standard_pool}
    arguments = range(int(CALLS * FUNCTIONS[fn].share_of_calls))
    async with AsyncExitStack() as stack:
        output, real = stack.enter_context(output_to_file())
        expected = [*arguments] if fn is reports else [*map(fn, arguments)]
        pools = {name: await stack.enter_async_context(sides[name](fn)) for name in sides}
        for pool in pools.values():
            await burst(*pool, arguments)
        await asyncio.sleep(1)  # A pool may be done before its last child has started.
        for pattern in (one_by_one, burst, by_8_callers):
            rounds = [
                [await timed(pattern, pool, fn, expected, output) for pool in pools.values()]
                for _ in range(ROUNDS)
            ]
            for index, clock in enumerate(("elapsed", "processor")):
                ours, peer = (
                    statistics.median(each[index] for each in side)
                    for side in zip(*rounds, strict=True)
                )
                print(
                    f"{fn.__name__:10} {pattern.__name__:12} {clock:10} ours {ours:6.1f} us"
                    f"   ProcessPoolExecutor {peer:6.1f} us {peer / ours:5.2f}x",
                    file=real,
                    flush=True,
                )


async def scale():
    jobs = [3_000_000] * (4 * CORES)
    seconds = {}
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
    for fn in FUNCTIONS:
        run(compare(fn), loop_factory)
    run(scale(), loop_factory)
    process_stalls(loop_factory)
