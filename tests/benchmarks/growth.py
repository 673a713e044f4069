"""Does an operation cost more for each task when there are more of them?"""

import asyncio
import gc
import statistics
import time
from functools import partial

from benchmarks.work import run
from taskglass import Backoff, Limit, Supervisor, TaskSpec, current


async def nothing():
    pass


async def _add(sup, size):
    yield
    for _ in range(size):
        sup.add(nothing)
    await sup.join()


async def _cancel(sup, size):
    handles = [sup.add(nothing, delay=3600 + index) for index in range(size)]
    yield
    for handle in handles:
        handle.cancel()


async def _submit(sup, size):
    yield
    for index in range(size):
        sup.submit(nothing, slot=f"tenant-{index // 2}")
    await sup.join()


async def _timers(sup, size):
    yield
    for index in range(size):
        sup.add(nothing, delay=0.001 + index * 7919 % 1000 * 1e-5)
    await sup.join()


async def _shutdown(sup, size):
    spec = TaskSpec.worker(asyncio.Event.wait)
    never = asyncio.Event
    for _ in range(size):
        sup.add(spec, never())
    await _until(sup, "running", size)
    yield
    await sup.shutdown()


async def _until(sup, state, count):
    while sup.stats().states[state] < count:
        await asyncio.sleep(0.001)


async def _partials(sup, size):
    yield
    for index in range(size):
        sup.add(partial(asyncio.sleep, 0), labels={"order": index})
    await sup.join()


async def _cancel_children(sup, size):
    async def parent():
        async with current().children() as group:
            for _ in range(size):
                group.add(asyncio.sleep, 3600)

    handle = sup.add(parent)
    await _until(sup, "running", size + 1)
    yield
    handle.cancel()
    await handle


async def _parents(sup, size):
    async def parent():
        async with current().children() as group:
            group.add(nothing)

    yield
    for _ in range(size):
        sup.add(parent)
    await sup.join()


async def _gather(sup, size):
    async def parent():
        await asyncio.gather(*[sup.add(asyncio.sleep, 0.001) for _ in range(size)])

    yield
    await sup.add(TaskSpec.once(parent, max_concurrent=1))


async def _connection():
    current().ready()
    await asyncio.Event().wait()


async def _restart_need(sup, size):
    async def query():
        if current().attempt == 1:
            await asyncio.Event().wait()

    need = TaskSpec.worker(_connection, backoff=Backoff.constant(0))
    handle = sup.add(need)
    spec = TaskSpec.restartable(query, needs=need)
    for _ in range(size):
        sup.add(spec)
    await _until(sup, "running", size + 1)
    yield
    handle.cancel_attempt()
    await sup.join()


async def _end_need(sup, size):
    need = TaskSpec.worker(asyncio.Event().wait)
    handle = sup.add(need)
    spec = TaskSpec.once(nothing, needs=need)
    for _ in range(size):
        sup.add(spec)
    yield
    handle.cancel()
    await sup.join()


async def _breakers(sup, size):
    """Each label value's breaker opens, and closes again."""

    async def call():
        if current().attempt == 1:
            raise ConnectionError

    limit = Limit("partner", trip_after=1, cool_off=0.1, by="tenant")
    spec = TaskSpec.restartable(call, limits=limit, backoff=Backoff.constant(0))
    yield
    for index in range(size):
        sup.add(spec, labels={"tenant": str(index)})
    await sup.join()


async def _hold_values(sup, size):
    spec = TaskSpec.once(nothing, limits=Limit("partner", rate=1, per=3600, by="tenant"))
    for index in range(2 * size):
        sup.add(spec, labels={"tenant": str(index // 2)})
    while sup.stats().active > size:
        await asyncio.sleep(0.1)


async def _snapshots(sup, size):
    """One `stats()` and one `health()`, with a held task for each label value."""
    await _hold_values(sup, size)
    yield
    sup.stats(), sup.health()


async def _shut_down_held(sup, size):
    await _hold_values(sup, size)
    yield
    sup.request_shutdown(skip_grace=True)
    await sup.shutdown()


OPERATIONS = (
    _add,
    _cancel,
    _submit,
    _timers,
    _shutdown,
    _partials,
    _cancel_children,
    _parents,
    _gather,
    _restart_need,
    _end_need,
    _breakers,
    _snapshots,
    _shut_down_held,
)


async def _cost(operation, size):
    async with Supervisor(log_failures=False) as sup:
        async for _ in operation(sup, size):
            gc.collect()
            began = time.process_time()
        cost = (time.process_time() - began) / size * 1e6
        sup.request_shutdown(skip_grace=True)
    return cost


def growth(loop_factory):
    for operation in OPERATIONS:
        rounds = [
            [run(_cost(operation, size), loop_factory) for size in (10_000, 100_000)]
            for _ in range(3)
        ]
        small, large = (statistics.median(costs) for costs in zip(*rounds, strict=True))
        print(
            f"growth {operation.__name__[1:]:15} 10,000: {small:6.2f} us"
            f"   100,000: {large:6.2f} us   {large / small:.2f}x"
        )
