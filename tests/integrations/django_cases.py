"""Run by test_integrations.py in a process of their own, since Django's set-up is global."""

import asyncio
import os
import threading
from functools import partial
from urllib.parse import urlsplit

import django
import psycopg
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.db import OperationalError, connections, transaction
from django.http import HttpResponse
from django.test import AsyncClient
from django.urls import path

from support import eventually, eventually_async
from taskglass import Backoff, Supervisor, TaskSpec

DSN = os.environ["DATABASE_URL"]
QUICK = Backoff.constant(0.001)


def database(max_age, **options):
    url = urlsplit(DSN)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "postgres",
        "USER": url.username,
        "PASSWORD": url.password,
        "HOST": url.hostname,
        "PORT": url.port,
        "CONN_MAX_AGE": max_age,
        "OPTIONS": {"application_name": "pooled" if options else "attempt", **options},
    }


def sync_middleware(get_response):
    return lambda request: get_response(request)


settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    MIDDLEWARE=[f"{__name__}.sync_middleware"],
    DATABASES={
        "default": database(None),
        "pooled": database(0, pool={"min_size": 1, "max_size": 1, "timeout": 20}),
    },
)
django.setup()
urlpatterns = []

real_time = pytest.mark.real_time


def query(sql="SELECT pg_backend_pid()", alias="default"):
    with connections[alias].cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def orm_threads():
    return [thread for thread in threading.enumerate() if thread.name == "orm-taskglass"]


def as_coroutine(fn):
    async def job():
        return await sync_to_async(fn)()

    return job


def in_a_loop_of_its_own(fn):
    return lambda: asyncio.run(as_coroutine(fn)())


def returning_an_awaitable(fn):
    return lambda: as_coroutine(fn)()


def plain(fn):
    return fn


every_kind = pytest.mark.parametrize(
    "kind", [plain, as_coroutine, in_a_loop_of_its_own, returning_an_awaitable]
)


class Server:
    def __init__(self, connection):
        self.execute = connection.execute

    def open(self, only="true"):
        ours = f"SELECT pid FROM pg_stat_activity WHERE application_name = 'attempt' AND {only}"
        return self.execute(ours).fetchall()


@pytest.fixture(autouse=True)
def server():
    with psycopg.connect(DSN, autocommit=True) as connection:
        yield (server := Server(connection))
        eventually(lambda: not server.open() and not orm_threads())


@every_kind
def test_no_connection_outlasts_its_attempt(kind, server):
    with Supervisor() as sup:
        handles = [sup.add(TaskSpec.once(kind(query), name="query")) for _ in range(3)]
        assert len({handle.wait().unwrap() for handle in handles}) == 3
        eventually(lambda: not server.open())


@pytest.mark.parametrize("alias", ["default", "pooled"])
def test_no_connection_outlasts_a_call_on_the_loops_own_threads(alias, server):
    async def job():
        ask = partial(query, alias=alias)
        await asyncio.gather(
            asyncio.to_thread(ask),
            sync_to_async(ask, thread_sensitive=False)(),
            asyncio.get_running_loop().run_in_executor(None, ask),
        )

    with Supervisor() as sup:
        sup.add(job).wait().unwrap()
        eventually(lambda: not server.open(), 10)
        assert sup.add(query, "SELECT 1", alias).wait().ok


@every_kind
def test_a_pool_of_one_serves_every_attempt(kind):
    spec = TaskSpec.once(kind(lambda: query(alias="pooled")), name="query")
    with Supervisor() as sup:
        handles = [sup.add(spec) for _ in range(4)]
        assert len({handle.wait().unwrap() for handle in handles}) == 1
        eventually(lambda: connections["pooled"].pool.get_stats()["pool_available"] == 1)


