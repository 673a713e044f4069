"""Workers and jobs go through random faults. The long form:

QUEUE_JOBS=20000 QUEUE_FAULTS=200 make test ARGS="tests/queue/test_faults.py -s"
"""

import os
import random
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from math import inf
from pathlib import Path

import psycopg
import pytest

from support import eventually, missing
from support.postgres import Cluster
from support.queue_worker import finishes_in, make_queue, runs_in, worker
from support.queues import sql
from taskglass import QueueError

JOBS = int(os.environ.get("QUEUE_JOBS", 600))
FAULTS = int(os.environ.get("QUEUE_FAULTS", 6))
SLOTS = max(JOBS // 40, 1)
WORKERS = 4
LEASE = 2

pytestmark = [pytest.mark.service, pytest.mark.timeout(120 + 10 * FAULTS)]


@contextmanager
def small_disk():
    with tempfile.TemporaryDirectory(prefix="taskglass-disk-") as folder:
        mount = ["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", folder]
        if subprocess.run(mount, capture_output=True).returncode:
            missing("The right to mount a tmpfs")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


class Service:
    """Its public methods each do one kind of harm, and end it again."""

    def __init__(self, database, disk, journal, stack):
        self.journal = journal
        self.rng = random.Random(database)
        self.killed_at = {}  # By pid.
        self.frozen = set()
        self._disk = disk
        self._stack = stack
        self.cluster = None
        self.location = str(disk / "jobs.db")
        if database == "postgres":
            disk.chmod(0o700)
            self.cluster = Cluster(disk)
            self.cluster.start()
            stack.callback(lambda: self.cluster.stop(crash=True))
            self.location = self.cluster.dsn
        self.workers = [self._new_worker() for _ in range(WORKERS)]

    def _new_worker(self):
        return self._stack.enter_context(worker(self.location, self.journal, LEASE))

    def _take_worker(self):
        process = self.workers.pop(self.rng.randrange(WORKERS))
        process.await_output("started")
        self.workers.append(self._new_worker())
        return process

    def deploy(self):
        assert self._take_worker().stop() == 0

    def kill(self):
        process = self._take_worker()
        process.kill()
        process.wait()
        self.killed_at[process.pid] = time.time()

    def freeze(self):
        process = self.rng.choice(self.workers)
        seconds = self.rng.choice([0.2, 1.5 * LEASE])
        process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        process.send_signal(signal.SIGCONT)
        if seconds > LEASE:
            self.frozen.add(process.pid)

    def fill_disk(self):
        filler = self._disk / "filler"
        with filler.open("wb", buffering=0) as file, suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self._disk).free - 65_536)
            file.seek(0, os.SEEK_END)
            while True:
                file.write(bytes(4_096))
        time.sleep(self.rng.choice([0.3, 1.2 * LEASE]))
        filler.unlink()
        if self.cluster is not None:  # It stops if it cannot write its log.
            self.restart_server()

    def cut_connections(self):
        with suppress(psycopg.OperationalError):
            self.cluster.query(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE application_name LIKE 'taskglass%'"
            )

    def restart_server(self):
        self.cluster.stop(crash=self.rng.random() < 0.5)
        self.cluster.start()


class Sender(threading.Thread):
    """Enqueues the jobs at the pace of the faults. A quarter are in slots."""

    def __init__(self, location):
        super().__init__(daemon=True)
        self.queue, self._specs = make_queue(location)
        self.ids = {}  # By subject, of the jobs that were accepted.
        self.may_send = 0.0  # The share of the jobs.

    def run(self):
        rng = random.Random(0)
        for number in range(JOBS):
            while number >= self.may_send * JOBS:
                time.sleep(0.005)
            time.sleep(FAULTS / JOBS / 2)
            seconds = rng.choice([0, 0.01, 0.05, 0.3])
            arguments = (
                ("work_on_thread", seconds)
                if number % 7 == 0
                else ("work", seconds, number % 5 == 0)
            )
            with suppress(QueueError):
                spec, *rest = self._specs[arguments[0]], *arguments[1:]
                self.ids[str(number)] = self.queue.enqueue_blocking(
                    spec, str(number), *rest, slot=slot_of(number)
                )


