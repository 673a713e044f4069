"""Many slots and schedules, on three real workers that are killed and replaced. The long form:

SCALE_SLOTS=10000 SCALE_SCHEDULES=10000 SCALE_PERIOD=30 SCALE_HANDOVERS=10 SCALE_LEASE=5 \
    SCALE_SWEEPS=20 make test ARGS="tests/queue/test_scale.py -s"
"""

import asyncio
import json
import os
import sqlite3
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from itertools import count, groupby
from zoneinfo import ZoneInfo

import psycopg
import pytest

from support import eventually
from support.queues import is_postgres, sql
from support.scale_worker import Fleet
from taskglass import Backoff, JobQueue, Limit, Supervisor, TaskSpec

SLOTS = int(os.environ.get("SCALE_SLOTS", 40))
SCHEDULES = int(os.environ.get("SCALE_SCHEDULES", 60))
PERIOD = int(os.environ.get("SCALE_PERIOD", 1))  # Of each schedule. It must divide a minute.
HANDOVERS = int(os.environ.get("SCALE_HANDOVERS", 2))
SWEEPS = int(os.environ.get("SCALE_SWEEPS", 1))

SLOTS_AT_ONCE = min(SLOTS // HANDOVERS, 100)
ZONES = ["UTC", "Asia/Tokyo", "Asia/Kathmandu", "America/Sao_Paulo", "Pacific/Honolulu"]
IDLE_SCHEDULES = 10_000

pytestmark = [pytest.mark.service, pytest.mark.timeout(120 + 60 * HANDOVERS)]


@pytest.fixture
def fleet(location, tmp_path):
    with ExitStack() as stack:
        yield Fleet(location, tmp_path / "journal", stack)


def count_of(location, rows):
    [(found,)] = sql(location, f"SELECT count(*) FROM {rows}")
    return found


def await_backlog(location, *, at_most):
    unfinished = "taskglass_jobs WHERE finished_at IS NULL"
    eventually(lambda: count_of(location, unfinished) <= at_most, timeout=120, every=0.05)


@contextmanager
def transaction(location):
    if is_postgres(location):
        opened = psycopg.connect(location)
    else:
        opened = sqlite3.connect(location, timeout=30)
    with closing(opened), opened:
        yield opened


def send_steps(fleet, slots, *, hangs):
    """Four jobs for each slot. The one named `late` commits after `next`, where that can be."""

    def send(name, connection):
        for slot in slots:
            at_first = "raises" if slot % 5 == 0 else "works"
            if (slot, name) == (hangs, "first"):
                at_first = "hangs"
            fleet.queue.enqueue_blocking(
                fleet.specs["step"], f"{slot}/{name}", at_first, slot=slot, connection=connection
            )

    def send_and_commit(name):
        with transaction(fleet.location) as connection:
            send(name, connection)

    send_and_commit("first")
    with transaction(fleet.location) as late:
        send("late", late)
        if is_postgres(fleet.location):
            send_and_commit("next")
            fleet.pid_that_began(f"{slots[-1]}/next")
        else:  # SQLite has one writer at a time.
            send("next", late)
    send_and_commit("last")


def assert_that_slots_reach_every_worker(fleet):
    """A worker takes at most 100 coroutines, so these jobs need all three."""
    subjects = [f"spread/{number}" for number in range(201)]
    with transaction(fleet.location) as connection:
        for subject in subjects:
            fleet.queue.enqueue_blocking(
                fleet.specs["step"], subject, "hangs", slot=subject, connection=connection
            )
    assert {fleet.pid_that_began(subject) for subject in subjects} == fleet.workers.keys()
    assert fleet.queue.cancel_blocking(name="step") == len(subjects)


def test_slots_spread_over_the_workers_and_keep_their_order(fleet):
    fleet.start()
    assert_that_slots_reach_every_worker(fleet)
    began = time.monotonic()
    batches = [range(n, n + SLOTS_AT_ONCE) for n in range(0, SLOTS, SLOTS_AT_ONCE)]
    handovers = batches[:: len(batches) // HANDOVERS]
    for slots in batches:
        await_backlog(fleet.location, at_most=10 * SLOTS_AT_ONCE)
        send_steps(fleet, slots, hangs=slots[0] if slots in handovers else None)
        if slots in handovers:
            pid = fleet.pid_that_began(f"{slots[0]}/first")
            fleet.replace(pid, kill=handovers.index(slots) % 2 == 0)
    await_backlog(fleet.location, at_most=0)
    took = time.monotonic() - began
    runs = fleet.stop()

    assert count_of(fleet.location, "taskglass_jobs WHERE state = 'completed'") == 4 * SLOTS
    overtaken = 0
    for slot in range(SLOTS):
        names = ["first", "late", "next", "last"]
        in_slot = [(run, name) for name in names for run in runs[f"{slot}/{name}"]]
        in_slot.sort(key=lambda entry: entry[0].began)
        fleet.assert_one_at_a_time([run for run, _ in in_slot])
        order = [name for name, _ in groupby(name for _, name in in_slot)]
        if is_postgres(fleet.location) and order != names:
            assert order == ["first", "next", "late", "last"]
            overtaken += 1
        else:
            assert order == names
    assert overtaken or not is_postgres(fleet.location)
    for *earlier, _ in runs.values():
        assert all(run.pid in fleet.killed_at or run.ending == "raised" for run in earlier)
    endings = Counter(run.ending for each in runs.values() for run in each)
    assert endings[None] and endings["raised"]
    shares = Counter(run.pid for each in runs.values() for run in each)
    print(
        f"\n{SLOTS:,} slots in {took:.0f} s. Attempts: {dict(endings)}. {overtaken:,} late jobs"
        f" were overtaken. Attempts by worker: {sorted(shares.values())}"
    )


def save_schedules(fleet):
    """Each cron names the local hours, so it has no tick if it is read in another zone."""
    for number in range(SCHEDULES):
        timing = {"every": PERIOD}
        if number % 6 < len(ZONES):
            zone = ZONES[number % 6]
            hour = datetime.now(ZoneInfo(zone)).hour
            seconds = f"{number // 6 % PERIOD}-59/{PERIOD}"
            timing = {"cron": f"{seconds} * {hour},{(hour + 1) % 24} * * *", "tz": zone}
        fleet.queue.schedule_blocking(number, fleet.specs["tick"], str(number), **timing)


def ticks_in(runs):
    """The runs of each tick, by its argument and its time."""
    ticks = defaultdict(dict)
    for subject, its_runs in runs.items():
        key, _, moment = subject.partition("@")
        ticks[key][float(moment)] = its_runs
    return ticks


def change_schedules(fleet):
    """Edits two from here, and has a worker remove one. Returns when each change was made."""
    queue = fleet.queue
    tick = fleet.specs["tick"]
    queue.schedule_blocking("woken", tick, "woken", cron="0 0 29 2 *")
    for key in "edited", "removed":
        queue.schedule_blocking(key, tick, key, every=0.1)
    eventually(lambda: all(f"{key}@" in fleet.journal.read_text() for key in ("edited", "removed")))
    changed_at = {}
    queue.schedule_blocking("woken", tick, "woken", every=0.1)
    changed_at["woken"] = time.time()
    queue.schedule_blocking("edited", tick, "new", every=0.1)
    changed_at["edited"] = time.time()
    removal = queue.enqueue_blocking(fleet.specs["unschedule"], "removed")
    changed_at["removed"] = queue.wait_blocking(removal, 60).finished_at
    return changed_at


def test_each_tick_runs_once_or_is_counted_and_a_change_holds_within_two_seconds(fleet):
    save_schedules(fleet)
    first_ticks = {each.key: each.next_tick for each in fleet.queue.schedules_blocking()}
    fleet.start()
    for handover in range(HANDOVERS):
        time.sleep(PERIOD / 4)
        fleet.replace(next(iter(fleet.workers)), kill=handover % 2 == 0)
    changed_at = change_schedules(fleet)
    watched_until = max(changed_at.values()) + 2.2
    later_ticks = f"taskglass_jobs WHERE state = 'completed' AND scheduled_at > {watched_until}"
    eventually(lambda: count_of(fleet.location, later_ticks), every=0.1)
    ticks = ticks_in(fleet.stop())

    for key in "edited", "removed":
        assert max(ticks[key]) <= changed_at[key]
        assert max(runs[0].began for runs in ticks[key].values()) < changed_at[key] + 2
    delays = [
        min(runs[0].began for runs in ticks[argument].values()) - changed_at[key]
        for key, argument in [("woken", "woken"), ("edited", "new")]
    ]
    assert max(delays) < 2

    waiting = defaultdict(set)
    unfinished = "SELECT args, scheduled_at FROM taskglass_jobs WHERE finished_at IS NULL"
    for args, moment in sql(fleet.location, unfinished):
        waiting[json.loads(args)[0]].add(round(moment, 3))
    totals = Counter()
    for schedule in fleet.queue.schedules_blocking():
        if (first := first_ticks.get(schedule.key)) is None:
            continue
        ran = ticks[schedule.key]
        made = ran.keys() | waiting[schedule.key]
        passed = round((schedule.next_tick - first) / PERIOD)
        assert ran and len(made) + schedule.missed == passed
        for moment in made:
            assert moment == pytest.approx(
                first + round((moment - first) / PERIOD) * PERIOD, abs=0.01
            )
        fleet.assert_one_at_a_time([run for runs in ran.values() for run in runs])
        for *earlier, _ in ran.values():
            assert all(run.pid in fleet.killed_at or run.ending == "raised" for run in earlier)
            totals["repeated after a stop or a kill"] += bool(earlier)
        totals.update(
            schedules=1,
            ticks=passed,
            ran=len(ran),
            missed=schedule.missed,
            waiting=len(made) - len(ran),
        )
    assert totals["schedules"] == SCHEDULES
    print(f"\n{dict(totals)}. An edit ran after {max(delays):.2f} s.")


class Reading:
    """PostgreSQL's count of the schedules that it has read, or the steps that SQLite has made."""

    def __init__(self, location, monkeypatch):
        self._location = location
        self._steps = 0
        connect = sqlite3.connect

        def connect_and_count(*args, **kwargs):
            connection = connect(*args, **kwargs)
            connection.set_progress_handler(self._count_step, 1)
            return connection

        monkeypatch.setattr(sqlite3, "connect", connect_and_count)

    def _count_step(self):
        self._steps += 1

    def so_far(self):
        if not is_postgres(self._location):
            return self._steps
        others = (
            "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            " AND backend_type = 'client backend'"
        )
        eventually(lambda: not count_of(self._location, others))  # They report as they end.
        [(rows,)] = sql(
            self._location,
            "SELECT seq_tup_read + sum(idx_tup_read) FROM pg_stat_user_tables"
            " JOIN pg_stat_user_indexes USING (relid, relname)"
            " WHERE relname = 'taskglass_schedules' GROUP BY seq_tup_read",
        )
        return int(rows)


async def test_idle_schedules_cost_no_polling_each(queue, location, monkeypatch):
    spec = queue.register(TaskSpec.restartable(asyncio.sleep, name="sleep"))
    await queue.schedule("0", spec, 0, cron="0 0 1 6 *")
    await queue.schedule("busy", spec, 0, cron="30 * * * *")  # Its tick must not read the others.
    queue.close()
    reading = Reading(location, monkeypatch)
    fields = "queue, name, args, priority, cron, tz, next_tick, due"
    costs = []
    for schedules in 10, IDLE_SCHEDULES:
        sql(
            location,
            f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies"
            f" WHERE n + 1 < {schedules}) INSERT INTO taskglass_schedules (key, {fields})"
            f" SELECT n, {fields} FROM copies, taskglass_schedules WHERE key = '0'"
            " ON CONFLICT DO NOTHING",
        )
        assert count_of(location, "taskglass_schedules") == schedules + 1
        before = reading.so_far()
        async with Supervisor(queue=queue):
            await asyncio.sleep(3_600)
        costs.append(reading.so_far() - before)
    few, many = costs
    assert len(await queue.jobs(state="completed")) == 2
    assert few > 0 and many - few < IDLE_SCHEDULES / 2  # To read each only once would cost more.
    print(f"\nAn hour costs {few:,} with 10 idle schedules, and {many:,} with {IDLE_SCHEDULES:,}.")


@pytest.mark.real_time
async def test_the_tables_stay_bounded_under_steady_load(location):
    """In each sweep the load goes on until all the rows from before it are gone.

    From the second sweep on, those include the rows of limits.
    """

    async def call(fails: bool):
        if fails:
            raise OSError

    queue = JobQueue(location, retention=0.1, failed_retention=0.1)
    plain = queue.register(TaskSpec.once(call, name="plain"))
    limit = Limit("api", rate=1_000, by="tenant")
    limited = queue.register(TaskSpec.once(call, name="limited", limits=[limit]))
    numbers = count()

    async def send():
        number = next(numbers)
        await queue.enqueue_many(plain, [(False,)] * 10 + [(True,)])
        await queue.enqueue_many(plain, [(False,), (True,)], slot=number)
        await queue.enqueue(limited, False, labels={"tenant": number})
        await queue.cancel(await queue.enqueue(plain, False, delay=600, slot=number, key=number))
        await asyncio.sleep(0.05)

    def keys():
        jobs = sql(location, "SELECT token FROM taskglass_jobs")
        return {*jobs, *sql(location, "SELECT name, value FROM taskglass_limits")}

    peaks = Counter()
    with closing(queue):
        await queue.schedule("steady", plain, False, every=0.1)
        await send()
        old = keys()
        async with Supervisor(queue=queue, log_failures=False):
            for _ in range(SWEEPS):
                async with asyncio.timeout(60):
                    while old & keys():
                        await send()
                        for table in "jobs", "limits", "processes", "counts", "schedules":
                            rows = count_of(location, f"taskglass_{table}")
                            peaks[table] = max(peaks[table], rows)
                old = keys()
    assert peaks["processes"] == peaks["counts"] == peaks["schedules"] == 1
    print(f"\n{15 * next(numbers):,} jobs besides the ticks. Most rows at once: {dict(peaks)}")


@pytest.mark.real_time
async def test_a_job_in_a_process_is_retried_after_its_child_dies(queue, tmp_path):
    spec = TaskSpec.restartable(
        subprocess.getoutput, name="shell", run_in="process", backoff=Backoff.constant(0.05)
    )
    first = tmp_path / "first"  # The shell's parent is the job's process.
    script = f"test -e {first} && echo $PPID || {{ echo $PPID > {first}; kill -9 $PPID; }}"
    job_id = await queue.enqueue(queue.register(spec), script)
    async with Supervisor(queue=queue, log_failures=False):
        job = await queue.wait(job_id, 60)
    assert (job.state, job.attempts, job.error) == ("completed", 2, None)
    assert int(job.value) not in (os.getpid(), int(first.read_text()))
