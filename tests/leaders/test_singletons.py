"""What singleton tasks do as the lead comes and goes, with a lock that the test works."""

import asyncio
import threading
import time
from datetime import timedelta

import pytest

from support import eventually, eventually_async
from taskglass import Backoff, ConfigError, Leader, Supervisor, TaskSpec, current
from taskglass._singletons import election
from taskglass.testing import Recorder, wall_clock


class Switch(Leader):
    poll_interval = 0.005

    def __init__(self, free=True, lease=None):
        self.free = free
        self.lease = lease
        self.held = False
        self.campaigns = 0
        self.polls = 0
        self.answering = threading.Event()
        self.answering.set()
        self.error = None

    def campaign(self):
        self.campaigns += 1
        try:
            while self.answering.wait():
                self.polls += 1
                if self.error:
                    raise self.error
                if self.held and not self.free:
                    raise ConnectionError("taken away")
                self.held = self.free
                yield self.held
        finally:
            self.held = False

    def turn(self, sup, free):
        """It blocks the loop, so no virtual time passes."""
        self.free = free
        eventually(lambda: sup.stats().leader == free, every=0.001)

    def await_polls(self, count=5):
        target = self.polls + count
        eventually(lambda: self.polls >= target, every=0.001)


async def forever():
    await asyncio.Event().wait()


def noting(ticks):
    async def note():
        ticks.append(f"{current().scheduled_at:%M:%S}")

    return note


def changes(recorder):
    return [(e.detail, e.error and e.error.type) for e in recorder.find("leadership_changed")]


async def test_a_singleton_needs_a_leader():
    async with Supervisor() as sup:
        assert sup.stats().leader is None
        with pytest.raises(ConfigError, match="has no leader"):
            sup.add(TaskSpec.worker(forever, singleton=True))


async def test_a_standby_is_visible_healthy_and_runs_its_other_tasks():
    ticks = []
    others = []
    recorder = Recorder()
    async with Supervisor(leader=Switch(free=False), subscribers=recorder) as sup:
        handle = sup.add(TaskSpec.periodic(noting(ticks), every=60, singleton=True, critical=True))
        sup.add(TaskSpec.periodic(noting(others), every=60, name="other"))
        await asyncio.sleep(590)
        assert not handle.run_now()
        stats = sup.stats()
        assert (handle.state, stats.leader, stats.states["standby"]) == ("standby", False, 1)
        assert stats.names["note"].success_deadline is None
        assert sup.health().status == "ok"
    assert (len(ticks), len(others)) == (0, 10)
    assert changes(recorder) == [("standby", None)]
    assert handle.outcome.kind == "canceled"


SCHEDULES = {
    "periodic": lambda fn, **options: TaskSpec.periodic(fn, every=60, singleton=True, **options),
    "cron": lambda fn, **options: TaskSpec.cron(fn, "* * * * *", singleton=True, **options),
}
each_schedule = pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)


async def sleep_until(minute, second):
    now = wall_clock()
    hour = now.replace(minute=0, second=0, microsecond=0)
    await asyncio.sleep((hour + timedelta(minutes=minute, seconds=second) - now).total_seconds())


@each_schedule
async def test_a_new_leader_starts_with_the_next_shared_tick(schedule):
    ticks = []
    lock = Switch(free=False)
    recorder = Recorder()
    await sleep_until(0, 17)
    async with Supervisor(specs=schedule(noting(ticks)), leader=lock, subscribers=recorder) as sup:
        await sleep_until(3, 0.5)
        lock.turn(sup, True)
        await sleep_until(5, 30)
        lock.turn(sup, False)
        await sleep_until(7, 59)
        lock.turn(sup, True)
        await sleep_until(8, 30)
    assert ticks == ["04:00", "05:00", "08:00"]
    assert not recorder.find("runs_missed")


async def test_a_periodic_task_runs_at_the_start_and_then_joins_the_shared_ticks():
    ticks = []
    await sleep_until(0, 30)
    async with Supervisor(specs=SCHEDULES["periodic"](noting(ticks)), leader=Switch()):
        await sleep_until(3, 30)
    assert ticks == ["00:30", "02:00", "03:00"]


@pytest.mark.parametrize("added", ["at the start", "while leading"])
async def test_a_restart_just_after_a_cron_tick_does_not_run_it_again(added):
    ticks = []
    lock = Switch()
    spec = SCHEDULES["cron"](noting(ticks))
    await sleep_until(0, 30)
    for minute in (1, 2, 3):
        async with Supervisor(specs=spec if added == "at the start" else (), leader=lock) as sup:
            if added == "while leading":
                lock.turn(sup, True)
                sup.add(spec)
            await sleep_until(minute, 0.001)
    assert ticks == ["01:00", "02:00", "03:00"]


