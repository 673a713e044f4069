"""Times each operation through the library, HTTP and the command, on a small and a large input."""

import asyncio
import os
import time
from collections import defaultdict
from contextlib import asynccontextmanager, closing
from functools import partial

from benchmarks.clients import TOKEN, command, default_log_to_null, fetch, longest_stall, settled
from benchmarks.queues import databases
from benchmarks.work import run
from support.queues import sql
from taskglass import JobQueue, Limit, Supervisor, TaskSpec
from taskglass.exporting import summarize
from taskglass_status import StatusServer

SIZES = (100, 100_000)
TENANTS = 10
TOKENS = Limit("tokens", rate=10**9)


async def _forever():
    await asyncio.Event().wait()


async def _send(number: int, address: str = ""):
    await asyncio.sleep(0)
    return number


async def _charge(number: int, address: str):
    raise ValueError(f"The card of order {number} was declined.")


SEND = TaskSpec.restartable(_send, name="send", limits=TOKENS)
CHARGE = TaskSpec.once(_charge, name="charge")


class Table:
    """Has a row for each operation and interface, to which each size adds a cell."""

    def __init__(self, title, processor_time):
        self._title = title
        self._processor_time = processor_time
        self._rows = defaultdict(list)

    def _spent(self):
        times = os.times()
        return self._processor_time() + times.children_user + times.children_system

    async def add(self, sup, operation, interface, work):
        """Time the coroutine `work`, beside the event loop of `sup`."""

        async def timed():
            began = time.perf_counter()
            await work
            return time.perf_counter() - began

        spent_before = self._spent()
        timing = asyncio.ensure_future(timed())
        stall = await longest_stall(sup, timing)
        took = await timing
        spent = self._spent() - spent_before
        cell = f"{took * 1e3:9,.1f}{spent * 1e3:7,.0f}{stall * 1e3:6,.0f}"
        self._rows[operation, interface].append(cell)

    def print(self):
        print(f"\n{self._title:50}", *(f"{size:22,}" for size in SIZES), sep=" |")
        for (operation, interface), cells in self._rows.items():
            print(f"  {operation:39} {interface:8}", *cells, sep=" |", flush=True)


class Service:
    """A running supervisor, and the three ways to ask it. Each is timed into the table."""

    def __init__(self, sup, url, table):
        self.sup = sup
        self.url = url
        self._table = table

    async def time(self, operation, interface, work):
        await self._table.add(self.sup, operation, interface, work)

    async def library(self, operation, work):
        await self.time(operation, "library", work)

    async def http(self, operation, request):
        method, path = request.split()
        await self.time(operation, "HTTP", asyncio.to_thread(fetch, method, self.url + path))

    async def command(self, operation, *arguments):
        await self.time(operation, "command", asyncio.to_thread(command, *arguments))


@asynccontextmanager
async def _service(table, **settings):
    server = StatusServer(port=0, control_token=TOKEN)
    async with Supervisor(subscribers=[server], **settings) as sup:
        yield Service(sup, server.url, table)
        sup.request_shutdown(skip_grace=True)


# Tasks in memory


