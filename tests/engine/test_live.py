"""Seeing into a running attempt, hearing that it is slow, and acting for an operator."""

import asyncio
import re
import signal
import threading
import time

import pytest

from support import eventually, needs_gil
from support.bodies import Script, forever, ok, output_of, process, recorded, settle
from taskglass import Backoff, ConfigError, Supervisor, TaskSpec, current
from taskglass._util.gil import has_gil
from taskglass.testing import Recorder, wall_clock


def functions(stack):
    return re.findall(r", in (\S+)", stack)


async def waits():
    await forever()


async def test_a_stack_is_there_only_while_an_attempt_runs_and_a_cancel_records_it():
    async with recorded() as (sup, events):
        handle = sup.add(waits, delay=1)
        assert handle.stack() is None
        await asyncio.sleep(2)
        stack = handle.stack()
        handle.cancel()
        await handle
        assert handle.stack() is None
    assert functions(stack) == ["waits", "forever", "wait"]
    assert (
        events.find("attempt_canceled")[0].stack == events.find("task_finished")[0].stack == stack
    )


async def test_a_stack_is_masked():
    async def connects():
        await asyncio.sleep(len("postgres://ann:s3cret@db/shop"))

    async with Supervisor(grace=0) as sup:
        handle = sup.add(connects)
        await settle()
        assert "postgres://ann:" in handle.stack() and "s3cret" not in handle.stack()


def holds(entered, release):
    entered.set()
    release.wait()


async def on_the_loop(*events):
    holds(*events)


async def in_a_child(*events):
    await asyncio.gather(on_the_loop(*events))


async def in_an_executor(*events):
    await asyncio.wait_for(asyncio.to_thread(holds, *events), 999)


def on_a_thread(*events):
    holds(*events)


@pytest.mark.parametrize("job", [on_the_loop, in_a_child, in_an_executor, on_a_thread])
def test_another_thread_sees_the_line_that_blocks(job):
    if job in (in_a_child, in_an_executor) and not has_gil():
        pytest.skip("With no GIL, what another thread is running for a coroutine cannot be told.")
    entered = threading.Event()
    release = threading.Event()
    with Supervisor(loop_block_threshold=None) as sup:
        handle = sup.add(job, entered, release)
        try:
            assert entered.wait(30)
            for _ in "before the cancel", "after it":
                stack = eventually(lambda: "release.wait()" in (it := handle.stack()) and it)
                assert functions(stack)[0] in (job.__name__, "holds")
                assert "concurrent/futures" not in stack
                handle.cancel()
        finally:
            release.set()


def test_a_garbage_collection_while_a_stack_is_taken_does_not_freeze_the_process():
    """Before Python 3.11.9 it would, if the garbage had a `threading.local`."""
    source = """
        import gc, threading
        from taskglass import Supervisor, current

        def job():
            started.set()
            current().wait()

        def make_garbage(phase, info):
            garbage = [threading.local()]
            garbage.append(garbage)

        started = threading.Event()
        with Supervisor() as sup:
            handle = sup.add(job)
            started.wait()
            gc.callbacks.append(make_garbage)
            for allocations in range(1, 20):
                gc.set_threshold(allocations)
                assert "in job" in handle.stack()
            print(gc.isenabled())
            gc.disable()
            handle.stack()
            print(gc.isenabled())
            handle.cancel()
    """
    assert output_of(source, timeout=20).split() == ["True", "False"]


def test_code_that_was_abandoned_still_has_a_stack():
    entered = threading.Event()
    release = threading.Event()
    with Supervisor(grace=0, log_failures=False) as sup:
        handle = sup.add(on_a_thread, entered, release)
        assert entered.wait(30) and handle.cancel()
        assert handle.wait().kind == "force_aborted"
        assert functions(handle.stack())[:2] == ["on_a_thread", "holds"]
        release.set()
        eventually(lambda: handle.stack() is None)


