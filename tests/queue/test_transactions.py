"""`connection=`, with each kind of connection, and PostgreSQL's roles and poolers."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing

import aiosqlite
import asyncpg
import psycopg
import psycopg.rows
import pytest
import sqlalchemy
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from support.bodies import ok
from support.postgres import PASSWORD, pooler
from support.queues import is_postgres, new_database, sql
from taskglass import ConfigError, JobQueue, QueueError, Supervisor, TaskSpec

pytestmark = pytest.mark.real_time


def url_of(location, driver):
    if is_postgres(location):
        return location.replace("postgresql:", f"postgresql+{driver}:")
    return f"sqlite{'+aiosqlite' * (driver == 'asyncpg')}:///{location}"


@asynccontextmanager
async def plain_driver(location):
    if is_postgres(location):
        connection = psycopg.connect(location, row_factory=psycopg.rows.dict_row)
    else:
        connection = sqlite3.connect(location)
        connection.row_factory = lambda cursor, row: {"row": row}
    with closing(connection):
        yield connection, connection


@asynccontextmanager
async def async_driver(location):
    connect = psycopg.AsyncConnection.connect if is_postgres(location) else aiosqlite.connect
    connection = await connect(location)
    yield connection, connection
    await connection.close()


@asynccontextmanager
async def asyncpg_pool(location):
    async with asyncpg.create_pool(location, min_size=1) as pool, pool.acquire() as connection:
        await (transaction := connection.transaction()).start()
        yield connection, transaction


@asynccontextmanager
async def sqlalchemy_session(location):
    engine = sqlalchemy.create_engine(url_of(location, "psycopg"))
    with orm.Session(engine) as session:
        yield session, session
    engine.dispose()


@asynccontextmanager
async def sqlalchemy_connection(location):
    engine = sqlalchemy.create_engine(url_of(location, "psycopg"))
    with engine.connect() as connection:
        yield connection, connection
    engine.dispose()


@asynccontextmanager
async def sqlalchemy_async_session(location):
    engine = create_async_engine(url_of(location, "asyncpg"))
    async with AsyncSession(engine) as session:
        yield session, session
    await engine.dispose()


@asynccontextmanager
async def sqlalchemy_async_connection(location):
    engine = create_async_engine(url_of(location, "asyncpg"))
    async with engine.connect() as connection:
        yield connection, connection
    await engine.dispose()


async def end(transaction, how):
    if asyncio.iscoroutine(result := getattr(transaction, how)()):
        await result


def for_each_kind(test):
    both = plain_driver, async_driver, sqlalchemy_session, sqlalchemy_connection
    both += sqlalchemy_async_session, sqlalchemy_async_connection
    cases = [(database, kind) for kind in both for database in ("sqlite", "postgres")]
    cases.append(("postgres", asyncpg_pool))
    return pytest.mark.parametrize(("location", "opened"), cases, indirect=["location"])(test)


@for_each_kind
async def test_a_job_exists_only_if_its_transaction_commits(queue, location, opened):
    ran = []
    spec = queue.register(TaskSpec.once(lambda what: ran.append(what), name="note"))
    async with opened(location) as (connection, transaction):  # The queue's very first use.
        await queue.enqueue_many(spec, ["rolled back"] * 2, connection=connection, slot="s")
        await end(transaction, "rollback")
    async with Supervisor(queue=queue):
        await queue.wait(await queue.enqueue(spec, "first"), 30)
        async with opened(location) as (connection, transaction):
            job_id = await queue.enqueue(spec, "100% :x", connection=connection, key="k", slot="s")
            assert await queue.enqueue(spec, "twin", connection=connection, key="k") == job_id
            assert (await queue.get(job_id, connection=connection)).args == ("100% :x",)
            assert await queue.get(job_id) is None
            if is_postgres(location):  # SQLite has one writer.
                await queue.wait(await queue.enqueue(spec, "meanwhile", slot="s"), 30)
            assert "100% :x" not in ran
            await end(transaction, "commit")
        await queue.wait(job_id, 30)
    assert ran == ["first", *["meanwhile"] * is_postgres(location), "100% :x"]


async def test_on_sqlite_a_sender_waits_for_an_open_transaction_and_then_names_the_fix(tmp_path):
    path = str(tmp_path / "jobs.db")
    queue = JobQueue(path)
    spec = queue.register(TaskSpec.once(ok, name="ok"))
    assert await queue.jobs() == []  # Makes the file.
    async with plain_driver(path) as (connection, _):
        first = queue.enqueue_blocking(spec, connection=connection)
        with pytest.raises(QueueError, match=r"locked for 5 s.*pass it as connection="):
            await queue.enqueue(spec)
        second = asyncio.create_task(queue.enqueue(spec))
        assert await queue.jobs() == []  # A reader does not wait.
        assert not second.done()
        connection.commit()
    assert [await second, first] == [job.id for job in await queue.jobs()]


async def test_the_blocking_twin_takes_a_blocking_connection_only(queue, location):
    spec = queue.register(TaskSpec.once(ok, name="ok"))
    async with plain_driver(location) as (connection, _):
        job_id = queue.enqueue_blocking(spec, connection=connection)
        connection.commit()
    assert queue.get_blocking(job_id).state == "waiting"
    async with async_driver(location) as (connection, _):
        with pytest.raises(ConfigError, match="This connection is async"):
            queue.enqueue_blocking(spec, connection=connection)
    with pytest.raises(ConfigError, match="cannot be a Engine"):
        queue.enqueue_blocking(spec, connection=sqlalchemy.create_engine("sqlite://"))


@pytest.mark.parametrize("has_tables", [False, True])
async def test_a_connection_to_another_database_is_refused(queue, cluster, tmp_path, has_tables):
    spec = queue.register(TaskSpec.once(ok, name="ok"))
    for other in str(tmp_path / "other.db"), new_database(cluster):
        if has_tables:
            JobQueue(other).jobs_blocking()
        async with plain_driver(other) as (connection, _):
            with pytest.raises(ConfigError, match="leads to another database") as raised:
                await queue.enqueue(spec, connection=connection)
            connection.commit()
        assert PASSWORD not in str(raised.value)
        assert not has_tables or JobQueue(other).jobs_blocking() == []


async def test_a_job_that_commits_late_waits_for_the_one_that_has_its_slot(cluster):
    async def step(name):
        log.append(f"{name} began")
        if name == "second":
            await may_end.wait()
        log.append(f"{name} ended")

    log = []
    may_end = asyncio.Event()
    location = new_database(cluster)
    queue = JobQueue(location)
    spec = queue.register(TaskSpec.once(step, name="step"))
    async with Supervisor(queue=queue), plain_driver(location) as (connection, _):
        await queue.enqueue(spec, "late", slot="s", connection=connection)
        await queue.enqueue(spec, "second", slot="s")
        third = await queue.enqueue(spec, "third", slot="s")
        await queue.wait(await queue.enqueue(spec, "a", slot="other"), 30)
        connection.commit()
        await queue.wait(await queue.enqueue(spec, "b", slot="other"), 30)
        may_end.set()
        await queue.wait(third, 30)
    in_slot = [line for line in log if line[1] != " "]
    assert in_slot == [
        f"{n} {what}" for n in ("second", "late", "third") for what in ("began", "ended")
    ]


async def use_every_part(location):
    queue = JobQueue(location)
    spec = queue.register(TaskSpec.once(ok, name="ok"))
    async with Supervisor(queue=queue) as sup, Supervisor(queue=queue):
        ids = await queue.enqueue_many(spec, range(20), slot="s")
        ids += await asyncio.gather(*(queue.enqueue(spec, n, delay=0.01) for n in range(20)))
        async with plain_driver(location) as (connection, _):
            ids.append(await queue.enqueue(spec, connection=connection))
            connection.commit()
        await queue.schedule("k", spec, every=3_600)
        assert {(await queue.wait(job_id, 30)).state for job_id in ids} == {"completed"}
        assert sup.health().status == "ok"
    queue.close()


@pytest.mark.service
async def test_it_works_behind_a_pooler_in_transaction_mode(cluster):
    with pooler(cluster, pool_mode="transaction", default_pool_size=2) as dsn:
        await use_every_part(dsn)


async def test_a_role_that_may_not_create_tables_is_told_the_fix_and_then_works(cluster):
    as_owner = new_database(cluster)
    cluster.query(f"CREATE ROLE limited LOGIN PASSWORD '{PASSWORD}'")
    as_limited = as_owner.replace("//app:", "//limited:")
    with pytest.raises(ConfigError, match="taskglass queue schema"):
        JobQueue(as_limited).jobs_blocking()
    sql(as_owner, JobQueue(as_owner).schema())
    with pytest.raises(ConfigError, match="grant this role SELECT, INSERT, UPDATE and DELETE"):
        JobQueue(as_limited).jobs_blocking()
    sql(as_owner, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO limited")
    await use_every_part(as_limited)
