"""What the loop notices of child processes: their large values, their hangs and their kills."""

import asyncio
import gc
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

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


VALUES = {
    "bytes": lambda: b"x" * SIZE,
    "text": lambda: "x" * SIZE,
    "floats": lambda: [float(number) for number in range(SIZE // 9)],
    "dicts": lambda: [{"id": n, "text": f"{n:88}"} for n in ROWS],
    "dataclasses": lambda: [Row(n, f"{n:80}") for n in ROWS],
}


def make(kind):
    return VALUES[kind]()


def ignore(value):
    pass


@dataclass
class Stall:
    """The loop's longest wait for a turn, in seconds."""

    elapsed: float = 0.0
    processor: float = 0.0

    def __str__(self):
        return f"{self.elapsed * 1e3:4.0f} ms ({self.processor * 1e3:4.0f})"


@asynccontextmanager
async def stalls():
    worst = Stall()

    async def tick():
        while True:
            began = time.perf_counter()
            spent = time.process_time()
            await asyncio.sleep(0.001)
            worst.elapsed = max(worst.elapsed, time.perf_counter() - began)
            worst.processor = max(worst.processor, time.process_time() - spent)

    gc.collect()  # The first scan of a new value is a cost of making it.
    ticker = asyncio.create_task(tick())
    await asyncio.sleep(0)
    yield worst
    await asyncio.sleep(0.005)
    ticker.cancel()


async def argument_and_result(call, kind):
    value = make(kind)
    await call(ignore, None)
    async with stalls() as as_argument:
        await call(ignore, value)
    async with stalls() as as_result:
        result = await call(make, kind)
    assert result == value
    return f"{as_argument} {as_result}"


async def large_values():
    print("100 MB: the loop's longest stall (and its processor time), as argument and as result")
    print(f"{'':12}{'ours':29}   ProcessPoolExecutor")
    async with Supervisor(loop_block_threshold=None) as sup:

        async def ours(fn, argument):
            return (await sup.add(bodies.once(fn), argument)).unwrap()

        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            standard = partial(asyncio.get_running_loop().run_in_executor, pool)
            for kind in VALUES:
                figures = [await argument_and_result(call, kind) for call in (ours, standard)]
                print(f"{kind:12}{'   '.join(figures)}", flush=True)


async def kills():
    options = {"run_in": "process", "timeout": 0.5, "backoff": Backoff.constant(0)}
    async with Supervisor(subscribers=[events := Recorder()], log_failures=False) as sup:
        for fn in bodies.runaway_pattern, bodies.sleep_in_c, bodies.deadlock:
            async with stalls() as worst:
                assert (await sup.add(TaskSpec.restartable(fn, **options))).attempts == 2
            [event] = events.find("attempt_timed_out", task=fn.__name__)
            print(
                f"{fn.__name__:16} is gone {event.duration - event.timeout:.2f} s after its"
                f" timeout, and stalls the loop {worst}"
            )


def process_stalls(loop_factory):
    run(large_values(), loop_factory)
    run(kills(), loop_factory)
