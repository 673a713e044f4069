"""Stored jobs beside PgQueuer and procrastinate, by the processor time of client and server."""

import asyncio
import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack, contextmanager, redirect_stdout, suppress
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.queue_peers import Ours, PgQueuer, Procrastinate
from support import eventually
from support.family import descendants
from support.postgres import running_cluster
from support.processes import python
from support.queues import new_database, sql
from taskglass import JobQueue, Supervisor, TaskSpec

ROUNDS = 3
MILLION = 1_000_000


class Databases:
    def __init__(self, cluster, folder):
        self._cluster = cluster
        self._paths = (f"{folder}/{number}.db" for number in count())

    def new(self, kind):
        return new_database(self._cluster) if kind == "PostgreSQL" else next(self._paths)

    def processor_time(self):
        """Of this process, and of the server's processes, those that have ended too."""
        server = int((self._cluster.folder / "data/postmaster.pid").read_text().split()[0])
        ticks = 0
        for pid in server, *descendants(server):
            with suppress(OSError):
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[11:15]))
        return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


@contextmanager
def databases():
    with running_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        yield Databases(cluster, folder)


class Counter:
    def __init__(self, expected):
        self.left = expected
        self.done = asyncio.Event()
        self.called_at = None

        async def job(number: int):
            self.called_at = time.perf_counter()
            await asyncio.sleep(0)
            self.left -= 1
            if self.left <= 0:
                self.done.set()

        self.job = job


async def enqueue_cost(side, location, clock, size, at_once=1):
    async def send(numbers):
        for number in numbers:
            await side.enqueue(number)

    async with side.opened(location, Counter(size).job):
        await send(range(50))
        numbers = iter(range(size))
        began = clock()
        await asyncio.gather(*(send(numbers) for _ in range(at_once)))
        return (clock() - began) / size


async def drain_cost(side, location, clock, size, prepare=None):
    counter = Counter(size)
    async with side.opened(location, counter.job):
        if prepare is not None:
            prepare(location)
        await side.fill(size)
        began = clock()
        async with side.working():
            await counter.done.wait()
        return (clock() - began) / size


async def idle_latency(side, location):
    """Ours is sent by another `JobQueue`, which wakes the worker as another process would."""
    counter = Counter(0)
    latencies = []
    async with side.opened(location, counter.job), side.working(), AsyncExitStack() as stack:
        sender = side
        if isinstance(side, Ours):
            sender = await stack.enter_async_context(Ours().opened(location, counter.job))
        for number in range(15):
            await asyncio.sleep(0.6 + number / 77)
            counter.done.clear()
            began = time.perf_counter()
            await sender.enqueue(number)
            await counter.done.wait()
            latencies.append(counter.called_at - began)
    return statistics.median(latencies), max(latencies)


def compare(title, measure, size, dbs):
    sides = [(Ours(), "PostgreSQL"), (Ours(), "SQLite"), (PgQueuer(), "PostgreSQL")]
    sides += [(PgQueuer(50), "PostgreSQL")] if measure is drain_cost else []
    sides += [(Procrastinate(), "PostgreSQL")]
    costs = [[] for _ in sides]
    for _ in range(ROUNDS):
        for (side, kind), its_costs in zip(sides, costs, strict=True):
            jobs = min(size, 2_000) if isinstance(side, Procrastinate) else size
            its_costs.append(asyncio.run(measure(side, dbs.new(kind), dbs.processor_time, jobs)))
    medians = [statistics.median(each) for each in costs]
    for (side, kind), cost in zip(sides, medians, strict=True):
        row = f"{title:24} {size:>7,}  {side.name:24} {kind:11}"
        print(f"{row} {cost * 1e6:7.1f} us  {cost / medians[0]:5.2f}x", flush=True)


def peers(_loop_factory=None):
    with databases() as dbs:
        for size in 2_000, 20_000:
            compare("drain", drain_cost, size, dbs)
        compare("enqueue, one by one", enqueue_cost, 4_000, dbs)
        compare("enqueue, 100 at once", partial(enqueue_cost, at_once=100), 4_000, dbs)


