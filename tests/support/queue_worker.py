"""A worker process, and jobs that write what they do to a journal.

Run it as `python -m support.queue_worker LOCATION JOURNAL LEASE [GRACE]`.
"""

import asyncio
import os
import signal
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from support import ROOT
from support.processes import python
from taskglass import Backoff, JobQueue, Supervisor, TaskSpec, current


def note(what, subject):
    """One write, so that the lines of several processes do not mix."""
    line = f"{what} {subject} {os.getpid()} {time.time():.6f}\n"
    journal = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(journal, line.encode())
    os.close(journal)


@contextmanager
def noted(subject):
    note("began", subject)
    try:
        yield
    except BaseException:
        note("raised", subject)
        raise
    note("returned", subject)


async def work(subject: str, seconds: float = 0, fails_first: bool = False):
    with noted(subject):
        await asyncio.sleep(seconds)
        if fails_first and current().attempt == 1:
            raise OSError


def work_on_thread(subject: str, seconds: float = 0):
    with noted(subject):
        time.sleep(seconds)


async def block_the_loop(subject: str, seconds: float):
    work_on_thread(subject, seconds)


async def kill_the_process(subject: str):
    with noted(subject):
        await asyncio.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)


def make_queue(location, lease=15):
    """The queue, and its specs by name."""
    queue = JobQueue(location, lease=lease)
    backoff = Backoff.constant(0.05)
    specs = [
        TaskSpec.restartable(fn, name=fn.__name__, backoff=backoff)
        for fn in (work, work_on_thread, block_the_loop, kill_the_process)
    ]
    specs.append(TaskSpec.once(work, name="once"))
    return queue, {spec.name: queue.register(spec) for spec in specs}


def worker(location, journal, lease, grace=20):
    arguments = "-m", "support.queue_worker", location, journal, lease, grace
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
    return python(*arguments, PYTHONPATH=paths)


class Run(NamedTuple):
    """An attempt. If its process was killed, it has no `ending`."""

    pid: int
    began: float
    ended: float | None = None
    ending: str | None = None


def runs_in(journal):
    """By subject, in order."""
    runs = defaultdict(list)
    text = Path(journal).read_text() if Path(journal).exists() else ""
    for what, subject, pid, at in map(str.split, text.splitlines()):
        if what == "began":
            runs[subject].append(Run(int(pid), float(at)))
        elif what != "finished":
            own = runs[subject]
            place = max(i for i, run in enumerate(own) if run.pid == int(pid) and not run.ending)
            own[place] = own[place]._replace(ended=float(at), ending=what)
    return runs


def finishes_in(journal):
    """The id of each `task_finished`."""
    lines = map(str.split, Path(journal).read_text().splitlines())
    return [subject for what, subject, *_ in lines if what == "finished"]


def tell(event):
    if event.kind == "task_finished":
        note("finished", event.task_id)
    elif event.kind == "supervisor_started":
        print("started")


if __name__ == "__main__":
    queue, _ = make_queue(sys.argv[1], float(sys.argv[3]))
    asyncio.run(Supervisor(queue=queue, subscribers=tell, grace=float(sys.argv[4])).run())
