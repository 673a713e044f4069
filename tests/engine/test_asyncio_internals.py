"""Each of these fails if asyncio changes something private that we read."""

import asyncio
import contextvars
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from support.bodies import forever, settle
from taskglass._model import asyncio_internals as internals
from taskglass._model.report.threads import frames_of, outwards_from
from taskglass._model.report.waiters import last_waiters


async def in_a_task_group(future):
    async with asyncio.TaskGroup() as group:
        group.create_task(awaits(future))


async def in_an_anyio_group(future):
    async with anyio.create_task_group() as group:
        group.start_soon(awaits, future)


async def awaits(future):
    await future


WAYS_TO_WAIT = {
    "await": lambda future: future,
    "gather": asyncio.gather,
    "shield": asyncio.shield,
    "wait": lambda future: asyncio.wait([future]),
    "wait_for": lambda future: asyncio.wait_for(future, 99),
    "as_completed": lambda future: next(iter(asyncio.as_completed([future]))),
    "TaskGroup": in_a_task_group,
    "anyio": in_an_anyio_group,
}


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
async def test_a_future_leads_to_the_task_that_waits_for_it(way):
    async def waits():
        await WAYS_TO_WAIT[way](future)

    future = asyncio.get_running_loop().create_future()
    assert not internals.is_awaited(future)
    task = asyncio.create_task(waits())
    await settle()
    assert internals.is_awaited(future)
    assert last_waiters([future], stop_at=None) == [task]
    future.set_result(None)
    await task


@pytest.mark.parametrize("way", ["await", "gather"])
async def test_a_cancel_shows_until_the_task_has_got_it(way):
    task = asyncio.create_task(awaits(WAYS_TO_WAIT[way](asyncio.Future())))
    await settle()
    assert not internals.is_being_canceled(task)
    task.cancel()
    assert internals.is_being_canceled(task)
    await asyncio.wait([task])


async def test_gather_and_wait_lead_to_their_tasks():
    child = asyncio.create_task(forever())
    waiting = asyncio.create_task(asyncio.wait([child]))
    await settle()
    assert child in internals.awaited_in(waiting.get_coro().cr_frame)
    assert internals.gathered_by(asyncio.gather(child, return_exceptions=True)) == [child]
    child.cancel()
    await waiting


async def test_a_wrapped_future_leads_to_its_call_and_that_to_its_frame():
    def own_frames():
        submitted.wait()
        frames = frames_of(threading.get_ident())
        return [frame for frame in frames if internals.runs_call(frame, call)]

    submitted = threading.Event()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(own_frames)
        future = asyncio.wrap_future(call)
        found = internals.call_behind(future)
        submitted.set()
        assert found is call
        assert len(await future) == 1


async def test_the_running_context_is_found():
    variable = contextvars.ContextVar("variable")
    variable.set("mine")
    frames = outwards_from(sys._getframe())
    assert internals.running_context(asyncio.get_running_loop(), frames)[variable] == "mine"


@pytest.mark.parametrize("debug", [False, True])
async def test_a_name_lookup_is_known(debug, monkeypatch):
    async def run_in_executor(executor, func, *args):
        return func

    loop = asyncio.get_running_loop()
    loop.set_debug(debug)
    with monkeypatch.context() as patch:
        patch.setattr(loop, "run_in_executor", run_in_executor)
        assert internals.is_name_lookup(await loop.getaddrinfo("localhost", 80))
        assert internals.is_name_lookup(await loop.getnameinfo(("127.0.0.1", 80)))


async def test_a_channel_shows_its_loop_and_its_waiters():
    event = asyncio.Event()
    queue = asyncio.Queue()
    semaphore = asyncio.Semaphore(0)
    for channel, wait in (event, event.wait), (queue, queue.get), (semaphore, semaphore.acquire):
        assert not internals.has_waiters(channel)
        task = asyncio.create_task(wait())
        await settle()
        assert internals.has_waiters(channel)
        assert not internals.may_belong_to(channel, object())
        task.cancel()


async def test_a_timer_within_the_clocks_resolution_is_due():
    loop = asyncio.get_running_loop()
    internals.set_clock_resolution(loop, 10)
    due = []
    loop.call_later(5, due.append, True)
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    assert due
