"""Worker processes that are killed, frozen and replaced."""

import signal
import time
from contextlib import ExitStack

import pytest

from support import eventually
from support.queue_worker import make_queue, runs_in, worker
from support.queues import new_database, sql

pytestmark = pytest.mark.service


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal"


def test_a_killed_workers_jobs_start_elsewhere_within_the_lease_and_two_seconds(location, journal):
    queue, specs = make_queue(location)
    again = queue.enqueue_blocking(specs["work"], "again", 600)
    once = queue.enqueue_blocking(specs["once"], "once", 600)
    with worker(location, journal, 2) as first:
        eventually(lambda: len(runs_in(journal)) == 2)
        with worker(location, journal, 2) as second:
            second.await_output("started")
            first.kill()
            killed_at = time.time()
            eventually(lambda: len(runs_in(journal)["again"]) == 2)
            assert runs_in(journal)["again"][1].began - killed_at < 2 + 2
            assert queue.get_blocking(again).attempts == 2
            assert queue.cancel_blocking(again)
            assert queue.wait_blocking(again, 30).state == "canceled"
            job = queue.wait_blocking(once, 30)
    assert (job.state, job.error.type, len(runs_in(journal)["once"])) == (
        "failed",
        "ProcessDied",
        1,
    )


def test_a_job_of_ten_leases_runs_once_even_if_it_blocks_the_loop(cluster, tmp_path):
    locations = {"sqlite": str(tmp_path / "jobs.db"), "postgres": new_database(cluster)}
    with ExitStack() as stack:
        waits = []
        for database, location in locations.items():
            queue, specs = make_queue(location)
            for name in "work", "block_the_loop":
                waits.append((queue, queue.enqueue_blocking(specs[name], name, 15)))
            for _ in range(2):
                stack.enter_context(worker(location, tmp_path / database, 1.5))
        jobs = [queue.wait_blocking(job_id, 60) for queue, job_id in waits]
    assert [(job.state, job.attempts) for job in jobs] == [("completed", 1)] * 4


def test_a_job_that_kills_its_process_fails_alone(location, journal):
    queue, specs = make_queue(location)
    others = queue.enqueue_many_blocking(specs["work"], [(f"a{n}", 0.3) for n in range(2)])
    killer = queue.enqueue_blocking(specs["kill_the_process"], "killer")
    others += queue.enqueue_many_blocking(specs["work"], [(f"b{n}", 0.3) for n in range(2)])
    for _ in range(3):
        with worker(location, journal, 1) as doomed:
            assert doomed.wait(60) == -signal.SIGKILL
    with worker(location, journal, 1):
        job = queue.wait_blocking(killer, 30)
        assert {queue.wait_blocking(job_id, 30).state for job_id in others} == {"completed"}
    assert (job.state, job.attempts) == ("failed", 3)
    assert job.error.message == "Its process died 3 times in a row while it ran."


def test_a_thread_that_outlasts_the_grace_comes_back_after_the_exit_at_no_cost(location, journal):
    queue, specs = make_queue(location)
    job_id = queue.enqueue_blocking(specs["work_on_thread"], "slow", 600)
    for attempts in 1, 2:
        with worker(location, journal, 1, grace=0) as process:
            eventually(lambda: len(runs_in(journal)["slow"]) == attempts)  # noqa: B023
            process.stop()
    assert queue.get_blocking(job_id).error is None
    assert sql(location, "SELECT retries, crashes FROM taskglass_jobs") == [(0, 0)]
