"""The shared, bounded shutdown; `run`; and critical tasks."""

import asyncio
import gc
import logging
import threading

import pytest

from support import eventually
from support.bodies import Script, boom, forever, now, ok, recorded, settle, stubborn
from taskglass import (
    Backoff,
    ConfigError,
    CriticalTaskError,
    DuplicateTaskError,
    NotRunningError,
    Subscriber,
    Supervisor,
    TaskSpec,
    current,
)
from taskglass.testing import Recorder


async def until_stopped():
    await current().stopped()
    return now()


async def test_leaving_the_block_runs_the_jobs_that_are_due():
    async with Supervisor(max_concurrent=1) as sup:
        handles = [sup.add(ok), sup.add(lambda: 1), sup.submit(ok, slot=1), sup.submit(ok, slot=1)]
    assert [handle.outcome.kind for handle in handles] == ["completed"] * 4
    assert (await sup.shutdown()).clean


async def test_each_kind_of_task_ends_as_promised(caplog):
    async def fails_later():
        await asyncio.sleep(3)
        raise OSError

    async with Supervisor(grace=10) as sup:
        handles = {
            "finishes": sup.add(asyncio.sleep, 8),
            "fails": sup.add(TaskSpec.restartable(fails_later)),
            "saw the signal": sup.add(until_stopped),
            "interrupted": sup.add(TaskSpec.once(forever, on_shutdown="interrupt")),
            "worker": sup.add(TaskSpec.worker(forever)),
            "periodic": sup.add(TaskSpec.periodic(Script(2), every=1)),
            "asleep": sup.add(ok, delay=2),
            "backing off": sup.add(TaskSpec.restartable(boom, backoff=Backoff.constant(2))),
            "too slow": sup.add(forever),
            "stubborn": sup.add(stubborn),
        }
        await settle()
        sup.request_shutdown()
    assert 10 <= now() <= 11
    assert {key: (h.outcome.kind, h.outcome.attempts) for key, h in handles.items()} == {
        "finishes": ("completed", 1),
        "fails": ("failed", 1),
        "saw the signal": ("canceled", 1),
        "interrupted": ("canceled", 1),
        "worker": ("canceled", 1),
        "periodic": ("canceled", 1),
        "asleep": ("canceled", 0),
        "backing off": ("canceled", 1),
        "too slow": ("force_aborted", 1),
        "stubborn": ("force_aborted", 1),
    }
    report = await sup.shutdown()
    assert (report.clean, report.unfinished) == (False, 5)
    assert [(task.name, "in forever" in task.stack) for task in report.aborted] == [
        ("forever", True),
        ("stubborn", True),
    ]
    assert "5 job(s) were left undone by the shutdown. 2 task(s) were force-aborted." in caplog.text
    eventually(
        lambda: "is waiting up to 10 s for 5 task(s) to end: sleep, fails_later" in caplog.text
    )


async def test_waiting_jobs_start_only_in_the_first_half_of_the_grace():
    async with Supervisor(grace=10) as sup:
        handles = [sup.submit(asyncio.sleep, 2, slot="s") for _ in range(5)]
        sup.request_shutdown()
    kinds = [handle.outcome.rejection or handle.outcome.kind for handle in handles]
    assert kinds == ["completed"] * 3 + ["shutting_down"] * 2


async def test_a_running_attempt_may_add_jobs_until_half_time_and_those_stop_then():
    async def parent():
        await asyncio.sleep(1)
        child = sup.add(until_stopped)
        for late in (TaskSpec.worker(forever), TaskSpec.once(ok, delay=1)):
            with pytest.raises(NotRunningError, match="shutting down"):
                sup.add(late)
        outcome = await child
        with pytest.raises(NotRunningError):
            sup.add(ok)
        return outcome.value

    async with Supervisor(grace=10) as sup:
        handle = sup.add(parent)
        await settle()
        sup.request_shutdown()
        with pytest.raises(NotRunningError):
            sup.add(ok)
        assert sup.submit(ok, slot="s").outcome.rejection == "shutting_down"
    assert handle.outcome.unwrap() == 5


