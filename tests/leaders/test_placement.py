"""A singleton runs in exactly one of the processes that have it, whoever leads."""

import asyncio
import time
from contextlib import ExitStack
from datetime import timedelta, timezone

import pytest

from leaders.nightly import DAY, HOUR, MINUTE, at, both_leaders, sleep_until
from leaders.test_singletons import Switch
from support import eventually_async
from support.journal import FOLDER
from support.processes import python
from taskglass import Backoff, Supervisor, TaskSpec, current
from taskglass._singletons import record_keeper
from taskglass.testing import Recorder


@pytest.fixture
def quick(app, monkeypatch):
    app.leader.poll_interval = 0.01
    monkeypatch.setattr(record_keeper, "READ_EVERY", 0.02)


def state(sup, name="report"):
    return sup.tasks(name=name)[0].state


async def until(condition):
    """Processes see each other's changes in real time, and wait for the leader in virtual time."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
        await asyncio.sleep(0.5)


@pytest.mark.parametrize("lock", ["file", pytest.param("postgres", marks=pytest.mark.service)])
def test_one_that_only_standbys_have_runs_in_one_and_survives_its_crash(
    lock, request, journal, tmp_path
):
    env = {"JOURNAL": journal.path, "LOCK": tmp_path / "lock"}
    if lock == "postgres":
        env |= {"DSN": request.getfixturevalue("postgres").dsn, "LOCK": "placement"}
    with ExitStack() as stack:

        def start(tasks):
            return stack.enter_context(python(FOLDER / "counting.py", TASKS=tasks, **env))

        leader = start("old")
        journal.await_entry("leader")
        standbys = {each.pid: each for each in (start("old new"), start("old new"))}
        added = journal.await_entry("standby").time
        first = journal.await_entry("new")
        journal.await_entry("new", times=2)
        assert {entry.pid for entry in journal.entries("new")} == {first.pid}
        time.sleep(1.5 - time.time() % 1)  # Between two ticks, so that none is cut short.
        standbys.pop(first.pid).kill()
        killed = time.time()
        second = journal.await_entry("new", not_pid=first.pid)
    assert first.time - added < 15
    assert second.time - killed < 15
    assert {entry.pid for entry in journal.entries("old")} == {leader.pid}
    ticks = [entry.detail for entry in journal.entries("new")]
    assert len(ticks) == len(set(ticks))


@both_leaders
async def test_it_moves_to_the_leader_once_that_has_it(app, quick):
    async with app.process() as leader, app.process(app.nightly()) as standby:
        await sleep_until(at(1, "03:00"))
        assert standby.tasks()[0].run_now()
        await asyncio.sleep(1)
        leader.add(app.nightly())
        await until(lambda: (state(leader), state(standby)) == ("scheduled", "standby"))
        assert not standby.tasks()[0].run_now()
        await sleep_until(at(3))
        assert (leader.health().status, standby.health().status) == ("ok", "ok")
    assert app.starts == [at(1, "02:30"), app.starts[1], at(2, "02:30")]
    assert "Task report runs in this standby." in app.notices
    assert any(notice.startswith("Task report moves to ") for notice in app.notices)


async def test_a_worker_stops_in_the_standby_before_it_starts_in_the_leader(app, quick):
    steps = []

    async def work():
        steps.append("start")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(2)
            steps.append("end")

    spec = TaskSpec.worker(work, name="report", singleton=True)
    async with app.process() as leader, app.process(spec) as standby:
        await until(lambda: state(standby) == "running")
        leader.add(spec)
        await until(lambda: state(leader) == "running")
        assert (steps, state(standby)) == (["start", "end", "start"], "standby")


async def test_one_that_is_canceled_in_the_leader_goes_on_in_a_standby(app, quick):
    async with app.process(app.nightly()) as leader, app.process(app.nightly()) as standby:
        leader.tasks()[0].cancel()
        await until(lambda: state(standby) == "scheduled")
        await sleep_until(at(2))
    assert app.starts == [at(1, "02:30")]


async def test_the_record_of_one_that_a_standby_runs_is_kept(app, quick):
    async with app.process(app.nightly("@yearly", name="other")), app.process(app.nightly()):
        for _ in range(3):
            await asyncio.sleep(4 * DAY)
            time.sleep(0.1)  # The leader looks for unused records at its next read.
    assert len(app.starts) == 12
    assert not [notice for notice in app.notices if "record of report" in notice]


def pool_and_users(*names):
    async def pool():
        current().ready()
        await asyncio.Event().wait()

    need = TaskSpec.worker(pool, name="pool", singleton=True)
    return [TaskSpec.worker(pool, name=name, singleton=True, needs=[need]) for name in names]


async def test_a_need_goes_where_most_need_it_and_takes_them_along(app, quick):
    old, new = pool_and_users("old", "new")
    async with app.process(old) as leader, app.process(old, new) as standby:
        await until(lambda: {task.state for task in standby.tasks()} == {"running"})
        assert {task.state for task in leader.tasks()} == {"standby"}


async def test_one_that_cannot_be_beside_its_need_says_so(app, quick):
    one, two = pool_and_users("one", "two")
    async with app.process(one) as leader, app.process(two) as standby:
        await asyncio.sleep(MINUTE)
        [reason] = standby.health().reasons
        assert reason.startswith("Task two runs nowhere: what it needs (pool) runs in a process")
        assert state(leader, "one") == "running"


@pytest.mark.parametrize(
    "changes",
    [
        {"expression": "0 5 * * *"},
        {"tz": "Europe/Berlin"},
        {"tz": timezone(timedelta(hours=-3))},
        {"timeout": 7, "heartbeat_timeout": 5, "max_retries": None, "jitter": 2},
        {"backoff": Backoff.exponential(3)},
    ],
    ids=lambda changes: " ".join(changes),
)
async def test_an_update_on_a_standby_reaches_the_leader(app, quick, changes):
    async with app.process(app.nightly()) as leader, app.process(app.nightly()) as standby:
        assert standby.tasks()[0].update(**changes)
        await eventually_async(lambda: "edits" in "".join(app.records().values()))
        async with app.process(app.nightly()) as later:
            assert not later.tasks()[0].update(**changes)  # It has them already.
        time.sleep(0.2)
        assert not leader.tasks()[0].update(**changes)
    assert len(app.find("task_updated")) == 3


@both_leaders
async def test_an_update_lasts_until_a_deploy_changes_that_option(app):
    async with app.process(app.nightly()) as sup:
        sup.tasks()[0].update(expression="0 5 * * *")
    await app.run_until(at(2), app.nightly(timeout=HOUR))
    await app.run_until(at(3), app.nightly("0 7 * * *"))
    await app.run_until(at(4), app.nightly())
    assert app.starts == [at(1, "05:00"), at(2, "07:00"), at(3, "02:30")]


async def test_an_update_back_to_the_spec_leaves_no_edit(app):
    async with app.process(app.periodic(DAY)) as sup:
        for every in (HOUR, DAY):
            sup.tasks()[0].update(every=every)
            await asyncio.sleep(1)
            assert ("edits" in app.files[0].read_text()) == (every == HOUR)


async def test_an_update_that_cannot_be_followed_is_reported_and_the_spec_holds(app):
    await app.run_until(at(1, "01:00"), app.nightly())
    app.edit_record(edits={"tz": [0, "Mars/Olympus"]})
    health, _ = await app.run_until(at(1, "01:01"), app.nightly())
    assert health.reasons[0].startswith("An update() of report cannot be followed here")
    await app.run_until(at(2), app.nightly())
    assert app.starts == [at(1, "02:30")]


@pytest.mark.parametrize("change", ["added", "paused", "updated"])
async def test_a_standby_with_no_records_warns_that_a_change_stays_with_it(app, change, caplog):
    recorder = Recorder()
    leader = Switch(free=False)
    async with Supervisor(specs=app.nightly(), leader=leader, subscribers=recorder) as sup:
        await asyncio.sleep(1)
        assert not recorder.find("record_notice")
        if change == "added":
            sup.add(app.nightly(name="other"))
        elif change == "paused":
            sup.tasks()[0].pause()
        else:
            sup.tasks()[0].update(expression="@hourly")
        await sleep_until(at(2))
    [notice] = recorder.find("record_notice")
    assert f"was {change} in a standby" in notice.error.message
    assert "Switch keeps no records" in caplog.text
    assert not app.starts
