"""Schedules outlive their process. In virtual time, with a real lock and real records."""

import asyncio
import random
from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from leaders.nightly import DAY, HOUR, MINUTE, at, both_leaders, sleep_until
from support import eventually_async
from taskglass import Backoff, ConfigError, Limit, Supervisor, TaskSpec, current
from taskglass.testing import wall_clock


async def test_a_year_of_deploys_across_the_tick_loses_no_night(app):
    berlin = ZoneInfo("Europe/Berlin")
    rng = random.Random(1)
    days = [datetime(2030, 1, 1, 2, 30, tzinfo=berlin) + timedelta(days=n) for n in range(365)]
    ticks = [day.astimezone(UTC) for day in days]
    spring = 89
    autumn = 299
    ticks[spring] = datetime(2030, 3, 31, 1, tzinfo=UTC)  # 02:30 is skipped, so just after it.
    app.takes = 10 * MINUTE
    spec = app.nightly(tz=berlin)
    for night in sorted({spring, autumn, *rng.sample(range(365), 60)}):
        during_the_run = night not in (spring, autumn) and rng.random() < 0.5
        await app.run_until(ticks[night] + timedelta(minutes=3 if during_the_run else -3), spec)
        await asyncio.sleep(rng.uniform(4 * MINUTE, 2 * HOUR))
    health, _ = await app.run_until(at(366), spec)
    assert app.successes == ticks
    assert len(app.starts) - 365 == len(app.find("attempt_failed")) > 20
    assert (app.missed, health.status) == ([], "ok")


@pytest.mark.parametrize(
    ("expression", "missed", "tick"),
    [("30 2 * * *", 30, at(32, "02:30")), ("*/10 * * * *", 31 * 144 - 1, at(32, "12:00"))],
)
@both_leaders
async def test_a_months_outage_gives_one_run_and_a_count(app, expression, missed, tick):
    await app.run_until(at(1, "12:05"), app.nightly(expression))
    await sleep_until(at(32, "12:05"))
    app.starts.clear()
    health, _ = await app.run_until(at(32, "12:06"), app.nightly(expression))
    assert (app.starts, app.missed, health.status) == ([tick], [missed], "ok")


@pytest.mark.parametrize(
    ("catch_up", "starts", "missed"),
    [(None, [2], []), (HOUR, [2], []), (timedelta(minutes=29), [], [1]), (0, [], [1])],
)
async def test_catch_up_bounds_how_late_a_run_may_be(app, catch_up, starts, missed):
    spec = app.nightly(catch_up=catch_up)
    await app.run_until(at(2), spec)
    await sleep_until(at(2, "03:00"))
    await app.run_until(at(4), spec)
    assert (app.starts, app.missed) == ([at(day, "02:30") for day in (1, *starts, 3)], missed)


@pytest.mark.parametrize("kind", ["cron", "periodic"])
@pytest.mark.parametrize(("held", "hours"), [(3, [0, 1, 2]), (5, [0, 2])])
async def test_catch_up_also_bounds_a_tick_that_is_made_up_and_then_held(app, kind, held, hours):
    options = {"catch_up": 5 * MINUTE, "limits": Limit("one", concurrent=1)}
    spec = app.nightly("@hourly", **options) if kind == "cron" else app.periodic(HOUR, **options)
    await sleep_until(at(2) - timedelta(seconds=kind == "cron"))
    await app.run_until(at(2, "00:10"), spec)
    await sleep_until(at(2, "01:01"))
    async with app.process() as sup:
        sup.add(TaskSpec.once(asyncio.sleep, limits=options["limits"]), held * MINUTE)
        sup.add(spec)
        await sleep_until(at(2, "01:30"))
    await app.run_until(at(2, "02:10"), spec)
    assert ([each.hour for each in app.starts], sum(app.missed)) == (hours, 3 - len(hours))


async def test_a_tick_that_was_due_before_a_pause_is_counted_once(app):
    one = Limit("one", concurrent=1)
    async with app.process(app.nightly(limits=one)) as sup:
        sup.add(TaskSpec.once(asyncio.sleep, limits=one), 3 * HOUR)
        await sleep_until(at(1, "02:31"))
        sup.tasks()[0].pause()
    async with app.process(app.nightly()) as sup:
        sup.tasks()[0].resume()
        await sleep_until(at(3))
    assert (app.starts, app.missed) == ([at(2, "02:30")], [1])


