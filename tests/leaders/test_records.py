"""The stored format, and records that are not as the task expects them."""

import asyncio
import errno
import json
import os
import shutil
import threading
import time
from contextlib import closing
from datetime import date
from functools import partial
from pathlib import Path
from uuid import UUID

import pytest

from leaders.nightly import DAY, HOUR, MINUTE, at, both_leaders, sleep_until
from support import eventually_async
from taskglass import PostgresLeader, Supervisor, TaskSpec
from taskglass._singletons import record_keeper
from taskglass._singletons.leaders import claims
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


@pytest.mark.service
@pytest.mark.parametrize("app", ["postgres"], indirect=True)
async def test_a_table_of_format_1_is_found_and_understood(app, postgres):
    table = "taskglass_my_shop_04a5c116"
    postgres.query(
        f"CREATE TABLE {table} (key text PRIMARY KEY, record text, alive_until timestamptz)"
    )
    postgres.query(f"INSERT INTO {table} VALUES ('task-report-0744de510a9834b4', %s)", FORMAT_1)
    postgres.query(f"INSERT INTO {table} VALUES ('handover', NULL, now())")
    app.leader = PostgresLeader(postgres.dsn, "My shop", lease=600)
    await app.run_until(at(1, "01:00"), app.nightly())
    assert (app.successes, app.notices) == ([at(-1, "02:30"), at(0, "02:30")], [])


async def test_the_records_that_0_2_0_wrote_are_found_and_understood(app):
    """It ran these specs on 1 January from 00:00 to 03:00, and paused the last two."""

    async def bill(*_args, **_keywords):
        pass

    shutil.copytree(Path(__file__).with_name("records_of_0.2.0"), app.folder)
    files = app.files
    for file in files:
        assert encode(decode(file.read_text())) == file.read_text()

    with_arguments = partial(bill, "acme", 7, plan=(UUID(int=1), date(2030, 1, 1)))
    specs = [
        TaskSpec.cron(with_arguments, "30 2 * * *", tz="Europe/Berlin", singleton=True),
        TaskSpec.periodic(bill, DAY, name="daily", singleton=True),
        TaskSpec.cron(bill, "30 2 * * *", name="paused", singleton=True),
        TaskSpec.worker(asyncio.Event().wait, name="consumer", singleton=True),
    ]
    await sleep_until(at(3, "00:30"))
    await app.run_until(at(3, "01:00"), *specs)
    assert sorted(event.task for event in app.find("attempt_started")) == ["bill", "daily"]
    assert [(event.task, event.count) for event in app.find("runs_missed")] == [("daily", 1)]
    assert app.notices == []
    assert app.files == files


def test_this_release_writes_format_1():
    assert encode(decode(FORMAT_1)) == FORMAT_1.strip()
    store = PostgresLeader("host=127.0.0.1", "My shop")._new_store(durable=True)
    assert "taskglass_my_shop_04a5c116 " in store.place_of("key")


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
async def test_a_damaged_record_holds_its_task_alone_until_it_is_restored(app, damage):
    await app.run_until(at(1, "02:00"), app.nightly())
    [(key, whole)] = app.records().items()
    (app.replace_record if isinstance(damage, str) else app.files[0].write_bytes)(damage)
    health, _ = await app.run_until(at(2), app.nightly(), app.nightly("0 5 * * *", name="other"))
    [reason] = health.reasons
    assert reason.startswith("Task report waits, because its record is damaged")
    assert key in reason
    assert reason in app.notices
    with closing(app.leader._new_store(durable=False)) as store:
        assert store.swap(key, app.records()[key], whole)
    health, _ = await app.run_until(at(2, "01:00"), app.nightly())
    assert (app.starts, health.status) == ([at(1, "05:00"), at(1, "02:30")], "ok")


async def test_a_task_begins_afresh_once_its_damaged_record_is_deleted(app):
    async with app.process(app.nightly()) as sup:
        app.files[0].write_text("{")
        await sleep_until(at(1, "03:00"))
        assert not app.starts
        app.files[0].unlink()
        await eventually_async(lambda: app.starts and sup.health().status == "ok")
    assert app.starts == [at(1, "02:30")]


@pytest.mark.parametrize("field", ["assignee", "rank", "leaving", "edits"])
def test_an_optional_field_that_is_wrong_is_damage(field):
    for wrong in ([], 7, {"every": 1}, [True, "1", True]):
        assert decode(json.dumps(json.loads(FORMAT_1) | {field: wrong})) is None


async def test_records_that_are_deleted_under_the_leader_are_written_again(app):
    async with app.process(app.nightly()):
        app.files[0].unlink()
        await sleep_until(at(2))
    await sleep_until(at(2, "03:00"))
    await app.run_until(at(3), app.nightly())
    assert app.starts == [at(1, "02:30"), at(2, "02:30")]


