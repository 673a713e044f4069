"""Each queue behind the same three calls: set up, enqueue one, and run a worker."""

import asyncio
from contextlib import asynccontextmanager, suppress

import asyncpg
import pgqueuer
import procrastinate

from taskglass import JobQueue, Supervisor, TaskSpec

IN_FLIGHT = 100


class Ours:
    name = "Taskglass"

    @asynccontextmanager
    async def opened(self, location, job):
        self.queue = JobQueue(location)
        self.spec = self.queue.register(TaskSpec.restartable(job, name="job"))
        await self.queue.jobs()
        yield self
        self.queue.close()

    async def enqueue(self, number):
        await self.queue.enqueue(self.spec, number)

    async def fill(self, count):
        await self.queue.enqueue_many(self.spec, range(count))

    def working(self):
        return Supervisor(queue=self.queue)


class PgQueuer:
    def __init__(self, batch_size=None):
        self.name = "PgQueuer" + (f", batch_size={batch_size}" if batch_size else "")
        self._options = {"batch_size": batch_size} if batch_size else {}

    @asynccontextmanager
    async def opened(self, location, job):
        self._location = location
        self._job = job
        connection = await asyncpg.connect(location)
        self._queries = pgqueuer.Queries(pgqueuer.AsyncpgDriver(connection))
        await self._queries.install()
        yield self
        await connection.close()

    async def enqueue(self, number):
        await self._queries.enqueue("job", str(number).encode())

    async def fill(self, count):
        payloads = [str(number).encode() for number in range(count)]
        await self._queries.enqueue(["job"] * count, payloads, [0] * count)

    @asynccontextmanager
    async def working(self):
        connection = await asyncpg.connect(self._location)
        manager = pgqueuer.QueueManager(pgqueuer.Queries(pgqueuer.AsyncpgDriver(connection)))

        @manager.entrypoint("job")
        async def run(job):
            await self._job(int(job.payload))

        worker = asyncio.create_task(manager.run(max_concurrent_tasks=IN_FLIGHT, **self._options))
        yield
        manager.shutdown.set()
        await worker
        await connection.close()


class Procrastinate:
    name = "procrastinate"

    @asynccontextmanager
    async def opened(self, location, job):
        self._app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=location))
        self._task = self._app.task(name="job")(job)
        async with self._app.open_async():
            await self._app.schema_manager.apply_schema_async()
            yield self

    async def enqueue(self, number):
        await self._task.defer_async(number=number)

    async def fill(self, count):
        await self._task.batch_defer_async(*({"number": number} for number in range(count)))

    @asynccontextmanager
    async def working(self):
        running = self._app.run_worker_async(concurrency=IN_FLIGHT, install_signal_handlers=False)
        worker = asyncio.create_task(running)
        yield
        worker.cancel()
        with suppress(asyncio.CancelledError):
            await worker
