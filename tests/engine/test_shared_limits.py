"""`Limit`: rates, numbers at once, breakers, and the turns of a label's values."""

import asyncio
import copy
import gc
import pickle
import sys
import threading
import time
from collections import Counter
from datetime import timedelta
from itertools import count, pairwise

import httpx
import pytest

from support.bodies import Script, boom, forever, now, ok, recorded, settle
from taskglass import (
    COMPILED,
    Backoff,
    ConfigError,
    FatalError,
    Limit,
    Supervisor,
    TaskSpec,
    current,
)

AT_ONCE = Backoff.constant(0)


class Dependency:
    """Down until `up_at`. It never accepts "poison"."""

    def __init__(self, up_at, takes=0.1):
        self.up_at = up_at
        self.takes = takes
        self.calls = []

    async def call(self, what=None):
        self.calls.append((now(), what))
        down = now() < self.up_at or what == "poison"
        await asyncio.sleep(self.takes)
        if down:
            raise ConnectionError


def most_in_any(seconds, times):
    return max(sum(start <= time < start + seconds for time in times) for start in times)


async def test_a_rate_counts_all_its_specs_and_their_retries_and_spends_no_timeout():
    limit = Limit("api", rate=10)
    flaky = Script(*[OSError()] * 15, 0)
    plain = Script(0)
    retrying = TaskSpec.restartable(flaky, limits=limit, timeout=0.5, backoff=AT_ONCE)
    async with Supervisor(log_failures=False) as sup:
        handles = [sup.add(retrying) for _ in range(15)]
        handles += [
            sup.add(TaskSpec.once(plain, limits=[Limit("api", rate=10)])) for _ in range(20)
        ]
        await sup.join()
    assert all(handle.outcome.ok for handle in handles)
    assert Counter(flaky.starts + plain.starts) == dict.fromkeys(range(5), 10)


@pytest.mark.parametrize(("takes", "period"), [(0.1, 1.1), (30, 1.25)])
async def test_a_start_counts_from_when_its_call_must_have_arrived(takes, period):
    body = Script(takes)
    async with Supervisor() as sup:
        for _ in range(3):
            sup.add(TaskSpec.once(body, limits=Limit("api", rate=1)))
        await sup.join()
    assert body.starts == [0, period, 2 * period]


@pytest.mark.real_time
async def test_a_real_server_never_sees_11_in_a_second_and_gets_all_80_webhooks():
    arrivals = []
    accepted = set()

    async def serve(reader, writer):
        number = int((await reader.readuntil(b"\r\n\r\n")).split()[1][1:])
        arrivals.append(time.monotonic())
        if refused := len(arrivals) % 10 == 3:
            await asyncio.sleep(0.03)
        else:
            accepted.add(number)
        writer.write(b"HTTP/1.0 %d X\r\n\r\n" % (503 if refused else 200))
        writer.close()

    async def deliver(number):
        (await client.post(f"/{number}")).raise_for_status()

    spec = TaskSpec.restartable(deliver, limits=Limit("partner", rate=10), timeout=5)
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with httpx.AsyncClient(base_url=address, trust_env=False) as client:
            await client.post("/-1")  # The first request imports half of the client.
            arrivals.clear()
            async with Supervisor(log_failures=False) as sup:
                for number in range(80):
                    sup.add(spec, number)
                await sup.join()
    assert (accepted >= set(range(80)), len(arrivals)) == (True, 89)
    assert most_in_any(1, arrivals) <= 10


async def test_a_held_task_uses_no_permit_blocks_nobody_and_says_what_holds_it():
    rate = Limit("api", rate=1, per=60)
    pool = Limit("db", concurrent=1)
    async with Supervisor(max_concurrent=2, grace=0) as sup:
        rated = [sup.add(TaskSpec.once(ok, limits=rate)) for _ in range(4)]
        pooled = [sup.add(TaskSpec.once(forever, limits=pool)) for _ in range(3)]
        assert ((await sup.add(Script(1))).ok, now()) == (True, 1)
        plain = [sup.add(forever) for _ in range(2)]
        await settle()
        held = [handles[-1].info().held_by for handles in (rated, pooled, plain)]
        assert held == ["rate:api", "limit:db", "concurrency"]
        stats = sup.stats()
        sup.request_shutdown()
    assert stats.names["ok"].held == {"rate:api": 3}
    assert stats.names["forever"].held == {"limit:db": 2, "concurrency": 1}
    assert [(each.running, each.held) for each in stats.limits.values()] == [(0, 3), (1, 2)]
    assert (stats.limits["db"].limit, pooled[0].info().limits) == (pool, ("db",))


