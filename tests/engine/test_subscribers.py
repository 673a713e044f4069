"""Queues, their counts, and the hook."""

import contextvars
import threading
import time
from collections import Counter

import pytest

from support import eventually, eventually_async
from support.bodies import Script, boom, now, ok, recorded
from taskglass import Subscriber, Supervisor, TaskSpec, Trace, current

field = contextvars.ContextVar("field", default=None)


class Gate(Subscriber):
    """Hangs in its first event until released."""

    def __init__(self, capacity=100, kinds=None):
        self.capacity = capacity
        self.kinds = kinds
        self.release = threading.Event()
        self.closed = threading.Event()
        self.events = []
        self.tallies = Counter()

    def on_event(self, event):
        self.release.wait()
        self.events.append(event)

    def on_dropped(self, tallies):
        self.tallies.update(tallies)

    def close(self):
        self.closed.set()


def balanced(sup, name):
    counts = sup.stats().subscribers[name]
    assert counts.offered == counts.delivered + counts.dropped + counts.depth
    assert counts.depth <= counts.capacity
    return counts


@pytest.mark.parametrize("trouble", ["hung", "slow", "raising"])
async def test_a_bad_subscriber_delays_nobody_and_its_counts_balance(trouble):
    release = threading.Event()
    good = []

    def bad(event):
        if trouble == "raising":
            raise SystemExit
        release.wait(None if trouble == "hung" else 0.05)

    async with Supervisor(subscribers=[bad, good.append], drain_timeout=0.5) as sup:
        for _ in range(200):
            assert (await sup.add(ok)).ok
        assert now() == 0
        balanced(sup, "bad")
        await eventually_async(lambda: len(good) > 800)
        began = now()
    assert now() - began <= 0.51
    counts = balanced(sup, "bad")
    report = await sup.shutdown()
    assert (counts.depth, counts.offered) == (0, len(good))
    assert report.events_dropped == counts.dropped
    assert (counts.dropped > 0, counts.errors > 0) == (trouble != "raising", trouble == "raising")
    assert [event.seq for event in good] == list(range(1, len(good) + 1))
    release.set()


async def test_a_full_queue_drops_the_newest_keeps_a_reserve_and_tallies_the_rest():
    gate = Gate(kinds=["task_finished"])
    async with recorded(gate, log_failures=False) as (sup, events):
        ids = [sup.add(ok).id for _ in range(500)] + [sup.add(boom).id for _ in range(30)]
        await sup.join()
        assert balanced(sup, "Gate")[:5] == (530, 0, 430, 0, 100)
        assert sup.health().reasons[1:] == ("Subscriber Gate is dropping events.",)
        gate.release.set()
    assert [event.task_id for event in gate.events] == ids[:90] + ids[500:510]
    assert {(key.task, key.outcome): count for key, count in gate.tallies.items()} == {
        ("ok", "completed"): 410,
        ("boom", "failed"): 20,
    }
    assert sum(event.count for event in events.find("subscriber_overflow")) == 430


async def test_tallies_cap_job_names_and_keep_long_lived_ones():
    gate = Gate(capacity=1, kinds="task_added")
    async with Supervisor(subscribers=[gate]) as sup:
        for index in range(1501):
            sup.add(TaskSpec.once(ok, name=f"job-{index}"))
        sup.add(TaskSpec.periodic(ok, every=9, name="kept"))
        gate.release.set()
    counts = {key.task: count for key, count in gate.tallies.items()}
    assert (len(counts), counts["__other__"], counts["kept"]) == (1002, 500, 1)


async def test_a_subscriber_that_wakes_after_the_deadline_hears_of_each_event_once():
    gate = Gate(kinds=["task_finished"])
    async with Supervisor(subscribers=[gate], drain_timeout=0.01) as sup:
        for _ in range(50):
            sup.add(ok)
    counts = balanced(sup, "Gate")
    gate.release.set()
    assert gate.closed.wait(30)
    assert len(gate.events) + gate.tallies.total() == counts.dropped == 50
    assert balanced(sup, "Gate") == counts


@pytest.mark.real_time
async def test_notices_are_coalesced_and_do_not_feed_themselves(caplog):
    def raises(event):
        raise OSError("disk")

    async with recorded(raises) as (sup, events):
        for _ in range(100):
            await sup.add(ok)
        await eventually_async(
            lambda: sum(e.count for e in events.find("subscriber_failed")) == 401
        )
        notices = len(events.find("subscriber_failed"))
        await eventually_async(lambda: balanced(sup, "raises").errors == 401 + notices)
        sup._run._do_housekeeping()
        assert len(events.find("subscriber_failed")) == notices < 20
    assert "Subscriber raises raised" in caplog.text


async def test_the_failure_of_the_subscriber_that_logs_failures_is_logged(caplog):
    class Broken(Subscriber):
        logs_failures = True

        def on_attempt(self, attempt):
            raise OSError("no log file")

    async with Supervisor(subscribers=[Broken()]) as sup:
        assert (await sup.add(ok)).ok
    eventually(lambda: "no log file" in caplog.text)


async def test_an_error_while_closing_is_logged(caplog):
    class Broken(Subscriber):
        def close(self):
            raise OSError("flush failed")

    async with Supervisor(subscribers=[Broken()]):
        pass
    assert "flush failed" in caplog.text


