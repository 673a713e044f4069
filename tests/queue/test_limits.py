"""Limits on stored jobs, in virtual time, on both databases."""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack, closing
from itertools import groupby, pairwise

import pytest

from support import eventually_async
from support.bodies import Script, now, recorded
from support.queues import sql
from taskglass import (
    Backoff,
    ConfigError,
    JobQueue,
    Limit,
    Supervisor,
    TaskError,
    TaskSpec,
    current,
)
from taskglass._queue.store import Store


class Calls:
    """A job's function. `act` may raise, or say how long the call takes."""

    def __init__(self, act=lambda what: 0):
        self.act = act
        self.starts = []
        self.most_at_once = 0
        self._running = 0

    async def call(self, what=None):
        self.starts.append((now(), current().labels.get("tenant"), what))
        self._running += 1
        self.most_at_once = max(self.most_at_once, self._running)
        try:
            await asyncio.sleep(self.act(what))
        finally:
            self._running -= 1

    def times(self, tenant=None):
        return [time for time, its_tenant, _ in self.starts if its_tenant == tenant]

    def arguments(self):
        return [what for _, _, what in self.starts]


def about(seconds):
    """The clock creeps while a busy machine keeps the queue's thread at work."""
    return pytest.approx(seconds, abs=5)


def register(queue, calls, *limits, name="job", **options):
    return queue.register(TaskSpec.restartable(calls.call, name=name, limits=limits, **options))


async def wait_for_all(queue, job_ids):
    return [await queue.wait(job_id, timeout=100_000) for job_id in job_ids]


async def enqueue_for(queue, spec, tenant, count):
    return await queue.enqueue_many(spec, range(count), labels={"tenant": tenant})


async def test_each_tenant_has_its_rate_and_a_held_job_is_never_claimed(queue):
    calls = Calls()
    spec = register(queue, calls, Limit("api", rate=2, per=100, by="tenant"))
    jobs = await enqueue_for(queue, spec, "a", 5) + await enqueue_for(queue, spec, "b", 3)
    async with recorded(queue=queue) as (_, events):
        await wait_for_all(queue, jobs)
    assert calls.times("a") == about([0, 0, 100, 100, 200])
    assert calls.times("b") == about([0, 0, 100])
    assert (len(events.find("task_added")), events.find("task_released")) == (8, [])


async def test_the_rate_the_breaker_and_a_pause_outlast_a_restart(queue):
    def act(what):
        if what == "ban":
            raise TaskError(retry_after=500)
        if what == "fail":
            raise OSError
        return 0

    calls = Calls(act)
    limit = Limit(
        "api", rate=2, per=100, trip_after=2, cool_off=300, by="tenant", pause_on_retry_after=True
    )
    spec = register(queue, calls, limit, max_retries=0)
    firsts = {"busy": ["ok", "ok"], "banned": ["ban"], "down": ["fail", "fail"]}
    async with Supervisor(queue=queue, log_failures=False):
        for tenant, arguments in firsts.items():
            labels = {"tenant": tenant}
            await wait_for_all(queue, await queue.enqueue_many(spec, arguments, labels=labels))
    async with Supervisor(queue=queue, log_failures=False) as sup:
        jobs = [await queue.enqueue(spec, labels={"tenant": tenant}) for tenant in firsts]
        await asyncio.sleep(50)
        assert sup.stats().limits["api"].open_values == ("down",)
        await wait_for_all(queue, jobs)
    assert [calls.times(tenant)[-1] for tenant in firsts] == about([100, 500, 300])


async def test_jobs_that_run_on_in_a_shutdown_count_in_the_next_process(queue):
    calls = Calls(lambda seconds: seconds)
    spec = register(queue, calls, Limit("db", concurrent=2))
    old = Supervisor(queue=queue, grace=1000)
    async with old:
        jobs = await queue.enqueue_many(spec, [600, 10, 100, 100])
        await asyncio.sleep(5)
        old.request_shutdown()
        async with Supervisor(queue=queue):
            await wait_for_all(queue, jobs)
    assert calls.most_at_once == 2
    assert calls.times()[-1] < 600  # The long one did not hold up the handover.


