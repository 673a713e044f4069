"""The same bodies on bare asyncio, with no supervision at all: the floor under each comparison."""

import asyncio
import time

from benchmarks.jobs import fire_all

_BATCH = 40  # Starting all at once costs more, in garbage collection.


async def _call(body, *args):
    try:  # noqa: SIM105 (suppress would add to the cost)
        await body(*args)
    except ValueError:
        pass


async def _start_in_batches(work, call, per_turn=_BATCH):
    for batch in work.batches(per_turn):
        for key in batch:
            asyncio.create_task(call(key))  # noqa: RUF006 (the loop holds a task that only yields)
        await asyncio.sleep(0)
    while work.calls < work.size:
        await asyncio.sleep(0)


async def burst(work):
    with work.timed():
        await _start_in_batches(work, lambda _: _call(work.body))


async def steady(work, per_turn):
    with work.timed():
        await _start_in_batches(work, lambda _: _call(work.body), per_turn)


async def one_by_one(work):
    with work.timed():
        for _ in range(work.size):
            await asyncio.create_task(_call(work.body))


async def retries(work):
    async def job(key):
        try:
            await work.body(key)
        except ValueError:
            await work.body(key)

    with work.timed():
        await _start_in_batches(work, job)


async def periodic(work):
    loop = asyncio.get_running_loop()
    first_tick = time.time() + 0.2 + work.size * 30e-6
    for _ in range(work.size):
        loop.call_later(first_tick - time.time(), lambda: loop.create_task(work.body()))
    await fire_all(work, first_tick)