async def _time_status(table, size):
    async with _service(table) as service:
        specs = [TaskSpec.once(_forever, name=f"job{number}") for number in range(size // 100)]
        for number in range(size):
            service.sup.add(specs[number % len(specs)], labels={"tenant": number})
        await settled(service.sup)
        await service.command("start-up", "--version")
        await service.library("status", asyncio.to_thread(summarize, service.sup))
        await service.http("status", "GET /service.json")
        await service.command("status", "status", service.url)


async def _time_batches(table, size):
    async def map_all(spec, ordered):
        outcomes = [each async for each in service.sup.map(spec, range(size), ordered=ordered)]
        assert len(outcomes) == size

    async def add_all(cost):
        for number in range(size):
            service.sup.add(SEND, number, cost=cost)
            if number % 100 == 0:
                await asyncio.sleep(0)
        await service.sup.join()

    async with _service(table) as service:
        await service.library("map", map_all(TaskSpec.once(_send), ordered=False))
        await service.library("map, in order, under a rate", map_all(SEND, ordered=True))
        await service.library("add under a rate", add_all(cost=None))
        await service.library("add under a rate, with cost=", add_all(cost={TOKENS: 1_200}))


def _cancel_by_handles(service):
    for handle in service.sup.tasks(name="job"):
        handle.cancel()


CANCELS = {
    "library": _cancel_by_handles,
    "HTTP": lambda service: fetch("POST", f"{service.url}/tasks/job/cancel?all=true"),
    "command": lambda service: command("cancel", "job", "--all", service.url),
}


async def _time_cancel(table, size, *, state, interface):
    async def cancel_all():
        await asyncio.to_thread(CANCELS[interface], service)
        await service.sup.join()

    async with _service(table) as service:
        spec = TaskSpec.once(_forever, name="job")
        for _ in range(size):
            service.sup.add(spec, delay=None if state == "running" else 3600)
        await settled(service.sup)
        assert service.sup.stats().states[state] == size
        await service.time(f"cancel all {state} tasks", interface, cancel_all())


# Stored jobs


async def _time_stored(table, size, location):
    with closing(JobQueue(location)) as queue:
        queue.register(SEND)
        queue.register(CHARGE)
        await _store_failures(queue, location, size)
        async with _service(table, queue=queue, consumes=()) as service:
            job_ids = await _time_enqueue(service, queue, size)
            await _time_reads(service, queue, location, job_ids[0])
            await _time_changes_by_id(service, queue, location, job_ids[:3])
            await _time_changes_by_filter(service, queue, location, size)
            await _time_schedules(service, queue, size // 100)


def _rows(count):
    return [(number, f"customer-{number}@example.com") for number in range(count)]


async def _store_failures(queue, location, size):
    """One job really fails, and the others get its error. Only that one has the label `rare`."""
    async with Supervisor(queue=queue, log_failures=False):
        await queue.wait(await queue.enqueue(CHARGE, 0, "", labels={"tenant": "rare"}))
    for tenant in range(TENANTS):
        await queue.enqueue_many(CHARGE, _rows(size // TENANTS), labels={"tenant": tenant})
    sql(
        location,
        """
        UPDATE taskglass_jobs SET
            state = 'failed', attempts = 1, finished_at = enqueued_at,
            error = (SELECT error FROM taskglass_jobs WHERE state = 'failed')
        WHERE state = 'ready'""",
    )


async def _time_enqueue(service, queue, size):
    job_ids = []

    async def enqueue(rows):
        job_ids.extend(await queue.enqueue_many(SEND, rows, cost={TOKENS: 1_200}))

    await service.library("enqueue_many, with cost=", enqueue(_rows(size)))
    assert len(job_ids) == size
    return job_ids


async def _time_reads(service, queue, location, job_id):
    async def listed(**filters):
        assert await queue.jobs(**filters)

    await service.library("get", queue.get(job_id))
    await service.http("get", f"GET /jobs/{job_id}.json")
    await service.command("get", "queue", "show", location, job_id)
    for state in "waiting", "failed":
        operation = f"list the {state}"
        await service.library(operation, listed(state=state))
        await service.http(operation, f"GET /jobs.json?state={state}")
        await service.command(operation, "queue", "list", location, "--state", state)
    operation = "list by a rare label"
    await service.library(operation, listed(labels={"tenant": "rare"}))
    await service.http(operation, "GET /jobs.json?state=failed&label.tenant=rare")
    await service.command(operation, "queue", "list", location, "--label", "tenant=rare")
    await service.command("group the failed by error", "queue", "list", location, "--by-error")
    await service.http("status", "GET /service.json")
    await service.command("status", "status", service.url)


async def _time_changes_by_id(service, queue, location, job_ids):
    first, second, third = job_ids
    for action, state in ("cancel", "canceled"), ("retry", "waiting"):
        operation = f"{action} one"
        await service.library(operation, getattr(queue, action)(first))
        await service.http(operation, f"POST /jobs/{second}/{action}")
        await service.command(operation, "queue", action, location, third)
        assert {(await queue.get(job_id)).state for job_id in job_ids} == {state}


async def _time_changes_by_filter(service, queue, location, size):
    """Each interface cancels all the waiting jobs, and retries them for the next."""
    ways = {
        "library": lambda action, state: getattr(queue, f"{action}_blocking")(state=state),
        "HTTP": lambda action, state: fetch("POST", f"{service.url}/jobs/{action}?state={state}"),
        "command": lambda action, state: command("queue", action, location, "--state", state),
    }
    for interface, change in ways.items():
        for action, state in ("cancel", "waiting"), ("retry", "canceled"):
            work = asyncio.to_thread(change, action, state)
            await service.time(f"{action} all the {state}", interface, work)
            counted = sql(location, "SELECT count(*) FROM taskglass_jobs WHERE state = 'canceled'")
            assert counted == [(size if action == "cancel" else 0,)]


async def _time_schedules(service, queue, count):
    async def schedule_all():
        for number in range(count):
            assert await queue.schedule(number, SEND, number, cron="0 3 1 1 *", tz="Europe/Paris")

    await service.library("schedule, one for each 100 jobs", schedule_all())
    await service.library("list the schedules", queue.schedules())
    await service.http("list the schedules", "GET /schedules.json")


def _time_in_memory(loop_factory):
    table = Table("Tasks in memory", time.process_time)
    cancels = [
        partial(_time_cancel, state=state, interface=interface)
        for state in ("running", "scheduled")
        for interface in CANCELS
    ]
    for size in SIZES:
        for measure in _time_status, _time_batches, *cancels:
            run(measure(table, size), loop_factory)
    table.print()


def interfaces(loop_factory):
    print("Each cell, in ms: the time taken, the processor time, and the loop's longest stall.")
    with default_log_to_null(), databases() as dbs:
        _time_in_memory(loop_factory)
        for kind, clock in ("SQLite", time.process_time), ("PostgreSQL", dbs.processor_time):
            table = Table(f"Stored jobs on {kind}, beside as many failed", clock)
            for size in SIZES:
                run(_time_stored(table, size, dbs.new(kind)), loop_factory)
            table.print()