def latency(_loop_factory=None):
    with databases() as dbs:
        for side, kind in (Ours(), "PostgreSQL"), (Ours(), "SQLite"), (PgQueuer(), "PostgreSQL"):
            median, worst = asyncio.run(idle_latency(side, dbs.new(kind)))
            row = f"idle, enqueue to start  {side.name:10} {kind:11}"
            print(f"{row} median {median * 1e3:5.1f} ms  worst {worst * 1e3:5.1f} ms", flush=True)


# The name, state, due time and finishing time of the million other jobs.
COMPANY = {
    "none": None,
    "waiting": ("job", "ready", 4e9, "NULL"),
    "delayed": ("job", "delayed", 4e9, "NULL"),
    "finished": ("job", "completed", 1, 4e9),
    "unknown": ("other", "ready", 1, "NULL"),
}


def add_a_million(location, name, state, due, finished_at):
    sql(
        location,
        f"""
        INSERT INTO taskglass_jobs (
            token, queue, name, state, args, priority, due, enqueued_at, finished_at
        )
        WITH RECURSIVE numbers(n) AS (
            SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {MILLION}
        )
        SELECT '0123456789abcdef', 'default', '{name}', '{state}', '[0]', 0, {due}, 1, {finished_at}
        FROM numbers""",
    )


def drain_in_a_worker(location, size):
    """Prints the seconds from its first job to its last, and its peak memory in MB."""
    times = []

    async def job(number: int):
        times.append(time.perf_counter())
        await asyncio.sleep(0)
        if len(times) >= size:
            sup.request_shutdown()

    queue = JobQueue(location)
    queue.register(TaskSpec.restartable(job, name="job"))
    asyncio.run((sup := Supervisor(queue=queue)).run())
    # Not `ru_maxrss`, which begins at the size of the process that started this one.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print("result", times[-1] - times[0], peak / 1024)


def worker(location, size):
    source = f"from benchmarks.queues import *; drain_in_a_worker({location!r}, {size})"
    return python("-c", source, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)))


def filled(location, size):
    queue = JobQueue(location)
    spec = queue.register(TaskSpec.restartable(Counter(0).job, name="job"))
    queue.enqueue_many_blocking(spec, range(size))
    return location


def million(_loop_factory=None, size=20_000):
    with databases() as dbs:
        for kind in "PostgreSQL", "SQLite":
            for company, row in COMPANY.items():
                location = filled(dbs.new(kind), 1)
                if row is not None:
                    add_a_million(location, *row)
                with redirect_stdout(None), worker(filled(location, size), size) as process:
                    process.wait()
                    seconds, memory = map(float, process.output.split()[-2:])
                title = f"a million jobs {company:9} {kind:11}"
                print(f"{title} {seconds / size * 1e6:6.1f} us  {memory:4.0f} MB", flush=True)


def workers(_loop_factory=None, size=100_000):
    """By the table's own times, from when all have started."""
    with databases() as dbs:
        for kind in "PostgreSQL", "SQLite":
            for number in 1, 2, 4:
                rate = _jobs_a_second(filled(dbs.new(kind), 0), number, size)
                print(f"{number} worker(s)  {kind:11} {rate:8,.0f} jobs a second", flush=True)


def _jobs_a_second(location, number, size):
    JobQueue(location).jobs_blocking()
    with redirect_stdout(None), ExitStack() as stack:
        for _ in range(number):
            stack.enter_context(worker(location, 2 * size))
        eventually(lambda: sql(location, "SELECT count(*) FROM taskglass_processes") == [(number,)])
        queue = JobQueue(filled(location, size))
        last = "SELECT state FROM taskglass_jobs ORDER BY number DESC LIMIT 1"
        eventually(lambda: sql(location, last) == [("completed",)], timeout=300, every=0.5)
        eventually(lambda: not queue.jobs_blocking(state="running"))
    [(seconds,)] = sql(location, "SELECT max(finished_at) - min(started_at) FROM taskglass_jobs")
    return size / seconds
