"""The stored format, and records that are not as the task expects them."""

import asyncio
import errno
import json
import os
import threading
import time
from pathlib import Path

import pytest

from leaders.nightly import DAY, HOUR, MINUTE, at, both_leaders, sleep_until
from support import eventually_async
from taskglass import PostgresLeader, Supervisor, TaskSpec
from taskglass._singletons import record_keeper
from taskglass._singletons.leaders import records
from taskglass._singletons.leaders.record import decode, encode
from taskglass.testing import Recorder, step_wall_clock

FORMAT_1 = Path(__file__).with_name("record_format_1.json").read_text()


async def test_a_record_of_format_1_is_found_and_understood(app):
    """It is of a process that died in the first retry of 30 December's run."""
    app.folder.mkdir()
    (app.folder / "task-report-0744de510a9834b4.json").write_text(FORMAT_1)
    await app.run_until(at(1, "01:00"), app.nightly())
    assert app.successes == [at(-1, "02:30"), at(0, "02:30")]
    assert [(e.attempt, e.streak) for e in app.find("attempt_failed")] == [(2, 2)]
    assert (app.notices, len(app.files)) == ([], 1)


def test_this_release_writes_format_1():
    assert encode(decode(FORMAT_1)) == FORMAT_1.strip()
    store = PostgresLeader("host=127.0.0.1", "My shop")._new_store(durable=True)
    assert store._table == "taskglass_my_shop_04a5c116"


@pytest.mark.parametrize("field", json.loads(FORMAT_1))
def test_a_field_that_is_missing_or_wrong_is_damage(field):
    fields = json.loads(FORMAT_1)
    for wrong in ([], float("nan"), 1e300, -1e300):
        assert decode(json.dumps(fields | {field: wrong})) is None
    del fields[field]
    assert decode(json.dumps(fields)) is None


@pytest.mark.parametrize(
    ("app", "damage"),
    [
        *[("file", each) for each in (b"", b"\xff\0\xfe", b'{"version": 1, "na', b"[" * 100_000)],
        pytest.param("postgres", "\N{SNOWMAN}" * 100_000, marks=pytest.mark.service),
    ],
    ids=["empty", "binary", "cut off", "deep", "postgres"],
    indirect=["app"],
)
async def test_a_damaged_record_is_replaced_and_nothing_is_made_up(app, damage):
    await app.run_until(at(1, "02:00"), app.nightly())
    (app.replace_record if isinstance(damage, str) else app.files[0].write_bytes)(damage)
    await sleep_until(at(1, "03:00"))
    health, _ = await app.run_until(at(1, "03:01"), app.nightly())
    assert health.reasons == (app.notices[-1],)
    assert "The record of report was damaged" in health.reasons[0]
    await sleep_until(at(2, "03:00"))
    health, _ = await app.run_until(at(3), app.nightly())
    assert (app.starts, health.status) == ([at(2, "02:30")], "ok")


async def test_records_that_are_deleted_under_the_leader_are_written_again(app):
    async with app.process(app.nightly()):
        app.files[0].unlink()
        await sleep_until(at(2))
    await sleep_until(at(2, "03:00"))
    await app.run_until(at(3), app.nightly())
    assert app.starts == [at(1, "02:30"), at(2, "02:30")]


@both_leaders
async def test_a_newer_record_is_left_alone_and_the_task_runs_without_it(app):
    await app.run_until(at(1, "02:00"), app.nightly())
    app.edit_record(version=2, next_tick={"in": "another form"})
    newer = app.records()
    await sleep_until(at(1, "03:00"))
    health, _ = await app.run_until(at(4), app.nightly())
    assert (app.starts, app.records()) == ([at(2, "02:30"), at(3, "02:30")], newer)
    assert health.reasons == (app.notices[-1],)
    assert "has format 2, and this release knows 1" in health.reasons[0]


async def test_the_pause_in_a_newer_record_holds(app):
    await app.run_until(at(1, "02:00"), app.nightly())
    app.edit_record(version=2, paused=True)
    await app.run_until(at(3), app.nightly())
    assert not app.starts


