"""A queue that a release has stored opens whole in every later one."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

from support.queues import is_postgres, new_database, sql
from taskglass import JobQueue, Limit, Supervisor, TaskSpec

START = datetime(2030, 1, 1, tzinfo=UTC).timestamp()  # Of virtual time, and so of the dumps.
HOUR = 3_600


@pytest.fixture
def frozen(location):
    """The location, with the dump of format 1 in it."""
    folder = Path(__file__).parent
    if is_postgres(location):
        with psycopg.connect(location) as connection:
            connection.execute((folder / "format_1_postgres.sql").read_text("utf-8"))
    else:
        with closing(sqlite3.connect(location)) as connection:
            connection.executescript((folder / "format_1_sqlite.sql").read_text("utf-8"))
    return location


def register_specs(queue):
    """Returns the list of their calls."""
    calls = []

    async def bill(what: str, amount: Decimal = Decimal(0)) -> Decimal:
        calls.append(what)
        return amount

    partner = Limit("partner", rate=2, per=HOUR, trip_after=1, cool_off=2 * HOUR, by="tenant")
    queue.register(TaskSpec.restartable(bill, name="bill"))
    queue.register(TaskSpec.restartable(bill, name="export"))
    queue.register(TaskSpec.restartable(bill, name="deliver", limits=[partner]))
    return calls


async def test_format_1_opens_whole(frozen, queue):
    register_specs(queue)
    jobs = {job.args[0]: job for job in await queue.jobs()}
    assert {what: (job.state, job.attempts) for what, job in jobs.items()} == {
        "paid": ("completed", 1),
        "refused": ("failed", 1),
        "withdrawn": ("canceled", 0),
        "retrying": ("waiting", 1),
        "running": ("running", 1),
        "second in slot": ("waiting", 0),
        "third in slot": ("waiting", 0),
        "delayed": ("waiting", 0),
        "ready": ("waiting", 0),
        "crashed": ("waiting", 1),
        "used the rate": ("completed", 1),
        "held by the rate": ("waiting", 0),
        "opened the breaker": ("waiting", 1),
        "tick": ("waiting", 0),
    }
    paid = jobs["paid"]
    assert (paid.args, paid.value) == (("paid", Decimal("9.90")), Decimal("9.90"))
    assert (paid.labels, paid.key, paid.priority) == ({"tenant": "müller"}, "order-1", 5)
    assert await queue.get(paid.id) == paid
    assert (jobs["refused"].error.type, jobs["refused"].error.message) == ("OSError", "421 später")
    assert jobs["crashed"].error.type == "ProcessDied"
    assert (jobs["running"].slot, jobs["running"].progress[:2]) == ("account-7", (3, 10))
    assert jobs["delayed"].due_at == START + 3 * HOUR
    assert jobs["tick"].scheduled_at == START + 120
    [schedule] = await queue.schedules()
    assert (schedule.key, schedule.name, schedule.args) == ("report-7", "export", ("tick",))
    assert (schedule.cron, schedule.tz) == ("1,2 9 * * *", "Asia/Tokyo")
    assert (schedule.next_tick, schedule.missed) == (START + 24 * HOUR + 60, 1)


async def test_the_unfinished_jobs_of_format_1_run_by_their_slots_and_limits(frozen, queue):
    calls = register_specs(queue)
    await asyncio.sleep(600)
    unfinished = [job for job in await queue.jobs() if job.finished_at is None]
    async with Supervisor(queue=queue):
        jobs = {job.args[0]: await queue.wait(job.id, 10 * HOUR) for job in unfinished}
        assert sorted(calls) == sorted(jobs)
        await asyncio.sleep(START + 24 * HOUR + 90 - jobs["delayed"].finished_at)
    assert [job.state for job in jobs.values()] == ["completed"] * 10
    in_slot = ["running", "second in slot", "third in slot"]
    assert [what for what in calls if what in in_slot] == in_slot
    hours = {what: round((job.started_at - START) / HOUR) for what, job in jobs.items()}
    assert (hours["held by the rate"], hours["opened the breaker"], hours["delayed"]) == (1, 2, 3)
    assert calls.count("tick") == 2


def tables_in(location):
    if not is_postgres(location):
        statements = sql(location, "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
        return sorted(" ".join(text.split()) for (text,) in statements)
    columns = (
        "SELECT table_name, column_name, data_type, is_nullable, column_default"
        " FROM information_schema.columns WHERE table_schema = 'public' ORDER BY 1, 2"
    )
    indexes = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1"
    return sql(location, columns) + sql(location, indexes)


def test_a_changed_schema_needs_a_new_format_version(frozen, cluster, tmp_path):
    new = new_database(cluster) if is_postgres(frozen) else str(tmp_path / "new.db")
    with closing(JobQueue(new)) as queue:
        assert queue.jobs_blocking() == []
    assert sql(new, "SELECT version FROM taskglass_format") == [(1,)]
    assert tables_in(new) == tables_in(frozen)