def test_catch_up_needs_a_record(app):
    with pytest.raises(ConfigError, match="catch_up needs singleton=True"):
        app.nightly(singleton=False, catch_up=60)


async def test_with_no_record_nothing_is_made_up(app):
    await sleep_until(at(5, "02:31"))
    await app.run_until(at(6), app.nightly())
    assert (app.starts, app.missed) == ([], [])
    assert app.notices == ["Task report has no record yet, so no earlier tick is made up."]


@pytest.mark.parametrize(("fixed_rate", "second"), [(True, at(3)), (False, at(2, "06:00"))])
async def test_restarts_do_not_repeat_a_periodic_run(app, fixed_rate, second):
    await sleep_until(at(1, "06:00"))
    for moment in (at(1, "07:00"), at(1, "08:00"), at(1, "09:00"), at(3, "01:00")):
        await app.run_until(moment, app.periodic(DAY, fixed_rate=fixed_rate))
    assert [each.replace(second=0, microsecond=0) for each in app.starts] == [
        at(1, "06:00"),
        second,
    ]


async def test_a_run_that_ends_within_the_grace_is_not_repeated(app):
    app.takes = 70
    await app.run_until(at(1, "02:31"), app.nightly())
    health, _ = await app.run_until(at(3), app.nightly())
    assert app.starts == app.successes == [at(1, "02:30"), at(2, "02:30")]
    assert (health.status, app.find("attempt_failed")) == ("ok", [])


@pytest.mark.parametrize("max_retries", [0, 2])
async def test_a_run_that_is_cut_short_is_retried_within_its_budget(app, max_retries):
    app.takes = HOUR
    spec = app.nightly(max_retries=max_retries)
    for minute in range(31, 37):
        await app.run_until(at(1, f"02:{minute}"), spec)
    assert app.starts == [at(1, "02:30")] * (max_retries + 1)
    failures = app.find("attempt_failed")
    assert [(e.attempt, e.streak, e.delay) for e in failures] == [
        (n, n, 0 if n <= max_retries else None) for n in range(1, max_retries + 2)
    ]
    assert {(e.error.type, e.error.message[:37]) for e in failures} == {
        ("RunCutShort", "The run for 2030-01-01T02:30:00+00:00")
    }
    assert [event.count for event in app.find("retries_exhausted")] == [max_retries]


@pytest.mark.parametrize("takes", [0, 65], ids=["before the shutdown", "during it"])
async def test_a_backoff_goes_on_in_the_next_process(app, takes):
    app.takes = takes
    app.error = OSError()
    spec = app.nightly(backoff=Backoff.constant(HOUR))
    _, report = await app.run_until(at(1, "02:31"), spec)
    assert report.clean
    app.error = None
    async with app.process(spec) as sup:
        info = sup.tasks()[0].info()
        assert (info.state, info.streak) == ("backoff", 1)
        assert info.next_start == pytest.approx(at(1, "03:30").timestamp() + takes, abs=1)
        await sleep_until(at(2))
    assert app.successes == [at(1, "02:30")]
    assert len(app.find("attempt_failed")) == 1


@pytest.mark.parametrize(
    ("takes", "error", "unfinished"), [(0, OSError(), 1), (65, OSError(), 1), (65, None, 0)]
)
async def test_with_no_record_a_dropped_run_is_no_clean_shutdown(app, takes, error, unfinished):
    app.takes = takes
    app.error = error
    spec = app.nightly(singleton=False, backoff=Backoff.constant(HOUR))
    _, report = await app.run_until(at(1, "02:31"), spec)
    assert (report.unfinished, report.clean) == (unfinished, not unfinished)
    assert [job.name for job in report.undone] == ["report"] * unfinished


@pytest.mark.parametrize("how", ["cancel", "cancel_attempt"])
async def test_a_run_that_was_canceled_on_purpose_is_not_retried(app, how):
    app.takes = HOUR
    async with app.process(app.nightly()) as sup:
        await sleep_until(at(1, "02:31"))
        getattr(sup.tasks()[0], how)()
        await asyncio.sleep(1)
    await app.run_until(at(2), app.nightly())
    assert (len(app.starts), app.find("attempt_failed")) == (1, [])