@needs_gil("a stack may end at the call of a constructor")
def test_code_that_is_calling_the_engine_shows_its_own_frames():
    def reports():
        while not current().stopping:
            current().heartbeat()

    with Supervisor() as sup:
        handle = sup.add(reports)
        eventually(handle.stack)
        assert {functions(handle.stack())[0] for _ in range(200) if not time.sleep(0)} == {
            "reports"
        }
        handle.cancel()


async def test_a_task_can_ask_for_its_own_stack():
    async def asks():
        return handle.stack()

    async with Supervisor() as sup:
        handle = sup.add(asks)
        assert functions((await handle).value) == ["asks"]


@pytest.mark.service
def test_a_child_process_gives_its_stack_live_when_slow_and_at_a_cancel():
    events = Recorder()
    with Supervisor(subscribers=[events], grace=0, log_failures=False) as sup:
        spec = TaskSpec.once(eventually, run_in="process", slow_after=1)
        sup.add(spec, object).wait()  # So that the next finds a child that has started.
        handle = sup.add(spec, bool)
        eventually(lambda: "in eventually" in (handle.stack() or ""))
        eventually(lambda: [e for e in events.find("attempt_slow") if e.task_id == handle.id])
        handle.cancel()
        handle.wait()
    for kind in ("attempt_slow", "task_finished"):
        assert "in eventually" in events.find(kind)[-1].stack


def slow_after(events):
    return [round(event.duration) for event in events.find("attempt_slow")]


@pytest.mark.parametrize(
    ("durations", "options", "expected"),
    [
        ([299], {}, []),
        ([3_600] * 5, {}, [300]),
        ([1, 59, 1], {}, []),
        ([1, 9_999], {}, [60]),
        ([100, 100, 9_999], {}, [1_000]),
        ([1] * 50 + [3_600] * 5, {}, [60]),
        ([9, 11, 9_999], {"slow_after": 10}, [10, 10]),
        ([100, 9_999], {"slow_after": 5_000}, [5_000]),
        ([9_999], {"slow_after": float("inf")}, []),
        ([9_999], {"timeout": 100}, []),
    ],
)
async def test_when_an_attempt_is_slow(durations, options, expected):
    async with recorded(log_failures=False) as (sup, events):
        for seconds in durations:
            await sup.add(TaskSpec.once(asyncio.sleep, **options), seconds)
        await asyncio.sleep(99_999)
    assert slow_after(events) == expected


async def test_each_slow_attempt_is_reported_once_with_its_stack_and_never_a_worker():
    async with recorded(grace=0) as (sup, events):
        sup.add(TaskSpec.worker(waits))
        handles = [sup.add(waits, delay=delay) for delay in (0, 1, 45, 59, 61, 400)]
        handles.append(sup.add(TaskSpec.once(waits, slow_after=2), delay=10))
        await asyncio.sleep(9_999)
        sup.request_shutdown()
    found = {event.task_id: event for event in events.find("attempt_slow")}
    assert [round(found[handle.id].duration) for handle in handles] == [300] * 6 + [2]
    assert len(events.find("attempt_slow")) == 7
    assert {(e.attempt, functions(e.stack)[0]) for e in found.values()} == {(1, "waits")}


async def test_a_success_meanwhile_moves_the_limit_and_a_failure_does_not():
    async with recorded(log_failures=False) as (sup, events):
        sup.add(TaskSpec.once(asyncio.sleep, timeout=250), 9_999)
        sup.add(asyncio.sleep, 200)
        await sup.add(asyncio.sleep, 9_999)
    assert slow_after(events) == [2_000]
    assert events.find("attempt_slow")[0].detail.endswith("its name usually takes 200 s.")


