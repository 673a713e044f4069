"""Stored jobs in one process, in virtual time, on both databases."""

import asyncio
import threading
from datetime import timedelta

import pytest

from support import eventually_async
from support.bodies import Script, boom, forever, now, ok, recorded
from support.queues import sql
from taskglass import (
    Backoff,
    ConfigError,
    DeadlockError,
    DuplicateTaskError,
    FatalError,
    JobQueue,
    Supervisor,
    TaskDefaults,
    TaskError,
    TaskSpec,
    UnknownJobError,
    current,
    testing,
)


def about(seconds):
    """The clock creeps while a busy machine keeps the queue's thread at work."""
    return pytest.approx(seconds, abs=3)


def register(queue, fn, name="job", **options):
    return queue.register(TaskSpec.restartable(fn, name=name, **options))


async def until_state(queue, job_id, state):
    while (job := await queue.get(job_id)).state != state:
        await asyncio.sleep(0.01)
    return job


async def add(first: int, second: int) -> int:
    return first + second


async def test_a_job_that_was_enqueued_with_no_supervisor_runs_later(queue):
    spec = register(queue, add, labels={"team": "a"})
    job_id = await queue.enqueue(spec, 1, 2, labels={"order": 7})
    job = await queue.get(job_id)
    assert (job.id, job.name, job.state, job.args, job.attempts) == (
        job_id,
        "job",
        "waiting",
        (1, 2),
        0,
    )
    assert job.labels == {"team": "a", "order": "7"}
    assert job.due_at == job.enqueued_at == about(testing.wall_clock().timestamp())
    async with recorded(queue=queue) as (_, events):
        job = await queue.wait(job_id)
    assert (job.state, job.value, job.attempts, job.error) == ("completed", 3, 1, None)
    story = [event for event in events.events if event.task_id == job_id]
    kinds = ["task_added", "attempt_started", "attempt_succeeded", "task_finished"]
    assert [event.kind for event in story] == kinds
    assert {(event.queue, event.labels["order"]) for event in story} == {("default", "7")}


def test_the_blocking_twins(queue):
    spec = register(queue, lambda number: 1 / number, max_retries=0)
    good, bad = queue.enqueue_many_blocking(spec, [(4,), (0,)])
    assert queue.cancel_blocking(canceled := queue.enqueue_blocking(spec, 2)) is True
    with Supervisor(queue=queue, log_failures=False):
        assert queue.wait_blocking(good, 30).value == 0.25
        assert queue.wait_blocking(bad, 30).error.type == "ZeroDivisionError"
        assert queue.retry_blocking(canceled) is True
        assert queue.wait_blocking(canceled, 30).value == 0.5
    assert [job.id for job in queue.jobs_blocking(state="failed")] == [bad]
    assert queue.get_blocking(good).state == "completed"


async def test_a_retry_waits_in_the_table_and_the_job_finishes_once(queue):
    script = Script(OSError("password=hunter2"), TaskError(retry_after=500), 0)
    spec = register(queue, script, backoff=Backoff.constant(100))
    async with recorded(queue=queue, log_failures=False) as (sup, events):
        job_id = await queue.enqueue(spec)
        await asyncio.sleep(50)
        job = await queue.get(job_id)
        assert (job.state, job.attempts, job.error.message) == ("waiting", 1, "password=***")
        assert sup.stats().active == 0
        job = await queue.wait(job_id)
    assert (job.attempts, job.error, script.starts) == (3, None, about([0, 100, 600]))
    assert [event.attempt for event in events.find("attempt_started", task_id=job_id)] == [1, 2, 3]
    assert [event.delay for event in events.find("task_released")] == [100, 500]
    assert [event.outcome for event in events.find("task_finished")] == ["completed"]


async def test_by_default_it_gets_twenty_retries_up_to_an_hour_apart(queue):
    script = Script(OSError())
    async with recorded(queue=queue, log_failures=False) as (_, events):
        job = await queue.wait(await queue.enqueue(register(queue, script)))
    delays = [event.delay for event in events.find("retry_scheduled")]
    assert (job.state, job.attempts, len(events.find("retries_exhausted"))) == ("failed", 21, 1)
    assert 0.5 <= delays[0] <= 1 and 1_800 <= delays[-1] <= 3_600


async def test_the_supervisors_defaults_come_before_the_queues(queue):
    async with Supervisor(queue=queue, defaults=TaskDefaults(max_retries=1), log_failures=False):
        assert (await queue.wait(await queue.enqueue(register(queue, boom)))).attempts == 2


