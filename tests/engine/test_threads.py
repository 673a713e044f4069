"""Plain functions on threads, and programs with no loop."""

import asyncio
import contextvars
import gc
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import eventually
from support.bodies import forever, now, ok, recorded
from taskglass import AttemptTimeout, Backoff, DeadlockError, Supervisor, TaskSpec, current

request = contextvars.ContextVar("request")


async def test_a_plain_function_runs_on_a_daemon_thread_in_its_context():
    def job():
        current().progress(1)
        loop_thread = current().call_on_loop(threading.get_ident)
        return (
            threading.current_thread().daemon,
            request.get(),
            loop_thread,
            current().call_on_loop(ok, 5),
        )

    async with Supervisor() as sup:
        request.set("mine")
        assert (await sup.add(job)).unwrap() == (True, "mine", threading.get_ident(), 5)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (StopIteration(), "failed"),
        (KeyboardInterrupt(), "failed"),
        (asyncio.CancelledError(), "failed"),
        (SystemExit(2), "fatal"),
    ],
)
async def test_whatever_a_thread_raises_is_a_failure(error, kind):
    def job():
        raise error

    async with Supervisor() as sup:
        outcome = await sup.add(job)
    assert (outcome.kind, outcome.error) == (kind, error)


async def test_a_thread_is_told_of_its_timeout_and_its_stack_is_reported():
    def patient():
        assert current().wait(1000)
        assert current().stopping

    async with recorded() as (sup, events):
        outcome = await sup.add(TaskSpec.once(patient, timeout=30))
        assert (type(outcome.error), outcome.error.__cause__) == (AttemptTimeout, None)
        assert now() == pytest.approx(30, abs=1)
    assert "in patient" in events.find("attempt_timed_out")[0].stack


async def test_blocking_calls_are_refused_on_the_loop():
    async def waits():
        current().wait(1)

    async with Supervisor() as sup:
        assert isinstance((await sup.add(waits)).error, DeadlockError)


@pytest.mark.real_time
async def test_a_deaf_thread_overlaps_neither_its_retry_nor_the_next_owner_of_its_slot():
    release = threading.Event()
    running = []

    def deaf(key):
        running.append(key)
        release.wait()

    periodic = TaskSpec.periodic(deaf, 0.01, timeout=0.01, name="tick", backoff=Backoff.constant(0))
    async with recorded(grace=0.01, max_threads=1) as (sup, events):
        sup.add(periodic, "periodic")
        owner = sup.submit(TaskSpec.once(deaf, timeout=0.01), "owner", slot="s")
        behind = sup.submit(deaf, "behind", slot="s")
        await events.wait_for("attempt_aborted", times=2)
        assert (await sup.add(int)).ok  # The pool has its place back.
        assert (owner.outcome.kind, behind.state) == ("force_aborted", "queued")
        assert running == ["periodic", "owner"]
        release.set()
        await behind
        await events.wait_for("attempt_started", attempt=2)


@pytest.mark.real_time
async def test_max_threads_holds_up_neither_coroutines_nor_workers():
    release = threading.Event()
    async with recorded(max_threads=2) as (sup, events):
        jobs = [sup.add(release.wait) for _ in range(3)]
        sup.add(TaskSpec.worker(lambda: current().wait()))
        assert (await sup.add(ok)).ok
        await events.wait_for("attempt_started", times=4)
        assert [job.state for job in jobs] == ["running", "running", "ready"]
        release.set()
        await sup.join()


async def test_an_awaitable_from_a_plain_function_gives_up_the_thread_and_can_be_cancelled():
    async with Supervisor(max_threads=1) as sup:
        handle = sup.add(lambda: forever())
        assert (await sup.add(int)).ok
        handle.cancel()
        assert (await handle).kind == "canceled"
        assert now() < 10


def test_a_program_with_no_loop():
    before = set(threading.enumerate())
    with Supervisor() as sup:
        assert sup.add(ok, 1).wait().value == sup.add(abs, -1).wait().value == 1
        late = sup.add(ok, delay=1000)
        for wait in (late.wait, sup.join_blocking):
            with pytest.raises(TimeoutError):
                wait(0.01)
        late.run_now()
        sup.join_blocking()

        async def from_another_loop():
            return await sup.add(asyncio.sleep, 0.01, "far")

        assert asyncio.run(from_another_loop()).value == "far"
    assert sup.shutdown_blocking().clean
    eventually(lambda: set(threading.enumerate()) <= before)


def test_snapshots_answer_while_the_loop_is_blocked():
    entered = threading.Event()
    release = threading.Event()

    async def blocks():
        entered.set()
        release.wait()

    with Supervisor(log_failures=False) as sup:
        handle = sup.submit(blocks, slot="s")
        entered.wait()
        try:
            assert sup.stats().states["running"] == len(sup.tasks()) == len(sup.slots()) == 1
            assert (sup.info(handle.id).state, sup.health().status) == ("running", "ok")
            assert sup.add(ok).cancel()
        finally:
            release.set()


