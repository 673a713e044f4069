"""An application for `uvicorn --workers 4`. The workers on the later ports have the trouble."""

import asyncio
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI

from taskglass import Backoff, Supervisor, TaskSpec
from taskglass_status import StatusServer

FIRST = int(os.environ["FIRST_PORT"])
status = StatusServer(port=range(FIRST, FIRST + 4))
sup = Supervisor(name="shop", subscribers=[status], grace=1, loop_block_threshold=None)


async def settle_payouts():
    await asyncio.Event().wait()  # The hung line.


async def charge():
    raise ConnectionError("card network is down")


@asynccontextmanager
async def lifespan(app):
    async with sup:
        sup.add(TaskSpec.periodic(asyncio.sleep, name="refresh", every=3_600), 0)
        if status.port == FIRST + 1:
            sup.add(TaskSpec.once(settle_payouts, slow_after=0.01), labels={"bank": "north"})
        if status.port == FIRST + 2:
            sup.add(TaskSpec.worker(charge, backoff=Backoff.constant(0.2)))
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/taskglass", status.asgi_app)


@app.get("/tasks/{task_id}")
async def task(task_id: str):
    return {}