async def test_a_task_with_two_limits_uses_neither_while_the_other_holds_it():
    rate = Limit("api", rate=1, per=10)
    pool = Limit("db", concurrent=1)
    both = Script(0)
    only_rate = Script(0)
    async with Supervisor() as sup:
        sup.add(TaskSpec.once(Script(25), limits=pool))
        sup.add(TaskSpec.once(both, limits=[rate, pool]))
        sup.add(TaskSpec.once(only_rate, limits=rate), delay=20)
        await sup.join()
    assert (only_rate.starts, both.starts) == ([20], [30])


@pytest.mark.parametrize("options", [{}, {"concurrent": 5}, {"rate": 10}], ids=str)
@pytest.mark.parametrize("takes", [0, 0.1, 10])
async def test_in_an_outage_of_ten_minutes_1000_jobs_make_under_100_calls(options, takes):
    partner = Dependency(up_at=600, takes=takes)
    spec = TaskSpec.restartable(partner.call, limits=Limit("partner", trip_after=20, **options))
    async with Supervisor(log_failures=False) as sup:
        handles = [sup.add(spec, number) for number in range(1_000)]
        await sup.join()
    assert sum(at < 600 for at, _ in partner.calls) < 100
    assert all(handle.outcome.ok for handle in handles)


async def test_the_cool_off_doubles_to_five_minutes_and_each_probe_is_another_task():
    partner = Dependency(up_at=1_000, takes=0)
    limit = Limit("partner", trip_after=3, concurrent=1)
    async with recorded(log_failures=False) as (sup, events):
        for number in range(20):
            sup.add(TaskSpec.restartable(partner.call, limits=limit, backoff=AT_ONCE), number)
        await asyncio.sleep(10)
        stats = sup.stats().limits["partner"]
        assert (stats.open_breakers, stats.held, stats.running) == (1, 20, 0)
        assert sup.tasks()[0].info().held_by == "breaker:partner"
        assert "limit partner has been open for 10 s, after 3 failures" in sup.health().reasons[0]
        await sup.join()
        assert (sup.health().status, sup.stats().limits["partner"].open_since) == ("ok", None)
    probes = partner.calls[3:9]
    assert [at for at, _ in probes] == [30, 90, 210, 450, 750, 1050]
    assert len({number for _, number in probes}) == 6
    changes = events.find("breaker_changed", limit="partner")
    assert [event.detail for event in changes] == ["open", "probing"] * 6 + ["closed"]
    assert [event.delay for event in changes[:-1:2]] == [30, 60, 120, 240, 300, 300]
    assert events.events[changes[0].seq - 2].kind == "attempt_failed"


@pytest.mark.parametrize("priority", [0, 3_600])
@pytest.mark.parametrize("poisons", [1, 3])
async def test_jobs_that_always_fail_cannot_keep_it_open(priority, poisons):
    partner = Dependency(up_at=0)
    limit = Limit("partner", trip_after=3)
    spec = TaskSpec.restartable(partner.call, limits=limit, backoff=AT_ONCE)
    async with Supervisor(log_failures=False, grace=0) as sup:
        for _ in range(poisons):
            sup.add(spec, "poison", priority=priority)
        await asyncio.sleep(1_000)
        assert len(partner.calls) < 15
        probed = len(partner.calls)
        assert (await sup.add(spec, "good")).ok
        assert partner.calls[probed][1] == "good"
        sup.request_shutdown()


@pytest.mark.parametrize("scarce", ["permits", "rate"])
async def test_a_job_that_always_fails_does_not_probe_first_when_others_must_wait(scarce):
    partner = Dependency(up_at=0)
    limit = Limit("partner", trip_after=1, **({"rate": 1, "per": 40} if scarce == "rate" else {}))
    spec = TaskSpec.restartable(partner.call, limits=limit, backoff=AT_ONCE)
    async with Supervisor(log_failures=False, grace=0, max_concurrent=1) as sup:
        sup.add(spec, "poison", priority=3_600)
        await asyncio.sleep(1)
        sup.add(Script(40 * (scarce == "permits")))
        await sup.add(spec, "good")
        sup.request_shutdown()
    assert [what for _, what in partner.calls[:2]] == ["poison", "good"]


