"""A task that waits for others lends its permit and its thread, or hears of the deadlock."""

import asyncio
import gc
import threading
from collections import Counter
from contextlib import suppress

import anyio
import pytest

from support.bodies import Script, forever, now, ok, settle
from taskglass import DeadlockError, Limit, Supervisor, TaskSpec, current


class Busy:
    """Counts the code that is at work, as opposed to waiting."""

    def __init__(self):
        self.now = self.most = self.done = self.threads = 0

    def _change(self, by):
        self.now += by
        self.most = max(self.most, self.now)
        self.done = self.done + (by < 0)
        self.threads = max(self.threads, threading.active_count())

    async def work(self):
        self._change(+1)
        await asyncio.sleep(0.01)
        self._change(-1)

    def work_on_thread(self):
        self._change(+1)
        current().wait(0.01)
        self._change(-1)


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("through", ["children", "handles"])
async def test_fan_outs_four_deep_finish_with_one_permit_and_never_use_two(threaded, through):
    busy = Busy()

    async def on_loop(depth):
        await busy.work()
        if depth and through == "handles":
            await asyncio.gather(*[sup.add(on_loop, depth - 1) for _ in range(3)])
        elif depth:
            async with current().children() as group:
                for _ in range(3):
                    group.add(on_loop, depth - 1)
        await busy.work()

    def on_thread(depth):
        busy.work_on_thread()
        if depth and through == "handles":
            for handle in [sup.add(on_thread, depth - 1) for _ in range(3)]:
                handle.wait().unwrap()
        elif depth:
            with current().children() as group:
                for _ in range(3):
                    group.add(on_thread, depth - 1)
        busy.work_on_thread()

    async with Supervisor(max_concurrent=1, max_threads=1) as sup:
        (await sup.add(on_thread if threaded else on_loop, 4)).unwrap()
    assert (busy.most, busy.done) == (1, 2 * (1 + 3 + 9 + 27 + 81))


async def test_waiting_parents_do_not_multiply_the_threads():
    busy = Busy()
    before = threading.active_count()

    def parent():
        with current().children() as group:
            group.add(busy.work_on_thread)

    async with Supervisor(max_threads=4, log_failures=False) as sup:
        handles = [sup.add(parent) for _ in range(200)]
        await sup.join()
    assert all(handle.outcome.ok for handle in handles)
    assert busy.threads - before <= 3 * 4 + 1  # And the watchdog.


@pytest.mark.parametrize("through", ["children", "handle"])
@pytest.mark.parametrize("priority", [0, 30])
async def test_children_start_before_further_parents(through, priority):
    order = []

    async def child(number):
        order.append(f"child {number}")

    async def parent(number):
        order.append(f"parent {number}")
        await asyncio.sleep(1)
        if through == "handle":
            await sup.add(child, number)
        else:
            async with current().children() as group:
                group.add(child, number)

    async with Supervisor(max_concurrent=1) as sup:
        for number in range(3):
            sup.add(parent, number, priority=priority)
    assert order == [f"{who} {number}" for number in range(3) for who in ("parent", "child")]


async def test_a_workers_children_take_their_turn_like_any_job():
    async def feed():
        await asyncio.sleep(100)
        earlier.append(sup.add(Script(1)))
        async with current().children() as group:
            group.add(later)
        await forever()

    earlier = []
    later = Script(1)
    async with Supervisor(max_concurrent=1, specs=TaskSpec.worker(feed)) as sup:
        sup.add(Script(200))
        await asyncio.sleep(300)
    assert later.starts == [201]


async def parent_on_loop(delay):
    async with current().children() as group:
        group.add(ok, delay=delay)


def parent_on_thread(delay):
    with current().children() as group:
        group.add(ok, delay=delay)


@pytest.mark.parametrize(("parent", "waiting"), [(parent_on_loop, 2_000), (parent_on_thread, 20)])
async def test_waiting_parents_hold_up_no_other(parent, waiting):
    async with Supervisor(max_concurrent=4, log_failures=False) as sup:
        for _ in range(waiting):
            sup.add(parent, 3_600)
        assert (await sup.add(parent, 0)).ok
        assert now() < 60  # Threads at work let real time pass.
        sup.request_shutdown()


