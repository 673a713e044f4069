"""Leaving a supervisor's block waits for its jobs. A server's lifespan does not."""

import asyncio
import signal
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from fastapi import FastAPI
from fastapi.testclient import TestClient

from support import eventually_async
from support.bodies import Script, boom, forever, now, ok, settle
from taskglass import Backoff, Limit, Supervisor, TaskSpec, current

RETRIES_FOR_EVER = TaskSpec.restartable(boom, backoff=Backoff.constant(0.01))


async def careful(seconds=3):
    await asyncio.sleep(seconds)
    return current().stopping


def test_a_script_runs_all_its_jobs_however_short_the_grace():
    with Supervisor(grace=0, max_threads=4) as sup:
        handles = [sup.add(time.sleep, 0.002) for _ in range(300)]
    assert {handle.outcome.kind for handle in handles} == {"completed"}


async def test_it_waits_for_long_jobs_and_tells_none_to_stop():
    async with Supervisor(max_concurrent=1) as sup:
        handles = [sup.add(careful, 1_000) for _ in range(5)]
        handles += [sup.submit(careful, 1_000, slot="s") for _ in range(5)]
    assert {(handle.outcome.kind, handle.outcome.value) for handle in handles} == {
        ("completed", False)
    }
    assert now() == 10_000


async def from_a_thread(add):
    return await asyncio.to_thread(asyncio.run, add)


async def under_gather(add):
    return (await asyncio.gather(add))[0]


@pytest.mark.parametrize(
    "caller", [lambda add: add, asyncio.create_task, under_gather, from_a_thread]
)
async def test_it_waits_for_every_retry_whoever_added_the_job(caller):
    async def add():
        flaky = Script(*[OSError()] * 20, 0)
        return sup.add(TaskSpec.restartable(flaky, backoff=Backoff.constant(60)))

    async with Supervisor(log_failures=False) as sup:
        handle = await caller(add())
    assert (handle.outcome.kind, handle.outcome.attempts) == ("completed", 21)


async def test_it_waits_for_the_jobs_that_its_jobs_add():
    async def link(left):
        await asyncio.sleep(60)
        if left:
            sup.add(link, left - 1, delay=5)

    async def parent():
        async with current().children() as group:
            for _ in range(500):
                group.add(paced)

    paced = TaskSpec.once(ok, limits=Limit("api", rate=1))
    async with Supervisor() as sup:
        sup.add(link, 10)
        handle = sup.add(parent)
    assert (now(), handle.outcome.kind, (await sup.shutdown()).clean) == (710, "completed", True)


@pytest.mark.parametrize("kind", ["worker", "interrupt"])
async def test_a_task_that_keeps_adding_jobs_does_not_hold_it(kind):
    async def feed():
        while True:
            sup.add(asyncio.sleep, 3)
            await asyncio.sleep(1)

    spec = TaskSpec.worker(feed) if kind == "worker" else TaskSpec.once(feed, on_shutdown=kind)
    async with Supervisor() as sup:
        sup.add(spec)
        await asyncio.sleep(0.5)
    assert now() <= 6


async def test_it_does_not_wait_for_a_job_that_is_paused_far_off_or_to_be_interrupted():
    async with Supervisor(grace=20) as sup:
        soon = sup.add(ok, delay=20)
        far_off = sup.add(ok, delay=41)
        interrupted = sup.add(TaskSpec.once(forever, on_shutdown="interrupt"))
        paused = sup.add(ok)
        paused.pause()
    assert (now(), soon.outcome.kind) == (20, "completed")
    assert all(handle.outcome.undone for handle in (far_off, interrupted, paused))


async def test_it_does_not_wait_for_a_job_behind_a_slots_owner_that_it_does_not_wait_for():
    async with Supervisor(log_failures=False) as sup:
        sup.submit(TaskSpec.once(ok, delay=3_600), slot="far off")
        sup.submit(TaskSpec.worker(forever), slot="worker")
        failing = sup.submit(TaskSpec.restartable(boom, backoff=Backoff.constant(7)), slot="paused")
        asyncio.get_running_loop().call_later(100, failing.pause)
        behind = [sup.submit(ok, slot=slot) for slot in ("far off", "worker", "paused")]
    assert now() == 100
    assert all(handle.outcome is not None for handle in behind)


