"""On SQLite, one transaction keeps every process from renewing its lease in the table."""

import asyncio
import os
import resource
import signal
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from support import eventually
from support.queue_worker import make_queue, runs_in, worker
from support.queues import sql
from taskglass import JobQueue, Limit, Supervisor, TaskSpec, testing

pytestmark = pytest.mark.service


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "jobs.db")


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def seconds_past_the_first_lease(path):
    [(lease_ends,)] = sql(path, "SELECT min(lease_ends) FROM taskglass_processes")
    return time.time() - lease_ends


def test_a_job_may_hold_the_file_for_longer_than_the_lease(path, tmp_path):
    async def migrate():
        await has_company.wait()
        with locked(path):
            while seconds_past_the_first_lease(path) < 2:
                await asyncio.sleep(0.1)
            reachable.append(sup.stats().queue.reachable)
        migrated.set()

    async def bystander():
        has_company.set()
        await migrated.wait()

    has_company = asyncio.Event()
    migrated = asyncio.Event()
    reachable = []
    with closing(JobQueue(path, lease=2)) as queue:
        specs = [queue.register(TaskSpec.once(fn, name=fn.__name__)) for fn in (bystander, migrate)]
        ids = [queue.enqueue_blocking(spec) for spec in specs]
        with Supervisor(queue=queue, log_failures=False) as sup:
            jobs = [queue.wait_blocking(job_id, 40) for job_id in ids]
            eventually(lambda: not list(tmp_path.glob("jobs.db-lease-*")))
    assert [(job.state, job.attempts) for job in jobs] == [("completed", 1)] * 2
    assert reachable == [False]


def test_whoever_writes_first_afterwards_takes_no_job_from_a_live_process(path, tmp_path):
    """The two agree on the lease's file whatever the encoding, and however they name the path."""
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA encoding = 'UTF-16le'; CREATE TABLE mine (x)")
    (link := tmp_path / "link.db").symlink_to(path)
    journal = tmp_path / "journal"
    queue, specs = make_queue(link.as_uri)
    long_job = queue.enqueue_blocking(specs["work"], "long", 600)
    with closing(queue), worker(path, journal, 6) as first:
        eventually(lambda: runs_in(journal)["long"])
        with locked(path):
            eventually(lambda: seconds_past_the_first_lease(path) > 0, every=0.1)
            first.send_signal(signal.SIGSTOP)  # So that the newcomer is the first to write.
            os.waitpid(first.pid, os.WUNTRACED)
        probe = queue.register(TaskSpec.once(time.time, name="probe"))
        with Supervisor(queue=queue, consumes=[probe], log_failures=False):
            queue.wait_blocking(queue.enqueue_blocking(probe), 30)
            assert queue.get_blocking(long_job).state == "running"
            assert runs_in(journal)["long"][0].ending is None
            first.kill()
            eventually(lambda: queue.get_blocking(long_job).state == "waiting", every=0.1)


def test_a_job_that_had_not_begun_goes_back_since_its_start_could_not_be_recorded(path):
    async def job(blocks: bool):
        if blocks:
            with locked(path):
                eventually(lambda: seconds_past_the_first_lease(path) > 0)

    events = testing.Recorder()
    with closing(JobQueue(path, lease=2)) as queue:
        spec = queue.register(TaskSpec.once(job, name="job", limits=[Limit("api", rate=2)]))
        ids = queue.enqueue_many_blocking(spec, [(True,), (False,)])
        with Supervisor(queue=queue, subscribers=[events], log_failures=False):
            jobs = [queue.wait_blocking(job_id, 40) for job_id in ids]
    assert [(job.state, job.attempts) for job in jobs] == [("completed", 1)] * 2
    assert [event.task_id for event in events.find("task_released")] == ids[1:]


def test_a_process_that_alone_cannot_write_loses_its_jobs(path, tmp_path):
    journal = tmp_path / "journal"
    queue, specs = make_queue(path)
    queue.enqueue_blocking(specs["work"], "long", 600)
    with closing(queue), worker(path, journal, 2) as first:
        eventually(lambda: runs_in(journal)["long"])
        resource.prlimit(first.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        with worker(path, journal, 2):
            eventually(lambda: len(runs_in(journal)["long"]) == 2)
    here, elsewhere = runs_in(journal)["long"]
    assert here.ended < elsewhere.began


def test_the_file_of_a_dead_process_goes_at_the_next_shutdown(path, tmp_path):
    (tmp_path / "jobs.db-lease-0123456789abcdef").touch()
    (of_the_user := tmp_path / "jobs.db-lease-notes.txt").touch()
    with closing(JobQueue(path)) as queue, Supervisor(queue=queue):
        pass
    eventually(lambda: list(tmp_path.glob("jobs.db-lease-*")) == [of_the_user])
