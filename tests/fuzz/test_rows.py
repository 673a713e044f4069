"""Stored data: a damaged row harms no other, and a value comes back equal or is refused."""

import asyncio
import enum
import json
import sqlite3
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch
from uuid import UUID

import pydantic
from click.testing import CliRunner
from hypothesis import given, note
from hypothesis import strategies as st

from fuzz import examples, strict_json
from fuzz.damage import JSON, damage_row, damaged
from leaders.nightly import Service, at
from support.history import frozen_file, run_jobs
from support.queues import sql
from taskglass import ConfigError, JobQueue, JobState, Limit, Supervisor, TaskSpec, testing
from taskglass._queue.values import Codec
from taskglass.exporting import QueueView, summarize
from taskglass_cli import main
from taskglass_history import History, HistoryExporter
from taskglass_status import Sighting, service_view
from taskglass_status._summaries import is_summary

TESTS = Path(__file__).parent.parent
HOUR = 3_600


@contextmanager
def folder_and_no_crashed_thread():
    crashes = []
    before = set(threading.enumerate())
    with TemporaryDirectory() as folder, patch("threading.excepthook", crashes.append):
        yield Path(folder)
        for thread in set(threading.enumerate()) - before:
            if thread.name == "taskglass-consumer":
                thread.join()
    for crash in crashes:
        raise crash.exc_value


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    if "--json" in arguments:
        strict_json(json.loads(result.stdout))
    return result.stdout


async def bill(what: str, amount: Decimal = Decimal(0)) -> Decimal:
    return amount


@cache
def real_summary():
    async def fail():
        raise OSError("No answer.")

    async def of_a_process():
        async with Supervisor(log_failures=False) as sup:
            sup.add(fail)
            await asyncio.sleep(1)
            return json.dumps(summarize(sup))

    return testing.run(of_a_process())