async def test_a_worker_that_fails_once_a_day_does_not_trip_it():
    async def daily():
        await asyncio.sleep(86_400)
        raise OSError

    spec = TaskSpec.worker(daily, limits=Limit("broker", trip_after=3))
    async with recorded(specs=spec, log_failures=False) as (_, events):
        await asyncio.sleep(5.5 * 86_400)
    assert (len(events.find("attempt_failed")), events.find("breaker_changed")) == (5, [])


async def test_a_held_tenants_backlog_gives_no_other_tenant_a_head_start():
    spec = TaskSpec.once(Script(1), limits=Limit("api", rate=100, per=9_999, by="tenant"))
    async with Supervisor(max_concurrent=1, grace=0) as sup:
        for tenant in "ab":
            for _ in range(500):
                sup.add(spec, labels={"tenant": tenant})
            await asyncio.sleep(200.5 if tenant == "a" else 1)
        began = now()
        await sup.add(ok, priority=30)
        assert now() - began <= 1
        sup.request_shutdown()


async def test_a_probe_that_is_canceled_or_hangs_makes_way_for_another():
    limit = Limit("partner", trip_after=1)
    async with Supervisor(log_failures=False, grace=0) as sup:
        await sup.add(TaskSpec.once(boom, limits=limit))
        oldest, good, newest = [
            sup.add(TaskSpec.once(fn, limits=limit)) for fn in (forever, ok, forever)
        ]
        await asyncio.sleep(40)
        newest.cancel()
        await settle()
        assert oldest.state == "running"
        assert ((await good).ok, now()) == (True, 70)
        oldest.cancel()


async def test_probes_alternate_between_the_newest_and_the_oldest_that_has_not_failed():
    partner = Dependency(up_at=10_000, takes=0)
    limit = Limit("partner", trip_after=1, concurrent=1)
    async with Supervisor(log_failures=False) as sup:
        for number in range(6):
            sup.add(TaskSpec.restartable(partner.call, limits=limit, backoff=AT_ONCE), number)
    assert [number for _, number in partner.calls[:12]] == [0, 5, 1, 4, 2, 3] * 2


@pytest.mark.parametrize(("error", "waited"), [(ValueError, 30), (FatalError, 0)])
async def test_bad_payloads_do_not_hold_a_good_job_for_long(error, waited):
    limit = Limit("partner", concurrent=5, trip_after=5)
    bad = TaskSpec.restartable(Script(error()), max_retries=3, limits=limit)
    async with Supervisor(log_failures=False) as sup:
        for _ in range(25):
            sup.add(bad)
        await sup.add(TaskSpec.once(ok, limits=limit))
        assert now() == waited
        sup.request_shutdown()


@pytest.mark.parametrize(
    ("trip_on", "error", "opens"),
    [
        (None, OSError(), True),
        (None, FatalError(), False),
        (None, KeyError(), False),  # The spec makes it fatal.
        ([OSError], ConnectionResetError(), True),
        (OSError, ExceptionGroup("", [ValueError(), OSError()]), True),
        ([OSError], ValueError(), False),
        ([KeyError, OSError], KeyError(), True),
        ([TimeoutError], 5, True),
        ([ConnectionError], 5, False),
    ],
)
async def test_which_failures_count(trip_on, error, opens):
    limit = Limit("partner", trip_after=1, trip_on=trip_on)
    async with Supervisor(log_failures=False) as sup:
        await sup.add(TaskSpec.once(Script(error), limits=limit, fatal_on=KeyError, timeout=1))
        assert sup.stats().limits["partner"].open_breakers == opens


async def test_a_probe_whose_failure_does_not_count_is_followed_by_another_at_once():
    limit = Limit("partner", trip_after=1)
    async with Supervisor(log_failures=False) as sup:
        await sup.add(TaskSpec.once(boom, limits=limit))
        for error in [FatalError()] * 5 + [0] + [FatalError()] * 5:
            sup.add(TaskSpec.once(Script(error), limits=limit))
    assert now() == 30