async def test_a_subscriber_that_cannot_start_fails_the_start_and_the_others_close():
    class Broken(Subscriber):
        def start(self, supervisor):
            raise OSError("port taken")

    gate = Gate()
    script = Script()
    sup = Supervisor(specs=[script], subscribers=[gate, Broken()])
    for _ in range(2):
        with pytest.raises(OSError, match="port taken"):
            await sup.start()
    assert (gate.closed.is_set(), script.starts, sup.health().status) == (True, [], "down")


@pytest.mark.parametrize("threaded", [False, True])
async def test_hooks_run_inside_the_attempt_tracers_first_and_get_their_own_attachment(threaded):
    class Hooked(Subscriber):
        kinds = ("attempt_failed", "attempt_succeeded")

        def __init__(self):
            self.attachments = []

        def on_event(self, event):
            self.attachments.append(event.attachment)

    class Logger(Hooked):
        def on_attempt(self, attempt):
            field.set(attempt.trace.span_id)

    class Tracer(Hooked):
        starts_trace = True

        def on_attempt(self, attempt):
            attempt.trace = Trace("t", f"span-{attempt.number}", True)
            return attempt.number, attempt.retry_of

    def plain():
        if field.get() == "span-1":
            raise OSError
        return field.get()

    async def coroutine():
        return plain()

    logger = Logger()
    tracer = Tracer()
    async with recorded(logger, tracer) as (sup, events):
        assert (
            await sup.add(TaskSpec.restartable(plain if threaded else coroutine))
        ).value == "span-2"
    assert tracer.attachments == [(1, None), (2, ("t", "span-1", True))]
    assert (logger.attachments, field.get()) == ([None, None], None)
    assert [event.span_id for event in events.find("attempt_started")] == ["span-1", "span-2"]
    assert events.find("task_finished")[0].span_id == "span-2"


@pytest.mark.real_time
async def test_batches_are_bounded_and_ticks_come_while_idle():
    class Batched(Subscriber):
        batch_size = 50
        tick_interval = 0.01

        def __init__(self):
            self.sizes = []
            self.ticks = []

        def on_batch(self, events):
            self.sizes.append(len(events))

        def on_tick(self):
            self.ticks.append(time.monotonic())

    first = Batched()
    async with Supervisor(subscribers=[first, Batched()]) as sup:
        for _ in range(200):
            sup.add(ok)
        await eventually_async(lambda: len(first.ticks) > 3)
    assert (sum(first.sizes), max(first.sizes)) == (803, 50)
    assert list(sup.stats().subscribers) == ["Batched", "Batched-2", "failure_log"]


async def test_a_subscriber_can_go_without_the_finish_of_a_job_that_simply_worked():
    gate = Gate(kinds=["task_finished"])
    gate.routine_finishes = False
    gate.release.set()
    async with recorded(gate) as (sup, events):
        for spec in (ok, boom, TaskSpec.restartable(Script(OSError(), 0))):
            await sup.add(spec)
    assert gate.events == events.find("task_finished")[1:]


async def test_a_hook_that_reports_and_cancels_leaves_nothing_behind():
    class Meddler(Subscriber):
        def on_attempt(self, attempt):
            current().heartbeat()
            current().progress(1)
            current().cancel()

    async with recorded(Meddler()) as (sup, events):
        assert (await sup.add(ok)).attempts == 0
        assert sup.stats().names["ok"].last_heartbeat is None
    assert not events.find("progress")


@pytest.mark.real_time
async def test_a_restart_waits_for_the_last_run_to_close_even_with_no_time_to_drain():
    class SlowToClose(Subscriber):
        calls = ()

        def start(self, supervisor):
            self.calls += ("start",)

        def close(self):
            time.sleep(0.05)
            self.calls += ("close",)

    subscriber = SlowToClose()
    sup = Supervisor(subscribers=[subscriber], drain_timeout=0)
    for _ in range(3):
        async with sup:
            pass
    assert subscriber.calls[:5] == ("start", "close", "start", "close", "start")


@pytest.mark.real_time
async def test_skipping_the_grace_ends_a_start_that_hangs():
    class Hangs(Gate):
        def start(self, supervisor):
            supervisor.request_shutdown(skip_grace=True)
            self.release.wait()

    subscriber = Hangs()
    with pytest.raises(TimeoutError, match=r"Hangs.* did not return before the shutdown"):
        await Supervisor(subscribers=[subscriber]).run()
    subscriber.release.set()


async def test_a_subscribers_trouble_degrades_health_and_its_error_does_not():
    class Troubled(Subscriber):
        reason = None

        def trouble(self):
            return self.reason and self.reason.strip()

    async with Supervisor(subscribers=[subscriber := Troubled()], log_failures=False) as sup:
        assert sup.health() == ("ok", ())
        subscriber.reason = "The disk is full."
        assert sup.health() == ("degraded", ("The disk is full.",))
        subscriber.reason = 1
        assert (sup.health().status, balanced(sup, "Troubled").errors) == ("ok", 1)


@pytest.mark.real_time
async def test_a_close_that_outlasts_the_drain_is_logged(caplog):
    class Hangs(Gate):
        def close(self):
            self.release.wait()

    async with Supervisor(subscribers=[subscriber := Hangs(kinds=())], drain_timeout=0.05):
        pass
    subscriber.release.set()
    eventually(lambda: "Hangs did not close in time" in caplog.text)
