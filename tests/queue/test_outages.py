"""A database that is wrong, away or frozen."""

import asyncio
import stat
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import eventually, eventually_async, free_port
from support.bodies import ok, output_of, recorded
from support.postgres import PASSWORD, Proxy, dsn_at, running_cluster
from support.queues import new_database, sql
from taskglass import ConfigError, JobQueue, QueueError, Supervisor, TaskSpec, current

pytestmark = pytest.mark.real_time


def test_it_touches_nothing_until_it_is_used_and_then_makes_a_private_file(tmp_path):
    queue = JobQueue(f"sqlite:///{tmp_path}/state/my jobs?.db")
    spec = queue.register(TaskSpec.once(ok, name="ok"))
    assert not list(tmp_path.iterdir())
    queue.enqueue_blocking(spec)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("state/*")}
    assert modes == {f"my jobs?.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")}


@pytest.mark.parametrize(
    ("location", "says"),
    [
        (":memory:", "the path of a SQLite file"),
        (None, "the path of a SQLite file"),
        (f"redis://:{PASSWORD}@localhost", "cannot use redis"),
        (f"postgresql://app:{PASSWORD}@x@localhost/db", "dsn is not valid"),
        (f"hots=localhost password={PASSWORD}", "dsn is not valid"),
    ],
)
def test_a_wrong_location_is_refused_without_its_password(location, says):
    with pytest.raises(ConfigError, match=says) as raised:
        JobQueue(location)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))


def test_a_wrong_port_password_or_database_is_named(cluster):
    for dsn, says in {
        dsn_at(free_port()): "Connection refused",
        dsn_at(cluster.port, f"{PASSWORD}-old"): "password authentication failed",
        cluster.dsn + "_typo": '"postgres_typo" does not exist',
    }.items():
        with pytest.raises(QueueError, match=f"{says}.*Check the DSN") as raised:
            (queue := JobQueue(dsn)).jobs_blocking()
        assert PASSWORD not in repr(queue) + "".join(traceback.format_exception(raised.value))


def test_a_foreign_file_is_refused_and_left_as_it_was(tmp_path):
    (file := tmp_path / "notes.txt").write_text("my notes " * 100)
    with pytest.raises(ConfigError, match="is no SQLite database"):
        JobQueue(file).jobs_blocking()
    assert file.read_text() == "my notes " * 100
    with pytest.raises(QueueError, match="It must be a file"):
        JobQueue(tmp_path).jobs_blocking()


def test_a_foreign_table_or_a_newer_format_is_refused(queue, location):
    sql(location, "CREATE TABLE taskglass_jobs (mine text)")
    with pytest.raises(ConfigError, match="is no JobQueue's"):
        queue.jobs_blocking()
    sql(location, "DROP TABLE taskglass_jobs")
    spec = queue.register(TaskSpec.once(ok, name="ok"))
    queue.enqueue_blocking(spec)
    sql(location, "UPDATE taskglass_format SET version = 2")
    with pytest.raises(ConfigError, match=r"has format 2.*Upgrade Taskglass"):
        queue.enqueue_blocking(spec)
    with Supervisor(queue=queue, log_failures=False) as sup:
        eventually(lambda: "Upgrade Taskglass" in str(sup.health().reasons))
    assert sql(location, "SELECT count(*), max(attempts) FROM taskglass_jobs") == [(1, 0)]


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        (ok, "a spec, such as"),
        (TaskSpec.once(ok), 'Give its spec name="ok"'),
        (TaskSpec.periodic(ok, 5, name="a"), "queue.schedule"),
        (TaskSpec.once(ok, name="a", unique=True), "pass key="),
        (TaskSpec.once(ok, name="a", critical=True), "Leave it out"),
        (TaskSpec.once(ok, name="taken"), "a name of its own"),
    ],
)
def test_a_spec_that_cannot_be_stored_is_refused(tmp_path, spec, says):
    queue = JobQueue(tmp_path / "jobs.db")
    queue.register(TaskSpec.once(ok, name="taken"))
    with pytest.raises(ConfigError, match=says):
        queue.register(spec)
    with pytest.raises(ConfigError, match="is not registered"):
        queue.enqueue_blocking(spec)
    with pytest.raises(ConfigError, match="is not registered"):
        Supervisor(queue=queue, consumes=[spec])


