"""Periodic and cron tasks."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from support.bodies import Script, now, ok, recorded
from taskglass import Backoff, ConfigError, Supervisor, TaskSpec, current, testing

HOUR = 3600
DAY = 86_400


async def starts_of(spec, seconds, **options):
    async with recorded() as (sup, events):
        sup.add(spec, **options)
        await asyncio.sleep(seconds)
    return spec.fn.starts, events


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({}, [0, 10, 20, 30]),
        ({"fixed_rate": False}, [0, 13, 26]),
        ({"delay": 4}, [4, 14, 24, 34]),
        ({"delay": timedelta(seconds=4)}, [4, 14, 24, 34]),
        ({"delay": datetime(2030, 1, 1, 0, 0, 7, tzinfo=UTC)}, [7, 17, 27]),
        ({"delay": datetime(2020, 1, 1, tzinfo=UTC)}, [0, 10, 20, 30]),
    ],
)
async def test_a_periodic_task_keeps_its_grid(options, starts):
    assert (await starts_of(TaskSpec.periodic(Script(3), every=10, **options), 35))[0] == starts


async def test_a_late_run_runs_once_and_the_skipped_ticks_are_counted():
    starts, events = await starts_of(TaskSpec.periodic(Script(35, 1), every=10), 55)
    assert starts == [0, 35, 40, 50]
    assert missed_at(events) == [(20, 1), (30, 1)]


def missed_at(events):
    began = events.events[0].time_ns
    return [(round((e.time_ns - began) / 1e9), e.count) for e in events.find("runs_missed")]


@pytest.mark.parametrize("kind", ["periodic", "cron"])
async def test_missed_ticks_are_counted_while_the_run_hangs(kind):
    body = Script(DAY)
    if kind == "cron":
        spec = TaskSpec.cron(body, "* * * * *")
        first = 60
    else:
        spec = TaskSpec.periodic(body, every=60)
        first = 0
    async with recorded() as (sup, events):
        handle = sup.add(spec)
        await asyncio.sleep(first + 190)
        assert (handle.state, missed_at(events)) == (
            "running",
            [(first + 120, 1), (first + 180, 1)],
        )
    assert events.find("runs_missed")[0].detail == (
        f"1 tick(s) did not run, from 2030-01-01T00:0{first // 60 + 1}:00+00:00 on."
    )


async def test_a_quick_schedule_that_hangs_reports_once_a_second():
    _, events = await starts_of(TaskSpec.periodic(Script(DAY), every=0.01), 3.5)
    assert missed_at(events)[:3] == [(1, 99), (2, 100), (3, 100)]


async def test_missed_ticks_are_counted_while_a_run_backs_off():
    spec = TaskSpec.periodic(Script(OSError(), 0), every=10, backoff=Backoff.constant(35))
    starts, events = await starts_of(spec, 45)
    assert (starts, missed_at(events)) == ([0, 35, 35, 40], [(20, 1), (30, 1)])


@pytest.mark.parametrize("kind", ["periodic", "cron"])
async def test_missed_ticks_are_counted_while_a_run_is_held_and_it_keeps_its_place(kind):
    ticks = []
    later = Script()

    async def note():
        ticks.append((now(), current().scheduled_at.minute))

    minutely = TaskSpec.periodic(note, every=60, delay=60)
    async with recorded(max_concurrent=1) as (sup, events):
        sup.add(Script(250))
        sup.add(TaskSpec.cron(note, "* * * * *") if kind == "cron" else minutely)
        sup.add(later, delay=70)
        await asyncio.sleep(310)
    assert missed_at(events) == [(120, 1), (180, 1), (240, 1)]
    assert ticks == [(250, 4), (300, 5)]
    assert [event.task for event in events.find("attempt_started")][1:3] == ["note", "Script"]


@pytest.mark.parametrize("how", ["shutdown", "pause", "update", "cancel"])
@pytest.mark.parametrize("held_by", ["a permit", "its jitter", "its last run"])
async def test_a_cron_tick_that_has_come_and_is_dropped_is_counted(held_by, how, monkeypatch):
    monkeypatch.setattr("taskglass._engine.dispatch.timing.draw", lambda: 1.0)
    body = Script(70, 0)
    spec = TaskSpec.cron(body, "@hourly", jitter=10 if held_by == "its jitter" else 0)
    async with recorded(max_concurrent=1) as (sup, events):
        handle = sup.add(spec)
        await asyncio.sleep(HOUR - 60)
        if held_by == "a permit":
            sup.add(Script(70))
        elif held_by == "its last run":
            handle.run_now()
        await asyncio.sleep(65)
        if how == "pause":
            assert handle.pause() and handle.resume()
        elif how != "shutdown":
            assert handle.cancel() if how == "cancel" else handle.update(expression="@daily")
        await asyncio.sleep(0 if how == "shutdown" else 600)
    assert all(start < HOUR for start in body.starts)
    counted = ["1 tick(s) did not run, from 2030-01-01T01:00:00+00:00 on."] * (how != "cancel")
    assert [event.detail for event in events.find("runs_missed")] == counted


@pytest.mark.real_time
async def test_missed_ticks_are_counted_while_abandoned_code_hangs():
    may_end = threading.Event()
    ticks = []

    def hang():
        ticks.append(current().scheduled_at.timestamp())
        may_end.wait()

    async with recorded(grace=0) as (sup, events):
        handle = sup.add(TaskSpec.periodic(hang, every=0.25, timeout=0.01, max_retries=0))
        await events.wait_for("runs_missed")
        assert handle.state == "abandoned"
        may_end.set()
        second = await events.wait_for("attempt_succeeded")
    counted = sum(e.count for e in events.find("runs_missed") if e.seq < second.seq)
    assert ticks[1] - ticks[0] == pytest.approx((counted + 1) * 0.25, abs=0.02)


async def test_each_replay_is_a_run_of_its_own_and_the_schedule_stays():
    ticks = []
    days = [datetime(2029, 12, day, 2, 30, tzinfo=UTC) for day in (1, 2, 3)]

    async def report():
        ticks.append(current().scheduled_at)
        await asyncio.sleep(60)
        if len(ticks) == 1:
            raise OSError

    async with recorded() as (sup, _):
        handle = sup.add(TaskSpec.cron(report, "30 2 * * *"))
        assert all(
            handle.run_now(scheduled_at=day.astimezone(ZoneInfo("Asia/Tokyo"))) for day in days
        )
        await asyncio.sleep(DAY)
        assert [handle.run_now(scheduled_at=days[0]) for _ in range(1_002)].count(False) == 1
        handle.cancel()
    assert ticks == [days[0], *days, datetime(2030, 1, 1, 2, 30, tzinfo=UTC)]


@pytest.mark.parametrize(
    "wrong", [datetime(2030, 1, 1), "2030-01-01", 5, datetime.max.replace(tzinfo=UTC)]
)
async def test_a_replay_needs_an_aware_datetime_and_a_schedule(wrong):
    async with Supervisor() as sup:
        with pytest.raises(ConfigError, match="scheduled_at must be"):
            sup.add(TaskSpec.cron(ok, "@daily")).run_now(scheduled_at=wrong)
        with pytest.raises(ConfigError, match="has no schedule"):
            sup.add(ok).run_now(scheduled_at=testing.wall_clock())


@pytest.mark.parametrize("delay", [None, 0])
async def test_jitter_only_delays_and_never_shifts_the_grid(delay):
    starts, events = await starts_of(
        TaskSpec.periodic(Script(), every=100, jitter=50), 9999, delay=delay
    )
    offsets = [start - 100 * index for index, start in enumerate(starts)]
    assert len(offsets) == 100
    assert 0 <= min(offsets) < 20 < 30 < max(offsets) <= 50
    assert (events.find("attempt_started")[0].seq == 3) == (delay == 0)  # No run_scheduled first.
    assert not events.find("runs_missed")


async def test_each_run_has_a_fresh_budget_while_the_streak_goes_on():
    backoff = Backoff.exponential(1, jitter="none")
    starts, events = await starts_of(TaskSpec.periodic(Script(OSError), 100, backoff=backoff), 150)
    assert starts == [0, 1, 3, 7, 100, 101, 103, 107]
    assert [event.streak for event in events.find("retries_exhausted")] == [4, 8]


async def test_stop_when_exhausted_ends_the_task():
    async with Supervisor() as sup:
        outcome = await sup.add(TaskSpec.periodic(Script(OSError), 9, stop_when_exhausted=True))
    assert (outcome.kind, outcome.attempts) == ("failed", 4)


def ticks(expression, tz, start, seconds):
    seen = []

    async def job():
        assert abs(testing.wall_clock() - current().scheduled_at) < timedelta(milliseconds=1)
        seen.append(current().scheduled_at)

    async def main():
        async with Supervisor(specs=[TaskSpec.cron(job, expression, tz=tz)]):
            await asyncio.sleep(seconds)

    testing.run(main(), start=start)
    return seen


CHANGES = [
    ("Europe/Berlin", "2030-03-31"),
    ("Europe/Berlin", "2030-10-27"),
    ("America/New_York", "2030-03-10"),
    ("America/New_York", "2030-11-03"),
    ("America/St_Johns", "2030-03-10"),
    ("America/St_Johns", "2030-11-03"),
    ("Australia/Lord_Howe", "2030-04-07"),
    ("Australia/Lord_Howe", "2030-10-06"),
]


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_cron_is_right_across_daylight_saving_changes(zone, day):
    tz = ZoneInfo(zone)
    start = datetime.fromisoformat(day).replace(tzinfo=tz) - timedelta(days=1, seconds=1)
    assert start.utcoffset() != (start + timedelta(days=3)).utcoffset()
    often = ticks("*/15 * * * *", zone, start, 3 * DAY)
    assert {later - earlier for earlier, later in pairwise(often)} == {timedelta(minutes=15)}
    for time_of_day in ("45 1", "15 2", "30 2"):  # In the hours that repeat or do not exist.
        daily = ticks(f"{time_of_day} * * *", zone, start, 3 * DAY - HOUR)
        assert [(tick.astimezone(tz).date() - start.date()).days for tick in daily] == [1, 2, 3]


def test_a_start_inside_the_repeated_hour_does_not_fire_the_tick_that_has_passed():
    start = datetime(2030, 11, 3, 1, 10, fold=1, tzinfo=ZoneInfo("America/New_York"))
    assert ticks("30 1 * * *", "America/New_York", start, DAY + HOUR) == [
        datetime(2030, 11, 4, 6, 30, tzinfo=UTC)
    ]


@pytest.mark.parametrize("expression", ["0 0 * * 0", "0 0 * * 7", " 0  0 * * sun\n", "@Weekly"])
def test_spellings_of_sunday(expression):
    start = datetime(2030, 1, 1, tzinfo=UTC)
    assert ticks(expression, "UTC", start, 7 * DAY) == [datetime(2030, 1, 6, tzinfo=UTC)]


@pytest.mark.parametrize("step", [HOUR, -HOUR])
async def test_stepping_the_wall_clock_leaves_intervals_alone(step):
    asyncio.get_running_loop().call_later(150, testing.step_wall_clock, step)
    starts, events = await starts_of(TaskSpec.periodic(Script(), every=100), 450)
    assert (starts, events.find("runs_missed")) == ([0, 100, 200, 300, 400], [])


async def test_cron_notices_a_step_forward_within_a_minute():
    asyncio.get_running_loop().call_later(100, testing.step_wall_clock, 3 * HOUR)
    starts, events = await starts_of(TaskSpec.cron(Script(), "@hourly"), HOUR + 1)
    assert 100 <= starts[0] <= 160
    assert starts[1:] == [HOUR]
    assert [event.count for event in events.find("runs_missed")] == [2]


async def test_no_cron_tick_fires_twice_after_a_step_back():
    asyncio.get_running_loop().call_later(HOUR + 10, testing.step_wall_clock, -HOUR)
    assert (await starts_of(TaskSpec.cron(Script(), "@hourly"), 3 * HOUR + 1))[0] == [
        HOUR,
        3 * HOUR,
    ]


async def test_cron_jitter_is_drawn_for_the_first_run_too():
    scripts = [Script() for _ in range(20)]
    async with Supervisor(specs=[TaskSpec.cron(each, "@hourly", jitter=60) for each in scripts]):
        await asyncio.sleep(HOUR + 61)
    starts = {script.starts[0] for script in scripts}
    assert len(starts) > 10
    assert HOUR <= min(starts) <= max(starts) <= HOUR + 60


@pytest.mark.parametrize("huge", [1e300, float("inf"), 10**400, timedelta.max])
async def test_huge_values_clamp(huge):
    async with Supervisor(grace=huge, drain_timeout=huge) as sup:
        periodic = sup.add(TaskSpec.periodic(ok, every=huge, timeout=huge, jitter=huge), delay=0)
        far = [sup.add(ok, delay=huge), sup.add(ok, delay=datetime.max.replace(tzinfo=UTC))]
        far.append(sup.add(TaskSpec.cron(ok, "@daily"), delay=huge))
        await asyncio.sleep(10)
        assert [handle.info().attempts for handle in (periodic, *far)] == [1, 0, 0, 0]
        assert sup.health().status == "ok"
        sup.request_shutdown()


async def test_equal_delays_start_in_the_order_of_adding():
    async with recorded() as (sup, events):
        ids = [sup.add(ok, delay=5).id for _ in range(50)]
        await sup.join()
    assert ([event.task_id for event in events.find("attempt_started")], now()) == (ids, 5)


async def test_sleeping_tasks_hold_no_asyncio_task_and_share_one_loop_timer():
    async with Supervisor() as sup:
        before = len(asyncio.all_tasks())
        for index in range(500):
            sup.add(TaskSpec.periodic(ok, every=HOUR + index))
        await asyncio.sleep(HOUR / 2)  # By then the first runs' check for slowness has come.
        timers = [timer for timer in asyncio.get_running_loop()._scheduled if not timer.cancelled()]
        assert len(asyncio.all_tasks()) == before
        assert [round(timer.when()) for timer in timers] == [HOUR]


async def test_a_clock_set_back_does_not_make_a_cron_task_overdue():
    async with Supervisor(specs=[TaskSpec.cron(ok, "* * * * *")]) as sup:
        await asyncio.sleep(70)
        testing.step_wall_clock(-HOUR)
        await asyncio.sleep(HOUR / 2)
        assert sup.health().status == "ok"


def test_a_pytz_zone_follows_daylight_saving():
    class Berlin(tzinfo):  # What marks a zone of pytz.
        zone = "Europe/Berlin"
        localize = None

    async def main():
        spec = TaskSpec.cron(Script(), "0 3 * * *", tz=Berlin())
        return (await starts_of(spec, 3 * DAY))[0]

    starts = testing.run(main(), start=datetime(2030, 10, 26, tzinfo=UTC))
    assert starts == [HOUR, DAY + 2 * HOUR, 2 * DAY + 2 * HOUR]


async def test_cron_goes_on_after_a_clock_that_was_far_ahead_is_corrected():
    hourly = Script()
    delayed = Script()
    async with Supervisor() as sup:
        sup.add(TaskSpec.cron(hourly, "@hourly"))
        sup.add(TaskSpec.cron(delayed, "@hourly"), delay=DAY)
        await asyncio.sleep(HOUR + 60)
        testing.step_wall_clock(-365 * DAY)
        await asyncio.sleep(2 * HOUR)
    assert (hourly.starts, delayed.starts) == ([HOUR, 2 * HOUR, 3 * HOUR], [])