async def test_tenants_take_turns_at_the_permits_and_only_a_priority_goes_out_of_turn(queue):
    calls = Calls(lambda _: 10)
    spec = register(queue, calls, Limit("api", concurrent=5, by="tenant"))
    jobs = [job for tenant in "abc" for job in await enqueue_for(queue, spec, tenant, 3)]
    await queue.enqueue(spec, labels={"tenant": "urgent"}, priority=60)
    async with Supervisor(queue=queue, max_concurrent=1):
        await wait_for_all(queue, jobs)
    first, *tenants = [tenant for _, tenant, _ in calls.starts]
    assert (first, sorted(tenants[:3]), tenants) == ("urgent", ["a", "b", "c"], tenants[:3] * 3)


async def test_a_tenant_behind_hundreds_of_held_ones_is_found(queue):
    calls = Calls()
    spec = register(queue, calls, Limit("api", rate=1, per=10_000, by="tenant"))
    for tenant in range(450):
        await enqueue_for(queue, spec, tenant, 2)
    async with Supervisor(queue=queue):
        await asyncio.sleep(100)
        for tenant in "abc":
            await queue.wait(await queue.enqueue(spec, labels={"tenant": tenant}), timeout=100)
    assert set(Counter(tenant for _, tenant, _ in calls.starts).values()) == {1}
    assert len(calls.starts) == 453


async def test_a_large_cost_is_not_starved_by_the_small_ones_of_another_spec(queue):
    calls = Calls()
    tokens = Limit("tokens", rate=100, per=100)
    small = register(queue, calls, tokens, name="small")
    large = register(queue, calls, tokens, name="large")
    async with Supervisor(queue=queue):
        await queue.wait(await queue.enqueue(small, "first", cost={tokens: 30}))
        await queue.enqueue(large, "large", cost={tokens: 95})
        await asyncio.sleep(20)
        await wait_for_all(queue, await queue.enqueue_many(small, "abc", cost={tokens: 40}))
    assert calls.arguments() == ["first", "large", "a", "b", "c"]
    assert calls.times() == about([0, 100, 200, 200, 300])


async def test_a_cost_that_a_deploy_has_made_too_large_fails_alone(queue, location):
    calls = Calls()
    tokens = Limit("tokens", rate=100)
    spec = register(queue, calls, tokens)
    with pytest.raises(ConfigError, match="101 is more than"):
        await queue.enqueue(spec, cost={tokens: 101})
    jobs = [await queue.enqueue(spec, cost={tokens: cost}) for cost in (100, 10)]
    with closing(JobQueue(location)) as deployed:
        register(deployed, calls, Limit("tokens", rate=50))
        async with Supervisor(queue=deployed, log_failures=False):
            large, small = await wait_for_all(deployed, jobs)
    assert (large.state, small.state, len(calls.starts)) == ("failed", "completed", 1)
    assert "100 is more than Limit('tokens', rate=50" in large.error.message


async def test_probes_are_jobs_that_have_not_failed_from_both_ends(queue):
    def act(what):
        if now() < 200:
            raise OSError
        return 0

    calls = Calls(act)
    limit = Limit("api", trip_after=2, cool_off=40)
    spec = register(queue, calls, limit, backoff=Backoff.constant(1))
    jobs = await queue.enqueue_many(spec, range(6))
    async with Supervisor(queue=queue, log_failures=False):
        await wait_for_all(queue, jobs)
    probes = [(time, what) for time, _, what in calls.starts if time > 20][:3]
    failed_first = {what for time, _, what in calls.starts if time < 20}
    oldest, *_, newest = sorted(set(range(6)) - failed_first)
    assert [time for time, _ in probes] == about([40, 120, 280])
    assert [what for _, what in probes] == [newest, oldest, newest - 1]


