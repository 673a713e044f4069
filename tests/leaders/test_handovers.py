"""Two live supervisors share a real lock and its records."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack

import pytest

from leaders.nightly import quick_leader
from support import eventually, eventually_async
from support.postgres import PASSWORD, Proxy
from taskglass import (
    Backoff,
    FatalError,
    FileLeader,
    Leader,
    PostgresLeader,
    Supervisor,
    TaskSpec,
    current,
)
from taskglass._engine.observe import health
from taskglass._singletons import record_keeper
from taskglass.testing import Recorder

pytestmark = pytest.mark.real_time


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(record_keeper, "READ_EVERY", 0.05)
    monkeypatch.setattr("taskglass._singletons.leaders.file._NEW_FILE_WAIT", 0)
    monkeypatch.setattr(Leader, "_standby_wait", 0.3)


@pytest.fixture(params=["file", pytest.param("postgres", marks=pytest.mark.service)])
def leader(request, tmp_path):
    if request.param == "postgres":  # No test could wait out this lease.
        return quick_leader(request.getfixturevalue("postgres").dsn, tmp_path.name, 600)
    leader = FileLeader(tmp_path / "lock")
    leader.poll_interval = 0.05
    return leader


class Processes(AsyncExitStack):
    async def start(self, leader, *specs, **options):
        """A supervisor that has become leader or standby, and its events."""
        heard = Recorder()
        sup = Supervisor(
            specs=specs, leader=leader, subscribers=heard, log_failures=False, **options
        )
        await self.enter_async_context(sup)
        await heard.wait_for("leadership_changed")
        return sup, heard


class Work:
    """A plain function that never looks at `stopping`."""

    def __init__(self):
        self.may_end = threading.Event()
        self.ticks = []
        self.inside = 0
        self.most = 0

    def __call__(self):
        self.ticks.append(current().scheduled_at)
        self.inside += 1
        self.most = max(self.most, self.inside)
        self.may_end.wait(60)
        self.inside -= 1


async def nothing():
    pass


def often(name="often"):
    return TaskSpec.periodic(nothing, every=0.05, name=name, singleton=True)


def state(sup, name):
    return sup.tasks(name=name)[0].state


async def test_the_lead_moves_as_a_shutdown_begins_and_a_claim_stays_behind(leader):
    work = Work()
    specs = often(), TaskSpec.periodic(work, every=3_600, name="slow", singleton=True)
    async with Processes() as processes:
        old, _ = await processes.start(leader, *specs)
        new, heard = await processes.start(leader, *specs)
        await eventually_async(lambda: work.inside)
        old.request_shutdown()
        await heard.wait_for("attempt_succeeded", task="often", times=5)
        assert (state(old, "slow"), state(new, "slow")) == ("stopping", "standby")
        assert (old.stats().leader, new.health().status) == (False, "ok")
        work.may_end.set()
        await eventually_async(lambda: state(new, "slow") == "scheduled")
    assert (len(work.ticks), heard.find("attempt_failed")) == (1, [])


async def test_the_next_leader_answers_for_a_run_that_hangs_elsewhere(leader, monkeypatch):
    monkeypatch.setattr("taskglass._engine.dispatch.timing.OVERDUE_SLACK", 0.0)
    work = Work()
    spec = TaskSpec.periodic(work, every=0.25, name="hung", singleton=True, delay=0)
    async with Processes() as processes:
        old, heard_old = await processes.start(leader, spec, grace=0)
        new, heard = await processes.start(leader, spec)
        await eventually_async(lambda: work.inside)
        assert (await old.shutdown()).aborted
        await heard.wait_for("runs_missed")
        await eventually_async(lambda: len(new.health().reasons) == 2)
        overdue, held = new.health().reasons
        assert "hung is overdue" in overdue
        assert "hung cannot start: its code still runs in" in held
        work.may_end.set()
        second = await heard.wait_for("attempt_succeeded")
    missed = [e for e in heard.find("runs_missed") if e.seq < second.seq]
    missed = sum(e.count for e in missed + heard_old.find("runs_missed"))
    # The first run is off the grid, and the next tick is the first that is an interval later.
    assert (work.ticks[1] - work.ticks[0]).total_seconds() / 0.25 - missed == pytest.approx(
        1.45, abs=0.56
    )
    assert (work.most, heard.find("attempt_failed")) == (1, [])  # It did all its work in the end.


async def test_a_pause_or_a_resume_in_any_process_reaches_all(leader):
    async with Processes() as processes:
        one, heard = await processes.start(leader, often())
        two, _ = await processes.start(leader, often())
        assert two.tasks()[0].pause()
        await eventually_async(lambda: state(one, "often") == "paused")
        three, _ = await processes.start(leader, often())
        await eventually_async(lambda: state(three, "often") == "paused")
        runs = len(heard.find("attempt_started"))
        assert three.tasks()[0].resume()
        await heard.wait_for("attempt_started", times=runs + 1)
        await eventually_async(lambda: state(two, "often") == "standby")


async def test_a_leader_that_is_down_leaves_its_singletons_to_a_standby_that_is_well(leader):
    async def crash():
        raise OSError

    crashing = TaskSpec.worker(crash, critical=True, backoff=Backoff.constant(0.01))
    specs = often(), TaskSpec.worker(asyncio.Event().wait, name="worker", singleton=True)
    async with Processes() as processes:
        old, heard_old = await processes.start(leader, crashing, *specs)
        await eventually_async(lambda: old.health().status == "down")
        runs = len(heard_old.find("attempt_succeeded"))
        await heard_old.wait_for("attempt_succeeded", times=runs + 10)
        assert not heard_old.find("attempt_canceled")  # Alone, it keeps them.
        _, heard = await processes.start(leader, *specs)
        await heard.wait_for("attempt_started", task="worker")
        assert state(old, "worker") == "standby"
        await eventually_async(lambda: state(old, "often") == "standby")


def fatal(name):
    async def fail():
        raise FatalError

    return TaskSpec.periodic(fail, every=0.05, name=name, singleton=True)


async def test_a_leader_whose_singleton_has_failed_leaves_it_to_a_standby(leader):
    async with Processes() as processes:
        old, heard_old = await processes.start(leader, fatal("often"))
        await heard_old.wait_for("task_finished")
        assert old.stats().leader
        _, heard = await processes.start(leader, often())
        await heard.wait_for("attempt_succeeded")


async def test_one_that_fails_everywhere_is_tried_once_in_each_process_and_moves_no_other(leader):
    async with Processes() as processes:
        _, heard_one = await processes.start(leader, often(), fatal("x"))
        _, heard_two = await processes.start(leader, often(), fatal("x"))
        await heard_two.wait_for("task_finished")
        runs = len(heard_one.find("attempt_succeeded"))
        await heard_one.wait_for("attempt_succeeded", times=runs + 10)
        assert len(heard_one.find("attempt_started", task="x")) == 1
        assert [event.task for event in heard_two.find("attempt_started")] == ["x"]


async def test_a_leader_whose_loop_is_stuck_leaves_its_singletons(leader, monkeypatch):
    monkeypatch.setattr(health, "LOOP_STUCK_AFTER", 1)
    heard = Recorder()
    standby = Supervisor(specs=often(), leader=leader, subscribers=heard)
    async with Processes() as processes:
        spec = TaskSpec.cron(nothing, "@yearly", name="often", singleton=True)
        await processes.start(leader, spec)
        standby.start_in_thread()
        eventually(lambda: standby.stats().names["often"].last_success)  # This blocks the loop.
        await asyncio.to_thread(standby.shutdown_blocking)


@pytest.mark.service
async def test_a_claim_outlasts_the_session_and_the_other_singletons_go_on(postgres):
    leader = quick_leader(postgres.dsn, "outlasts", 1)
    work = Work()
    specs = often(), TaskSpec.periodic(work, every=3_600, name="slow", singleton=True)
    async with Processes() as processes:
        both = [await processes.start(leader, *specs) for _ in range(2)]
        await eventually_async(lambda: work.inside)
        postgres.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE application_name = 'taskglass:outlasts'"
        )
        await both[0][1].wait_for("attempt_aborted")
        lapsed = time.time() + 3  # If it were not renewed.
        await eventually_async(
            lambda: any((sup.stats().names["often"].last_success or 0) > lapsed for sup, _ in both)
        )
        work.may_end.set()
        await eventually_async(lambda: any(state(sup, "slow") == "scheduled" for sup, _ in both))
    assert len(work.ticks) == 1


@pytest.mark.service
async def test_a_run_whose_claim_cannot_be_renewed_after_a_handover_is_stopped(postgres):
    spec = TaskSpec.worker(asyncio.Event().wait, singleton=True, on_shutdown="finish")
    with Proxy(postgres.port) as proxy:
        async with Processes() as processes:
            leader = quick_leader(proxy.dsn, "unrenewed", 1)
            old, heard_old = await processes.start(leader, spec, grace=60, drain_timeout=0.1)
            await heard_old.wait_for("attempt_started")
            old.request_shutdown()
            await eventually_async(lambda: not postgres.lock_holders("unrenewed"))
            proxy.freeze()
            direct = PostgresLeader(postgres.dsn, "unrenewed", lease=1)
            _, heard = await processes.start(direct, spec, grace=0)
            started = await heard.wait_for("attempt_started")
            assert heard_old.find("attempt_canceled")[0].time_ns < started.time_ns


@pytest.mark.service
async def test_two_services_with_roles_of_their_own_share_a_database(postgres):
    async with Processes() as processes:
        services = []
        for name in ("shop", "Shop"):
            role = f"role{len(services)}"
            postgres.query(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
            postgres.query(f"GRANT CREATE ON SCHEMA public TO {role}")
            leader = quick_leader(postgres.dsn.replace("app:", f"{role}:"), name, 600)
            services.append(await processes.start(leader, often("o'clock; -- \N{SNOWMAN}")))
        services[0][0].tasks()[0].pause()
        await services[1][1].wait_for("attempt_succeeded", times=10)
        assert [sup.health().status for sup, _ in services] == ["ok", "ok"]


def test_a_store_swaps_atomically_and_knows_who_lives(leader):
    one, two = (leader._new_store(durable=True) for _ in range(2))
    assert [one.swap("k", None, "a"), two.swap("k", None, "b")] == [True, False]
    assert [two.swap("k", "a", "0"), one.swap("k", "a", None)] == [True, False]

    def count(store):
        for _ in range(30):
            while not store.swap("k", old := store.read(["k"])["k"], str(int(old) + 1)):
                pass

    (thread := threading.Thread(target=count, args=[two])).start()
    count(one)
    thread.join()
    assert (one.keys(), one.read(["k", "other"])) == (["k"], {"k": "60"})
    one.keep_alive("me")
    two.forget_dead()
    assert [two.is_alive("me"), two.is_alive("you")] == [True, False]
    one.forget("me")
    assert [two.is_alive("me"), one.swap("k", "60", None), two.keys()] == [False, True, []]
    one.close()
    two.close()
