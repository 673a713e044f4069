"""A `to_thread` or `run_in_executor` call that a function gives up on is still its code."""

import asyncio
import socket
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import anyio
import pytest
import uvloop

from support import eventually, needs_gil
from support.bodies import forever, ok
from taskglass import Backoff, Supervisor, TaskSpec, current
from taskglass._util.gil import has_gil

SOON = 0.001


async def until(condition):
    """Unlike `eventually_async`, it makes no executor's call."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(SOON)


class Writer:
    """Each way gives up on a call that has begun, and that lasts until it is released."""

    def __init__(self):
        self.calls = 0
        self.release = threading.Event()
        self.kept = []

    def write(self):
        self.calls += 1
        self.release.wait(60)

    async def call(self):
        await asyncio.to_thread(self.write)

    async def begun(self):
        await until(lambda: self.calls)

    async def fails(self):
        await self.begun()
        raise TimeoutError

    async def timeout(self, call=None):
        async def expire():
            await self.begun()
            limit.reschedule(0)

        async with asyncio.timeout(None) as limit:
            self.kept.append(asyncio.create_task(expire()))
            await (call or self.call())

    async def expired(self):
        """The timeout is the loop's very next step after the call, as it may be on a busy loop."""
        async with asyncio.timeout(0):
            future = asyncio.get_running_loop().run_in_executor(None, self.write)
            eventually(lambda: self.calls)
            await future

    async def expired_in_a_task(self):
        await asyncio.create_task(self.expired())

    async def own_executor(self):
        executor = ThreadPoolExecutor(1)
        future = asyncio.get_running_loop().run_in_executor(executor=executor, func=self.write)
        executor.shutdown(wait=False)
        await self.timeout(future)

    async def started(self):
        self.kept.append(task := asyncio.create_task(self.call()))
        await self.begun()
        return task

    async def wait_for(self):
        while not self.calls:  # It may give up before the call has begun.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.call(), 0.01)
        raise TimeoutError

    async def late_wait_for(self):
        await asyncio.wait_for(await self.started(), SOON)

    async def shield(self):
        await self.timeout(asyncio.shield(self.call()))

    async def wait(self):
        self.kept += [asyncio.create_task(each()) for each in (self.call, self.fails)]
        [failed], _ = await asyncio.wait(self.kept[-2:], return_when=asyncio.FIRST_EXCEPTION)
        await failed

    async def cancel(self):
        (await self.started()).cancel()
        raise TimeoutError

    async def gather(self):
        await asyncio.gather(self.call(), self.fails())

    async def late_gather(self):
        await asyncio.gather(await self.started(), self.fails())

    async def as_completed(self):
        for each in asyncio.as_completed([self.call(), self.fails()]):
            await each

    async def group(self):
        async with asyncio.TaskGroup() as group:
            group.create_task(self.call())
            group.create_task(self.fails())

    async def anyio_group(self):
        async with anyio.create_task_group() as group:
            group.start_soon(self.call)
            await self.fails()

    async def nested(self):
        await asyncio.gather(forever(), asyncio.wait_for(self.as_completed(), 60))


WAYS = ["timeout", "own_executor", "wait_for", "shield", "wait", "gather", "as_completed"]
WAYS += ["group", "anyio_group", "nested", "expired", "expired_in_a_task"]
AFTER_IT_BEGAN = ["late_wait_for", "late_gather", "cancel"]


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def _either_loop(request, monkeypatch):
    monkeypatch.setattr(asyncio, "new_event_loop", request.param)


@pytest.fixture
def writer():
    yield (writer := Writer())
    writer.release.set()


def giving_up(way, *, returns):
    async def job():
        if current().attempt > 1:
            return "retried"
        with suppress(Exception if returns else ()):
            await way()
        return "fallback"

    return job


