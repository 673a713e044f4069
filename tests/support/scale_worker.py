"""Three workers that can be replaced, and their jobs, which write to `queue_worker`'s journal.

One runs as `python -m support.scale_worker LOCATION JOURNAL`.
"""

import asyncio
import os
import sys
import time
from contextlib import closing
from itertools import pairwise
from math import inf

from support import ROOT, eventually
from support.processes import python
from support.queue_worker import noted, runs_in
from taskglass import Backoff, JobQueue, Supervisor, TaskSpec, current

LEASE = float(os.environ.get("SCALE_LEASE", 1.5))
GRACE = 0.2


async def step(subject: str, at_first: str = "works"):
    """Its first attempt `works`, `raises` or `hangs`."""
    with noted(subject):
        if current().attempt == 1 and at_first == "raises":
            raise OSError
        await asyncio.sleep(600 if current().attempt == 1 and at_first == "hangs" else 0.02)


async def tick(key: str):
    with noted(f"{key}@{current().scheduled_at.timestamp():.3f}"):
        await asyncio.sleep(0.02)


def make_queue(location):
    """The queue, and its specs by name."""
    queue = JobQueue(location, lease=LEASE)

    async def unschedule(key: str):
        await queue.unschedule(key)

    specs = [
        TaskSpec.restartable(fn, name=fn.__name__, backoff=Backoff.constant(0.05))
        for fn in (step, tick, unschedule)
    ]
    return queue, {spec.name: queue.register(spec) for spec in specs}


class Fleet:
    def __init__(self, location, journal, stack):
        self.location = location
        self.journal = journal
        self._stack = stack
        queue, self.specs = make_queue(location)
        self.queue = stack.enter_context(closing(queue))
        self.workers = {}  # By pid, those that live.
        self.killed_at = {}  # By pid.
        journal.touch()
        self.queue.schedules_blocking()  # It makes the tables.

    def start(self):
        for _ in range(3):
            self._add_worker()
        self.await_workers()

    def await_workers(self):
        for worker in self.workers.values():
            worker.await_output("started")

    def _add_worker(self):
        paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
        program = python(
            "-m", "support.scale_worker", self.location, self.journal, PYTHONPATH=paths
        )
        worker = self._stack.enter_context(program)
        self.workers[worker.pid] = worker

    def pid_that_began(self, subject):
        """Waits for that."""
        rest = eventually(lambda: self.journal.read_text().partition(f"began {subject} ")[2], 120)
        return int(rest.split()[0])

    def replace(self, pid, *, kill):
        worker = self.workers.pop(pid)
        worker.await_output("started")
        self._add_worker()
        if kill:
            worker.kill()
            worker.wait()
            self.killed_at[pid] = time.time()
        else:
            assert worker.stop() == 0

    def stop(self):
        """Returns the runs by subject."""
        self.await_workers()
        for worker in self.workers.values():
            worker.terminate()
        assert {worker.wait(30) for worker in self.workers.values()} == {0}
        return runs_in(self.journal)

    def assert_one_at_a_time(self, runs):
        for earlier, later in pairwise(sorted(runs, key=lambda run: run.began)):
            assert (earlier.ended or self.killed_at.get(earlier.pid, inf)) <= later.began


def tell(event):
    if event.kind == "supervisor_started":
        print("started")


if __name__ == "__main__":
    queue, _ = make_queue(sys.argv[1])
    supervisor = Supervisor(queue=queue, subscribers=tell, grace=GRACE, log_failures=False)
    asyncio.run(supervisor.run())
