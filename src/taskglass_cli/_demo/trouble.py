"""Failures that do not end by themselves. A log of finished work would show few of them."""

from __future__ import annotations

import asyncio
import re
import threading
import time
from typing import Any

from taskglass import Backoff, JobQueue, TaskSpec, current

STAGED = {
    "follow_ledger": "a crash loop",
    "export_invoices": "a hang, in a thread that ignores its timeout",
    "watch_inbox": "a silent worker: alive, but its heartbeat has stopped",
    "refresh_prices": "an overdue schedule: no run of it succeeds",
    "resize_images": "a blocked event loop",
    "parse_receipts": "a hung process, which is killed and tried again",
    "settle_payouts": "a hang, in a job with no timeout",
    "notify_partner": "stored jobs that gave up, and can be retried",
    "rebuild_index": "a stored job that hangs, in a second process",
}


def trouble_specs() -> list[TaskSpec[Any]]:
    """Those of `STAGED` that are not stored. They start apart, to keep the logs readable."""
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


async def notify_partner(order: int) -> None:
    """Calls partners that are down, each in its own way."""
    if current().labels["partner"] == "acme":
        raise ConnectionResetError("the partner closed the connection")
    raise PermissionError("the partner refused the key")


async def rebuild_index() -> None:
    """Waits for a document that nobody will send."""
    documents: asyncio.Queue[str] = asyncio.Queue()
    await documents.get()


NOTIFY = TaskSpec.restartable(
    notify_partner, name="notify_partner", max_retries=1, backoff=Backoff.constant(1)
)
REBUILD = TaskSpec.restartable(rebuild_index, name="rebuild_index", slow_after=3)


def enqueue_trouble(queue: JobQueue) -> None:
    """Store the jobs of `STAGED`."""
    queue.register(NOTIFY)
    queue.register(REBUILD)
    for partner, count in {"acme": 4, "globex": 2}.items():
        orders = [(order,) for order in range(count)]
        queue.enqueue_many_blocking(NOTIFY, orders, delay=2.5, labels={"partner": partner})
    queue.enqueue_blocking(REBUILD)