@pytest.mark.usefixtures("_either_loop")
@pytest.mark.parametrize("returns", [False, True])
@pytest.mark.parametrize("way", WAYS + AFTER_IT_BEGAN)
def test_the_retry_and_the_slots_next_owner_wait_for_it(writer, way, returns):
    job = giving_up(getattr(writer, way), returns=returns)
    with Supervisor(log_failures=False) as sup:
        owner = sup.submit(TaskSpec.restartable(job, backoff=Backoff.constant(0)), slot="s")
        behind = sup.submit(ok, slot="s")
        eventually(lambda: owner.state in ("stopping", "finished") and writer.calls)
        assert (owner.state, behind.state) == ("stopping", "queued")
        if has_gil():
            eventually(lambda: "in write" in owner.stack())
        writer.release.set()
        assert owner.wait(30)[:2] == ("completed", "fallback" if returns else "retried")
        assert behind.wait(30).ok


@pytest.mark.parametrize("around", [[], [suppress]], ids=["bare", "around"])
@pytest.mark.parametrize("returns", [False, True])
def test_one_that_hangs_is_abandoned_and_the_functions_result_stands(writer, returns, around):
    spec = TaskSpec.once(giving_up(writer.timeout, returns=returns), name="sync", around=around)
    with Supervisor(grace=0.05, log_failures=False) as sup:
        owner = sup.submit(spec, slot="s")
        behind = sup.submit(ok, slot="s")
        outcome = owner.wait(30)
        result = outcome.kind, outcome.value, type(outcome.error)
        assert result == (
            ("completed", "fallback", type(None)) if returns else ("failed", None, TimeoutError)
        )
        assert (behind.state, sup.health().status) == ("queued", "degraded")
        assert "A to_thread or run_in_executor call of sync still runs." in sup.health().reasons
        writer.release.set()
        assert behind.wait(30).ok
        eventually(lambda: sup.health().status == "ok")


def test_a_retry_waits_for_one_that_was_abandoned(writer):
    spec = TaskSpec.restartable(
        giving_up(writer.timeout, returns=False), backoff=Backoff.constant(0)
    )
    with Supervisor(grace=0.01, log_failures=False) as sup:
        handle = sup.add(spec)
        eventually(lambda: handle.state == "abandoned")
        writer.release.set()
        assert handle.wait(30).value == "retried"


def test_a_shutdown_keeps_its_bound_and_does_not_call_the_finished_job_undone(writer):
    with Supervisor(grace=600, log_failures=False) as sup:
        handle = sup.add(giving_up(writer.timeout, returns=True))
        eventually(lambda: handle.state == "stopping")
        sup.request_shutdown(skip_grace=True)
    report = sup.shutdown_blocking()
    assert (handle.outcome.value, report.undone) == ("fallback", ())
    [aborted] = report.aborted
    if has_gil():
        assert "in write" in aborted.stack


@pytest.mark.parametrize("stop", ["timeout", "cancel"])
def test_a_timeout_meanwhile_does_not_undo_a_success_but_a_cancel_counts(writer, stop):
    spec = TaskSpec.restartable(giving_up(writer.timeout, returns=True), timeout=0.3)
    with Supervisor() as sup:
        handle = sup.add(spec)
        eventually(lambda: handle.state == "stopping")
        if stop == "cancel":
            handle.cancel()
        eventually(lambda: handle._task.attempt.stop.cancel_sent)
        writer.release.set()
        assert handle.wait(30)[:2] == ("canceled" if stop == "cancel" else "completed", "fallback")


@pytest.mark.real_time
async def test_the_call_is_told_to_stop_inside_around_and_the_job_still_completes():
    steps = []
    began = threading.Event()

    def patient():
        began.set()
        steps.append(current().wait(60))

    @contextmanager
    def session():
        yield
        steps.append("closed")

    async def job():
        task = asyncio.create_task(asyncio.to_thread(patient))
        await until(began.is_set)
        task.cancel()

    async with Supervisor() as sup:
        assert (await sup.add(TaskSpec.once(job, around=[session]))).ok
    assert steps == [True, "closed"]


