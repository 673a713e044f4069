"""What has ended costs nothing."""

import asyncio
import gc
import sys
import weakref

import pytest

from support.bodies import forever, ok
from taskglass import Supervisor, TaskSpec


def size_of(sup):
    """The bytes that the supervisor keeps alive, the last 1,000 tasks included."""
    gc.collect()
    seen = {}
    pending = [sup]
    while pending:
        each = pending.pop()
        shared = callable(each) or isinstance(each, asyncio.AbstractEventLoop | type(sys))
        if id(each) not in seen and not shared:
            seen[id(each)] = sys.getsizeof(each)
            pending += gc.get_referents(each)
    return sum(seen.values())


def used_slots(sup, index):
    sup.submit(ok, slot=index // 2)


def many_names(sup, index):
    sup.add(TaskSpec.once(ok, name=f"job-{index}"))


def canceled_timers(sup, index):
    return sup.add(ok, delay=1000 + index)


def unused_timeouts(sup, index, spec=TaskSpec.once(ok, timeout=1000, max_concurrent=9)):  # noqa: B008
    sup.add(spec)


@pytest.mark.parametrize(
    ("use", "count"),
    [
        (used_slots, 200_000),
        (canceled_timers, 100_000),
        (unused_timeouts, 50_000),
        (many_names, 20_000),
    ],
)
async def test_once_idle_a_burst_has_left_nothing_behind(use, count):
    async def burst(size):
        for handle in [use(sup, index) for index in range(size)]:
            if handle:
                handle.cancel()
        await sup.join()
        return size_of(sup)

    if asyncio.get_running_loop().get_debug():
        count //= 20  # Debug mode records a stack for every callback.
    async with Supervisor() as sup:
        sup.add(TaskSpec.periodic(ok, every=500))
        small = await burst(2_000)
        assert 100_000 < await burst(count) < small + 200_000


async def test_housekeeping_near_the_end_of_a_burst_does_not_keep_its_memory():
    async def burst(housekeeping):
        async with Supervisor(max_concurrent=9) as sup:
            handles = [sup.add(ok, delay=1 + index // 1_200) for index in range(2_000)]
            await handles[1_199]
            housekeeping(sup._run)  # Too many are left to shrink, too few to be a burst.
            await sup.join()
            return size_of(sup)

    undisturbed = await burst(lambda run: None)
    assert await burst(lambda run: run._do_housekeeping()) < undisturbed + 20_000


@pytest.mark.parametrize("ending", ["return", "raise", "cancel", "thread"])
async def test_a_finished_task_keeps_no_argument_closure_value_or_exception(ending):
    class Payload:
        pass

    def add():
        captured = Payload()
        argument = Payload()

        async def job(argument):
            if ending == "raise":
                raise ValueError(captured)
            return await forever() if ending == "cancel" else (captured, argument)

        handle = sup.add((lambda argument: captured) if ending == "thread" else job, argument)
        if ending == "cancel":
            asyncio.get_running_loop().call_later(1, handle.cancel)
        return handle.id, [weakref.ref(captured), weakref.ref(argument)]

    async with Supervisor() as sup:
        task_id, references = add()
        await sup.join()
        for _ in range(500):  # A pool thread lets go a moment after it has reported.
            gc.collect()
            if not any(reference() for reference in references):
                break
            await asyncio.to_thread(int)
        assert [reference() for reference in references] == [None, None]
        assert sup.info(task_id).state == "finished"


async def test_waiters_that_give_up_leave_no_trace():
    async with Supervisor() as sup:
        handle = sup.add(TaskSpec.worker(forever))

        async def poll(times):
            for _ in range(times):
                for wait in (lambda: handle, handle.next_attempt):
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(wait(), 1)
            return size_of(sup)

        few = await poll(10)
        assert await poll(500) < few + 20_000


async def test_streams_that_were_dropped_leave_no_trace():
    async with Supervisor() as sup:

        async def read_one_event(times):
            for _ in range(times):
                sup.add(ok)
                async for _ in sup.events():
                    break
                await sup.join()
            return size_of(sup)

        few = await read_one_event(1_100)
        assert await read_one_event(500) < few + 20_000