async def test_a_chosen_probe_that_cannot_start_does_not_hold_the_others():
    limit = Limit("partner", trip_after=1)
    never_ready = TaskSpec.once(forever, name="busy", max_concurrent=1)
    async with Supervisor(log_failures=False, grace=0) as sup:
        sup.add(never_ready)
        await sup.add(TaskSpec.once(boom, limits=limit))
        good = sup.add(TaskSpec.once(ok, limits=limit))
        sup.add(TaskSpec.once(ok, name="busy", max_concurrent=1, limits=limit))
        assert ((await good).ok, now()) == (True, 30)
        sup.request_shutdown()


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"rate": 1, "trip_on": OSError}, "Give trip_after too"),
        ({"trip_after": 1, "trip_on": []}, "at least one exception type"),
        ({"trip_after": 1, "trip_on": "OSError"}, "exception types, such as"),
    ],
)
def test_a_wrong_trip_on_is_refused(options, says):
    with pytest.raises(ConfigError, match=says):
        Limit("partner", **options)


async def test_a_worker_that_keeps_running_closes_it():
    limit = Limit("broker", trip_after=1)
    async with Supervisor(log_failures=False) as sup:
        for _ in range(3):
            sup.add(TaskSpec.worker(Script(OSError(), 9_999), limits=limit))
        await asyncio.sleep(61)
        assert [task.state for task in sup.tasks()] == ["running"] * 3


async def test_a_closed_breaker_holds_a_burst_only_until_the_first_success():
    quick = Script(1)
    slow = Script(1_000)
    async with Supervisor() as sup:
        for body in quick, slow:
            for _ in range(8):
                sup.add(TaskSpec.once(body, limits=Limit(str(id(body)), trip_after=2)))
        await sup.join()
    assert (quick.starts, slow.starts) == ([0, 0] + [1] * 6, [0, 0, 30, 30] + [60] * 4)


async def test_each_value_has_the_limit_to_itself():
    limit = Limit("partner", trip_after=1, by="tenant")
    async with recorded(log_failures=False) as (sup, events):
        await sup.add(TaskSpec.once(boom, limits=limit), labels={"tenant": "a"})
        spec = TaskSpec.once(ok, limits=limit)
        held = sup.add(spec, labels={"tenant": "a"})
        assert (await sup.add(spec, labels={"tenant": "b"})).ok and (await sup.add(spec)).ok
        assert (held.info().held_by, now()) == ("breaker:partner", 0)
        assert sup.stats().limits["partner"].open_values == ("a",)
        assert "open for tenant=a" in sup.health().reasons[0]
        await held
    assert [event.labels for event in events.find("breaker_changed")] == [{"tenant": "a"}] * 3


@pytest.mark.parametrize("bottleneck", ["permits", "name", "shared_limit"])
async def test_a_tenant_with_a_backlog_delays_another_by_one_turn(bottleneck):
    order = []
    backlog = 100_000 if bottleneck == "permits" else 1_000

    async def work():
        order.append(current().labels["tenant"])
        await asyncio.sleep(1)

    limits = [Limit("fair", concurrent=50, by="tenant")]
    limits += [Limit("all", concurrent=1)] * (bottleneck == "shared_limit")
    options = {"limits": limits, "max_concurrent": 1 if bottleneck == "name" else None}
    bulk = TaskSpec.once(work, **options)
    other = bulk if bottleneck == "name" else TaskSpec.once(work, name="other", **options)
    async with Supervisor(max_concurrent=1 if bottleneck == "permits" else None, grace=0) as sup:
        for _ in range(backlog):
            sup.add(bulk, labels={"tenant": "a"})
        await asyncio.sleep(1.5)
        for tenant in "bbbc":
            sup.add(other, labels={"tenant": tenant})
        await asyncio.sleep(8)
        sup.request_shutdown()
    assert "".join(order) == "aa" + "abcababa"


async def test_values_take_turns_only_while_one_of_them_is_first_in_line():
    order = []
    limit = Limit("fair", concurrent=9, by="tenant")

    async def work(name):
        order.append(name)
        await asyncio.sleep(1)

    async with Supervisor(max_concurrent=1) as sup:
        for name in "-aa--bb-":
            spec = work if name == "-" else TaskSpec.once(work, limits=limit)
            sup.add(spec, name, labels={"tenant": name})
        await sup.join()
    assert "".join(order) == "-aba--b-"


