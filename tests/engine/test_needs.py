"""`needs`: start in order, stop in reverse, and restart only what depends on a crash."""

import asyncio
import gc
import weakref
from contextlib import suppress
from functools import partial

import pytest

from support.bodies import Script, boom, forever, now, ok, recorded, settle, stubborn
from taskglass import (
    Backoff,
    CapacityError,
    ConfigError,
    DependencyError,
    DuplicateTaskError,
    FatalError,
    FileLeader,
    NotRunningError,
    Supervisor,
    TaskSpec,
    current,
)


class Services:
    """Workers that take a second to be ready and a second to stop, and say when they do."""

    def __init__(self):
        self.log = []
        self.crashes = {}

    def worker(self, name, *needs, hangs=False, **options):
        async def serve():
            self.log.append((now(), "start", name))
            self.crashes[name] = crash = asyncio.get_running_loop().create_future()
            try:
                await asyncio.sleep(1)
                current().ready(f"{name}#{current().attempt}")
                raise await crash
            except asyncio.CancelledError:
                await (stubborn() if hangs else asyncio.sleep(1))
                raise
            finally:
                self.log.append((now(), "end", name))

        options.setdefault("backoff", Backoff.constant(5))
        return TaskSpec.worker(serve, name=name, needs=needs, **options)

    def times(self, what):
        return [(name, time) for time, kind, name in self.log if kind == what]


async def test_a_graph_starts_in_order_and_stops_in_reverse():
    services = Services()
    db = services.worker("db")
    cache = services.worker("cache", db)
    queue = services.worker("queue", db)
    async with recorded(specs=services.worker("api", cache, queue)) as (sup, events):
        assert not sup.stats().ready
        await sup.ready()
        assert (now(), sup.stats().ready) == (2, True)
        await asyncio.sleep(8)
    assert services.times("start") == [("db", 0), ("cache", 1), ("queue", 1), ("api", 2)]
    assert services.times("end") == [("api", 11), ("cache", 12), ("queue", 12), ("db", 13)]
    changes = [(e.task, e.detail) for e in events.find("readiness_changed")]
    assert changes == [(name, "ready") for name in ("db", "cache", "queue")] + [
        (name, "not_ready") for name in ("cache", "queue", "db")
    ]


@pytest.mark.parametrize(
    ("hung", "ends"),
    [("api", [25, 26, 27]), ("cache", [11, 27.5, 28.5]), ("db", [11, 12, 30.5])],
)
async def test_a_member_that_hangs_leaves_those_below_it_time_to_stop(hung, ends):
    services = Services()
    spec = ()
    for name in "db", "cache", "api":
        spec = (services.worker(name, *spec, hangs=name == hung),)
    async with Supervisor(specs=spec, grace=20) as sup:
        await asyncio.sleep(10)
    assert services.times("end") == list(zip(("api", "cache", "db"), ends, strict=True))
    assert [task.name for task in (await sup.shutdown()).aborted] == [hung]


@pytest.mark.parametrize("grace", [0.1, 1, 2, 5])
async def test_with_a_short_grace_too_only_the_hung_member_is_aborted(grace):
    async def serve():
        current().ready()
        await forever()

    spec = ()
    for name in "db", "cache", "api":
        spec = TaskSpec.worker(stubborn if name == "api" else serve, name=name, needs=spec)
    async with recorded(specs=spec, grace=grace, log_failures=False) as (_, events):
        await settle()
    assert [(event.task, event.outcome) for event in events.find("task_finished")] == [
        ("api", "force_aborted"),
        ("cache", "canceled"),
        ("db", "canceled"),
    ]


async def test_a_crash_restarts_the_dependents_and_nobody_else():
    services = Services()
    db = services.worker("db")
    mail = services.worker("mail")
    cache = services.worker("cache", db, max_retries=0)
    specs = [services.worker("api", cache, max_retries=0), services.worker("news", mail)]
    async with recorded(specs=specs, log_failures=False) as (sup, events):
        await asyncio.sleep(10)
        services.log.clear()
        services.crashes["db"].set_result(OSError())
        await asyncio.sleep(2)
        held = {task.name: task.info().held_by for task in sup.tasks(state="ready")}
        assert held == {"cache": "need:db", "api": "need:cache"}
        await asyncio.sleep(8)
        assert services.times("end") == [("db", 10), ("api", 11), ("cache", 11)]
        assert services.times("start") == [("db", 15), ("cache", 16), ("api", 17)]
    assert [event.task for event in events.find("retry_scheduled")] == ["db"]


