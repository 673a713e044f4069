"""Asks a status server as an operator would, and watches its event loop meanwhile."""

import asyncio
import logging
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

from taskglass_status import TOKEN_VARIABLE

TOKEN = "a-token-for-the-benchmark"


def fetch(method, url):
    request = Request(url, method=method, headers={"Authorization": f"Bearer {TOKEN}"})
    with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
        body = response.read()
    assert body
    return body


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "taskglass_cli", *map(str, arguments)],
        env=os.environ | {TOKEN_VARIABLE: TOKEN},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and done.stdout, done.stderr
    return done.stdout


async def longest_stall(sup, work):
    """The most seconds that the loop was held up, until the future `work` is done."""
    stall = 0.0
    while not work.done():
        began = time.perf_counter()
        await asyncio.sleep(0.001)
        sup.slots(limit=1)  # It takes the lock, as the start or end of any task does.
        stall = max(stall, time.perf_counter() - began - 0.001)
    return stall


async def settled(sup):
    """Wait until what can start has started, and the subscribers have caught up."""
    while True:
        await asyncio.sleep(0.05)
        stats = sup.stats()
        held = sum(sum(each.held.values()) for each in stats.names.values())
        waiting = [stats.states["ready"] - held, stats.states["stopping"]]
        if max(*waiting, *(each.depth // 1_000 for each in stats.subscribers.values())) <= 1:
            return


@contextmanager
def default_log_to_null():
    """Each action of an operator is a line of the log, which is part of its cost."""
    with open(os.devnull, "w") as null:
        handler = logging.StreamHandler(null)
        logging.root.addHandler(handler)
        try:
            yield
        finally:
            logging.root.removeHandler(handler)