@pytest.mark.parametrize(
    ("expression", "starts", "missed"),
    [
        ("30 2 * * mon-fri", [at(2, "02:30")], []),  # Both have the tick.
        ("0 1,9 * * *", [at(2, "09:00")], [1]),
    ],
)
@both_leaders
async def test_a_changed_expression_makes_up_only_a_tick_of_both(app, expression, starts, missed):
    await app.run_until(at(2), app.nightly())
    await sleep_until(at(2, "03:00"))
    health, _ = await app.run_until(at(3), app.nightly(expression))
    assert (app.starts[1:], app.missed, health.status) == (starts, missed, "ok")
    assert f"changed from 30 2 * * * (UTC) to {expression} (UTC)" in app.notices[-1]


@pytest.mark.parametrize(("every", "second"), [(2 * HOUR, "05:00"), (8 * HOUR, "08:00")])
async def test_a_changed_interval_counts_from_the_last_run(app, every, second):
    await app.run_until(at(1, "05:00"), app.periodic(DAY))
    await app.run_until(at(1, "08:01"), app.periodic(every))
    assert f"{app.starts[1]:%H:%M}" == second
    assert "changed from every 86400 s" in app.notices[-1]


@both_leaders
async def test_a_renamed_task_begins_afresh_and_its_old_record_goes_after_a_week(app):
    await app.run_until(at(1, "02:00"), app.nightly())
    await sleep_until(at(1, "03:00"))
    await app.run_until(at(7), app.nightly(name="summary"))
    assert (app.starts[0], len(app.records())) == (at(2, "02:30"), 2)
    await app.run_until(at(12), app.nightly(name="summary"))
    assert [notice[:42] for notice in app.notices[1:]] == [
        "Task summary has no record yet, so no earl",
        "No task here uses the record of report, wh",
        "The unused record of report was deleted.",
    ]
    assert [key[:12] for key in app.records()] == ["task-summary"]
    assert not list(app.folder.glob("*.alive"))


async def test_a_task_that_comes_back_within_the_week_keeps_its_record(app):
    other = app.nightly("0 5 * * *", name="other")
    await app.run_until(at(1, "02:00"), app.nightly())
    await app.run_until(at(3), other)
    await app.run_until(at(20), other, app.nightly())
    assert (app.missed, len(app.files)) == ([1], 2)


@pytest.mark.parametrize(
    ("ahead", "says", "first"),
    [(2 * HOUR, "It waits", at(1, "03:00")), (365 * DAY, "It goes by this clock", at(1, "01:00"))],
)
@both_leaders
async def test_a_record_from_a_clock_that_was_ahead(app, ahead, says, first):
    step_wall_clock(ahead - MINUTE)
    async with app.process(app.nightly("@hourly")):
        await asyncio.sleep(2 * MINUTE)
    step_wall_clock(-ahead)
    async with app.process(app.nightly("@hourly")) as sup:
        [reason] = sup.health().reasons
        await sleep_until(at(1, "03:30"))
        assert sup.health().status == "ok"
    assert "ahead of this one. " + says in reason
    assert (app.starts[1], app.missed, app.notices[-1]) == (first, [], reason)


async def test_a_folder_that_cannot_be_made_stops_no_task(app):
    app.folder.touch()
    health, _ = await app.run_until(at(3), app.nightly(max_retries=0))
    assert app.starts == [at(1, "02:30"), at(2, "02:30")]
    assert health.status == "degraded"
    assert f"Make {app.folder} a folder that this user can write to" in health.reasons[0]
    assert len(app.notices) == 1


def failing_writes(monkeypatch, code):
    """Until the list that it returns is cleared."""
    broken, replace = [True], os.replace

    def failing(source, target):
        if broken:
            broken.append(True)
            raise OSError(code, os.strerror(code))
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    monkeypatch.setattr(record_keeper, "_RETRY_LASTING_AFTER", 0.01)
    return broken