@both_leaders
async def test_a_failing_schedule_is_overdue_on_time_however_often_it_restarts(app):
    spec = app.nightly(max_retries=0)
    deadlines = set()
    await app.run_until(at(1, "12:00"), spec)
    app.error = OSError()
    while wall_clock() < at(3):
        async with app.process(spec) as sup:
            figures = sup.stats().names["report"]
            deadlines.add(figures.success_deadline)
            assert figures.last_success == pytest.approx(at(1, "02:30").timestamp(), abs=2)
            assert sup.health().status == "ok"
            await asyncio.sleep(107 * MINUTE + 0.37)
    assert max(deadlines) - min(deadlines) <= 2
    assert min(deadlines) == pytest.approx(at(3, "02:30").timestamp() + 10, abs=2)
    await sleep_until(at(3, "02:31"))
    async with app.process(spec) as sup:
        assert "Task report is overdue" in sup.health().reasons[0]
        assert sup.tasks()[0].info().streak == 2


async def test_a_critical_schedule_is_down_only_for_what_it_does_in_this_process(app):
    app.error = OSError()
    spec = app.nightly(critical=True)
    verdicts = [(await app.run_until(at(*when), spec))[0] for when in [(1, "03:00"), (2,), (3,)]]
    assert [each.status for each in verdicts] == ["down", "degraded", "down"]


async def test_a_pause_survives_restarts_and_its_ticks_are_not_missed(app):
    async with app.process(app.nightly()) as sup:
        sup.tasks()[0].pause()
    await sleep_until(at(4))
    async with app.process(app.nightly()) as sup:
        await sleep_until(at(6, "12:00"))
        assert (sup.tasks()[0].state, sup.health().status) == ("paused", "ok")
        assert sup.tasks()[0].resume(delay=DAY)
    health, _ = await app.run_until(at(9), app.nightly())
    assert (app.starts, app.missed, health.status) == ([at(8, "02:30")], [], "ok")


async def test_a_delay_holds_back_a_run_that_is_made_up_and_loses_none(app):
    await app.run_until(at(1, "02:29"), app.nightly())
    async with app.process(app.nightly(delay=10 * MINUTE)):
        await sleep_until(at(1, "02:38"))
        assert not app.starts
        await sleep_until(at(1, "02:40"))
    assert (app.starts, app.missed) == ([at(1, "02:30")], [])


async def test_jitter_makes_no_tick_late(app):
    spec = app.nightly(jitter=HOUR, catch_up=0)
    await app.run_until(at(1, "02:29"), spec)
    await sleep_until(at(1, "02:31"))
    await app.run_until(at(2), spec)
    assert (app.starts, app.missed) == ([at(1, "02:30")], [])


async def test_tasks_of_one_name_have_a_record_each_whatever_their_order(app):
    ran = []

    async def sync(tenant):
        ran.append((tenant, current().scheduled_at.day))

    spec = TaskSpec.cron(sync, "30 2 * * *", singleton=True)
    for tenants in ("ab", "cbb"):
        async with app.process() as sup:
            for tenant in tenants:
                sup.add(spec, tenant)
            await asyncio.sleep(1)
        await sleep_until(at(1, "03:00"))
    assert (ran, len(app.files)) == ([("b", 1)], 4)


async def test_a_task_made_with_partial_does_not_get_the_record_of_one_that_was_removed(app):
    euro, dollar = (
        TaskSpec.cron(partial(app.report, each), "@daily", singleton=True)
        for each in ("EUR", "USD")
    )
    async with app.process(euro, dollar) as sup:
        assert sup.health().status == "ok"
        sup.tasks()[0].pause()
    await sleep_until(at(2, "01:00"))
    await app.run_until(at(2, "02:00"), dollar)
    assert app.starts == [at(2)]


@pytest.mark.parametrize("differ_in", ["nothing", "an object", "their schedule"])
async def test_health_asks_for_names_if_only_their_order_tells_tasks_apart(app, differ_in):
    client = object()
    first, other = (TaskSpec.cron(app.report, at, singleton=True) for at in ("@daily", "@weekly"))
    async with app.process() as sup:
        sup.add(first, client)
        spec = other if differ_in == "their schedule" else first
        sup.add(spec, object() if differ_in == "an object" else client)
        await asyncio.sleep(1)
        reasons = sup.health().reasons
    assert ["Give each a name=" in each for each in reasons] == [True] * (differ_in != "nothing")
    assert len(app.files) == 2


async def test_a_singleton_that_was_just_added_can_be_run_now(app):
    async with app.process() as sup:
        assert sup.add(app.nightly()).run_now()
        await asyncio.sleep(1)
    assert len(app.successes) == 1


