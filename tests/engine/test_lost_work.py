"""Work is neither repeated nor lost under default settings."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from datetime import timedelta
from decimal import Decimal
from email.utils import format_datetime

import anyio
import pytest

from support import eventually_async
from support.bodies import Script, boom, forever, ok, recorded, settle
from taskglass import Backoff, FatalError, Supervisor, TaskError, TaskSpec, current, testing


@pytest.mark.real_time
@pytest.mark.parametrize("threaded", [True, False])
async def test_an_attempt_that_returns_late_and_never_knew_is_a_success(threaded):
    sent = []

    def send():
        if threaded:
            while handle is None or handle.state != "stopping":
                time.sleep(0.005)
        else:
            time.sleep(0.12)
        sent.append(1)
        return "sent"

    async def blocks():
        return send()

    async with recorded() as (sup, events):
        handle = None
        handle = sup.add(TaskSpec.restartable(send if threaded else blocks, timeout=0.1))
        assert ((await handle).value, sent) == ("sent", [1])
    (event,) = events.find("attempt_succeeded", detail="late")
    assert ("in send" in (event.stack or "")) == threaded  # A blocked loop can take no stack.
    assert events.find("task_finished")[0].stack is None


@pytest.mark.real_time
async def test_an_abandoned_run_that_returns_unaware_is_not_retried():
    release = threading.Event()
    runs = []
    spec = TaskSpec.periodic(lambda: runs.append(release.wait()), 1000, timeout=0.01)
    async with recorded(grace=0.01, log_failures=False) as (sup, events):
        handle = sup.add(spec)
        await events.wait_for("attempt_aborted")
        release.set()
        await eventually_async(lambda: handle.state == "scheduled")
        assert (runs, handle.info().streak, sup.health().status) == ([True], 0, "ok")


class Writer:
    """A call that ignores every stop, until it is released."""

    def __init__(self):
        self.calls = 0
        self.release = threading.Event()

    def write(self):
        self.calls += 1
        self.release.wait(60)

    def call(self):
        return asyncio.to_thread(self.write)

    async def plain(self):
        await self.call()

    async def own_executor(self):
        executor = ThreadPoolExecutor(1)
        future = asyncio.get_running_loop().run_in_executor(executor, self.write)
        executor.shutdown(wait=False)
        await future

    async def gather(self):
        await asyncio.gather(ok(), forever(), self.plain())

    async def group(self):
        async with asyncio.TaskGroup() as group:
            group.create_task(forever())
            group.create_task(self.plain())

    async def busy_group(self):
        async with asyncio.TaskGroup() as group:
            group.create_task(self.gather())
            await forever()

    async def anyio_group(self):
        async with anyio.create_task_group() as group:
            group.start_soon(self.plain)

    async def exit_stack(self):
        async with AsyncExitStack() as stack:
            (await stack.enter_async_context(asyncio.TaskGroup())).create_task(self.plain())
            await forever()

    async def wait_for(self):
        await asyncio.wait_for(self.call(), 1000)

    async def wait(self):
        await asyncio.wait([asyncio.create_task(self.call())])

    async def shield(self):
        await asyncio.shield(self.call())


WAYS = ["plain", "own_executor", "gather", "group", "busy_group", "wait_for", "wait", "shield"]
WAYS += ["exit_stack", "anyio_group"]


@pytest.mark.real_time
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("abandoned", [False, True])
async def test_an_executors_call_counts_as_the_attempts_code(way, abandoned):
    writer = Writer()
    async with recorded(grace=0.01 if abandoned else 60, log_failures=False) as (sup, events):
        owner = sup.submit(getattr(writer, way), slot="s")
        await eventually_async(lambda: writer.calls)
        behind = sup.submit(ok, slot="s", policy="replace")
        if abandoned:
            await events.wait_for("attempt_aborted")
        else:
            await eventually_async(lambda: owner._task.attempt.coroutine.cr_frame is None)
        assert (owner.state, behind.state) == ("abandoned" if abandoned else "stopping", "queued")
        writer.release.set()
        assert (await behind).ok
        assert owner.outcome.kind == ("force_aborted" if abandoned else "canceled")
        assert sup.stats().active == 0


@pytest.mark.real_time
async def test_a_call_in_someone_elses_task_group_does_not_count():
    async def holds(group):
        await forever()

    writer = Writer()
    async with Supervisor(log_failures=False) as sup, asyncio.TaskGroup() as group:
        group.create_task(writer.plain())
        await eventually_async(lambda: writer.calls)
        outcome = await sup.add(TaskSpec.once(holds, timeout=0.01), group)
        writer.release.set()
    assert outcome.kind == "failed"


@pytest.mark.real_time
@pytest.mark.parametrize("grace", [0.05, 60])
async def test_around_stays_open_for_an_interrupted_call_until_the_grace_is_over(grace):
    writer = Writer()
    closed = []

    @contextmanager
    def session():
        try:
            yield
        finally:
            closed.append(writer.release.is_set())

    async with Supervisor(grace=grace, log_failures=False) as sup:
        handle = sup.add(TaskSpec.once(writer.plain, around=[session]))
        await eventually_async(lambda: writer.calls)
        handle.cancel()
        await (settle() if grace == 60 else handle)
        writer.release.set()
        assert (await handle).kind == ("canceled" if grace == 60 else "force_aborted")
    assert closed == [grace == 60]


@pytest.mark.real_time
@pytest.mark.parametrize("seen", [False, True])
async def test_what_is_raised_after_an_unnoticed_timeout_keeps_its_meaning(seen):
    def late(error):
        while not handles or handles[-1].state != "stopping":
            time.sleep(0.005)
        assert not seen or current().stopping
        raise error

    spec = TaskSpec.restartable(late, timeout=0.01, max_retries=1, backoff=Backoff.constant(0))
    async with recorded(log_failures=False) as (sup, events):
        handles = []
        handles.append(sup.add(spec, FatalError()))
        outcome = await handles[0]
        assert (outcome.kind, outcome.attempts) == (("failed", 2) if seen else ("fatal", 1))
        handles.clear()
        handles.append(sup.add(spec, TaskError(retry_after=0.125)))
        await handles[0]
    assert events.find("retry_scheduled")[-1].delay == (0 if seen else 0.125)


@pytest.mark.real_time
async def test_a_retry_waits_for_the_call_that_timed_out():
    writer = Writer()
    spec = TaskSpec.restartable(writer.plain, timeout=0.2, backoff=Backoff.constant(0))
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(spec)
        await eventually_async(lambda: handle.state == "stopping" and writer.calls)
        await eventually_async(lambda: handle._task.attempt.coroutine.cr_frame is None)
        assert writer.calls == 1
        writer.release.set()
        assert (await handle).ok


@pytest.mark.real_time
@pytest.mark.parametrize("way", ["write", "plain"])
async def test_a_name_leaves_a_bounded_number_of_threads_behind(way):
    writer = Writer()
    spec = TaskSpec.once(getattr(writer, way), timeout=0.01, name="hangs", max_concurrent=3)
    release = writer.release
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(50))
    async with recorded(grace=0.01, max_threads=3, log_failures=False) as (sup, events):
        for _ in range(50):
            sup.add(spec)
        await eventually_async(
            lambda: (s := sup.stats().states)["ready"] + s["abandoned"] == 50 and s["abandoned"]
        )
        assert (await sup.add(int)).ok  # Other names are not held up.
        assert 3 <= len(events.find("attempt_started", task="hangs")) < 6
        assert "starts no more" in sup.health().reasons[0]
        release.set()
        await sup.join()
    assert len(events.find("attempt_started", task="hangs")) == 50


@pytest.mark.real_time
async def test_a_restart_does_not_start_a_worker_beside_its_abandoned_thread():
    release = threading.Event()
    starts = []

    def hangs():
        starts.append(release.is_set())
        release.wait()

    sup = Supervisor(specs=[TaskSpec.worker(hangs)], grace=0, log_failures=False)
    async with sup:
        await eventually_async(lambda: starts)
    for last in False, True:
        async with sup:
            assert sup.tasks()[0].info().held_by == "abandoned"
            assert "abandoned before the restart" in sup.health().reasons[0]
            if last:
                release.set()
                await eventually_async(lambda: len(starts) > 1)
    assert starts[:2] == [False, True]


async def test_the_report_has_each_job_that_was_left_undone():
    async def fails_later(key):
        await asyncio.sleep(1)
        raise OSError

    async def hangs(key):
        await forever()

    sup = Supervisor(log_failures=False)
    await sup.start()
    due_at = testing.wall_clock().timestamp() + 100
    sup.add(ok, "delayed", delay=100, labels={"team": "mail"})
    sup.submit(hangs, "aborted", slot="s"), sup.submit(ok, "queued", slot="s")
    sup.add(TaskSpec.restartable(fails_later), "would retry"), sup.add(fails_later, "failed")
    sup.add(ok, "done"), sup.add(ok, "unwanted", delay=5).cancel()
    sup.add(TaskSpec.worker(hangs), "no job")
    await settle()
    report = await sup.shutdown()
    assert [job[:5] for job in report.undone] == [
        ("ok", None, ("delayed",), {"team": "mail"}, 0),
        ("fails_later", None, ("would retry",), {}, 1),
        ("ok", "s", ("queued",), {}, 0),
        ("hangs", "s", ("aborted",), {}, 1),
    ]
    assert [job.fn for job in report.undone] == [ok, fails_later, ok, hangs]
    assert [job.due_at for job in report.undone] == [pytest.approx(due_at, abs=0.01), *[None] * 3]
    assert report.unfinished == 3
    assert "delayed" not in repr(report)


async def test_an_outcome_says_whether_a_shutdown_left_its_job_undone():
    async def fails_later(error):
        await asyncio.sleep(1)
        raise error

    async def careful():
        await current().stopped()

    async def parent():
        async with current().children() as group:
            undone["child"] = group.add(ok, delay=100)

    async with recorded(log_failures=False) as (sup, events):
        undone = {
            "not due": sup.add(ok, delay=100),
            "cut short": sup.add(careful),
            "aborted": sup.submit(forever, slot="s"),
            "queued": sup.submit(ok, slot="s"),
            "denied a retry": sup.add(TaskSpec.restartable(fails_later), OSError()),
            "parent": sup.add(parent),
        }
        over = {
            "completed": sup.add(asyncio.sleep, 1),
            "no retry left": sup.add(TaskSpec.restartable(fails_later, max_retries=0), OSError()),
            "fatal": sup.add(TaskSpec.restartable(fails_later), FatalError()),
            "called off": sup.add(forever),
            "no job": sup.add(TaskSpec.worker(forever)),
        }
        await settle()
        sup.request_shutdown()
        over["called off"].cancel()
        undone["too late"] = sup.submit(ok, slot="t")
    handles = undone | over
    assert {case for case, handle in handles.items() if handle.outcome.undone} == set(undone)
    said = {event.task_id for event in events.find("task_finished", detail="undone")}
    assert said == {handle.id for handle in undone.values()}


async def test_bound_methods_are_named_after_their_class():
    class Job:
        async def run(self):
            pass

        @classmethod
        def build(cls):
            pass

    billing = type("Billing", (Job,), {})()
    mail = type("Mail", (Job,), {})()
    async with Supervisor() as sup:
        names = [
            sup.add(fn).name for fn in (billing.run, mail.run, mail.build, [].clear, time.time)
        ]
    assert names == ["Billing.run", "Mail.run", "Mail.build", "list.clear", "time"]
    assert TaskSpec.worker(billing.run).name == "Billing.run"


@pytest.mark.parametrize("recovery", ["a success", "five quiet minutes"])
async def test_a_name_whose_last_twenty_attempts_failed_is_degraded(recovery):
    async with Supervisor(log_failures=False) as sup:
        for _ in range(20):
            assert sup.health().status == "ok"
            await sup.add(boom)
        await asyncio.sleep(299)
        assert sup.health().reasons == (
            "Task boom keeps failing: its last 20 attempts all failed.",
        )
        await (
            sup.add(TaskSpec.once(ok, name="boom")) if "success" in recovery else asyncio.sleep(2)
        )
        await sup.add(boom)
        assert sup.health().status == "ok"


@pytest.mark.parametrize(
    ("given", "delay"),
    [
        (lambda at: "2", 2),
        (lambda at: b" 120 ", 120),
        (lambda at: "1.5", 1.5),
        (lambda at: at + timedelta(seconds=30), 30),
        (lambda at: format_datetime(at + timedelta(seconds=90), usegmt=True), 90),
        (lambda at: "Tuesday, 01-Jan-30 00:01:00 GMT", 60),
        (lambda at: "Tue Jan  1 00:01:00 2030", 60),
        (lambda at: at.replace(tzinfo=None), 7),
        (lambda at: at - timedelta(hours=1), 7),
        *[
            (lambda at, v=v: v, 7)
            for v in (0, "0", -1, "soon", "", "nan", "inf", None, [], b"\xff", Decimal("sNaN"))
        ],
    ],
)
async def test_retry_after_takes_a_header_or_a_time_and_otherwise_backs_off(given, delay):
    script = Script(TaskError(retry_after=given(testing.wall_clock())), 0)
    async with Supervisor(log_failures=False) as sup:
        await sup.add(TaskSpec.restartable(script, backoff=Backoff.constant(7)))
    assert script.starts == [0, delay]


async def test_a_group_waits_for_its_longest_retry_after():
    script = Script(ExceptionGroup("", [TaskError(retry_after=wait) for wait in (1, 60, 2)]), 0)
    async with Supervisor(log_failures=False) as sup:
        await sup.add(TaskSpec.restartable(script))
    assert script.starts == [0, 60]


@pytest.mark.parametrize("tiny", [0, 1e-9, "0.000001"])
async def test_no_retry_after_makes_a_hot_loop(tiny):
    script = Script(TaskError(retry_after=tiny))
    async with Supervisor(log_failures=False) as sup:
        sup.add(TaskSpec.restartable(script))
        await asyncio.sleep(10)
        sup.request_shutdown()
    assert 5 < len(script.starts) < 110


@pytest.mark.parametrize(
    ("first", "then", "status"), [(1, 600, "ok"), (600, 600, "ok"), (1, 1, "degraded")]
)
async def test_when_a_task_is_overdue_follows_an_updated_timeout(first, then, status):
    async def slow():
        if current().attempt > 1:
            await asyncio.sleep(300)

    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(TaskSpec.periodic(slow, every=60, timeout=first, max_retries=0))
        await asyncio.sleep(1)
        handle.update(timeout=then)
        await asyncio.sleep(200)
        assert sup.health().status == status
        assert ("overdue" in str(sup.health().reasons)) == (status == "degraded")
        handle.cancel()
