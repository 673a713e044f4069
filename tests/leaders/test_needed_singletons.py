"""Singletons that need each other, as the lead moves."""

import asyncio

import pytest

from leaders.nightly import DAY, HOUR, MINUTE, at, sleep_until
from leaders.test_singletons import Switch
from support import eventually_async
from taskglass import Backoff, DependencyError, Supervisor, TaskSpec, current
from taskglass._singletons import record_keeper
from taskglass.testing import Recorder, wall_clock


@pytest.fixture(autouse=True)
def quick(app, monkeypatch):
    app.leader.poll_interval = 0.01
    monkeypatch.setattr(record_keeper, "READ_EVERY", 0.02)


class Tokens:
    """A needed schedule that numbers its runs, and a dependent that notes what it gets."""

    def __init__(self, kind, **options):
        self.issued = []
        self.seen = []
        build = getattr(TaskSpec, kind)
        schedule = {"cron": "0 3 * * *", "periodic": DAY}[kind]
        self.provider = build(self.issue, schedule, name="issue", singleton=True, **options)
        self.user = TaskSpec.cron(self.use, "30 * * * *", singleton=True, needs=[self.provider])

    async def issue(self):
        self.issued.append(wall_clock().replace(second=0, microsecond=0))
        return len(self.issued)

    async def use(self):
        try:
            self.seen.append(current().need(self.provider))
        except DependencyError as error:
            self.seen.append("elsewhere" if "in another process" in str(error) else error)


@pytest.mark.parametrize("delay", [0, 10])
async def test_a_periodic_one_runs_once_to_give_each_leader_its_value(app, delay):
    tokens = Tokens("periodic", delay=delay * MINUTE)
    for hour in ("01:10", "02:10"):
        await app.run_until(at(1, hour), tokens.user)
    assert tokens.issued == [at(1, f"00:{delay}"), at(1, f"01:{10 + delay}")]
    assert tokens.seen == [1, 2]


async def test_a_cron_one_is_ready_from_its_record_and_runs_only_at_its_ticks(app):
    tokens = Tokens("cron")
    await app.run_until(at(1, "02:00"), tokens.user)
    async with app.process(tokens.user) as sup:
        assert not sup.stats().ready
        await sleep_until(at(2, "01:00"))
    tokens.seen.clear()
    async with app.process(tokens.user) as sup:
        assert sup.stats().ready
        await sleep_until(at(2, "04:00"))
    assert tokens.issued == [at(1, "03:00"), at(2, "03:00")]
    assert tokens.seen == ["elsewhere", "elsewhere", 2]


@pytest.mark.parametrize(
    ("kind", "away", "gets"),
    [("periodic", 0, 1), ("periodic", HOUR, 3), ("cron", HOUR, 1), ("cron", DAY, "elsewhere")],
)
async def test_a_leader_that_returns_keeps_only_the_latest_value(app, tmp_path, kind, away, gets):
    tokens = Tokens(kind)
    leader = app.leader
    barred = []
    campaign = leader.campaign

    def bar_the_first():
        for held in campaign():
            if barred:
                raise OSError
            yield held

    leader.campaign = bar_the_first
    async with app.process(tokens.user) as first:
        await sleep_until(at(1, "04:00"))
        barred.append(True)
        await eventually_async(lambda: not first.stats().leader)
        if away:
            app.leader = type(leader)(tmp_path / "lock")
            async with app.process(tokens.user) as second:
                await eventually_async(lambda: second.stats().leader)
                await asyncio.sleep(away)
        barred.clear()
        await eventually_async(lambda: first.stats().leader)
        await asyncio.sleep(HOUR)
    assert tokens.seen[-1] == gets


@pytest.mark.parametrize(
    ("kind", "away", "gets"), [("periodic", 0, 2), ("cron", HOUR, 1), ("cron", DAY, "elsewhere")]
)
async def test_without_records_a_value_that_may_be_old_is_dropped(kind, away, gets):
    tokens = Tokens(kind)
    lock = Switch()
    async with Supervisor(specs=tokens.user, leader=lock, log_failures=False) as sup:
        await sleep_until(at(1, "04:00"))
        lock.turn(sup, False)
        await asyncio.sleep(away)
        lock.turn(sup, True)
        await asyncio.sleep(HOUR)
    assert tokens.seen[-1] == gets


async def test_a_pause_leaves_a_standby_ready(app):
    tokens = Tokens("periodic")
    async with app.process(tokens.user) as leader, app.process(tokens.user) as standby:
        leader.tasks(name="issue")[0].pause()
        await eventually_async(lambda: standby.tasks(name="issue")[0].state == "paused")
        stats = standby.stats()
        assert (stats.ready, stats.needs["issue"].standby) == (True, True)
        assert (leader.stats().ready, leader.stats().needs["issue"].standby) == (True, False)


def moves(recorder):
    return [event for event in recorder.find("record_notice") if "moves to" in event.detail]


@pytest.mark.real_time
async def test_a_worker_that_moves_stops_after_the_run_that_needs_it(app):
    may_end = asyncio.Event()
    old = Recorder()
    new = Recorder()

    async def hold():
        current().ready()
        await asyncio.Event().wait()

    async def crash():
        raise OSError

    pool = TaskSpec.worker(hold, name="pool", singleton=True)
    db = TaskSpec.worker(hold, name="db", singleton=True, needs=[pool])
    run = TaskSpec.periodic(may_end.wait, DAY, name="run", singleton=True, needs=[db])
    app.leader._standby_wait = 0.1
    crashing = TaskSpec.worker(crash, critical=True, backoff=Backoff.constant(0.01))
    options = {"leader": app.leader, "log_failures": False}
    async with Supervisor(specs=[run, crashing], subscribers=old, **options):
        await old.wait_for("attempt_started", task="run")
        async with Supervisor(specs=run, subscribers=new, **options):
            await eventually_async(lambda: len(moves(old)) == 3)
            may_end.set()
            await new.wait_for("attempt_started", task="db")
    ends = [e for e in old.events if e.kind in ("attempt_succeeded", "attempt_canceled")]
    assert [(e.task, e.kind) for e in ends if e.task != "crash"] == [
        ("run", "attempt_succeeded"),
        ("db", "attempt_canceled"),
        ("pool", "attempt_canceled"),
    ]
    assert not new.find("attempt_started", task="run")