async def test_held_tasks_cost_no_polling():
    async def wake_ups():
        loop = asyncio.get_running_loop()
        count = Counter()
        call_at = loop.call_at
        loop.call_at = lambda *a, **k: count.update("x") or call_at(*a, **k)
        await asyncio.sleep(3_000)
        del loop.call_at
        return count["x"]

    spec = TaskSpec.once(ok, limits=Limit("api", rate=1, per=3_600))
    async with Supervisor(grace=0) as sup:
        for _ in range(100_000):
            sup.add(spec)
        await asyncio.sleep(100)  # Past the check for slow attempts that the first job set off.
        assert await wake_ups() == 1  # Its own sleep.
        assert sup.stats().limits["api"].held == 99_999
        sup.request_shutdown()


async def test_a_value_that_is_idle_costs_no_memory():
    limit = Limit("api", rate=5, per=60, concurrent=2, trip_after=1, by="tenant")

    async def objects_after(first):
        for tenant in range(first, first + 2_000):
            for body in ok, boom, ok:
                handle = sup.add(TaskSpec.once(body, limits=limit), labels={"tenant": tenant})
            if tenant % 2:
                handle.cancel()
        await asyncio.sleep(700)
        gc.collect()
        return len(gc.get_objects())

    async with Supervisor(log_failures=False) as sup:
        assert -await objects_after(0) + await objects_after(2_000) < 200
        assert sup.stats().limits["api"].open_breakers == 0


async def test_a_value_with_nothing_to_remember_goes_with_its_last_attempt():
    spec = TaskSpec.once(ok, limits=Limit("api", concurrent=2, trip_after=5, by="tenant"))

    async def objects_after(first):
        for tenant in range(first, first + 2_000):
            sup.add(spec, labels={"tenant": tenant})
        await sup.join()
        gc.collect()
        return len(gc.get_objects())

    async with Supervisor() as sup:
        assert -await objects_after(0) + await objects_after(2_000) < 200
        assert now() == 0


async def test_a_values_failures_add_up_though_nothing_runs_between_them():
    spec = TaskSpec.once(boom, limits=Limit("api", concurrent=2, trip_after=3, by="tenant"))
    async with Supervisor(log_failures=False) as sup:
        for _ in range(3):
            await asyncio.sleep(10)
            await sup.add(spec, labels={"tenant": "a"})
        assert sup.stats().limits["api"].open_values == ("a",)


async def test_a_value_that_has_succeeded_keeps_its_trust_between_two_attempts():
    body = Script(1)
    spec = TaskSpec.once(body, limits=Limit("api", trip_after=2, by="tenant"))
    async with Supervisor() as sup:
        await sup.add(spec, labels={"tenant": "a"})
        for _ in range(5):
            sup.add(spec, labels={"tenant": "a"})
        await sup.join()
    assert body.starts == [0] + [1] * 5


async def test_a_schedule_and_a_thread_keep_to_the_rate():
    tick = Script(0)
    limit = Limit("api", rate=1, per=timedelta(seconds=10))
    async with Supervisor(specs=TaskSpec.periodic(tick, 1, limits=limit)) as sup:
        await asyncio.sleep(25)
        await sup.add(TaskSpec.once(lambda: None, limits=limit))
        await asyncio.sleep(15)
    assert [round(b - a) for a, b in pairwise(tick.starts)] == [10, 10, 10, 20]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "limits nothing"),
        ({"rate": 0.5}, "rate=1, per=2"),
        ({"rate": 0}, "1 or more"),
        ({"rate": "10/s"}, "a whole number"),
        ({"rate": 1, "per": 0}, "more than 0 seconds"),
        ({"concurrent": True}, "a whole number"),
        ({"trip_after": 1, "cool_off": -1}, "more than 0 seconds"),
        ({"rate": 1, "by": ["a", "b"]}, "a label's key"),
    ],
)
def test_a_wrong_limit_is_refused(options, says):
    with pytest.raises(ConfigError, match=says):
        Limit("api", **options)


def test_a_limit_is_a_value():
    limit = Limit("api", rate=10.0, by="tenant")
    assert limit == copy.copy(limit) == pickle.loads(pickle.dumps(limit)) != Limit("api", rate=9)
    assert repr(limit) == "Limit('api', rate=10, per=1, by='tenant')"
    with pytest.raises(AttributeError, match="Make another"):
        limit.rate = 5
    with pytest.raises(ConfigError, match="a list of Limit objects"):
        TaskSpec.once(ok, limits=["api"])


