"""What a limit adds to a stored job, and what held tenants cost the others."""

import asyncio
import statistics
import time
from contextlib import asynccontextmanager

from benchmarks.queue_peers import Ours
from benchmarks.queues import ROUNDS, Counter, databases, drain_cost
from taskglass import JobQueue, Limit, Supervisor, TaskSpec

KINDS = "PostgreSQL", "SQLite"


class Limited(Ours):
    def __init__(self, limit, tenants):
        self._limit = limit
        self._tenants = tenants

    @asynccontextmanager
    async def opened(self, location, job):
        self.queue = JobQueue(location)
        self.spec = self.queue.register(TaskSpec.restartable(job, name="job", limits=self._limit))
        yield self
        self.queue.close()

    async def fill(self, count):
        for tenant in range(self._tenants):
            rows = range(count // self._tenants)
            await self.queue.enqueue_many(self.spec, rows, labels={"tenant": tenant})


def _drain(dbs, size):
    by_tenant = Limit("api", rate=1_000_000, concurrent=100, trip_after=20, by="tenant")
    sides = {
        "no limit": Ours(),
        "a rate": Limited(Limit("api", rate=1_000_000), tenants=1),
        "all, 10 tenants": Limited(by_tenant, tenants=10),
        "all, 1,000 tenants": Limited(by_tenant, tenants=1_000),
    }
    for kind in KINDS:
        for title, side in sides.items():
            cost = statistics.median(
                asyncio.run(drain_cost(side, dbs.new(kind), dbs.processor_time, size))
                for _ in range(ROUNDS)
            )
            print(f"drain  {title:20} {kind:11} {cost * 1e6:7.1f} us", flush=True)


async def _beside_held(location, clock, tenants, each):
    """Returns the share of a processor that the idle worker uses, and its worst delay."""
    counter = Counter(tenants)
    side = Limited(Limit("api", rate=1, per=3_600, by="tenant"), tenants)
    async with side.opened(location, counter.job):
        await side.fill(tenants * each)
        async with Supervisor(queue=side.queue):
            await counter.done.wait()
            await asyncio.sleep(2)
            began = clock()
            await asyncio.sleep(4)
            load = (clock() - began) / 4
            delays = []
            for number in range(10):
                counter.done.clear()
                await side.queue.enqueue(side.spec, number, labels={"tenant": f"new-{number}"})
                enqueued = time.perf_counter()
                await counter.done.wait()
                delays.append(counter.called_at - enqueued)
    return load, max(delays)


def limits(_loop_factory=None, size=10_000):
    with databases() as dbs:
        _drain(dbs, size)
        for kind in KINDS:
            for tenants, each in (1, 100_000), (2_000, 2):
                measure = _beside_held(dbs.new(kind), dbs.processor_time, tenants, each)
                load, delay = asyncio.run(measure)
                title = f"{tenants:,} held tenant(s) of {each:,} jobs"
                print(f"{title:34} {kind:11} idle {load:4.0%}  delay {delay:.3f} s", flush=True)