async def test_past_256_waiting_threads_further_parents_are_held_until_one_goes_on():
    def grandparent():
        with current().children() as group:
            group.add(TaskSpec.once(parent_on_thread, name="fan"), 0)

    spec = TaskSpec.once(parent_on_thread, name="fan")
    async with Supervisor(max_threads=1, log_failures=False) as sup:
        handles = [sup.add(spec, 3_600) for _ in range(258)]
        await asyncio.sleep(1_000)
        assert Counter(handle.info().held_by for handle in handles) == {None: 256, "fan-out": 2}
        assert (await sup.add(grandparent)).ok  # Another name, and that name on another level.
        handles[0].cancel()
        await asyncio.sleep(1_000)
        assert [handle.state for handle in handles[-2:]] == ["running", "ready"]
    assert all(handle.outcome.ok for handle in handles[1:])


@pytest.mark.parametrize("wait", ["add_when_ready", "next_attempt", "slot"])
async def test_a_waiter_does_not_keep_its_own_name_from_starting_for_good(wait):
    async def crawl(top=False):
        if top and wait == "add_when_ready":
            for _ in range(20):
                await sup.add_when_ready(crawl)
        elif top:
            handles = [sup.submit(crawl, slot="s") for _ in range(2)]
            await (handles[1] if wait == "slot" else handles[0].next_attempt())

    async with Supervisor(max_concurrent=1, max_tasks=10) as sup, asyncio.timeout(2):
        (await sup.add(crawl, True)).unwrap()


@pytest.mark.parametrize("wait", ["join", "next_attempt", "add_when_ready", "ready"])
async def test_every_wait_for_other_tasks_lends(wait):
    async def parent():
        child = sup.add(Script(1))
        if wait == "ready":
            sup.add(TaskSpec.once(ok, needs=TaskSpec.periodic(ok, 3600)))
        elif wait == "add_when_ready":
            sup.add(ok), sup.add(ok)
            await sup.add_when_ready(ok)
        await getattr(child if wait == "next_attempt" else sup, wait, None)(
            *[ok] * (wait == "add_when_ready")
        )
        done.set()

    done = asyncio.Event()
    async with Supervisor(max_concurrent=1, max_tasks=4) as sup, asyncio.timeout(60):
        sup.add(TaskSpec.periodic(parent, 3600))
        await done.wait()


async def test_a_waiter_gets_its_permit_back_before_anything_new_starts():
    async def parent():
        await sup.add(Script(1))
        return now()

    async with Supervisor(max_concurrent=1) as sup:
        handle = sup.add(parent)
        await settle()
        for _ in range(10):
            sup.add(Script(1))
        assert (await handle).value <= 2


async def test_a_wait_that_is_given_up_takes_the_permit_back_and_loses_none():
    async def impatient():
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await sup.add(Script(3))
        await asyncio.sleep(5)

    async with Supervisor(max_concurrent=1) as sup:
        sup.add(impatient)
        await settle()
        later = Script(1)
        sup.add(later), sup.add(later)
        await sup.join()
    assert later.starts == [6, 7]


async def test_a_canceled_waiter_does_not_wait_for_a_permit_to_clean_up():
    async def parent():
        async with current().children() as group:
            group.add(ok, delay=60)

    async with Supervisor(max_concurrent=1, grace=1) as sup:
        handle = sup.add(parent)
        await settle()
        other = sup.add(forever)
        await settle()
        handle.cancel()
        assert ((await handle).kind, now()) == ("canceled", 0)
        other.cancel()


async def test_a_wait_that_is_closed_before_its_permit_is_back_leaves_nothing_behind():
    async def wait():
        awaited = sup.add(Script(1))
        sup.add(Script(4))
        await awaited

    async def parent():
        waiter = asyncio.create_task(coroutine := wait())
        await asyncio.sleep(2)
        coroutine.close()  # As a force-abort does.
        waiter.cancel()
        await asyncio.gather(waiter, return_exceptions=True)

    async with Supervisor(max_concurrent=1) as sup:
        assert (await sup.add(parent)).ok
        gc.collect()
        await sup.join()
        later = Script(1)
        sup.add(later), sup.add(later)
        await sup.join()
    assert later.starts == [5, 6]


ONE = Limit("one", concurrent=1)