@pytest.mark.parametrize(("before", "after"), [(None, "tenant"), ("region", "tenant")])
async def test_jobs_from_before_a_deploy_go_by_the_new_label(queue, location, before, after):
    calls = Calls()
    spec = register(queue, calls, Limit("api", rate=1, per=100, by=before))
    jobs = await enqueue_for(queue, spec, "a", 3) + await enqueue_for(queue, spec, "b", 1)
    with closing(JobQueue(location)) as deployed:
        register(deployed, calls, Limit("api", rate=1, per=100, by=after))
        async with Supervisor(queue=deployed):
            done = await wait_for_all(deployed, jobs)
    assert calls.times("a") + calls.times("b") == about([0, 100, 200, 0])
    assert {job.attempts for job in done} == {1}


async def test_jobs_still_run_when_a_deploy_has_taken_their_limit_away(queue, location):
    calls = Calls()
    spec = register(queue, calls, Limit("api", rate=1, per=100, by="tenant"))
    jobs = await enqueue_for(queue, spec, "a", 3)
    with closing(JobQueue(location)) as deployed:
        jobs.append(await deployed.enqueue(register(deployed, calls)))
        async with Supervisor(queue=deployed):
            await wait_for_all(deployed, jobs)
    assert now() == about(0)


async def test_the_ticks_of_schedules_keep_to_their_tenants_rates(queue):
    calls = Calls()
    spec = register(queue, calls, Limit("api", rate=1, per=100, by="tenant"))
    for key, tenant in enumerate("aab"):
        await queue.schedule(key, spec, every=10_000, labels={"tenant": tenant})
    async with Supervisor(queue=queue):
        await asyncio.sleep(200)
    assert calls.times("a") + calls.times("b") == about([0, 100, 0])


@pytest.mark.parametrize("edited", ["first", "last"])
async def test_a_held_tick_that_is_given_to_another_tenant_runs_at_once(queue, edited):
    calls = Calls()
    spec = register(queue, calls, Limit("api", rate=1, per=1_000, by="tenant"))
    async with Supervisor(queue=queue):
        await wait_for_all(queue, await enqueue_for(queue, spec, "a", 1))
        for key in "first", "last":
            await queue.schedule(key, spec, every=10_000, labels={"tenant": "a"})
            await asyncio.sleep(50)
        await queue.schedule(edited, spec, every=10_000, labels={"tenant": "b"})
        await asyncio.sleep(1_000)
    assert calls.times("a") + calls.times("b") == about([0, 1_000, 100])


async def test_a_job_whose_labels_are_not_those_of_its_lane_holds_up_no_other(queue, location):
    calls = Calls()
    spec = register(queue, calls, Limit("api", rate=10, by="tenant"))
    jobs = await enqueue_for(queue, spec, "a", 3) + await enqueue_for(queue, spec, "b", 1)
    sql(location, "UPDATE taskglass_jobs SET labels = NULL WHERE number = 2")
    async with Supervisor(queue=queue):
        for job_id in jobs:
            assert (await queue.wait(job_id, timeout=100)).attempts == 1


async def test_a_start_counts_no_longer_for_each_time_that_its_record_is_saved(queue, location):
    """Or the next process would find a rate used up that never was."""
    spec = register(queue, Calls(lambda _: 15), Limit("api", rate=1_000, per=5_000))
    await asyncio.sleep(100_000_000)  # Hosts' clocks count from any moment.
    async with Supervisor(queue=queue):
        jobs = [await queue.enqueue(spec, delay=10 * place) for place in range(40)]
        await queue.wait(jobs[-1], timeout=1_000)
        [(record,)] = sql(location, "SELECT record FROM taskglass_limits")
    starts = json.loads(record)["starts"]
    left = sorted(seconds for seconds, cost in starts for _ in range(cost))
    extra = [seconds - (5_000 - 10 * (39 - place)) for place, seconds in enumerate(left)]
    assert len(starts) < 10
    assert 0 < min(extra) <= max(extra) < 5_000 / 50 + 20


