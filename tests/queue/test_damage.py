"""What somebody else has written into a row harms no other row."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from support.bodies import ok
from support.queues import is_postgres, sql
from taskglass import JobQueue, Limit, Supervisor, TaskSpec
from taskglass.exporting import QueueView
from taskglass_cli import main


def test_a_sqlite_table_refuses_a_value_of_another_type(tmp_path):
    path = str(tmp_path / "jobs.db")
    with closing(JobQueue(path)) as queue:
        queue.enqueue_blocking(queue.register(TaskSpec.once(ok, name="job")))
    for change in "due = 'soon'", "attempts = 0.5", "args = x'00'":
        with pytest.raises(sqlite3.IntegrityError, match="cannot store"):
            sql(path, f"UPDATE taskglass_jobs SET {change}")


def test_jobs_are_listed_and_found_beside_a_damaged_one(queue, location):
    spec = queue.register(TaskSpec.once(ok, name="job"))
    damaged = queue.enqueue_blocking(spec)
    sound = queue.enqueue_blocking(spec, labels={"a": "é", "team": "x"})
    queue.enqueue_blocking(spec, labels={'my "team': "x", "team": "xy"})
    infinite = "'Infinity'" if is_postgres(location) else "9e999"
    progress = '{"done": NaN, "total": null, "fields": {}}'
    changes = f"labels = '{{', progress = '{progress}', due = {infinite}, enqueued_at = {infinite}"
    sql(location, f"UPDATE taskglass_jobs SET {changes} WHERE number = 1")
    assert [job.id for job in queue.jobs_blocking(labels={"team": "x", "a": "é"})] == [sound]
    assert [job.id for job in queue.jobs_blocking(labels={"team": "x"})] == [sound]
    assert damaged in json.dumps(QueueView(queue).jobs("waiting"), allow_nan=False)
    assert damaged in CliRunner().invoke(main, ["queue", "list", location]).stdout


def test_a_job_that_is_due_at_the_end_of_time_is_shown(queue, location):
    spec = queue.register(TaskSpec.once(ok, name="job"))
    job_id = queue.enqueue_blocking(spec, delay=datetime.max.replace(tzinfo=UTC))
    assert "@2.53402e+11" in CliRunner().invoke(main, ["queue", "show", location, job_id]).stdout


async def test_a_running_job_with_no_owner_goes_back_to_the_queue(queue, location):
    job_id = await queue.enqueue(queue.register(TaskSpec.restartable(ok, name="job")))
    sql(location, "UPDATE taskglass_jobs SET state = 'running'")
    async with Supervisor(queue=queue):
        assert (await queue.wait(job_id, timeout=60)).state == "completed"


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE taskglass_schedules SET every = 1e-15, due = 0, next_tick = 0",
        "UPDATE taskglass_limits SET record = replace(record, '[]', '[1e999]')",
        "INSERT INTO taskglass_processes VALUES ('other', 'default', '7', 9e9, NULL, NULL);"
        "UPDATE taskglass_limits SET owner = 'other' WHERE value = 'b'",
    ],
)
async def test_jobs_run_beside_a_damaged_schedule_limit_or_process(queue, location, damage):
    limit = Limit("api", rate=100, by="tenant")
    spec = queue.register(TaskSpec.once(ok, name="job", limits=[limit]))
    await queue.schedule("yearly", spec, cron="@yearly")
    async with Supervisor(queue=queue):
        for tenant in "ab":
            await queue.wait(await queue.enqueue(spec, labels={"tenant": tenant}))
    for statement in damage.split(";"):
        sql(location, statement)
    await queue.enqueue(spec, labels={"tenant": "b"})
    async with Supervisor(queue=queue):
        job = await queue.wait(await queue.enqueue(spec, labels={"tenant": "a"}), timeout=60)
    assert job.state == "completed"