def test_eight_threads_adding_and_cancelling_lose_and_duplicate_nothing():
    calls = []
    finished = []

    async def on_loop(key):
        calls.append(key)
        await asyncio.sleep(0)

    def add_and_cancel(thread):
        results = []
        for index in range(500):
            handle = sup.add(on_loop if index % 2 else calls.append, (thread, index))
            results.append(((thread, index), handle, index % 3 == 0 and handle.cancel()))
        return results

    def note(event):
        if event.kind == "task_finished":
            finished.append(event.task_id)

    with Supervisor(subscribers=[note]) as sup, ThreadPoolExecutor(8) as pool:
        results = [each for batch in pool.map(add_and_cancel, range(8)) for each in batch]
        sup.join_blocking()
    counts = Counter(calls)
    for key, handle, canceled in results:
        assert handle.outcome.kind == ("canceled" if canceled else "completed")
        assert counts[key] == handle.outcome.attempts <= 1
    assert sorted(finished) == sorted({handle.id for _, handle, _ in results})
    assert len(finished) == 4000


async def test_virtual_time_waits_for_a_thread_at_work_and_skips_its_waits():
    def job():
        time.sleep(0.01)
        return current().wait(3600)

    async with Supervisor() as sup:
        assert (await sup.add(TaskSpec.once(job, timeout=4000))).unwrap() is False
        assert now() == pytest.approx(3600, abs=5)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("by_us", [True, False])
async def test_a_returned_awaitable_can_be_canceled_at_any_step_of_its_move(turns, by_us):
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(TaskSpec.once(lambda: forever(), name="moving"))
        eventually(lambda: not sup._engine.attempts.executors["thread"].is_busy())
        for _ in range(turns):
            await asyncio.sleep(0)
        runner = next((t for t in asyncio.all_tasks() if t.get_name() == "moving"), None)
        target = handle if by_us else runner or handle
        target.cancel()
        assert (await handle).kind == ("canceled" if target is handle else "failed")
        assert now() < 5


async def test_a_returned_proxy_is_not_evaluated():
    class Unbound:
        @property
        def __class__(self):
            raise RuntimeError("Working outside of a request.")

    async with Supervisor(grace=0) as sup:
        handle = sup.add(Unbound)
        eventually(lambda: handle.outcome, timeout=5)
    assert handle.outcome.ok


def test_the_loop_may_move_to_another_thread_after_the_start():
    sup = Supervisor()
    loop = asyncio.new_event_loop()
    loop.run_until_complete(sup.start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        eventually(lambda: sup._engine.runtime.loop.thread == thread.ident)
        assert sup.add(ok, 1).wait(30).value == 1
        assert sup.shutdown_blocking().clean
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def test_a_failed_thread_lets_go_of_its_arguments_without_the_collector():
    def fail(payload):
        raise OSError

    payload = threading.Event()  # Anything that takes a weak reference.
    gone = weakref.ref(payload)
    gc.disable()
    try:
        async with Supervisor(log_failures=False) as sup:
            sup.add(fail, payload)
            del payload
        eventually(lambda: gone() is None, timeout=5)
    finally:
        gc.enable()


def test_an_abandoned_thread_keeps_its_slot_across_a_restart():
    entered = threading.Event()
    release = threading.Event()
    sup = Supervisor(grace=0, log_failures=False)
    with sup:
        owner = sup.submit(lambda: (entered.set(), release.wait()), slot="s")
        entered.wait()
        sup.request_shutdown()
    with sup:
        behind = sup.submit(ok, slot="s", policy="replace")
        assert (owner.state, behind.state) == ("abandoned", "queued")
        release.set()
        assert behind.wait(30).ok
        assert sup.slots() == {}


def test_a_blocked_loop_holds_up_no_plain_job():
    entered = threading.Event()
    release = threading.Event()

    async def blocks():
        entered.set()
        release.wait()

    with Supervisor(max_concurrent=3, log_failures=False) as sup:
        sup.add(blocks)
        entered.wait()
        sup.add(ok)
        try:
            assert all(handle.wait(30).ok for handle in [sup.add(int) for _ in range(9)])
        finally:
            release.set()


async def test_a_backlog_of_one_name_does_not_starve_an_earlier_job():
    order = []
    go = threading.Event()
    limited = TaskSpec.once(lambda key: order.append(go.wait() and key), max_concurrent=1)
    async with Supervisor(max_threads=1) as sup:
        sup.add(limited, "first"), sup.add(order.append, "second")
        for _ in range(9):
            sup.add(limited, "later")
        go.set()
    assert order[:3] == ["first", "second", "later"]


@pytest.mark.parametrize("way", range(5))
async def test_the_stack_of_a_waiting_attempt_ends_in_its_own_code(way):
    async def parent():
        async with current().children() as group:
            group.add(forever)

    def on_a_thread():
        with current().children() as group:
            group.add(forever)

    async def awaits():
        await sup.add(forever)

    job = [parent, on_a_thread, awaits, lambda: sup.add(forever).wait(), lambda: current().wait()]
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(TaskSpec.once(job[way], name="waits"))
        await asyncio.sleep(1)
        stack = handle.stack()
        for each in sup.tasks():
            each.cancel()
    assert (stack.count("File "), __file__ in stack) == (1, True)