async def test_an_action_says_who_asked_for_it():
    async with recorded() as (sup, events):
        handle = sup.add(TaskSpec.periodic(forever, 60, delay=60))
        assert handle.pause(by="ann") and not handle.run_now(by="nobody")
        assert handle.resume(by="bob") and handle.run_now(by="cy")
        await settle()
        assert handle.cancel_attempt(by="di")
        with pytest.raises(ConfigError, match=r"^by="):
            handle.cancel(by="")
        assert handle.cancel(by="ed")
    assert [(e.kind, e.requested_by) for e in events.events if e.requested_by] == [
        ("task_paused", "ann"),
        ("task_resumed", "bob"),
        ("run_requested", "cy"),
        ("cancel_requested", "di"),
        ("cancel_requested", "ed"),
    ]


async def test_an_update_that_changes_nothing_says_so():
    async with recorded() as (sup, events):
        handle = sup.add(TaskSpec.periodic(ok, 60, timeout=5, backoff=Backoff.constant(1)))
        cron = sup.add(TaskSpec.cron(ok, "0 3 * * *", name="cron"))
        assert not (handle.update() or cron.update(expression="0 3 * * *"))
        assert not handle.update(every=60, timeout=5, backoff=Backoff.constant(1))
        assert handle.update(every=60, timeout=6)
    assert len(events.find("task_updated")) == 1


async def test_the_deadline_follows_the_timeout_both_ways_but_spares_a_running_attempt():
    def moves(*timeouts):
        def deadline():
            return sup.stats().names["forever"].success_deadline

        before = deadline()
        return [handle.update(timeout=each) and round(deadline() - before) for each in timeouts]

    async with Supervisor() as sup:
        handle = sup.add(TaskSpec.periodic(forever, 60, delay=10, timeout=100))
        assert moves(600, 10.5, 600, 100) == [500, -89, 500, 0]
        await asyncio.sleep(11)
        assert moves(600, 10, 600, 100) == [500, 0, 500, 0]
        handle.cancel()


@pytest.mark.parametrize("critical", [False, True])
@pytest.mark.parametrize(
    ("make", "options", "said"),
    [
        (TaskSpec.worker, {"heartbeat_timeout": 2}, "sent no heartbeat for 2 s."),
        (TaskSpec.periodic, {"every": 60, "timeout": 1}, "passed its timeout of 1 s."),
    ],
)
async def test_health_tells_timeouts_from_crashes(make, options, said, critical):
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(make(forever, backoff=Backoff.constant(1), critical=critical, **options))
        while handle.info().streak < 3:
            await handle.next_attempt()
        ending = f"ask forever has failed 3 times in a row. The last attempt {said}"
        assert [each.endswith(ending) for each in sup.health().reasons] == [True] * (1 + critical)
        handle.cancel()


async def test_a_running_schedule_shows_its_next_run():
    began = wall_clock().timestamp()
    async with Supervisor() as sup:
        handles = [
            sup.add(TaskSpec.periodic(Script(50), 300, delay=60, name="periodic")),
            sup.add(TaskSpec.cron(Script(50), "1 * * * *", name="cron")),
            sup.add(TaskSpec.periodic(Script(50), 9, delay=60, fixed_rate=False, name="unknown")),
        ]
        await asyncio.sleep(70)
        assert {handle.state for handle in handles} == {"running"}
        assert [h.info().next_start for h in handles] == [began + 360, began + 3_660, None]
        assert handles[0].pause() and handles[0].info().next_start is None


@pytest.mark.service
def test_a_process_that_was_stopped_reports_one_pause():
    source = """
        import time
        from taskglass import Supervisor
        from taskglass._engine.observe import watchdog
        watchdog._REPORT_EVERY = 0.6
        def show(event):
            if event.kind == "loop_blocked" and not 0.5 < event.duration < 1:  # A busy machine's.
                print(event.detail)
        with Supervisor(subscribers=[show], log_failures=False):
            print("started")
            time.sleep(2.2)
    """
    with process(source) as child:
        assert child.stdout.readline() == "started\n"
        child.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        child.send_signal(signal.SIGCONT)
        [line] = child.stdout.readlines()
    assert float(re.search(r"was blocked for (\S+) s while the process was paused", line)[1]) > 1.4