async def test_delays_and_priorities(queue):
    order = []

    async def note(what):
        order.append((what, now()))
        await asyncio.sleep(10)

    first = register(queue, note, "first")
    second = register(queue, note, "second")
    ids = [
        await queue.enqueue(first, "bulk", priority=-60),
        await queue.enqueue(first, "plain"),
        await queue.enqueue(second, "urgent", priority=60),
        await queue.enqueue(first, "delayed", delay=1_000, priority=9_999),
        await queue.enqueue(second, "dated", delay=testing.wall_clock() + timedelta(days=30)),
    ]
    async with Supervisor(queue=queue, max_concurrent=1):
        for job_id in ids:
            await queue.wait(job_id)
    expected = {"urgent": 0, "plain": 10, "bulk": 20, "delayed": 1_000, "dated": 30 * 86_400}
    assert (dict(order), list(dict(order))) == (about(expected), list(expected))


async def test_a_key_gives_the_unfinished_job_and_is_free_afterwards(queue):
    spec = register(queue, ok)
    first = await queue.enqueue(spec, 1, key="k")
    assert await queue.enqueue(spec, 2, key="k") == first
    assert await queue.enqueue(register(queue, ok, "other"), key="k") != first
    await queue.cancel(first)
    second = await queue.enqueue(spec, 3, key="k")
    with pytest.raises(DuplicateTaskError, match="same key"):
        await queue.retry(first)
    await queue.cancel(second)
    assert await queue.retry(name="job") == 1
    assert [(await queue.get(each)).state for each in (first, second)] == ["canceled", "waiting"]


async def test_enqueue_many_is_all_or_none_and_keeps_the_order(queue):
    spec = register(queue, ok)
    with pytest.raises(ConfigError, match="cannot be stored"):
        await queue.enqueue_many(spec, [(1,), (object(),)])
    assert await queue.jobs() == await queue.enqueue_many(spec, []) == []
    ids = await queue.enqueue_many(spec, range(2_500))
    jobs = await queue.jobs(limit=10_000)
    assert [(job.id, *job.args) for job in reversed(jobs)] == list(
        zip(ids, range(2_500), strict=True)
    )


async def test_filters(queue):
    mail = register(queue, boom, "mail", max_retries=0)
    old = await queue.enqueue(mail, labels={"tenant": "a", 'x"tenant': "b"})
    async with Supervisor(queue=queue, log_failures=False):
        await queue.wait(old)
    await asyncio.sleep(3_600)
    new = await queue.enqueue(mail, labels={"tenant": "b"})
    other = await queue.enqueue(register(queue, ok, "it's; --"), delay=60)

    async def found(**filters):
        return [job.id for job in await queue.jobs(**filters)]

    assert await found() == [other, new, old]
    assert await found(name="it's; --") == await found(limit=1) == [other]
    assert await found(state="waiting") == await found(since=60) == [other, new]
    assert await found(since=testing.wall_clock() - timedelta(minutes=1), name="mail") == [new]
    assert await found(labels={"tenant": "b"}) == [new]
    assert await found(state="failed", labels={"tenant": "a", 'x"tenant': "b"}) == [old]


async def test_cancel_and_retry_by_filter_say_how_many(queue):
    spec = register(queue, ok)
    await queue.enqueue_many(spec, range(2_100), labels={"tenant": "a"})
    kept = await queue.enqueue(spec, labels={"tenant": "b"})
    assert await queue.cancel(labels={"tenant": "a"}) == 2_100
    assert await queue.cancel(labels={"tenant": "a"}) == await queue.retry(state="failed") == 0
    assert [job.id for job in await queue.jobs(state="waiting")] == [kept]
    assert await queue.retry(state="canceled") == 2_100
    assert await queue.retry(kept) is False
    for filters in {}, {"labels": {}}, {"name": None}, {"labels": {"tenant": ""}}, {"nam": "x"}:
        with pytest.raises(ConfigError):
            await queue.cancel(**filters)


@pytest.mark.parametrize("through", ["queue", "handle"])
async def test_a_cancel_reaches_a_running_job_and_a_retry_has_a_fresh_budget(queue, through):
    script = Script(OSError(), 1_000, OSError(), 0)
    spec = register(queue, script, max_retries=1, backoff=Backoff.constant(1))
    async with Supervisor(queue=queue, log_failures=False) as sup:
        job_id = await queue.enqueue(spec)
        await asyncio.sleep(100)
        assert sup.info(job_id).state == "running" and "sleep" in sup.stack(job_id)
        assert sup.get(job_id).pause() is False
        assert await queue.cancel(job_id) if through == "queue" else sup.get(job_id).cancel()
        assert ((await queue.wait(job_id)).state, now()) == ("canceled", about(100))
        await queue.retry(job_id)
        job = await queue.wait(job_id)
    assert (job.state, job.attempts) == ("completed", 4)