async def test_it_waits_for_a_job_behind_a_worker_that_has_failed_but_whose_code_runs_on():
    async def ignores_its_timeout():
        while now() < 100:
            try:
                await asyncio.sleep(1)
            except (asyncio.CancelledError, GeneratorExit):
                continue

    worker = TaskSpec.worker(ignores_its_timeout, timeout=1, max_retries=0)
    async with Supervisor(grace=1, log_failures=False) as sup:
        owner = sup.submit(worker, slot="s")
        behind = sup.submit(ok, slot="s")
        await owner
        assert behind.state == "queued"
    assert behind.outcome.ok


async def test_it_follows_pauses_and_the_clock_while_it_waits():
    loop = asyncio.get_running_loop()
    async with Supervisor(log_failures=False) as sup:
        failing = sup.add(TaskSpec.restartable(boom, backoff=Backoff.constant(7)))
        loop.call_later(100, failing.pause)
        resumed = sup.add(careful, 500)
        resumed.pause()
        loop.call_later(50, resumed.resume)
        due_by_then = sup.add(ok, delay=560)
    assert (now(), failing.outcome.undone) == (560, True)
    assert resumed.outcome.ok and due_by_then.outcome.ok


async def test_a_log_line_names_the_jobs_and_the_way_out_less_and_less_often(caplog):
    async with Supervisor() as sup:
        for _ in range(2):
            sup.add(TaskSpec.once(careful, slow_after=1_000), 100)
    await eventually_async(lambda: len(caplog.messages) >= 3)
    line = (
        "The block of supervisor default is waiting for 2 job(s): careful x 2. To end it without"
        " them, call request_shutdown()."
    )
    assert caplog.messages == [line] * 3  # After 10, 30 and 70 s.


@pytest.mark.parametrize("how", ["exception", "request", "cancel"])
async def test_every_other_ending_is_the_bounded_shutdown(how):
    async def block():
        async with sup:
            for _ in range(100):
                sup.add(asyncio.sleep, 3)
            if how == "exception":
                raise KeyError

    sup = Supervisor(max_concurrent=1, log_failures=False)
    task = asyncio.create_task(block())
    await asyncio.sleep(1)
    if how == "request":
        sup.request_shutdown()
    elif how == "cancel":
        task.cancel()
    (result,) = await asyncio.gather(task, return_exceptions=True)
    expected = {"exception": KeyError, "request": type(None), "cancel": asyncio.CancelledError}
    assert type(result) is expected[how]
    assert (now(), (await sup.shutdown()).unfinished) == (12, 96)


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print])
async def test_a_context_manager_of_the_applications_own_is_no_lifespan(handler):
    @asynccontextmanager
    async def supervised():
        async with Supervisor(max_concurrent=1) as sup:
            yield sup

    before = signal.signal(signal.SIGTERM, handler)
    try:
        async with supervised() as sup:
            handles = [sup.add(careful) for _ in range(100)]
    finally:
        signal.signal(signal.SIGTERM, before)
    assert all(handle.outcome.ok for handle in handles)


@pytest.mark.parametrize("block", ["async with", "with"])
def test_leaving_a_test_client_is_a_bounded_shutdown(block):
    @asynccontextmanager
    async def on_the_servers_loop(app):
        async with sup:
            yield

    @asynccontextmanager
    async def on_its_own_thread(app):
        with sup:
            yield

    sup = Supervisor(log_failures=False)
    app = FastAPI(lifespan=on_its_own_thread if block == "with" else on_the_servers_loop)
    with TestClient(app):
        handle = sup.add(RETRIES_FOR_EVER)
    assert handle.outcome.undone


async def test_aiohttps_cleanup_context_is_a_lifespan():
    async def background(app):
        async with sup:
            yield

    sup = Supervisor(log_failures=False)
    app = web.Application()
    app.cleanup_ctx.append(background)
    await (runner := web.AppRunner(app)).setup()
    handle = sup.add(RETRIES_FOR_EVER)
    await runner.cleanup()
    assert handle.outcome.undone


async def test_so_is_any_async_generator_with_that_word_in_its_name():
    @asynccontextmanager
    async def broker_lifespan():
        async with Supervisor(log_failures=False) as sup:
            yield sup

    async with broker_lifespan() as sup:
        handle = sup.add(RETRIES_FOR_EVER)
        await settle()
    assert handle.outcome.undone