@pytest.mark.parametrize("make", [TaskSpec.once, partial(TaskSpec.restartable, max_retries=0)])
async def test_a_job_with_no_retries_does_not_run_again_when_it_loses_its_need(make):
    services = Services()
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(make(forever, needs=services.worker("db")))
        await asyncio.sleep(2)
        services.crashes["db"].set_result(OSError())
        outcome = await asyncio.wait_for(handle, 600)
    assert (outcome.kind, outcome.attempts, type(outcome.error)) == ("failed", 1, DependencyError)


async def test_a_job_that_loses_its_need_runs_again_with_the_new_value():
    services = Services()
    seen = []
    db = services.worker("db")

    async def job():
        seen.append(current().need(db))
        await asyncio.sleep(3)

    async with recorded(log_failures=False) as (sup, events):
        handle = sup.add(TaskSpec.restartable(job, needs=db, timeout=4))
        await asyncio.sleep(2)
        services.crashes["db"].set_result(OSError())
        assert (await handle).ok
    assert seen == ["db#1", "db#2"]
    assert [event.streak for event in events.find("attempt_canceled", task="job")] == [0]


async def test_a_protected_step_ends_before_the_interrupt():
    services = Services()
    steps = []
    db = services.worker("db")

    async def consume():
        with current().protect():
            await asyncio.sleep(3)
            steps.append((now(), current().need(db)))
        await forever()

    async with Supervisor(specs=TaskSpec.worker(consume, needs=db), log_failures=False):
        await asyncio.sleep(2)
        services.crashes["db"].set_result(OSError())
        await asyncio.sleep(10)
    assert steps == [(4, "db#1"), (11, "db#2")]


@pytest.mark.parametrize(("raises", "attempts"), [(False, 1), (True, 2)])
async def test_a_thread_that_never_knew_is_repeated_only_if_it_failed(raises, attempts):
    services = Services()

    def job():
        if current().attempt == 1:
            current().call_on_loop(asyncio.sleep, 0.01)
            current().call_on_loop(services.crashes["db"].set_result, OSError())
            current().call_on_loop(asyncio.sleep, 0.01)
            if raises:
                raise ConnectionError

    async with Supervisor(log_failures=False) as sup:
        outcome = await sup.add(TaskSpec.restartable(job, needs=services.worker("db")))
    assert (outcome.kind, outcome.attempts) == ("completed", attempts)


@pytest.mark.parametrize("how", ["fatal", "canceled"])
async def test_when_a_need_ends_for_good_its_dependents_fail_with_the_cause(how):
    services = Services()
    db = services.worker("db")
    job = TaskSpec.restartable(forever, needs=services.worker("cache", db))
    async with Supervisor(log_failures=False) as sup:
        handles = [sup.add(job), sup.add(job, delay=99), *[sup.submit(job, slot=1) for _ in "ab"]]
        await asyncio.sleep(5)
        handles += sup.tasks(name="cache")
        if how == "fatal":
            services.crashes["db"].set_result(cause := FatalError("bad password"))
        else:
            cause = sup.tasks(name="db")[0].cancel() and None
        outcomes = [await handle for handle in handles]
        assert {(each.kind, type(each.error)) for each in outcomes} == {("failed", DependencyError)}
        assert outcomes[-1].error.__cause__ is cause
        assert f"db ended {how}" in str(outcomes[-1].error)
        with pytest.raises(DependencyError):
            await sup.ready()
        assert not (sup.stats().ready or sup.tasks())
        sup.add(job)
        await sup.ready()
        sup.request_shutdown()


async def test_a_schedule_is_ready_from_its_first_success_with_what_it_last_returned():
    token = TaskSpec.periodic(Script(OSError(), 0), 10, backoff=Backoff.constant(2))

    async def job():
        return now(), current().need(token)

    async with Supervisor(log_failures=False) as sup:
        assert (await sup.add(TaskSpec.once(job, needs=token))).value == (2, 2)
        await asyncio.sleep(10)
        assert (await sup.add(TaskSpec.once(job, needs=token))).value == (12, 3)


