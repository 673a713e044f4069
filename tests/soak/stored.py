"""Stored jobs at a steady rate: plain ones, retries, slots, a limit and a schedule."""

import asyncio
import time

from taskglass import Backoff, JobQueue, Limit, TaskSpec, current

JOBS_PER_SECOND = 100
RETENTION = 20
BATCH = 7
JOBS_OF_A_SENDER = BATCH + 3  # It also sends three single jobs.


class StoredWork:
    def __init__(self, dsn):
        self.queue = JobQueue(dsn, retention=RETENTION)
        self.enqueued = 0
        self.ticks = 0
        self.calls = 0
        self.successes = 0  # Of the jobs that were enqueued.
        self._stopping = False

        tenants = Limit("tenants", rate=5, concurrent=2, trip_after=50, by="tenant")
        self._plain = self._register(self.succeed, "stored")
        self._flaky = self._register(self.fail_once, "stored_flaky")
        self._limited = self._register(self.succeed, "stored_limited", limits=tenants)
        self._tick = self._register(self.tick, "stored_tick")

    def _register(self, fn, name, **options):
        spec = TaskSpec.restartable(fn, name=name, backoff=Backoff.constant(0.2), **options)
        return self.queue.register(spec)

    async def succeed(self, number: int) -> int:
        self.calls += 1
        self.successes += 1
        return number

    async def fail_once(self, number: int) -> int:
        if current().attempt == 1:
            self.calls += 1
            raise ConnectionError(f"refused {number}")
        return await self.succeed(number)

    async def tick(self) -> None:
        self.calls += 1
        self.ticks += 1

    async def _send(self, number):
        queue = self.queue
        await asyncio.gather(
            queue.enqueue_many(self._plain, [(number,)] * BATCH),
            queue.enqueue(self._flaky, number, key=f"flaky-{number}"),
            queue.enqueue(self._plain, number, slot=f"slot-{number // 50}"),
            queue.enqueue(self._limited, number, labels={"tenant": number // 30}),
        )
        self.enqueued += JOBS_OF_A_SENDER

    async def feed(self):
        """Senders do not wait for each other, as requests do not, so a slow loop gets no fewer."""
        await self.queue.schedule("each-second", self._tick, every=1)
        began = time.monotonic()
        offered = 0
        async with asyncio.TaskGroup() as senders:
            while not self._stopping:
                while offered < (time.monotonic() - began) * JOBS_PER_SECOND:
                    senders.create_task(self._send(offered))
                    offered += JOBS_OF_A_SENDER
                await asyncio.sleep(0.05)

    async def finish(self, feeding):
        """Lets `feed` end by itself, since a canceled `enqueue` may have stored its job."""
        self._stopping = True
        await feeding
        await self.queue.unschedule("each-second")
        async with asyncio.timeout(60):
            while await self.queue.jobs(state="waiting") or await self.queue.jobs(state="running"):
                await asyncio.sleep(0.1)