@pytest.mark.parametrize("options", [{"max_concurrent": 1}, {"limits": ONE}])
@pytest.mark.parametrize(
    "through", ["await", "gather", "children", "wait", "thread_children", "anyio"]
)
async def test_a_wait_for_a_task_that_the_waiter_keeps_from_starting_raises(options, through):
    child = TaskSpec.once(ok, name="shared", **options)

    async def on_loop():
        if through == "children":
            async with current().children() as group:
                group.add(child)
        elif through == "anyio":
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(asyncio.wait_for, sup.add(child), None)
        else:
            await (sup.add(child) if through == "await" else asyncio.gather(sup.add(child)))

    def on_thread():
        if through == "wait":
            sup.add(child).wait()
        with current().children() as group:
            group.add(child)

    parent = on_thread if through in ("wait", "thread_children") else on_loop
    async with Supervisor(log_failures=False) as sup:
        outcome = await sup.add(TaskSpec.once(parent, name="shared", **options))
    (error,) = outcome.error.exceptions if through == "anyio" else [outcome.error]
    assert type(error) is DeadlockError
    assert "waits for shared, which can never start" in str(error)


async def test_a_circle_that_cannot_be_proved_degrades_health():
    async def parent():
        done = asyncio.Event()
        watcher = asyncio.ensure_future(sup.add(TaskSpec.once(ok, limits=ONE)))
        watcher.add_done_callback(lambda _: done.set())
        await done.wait()

    async with Supervisor() as sup:
        handle = sup.add(TaskSpec.once(parent, limits=ONE))
        await asyncio.sleep(61)
        assert "Task parent waits for ok, which can never start" in sup.health().reasons[0]
        handle.cancel()
        await sup.join()
        assert sup.health().status == "ok"


async def test_only_the_wait_that_closes_the_circle_raises():
    async def recurse(depth):
        await asyncio.sleep(1)
        if depth:
            (await sup.add(spec, depth - 1)).unwrap()

    spec = TaskSpec.once(recurse, max_concurrent=3)
    async with Supervisor(log_failures=False) as sup:
        assert (await sup.add(spec, 2)).ok
        handles = [sup.add(spec, 1) for _ in range(3)]
        await sup.join()
    assert Counter(type(h.outcome.error) for h in handles) == {type(None): 2, DeadlockError: 1}


async def test_tasks_that_wait_for_each_other_hear_of_it():
    async def wait_for(index):
        await asyncio.sleep(index or 3)
        await handles[index]

    async with Supervisor(log_failures=False) as sup:
        handles = [sup.add(wait_for, index) for index in (1, 2, 0)]
        await sup.join()
    assert [handle.outcome.kind for handle in handles] == ["completed", "completed", "failed"]
    assert "waits in turn for it" in str(handles[2].outcome.error)


async def test_a_circle_through_two_slots_or_a_need_is_found():
    async def cross(slot):
        await asyncio.sleep(1)
        await sup.submit(ok, slot=slot)

    async def never_ready():
        await sup.add(TaskSpec.once(ok, needs=worker))

    worker = TaskSpec.worker(never_ready, max_retries=0)
    async with Supervisor(log_failures=False) as sup:
        first = sup.submit(cross, "b", slot="a")
        second = sup.submit(cross, "a", slot="b")
        assert ((await first).ok, type((await second).error)) == (True, DeadlockError)
        assert type((await sup.add(worker)).error) is DeadlockError


async def test_a_wait_that_does_not_hold_up_its_attempt_is_no_deadlock():
    watchers = []

    async def first():
        watchers.append(asyncio.ensure_future(sup.add(follower)))
        await asyncio.sleep(1)

    def patient():
        with pytest.raises(TimeoutError):
            sup.add(follower).wait(0.01)

    follower = TaskSpec.once(ok, name="shared", max_concurrent=1)
    async with Supervisor() as sup:
        for fn in first, patient:
            (await sup.add(TaskSpec.once(fn, name="shared", max_concurrent=1))).unwrap()
        assert (await watchers[0]).ok


async def test_a_wait_for_a_task_of_another_supervisor_lends_too():
    async def back():
        await one.add(ok)

    async def out():
        await other.add(back)

    async with Supervisor(max_concurrent=1) as one, Supervisor(max_concurrent=1) as other:
        async with asyncio.timeout(5):
            assert (await one.add(out)).ok


async def test_virtual_time_skips_while_a_thread_waits_to_get_its_permit_back():
    def parent():
        sup.add(Script(3_600))
        return awaited.wait().kind

    async with Supervisor(max_concurrent=1) as sup:
        awaited = sup.add(ok, delay=10)
        asyncio.get_running_loop().call_later(5, awaited.cancel)
        assert (await sup.add(parent)).unwrap() == "canceled"
        assert now() >= 3_600