async def test_a_task_that_was_ready_before_anybody_needed_it_serves_at_once():
    token = TaskSpec.periodic(Script(0), 3600)
    db = Services().worker("db")
    async with Supervisor(specs=[token, db]) as sup:
        await asyncio.sleep(5)
        spec = TaskSpec.once(lambda: (current().need(token), current().need(db)), needs=[token, db])
        assert (await sup.add(spec)).value == (1, "db#1")
        assert len(sup.tasks()) == 2


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("at_start", [True, False])
async def test_a_need_is_added_once_however_it_is_listed(order, at_start):
    db = TaskSpec.worker(forever)
    specs = [db, TaskSpec.worker(ok, needs=db), TaskSpec.worker(boom, needs=[db, db])][::order]
    async with Supervisor(specs=specs if at_start else ()) as sup:
        handles = [] if at_start else [sup.add(spec) for spec in specs]
        assert sorted(task.name for task in sup.tasks()) == ["boom", "forever", "ok"]
        assert set(handles) <= set(sup.tasks())


async def test_another_task_of_the_spec_takes_over():
    async def serve(value):
        current().ready(value)
        await forever()

    db = TaskSpec.worker(serve)
    job = TaskSpec.once(lambda: current().need(db), needs=db)
    async with Supervisor() as sup:
        with pytest.raises(ConfigError, match="takes arguments"):
            sup.add(job)
        first = sup.add(db, 1)
        _ = sup.add(db, 2)
        assert (await sup.add(job)).value == 1
        first.cancel()
        await first
        assert (await sup.add(job)).value == 2


async def test_run_returns_when_only_needs_are_left():
    services = Services()
    (outcome,) = await Supervisor().run(TaskSpec.once(Script(2), needs=services.worker("db")))
    assert (outcome.ok, services.times("end")) == (True, [("db", 4)])


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_job_that_ends_in_the_grace_hands_its_result_to_the_worker(threaded):
    written = []

    async def write():
        current().ready(inbox := asyncio.Queue())
        while True:
            item = await inbox.get()
            with current().protect():
                await asyncio.sleep(1)
                written.append(item)

    async def job():
        await asyncio.sleep(0.2)
        current().need(writer).put_nowait("result")

    writer = TaskSpec.worker(write)
    body = (lambda: current().call_on_loop(job)) if threaded else job
    sup = Supervisor()
    await sup.start()
    sup.add(TaskSpec.once(body, needs=writer))
    await asyncio.sleep(0.1)
    assert (await sup.shutdown()).clean
    assert written == ["result"]


async def test_a_shutdown_reports_jobs_whose_need_was_never_ready_at_once_if_it_has_ended():
    sup = Supervisor(log_failures=False)
    await sup.start()
    sup.add(TaskSpec.once(ok, needs=TaskSpec.worker(boom, backoff=Backoff.constant(60))), 7)
    await settle()
    report = await sup.shutdown()
    assert ([job.args for job in report.undone], now()) == ([(7,)], 0)
    with pytest.raises(NotRunningError):
        await sup.ready()


async def test_a_long_wait_degrades_health_and_names_the_need():
    db = TaskSpec.worker(forever, name="db")
    async with Supervisor(grace=1) as sup:
        handles = [sup.add(TaskSpec.once(ok, needs=db)) for _ in range(3)]
        await asyncio.sleep(59)
        assert sup.health().status == "ok"
        await asyncio.sleep(2)
        (reason,) = sup.health().reasons
        assert reason == "Task ok has waited 61 s for db, which it needs, to be ready."
        need = (stats := sup.stats()).needs["db"]
        assert (need.ready, need.waiting, need.needed_by) == (False, 3, ("ok",))
        assert (stats.names["ok"].held, handles[0].info().needs) == ({"need:db": 3}, ("db",))
        for handle in handles:
            handle.cancel()
        assert sup.health().status == "ok"


def test_ready_blocking_waits_and_names_what_is_missing():
    def connect():
        current().wait(0.05)
        current().ready()
        current().wait()

    with Supervisor(specs=TaskSpec.worker(forever, needs=TaskSpec.worker(connect))) as sup:
        sup.ready_blocking(30)
        sup.add(TaskSpec.worker(ok, needs=TaskSpec.worker(forever, name="never")))
        with pytest.raises(TimeoutError, match=r": never\."):
            sup.ready_blocking(0.01)


