"""What `map` costs: its memory over a long input, and its time beside other ways to run a batch."""

import asyncio
import gc
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.work import run
from taskglass import Supervisor

LONG_INPUT = 2_000_000
TIMED_INPUT = 20_000
ROUNDS = 5
ON_LOOP = 100  # How many run at once.
THREADS = 8


async def echo(number):
    return number


def plain_echo(number):
    return number


async def by_map(items):
    total = 0
    async with Supervisor(max_concurrent=ON_LOOP) as sup:
        async for _, outcome in sup.map(echo, items):
            total += outcome.value
    return total


async def by_add(items):
    async with Supervisor(max_concurrent=ON_LOOP) as sup:
        handles = [sup.add(echo, item) for item in items]
    return sum(handle.outcome.value for handle in handles)


async def by_semaphore(items):
    semaphore = asyncio.Semaphore(ON_LOOP)

    async def limited(item):
        async with semaphore:
            return await echo(item)

    total = 0
    for result in asyncio.as_completed([limited(item) for item in items]):
        total += await result
    return total


def by_map_blocking(items):
    with Supervisor(max_threads=THREADS) as sup:
        return sum(outcome.value for _, outcome in sup.map_blocking(plain_echo, items))


def by_executor(items):
    with ThreadPoolExecutor(THREADS) as executor:
        return sum(executor.map(plain_echo, items))


def _on_loop(way, loop_factory, items):
    return run(way(items), loop_factory)


def _microseconds_per_item(way, size):
    """Processor time, of all threads."""
    gc.collect()
    began = time.process_time()
    total = way(number for number in range(size))
    seconds = time.process_time() - began
    assert total == size * (size - 1) // 2
    return seconds / size * 1e6


def _compare(title, ours, peer):
    """The two take turns, so that both meet the same machine."""
    pairs = [
        (_microseconds_per_item(ours, TIMED_INPUT), _microseconds_per_item(peer, TIMED_INPUT))
        for _ in range(ROUNDS)
    ]
    our_time, peer_time = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratios = [ours / peer for ours, peer in pairs]
    print(
        f"{title}: {our_time:.1f} us and {peer_time:.1f} us an item"
        f"   {statistics.median(ratios):.2f} times as long ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def batch_time(loop_factory):
    ours = partial(_on_loop, by_map, loop_factory)
    _compare("map beside add", ours, partial(_on_loop, by_add, loop_factory))
    _compare("map beside as_completed", ours, partial(_on_loop, by_semaphore, loop_factory))
    _compare("map_blocking beside ThreadPoolExecutor.map", by_map_blocking, by_executor)


def _print_peak(where):
    ways = {"the loop": partial(_on_loop, by_map, None), "threads": by_map_blocking}
    each = _microseconds_per_item(ways[where], LONG_INPUT)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
    print(f"map of {LONG_INPUT:,} items on {where}: process {peak:.0f} MB   {each:.1f} us an item")


def batch_memory(loop_factory):
    for where in ("the loop", "threads"):  # Each in a process of its own, to read its peak size.
        source = f"import benchmarks.batches as batches; batches._print_peak({where!r})"
        subprocess.run([sys.executable, "-c", source], check=True)
