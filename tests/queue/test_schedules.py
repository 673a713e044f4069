"""Stored schedules, in virtual time."""

import asyncio
import re
from datetime import UTC, datetime, timedelta, timezone

import pytest

from support.bodies import recorded
from support.queues import sql
from taskglass import ConfigError, JobQueue, Supervisor, TaskSpec, current

HOUR = 3_600
START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def ticks():
    """Each run's argument, and the hour that it was for."""
    return []


@pytest.fixture
def report(queue, ticks):
    async def run(customer: str, takes: float = 0):
        ticks.append((customer, round((current().scheduled_at - START) / timedelta(hours=1), 2)))
        await asyncio.sleep(takes)

    return queue.register(TaskSpec.restartable(run, name="report", slow_after=10 * HOUR))


async def test_each_tick_is_one_job_however_many_supervisors_run(queue, report, ticks):
    assert await queue.schedule("tokyo", report, "t", cron="0 12 * * *", tz="Asia/Tokyo")
    assert await queue.schedule(7, report, "e", every=20 * HOUR, labels={"tenant": "e"})
    async with Supervisor(queue=queue), Supervisor(queue=queue):
        await asyncio.sleep(28 * HOUR)
    assert ticks == [("e", 0), ("t", 3), ("e", 20), ("t", 27)]
    every, cron = await queue.schedules()
    assert (every.key, every.every, every.labels) == ("7", 20 * HOUR, {"tenant": "e"})
    assert (cron.cron, cron.tz, cron.args, cron.missed) == ("0 12 * * *", "Asia/Tokyo", ("t",), 0)
    assert cron.next_tick == START.timestamp() + 51 * HOUR
    [job, _] = await queue.jobs(labels={"tenant": "e"})
    assert job.scheduled_at == pytest.approx(START.timestamp() + 20 * HOUR, abs=3)


async def test_after_a_gap_the_latest_tick_runs_and_the_others_are_counted(queue, report, ticks):
    await queue.schedule("k", report, "a", cron="@hourly")
    await asyncio.sleep(5.5 * HOUR)
    async with recorded(queue=queue) as (_, events):
        await asyncio.sleep(HOUR)
    assert ticks == [("a", 5), ("a", 6)]
    assert [(event.task, event.count) for event in events.find("runs_missed")] == [("report", 4)]
    assert (await queue.schedules())[0].missed == 4


@pytest.mark.real_time
async def test_counting_the_ticks_of_a_long_gap_holds_up_no_job(queue, location, report):
    for key in range(100):
        await queue.schedule(key, report, "a", cron="0 9 * * *", tz="Europe/Berlin")
    sql(location, f"UPDATE taskglass_schedules SET due = 0, next_tick = due - {30_000 * HOUR}")
    other = queue.register(TaskSpec.once(asyncio.sleep, name="other"))
    job_id = await queue.enqueue(other, 0)
    async with Supervisor(queue=queue, consumes=[other]):
        await queue.wait(job_id, 30)
    assert {schedule.missed for schedule in await queue.schedules()} == {0, 1_000}


async def test_ticks_stay_in_order_when_a_claimed_one_goes_back(queue, location, report, ticks):
    await queue.schedule("k", report, "a", cron="@hourly")
    async with Supervisor(queue=queue, consumes=[]):
        await asyncio.sleep(1.5 * HOUR)
        sql(location, "UPDATE taskglass_jobs SET attempts = 1")
        await asyncio.sleep(HOUR)
        sql(location, "UPDATE taskglass_jobs SET attempts = 0")
        await asyncio.sleep(HOUR)
    async with Supervisor(queue=queue):
        await asyncio.sleep(60)
    assert ticks == [("a", 1), ("a", 3)]


async def test_ticks_never_overlap(queue, report, ticks):
    await queue.schedule("k", report, "a", 2.6 * HOUR, cron="@hourly")
    async with Supervisor(queue=queue, log_failures=False) as sup:
        await asyncio.sleep(6.5 * HOUR)
        sup.request_shutdown()
    assert ticks == [("a", 1), ("a", 3), ("a", 6)]
    assert (await queue.schedules())[0].missed == 3


