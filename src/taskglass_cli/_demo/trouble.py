"""Seven failures that never end, and that a log of finished work would not show."""

from __future__ import annotations

import asyncio
import re
import threading
import time
from typing import Any

from taskglass import Backoff, TaskSpec, current

STAGED = {
    "follow_ledger": "a crash loop",
    "export_invoices": "a hang, in a thread that ignores its timeout",
    "watch_inbox": "a silent worker: alive, but its heartbeat has stopped",
    "refresh_prices": "an overdue schedule: no run of it succeeds",
    "resize_images": "a blocked event loop",
    "parse_receipts": "a hung process, which is killed and tried again",
    "settle_payouts": "a hang, in a job with no timeout",
}


def trouble_specs() -> list[TaskSpec[Any]]:
    """One task for each entry of `STAGED`. They start apart, so that the logs can be followed."""
    return [
        TaskSpec.worker(follow_ledger, delay=1, backoff=Backoff.exponential(0.5, max=5)),
        TaskSpec.once(export_invoices, timeout=4),
        TaskSpec.worker(watch_inbox, heartbeat_timeout=5),
        TaskSpec.periodic(refresh_prices, every=4, timeout=1, max_retries=0, delay=2),
        TaskSpec.periodic(resize_images, every=6, delay=3.5),
        TaskSpec.restartable(
            parse_receipts,
            run_in="process",
            timeout=0.5,
            max_retries=None,
            backoff=Backoff.exponential(5, max=60),
            delay=1.5,
        ),
        TaskSpec.once(settle_payouts, slow_after=3),
    ]


async def follow_ledger() -> None:
    """Fails as soon as it starts."""
    raise ConnectionRefusedError("the ledger database refused the connection")


def export_invoices() -> None:
    """Waits for a lock that it holds itself."""
    invoices = threading.Lock()
    with invoices:
        invoices.acquire()


async def watch_inbox() -> None:
    """Reads from a connection whose other end has gone without a word."""
    inbox = asyncio.StreamReader()
    while True:
        current().heartbeat()
        await inbox.readline()


async def refresh_prices() -> None:
    """Waits for a connection from a pool that has none left."""
    pool = asyncio.Semaphore(0)
    await pool.acquire()


async def resize_images() -> None:
    """Does blocking work in a coroutine, which stops every other one."""
    time.sleep(1.5)


def parse_receipts() -> None:
    """Backtracks for ever in native code that holds the GIL, where no thread could be stopped."""
    re.match(r"(\d+)+$", "1" * 64 + " EUR")


async def settle_payouts() -> None:
    """Waits for an answer that nobody will give."""
    approval = asyncio.Event()
    await approval.wait()