async def test_a_replay_that_is_cut_short_is_retried_and_leaves_the_schedule_alone(app):
    app.takes = HOUR
    last_year = at(-364, "02:30")
    async with app.process(app.nightly()) as sup:
        assert sup.tasks()[0].run_now(scheduled_at=last_year)
        await asyncio.sleep(MINUTE)
    await app.run_until(at(2), app.nightly())
    assert app.successes == [last_year, at(1, "02:30")]


async def test_a_tick_that_waits_for_a_permit_is_not_spent(app):
    spec = app.nightly(max_retries=0)
    async with Supervisor(specs=spec, leader=app.leader, max_concurrent=1, grace=1) as sup:
        sup.add(TaskSpec.once(asyncio.Event().wait, on_shutdown="interrupt"))
        await sleep_until(at(1, "02:31"))
    await app.run_until(at(2), spec)
    assert app.starts == [at(1, "02:30")]


async def test_a_claim_uses_up_nothing_of_a_rate(app):
    spec = app.nightly("* * * * *", limits=[Limit("partner", rate=1, per=50)])
    await app.run_until(at(1, "00:05") + timedelta(seconds=1), spec)
    assert app.starts == [at(1, f"00:0{minute}") for minute in range(1, 6)]


async def test_a_hung_singleton_counts_each_missed_tick_once_across_a_restart(app):
    app.takes = 10 * DAY
    await app.run_until(at(4, "12:00"), app.nightly(max_retries=0))
    assert app.missed == [1, 1]
    await app.run_until(at(5), app.nightly(max_retries=0))
    assert (app.missed, app.starts) == ([1, 1], [at(1, "02:30"), at(4, "02:30")])


async def test_a_task_that_is_added_again_as_its_run_stops_keeps_its_record(app):
    app.takes = 30
    spec = TaskSpec.cron(app.report, "30 2 * * *", singleton=True)
    async with app.process(spec) as sup:
        await sleep_until(at(1, "02:30") + timedelta(seconds=5))
        sup.tasks()[0].cancel()
        sup.add(spec)
        await sleep_until(at(4, "12:00"))
    await app.run_until(at(4, "13:00"), spec)
    assert app.successes == [at(day, "02:30") for day in (2, 3, 4)]
    assert (app.missed, len(app.files)) == ([], 1)


@pytest.mark.parametrize("ran_before", [False, True])
@pytest.mark.parametrize("kind", ["cron", "periodic"])
async def test_a_delay_that_a_deploy_removes_no_longer_holds(app, kind, ran_before):
    def spec(**options):
        return app.nightly(**options) if kind == "cron" else app.periodic(DAY, **options)

    if ran_before:
        await app.run_until(at(1, "12:00"), spec())
    await app.run_until(at(2), spec(delay=at(300)))
    app.starts.clear()
    app.error = OSError()
    health, _ = await app.run_until(at(5, "12:00"), spec())
    assert app.starts[0].date() == at(2).date()
    assert any("is overdue" in reason for reason in health.reasons)


@pytest.mark.parametrize("pause_is_saved", [True, False])
async def test_the_delay_of_a_resume_outlasts_a_restart(app, pause_is_saved):
    async with app.process(app.nightly()) as sup:
        sup.tasks()[0].pause()
        if pause_is_saved:
            await asyncio.sleep(1)
        sup.tasks()[0].resume(delay=10 * DAY)
    await app.run_until(at(12), app.nightly())
    assert (app.starts, app.missed) == ([at(11, "02:30")], [])


async def test_replays_that_a_lost_lock_drops_are_counted(app, tmp_path):
    app.takes = HOUR
    app.leader.poll_interval = 0.01
    async with app.process(app.nightly()) as sup:
        assert all(sup.tasks()[0].run_now(scheduled_at=at(-day)) for day in range(5))
        await asyncio.sleep(1)
        (tmp_path / "lock").unlink()
        await eventually_async(lambda: len(app.starts) == 2)
    assert app.missed == [4]


@pytest.mark.parametrize("singleton", [True, False])
async def test_replays_that_a_shutdown_drops_are_counted(app, singleton):
    app.takes = 25
    async with app.process(app.nightly(singleton=singleton)) as sup:
        assert all(sup.tasks()[0].run_now(scheduled_at=at(-day)) for day in range(10))
        await asyncio.sleep(40)
    assert (len(app.successes), app.missed) == (2, [8])
