"""Arguments and values come back equal, or are refused."""

from __future__ import annotations

import enum
import math
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

import pydantic
import pytest

from support.bodies import ok, recorded
from support.queues import sql
from taskglass import ConfigError, JobQueue, Supervisor, TaskSpec

if TYPE_CHECKING:
    pass


class Color(enum.Enum):
    RED = 1


@dataclass
class Line:
    price: Decimal
    color: Color


class Order(pydantic.BaseModel):
    order_id: uuid.UUID = pydantic.Field(alias="orderId")
    lines: list[Line]


class Point(NamedTuple):
    x: float
    y: float


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


def echo_of(annotation):
    async def echo(value):
        return value

    if annotation is not None:
        echo.__annotations__ = {"value": annotation, "return": annotation}
    return echo


FITS = [
    (
        None,
        {"text": "a\0b'\"\\u0000%s :now {now} é😀", "list": [1, 2.5, None, True], "big": 10**30},
    ),
    ("uuid.UUID", uuid.uuid4()),
    ("datetime", datetime(2030, 3, 31, 1, 2, 3, 4, ZoneInfo("Europe/Berlin"))),
    ("datetime | None", datetime(2030, 1, 1)),
    ("tuple[date, timedelta]", (date(2030, 1, 1), timedelta(days=400, microseconds=1))),
    ("Order", Order(orderId=uuid.uuid4(), lines=[Line(Decimal("0.10"), Color.RED)])),
    ("Line | Point", Point(1, math.inf)),
    ("dict[int, set[Color]]", {1: {Color.RED}}),
    ("bytes", bytes(range(256))),
    ("Path", Path("a/b")),
    ("Session | int", 7),
]


async def test_annotated_values_reach_the_function_and_come_back(queue):
    async with Supervisor(queue=queue):
        for number, (annotation, value) in enumerate(FITS):
            spec = queue.register(TaskSpec.once(echo_of(annotation), name=str(number)))
            job = await queue.wait(await queue.enqueue(spec, value))
            assert (job.args, job.value, type(job.value)) == ((value,), value, type(value))


@pytest.fixture
def local_queue(tmp_path):
    return JobQueue(tmp_path / "jobs.db")


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (None, uuid.uuid4()),
        (None, (1, 2)),
        (None, {1: "hunter2"}),
        (None, datetime.now(UTC)),
        (None, object()),
        (None, math.nan),
        (None, "hunter2\ud800"),
        ("int", "5"),
        ("Login", Login(password="hunter2")),
        ("Session", object()),
    ],
)
def test_what_would_not_come_back_equal_is_refused(local_queue, annotation, value):
    spec = local_queue.register(TaskSpec.once(echo_of(annotation), name="echo"))
    with pytest.raises(ConfigError, match=r"argument value of echo, a \w+, cannot be") as raised:
        local_queue.enqueue_blocking(spec, value)
    assert "annotation" in str(raised.value) and "hunter2" not in str(raised.value)
    assert raised.value.__cause__ is None and local_queue.jobs_blocking() == []


def test_an_iterator_is_refused_with_its_items_still_in_it(local_queue):
    spec = local_queue.register(TaskSpec.once(ok, name="ok"))
    endless = iter(int, 1)
    items = (number for number in range(3))
    for value in items, endless, {"nested": [endless]}:
        with pytest.raises(ConfigError, match="cannot be stored"):
            local_queue.enqueue_blocking(spec, value)
    assert list(items) == [0, 1, 2]


def test_too_much_or_the_wrong_number_is_refused(local_queue):
    spec = local_queue.register(TaskSpec.once(ok, name="ok"))
    with pytest.raises(ConfigError, match="the limit is 1,048,576"):
        local_queue.enqueue_blocking(spec, "x" * 2**20)
    with pytest.raises(ConfigError, match="cannot be called with 2 argument"):
        local_queue.enqueue_blocking(spec, 1, 2)
    with pytest.raises(ConfigError, match="at most 100,000 jobs"):
        local_queue.enqueue_many_blocking(spec, iter(int, 1))


class Mailer:
    def send(self, sender: str, *users: uuid.UUID):
        return [user.hex for user in users]

    async def __call__(self, user: uuid.UUID):
        return [user.hex]


def decorated(fn):
    @wraps(fn)
    def wrapper(*args):
        return fn(*args)

    return wrapper


@pytest.mark.parametrize(
    "fn", [partial(Mailer().send, "me"), Mailer(), partial(decorated(Mailer().send), "me")]
)
async def test_the_annotations_of_any_callable_are_found(local_queue, fn):
    user = uuid.uuid4()
    spec = local_queue.register(TaskSpec.once(fn, name="mail"))
    async with Supervisor(queue=local_queue):
        assert (await local_queue.wait(await local_queue.enqueue(spec, user))).value == [user.hex]


async def test_a_value_that_cannot_be_stored_neither_fails_nor_repeats_the_job(queue):
    spec = queue.register(TaskSpec.restartable(object, name="make"))
    async with Supervisor(queue=queue):
        job = await queue.wait(await queue.enqueue(spec))
    assert (job.state, job.attempts, job.value) == ("completed", 1, None)
    assert "The object that make returned was not stored" in job.error.message


async def test_a_row_that_no_longer_fits_fails_alone_and_says_why(queue, location):
    before = JobQueue(location)
    old = before.register(TaskSpec.restartable(lambda *args: None, name="job"))
    rows = [({"hunter2": "hunter2"},), (1, 2), (0,), (5,), (6,)]
    wrong_type, too_many, damaged, odd_columns, good = await before.enqueue_many(old, rows)
    sql(location, "UPDATE taskglass_jobs SET args = '[hunter2' WHERE args = '[0]'")
    sql(location, "UPDATE taskglass_jobs SET labels = '[', context = '7' WHERE args = '[5]'")
    queue.register(TaskSpec.restartable(echo_of("int"), name="job"))
    async with recorded(queue=queue, log_failures=False) as (_, events):
        assert [(await queue.wait(each)).value for each in (odd_columns, good)] == [5, 6]
        jobs = [await queue.wait(each) for each in (wrong_type, too_many, damaged)]
    assert {(job.state, job.attempts) for job in jobs} == {("failed", 0)}
    assert "no longer fit its function: value has the fault int_type" in jobs[0].error.message
    assert "cannot be called with 2 argument" in jobs[1].error.message
    assert "are not a JSON list" in jobs[2].error.message
    assert len(events.find("task_finished", outcome="failed")) == 3
    assert "hunter2" not in repr([events.events, jobs, [job.error for job in jobs]])