@pytest.mark.real_time
async def test_processes_that_run_different_specs_pass_their_limits_to_each_other(queue):
    """The third needs what each of the others has, and they always have work."""
    calls = Calls(lambda _: 0.05)
    first = Limit("first", concurrent=1)
    second = Limit("second", concurrent=1)
    specs = [
        register(queue, calls, first, name="one"),
        register(queue, Calls(lambda _: 0.05), second, name="other"),
        register(queue, calls, first, second, name="both"),
    ]
    async with AsyncExitStack() as stack:
        for spec in specs:
            sup = await stack.enter_async_context(Supervisor(queue=queue, consumes=[spec]))
            stack.callback(sup.request_shutdown)
            jobs = await queue.enqueue_many(spec, range(2_000))
            assert (await queue.wait(jobs[0], timeout=30)).state == "completed"
    assert calls.most_at_once == 1


@pytest.mark.real_time
async def test_a_long_job_keeps_its_place_while_its_limit_goes_back_and_forth(queue):
    calls = Calls(lambda what: 60 if what == "long" else 0.05)
    limit = Limit("db", concurrent=2)
    specs = {name: register(queue, calls, limit, name=name) for name in ("here", "there")}
    await queue.enqueue(specs["here"], "long")
    async with AsyncExitStack() as stack:
        for name, spec in specs.items():
            await queue.enqueue_many(spec, [name] * 2_000)
            sup = await stack.enter_async_context(Supervisor(queue=queue, consumes=[spec], grace=0))
            stack.callback(sup.request_shutdown)
            await eventually_async(lambda: calls.starts)

        def turns():
            return [(name, len(list(run))) for name, run in groupby(calls.arguments()[1:])]

        await eventually_async(lambda: [name for name, n in turns() if n > 2].count("there") == 2)
        assert calls.most_at_once == 2


async def test_a_large_cost_is_not_starved_by_other_tenants(queue):
    calls = Calls()
    tokens = Limit("tokens", rate=100, per=100)
    spec = register(queue, calls, tokens, Limit("fair", concurrent=5, by="tenant"))
    async with Supervisor(queue=queue):
        for second in range(0, 400, 20):
            await queue.enqueue(spec, labels={"tenant": "small"}, cost={tokens: 10})
            if second == 40:
                await queue.enqueue(spec, labels={"tenant": "large"}, cost={tokens: 100})
            await asyncio.sleep(20)
    [started] = calls.times("large")
    assert started < 200


@pytest.mark.parametrize("options", [{"rate": 1, "per": 10}, {"concurrent": 1}])
async def test_a_stream_of_jobs_in_memory_does_not_starve_a_stored_one(queue, options):
    calls = Calls(lambda _: 10)
    spec = register(queue, calls, Limit("api", **options))
    async with Supervisor(queue=queue) as sup:
        for second in range(0, 300, 5):
            sup.add(spec)
            if second == 20:
                job_id = await queue.enqueue(spec, "stored")
            await asyncio.sleep(5)
        assert (await queue.get(job_id)).state == "completed"
    assert all(later - earlier >= 9.99 for earlier, later in pairwise(calls.times()))


async def test_a_damaged_record_reads_as_empty_and_an_old_one_is_deleted(queue, location):
    spec = register(queue, Calls(), Limit("api", rate=1, per=100, by="tenant"))
    async with Supervisor(queue=queue):
        for tenant in "ab":
            await wait_for_all(queue, await enqueue_for(queue, spec, tenant, 1))
    sql(location, "UPDATE taskglass_limits SET record = '[1]'")
    await asyncio.sleep(200)
    async with Supervisor(queue=queue):
        await wait_for_all(queue, await enqueue_for(queue, spec, "a", 1))
    assert sql(location, "SELECT value, owner FROM taskglass_limits") == [("a", None)]


async def test_jobs_with_no_limit_cause_no_statement_about_limits(queue, monkeypatch):
    statements = []
    run = Store.run

    def recording_run(store, statement, **values):
        statements.append(statement)
        return run(store, statement, **values)

    monkeypatch.setattr(Store, "run", recording_run)
    register(queue, Calls(), Limit("api", rate=1), name="limited")
    plain = queue.register(TaskSpec.restartable(Script(), name="plain"))
    async with Supervisor(queue=queue):
        await wait_for_all(queue, await queue.enqueue_many(plain, [()] * 10))
    assert statements
    assert not [each for each in statements if "taskglass_limits" in each or "heads" in each]