@pytest.mark.real_time
async def test_the_next_call_of_a_sibling_that_gather_left_running_counts_too(writer):
    first = Writer()

    async def sibling():
        await first.call()
        await writer.call()

    async def job():
        await asyncio.gather(sibling(), first.fails())

    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(job)
        await until(lambda: handle.state == "stopping")
        first.release.set()
        await writer.begun()
        state = handle.state
        writer.release.set()
    assert state == "stopping"


@pytest.mark.usefixtures("_either_loop")
@pytest.mark.parametrize("way", ["call", "bare future", *WAYS])
def test_a_librarys_background_task_does_not_hold_the_attempt(writer, way):
    settled = []

    async def pool():
        settled.append(way == "call")
        with suppress(Exception):
            await getattr(writer, way)()
        settled.append(True)
        await forever()

    async def job():
        if way == "bare future":
            writer.kept.append(asyncio.get_running_loop().run_in_executor(None, writer.write))
            settled.append(True)
        else:
            writer.kept.append(task := asyncio.create_task(pool()))
            task.add_done_callback(writer.kept.remove)
        await until(lambda: any(settled) and writer.calls)

    with Supervisor() as sup:
        assert sup.add(job).wait(10).ok
        assert sup.health().status == "ok"


@pytest.mark.parametrize("debug", [False, True])
def test_a_name_lookup_under_a_connect_timeout_holds_nothing(writer, monkeypatch, debug):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: writer.write() or [])

    async def connect():
        asyncio.get_running_loop().set_debug(debug)
        await writer.timeout(asyncio.open_connection("localhost", 1))

    with Supervisor(log_failures=False) as sup:
        assert type(sup.add(connect).wait(10).error) is TimeoutError


@pytest.mark.real_time
@pytest.mark.parametrize("patched", [False, True])
async def test_supervisors_share_a_loop_and_leave_it_as_it_was(writer, patched):
    loop = asyncio.get_running_loop()
    seen = []
    if patched:
        usual = loop.run_in_executor
        loop.run_in_executor = lambda *args: seen.append(1) or usual(*args)
    before = vars(loop).get("run_in_executor")
    first = Supervisor()
    second = Supervisor()
    for sup in first, second:
        await sup.start()
        await sup.add(ok)
    await first.shutdown()
    handle = second.add(giving_up(writer.timeout, returns=True))
    await until(lambda: handle.state == "stopping")
    writer.release.set()
    await second.shutdown()
    assert (vars(loop).get("run_in_executor"), len(seen)) == (before, patched)


@pytest.mark.real_time
async def test_a_wrapped_future_that_is_awaited_at_a_cancel_counts(writer):
    async def job():
        await asyncio.wrap_future(pool.submit(writer.write))

    with ThreadPoolExecutor(1) as pool:
        async with Supervisor() as sup:
            handle = sup.add(job)
            await writer.begun()
            handle.cancel()
            await until(lambda: handle.outcome or handle._task.attempt.runner.done())
            state = handle.state
            writer.release.set()
    assert state == "stopping"


@pytest.mark.real_time
@needs_gil("an object is freed only when the thread that made it next runs")
async def test_finished_calls_are_forgotten():
    class Result:
        pass

    async def job():
        results = [weakref.ref(await asyncio.to_thread(Result)) for _ in range(20)]
        await until(lambda: not any(result() for result in results[:-1]))

    async with Supervisor() as sup:
        handle = sup.add(job)
        assert (await handle).ok


async def test_virtual_time_waits_for_it():
    began = threading.Event()

    async def job():
        task = asyncio.create_task(asyncio.to_thread(lambda: began.set() or time.sleep(0.02)))
        await asyncio.sleep(0)
        began.wait()
        task.cancel()

    async with Supervisor() as sup:
        assert (await sup.add(job)).ok
        assert sup.health().status == "ok"
