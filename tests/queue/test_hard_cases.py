"""Jobs that wait for jobs, stalls, damage, and what must not leak."""

import asyncio
import contextvars
import shutil
import sqlite3
import threading
from contextlib import closing

import psycopg
import pytest
import sqlalchemy

from support import eventually_async
from support.bodies import forever, ok, recorded
from support.queues import new_database, sql
from taskglass import JobQueue, Supervisor, TaskSpec

tenant = contextvars.ContextVar("tenant", default=None)


def register(queue, fn, name="job", **options):
    return queue.register(TaskSpec.restartable(fn, name=name, **options))


async def test_a_suspect_that_waits_leaves_the_place_to_the_suspect_that_it_waits_for(
    queue, location
):
    async def wait_for_child():
        await queue.wait(await queue.enqueue(child, key="only"))

    child = register(queue, ok, "child")
    parent_id = await queue.enqueue(register(queue, wait_for_child, "parent"))
    await queue.enqueue(child, key="only")
    sql(location, "UPDATE taskglass_jobs SET state = 'suspect', crashes = 1")
    async with recorded(queue=queue):
        assert (await queue.wait(parent_id, 60)).state == "completed"


async def test_parents_that_wait_leave_room_for_their_children(queue):
    async def wait_for_child():
        await queue.wait(await queue.enqueue(child))

    child = register(queue, ok, "child")
    ids = await queue.enqueue_many(register(queue, wait_for_child, "parent"), [()] * 30)
    async with recorded(queue=queue, max_tasks=16, max_concurrent=2):
        assert {(await queue.wait(each, 600)).state for each in ids} == {"completed"}


async def test_jobs_may_wait_for_those_of_their_own_name_beyond_that_bound(queue):
    async def count_down(left: int):
        if left:
            await queue.wait(await queue.enqueue(spec, left - 1))

    spec = register(queue, count_down)
    async with recorded(queue=queue, max_tasks=16):
        assert (await queue.wait(await queue.enqueue(spec, 8), 600)).state == "completed"


async def test_a_block_that_is_being_left_takes_only_what_its_jobs_wait_for(queue):
    async def work():
        await started.wait()
        await asyncio.sleep(5)
        await queue.wait(await queue.enqueue(child))

    started = asyncio.Event()
    child = register(queue, ok, "child")
    ids = await queue.enqueue_many(queue.register(TaskSpec.once(work, name="work")), [(), ()])
    async with recorded(queue=queue, max_concurrent=1, grace=1) as (_, events):
        await events.wait_for("attempt_started")
        started.set()
    assert [(await queue.get(each)).state for each in ids] == ["completed", "waiting"]


async def test_a_slot_in_memory_holds_up_no_stored_job(queue):
    spec = register(queue, ok)
    async with recorded(queue=queue, max_slot_queue=0) as (sup, _):
        owner = sup.submit(forever, slot="a")
        job = await queue.wait(await queue.enqueue(spec, slot="a"), 60)
        owner.cancel()
    assert (job.state, job.attempts) == ("completed", 1)


async def test_a_job_sees_no_value_from_its_supervisors_start(queue):
    async def read_tenant():
        return tenant.get()

    spec = register(queue, read_tenant)
    tenant.set("first request")
    async with recorded(queue=queue):
        tenant.set("acme")
        job = await queue.wait(await queue.enqueue(spec), 60)
    assert (job.state, job.value, job.error) == ("completed", None, None)


async def test_a_value_with_no_annotation_is_stored_in_its_json_form(queue):
    async def pair():
        return 1, 2

    async with recorded(queue=queue):
        job = await queue.wait(await queue.enqueue(register(queue, pair)), 60)
    assert (job.value, job.error) == ([1, 2], None)


async def test_large_results_that_end_together_are_all_saved(queue):
    async def large() -> str:
        await everybody.wait()
        return "x" * 900_000

    everybody = asyncio.Barrier(12)
    ids = await queue.enqueue_many(register(queue, large), [()] * 12)
    async with recorded(queue=queue):
        assert {len((await queue.wait(each, 600)).value) for each in ids} == {900_000}


