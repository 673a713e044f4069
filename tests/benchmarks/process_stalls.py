"""What the loop notices of child processes: their large values, their hangs and their kills."""

import asyncio
import gc
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from benchmarks.work import run
from processes import bodies
from taskglass import Backoff, Supervisor, TaskSpec
from taskglass.testing import Recorder

SIZE = 100_000_000
ROWS = range(SIZE // 100)


@dataclass
class Row:
    id: int
    text: str


@dataclass(slots=True)
class SlotsRow:
    id: int
    text: str


class NamedRow(NamedTuple):
    id: int
    text: str


class Node:
    """Each refers to its parent, so no part of the tree can travel in a slice."""

    def __init__(self, parent, depth):
        self.parent, self.text = parent, f"{depth:60}"
        self.children = [Node(self, depth - 1) for _ in range(10 if depth else 0)]


def with_index():
    rows = [Row(n, f"{n:75}") for n in ROWS]
    return rows, {row.id: row for row in rows}


VALUES = {
    "bytes": lambda: b"x" * SIZE,
    "text": lambda: "x" * SIZE,
    "text, not ASCII": lambda: "é" * (SIZE // 2),
    "floats": lambda: [float(number) for number in range(SIZE // 9)],
    "words": lambda: [f"{n:17}" for n in range(SIZE // 20)],
    "dicts": lambda: [{"id": n, "text": f"{n:88}"} for n in ROWS],
    "dataclasses": lambda: [Row(n, f"{n:80}") for n in ROWS],
    "slots classes": lambda: [SlotsRow(n, f"{n:80}") for n in ROWS],
    "named tuples": lambda: [NamedRow(n, f"{n:80}") for n in ROWS],
    "rows and index": with_index,
    "nested rows": lambda: [Row(n, [NamedRow(n, f"{n:65}")]) for n in ROWS],
    "tree": lambda: Node(None, 6),
}


def make(kind):
    return VALUES[kind]()


def ignore(value):
    pass


@asynccontextmanager
async def stalls():
    """Yields the loop's longest wait for a turn, and the same without garbage collections.

    The second is in processor time, and so is the third figure, the longest collection.
    """
    worst, waits, collections = [0.0, 0.0, 0.0], [], []

    def note_collection(phase, info):
        collections.append((time.perf_counter(), time.thread_time()))

    async def tick():
        while True:
            began, spent = time.perf_counter(), time.process_time()
            await asyncio.sleep(0.001)
            waits.append((began, time.perf_counter(), time.process_time() - spent))

    ticker = asyncio.create_task(tick())
    await asyncio.sleep(0)
    gc.callbacks.append(note_collection)
    yield worst
    await asyncio.sleep(0.005)
    gc.callbacks.remove(note_collection)
    ticker.cancel()
    pairs = zip(collections[::2], collections[1::2], strict=False)
    long = [(a[0], b[0], b[1] - a[1]) for a, b in pairs if b[1] - a[1] > 0.005]
    for began, ended, spent in waits:
        collecting = sum(took for start, end, took in long if began < (start + end) / 2 < ended)
        worst[:2] = max(worst[0], ended - began), max(worst[1], spent - collecting)
    worst[2] = max((took for _, _, took in long), default=0.0)


def stalled(worst):
    return f"stalls the loop {worst[0] * 1e3:.0f} ms ({worst[1] * 1e3:.0f} ms of processor time)"


async def measure(work):
    gc.collect()  # The first scan of a new value is a cost of making it.
    began = time.perf_counter()
    async with stalls() as worst:
        value = await work()
    figures = " ".join(f"{each * 1e3:4.0f}" for each in worst)
    return value, f"{figures} {time.perf_counter() - began:5.1f} s"


async def large_values():
    """The control makes the same value on a thread, with no child process and no pickle."""
    print("100 MB: the longest stall, the longest outside garbage collections, and the longest")
    print("collection, in ms. Then the time that it took.")
    print(f"{'':16}{'control':>22}   {'argument':>22}   {'result':>22}")
    async with Supervisor(loop_block_threshold=None) as sup:
        await sup.add(bodies.once(ignore), None)
        for kind in VALUES:
            value, control = await measure(partial(asyncio.to_thread, make, kind))
            outcome, argument = await measure(partial(sup.add, bodies.once(ignore), value))
            assert outcome.kind == "completed"
            expected = digest(value)
            del value
            outcome, result = await measure(partial(sup.add, bodies.once(make), kind))
            assert digest(outcome.value) == expected
            print(f"{kind:16}{control}   {argument}   {result}", flush=True)
            del outcome


def digest(value):
    if type(value) is Node:
        assert all(child.parent is value for child in value.children)
        return hash((value.text, *map(digest, value.children)))
    return hash(repr(value))


async def kills():
    options = {"run_in": "process", "timeout": 0.5, "backoff": Backoff.constant(0)}
    async with Supervisor(subscribers=[events := Recorder()], log_failures=False) as sup:
        for fn in bodies.runaway_pattern, bodies.sleep_in_c, bodies.deadlock:
            async with stalls() as worst:
                assert (await sup.add(TaskSpec.restartable(fn, **options))).attempts == 2
            [event] = events.find("attempt_timed_out", task=fn.__name__)
            print(
                f"{fn.__name__:16} is gone {event.duration - event.timeout:.2f} s after its"
                f" timeout, and {stalled(worst)}"
            )


def process_stalls(loop_factory):
    run(large_values(), loop_factory)
    run(kills(), loop_factory)
