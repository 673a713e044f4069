"""Times the status server, the history's queries and the command, under each kind of load."""

import asyncio
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry

from benchmarks.clients import TOKEN, command, default_log_to_null, fetch, longest_stall, settled
from benchmarks.work import run
from taskglass import Limit, Supervisor, TaskSpec, current
from taskglass_history import History, HistoryExporter
from taskglass_prometheus import PrometheusExporter
from taskglass_status import StatusServer

SIZES = (10, 10_000, 100_000)
PROCESSES = 8


async def _forever():
    await asyncio.Event().wait()


async def _brief():
    await asyncio.sleep(0)


JOB = TaskSpec.once(_forever, name="job")


def running(sup, size):
    for _ in range(size):
        sup.add(JOB)


def many_names(sup, size):
    for number in range(size):
        sup.add(TaskSpec.periodic(_brief, every=3600, name=f"job{number or ''}"))


def many_label_values(sup, size):
    """Two tasks for each value, of which a limit holds one."""
    spec = TaskSpec.once(_forever, name="job", limits=Limit("api", concurrent=1, by="tenant"))
    for number in range(size):
        sup.add(spec, labels={"tenant": number // 2})


def full_slots(sup, size):
    for number in range(size):
        sup.submit(JOB, slot=number // 100)


def children(sup, size):
    async def parent():
        async with current().children(fail_fast=False) as group:
            for _ in range(size):
                group.add(JOB)

    sup.add(parent)


def delayed_on_a_busy_loop(sup, size):
    async def churn():
        while True:
            await sup.add(_brief)

    for _ in range(size):
        sup.add(JOB, delay=3600)
    sup.add(TaskSpec.worker(churn))


LOADS = (running, many_names, many_label_values, full_slots, children, delayed_on_a_busy_loop)
# In this order, since the last ends the tasks. `{id}` is that of the oldest task.
REQUESTS = (
    "GET /",
    "GET /healthz",
    "GET /readyz",
    "GET /metrics",
    "GET /status.json",
    "GET /status.json?search=job",
    "GET /status.json?label.tenant=3",
    "GET /tasks/{id}.json",
    "GET /tasks.json?task=job&limit=10",
    "POST /tasks/{id}/pause",
    "POST /tasks/{id}/resume",
    "POST /tasks/job/pause",
    "POST /tasks/job/resume",
    "POST /tasks/job/cancel?all=true",
)
COMMANDS = ("status", "stack job", "pause job", "cancel job --all")
QUERIES = {
    "the newest": {},
    "a name": {"name": "job7"},
    "a slot": {"slot": 7},
    "a common label": {"labels": {"team": "billing"}},
    "a rare label": {"labels": {"tenant": 7}},
    "a rare result": {"result": "failed"},
    "an absent kind": {"kind": "event"},
    "the last hour": {"since": timedelta(hours=1)},
}


class TimedMutex:
    """Stands in for the engine's, and keeps the longest hold off the loop, in processor time."""

    def __init__(self, mutex):
        self._mutex = mutex
        self._entered = []
        self._loop_thread = threading.get_ident()
        self.longest = 0.0

    def __enter__(self):
        self._mutex.acquire()
        self._entered.append(threading.get_ident() != self._loop_thread and time.thread_time())

    def __exit__(self, *exc_info):
        if entered := self._entered.pop():
            self.longest = max(self.longest, time.thread_time() - entered)
        self._mutex.release()


@asynccontextmanager
async def _service(load, size):
    server = StatusServer(port=0, control_token=TOKEN)
    metrics = PrometheusExporter(CollectorRegistry(), labels=["tenant"])
    async with Supervisor(subscribers=[server, metrics], grace=0) as sup:
        load(sup, size)
        await settled(sup)
        yield sup, server.url
        sup.request_shutdown()


def _timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


async def _with_stalls(sup, call):
    """The seconds that `call` takes on a thread, and the longest that the loop was held up."""
    took = asyncio.ensure_future(asyncio.to_thread(_timed, call))
    stall = await longest_stall(sup, took)
    return await took, stall


async def _time_requests(load, size, table):
    async with _service(load, size) as (sup, url):
        task_id = sup.tasks(limit=1)[0].id
        lock = sup._lock()
        lock.mutex = mutex = TimedMutex(lock.mutex)
        for request in REQUESTS:
            method, path = request.format(id=task_id).split()
            mutex.longest = 0.0
            took, stall = await _with_stalls(sup, partial(fetch, method, url + path))
            table[request].append(f"{took * 1e3:7,.0f}{mutex.longest * 1e3:7.1f}{stall * 1e3:6.0f}")
            await settled(sup)
        assert not sup.tasks(name="job")


async def _time_commands(size, processes, table):
    """The tasks are shared among supervisors of this process, each with its own port."""
    async with AsyncExitStack() as stack:
        services = [_service(running, size // processes) for _ in range(processes)]
        urls = [(await stack.enter_async_context(each))[1] for each in services]
        for words in COMMANDS:
            took = await asyncio.to_thread(_timed, partial(command, *words.split(), *urls))
            table[f"{words}, {processes} address(es)"].append(f"{took * 1e3:,.0f}")


async def _record(path, size):
    """Jobs of 1,000 names, each with a label value and a slot of its own. The oldest one fails."""

    async def job(number):
        if not number:
            raise ValueError("refused")

    specs = [TaskSpec.once(job, name=f"job{n}", labels={"team": "billing"}) for n in range(1_000)]
    history = HistoryExporter(path, capacity=4 * size + 100)
    async with Supervisor(subscribers=[history], log_failures=False, drain_timeout=600) as sup:
        handles = [
            sup.submit(specs[n % len(specs)], n, slot=n, labels={"tenant": n}) for n in range(size)
        ]
        await sup.join()
    assert history.rows.lost == 0
    return handles[0].id


def _time_history(size, loop_factory, table):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "history.db")
        task_id = run(_record(path, size), loop_factory)
        for label, filters in ({"an id": {"task_id": task_id}} | QUERIES).items():
            took = min(_timed(partial(History(path).query, **filters)) for _ in range(3))
            table[label].append(f"{took * 1e3:,.1f}")
        took = _timed(partial(command, "history", path))
        table["taskglass history"].append(f"{took * 1e3:,.0f}")


@contextmanager
def _table(title):
    """Gives the cells of each row, to which each size adds one. They are printed at the end."""
    rows = defaultdict(list)
    yield (rows)
    print(f"\n{title}")
    for label, cells in {"tasks": [f"{size:,}" for size in SIZES], **rows}.items():
        print(f"  {label:36}", *(f"{cell:>20}" for cell in cells), sep=" |", flush=True)


def status_loads(loop_factory):
    with default_log_to_null():
        for load in LOADS:
            name = load.__name__.replace("_", " ")
            with _table(f"{name}: ms for the answer, longest lock hold, longest stall") as table:
                for size in SIZES:
                    run(_time_requests(load, size, table), loop_factory)
        with _table("the command, with its start-up: ms") as table:
            for size in SIZES:
                for processes in (1, PROCESSES):
                    run(_time_commands(size, processes, table), loop_factory)
    with _table("the history's newest 100 rows that match, of two for each task: ms") as table:
        for size in SIZES:
            _time_history(size, loop_factory, table)