async def test_a_name_stands_for_one_limit_and_there_are_at_most_1000():
    one, two = (TaskSpec.once(ok, limits=Limit("api", rate=rate)) for rate in (1, 2))
    with pytest.raises(ConfigError, match="choose another name"):
        await Supervisor(specs=[one, two]).start()
    async with Supervisor(specs=one) as sup:
        with pytest.raises(ConfigError, match="choose another name"):
            sup.add(two)
        with pytest.raises(ConfigError, match='by="tenant"'):
            for number in range(1_000):
                sup.add(TaskSpec.once(ok, limits=Limit(str(number), rate=1)))
        assert (number, sup.health().status) == (999, "ok")


async def test_a_closed_breaker_does_not_hold_the_children_of_those_that_it_let_in():
    async def crawl():
        async with current().children() as group:
            group.add(page, 0.01)

    api = Limit("api", trip_after=5)
    page, parent = (TaskSpec.once(fn, limits=api, timeout=10) for fn in (asyncio.sleep, crawl))
    async with Supervisor() as sup:
        handles = [sup.add(parent) for _ in range(100)]
        await sup.join()
    assert all(handle.outcome.ok for handle in handles) and now() < 1


@pytest.mark.real_time
async def test_abandoned_code_keeps_its_place_under_a_limit_until_it_ends():
    release = threading.Event()
    limit = Limit("db", concurrent=1)
    async with Supervisor(grace=0, log_failures=False) as sup:
        hung = await sup.add(TaskSpec.once(release.wait, timeout=0.01, limits=limit))
        behind = sup.add(TaskSpec.once(ok, limits=limit))
        assert (hung.kind, behind.info().held_by) == ("force_aborted", "limit:db")
        release.set()
        assert (await behind).ok


@pytest.mark.real_time
async def test_a_value_that_goes_during_its_own_timer_is_not_forgotten_twice(caplog):
    release = threading.Event()
    go = asyncio.Event()
    first, second, third = (Limit(name, concurrent=1) for name in ("first", "second", "third"))

    async def end_as_the_timer_is_due():
        await go.wait()
        time.sleep(1.1)
        await asyncio.sleep(0)
        sup.add(ok)  # Until this begins, only the timer launches what waits behind `second`.

    async with Supervisor(grace=0, log_failures=False) as sup:
        sup.add(TaskSpec.once(end_as_the_timer_is_due, limits=second))
        blocker = sup.add(TaskSpec.once(forever, limits=third))
        held = sup.add(TaskSpec.once(ok, limits=[first, second, third]))
        await sup.add(TaskSpec.once(release.wait, timeout=0.01, limits=first))
        release.set()
        while sup.stats().states["abandoned"]:
            await asyncio.sleep(0.001)
        go.set()
        while held.info().held_by != "limit:third":
            await asyncio.sleep(0.001)
        running = sup.add(TaskSpec.once(forever, limits=first))
        await asyncio.sleep(1.1)
        blocker.cancel()
        await blocker
        assert held.info().held_by == "limit:first"
        running.cancel()
        assert (await held).ok
    assert not [record for record in caplog.records if record.name == "taskglass"]


@pytest.mark.skipif(COMPILED, reason="Compiled code makes no calls that could be counted.")
@pytest.mark.parametrize("kind", ["tenants", "priorities"])
async def test_dispatch_takes_as_many_steps_for_each_task_among_ten_times_as_many(kind):
    async def steps_for_each(size):
        limits = [Limit("each", concurrent=2, by="tenant"), Limit("all", concurrent=8)]
        spec = TaskSpec.once(asyncio.sleep, limits=limits if kind == "tenants" else ())
        steps = count()
        async with Supervisor(max_concurrent=10) as sup:
            for n in range(size):
                priority = n * 7919 % 100 if kind == "priorities" else None
                sup.add(spec, 0, labels={"tenant": str(n // 2)}, priority=priority)
            sys.setprofile(lambda *_: next(steps))
            try:
                await sup.join()
            finally:
                sys.setprofile(None)
        return next(steps) / size

    assert await steps_for_each(3_000) < 1.1 * await steps_for_each(300)