@every_kind
def test_the_attempt_after_a_dropped_connection_reconnects(kind, server):
    errors = []

    def poll():
        if not errors:
            server.execute("SELECT pg_terminate_backend(%s, 20000)", [query()])
        try:
            return query()
        except Exception as error:
            errors.append(type(error))
            raise

    with Supervisor(max_threads=1, log_failures=False) as sup:
        spec = TaskSpec.restartable(kind(poll), name="poll", max_retries=1, backoff=QUICK)
        assert sup.add(spec).wait().ok
    assert errors == [OperationalError]


@pytest.mark.parametrize("alias", ["default", "pooled"])
def test_a_transaction_that_is_left_open_does_not_reach_the_next_attempt(alias):
    def forget():
        transaction.atomic(alias).__enter__()
        query("SELECT 1; CREATE TABLE forgotten ()", alias)

    with Supervisor(max_threads=1) as sup:
        sup.add(forget).wait().unwrap()
        assert sup.add(query, "SELECT to_regclass('forgotten')", alias).wait().unwrap() is None


def test_an_error_that_queries_as_it_is_described_leaves_no_connection(server):
    class Talkative(Exception):
        def __str__(self):
            return str(query())

    def fail():
        raise Talkative

    with Supervisor(log_failures=False) as sup:
        sup.add(fail).wait()
        eventually(lambda: not server.open())


@real_time
@pytest.mark.parametrize("stop", ["timeout", "cancel"])
async def test_a_stop_during_a_query_blocks_nothing_and_leaks_nothing(stop, server):
    server.execute("SELECT pg_advisory_lock(1)")
    stuck = as_coroutine(lambda: query("SELECT pg_advisory_lock(1)"))
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(TaskSpec.once(stuck, timeout=0.2 if stop == "timeout" else None))
        await eventually_async(lambda: server.open("wait_event = 'advisory'"))
        if stop == "cancel":
            handle.cancel()
        await eventually_async(lambda: handle.info().state == "stopping")
        assert (await sup.add(as_coroutine(query))).ok
        assert handle.info().state == "stopping"
        server.execute("SELECT pg_advisory_unlock(1)")
        assert (await handle).kind == ("failed" if stop == "timeout" else "canceled")
        await eventually_async(lambda: not server.open())


@real_time
async def test_a_child_that_outlives_the_attempt_can_query(server):
    ended = asyncio.Event()

    async def child():
        await ended.wait()
        return await asyncio.gather(*(sync_to_async(query)() for _ in range(3)))

    async def job():
        await sync_to_async(query)()
        return asyncio.create_task(child())

    async with Supervisor() as sup:
        task = (await sup.add(job)).unwrap()
        ended.set()
        assert all(await task)


@real_time
async def test_a_job_from_an_async_view_queries_after_the_response():
    responded = asyncio.Event()
    handles = []

    async def job():
        await responded.wait()
        return await sync_to_async(query)()

    async def view(request):
        handles.append(sup.add(job))
        return HttpResponse()

    urlpatterns.append(path("", view))
    async with Supervisor() as sup:
        await AsyncClient().get("/")
        responded.set()
        assert (await handles[0]).unwrap()


def test_a_supervisor_that_started_under_async_to_sync_does_not_use_that_callers_thread():
    async def main():
        async with Supervisor() as sup:
            return (await sup.add(as_coroutine(threading.get_ident))).unwrap()

    assert async_to_sync(main)() != threading.get_ident()


async def test_a_coroutine_that_never_queries_starts_no_thread():
    async def job():
        await asyncio.sleep(1)
        return orm_threads()

    async with Supervisor() as sup:
        assert (await sup.add(job)).unwrap() == []


async def test_virtual_time_waits_for_a_query():
    slow = as_coroutine(lambda: query("SELECT pg_sleep(0.05)"))
    async with Supervisor() as sup:
        assert (await sup.add(TaskSpec.once(slow, timeout=1))).ok


def test_opting_out_leaves_connections_alone():
    with Supervisor(integrations=False, max_threads=1) as sup:
        assert sup.add(query).wait().unwrap() == sup.add(query).wait().unwrap()
        sup.add(connections.close_all).wait()