@cache
def frozen_queue():
    """The bytes of a file with every kind of row. Its process is dead, beside a live one."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript((TESTS / "queue/format_1_sqlite.sql").read_text("utf-8"))
        live = "INSERT INTO taskglass_processes VALUES ('live', 'default', '[\"bill\"]', 9e9, ?, 0)"
        db.execute(live, [real_summary()])
        db.execute(
            "INSERT INTO taskglass_limits (queue, name, value, owner)"
            " VALUES ('default', 'partner', 'far', 'live')"
        )
        db.execute("UPDATE taskglass_schedules SET next_tick = 1893456000, due = 1893456000")
        db.commit()
        return db.serialize()


JOBS = st.integers(1, 14).map(lambda number: ("taskglass_jobs", f"number = {number}"))
OTHER_ROWS = [
    ("taskglass_schedules", "true"),
    ("taskglass_limits", "number = 1"),
    ("taskglass_limits", "number = 2"),
    ("taskglass_processes", "id = 'live'"),
    ("taskglass_counts", "true"),
]
# With other values in these, a row is not damaged: it is some other job, or one for later.
MEANINGFUL = {"queue", "name", "state", "turn", "due", "finished_at"}
# SQLite takes text that is not UTF-8, but no statement can then find the job by it.
LOOKED_UP = ("lane", "owner")


def list_in_every_way(queue, path):
    view = QueueView(queue)
    jobs = queue.jobs_blocking()
    assert len(jobs) == len(sql(path, "SELECT 1 FROM taskglass_jobs WHERE queue = 'default'"))
    assert queue.jobs_blocking(labels={"tenant": "acme"})
    queue.schedules_blocking()
    strict_json([view.job(job.id) for job in jobs])
    strict_json([view.jobs(state) for state in JobState])
    strict_json(view.schedules())
    for row in view.processes():
        if is_summary(row["summary"]):
            strict_json(service_view([Sighting(row["summary"], "other", row["age"])], now=0))
    for options in [], ["--json"], ["--by-error"]:
        command("queue", "list", path, *options)
    return jobs


async def work_beside_the_damage(queue, specs):
    await queue.schedule("sound", specs["export"], "sound tick", every=HOUR)
    ids = [
        await queue.enqueue(specs["bill"], "sound"),
        await queue.enqueue(specs["export"], "sound", slot="sound", delay=5),
        await queue.enqueue(specs["deliver"], "sound", labels={"tenant": "sound"}),
    ]
    await queue.enqueue(specs["deliver"], "elsewhere", labels={"tenant": "far"})
    await asyncio.sleep(2 * HOUR + 1)  # Until the breaker's probe is due.
    async with Supervisor(queue=queue, log_failures=False) as sup:
        await asyncio.sleep(10)
        assert sup.stats().queue.reachable, sup.health()
        assert [(await queue.get(each)).state for each in ids] == ["completed"] * 3
        assert not [each for each in sup.health().reasons if "internal error" in each]
        strict_json([each._asdict() for each in sup.stats().queue.names.values()])


@examples(10)
@given(JOBS | st.sampled_from(OTHER_ROWS), st.data())
def test_a_damaged_row_of_the_queue_harms_no_other(row, data):
    with folder_and_no_crashed_thread() as folder:
        path = str(folder / "jobs.db")
        Path(path).write_bytes(frozen_queue())
        changed = damage_row(data.draw, path, *row)
        partner = Limit("partner", rate=2, per=HOUR, trip_after=1, cool_off=2 * HOUR, by="tenant")
        with closing(JobQueue(path)) as queue:
            specs = {
                name: queue.register(TaskSpec.restartable(bill, name=name, limits=limits))
                for name, limits in {"bill": [], "export": [], "deliver": [partner]}.items()
            }
            for job in list_in_every_way(queue, path):
                if row[1] == f"number = {job.id.partition('-')[0]}":
                    CliRunner().invoke(
                        main, ["queue", "show", path, job.id], catch_exceptions=False
                    )
            testing.run(work_beside_the_damage(queue, specs))
            jobs = list_in_every_way(queue, path)
    assert [job.state for job in jobs if job.args == ("sound tick",)] == ["completed"]
    may_wait = changed.keys() & MEANINGFUL or any(map(changed.get, LOOKED_UP))
    for job in jobs:
        number = int(job.id.partition("-")[0])
        if number in (4, 5, 8, 9, 13):  # Those that are due, and that nothing holds.
            if row != ("taskglass_jobs", f"number = {number}"):
                assert job.state == "completed" or changed.keys() & {"slot", "turn"}
            elif not may_wait and job.state != "completed":
                assert job.state == "canceled" or (job.state == "failed" and job.error.message)


@examples(2)
@given(st.data())
def test_a_damaged_record_holds_up_no_other_singleton_and_health_says_why(data):
    record = json.loads((TESTS / "leaders/record_format_1.json").read_text())
    edits = {"max_retries": [0, 2], "expression": ["30 2 * * *", "0 3 * * *"], "tz": [0, 3_600]}
    record |= data.draw(st.sampled_from([{}, {"edits": edits, "rank": [False, 0, False]}]))
    text = damaged(data.draw, json.dumps(record))
    note(f"{text!r:.1000}")
    with folder_and_no_crashed_thread() as folder:
        app = Service(folder)
        app.folder.mkdir()
        (app.folder / "task-report-0744de510a9834b4.json").write_text(str(text))
        specs = [app.nightly(), app.nightly("5 0 * * *", name="other")]
        health, _ = testing.run(app.run_until(at(1, "00:06"), *specs))
    assert at(1, "00:05") in app.successes
    for reason in health.reasons:
        assert "report" in reason and "internal error" not in reason


HISTORY_ROWS = ["records", "open_attempts", "recordings"]


@examples(3)
@given(st.sampled_from([1, 2]), st.sampled_from(HISTORY_ROWS), st.data())
def test_a_damaged_row_of_the_history_hides_no_other(version, table, data):
    with folder_and_no_crashed_thread() as folder:
        path = frozen_file(folder / "history.db", version)
        count = len(History(path).query(limit=None))
        first = "true" if table == "open_attempts" else f"id = (SELECT min(id) FROM {table})"
        damage_row(data.draw, path, table, first)
        assert len(History(path).query(limit=None)) == count
        for options in ["--stacks"], ["--json"], ["--recordings"], ["--label=a=b", "--since=1h"]:
            command("history", path, *options)
        with Supervisor(subscribers=HistoryExporter(path, retention=None)) as sup:
            run_jobs(sup, 1)
        assert History(path).query(name="job", result="completed", since=timedelta(minutes=9))


class Color(enum.Enum):
    RED = 1
    GREEN = "green"


@dataclass
class Line:
    price: Decimal
    color: Color


class Order(pydantic.BaseModel):
    lines: list[Line]
    due: date | None


SIMPLE = [int, float, str, bytes, bool, Decimal, UUID, date, time, datetime, timedelta, Color]
ANNOTATIONS = st.recursive(
    st.sampled_from([*SIMPLE, Line, Order, set[int], dict[int, str]]),
    lambda inner: st.one_of(
        inner.map(lambda item: list[item]),
        inner.map(lambda item: dict[str, item]),
        st.builds(lambda first, second: tuple[first, second], inner, inner),
        st.builds(lambda first, second: first | second, inner, inner),
    ),
    max_leaves=3,
)


def codec_for(annotation):
    def job(value):
        pass

    job.__annotations__ = {"value": annotation, "return": annotation}
    return Codec("job", job)


@examples(30)
@given(ANNOTATIONS, st.data())
def test_a_value_comes_back_equal_or_is_refused_by_name(annotation, data):
    codec = codec_for(data.draw(st.sampled_from([annotation, annotation, Any])))
    value = data.draw(st.from_type(annotation) | ANNOTATIONS.flatmap(st.from_type) | JSON)
    try:
        text = codec.encode_args([value])
    except ConfigError as error:
        assert "The argument value of job" in str(error)
        return
    assert codec.decode_args(text) == (value,)
    assert value is None or codec.decode_value(codec.encode_value(value)) == value
    try:
        codec.decode_args(str(damaged(data.draw, text)))
    except ConfigError as error:
        assert "job" in str(error)