def test_many_first_uses_at_once_make_the_tables_once(location):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: JobQueue(location).jobs_blocking(), range(8))) == [[]] * 8


@pytest.mark.service
def test_it_survives_a_fork(location):
    source = f"""
        import os, warnings
        from taskglass import JobQueue, Supervisor, TaskSpec

        warnings.simplefilter("ignore")
        queue = JobQueue({location!r})
        spec = queue.register(TaskSpec.once(os.getpid, name="pid"))
        with Supervisor(queue=queue):
            queue.wait_blocking(queue.enqueue_blocking(spec), 30)
            reader, writer = os.pipe()
            if not (child := os.fork()):
                os.read(reader, 1)
                with Supervisor(queue=queue):
                    job = queue.wait_blocking(queue.enqueue_blocking(spec), 30)
                print(job.value == os.getpid())
                os._exit(0)
            print(queue.wait_blocking(queue.enqueue_blocking(spec), 30).value == os.getpid())
        queue.close()
        os.write(writer, b".")
        os.waitpid(child, 0)
        print(len(queue.jobs_blocking(state="completed")))
    """
    assert output_of(source).split() == ["True", "True", "3"]


@pytest.mark.parametrize(
    "wait", ["queue.wait_blocking(job_id, 30)", "asyncio.run(queue.wait(job_id, 30))"]
)
def test_a_fork_of_a_task_can_wait_for_a_job(wait, tmp_path):
    source = f"""
        import asyncio, os, warnings
        from taskglass import JobQueue, Supervisor, TaskSpec

        warnings.simplefilter("ignore")
        queue = JobQueue({str(tmp_path / "jobs.db")!r})
        spec = queue.register(TaskSpec.once(os.getpid, name="pid"))
        reader, writer = os.pipe()

        def forks():
            if child := os.fork():
                return child
            try:
                job_id = queue.enqueue_blocking(spec)
                os.write(writer, b".")
                print({wait}.state, flush=True)
            finally:
                os._exit(0)

        with Supervisor() as sup:
            child = sup.add(forks).wait().unwrap()
        os.read(reader, 1)
        with Supervisor(queue=queue):
            os.waitpid(child, 0)
    """
    assert output_of(source).split() == ["completed"]


@pytest.mark.service
async def test_work_resumes_by_itself_after_the_server_was_away():
    async def spans_the_outage():
        await is_down.wait()
        return "kept"

    is_down = asyncio.Event()
    with running_cluster() as cluster:
        queue = JobQueue(cluster.dsn)
        spec = queue.register(TaskSpec.once(spans_the_outage, name="job"))
        async with recorded(queue=queue, log_failures=False) as (sup, events):
            job_id = await queue.enqueue(spec)
            await events.wait_for("attempt_started")
            await asyncio.to_thread(cluster.stop, crash=True)
            is_down.set()
            with pytest.raises(QueueError, match="the server is up"):
                await queue.enqueue(spec)
            await eventually_async(lambda: "out of reach" in str(sup.health().reasons))
            assert (sup.stats().queue.reachable, sup.health().status) == (False, "degraded")
            assert (await sup.add(ok)).ok and not events.find("task_finished", task_id=job_id)
            await asyncio.to_thread(cluster.start)
            job = await queue.wait(job_id, 30)
            assert (job.value, job.attempts) == ("kept", 1)
            await queue.wait(await queue.enqueue(spec), 30)
            await eventually_async(lambda: sup.health().status == "ok")
    assert [event.error is None for event in events.find("queue_notice")] == [False, True]


@pytest.mark.service
async def test_calls_to_a_frozen_server_all_fail_in_about_the_same_five_seconds(cluster):
    with Proxy(cluster.port) as proxy:
        queue = JobQueue(proxy.dsn, "frozen")
        spec = queue.register(TaskSpec.once(ok, name="ok"))
        await queue.enqueue(spec)
        proxy.freeze()
        calls = asyncio.gather(*(queue.enqueue(spec) for _ in range(40)), return_exceptions=True)
        assert {type(result) for result in await asyncio.wait_for(calls, 9)} == {QueueError}
        proxy.thaw()
        assert await queue.enqueue(spec)


