"""What the loop notices of child processes: their large values, their hangs and their kills."""

import asyncio
import gc
import time
from contextlib import asynccontextmanager

from benchmarks.work import run
from processes import bodies
from taskglass import Backoff, Supervisor, TaskSpec
from taskglass.testing import Recorder

SIZE = 100_000_000
VALUES = {
    "bytes": lambda: b"x" * SIZE,
    "text": lambda: "x" * SIZE,
    "text, not ASCII": lambda: "é" * (SIZE // 2),
    "list of floats": lambda: [float(number) for number in range(SIZE // 9)],
    "list of dicts": lambda: [{"id": n, "text": f"{n:88}"} for n in range(SIZE // 100)],
    "list of words": lambda: [f"{n:17}" for n in range(SIZE // 20)],
}


@asynccontextmanager
async def stalls():
    """Yields the longest wait for a turn of the loop: elapsed, and in processor time."""
    worst = [0.0, 0.0]

    async def tick():
        while True:
            began, spent = time.perf_counter(), time.process_time()
            await asyncio.sleep(0.001)
            worst[0] = max(worst[0], time.perf_counter() - began)
            worst[1] = max(worst[1], time.process_time() - spent)

    ticker = asyncio.create_task(tick())
    await asyncio.sleep(0)
    yield worst
    await asyncio.sleep(0.005)
    ticker.cancel()


def stalled(worst):
    return f"stalls the loop {worst[0] * 1e3:.0f} ms ({worst[1] * 1e3:.0f} ms of processor time)"


async def large_values():
    async with Supervisor(loop_block_threshold=None) as sup:
        for kind, make in VALUES.items():
            await sup.add(bodies.once(bodies.echo), None)
            value = make()
            gc.collect()  # The first scan of a new value is a cost of making it.
            async with stalls() as worst:
                outcome = await sup.add(bodies.once(bodies.echo), value)
            assert outcome.value == value
            print(f"100 MB there and back, {kind:16} {stalled(worst)}")
            del value, outcome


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
