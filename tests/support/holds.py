"""Tasks that are held back, or slow, for the tests of telemetry."""

import asyncio

from support import eventually
from support.bodies import boom, forever, ok
from taskglass import JobQueue, Limit, TaskSpec


def hold_everything(sup):
    """Two tasks `deliver` will wait for an open breaker, and `consume` for the need `db`."""
    partner = Limit(
        "partner",
        concurrent=1,
        trip_after=1,
        cool_off=3_600,
        by="tenant",
        pause_on_retry_after=True,
    )
    for _ in range(3):
        sup.add(TaskSpec.once(boom, name="deliver", limits=[partner]), labels={"tenant": "acme"})
    sup.add(TaskSpec.once(ok, name="consume", needs=[TaskSpec.worker(forever, name="db")]))


def slow_job(sup, seconds=2):
    """It is slow after half of its time."""

    async def report():
        await asyncio.sleep(seconds)

    return sup.add(TaskSpec.once(report, name="report", slow_after=seconds / 2))


def idle_queue(folder):
    """A queue with one name and no job, for a supervisor that must have every gauge."""
    queue = JobQueue(folder / "jobs.db")
    queue.register(TaskSpec.once(ok, name="stored"))
    return queue


def await_count(sup):
    """Until the supervisor has its queue's figures. They come in real time."""
    eventually(lambda: sup.stats().queue.counted_at and sup.stats().queue.names)
