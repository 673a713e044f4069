"""A service whose scheduled singletons write down each step, for faults.py and the handovers."""

import asyncio
import json
import os
import random
import re
import time
from datetime import datetime
from functools import partial

from taskglass import Backoff, FileLeader, PostgresLeader, Supervisor, TaskSpec, current
from taskglass._singletons.leaders.file_store import FileStore
from taskglass._singletons.leaders.postgres_store import PostgresStore

STEP = 0.05

journal = os.open(os.environ["JOURNAL"], os.O_WRONLY | os.O_APPEND)


def write(kind, *details):
    os.write(journal, f"{kind} {os.getpid()} {time.time()} {json.dumps(details)}\n".encode())


def steps(seconds):
    """The steps of one attempt. One in twenty fails."""
    task = current()
    run = task.name, task.scheduled_at.timestamp(), task.attempt
    write("start", *run)
    for _ in range(round(seconds / STEP)):
        yield
        write("step", *run)
    if random.Random(str(run)).random() < 0.05:
        write("fail", *run)
        raise OSError("by design")
    write("end", *run)


async def on_loop(seconds):
    for _ in steps(seconds):
        await asyncio.sleep(STEP)


def on_thread(seconds):
    for _ in steps(seconds):  # It never looks at `stopping`.
        time.sleep(STEP)


def tick_in(text):
    return datetime.fromisoformat(re.search(r"\d{4}-\S+", text)[0]).timestamp()


def on_event(event):
    if event.kind == "runs_missed":
        write("missed", event.task, tick_in(event.detail), event.count)
    elif event.kind == "attempt_failed" and event.detail == "inherited":
        write("cut_short", event.task, tick_in(event.error.message))
    elif event.kind == "leadership_changed":
        write(event.detail)
    elif event.kind == "record_notice" and event.error:
        write("trouble", event.error.message)


def noting_writes(swap):
    def noting(store, key, old, new, **options):
        if (done := swap(store, key, old, new, **options)) and key.startswith("task-"):
            write("saved", *map(json.loads(new).get, ["name", "run_at"]))
        return done

    return noting


async def main():
    for store in (FileStore, PostgresStore):
        store.swap = noting_writes(store.swap)
    if "DSN" in os.environ:
        lease = float(os.environ["LEASE"])
        leader = PostgresLeader(os.environ["DSN"], os.environ["LOCK"], lease=lease)
    else:
        leader = FileLeader(os.environ["LOCK"])
    options = {"singleton": True, "backoff": Backoff.constant(0.3)}
    once = options | {"max_retries": 0}
    period = int(os.environ["SLOW"])
    cron = f"*/{period} * * * * *"
    takes = 0.4 * period
    specs = [
        TaskSpec.periodic(partial(on_loop, 0.3), every=1, name="second", **options),
        TaskSpec.periodic(partial(on_thread, 0.3), every=1, name="second_once", **once),
        TaskSpec.cron(partial(on_thread, takes), cron, name="slow", **options),
        TaskSpec.cron(partial(on_loop, takes), cron, name="slow_once", **once),
    ]
    await Supervisor(
        specs=specs, leader=leader, subscribers=on_event, grace=2, log_failures=False
    ).run()


if __name__ == "__main__":
    asyncio.run(main())