async def test_a_full_disk_stops_no_task_and_repeats_no_tick(app, monkeypatch):
    await app.run_until(at(1, "02:00"), app.nightly())
    broken = failing_writes(monkeypatch, errno.ENOSPC)
    for hour in ("03:00", "04:00"):
        health, _ = await app.run_until(at(1, hour), app.nightly())
        assert "No space left" in health.reasons[0]
    async with app.process(app.nightly()) as sup:
        await sleep_until(at(2, "03:00"))
        broken.clear()
        await eventually_async(lambda: sup.health().status == "ok")
    await app.run_until(at(3), app.nightly())
    assert app.starts == [at(1, "02:30"), at(2, "02:30")]
    assert app.notices[-1] == "Records are kept again."


@pytest.mark.parametrize("full_from", ["the start", "later"])
@pytest.mark.parametrize("room_for", ["this process", "the next"])
async def test_a_tick_that_may_run_only_once_waits_for_room(app, monkeypatch, full_from, room_for):
    spec = app.nightly(max_retries=0)
    await app.run_until(at(1, "01:00"), spec)
    broken = full_from == "the start" and failing_writes(monkeypatch, errno.ENOSPC)
    async with app.process(spec) as sup:
        broken = broken or failing_writes(monkeypatch, errno.ENOSPC)
        await sleep_until(at(1, "03:00"))
        assert "it waits until its record can be kept" in sup.health().reasons[-1]
        if room_for == "this process":
            broken.clear()
            await eventually_async(lambda: app.starts and sup.health().status == "ok")
    broken.clear()
    await app.run_until(at(2), spec)
    assert (app.starts, app.missed) == ([at(1, "02:30")], [])


async def test_a_tick_is_still_made_up_when_the_records_come_back_before_any_run(app, monkeypatch):
    await app.run_until(at(1, "02:00"), app.nightly())
    await sleep_until(at(1, "03:00"))
    broken = failing_writes(monkeypatch, errno.ENOSPC)
    async with app.process(app.nightly()) as sup:
        assert sup.tasks()[0].state == "scheduled"
        broken.clear()
        await eventually_async(lambda: app.starts)
    assert app.starts == [at(1, "02:30")]


@pytest.mark.parametrize("passes", [True, False])
async def test_a_claim_waits_for_trouble_that_may_pass_but_not_for_ever(app, monkeypatch, passes):
    app.leader.poll_interval = 0.01
    async with app.process(app.nightly()) as sup:
        broken = failing_writes(monkeypatch, errno.EMFILE)
        await sleep_until(at(1, "02:30"))
        await eventually_async(lambda: len(broken) > 4)
        assert (app.starts, sup.tasks()[0].info().held_by) == ([], "leader")
        assert "Too many open files" in sup.health().reasons[0]
        if passes:
            broken.clear()
        else:
            monkeypatch.setattr(record_keeper, "STORE_TIMEOUT", 0)
        await eventually_async(lambda: app.successes)
    assert app.starts == [at(1, "02:30")]


@pytest.mark.real_time
async def test_a_crash_does_not_count_an_abandoned_attempt_again(app):
    may_end = threading.Event()

    async def hang():
        await asyncio.to_thread(may_end.wait)

    options = {"name": "report", "singleton": True, "max_retries": 1, "timeout": 0.01}
    recorder = Recorder()
    spec = TaskSpec.periodic(hang, DAY, **options)
    async with Supervisor(specs=spec, leader=app.leader, subscribers=recorder, grace=0):
        try:
            await recorder.wait_for("retry_scheduled")
            await eventually_async(lambda: stored(app)["retries"])
            at_the_crash = stored(app)
        finally:
            may_end.set()
    assert at_the_crash["running"]
    app.edit_record(**at_the_crash)
    async with app.process(app.periodic(DAY, max_retries=1)):
        await eventually_async(lambda: app.successes)
    assert not app.find("attempt_failed")


def stored(app):
    return json.loads(app.files[0].read_text())