async def test_arguments_that_no_longer_fit_are_not_quoted_by_their_keys(queue, location):
    async def before(scores: dict[str, str]): ...

    async def after(scores: dict[str, int]): ...

    with closing(JobQueue(location)) as old:
        job_id = await old.enqueue(register(old, before), {"a private key": "x"})
    register(queue, after)
    async with recorded(queue=queue):
        job = await queue.wait(job_id, 60)
    assert "scores has the fault int_parsing" in job.error.message
    assert "private" not in repr(job.error)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "jobs.db"


async def echo(text: str) -> str:
    return text


def test_a_job_that_costs_its_process_the_lease_runs_out_of_retries(cluster):
    async def hold_the_leases():
        with closing(psycopg.connect(dsn)) as connection:
            connection.execute("LOCK TABLE taskglass_processes")
            await forever()

    dsn = new_database(cluster)
    with closing(JobQueue(dsn, lease=1)) as queue:
        job_id = queue.enqueue_blocking(register(queue, hold_the_leases, max_retries=1))
        with Supervisor(queue=queue, log_failures=False):
            job = queue.wait_blocking(job_id, 40)
    assert (job.state, job.attempts) == ("failed", 2)
    assert "could not renew its lease" in job.error.message


def test_a_shutdown_uses_its_grace_to_save_a_result(path):
    def until_stalled():
        started.set()
        assert stalled.wait(30)

    started = threading.Event()
    stalled = threading.Event()
    with closing(JobQueue(path)) as queue:
        job_id = queue.enqueue_blocking(register(queue, until_stalled))
        sup = Supervisor(queue=queue, grace=60)
        sup.start_in_thread()
        assert started.wait(30)
        with closing(sqlite3.connect(path, timeout=30, check_same_thread=False)) as other:
            other.execute("BEGIN IMMEDIATE")
            stall = threading.Timer(3, other.rollback)  # Longer than saving gets after the grace.
            stall.start()
            stalled.set()
            sup.shutdown_blocking()
            job = queue.get_blocking(job_id)
            stall.join()
    assert (job.state, job.attempts) == ("completed", 1)


def test_a_job_goes_into_the_file_that_has_replaced_the_old_one(path):
    with closing(JobQueue(path)) as queue, closing(JobQueue(path)) as other:
        spec = register(queue, echo)
        queue.enqueue_blocking(spec, "old")
        shutil.rmtree(path.parent)
        assert other.jobs_blocking() == []
        job_id = queue.enqueue_blocking(spec, "new")
        assert [job.id for job in other.jobs_blocking()] == [job_id]


async def test_a_row_that_is_no_text_fails_alone(path):
    with closing(JobQueue(path)) as queue:
        ids = await queue.enqueue_many(register(queue, echo), ["a", "b"])
        damage = "UPDATE taskglass_jobs SET args = CAST(x'5b22ff225d' AS text) WHERE number = 1"
        sql(str(path), damage)
        async with recorded(queue=queue):
            assert [(await queue.wait(each, 60)).state for each in ids] == ["failed", "completed"]


async def test_a_figure_that_a_newer_release_counts_is_left_out(path):
    with closing(JobQueue(path)) as queue:
        await queue.jobs()
        counts = '{"old": {"due": 7, "newer": 2}}'
        sql(str(path), f"INSERT INTO taskglass_counts VALUES ('default', '{counts}', 1e12, 1e12)")
        async with recorded(queue=queue) as (sup, _):
            await eventually_async(lambda: "old" in sup.stats().queue.names)
            assert sup.stats().queue.names["old"].due == 7


def test_an_error_of_sqlalchemy_does_not_quote_the_arguments(path):
    with closing(JobQueue(path)) as queue:
        spec = register(queue, echo)
        queue.jobs_blocking()
        engine = sqlalchemy.create_engine(f"sqlite:///{path}", connect_args={"timeout": 0})
        with closing(sqlite3.connect(path)) as other, engine.connect() as connection:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(sqlalchemy.exc.OperationalError) as raised:
                queue.enqueue_blocking(spec, "a private argument", connection=connection)
        engine.dispose()
    assert "private" not in str(raised.value)
