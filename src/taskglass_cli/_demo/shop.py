"""The healthy service: a schedule, a worker, jobs that retry, stored jobs, a slot, a thread."""

from __future__ import annotations

import asyncio
import itertools
import time
from contextlib import suppress
from typing import Any

import structlog

from taskglass import Backoff, JobQueue, Supervisor, TaskError, TaskSpec, current
from taskglass_cli._demo.upstream import Upstream

log = structlog.get_logger()

_WAREHOUSES = ("north", "south", "north")
_LAST_ORDERS = 2.0  # Seconds before the end, so that no payment is left undone.


async def send_receipt(order: int) -> None:
    """A stored job, which would outlast a crash."""
    await asyncio.sleep(0.1)
    log.info("receipt sent", order=order)


RECEIPT = TaskSpec.restartable(send_receipt, name="send_receipt")


class Shop:
    """Takes an order every second, charges the card and updates a warehouse's stock."""

    supervisor: Supervisor

    def __init__(self, upstream: Upstream, queue: JobQueue, seconds: float) -> None:
        queue.register(RECEIPT)
        self._queue = queue
        self._upstream = upstream
        self._orders: asyncio.Queue[int] = asyncio.Queue(maxsize=100)
        self._numbers = itertools.count(1001)
        self._closes_at = time.monotonic() + max(seconds - _LAST_ORDERS, seconds / 2)
        self._charge = TaskSpec.restartable(
            self.charge_card,
            name="charge_card",
            max_retries=3,
            timeout=10,
            backoff=Backoff.exponential(0.3),
        )

    def specs(self) -> list[TaskSpec[Any]]:
        """The long-lived tasks."""
        return [
            TaskSpec.periodic(self.fetch_orders, name="fetch_orders", every=1),
            TaskSpec.worker(self.consume_orders, name="consume_orders", heartbeat_timeout=15),
            TaskSpec.periodic(self.write_report, name="write_report", every=8, delay=1.5),
        ]

    async def fetch_orders(self) -> None:
        """A schedule that feeds the queue."""
        if time.monotonic() < self._closes_at:
            await self._orders.put(next(self._numbers))

    async def consume_orders(self) -> None:
        """A worker that turns each order into two jobs."""
        while True:
            current().heartbeat()
            with suppress(TimeoutError):
                async with asyncio.timeout(2):
                    self._dispatch(await self._orders.get())

    def _dispatch(self, order: int) -> None:
        self.supervisor.add(self._charge, order)
        # Only the newest sync of a warehouse matters, and two must never overlap.
        warehouse = f"warehouse-{_WAREHOUSES[order % len(_WAREHOUSES)]}"
        self.supervisor.submit(
            TaskSpec.once(self.sync_stock, name="sync_stock"),
            order,
            slot=warehouse,
            policy="replace",
        )

    async def charge_card(self, order: int) -> None:
        """A job that retries."""
        if (status := await self._upstream.post("/payments")) != 200:
            raise TaskError(f"the payment server answered {status}")
        log.info("card charged", order=order)
        await self._queue.enqueue(RECEIPT, order, key=order)

    async def sync_stock(self, order: int) -> None:
        """A job in a slot. Now and then it is slow, and the next one replaces it."""
        await self._upstream.post("/stock")
        await asyncio.sleep(1.3 if order % 9 == 5 else 0.2)

    def write_report(self) -> None:
        """A plain function, which runs on a thread and reports its progress."""
        pages = 10
        for page in range(1, pages + 1):
            if current().wait(0.2):
                return
            current().progress(page, pages)
        log.info("report written", pages=pages)