@pytest.mark.service
@pytest.mark.parametrize("taken_meanwhile", [False, True])
async def test_a_process_that_cannot_renew_tells_its_attempts_to_stop(cluster, taken_meanwhile):
    async def careful():
        if current().attempt == 1:
            await current().stopped()

    def unaware():
        attempt = current().attempt
        if attempt == 1:
            release.wait(60)
        return attempt

    def queue_at(dsn):
        queue = JobQueue(dsn, lease=1.5)
        return queue, [
            queue.register(TaskSpec.restartable(fn, name=fn.__name__)) for fn in (careful, unaware)
        ]

    release = threading.Event()
    location = new_database(cluster)
    direct, specs = queue_at(location)
    ids = [await direct.enqueue(spec) for spec in specs]
    with Proxy(cluster.port) as proxy:
        cut_off, _ = queue_at(proxy.dsn.removesuffix("postgres") + location.rpartition("/")[2])
        async with recorded(queue=cut_off, log_failures=False) as (sup, events):
            await eventually_async(lambda: len(events.find("attempt_started")) == 2)
            proxy.freeze()
            await events.wait_for("attempt_canceled")
            assert sup.info(ids[1]).state == "stopping"
            if taken_meanwhile:
                async with Supervisor(queue=direct, log_failures=False):
                    await direct.wait(ids[1], 30)
            release.set()
            proxy.thaw()
            jobs = [await direct.wait(job_id, 30) for job_id in ids]
    assert [job.state for job in jobs] == ["completed"] * 2
    assert jobs[1].value == (2 if taken_meanwhile else 1)
    assert bool(events.find("task_finished", task_id=ids[1])) != taken_meanwhile


@pytest.mark.service
async def test_a_process_that_starts_in_an_outage_lets_the_others_save_their_results(cluster):
    def charge():
        assert is_away.wait(60)
        return "charged"

    is_away = threading.Event()
    location = new_database(cluster)
    database = location.rpartition("/")[2]
    newcomer = JobQueue(location, lease=120)
    probe = newcomer.register(TaskSpec.once(ok, name="probe"))
    has_lapsed = "SELECT 1 FROM taskglass_processes WHERE lease_ends < date_part('epoch', now())"
    with Proxy(cluster.port) as proxy:
        queue = JobQueue(proxy.dsn.removesuffix("postgres") + database, lease=2)
        job_id = await queue.enqueue(queue.register(TaskSpec.once(charge, name="charge")))
        async with recorded(queue=queue, log_failures=False) as (_, events):
            await events.wait_for("attempt_started")
            proxy.freeze()
            is_away.set()
            await eventually_async(lambda: sql(location, has_lapsed), every=0.1)
            cluster.query(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
            async with recorded(queue=newcomer, log_failures=False) as (_, its_events):
                await its_events.wait_for("queue_notice")
                cluster.query(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
                await newcomer.wait(await newcomer.enqueue(probe), 30)
                proxy.thaw()
                job = await newcomer.wait(job_id, 30)
    assert (job.state, job.value, job.attempts) == ("completed", "charged", 1)


async def test_a_claim_whose_answer_was_lost_goes_back_at_no_cost(queue, location):
    spec = queue.register(TaskSpec.once(ok, name="ok"))
    job_id = await queue.enqueue(spec, delay=3_600)
    async with Supervisor(queue=queue):
        await eventually_async(lambda: sql(location, "SELECT id FROM taskglass_processes"))
        owner = "(SELECT id FROM taskglass_processes)"
        sql(location, f"UPDATE taskglass_jobs SET state = 'running', attempts = 1, owner = {owner}")
        job = await queue.wait(job_id, 30)
    assert (job.state, job.attempts) == ("completed", 1)


async def test_abandoned_code_keeps_its_job_until_it_ends(queue):
    def stubborn():
        starts.append(current().attempt)
        release.wait(60)
        return "done"

    starts = []
    release = threading.Event()
    job_id = await queue.enqueue(queue.register(TaskSpec.restartable(stubborn, name="job")))
    async with Supervisor(queue=queue, grace=0, log_failures=False) as sup:
        await eventually_async(lambda: starts)
        sup.request_shutdown()
    async with Supervisor(queue=queue):
        assert (await queue.get(job_id)).state == "running"
        release.set()
        assert ((await queue.wait(job_id, 30)).value, starts) == ("done", [1])