async def test_a_pause_and_a_resume_are_saved_at_once_while_a_run_goes_on(app, monkeypatch):
    monkeypatch.setattr(record_keeper, "READ_EVERY", HOUR)
    app.takes = MINUTE
    async with app.process(app.periodic(DAY)) as sup:
        for change, paused in ((sup.tasks()[0].pause, True), (sup.tasks()[0].resume, False)):
            change()
            await asyncio.sleep(1)
            assert stored(app)["paused"] is paused


async def test_a_supervisor_with_no_singletons_keeps_no_records(app):
    await app.run_until(at(2))
    assert not app.folder.exists()


async def test_a_pause_outlasts_the_loss_of_its_record(app, monkeypatch):
    monkeypatch.setattr(record_keeper, "READ_EVERY", 0.01)
    async with app.process(app.nightly()) as sup:
        sup.tasks()[0].pause()
        await asyncio.sleep(1)
        app.files[0].unlink()
        await eventually_async(lambda: app.files and stored(app)["paused"])
    await app.run_until(at(3), app.nightly())
    assert not app.starts


async def test_a_tick_that_ran_without_its_record_is_not_repeated_after_a_lost_lock(
    app, monkeypatch, tmp_path
):
    await app.run_until(at(1, "02:00"), app.nightly())
    app.leader.poll_interval = 0.01
    broken = failing_writes(monkeypatch, errno.ENOSPC)
    async with app.process(app.nightly()) as sup:
        await sleep_until(at(1, "03:00"))
        (tmp_path / "lock").unlink()
        await eventually_async(lambda: (tmp_path / "lock").exists() and sup.stats().leader)
        await eventually_async(lambda: sup.tasks()[0].state == "scheduled")
        broken.clear()
        await eventually_async(lambda: sup.health().status == "ok")
        await sleep_until(at(3))
    assert [e.detail for e in app.find("leadership_changed")][1:] == ["leader", "standby", "leader"]
    assert app.starts == [at(1, "02:30"), at(2, "02:30")]


async def test_a_singleton_that_the_leader_does_not_have_degrades_health(app):
    async with app.process(app.nightly()) as leader:
        async with app.process(app.nightly(), app.nightly(name="other")) as standby:
            await asyncio.sleep(9 * MINUTE)
            assert standby.health().status == "ok"
            await asyncio.sleep(2 * MINUTE)
            [reason] = standby.health().reasons
        assert reason.startswith("Task other runs nowhere")
        assert leader.health().status == "ok"


@pytest.mark.parametrize("slow", [(os, "replace"), (records, "inherit")], ids=["disk", "count"])
async def test_a_store_that_answers_is_not_given_up_for_a_long_round(app, monkeypatch, slow):
    specs = [TaskSpec.periodic(app.report, DAY, name=f"t{n}", singleton=True) for n in range(30)]
    await app.run_until(at(1, "01:00"), *specs)
    call = getattr(*slow)
    monkeypatch.setattr(*slow, lambda *args: time.sleep(0.05) or call(*args))
    monkeypatch.setattr(record_keeper, "STORE_TIMEOUT", 1)
    await app.run_until(at(1, "02:00"), *specs)
    assert (len(app.starts), len(app.notices)) == (30, 30)


async def test_an_outage_is_counted_though_the_interval_changed(app):
    await app.run_until(at(1, "12:10"), app.periodic(HOUR))
    await sleep_until(at(2, "12:10"))
    await app.run_until(at(2, "12:20"), app.periodic(2 * HOUR))
    assert (app.starts[13:], app.missed) == ([at(2, "12:00")], [11])


def test_a_time_before_any_date_is_damage():
    assert decode(json.dumps(json.loads(FORMAT_1) | {"next_tick": -2e11})) is None


async def test_a_pause_holds_on_a_full_disk(app, monkeypatch):
    async with app.process(app.nightly()) as sup:
        sup.tasks()[0].pause()
    failing_writes(monkeypatch, errno.ENOSPC)
    async with app.process() as sup:
        handle = sup.add(app.nightly())
        await sleep_until(at(3))
        assert (handle.state, app.starts) == ("paused", [])