@both_leaders
async def test_a_newer_record_is_left_alone_and_the_task_waits(app):
    await app.run_until(at(1, "02:00"), app.nightly())
    app.edit_record(version=2, next_tick={"in": "another form"})
    newer = app.records()
    await sleep_until(at(1, "03:00"))
    health, _ = await app.run_until(at(4), app.nightly())
    assert (app.starts, app.records()) == ([], newer)
    assert health.reasons == (app.notices[-1],)
    assert "has format 2, and this release knows 1" in health.reasons[0]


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
        "No task uses the record of report, which w",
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
    broken = [True]
    replace = os.replace

    def failing(source, target):
        if broken:
            broken.append(True)
            raise OSError(code, os.strerror(code))
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    monkeypatch.setattr(record_keeper, "READ_EVERY", 0.01)
    return broken


async def test_a_link_to_records_that_are_out_of_reach_holds_the_task(app, tmp_path):
    (tmp_path / "unmounted").touch()
    app.folder.symlink_to(tmp_path / "unmounted" / "records")
    health, _ = await app.run_until(at(3), app.nightly())
    assert not app.starts
    assert "records cannot be kept, so they wait" in health.reasons[0]


@pytest.mark.parametrize("max_retries", [0, 3])
@pytest.mark.parametrize("full_from", ["the start", "later"])
@pytest.mark.parametrize("room_for", ["this process", "the next"])
async def test_a_tick_waits_for_room(app, monkeypatch, full_from, room_for, max_retries):
    spec = app.nightly(max_retries=max_retries)
    await app.run_until(at(1, "01:00"), spec)
    broken = full_from == "the start" and failing_writes(monkeypatch, errno.ENOSPC)
    async with app.process(spec) as sup:
        broken = broken or failing_writes(monkeypatch, errno.ENOSPC)
        await sleep_until(at(1, "03:00"))
        assert "so they wait: No space left" in sup.health().reasons[0]
        assert not app.starts
        if room_for == "this process":
            broken.clear()
            await eventually_async(lambda: app.starts and sup.health().status == "ok")
    broken.clear()
    await app.run_until(at(2), spec)
    assert (app.starts, app.missed) == ([at(1, "02:30")], [])


async def test_a_claim_waits_for_trouble_that_may_pass(app, monkeypatch):
    app.leader.poll_interval = 0.01
    async with app.process(app.nightly()) as sup:
        broken = failing_writes(monkeypatch, errno.EMFILE)
        await sleep_until(at(1, "02:30"))
        await eventually_async(lambda: len(broken) > 4)
        assert (app.starts, sup.tasks()[0].info().held_by) == ([], "leader")
        assert "Too many open files" in sup.health().reasons[0]
        broken.clear()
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
    others = record_threads()
    async with Supervisor(specs=spec, leader=app.leader, subscribers=recorder, grace=0):
        try:
            await recorder.wait_for("retry_scheduled")
            await eventually_async(lambda: stored(app)["retries"])
            at_the_crash = stored(app)
        finally:
            may_end.set()
    assert at_the_crash["running"]
    # The abandoned thread may end after the block. The save of that would collide with the edit.
    await eventually_async(lambda: record_threads() <= others)
    app.edit_record(**at_the_crash)
    async with app.process(app.periodic(DAY, max_retries=1)):
        await eventually_async(lambda: app.successes)
    assert not app.find("attempt_failed")


def record_threads():
    return {thread for thread in threading.enumerate() if thread.name == "taskglass-records"}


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


@pytest.mark.parametrize("slow", [(os, "replace"), (claims, "inherit")], ids=["disk", "count"])
async def test_a_long_round_is_not_taken_for_a_silent_store(app, monkeypatch, slow):
    specs = [TaskSpec.periodic(app.report, DAY, name=f"t{n}", singleton=True) for n in range(30)]
    await app.run_until(at(1, "01:00"), *specs)
    call = getattr(*slow)
    monkeypatch.setattr(*slow, lambda *args: time.sleep(0.05) or call(*args))
    monkeypatch.setattr(record_keeper, "STORE_TIMEOUT", 1)
    await app.run_until(at(1, "02:00"), *specs)
    assert (len(app.starts), len(app.notices)) == (30, 30)


@pytest.mark.real_time
async def test_a_silent_store_degrades_health(app, monkeypatch):
    may_answer = threading.Event()
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: may_answer.wait() and replace(*paths))
    monkeypatch.setattr(record_keeper, "STORE_TIMEOUT", 0.1)
    async with Supervisor(specs=app.periodic(DAY), leader=app.leader) as sup:
        try:
            [reason] = await eventually_async(lambda: sup.health().reasons)
        finally:
            may_answer.set()
        assert "The store has not answered" in reason
        await eventually_async(lambda: app.successes and sup.health().status == "ok")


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