async def test_all_callers_share_one_shutdown_which_survives_their_cancellation():
    async with recorded() as (sup, events):
        handle = sup.add(asyncio.sleep, 5)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sup.shutdown(), 1)
        first, second = await asyncio.gather(sup.shutdown(), sup.shutdown())
    assert first is second
    assert handle.outcome.ok
    assert len(events.find("shutdown_requested")) == len(events.find("supervisor_stopped")) == 1


async def test_the_grace_can_be_skipped():
    async with Supervisor() as sup:
        handle = sup.add(forever)
        await settle()
        sup.request_shutdown()
        await asyncio.sleep(1)
        sup.request_shutdown(skip_grace=True)
    assert (handle.outcome.kind, round(now())) == ("force_aborted", 1)


def test_one_supervisor_starts_again_on_another_loop_with_its_specs():
    events = Recorder()
    ran = []
    sup = Supervisor(specs=[lambda: ran.append(1)], subscribers=[events])

    async def use():
        async with sup:
            with pytest.raises(ConfigError, match="running already"):
                await sup.start()

    for _ in range(2):
        asyncio.run(use())
        with pytest.raises(NotRunningError, match="async with sup"):
            sup.add(ok)
    assert ran == [1, 1]
    assert [event.seq for event in events.events] == list(range(1, 15))


async def test_run_returns_the_outcomes_in_order_once_everything_has_ended():
    async def parent():
        sup.add(asyncio.sleep, 100)

    sup = Supervisor()
    outcomes = await sup.run([Script(2), boom, parent])
    assert ([each.kind for each in outcomes], now()) == (["completed", "failed", "completed"], 100)
    assert await sup.run() == []
    assert [outcome.ok for outcome in await Supervisor(specs=ok).run()] == [True]


async def test_specs_are_added_all_or_none():
    script = Script()
    feed = TaskSpec.worker(forever, name="feed")
    sup = Supervisor(specs=[script, feed])
    with pytest.raises(DuplicateTaskError):
        await sup.run([feed])
    assert (script.starts, sup.stats().running) == ([], False)


@pytest.mark.parametrize("delay", [0, 5])
async def test_a_critical_failure_cancels_the_body_and_comes_out_of_it(delay):
    sup = Supervisor(specs=[TaskSpec.once(boom, critical=True, delay=delay)])
    with pytest.raises(CriticalTaskError, match="boom ended failed") as raised:
        async with sup:
            await forever()
    assert isinstance(raised.value.__cause__, ValueError)
    assert asyncio.current_task().cancelling() == 0
    await asyncio.sleep(1)  # No stray cancel is left.
    assert sup.health().status == "down"
    with pytest.raises(CriticalTaskError):
        await sup.shutdown()
    with pytest.raises(CriticalTaskError):
        await sup.run([TaskSpec.worker(forever)])


async def test_a_critical_task_may_complete_or_be_cancelled():
    async with Supervisor() as sup:
        await sup.add(TaskSpec.once(ok, critical=True))
        sup.add(TaskSpec.worker(forever, critical=True)).cancel()
        await settle()
        assert sup.health().status == "ok"


def test_when_asyncio_run_ends_with_no_shutdown_every_handle_resolves(caplog):
    sup = Supervisor(max_concurrent=2, grace=0.05)
    handles = []

    async def main():
        await sup.start()
        retrying = TaskSpec.restartable(forever, backoff=Backoff.constant(0))
        handles.extend(sup.add(spec) for spec in (retrying, stubborn, TaskSpec.worker(forever), ok))
        await asyncio.sleep(0)

    asyncio.run(main())
    assert [(handle.outcome.kind, handle.outcome.attempts) for handle in handles] == [
        ("canceled", 1),
        ("force_aborted", 1),
        ("canceled", 1),
        ("canceled", 0),
    ]
    assert not [record for record in caplog.records if record.name == "asyncio"]


def test_when_the_loop_is_closed_with_no_shutdown_every_handle_resolves(caplog):
    caplog.set_level(logging.CRITICAL, "asyncio")  # It rightly says that tasks were destroyed.
    loop = asyncio.new_event_loop()
    sup = Supervisor()
    loop.run_until_complete(sup.start())
    handles = [sup.add(forever), sup.add(ok, delay=60)]
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    assert [handle.wait(30).kind for handle in handles] == ["canceled", "canceled"]
    assert sup.shutdown_blocking().unfinished == 2
    del loop, sup, handles
    eventually(lambda: not any(t.name == "taskglass-watchdog" for t in threading.enumerate()))
    gc.collect()