@each_schedule
async def test_a_jittered_tick_that_has_passed_is_left_to_the_old_leader(schedule):
    ticks = []
    lock = Switch(free=False)
    await sleep_until(0, 30)
    async with Supervisor(specs=schedule(noting(ticks), jitter=50), leader=lock) as sup:
        await sleep_until(1, 0.001)
        lock.turn(sup, True)
        await sleep_until(2, 55)
    assert ticks == ["02:00"]


@each_schedule
async def test_a_pause_outlasts_changes_of_leader(schedule):
    ticks = []
    lock = Switch(free=False)
    async with Supervisor(leader=lock) as sup:
        handle = sup.add(schedule(noting(ticks)))
        handle.pause()
        handle.resume()
        assert handle.state == "standby"
        handle.pause()
        lock.turn(sup, True)
        await sleep_until(2, 30)
        assert handle.state == "paused"
        handle.resume()
        await sleep_until(3, 30)
    assert ticks == ["03:00"]


@pytest.mark.parametrize("paused", [False, True])
async def test_a_retry_is_not_carried_into_the_next_lead(paused):
    ticks = []
    lock = Switch()

    async def fail():
        await noting(ticks)()
        raise OSError

    spec = SCHEDULES["cron"](fail, backoff=Backoff.constant(40))
    async with Supervisor(leader=lock, log_failures=False) as sup:
        handle = sup.add(spec)
        await sleep_until(1, 10)
        assert handle.state == "backoff"
        if paused:
            handle.pause()
        lock.turn(sup, False)
        await sleep_until(4, 10)
        lock.turn(sup, True)
        handle.resume()
        await sleep_until(5, 10)
    assert ticks == ["01:00", "05:00"]


@each_schedule
@pytest.mark.parametrize("how", ["loss", "shutdown"])
async def test_a_held_tick_that_no_record_keeps_is_counted(schedule, how):
    ticks = []
    lock = Switch()
    recorder = Recorder()
    async with Supervisor(leader=lock, subscribers=recorder, max_concurrent=1) as sup:
        sup.add(asyncio.sleep, 70)
        sup.add(schedule(noting(ticks), delay=30))
        await sleep_until(1, 5)
        lock.turn(sup, how != "loss")
    assert (ticks, [event.count for event in recorder.find("runs_missed")]) == ([], [1])


async def test_a_loss_interrupts_at_once_whatever_protects_and_is_no_failure():
    lock = Switch()
    recorder = Recorder()

    async def guarded():
        with current().protect():
            await forever()

    async with Supervisor(leader=lock, subscribers=recorder, log_failures=False) as sup:
        handle = sup.add(TaskSpec.worker(guarded, singleton=True, max_retries=0))
        await recorder.wait_for("attempt_started")
        lock.turn(sup, False)
        ending = await handle.next_attempt()
        assert (ending.kind, ending.duration, handle.state) == ("attempt_canceled", 0, "standby")
        lock.turn(sup, True)
        await recorder.wait_for("attempt_started", times=2)
    assert changes(recorder)[:2] == [("leader", None), ("standby", "ConnectionError")]


@pytest.mark.real_time
async def test_a_shutdown_holds_the_lock_until_the_singletons_have_ended_and_no_longer():
    lock = Switch()
    recorder = Recorder()
    singleton_may_end = asyncio.Event()
    job_may_end = asyncio.Event()
    async with Supervisor(leader=lock, subscribers=recorder) as sup:
        sup.add(TaskSpec.worker(singleton_may_end.wait, singleton=True, on_shutdown="finish"))
        sup.add(job_may_end.wait)
        await recorder.wait_for("attempt_started", times=2)
        sup.request_shutdown()
        await asyncio.to_thread(lock.await_polls)
        assert lock.held
        singleton_may_end.set()
        await eventually_async(lambda: not lock.held)
        assert sup.stats().leader is False
        job_may_end.set()
    assert lock.campaigns == 1


@pytest.mark.real_time
async def test_abandoned_code_keeps_the_lock_past_the_shutdown():
    lock = Switch()
    recorder = Recorder()
    may_end = threading.Event()
    spec = TaskSpec.worker(may_end.wait, singleton=True)
    async with Supervisor(
        specs=spec, leader=lock, subscribers=recorder, grace=0, log_failures=False
    ):
        await recorder.wait_for("attempt_started")
    lock.await_polls()
    assert lock.held
    may_end.set()
    eventually(lambda: not lock.held)


@pytest.mark.real_time
async def test_after_a_loss_there_is_no_campaign_while_abandoned_code_runs():
    lock = Switch()
    recorder = Recorder()
    may_end = threading.Event()
    async with Supervisor(leader=lock, subscribers=recorder, log_failures=False) as sup:
        handle = sup.add(TaskSpec.worker(may_end.wait, singleton=True))
        await recorder.wait_for("attempt_started")
        lock.turn(sup, False)
        lock.free = True
        await recorder.wait_for("attempt_aborted")  # It comes twenty polls after the loss.
        assert (handle.state, lock.campaigns, sup.stats().leader) == ("abandoned", 1, False)
        may_end.set()
        await recorder.wait_for("attempt_started", times=2)