async def test_a_fatal_error_is_final_and_a_timeout_is_retried(queue):
    fatal = register(queue, Script(FatalError("no")), "fatal")
    slow = register(queue, Script(100, 0), "slow", timeout=10)
    async with Supervisor(queue=queue, log_failures=False):
        jobs = [await queue.wait(await queue.enqueue(spec)) for spec in (fatal, slow)]
    assert [(job.state, job.attempts) for job in jobs] == [("failed", 1), ("completed", 2)]


async def test_waiting_for_a_job_that_is_slow_or_unknown(queue):
    job_id = await queue.enqueue(register(queue, ok))
    with pytest.raises(TimeoutError, match="job is still waiting after 600 s"):
        await queue.wait(job_id, timeout=600)
    for unknown in "nobody", job_id.partition("-")[0] + "-" + "0" * 16, "9" * 50, "\0":
        assert await queue.get(unknown) is None
        assert await queue.cancel(unknown) is False
        with pytest.raises(UnknownJobError):
            await queue.wait(unknown)
    async with Supervisor(queue=queue):
        with pytest.raises(DeadlockError):
            queue.wait_blocking(job_id)


async def on_loop():
    await asyncio.sleep(100)


def on_thread():
    current().wait(100)


@pytest.mark.parametrize(
    ("fn", "of_supervisor", "of_spec", "taken"),
    [
        (on_loop, {}, {}, 100),
        (on_loop, {"max_concurrent": 120}, {}, 120),
        (on_loop, {}, {"max_concurrent": 3}, 3),
        (on_loop, {"max_tasks": 5}, {}, 5),
        (on_thread, {"max_threads": 4}, {}, 4),
    ],
)
async def test_a_process_takes_only_what_it_can_start(queue, fn, of_supervisor, of_spec, taken):
    await queue.enqueue_many(register(queue, fn, **of_spec), [()] * 150)
    async with Supervisor(queue=queue, grace=0, log_failures=False, **of_supervisor) as sup:
        await asyncio.sleep(50)
        assert len(await queue.jobs(state="running", limit=500)) == taken
        assert sup.stats().states["running"] == taken
        sup.request_shutdown()


async def test_it_leaves_the_names_that_it_does_not_know_or_consume(queue, location):
    mine, theirs = register(queue, ok, "mine"), register(queue, ok, "theirs")
    newer = JobQueue(location)
    other_queue = JobQueue(location, "other")
    ids = [
        await newer.enqueue(register(newer, ok, "unknown")),
        await other_queue.enqueue(register(other_queue, ok, "mine")),
        await queue.enqueue(theirs),
    ]
    async with Supervisor(queue=queue, consumes=[mine]), Supervisor(queue=queue, consumes=[]):
        await queue.wait(await queue.enqueue(mine))
        await asyncio.sleep(100)
    assert await queue.get(ids[1]) is None
    assert sql(location, "SELECT count(*) FROM taskglass_jobs WHERE attempts = 0") == [(3,)]


async def test_it_takes_a_job_only_while_its_need_is_ready(queue):
    async def connect():
        await asyncio.sleep(100)
        current().ready("client")
        await forever()

    async def use():
        return current().need(client)

    client = TaskSpec.worker(connect)
    job_id = await queue.enqueue(register(queue, use, needs=client))
    async with Supervisor(queue=queue):
        await asyncio.sleep(50)
        assert (await queue.get(job_id)).state == "waiting"
        assert (await queue.wait(job_id)).value == "client"


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_job_may_wait_for_another_with_one_permit(queue, threaded):
    async def parent():
        return (await queue.wait(await queue.enqueue(child, 7))).value

    def parent_on_thread():
        return queue.wait_blocking(queue.enqueue_blocking(child, 7)).value

    child = register(queue, ok, "child")
    spec = register(queue, parent_on_thread if threaded else parent)
    async with Supervisor(queue=queue, max_concurrent=1):
        assert (await queue.wait(await queue.enqueue(spec))).value == 7


