"""A worker process whose jobs call a partner: `python -m support.limited_worker LOCATION`."""

import asyncio
import os
import sys

from support import ROOT
from support.partner_api import call_partner
from support.processes import python
from taskglass import Backoff, JobQueue, Limit, Supervisor, TaskSpec

LEASE = 2
RATE = Limit("rate", rate=20, per=1, concurrent=3, by="tenant")
TOKENS = Limit("tokens", rate=1_000, per=1, pause_on_retry_after=True)
HOURLY = Limit("hourly", rate=5, per=3_600, by="tenant")
GUARD = Limit(
    "guard", concurrent=1, trip_after=3, cool_off=3_600, pause_on_retry_after=True, by="tenant"
)


def make_queue(location):
    """The queue, and a spec for each limit."""
    queue = JobQueue(location, lease=LEASE)
    backoff = Backoff.constant(0.05)
    return queue, {
        limit: queue.register(
            TaskSpec.restartable(call_partner, name=limit.name, limits=limit, backoff=backoff)
        )
        for limit in (RATE, TOKENS, HOURLY, GUARD)
    }


def limited_worker(location):
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
    return python("-m", "support.limited_worker", location, PYTHONPATH=paths)


def tell(event):
    if event.kind in ("supervisor_started", "task_added", "limit_paused"):
        print(event.kind, event.task or event.limit)


if __name__ == "__main__":
    queue, _ = make_queue(sys.argv[1])
    asyncio.run(Supervisor(queue=queue, subscribers=tell, log_failures=False).run())