async def test_a_job_that_fails_exactly_at_half_time_has_failed():
    async def job():
        await asyncio.sleep(10)
        raise OSError

    async with Supervisor(grace=20, log_failures=False) as sup:
        handle = sup.add(job)
    assert handle.outcome.kind == "failed"


async def test_whoever_sees_the_start_can_add_tasks():
    async def react(stream):
        assert (await anext(stream)).kind == "supervisor_started"
        return await sup.add(ok, 1)

    sup = Supervisor(specs=[ok])
    reaction = asyncio.create_task(react(sup.events()))
    await settle()
    async with sup:
        assert (await reaction).value == 1


@pytest.mark.parametrize("turns", range(1, 8))
async def test_a_canceled_start_leaves_nothing_running(turns):
    sup = Supervisor(specs=[TaskSpec.worker(forever)], log_failures=False)
    starting = asyncio.create_task(sup.start())
    for _ in range(turns):
        await asyncio.sleep(0)
    if not starting.cancel():
        await sup.shutdown()
    await asyncio.wait([starting])
    async with sup:
        assert len(sup.tasks()) == 1


async def test_a_failed_start_ends_the_streams():
    class Flaky(Subscriber):
        def start(self, supervisor):
            if troubles:
                raise troubles.pop()

    async def read(stream):
        return [event async for event in stream]

    troubles = [OSError()]
    events = Recorder()
    sup = Supervisor(subscribers=[events, Flaky()])
    reader = asyncio.create_task(read(sup.events()))
    with pytest.raises(OSError):
        await sup.start()
    assert await asyncio.wait_for(reader, 1) == []
    async with sup:
        assert len(events.find("supervisor_started")) == 1


@pytest.mark.real_time
async def test_awaited_shutdown_of_a_stuck_loop_returns_and_its_end_spares_the_next_run():
    release = threading.Event()
    loops = []
    events = Recorder()

    async def block():
        loops.append(asyncio.get_running_loop())
        release.wait(60)

    sup = Supervisor(grace=0, subscribers=[events], log_failures=False, loop_block_threshold=None)
    sup.start_in_thread()
    sup.add(block)
    eventually(lambda: loops)
    try:
        report = await asyncio.wait_for(sup.shutdown(), 30)
        assert [task.name for task in report.aborted] == ["block"]
        await sup.start()
    finally:
        release.set()
    eventually(loops[0].is_closed)
    await sup.shutdown()
    kinds = [event.kind for event in events.events if event.task is None]
    assert kinds == 2 * ["supervisor_started", "shutdown_requested", "supervisor_stopped"]


@pytest.mark.real_time
async def test_shutdown_does_not_wait_out_a_subscriber_that_hangs_in_start():
    class Hung(Subscriber):
        def start(self, supervisor):
            release.wait(60)

    release = threading.Event()
    job = Script()
    sup = Supervisor(specs=[job], subscribers=[Hung()], grace=0, drain_timeout=0)
    starting = asyncio.create_task(sup.start())
    await asyncio.sleep(0)
    try:
        await asyncio.wait_for(sup.shutdown(), 20)
    finally:
        release.set()
    with pytest.raises(NotRunningError, match="before it had started"):
        await starting
    assert not job.starts


async def test_a_clean_up_that_fails_after_a_timeout_is_logged(caplog):
    async def job():
        try:
            await forever()
        finally:
            raise OSError("could not roll back")

    async with Supervisor() as sup:
        await sup.add(TaskSpec.once(job, timeout=1))
    assert "in forever" in caplog.text
    assert "OSError: could not roll back" in caplog.text


@pytest.mark.parametrize("turns", range(5))
def test_a_loop_torn_down_during_the_start_stops_the_supervisor(turns):
    async def main():
        starting = asyncio.create_task(sup.start())
        for _ in range(turns):
            await asyncio.sleep(0)
        return starting

    sup = Supervisor(specs=[TaskSpec.worker(forever)], log_failures=False)
    asyncio.run(main())
    assert repr(sup) == "<Supervisor default stopped>"