@pytest.mark.real_time
async def test_the_lease_ends_the_lead_while_both_the_lock_and_the_loop_are_stuck():
    lock = Switch(lease=0.5)
    recorder = Recorder()
    stopped = threading.Event()

    def on_thread():
        current().wait()
        stopped.set()

    spec = TaskSpec.worker(on_thread, singleton=True)
    began = time.monotonic()
    async with Supervisor(specs=spec, leader=lock, subscribers=recorder, log_failures=False) as sup:
        await recorder.wait_for("attempt_started")
        assert time.monotonic() - began >= 1.5  # It waited out the lease of a leader before it.
        lock.answering.clear()
        assert stopped.wait(30)
        assert (sup.stats().leader, sup.health().status) == (False, "degraded")
        lock.answering.set()  # It never lost the lock, so it leads again with no new campaign.
        await recorder.wait_for("attempt_started", times=2)
        assert (lock.campaigns, sup.health().status) == (1, "ok")
    assert changes(recorder)[:3] == [
        ("leader", None),
        ("standby", "TimeoutError"),
        ("leader", None),
    ]


@pytest.mark.real_time
@pytest.mark.parametrize("first_to_wake", ["a tick", "running code"])
async def test_an_expired_lease_counts_before_its_thread_has_woken(monkeypatch, first_to_wake):
    monkeypatch.setattr(election.Election, "_guard", lambda self: None)
    monkeypatch.setattr(election, "STOP_MARGIN", 0)
    lock = Switch(lease=0.3)
    recorder = Recorder()
    woken = asyncio.Event()

    async def ask_before_writing():
        await woken.wait()
        answers.append(current().stopping)

    answers = []
    async with Supervisor(leader=lock, subscribers=recorder, log_failures=False) as sup:
        if first_to_wake == "a tick":
            handle = sup.add(TaskSpec.periodic(noting([]), every=0.1, singleton=True))
        else:
            handle = sup.add(TaskSpec.worker(ask_before_writing, singleton=True))
        await recorder.wait_for("attempt_started")
        lock.answering.clear()
        time.sleep(0.4)
        attempts = handle.info().attempts
        woken.set()
        await eventually_async(lambda: handle.state == "standby")
        assert handle.info().attempts == attempts
        assert all(answers)
        lock.answering.set()


@pytest.mark.real_time
async def test_a_blocked_loop_keeps_the_lead(monkeypatch):
    monkeypatch.setattr(election, "STOP_MARGIN", 0)
    lock = Switch(lease=1)
    recorder = Recorder()
    async with Supervisor(leader=lock, subscribers=recorder, log_failures=False):
        await recorder.wait_for("leadership_changed")
        time.sleep(1.2)
    assert changes(recorder) == [("leader", None)]


@pytest.mark.real_time
async def test_a_lock_out_of_reach_is_reported_once_and_so_is_its_return(caplog):
    lock = Switch(free=False)
    recorder = Recorder()
    lock.error = OSError("no route")
    async with Supervisor(leader=lock, subscribers=recorder) as sup:
        await eventually_async(lambda: lock.campaigns >= 5)
        assert sup.health() == ("degraded", ("This process cannot lead: OSError: no route",))
        lock.error = None
        await recorder.wait_for("leadership_changed", times=2)
        assert sup.health().status == "ok"
    assert changes(recorder) == [("standby", "OSError"), ("standby", None)]
    assert sum("no route" in record.message for record in caplog.records) == 1


@pytest.mark.real_time
@pytest.mark.parametrize("answers", [[True], [True, False]])
async def test_a_campaign_that_ends_or_takes_back_its_answer_is_a_loss(answers):
    class Fickle(Leader):
        poll_interval = 0.005

        def campaign(self):
            yield from answers

    recorder = Recorder()
    async with Supervisor(leader=Fickle(), subscribers=recorder, log_failures=False):
        lost = await recorder.wait_for("leadership_changed", detail="standby")
    assert lost.error.message == "The campaign of Fickle lost the lock."


async def test_a_standby_announces_no_run_until_it_leads():
    switch = Switch(free=False)
    events = Recorder()
    async with Supervisor(leader=switch, subscribers=[events]) as sup:
        handle = sup.add(TaskSpec.cron(forever, "@hourly", singleton=True))
        assert all([handle.pause(), handle.resume(), handle.update(expression="@daily")])
        assert not events.find("run_scheduled")
        switch.turn(sup, True)
        assert [event.delay for event in events.find("run_scheduled")] == [86_400]