def slot_of(number):
    return place if (place := number % (4 * SLOTS)) < SLOTS else None


def go_through(service, faults):
    sender = Sender(service.location)
    for process in service.workers:
        process.await_output("started")
    sender.start()
    for done, fault in enumerate(faults, 1):
        sender.may_send = done / len(faults)
        time.sleep(service.rng.uniform(0.1, 0.5))
        getattr(service, fault)()
    sender.join()
    unfinished = "SELECT count(*) FROM taskglass_jobs WHERE finished_at IS NULL"
    eventually(lambda: sql(service.location, unfinished) == [(0,)], timeout=60 + FAULTS, every=0.2)
    assert {process.stop() for process in service.workers} == {0}
    sender.queue.close()
    return sender.ids, runs_in(service.journal)


def end_of(run, service):
    return service.killed_at.get(run.pid, inf) if run.ended is None else run.ended


def check_no_overlap(runs, service):
    """Returns how many overlaps a frozen process has caused."""
    runs = sorted(runs, key=lambda run: run.began)
    overlaps = [(a, b) for a, b in pairwise(runs) if end_of(a, service) > b.began]
    assert all({a.pid, b.pid} & service.frozen for a, b in overlaps), overlaps
    return len(overlaps)


def check_slots(ids, runs, service):
    in_slot = defaultdict(list)
    for subject in ids:
        if (slot := slot_of(int(subject))) is not None:
            in_slot[slot] += [(run, int(subject)) for run in runs[subject]]
    for entries in in_slot.values():
        check_no_overlap([run for run, _ in entries], service)
        order = [
            n
            for _, n in sorted(
                (run.began, n) for run, n in entries if run.pid not in service.frozen
            )
        ]
        assert order == sorted(order)


@pytest.fixture(params=["sqlite", "postgres"])
def service(request, tmp_path):
    with ExitStack() as stack:
        disk = stack.enter_context(small_disk())
        yield Service(request.param, disk, tmp_path / "journal", stack)


def test_every_accepted_job_ends_once_whatever_happens(service):
    kinds = ["deploy", "kill", "freeze", "fill_disk"]
    kinds += ["cut_connections", "restart_server"] if service.cluster else []
    faults = (kinds * FAULTS)[:FAULTS]
    service.rng.shuffle(faults)
    ids, runs = go_through(service, faults)
    table = sql(
        service.location, "SELECT number || '-' || token, args, state, error FROM taskglass_jobs"
    )
    assert len({args for _, args, _, _ in table}) == len(table)
    assert set(ids.values()) <= {job_id for job_id, *_ in table} and len(ids) > JOBS / 2
    failed = {job_id: error for job_id, _, state, error in table if state != "completed"}
    assert all("died 3 times in a row" in error for error in failed.values())
    for subject, job_id in ids.items():
        assert job_id in failed or "returned" in {run.ending for run in runs[subject]}
    assert max(Counter(finishes_in(service.journal)).values()) == 1
    overlaps = sum(check_no_overlap(its_runs, service) for its_runs in runs.values())
    check_slots(ids, runs, service)
    repeats = sum([run.ending for run in each].count("returned") > 1 for each in runs.values())
    print(
        f"\n{len(ids):,} jobs accepted, {len(failed)} failed by crashes, {repeats} repeated after a"
        f" success, {overlaps} overlaps with a frozen process. Faults: {dict(Counter(faults))}"
    )


def test_deploys_alone_repeat_no_success_and_cost_no_retry(service):
    ids, runs = go_through(service, ["deploy"] * max(FAULTS // 4, 3))
    assert len(ids) == JOBS and sorted(finishes_in(service.journal)) == sorted(ids.values())
    for subject, its_runs in runs.items():
        fails_first = int(subject) % 5 == 0 and int(subject) % 7 != 0
        assert [run.ending for run in its_runs] == ["raised"] * fails_first + ["returned"]
    unexpected = "SELECT count(*) FROM taskglass_jobs WHERE retries <> attempts - 1 OR crashes > 0"
    assert sql(service.location, unexpected) == [(0,)]
    check_slots(ids, runs, service)
