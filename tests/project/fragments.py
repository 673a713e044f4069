"""Runs the snippets that are neither a file nor a whole program, and prints how many.

It is a program of its own because some of them configure logging or register metrics.
"""

import ast
import asyncio
import json
import logging
import threading
from contextlib import asynccontextmanager
from datetime import timedelta
from types import SimpleNamespace

import flask
import httpx
import structlog
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import taskglass
from support import ROOT
from support.docs import PAGES, blocks, file_name, is_program, on_any_port
from taskglass import Supervisor, current, testing
from taskglass_prometheus import PrometheusExporter
from taskglass_status import StatusServer

FUNCTIONS = """ask_model build_report handle nightly_report poll post_webhook rebuild_index
    refresh_cache resize send_receipt send_reminder sync_tenant""".split()  # noqa: SIM905
VALUES = ["document_id", "hook", "prompt", "revision", "user"]
PAGES_WITH_A_QUEUE = {"docs/choosing.md", "docs/queue.md"}

# For what a fragment defines: an expression that uses it, and is true if it worked.
USES = {
    "after_sign_up": "await after_sign_up(7) or (await queue.jobs())[0].args == (7,)",
    "sign_up": "stores_a_user_and_a_job(sign_up, queue)",
    "subscribe": "stores_a_schedule(subscribe, queue)",
    "alert": "(await sup.add(lambda: 1 / 0)).kind == 'failed'",
    "ask_model": "(await sup.add(ask_model, prompt)).error.retry_after == '600'",
    "charge_card": "(await sup.add(charge_card, 1)).ok",
    "consume": "await is_canceled_once_idle(sup.add(consume), queue)",
    "consume_orders": "(await sup.add(TaskSpec.once(consume_orders, needs=[db]))).ok",
    "export": "(await sup.add(export, rows)).ok",
    "FailureFile": "writes_a_failure(sup)",
    "failures_of_the_last_day": "failures_of_the_last_day('history.db') == []",
    "hold_connection": "await sup.ready() is None",
    "MyLeader": "next(MyLeader().campaign())",
    "place": "app.test_client().post('/orders/1').json['id']",
    "resize_album": "(await sup.add(resize_album, [1, 2])).value == [(1,), (2,)]",
}


async def echo(*args):
    return args


def ban(request):
    return httpx.Response(429, headers={"Retry-After": "600"})


def export(rows):
    current().progress(len(rows))


@asynccontextmanager
async def connection():
    class Connection:
        wait_closed = asyncio.Event().wait

    yield Connection


async def connect():
    return connection()


async def is_canceled_once_idle(handle, queue):
    queue.put_nowait("message")
    await asyncio.sleep(1)
    handle.cancel()
    return queue.empty() and (await handle).kind == "canceled"


async def writes_a_failure(sup):
    await sup.add(lambda: 1 / 0)
    await sup.shutdown()
    with open("failures.jsonl") as file:
        return [json.loads(line)["error"]["type"] for line in file] == ["ZeroDivisionError"]


class Table(DeclarativeBase):
    pass


class User(Table):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)


async def stores_a_user_and_a_job(sign_up, queue):
    engine = create_async_engine("sqlite+aiosqlite:///jobs.db")
    async with engine.begin() as connection:
        await connection.run_sync(Table.metadata.create_all)
    async with AsyncSession(engine) as session:
        await sign_up(session, User())
    await engine.dispose()
    return [job.args for job in await queue.jobs(name="welcome")] == [(1,)]


async def stores_a_schedule(subscribe, queue):
    await subscribe(SimpleNamespace(id=7, zone="Europe/Berlin"))
    return [schedule.key for schedule in await queue.schedules()] == ["report-7"]


def stored_jobs(page):
    """What the fragments about stored jobs take for granted besides."""
    queue = taskglass.JobQueue("jobs.db", name=page)
    specs = {name: taskglass.TaskSpec.once(echo, name=name) for name in ("welcome", "report")}
    checks = {each.__name__: each for each in (stores_a_user_and_a_job, stores_a_schedule)}
    return {
        "queue": queue,
        **{name: queue.register(spec) for name, spec in specs.items()},
        **checks,
    }


def surroundings(sup):
    """The names that fragments take for granted."""
    imported = asyncio, logging, structlog, timedelta, PrometheusExporter, StatusServer
    return {
        **{name: getattr(taskglass, name) for name in taskglass.__all__},
        **{each.__name__: each for each in (*imported, connect, export, is_canceled_once_idle)},
        **dict.fromkeys(FUNCTIONS, echo),
        **dict.fromkeys(VALUES, 42),
        "app": flask.Flask("shop"),
        "client": httpx.AsyncClient(base_url="http://model", transport=httpx.MockTransport(ban)),
        "lock": threading.Lock(),
        "queue": asyncio.Queue(),
        "rows": [1, 2],
        "sup": sup,
        "testing": testing,
        "write": print,
        "writes_a_failure": writes_a_failure,
    }


async def run(page, source):
    tree = ast.parse(on_any_port(source), page)
    async with Supervisor() as given:
        names = surroundings(given) | (stored_jobs(page) if page in PAGES_WITH_A_QUEUE else {})
        exec(compile(tree, page, "exec"), names)
        built = [each for each in names.values() if isinstance(each, Supervisor)]
        for sup in set(built) - {given}:
            await sup.start()
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                use = compile(USES[node.name], page, "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                result = eval(use, names)
                assert await result if asyncio.iscoroutine(result) else result, (page, node.name)
        for sup in built:
            await sup.shutdown()


def fragments():
    examples = "".join(path.read_text() for path in ROOT.glob("examples/*.py"))
    for page in set(PAGES) - {"docs/tutorial.md"}:
        for source in blocks(page):
            is_quoted = all(part in examples for part in source.split("\n\n\n"))
            if not (file_name(source) or is_program(source) or is_quoted):
                yield page, source


if __name__ == "__main__":
    found = sorted(fragments(), key=lambda fragment: fragment[0])
    for page, source in found:
        testing.run(run(page, source))
    print(len(found), "fragments ran")
