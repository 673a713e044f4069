"""Many attempts while children and keepers are killed at random, and then a look for leaks.

PYTHONPATH=tests python -m processes.kills 10000
"""

import asyncio
import os
import random
import signal
import sys
import threading
from collections import Counter
from contextlib import suppress
from multiprocessing import resource_tracker
from tempfile import TemporaryDirectory

from processes.bodies import chance
from support.family import descendants, is_running
from taskglass import Backoff, Subscriber, Supervisor, TaskSpec

FATES = ("exit", "kill", "grandchild", "raise")
FATED = 0.02
KILL_EVERY = 50


class Endings(Subscriber):
    kinds = ("attempt_succeeded", "attempt_failed", "attempt_timed_out", "attempt_aborted")
    capacity = 1_000_000

    def __init__(self):
        self.counts = Counter()

    def on_event(self, event):
        self.counts[event.error.type if event.error else str(event.kind)] += 1


def held():
    ours = [each for each in threading.enumerate() if each.name == "taskglass-process"]
    return sorted(os.listdir("/proc/self/fd")), descendants(os.getpid()), ours


async def kill_at_random(rng, others, handles, killed):
    """By progress and not by the clock, or on a slow machine no child would live to start."""
    for handle in handles[::KILL_EVERY]:
        await handle
        await asyncio.sleep(rng.expovariate(50))
        if ours := sorted(set(descendants(os.getpid())) - others):
            with suppress(ProcessLookupError):
                os.kill(rng.choice(ours), signal.SIGKILL)
                killed["by us"] += 1


async def run(jobs, folder, seed=1):
    resource_tracker.ensure_running()  # The first child would start it, and it stays.
    rng = random.Random(seed)
    endings = Endings()
    before = held()
    fates = [rng.choice(FATES) if rng.random() < FATED else None for _ in range(jobs)]
    fates[:: max(jobs // 10, 500)] = ["hang"] * len(fates[:: max(jobs // 10, 500)])
    backoff = Backoff.exponential(0.01, max=0.5)
    spec = TaskSpec.restartable(
        chance, run_in="process", timeout=0.5, backoff=backoff, max_retries=None
    )
    killed = Counter()
    async with Supervisor(subscribers=[endings], log_failures=False, max_processes=3) as sup:
        handles = [sup.add(spec, number, fate, folder) for number, fate in enumerate(fates)]
        await kill_at_random(rng, set(before[1]), handles, killed)
        assert [(await handle).value for handle in handles] == list(range(jobs))
    for _ in range(1_000):
        if held() == before:
            break
        await asyncio.sleep(0.01)
    assert held() == before
    assert not any(is_running(int(pid)) for pid in os.listdir(folder)), "An orphan is left."
    assert endings.counts["attempt_succeeded"] == jobs
    deaths = sum(fate in FATES[:3] for fate in fates) + killed["by us"]
    assert 0 < endings.counts["ProcessDied"] <= deaths, "Each may fail one attempt at most."
    return endings.counts


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        counts = asyncio.run(run(int(sys.argv[1]), temporary))
    print(f"{counts.total()} attempts, and nothing leaked: {dict(counts)}")