async def test_a_refused_task_adds_no_need():
    db = TaskSpec.worker(forever, name="db")
    job = TaskSpec.once(ok, needs=[TaskSpec.worker(forever), db])
    async with Supervisor(max_tasks=2) as sup:
        with pytest.raises(CapacityError):
            sup.add(job)
        assert not sup.tasks()
    async with Supervisor(specs=TaskSpec.worker(forever, name="db")) as sup:
        with pytest.raises(DuplicateTaskError):
            sup.add(job)
        assert len(sup.tasks()) == 1


async def test_add_when_ready_waits_for_room_for_the_needs_too():
    services = Services()
    job = TaskSpec.once(ok, needs=[services.worker("db"), services.worker("cache")])
    async with Supervisor(max_tasks=3) as sup:
        sup.add(Script(5)), sup.add(Script(9))
        handle = await sup.add_when_ready(job)
        assert (now(), (await handle).ok) == (9, True)
    async with Supervisor(max_tasks=2) as sup:
        with pytest.raises(CapacityError):
            await sup.add_when_ready(job)


@pytest.mark.parametrize(
    ("needs", "says"),
    [
        (forever, "a list of specs"),
        ("db", "a list of specs"),
        ([TaskSpec.once(ok)], "only a worker or a schedule"),
        ([TaskSpec.worker(ok, singleton=True)], "could never start on a standby"),
        ([TaskSpec.worker(ok) for _ in range(33)], "at most 32"),
    ],
)
def test_wrong_needs_are_refused(needs, says):
    with pytest.raises(ConfigError, match=says):
        TaskSpec.once(ok, needs=needs)


async def test_ready_and_need_say_when_they_do_not_apply():
    async with Supervisor(log_failures=False) as sup:
        assert "is for workers" in str((await sup.add(lambda: current().ready())).error)
        outcome = await sup.add(lambda: current().need(TaskSpec.worker(ok)))
        assert "needs=[that same spec]" in str(outcome.error)


async def test_nothing_keeps_the_value_or_the_function_of_a_need_that_has_ended():
    class Connection:
        async def hold(self):
            current().ready(self)
            with suppress(asyncio.CancelledError):
                await forever()

    async with Supervisor() as sup:
        alive = weakref.ref(connection := Connection())
        await sup.add(TaskSpec.once(ok, needs=TaskSpec.worker(connection.hold)))
        del connection
        (worker,) = sup.tasks()
        worker.cancel()
        await worker
        await sup.add(ok)
        gc.collect()
        assert (alive(), sup.stats().needs) == (None, {})


async def test_dependents_are_interrupted_before_their_need_begins_to_close():
    async def hold():
        current().ready(connection := {"open": True})
        try:
            await forever()
        finally:
            connection["open"] = False
            await asyncio.sleep(1)

    async def query():
        for _ in range(20):
            await asyncio.sleep(0.1)
            assert current().need(db)["open"]

    db = TaskSpec.worker(hold)
    async with Supervisor() as sup:
        needed = sup.add(db)
        job = sup.add(TaskSpec.restartable(query, needs=db))
        await asyncio.sleep(1)
        needed.cancel_attempt()
        assert not sup.stats().ready
        assert ((await job).kind, job.outcome.attempts) == ("completed", 2)


async def test_a_job_that_keeps_losing_its_need_degrades_health_until_it_ends():
    async def session():
        current().ready()
        await asyncio.sleep(5 if current().attempt <= 6 else 1_000)

    async with Supervisor() as sup:
        job = sup.add(TaskSpec.restartable(Script(10), name="send", needs=TaskSpec.worker(session)))
        await asyncio.sleep(22)
        assert sup.health().status == "ok"
        await asyncio.sleep(6)
        assert "send was interrupted 5 times in a row" in sup.health().reasons[0]
        assert (await job).ok and sup.health().status == "ok"


async def test_a_singleton_with_no_retries_runs_a_tick_once_although_its_need_restarts(tmp_path):
    async def hold():
        current().ready()
        await asyncio.sleep(65 if current().attempt == 1 else 1_000)

    charge = Script(10)
    spec = TaskSpec.cron(
        charge, "* * * * *", singleton=True, max_retries=0, needs=TaskSpec.worker(hold)
    )
    async with recorded(specs=[spec], leader=FileLeader(tmp_path / "lock")) as (_, events):
        await asyncio.sleep(135)
    assert [e.error.type for e in events.find("attempt_failed", task="Script")] == [
        "DependencyError"
    ]
    assert [round(start) for start in charge.starts] == [60, 120]