async def test_a_shutdown_gives_back_what_it_does_not_finish_at_no_cost(queue):
    async def careful():
        if current().attempt < 3:
            await current().stopped()

    ids = {
        "cut short": await queue.enqueue(register(queue, careful, "a", max_retries=1)),
        "aborted": await queue.enqueue(register(queue, Script(100, 100, 0), "b", max_retries=1)),
        "finished": await queue.enqueue(register(queue, Script(15), "c")),
        "at most once": await queue.enqueue(queue.register(TaskSpec.once(careful, name="d"))),
        "failed": await queue.enqueue(register(queue, fails_later, "e", max_retries=1)),
    }
    for _ in range(3):
        async with Supervisor(queue=queue, log_failures=False) as sup:
            await asyncio.sleep(10)
            sup.request_shutdown()
        assert not (await sup.shutdown()).undone
        assert await queue.jobs(state="running") == []
    jobs = {case: await queue.get(job_id) for case, job_id in ids.items()}
    assert {case: (job.state, job.attempts) for case, job in jobs.items()} == {
        "cut short": ("completed", 3),
        "aborted": ("completed", 3),
        "finished": ("completed", 1),
        "at most once": ("failed", 1),
        "failed": ("failed", 2),
    }
    assert "runs at most once" in jobs["at most once"].error.message


@pytest.mark.real_time
@pytest.mark.parametrize("on_thread", [False, True])
async def test_only_a_job_that_cannot_go_back_counts_as_aborted(queue, on_thread):
    release = threading.Event()

    async def hang():
        await asyncio.Event().wait()

    fn = (lambda: release.wait(30)) if on_thread else hang
    await queue.enqueue(register(queue, fn, "goes back"))
    await queue.enqueue(register(queue, fn, "at most once", max_retries=0))
    try:
        async with recorded(queue=queue, log_failures=False, grace=0.05) as (sup, events):
            await eventually_async(lambda: len(events.find("attempt_started")) == 2)
            sup.request_shutdown()
    finally:
        release.set()
    assert [task.name for task in (await sup.shutdown()).aborted] == ["at most once"]


async def fails_later():
    await asyncio.sleep(15)
    raise OSError


async def test_the_jobs_of_a_slot_run_in_order_through_retries_and_cancels(queue):
    log = []

    async def step(name):
        log.append(name)
        await asyncio.sleep(10)
        if name == "a1" and current().attempt == 1:
            raise OSError

    spec = register(queue, step, backoff=Backoff.constant(100))
    ids = await queue.enqueue_many(spec, ["a1", "a2", "a3", "a4"], slot="a")
    await queue.enqueue(spec, "b1", slot="b")
    await queue.cancel(ids[1])
    async with Supervisor(queue=queue, log_failures=False):
        await asyncio.sleep(125)
        await queue.cancel(ids[2])
        assert (await queue.wait(ids[3])).slot == "a"
        await queue.retry(ids[1])
        await queue.wait(ids[1])
    assert log == ["a1", "b1", "a1", "a3", "a4", "a2"]


@pytest.mark.real_time
async def test_progress_is_saved_while_it_runs(queue):
    async def report():
        current().progress(1, 2, step="load")
        await done.wait()
        current().progress(2, 2)

    done = asyncio.Event()
    async with Supervisor(queue=queue):
        job_id = await queue.enqueue(register(queue, report))
        await eventually_async(lambda: queue.get_blocking(job_id).progress)
        assert (await queue.get(job_id)).progress == (1, 2, {"step": "load"})
        done.set()
        assert (await queue.wait(job_id)).progress == (2, 2, {})


@pytest.mark.real_time
async def test_the_backlog_is_counted_and_old_jobs_are_deleted(location):
    queue = JobQueue(location, lease=3, retention=0, failed_retention=3_600)
    done, failing = register(queue, ok, "done"), register(queue, boom, "failing", max_retries=0)
    orphan = register(queue, ok, "orphan")
    await queue.enqueue_many(done, range(1_200))
    await queue.enqueue(done, delay=600)
    await queue.enqueue(failing)
    await queue.enqueue_many(orphan, range(2), slot="s")
    sql(location, "UPDATE taskglass_jobs SET due = due - 60 WHERE name = 'orphan'")
    expected = {"done": (0, 1, 0, 0, 1), "failing": (0, 0, 0, 1, 1), "orphan": (2, 0, 0, 0, 0)}

    def figures():
        names = sup.stats().queue.names
        return {name: (*jobs[:4], jobs.consumers) for name, jobs in names.items()}

    async with Supervisor(queue=queue, consumes=[done, failing], log_failures=False) as sup:
        await eventually_async(lambda: figures() == expected)
        assert sup.health().reasons == (
            "2 stored job(s) of orphan are due, but no live process runs that name.",
        )
        await eventually_async(
            lambda: sql(location, "SELECT count(*) FROM taskglass_jobs") == [(4,)]
        )
