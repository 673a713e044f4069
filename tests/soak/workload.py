"""Mixed work at a steady rate: every kind of task, gate and executor."""

import asyncio
import itertools
import os
import random
import time

from taskglass import Backoff, Limit, TaskSpec, current


class Workload:
    def __init__(self, rate):
        self.rate = rate
        self.added = self.children = self.requested = 0
        self._calls = itertools.count()  # Safe to advance from any thread.
        self._random = random.Random(0)
        self._connection = TaskSpec.worker(self.connect)

    def calls(self):
        """How many attempts the functions saw. Call it once, at the end."""
        return next(self._calls)

    async def quick(self):
        next(self._calls)
        await asyncio.sleep(0)

    async def flaky(self):
        next(self._calls)
        current().progress(1, 2)
        if current().attempt < 3:
            raise ConnectionError(f"refused {current().task_id}")

    async def slow(self):
        next(self._calls)
        await asyncio.sleep(0.5)

    def on_thread(self):
        next(self._calls)
        current().heartbeat()

    def blocks(self):
        next(self._calls)
        time.sleep(0.2)

    async def fill_pool(self):
        """So the pool is at its limit from the first round on, and not only by some late chance."""
        next(self._calls)
        async with current().children() as group:
            for _ in range(40):
                group.add(self.blocks)
                self.children += 1

    async def crashes(self):
        await self.slow()
        raise OSError("lost the connection")

    async def connect(self):
        """It ends between two attempts of the jobs that need it, or in the middle of one."""
        next(self._calls)
        current().ready()
        await asyncio.sleep(5)

    async def parent(self):
        next(self._calls)
        async with current().children() as group:
            for child in self.quick, self.quick, self.on_thread:
                group.add(child)
                self.children += 1

    def add_in_process(self, sup, spec):
        next(self._calls)  # Here, since the child cannot count for us. It makes one attempt.
        sup.add(spec)

    def add_for_request(self, sup):
        sup.add(self.quick)
        self.requested += 1

    def tasks(self):
        return self.added + self.children + self.requested + len(self.long_lived())

    def long_lived(self):
        return [
            *[TaskSpec.periodic(self.quick, every=1, jitter=0.5)] * 50,
            TaskSpec.cron(self.on_thread, "* * * * * *", name="each_second"),
            TaskSpec.periodic(self.quick, every=1, name="leader_only", singleton=True),
            TaskSpec.periodic(self.fill_pool, every=20),
            self._connection,
            TaskSpec.worker(self.crashes, backoff=Backoff.constant(1)),
        ]

    async def feed(self, sup):
        flaky = TaskSpec.restartable(self.flaky, backoff=Backoff.exponential(0.01), timeout=5)
        too_slow = TaskSpec.once(self.slow, name="too_slow", timeout=0.05)
        limit = Limit("partner", rate=5, concurrent=2, trip_after=50, by="tenant")
        limited = TaskSpec.restartable(self.flaky, name="limited", limits=limit)
        dependent = TaskSpec.once(self.quick, name="dependent", needs=self._connection)
        in_process = TaskSpec.once(os.getpid, run_in="process", timeout=60)
        loop = asyncio.get_running_loop()
        pick = self._random
        kinds = {
            lambda: sup.add(self.quick): 76,
            lambda: sup.add(self.quick, priority=pick.randrange(-5, 5)): 1,
            lambda: sup.add(limited, labels={"tenant": self.added // 500}): 0.5,
            lambda: sup.add(dependent): 1.5,
            lambda: sup.add(self.parent): 0.5,
            lambda: self.add_in_process(sup, in_process): 0.5,
            lambda: sup.submit(self.quick, slot=self.added): 8,  # Never the same slot twice.
            lambda: sup.submit(self.slow, slot=pick.randrange(20), policy="replace"): 3,
            lambda: sup.add(self.on_thread): 4,
            lambda: sup.add(flaky): 1,
            lambda: sup.add(too_slow): 1,
            lambda: loop.call_later(0.01, sup.add(self.slow).cancel): 2,
            lambda: sup.add(TaskSpec.once(self.quick, name=f"flood-{self.added}")): 1,
        }
        began = time.monotonic()
        while True:
            owed = int((time.monotonic() - began) * self.rate) - self.added
            for add in pick.choices(list(kinds), list(kinds.values()), k=min(owed, 500)):
                add()
                self.added += 1
            await asyncio.sleep(0.01)