async def test_saving_again_changes_only_what_is_new(queue, report, ticks):
    await queue.schedule("k", report, "a", every=2 * HOUR)
    async with Supervisor(queue=queue):
        await asyncio.sleep(HOUR)
        assert not await queue.schedule("k", report, "a", every=2 * HOUR)
        assert await queue.schedule("k", report, "b", every=2 * HOUR)
        await asyncio.sleep(1.5 * HOUR)
        assert await queue.schedule("k", report, "b", cron="0 5,9 * * *")
        await asyncio.sleep(4 * HOUR)
        assert [await queue.unschedule("k") for _ in range(2)] == [True, False]
        await asyncio.sleep(48 * HOUR)
    assert (ticks, await queue.schedules()) == ([("a", 0), ("b", 2), ("b", 5)], [])


async def test_a_tick_that_has_not_begun_follows_an_edit_or_a_removal(queue, report, ticks):
    for key in "edited", "removed":
        await queue.schedule(key, report, "old", every=HOUR)
    async with Supervisor(queue=queue, consumes=[]):
        await asyncio.sleep(60)
    assert len(await queue.jobs(state="waiting")) == 2
    await queue.schedule("edited", report, "new", every=HOUR)
    await queue.unschedule("removed")
    async with Supervisor(queue=queue):
        await asyncio.sleep(60)
    assert ticks == [("new", 0)]


async def test_a_job_in_a_slot_that_is_named_like_a_schedules_is_no_tick(queue, ticks, report):
    other = queue.register(TaskSpec.once(asyncio.sleep, name="other"))
    job_id = await queue.enqueue(other, 0, slot="schedule:7", delay=1.5 * HOUR)
    await queue.schedule(7, report, "old", cron="@hourly")
    await queue.schedule(7, report, "new", cron="@hourly")
    async with Supervisor(queue=queue):
        await asyncio.sleep(1.75 * HOUR)
        later_id = await queue.enqueue(other, 0, slot="schedule:7", delay=60)
        await queue.unschedule(7)
        jobs = [await queue.wait(each) for each in (job_id, later_id)]
    assert [(job.name, job.state) for job in jobs] == [("other", "completed")] * 2
    assert ticks == [("new", 1)]


async def test_ticks_that_are_missed_in_a_row_are_summed(queue, report):
    await queue.schedule("k", report, "a", HOUR, every=0.5)
    async with recorded(queue=queue, log_failures=False, grace=0) as (sup, events):
        await asyncio.sleep(25)
        sup.request_shutdown()
    counts = [event.count for event in events.find("runs_missed")]
    assert 3 <= len(counts) <= 4
    assert sum(counts) == (await queue.schedules())[0].missed > 40


async def test_schedules_that_cannot_be_read_share_a_notice(queue, location, report):
    for key in "abc":
        await queue.schedule(key, report, key, cron="@hourly")
    sql(location, "UPDATE taskglass_schedules SET tz = 'Mars/Olympus'")
    async with recorded(queue=queue, log_failures=False) as (_, events):
        await asyncio.sleep(HOUR + 5)
    notices = [event.detail for event in events.find("queue_notice")]
    more = re.findall(r"So do (\d+) more", " ".join(notices))
    assert len(notices) <= 2  # A busy machine may get to only some of them in the first round.
    assert len(notices) + sum(map(int, more)) == 3


async def test_a_schedule_that_cannot_be_read_holds_no_other(queue, location, report, ticks):
    for key in "good", "bad":
        await queue.schedule(key, report, key, cron="@hourly")
    sql(location, "UPDATE taskglass_schedules SET tz = 'Mars/Olympus' WHERE key = 'bad'")
    async with recorded(queue=queue, log_failures=False) as (_, events):
        await asyncio.sleep(HOUR + 5)
        assert ticks == [("good", 1)]
        sql(location, "UPDATE taskglass_schedules SET tz = 'UTC'")
        await asyncio.sleep(60)
    assert ticks == [("good", 1), ("bad", 1)]
    assert "schedule bad cannot be read" in events.find("queue_notice")[0].detail


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "either cron"),
        ({"cron": "@daily", "every": 60}, "either cron"),
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "0 0 30 2 *"}, "none of its months"),
        ({"cron": "@daily", "tz": "Mars/Olympus"}, "IANA zone"),
        ({"cron": "@daily", "tz": timezone(timedelta(hours=2))}, "a zone with a name"),
        ({"every": 0}, "at least 0.1"),
    ],
)
def test_a_wrong_schedule_is_refused_when_it_is_saved(tmp_path, options, says):
    queue = JobQueue(tmp_path / "jobs.db")
    spec = queue.register(TaskSpec.once(print, name="print"))
    with pytest.raises(ConfigError, match=says):
        queue.schedule_blocking("k", spec, **options)
    assert queue.schedules_blocking() == []
