"""A replica that opens no port but its application's. With ROLE=worker it has no page at all."""

import asyncio
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI

from taskglass import Backoff, JobQueue, Supervisor, TaskSpec
from taskglass_status import StatusServer


async def settle_payouts():
    await asyncio.Event().wait()  # The hung line.


async def charge():
    raise ConnectionError("card network is down")


role = os.environ["ROLE"]
queue = JobQueue(os.environ["QUEUE"])
settle = queue.register(TaskSpec.restartable(settle_payouts, name="settle", slow_after=0.01))
status = StatusServer(port=None)
sup = Supervisor(
    name="shop",
    queue=queue,
    consumes=[settle] if role == "worker" else [],
    subscribers=[] if role == "worker" else [status],
    grace=0,
    loop_block_threshold=None,
)


@asynccontextmanager
async def lifespan(app):
    async with sup:
        if role == "worker":
            await queue.enqueue(settle)
        if role == "troubled":
            sup.add(TaskSpec.worker(charge, backoff=Backoff.constant(0.2)))
            sup.add(TaskSpec.once(settle_payouts, name="reconcile", slow_after=0.01))
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/taskglass", status.asgi_app)
