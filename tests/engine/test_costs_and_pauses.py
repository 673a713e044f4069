"""`cost=` and `Limit(pause_on_retry_after=True)`, for tasks in memory."""

import asyncio
import logging

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from support import eventually
from support.bodies import Script, now, ok, recorded, settle
from support.partner_api import call_partner, running_partner
from taskglass import ConfigError, Limit, Supervisor, TaskError, TaskSpec, current, testing
from taskglass_prometheus import PrometheusExporter

TOKENS = Limit("tokens", rate=100, per=60)


def seconds_until(unix_time):
    return round(unix_time - testing.wall_clock().timestamp())


async def test_every_way_to_add_takes_a_cost_and_a_retry_pays_again():
    body = Script(TaskError(retry_after=1), 0)
    spec = TaskSpec.restartable(body, limits=TOKENS)

    async def parent():
        async with current().children() as group:
            group.add(spec, cost={TOKENS: 60})

    async with Supervisor(log_failures=False) as sup:
        sup.add(spec, cost={TOKENS: 60})
        await sup.add_when_ready(spec, cost={TOKENS: 60})
        sup.submit(spec, slot="a", cost={TOKENS: 60})
        sup.add(parent)
    assert body.starts == [0, 60, 120, 180, 240]


@pytest.mark.parametrize(("cost", "starts"), [(0, 5), (33.1, 2), (50, 2), (100, 1)])
async def test_how_many_of_a_cost_fit(cost, starts):
    body = Script()
    async with Supervisor() as sup:
        for _ in range(5):
            sup.add(TaskSpec.once(body, limits=TOKENS), cost={TOKENS: cost})
    assert body.starts.count(0) == starts


async def test_a_cost_counts_only_against_the_limit_that_it_names():
    body = Script()
    spec = TaskSpec.once(body, limits=[TOKENS, Limit("calls", rate=2, per=10)])
    async with Supervisor() as sup:
        for _ in range(4):
            sup.add(spec, cost={TOKENS: 30})
    assert body.starts == [0, 0, 10, 60]


@pytest.mark.parametrize("by", [None, "tenant"])
async def test_a_large_cost_is_not_starved_by_small_ones(by):
    limits = [TOKENS, Limit("fair", concurrent=50, by=by)]
    large = Script()
    small = TaskSpec.once(Script(3), limits=limits)
    async with Supervisor() as sup:
        for second in range(0, 300, 5):
            sup.add(small, cost={TOKENS: 5}, labels={"tenant": second % 3})
            if second == 30:
                handle = sup.add(TaskSpec.once(large, limits=limits), cost={TOKENS: 95})
                await asyncio.sleep(1)
                info = handle.info()
                assert (info.held_by, seconds_until(info.held_until)) == ("rate:tokens", 54)
            await asyncio.sleep(5)
    assert large.starts == [85.25]


async def test_small_costs_go_on_when_the_large_one_before_them_is_canceled():
    spec = TaskSpec.once(ok, limits=TOKENS)
    async with Supervisor() as sup:
        _, large, small = [sup.add(spec, cost={TOKENS: cost}) for cost in (10, 100, 10)]
        await asyncio.sleep(5)
        assert small.info().held_by == "rate:tokens"
        large.cancel()
        await small
        assert now() == 5


@pytest.mark.parametrize(
    ("cost", "says"),
    [
        ({TOKENS: 101}, "101 is more than Limit.'tokens', rate=100"),
        ({TOKENS: -1}, "a number, 0 or more"),
        ({TOKENS: "5"}, "a number, 0 or more"),
        ({TOKENS: float("nan")}, "a number, 0 or more"),
        ({TOKENS: 10**400}, "is more than"),
        ({"tokens": 5}, "a dict of Limit objects"),
        (5, "a dict of Limit objects"),
        ({Limit("other", rate=5): 1}, "which ok lacks"),
        ({Limit("pool", concurrent=1): 1}, "has none"),
    ],
)
async def test_a_wrong_cost_is_refused(cost, says):
    spec = TaskSpec.once(ok, limits=[TOKENS, Limit("pool", concurrent=1)])
    async with Supervisor() as sup:
        with pytest.raises(ConfigError, match=says):
            sup.add(spec, cost=cost)
        assert sup.stats().active == 0


async def test_a_retry_after_holds_its_tenant_until_then_and_says_so(caplog):
    limit = Limit("api", by="tenant", pause_on_retry_after=True)
    body = Script(TaskError(retry_after=600), 0)
    spec = TaskSpec.once(body, limits=limit)
    async with recorded() as (sup, events):
        await sup.add(spec, labels={"tenant": "a"})
        held = sup.add(spec, labels={"tenant": "a"})
        sup.add(spec, labels={"tenant": "b"})
        await settle()
        info = held.info()
        stats = sup.stats().limits["api"]
        assert (info.held_by, seconds_until(info.held_until)) == ("pause:api", 600)
        assert (stats.held, stats.paused, stats.paused_until) == (1, 1, info.held_until)
        await held
        assert sup.stats().limits["api"].paused == 0
    assert body.starts == [0, 0, 600]
    [event] = events.find("limit_paused")
    assert (event.limit, event.labels, event.delay) == ("api", {"tenant": "a"}, pytest.approx(600))
    said = "Limit api (tenant=a) is paused for 600 s by a retry_after"
    assert ("taskglass", logging.WARNING, said) in caplog.record_tuples


@pytest.mark.parametrize(("pauses", "start"), [(True, 102), (False, 5)])
async def test_the_longest_retry_after_holds_and_only_if_asked_for(pauses, start):
    async def refused(takes, retry_after):
        await asyncio.sleep(takes)
        raise TaskError(retry_after=retry_after)

    limit = Limit("api", rate=100, pause_on_retry_after=pauses)
    body = Script()
    async with Supervisor(log_failures=False) as sup:
        for takes, retry_after in (1, 10), (2, 100), (3, 10):
            sup.add(TaskSpec.once(refused, limits=limit), takes, retry_after)
        await asyncio.sleep(5)
        sup.add(TaskSpec.once(body, limits=limit))
    assert body.starts == [start]


async def test_the_metrics_show_a_pause():
    registry = CollectorRegistry()
    limit = Limit("api", pause_on_retry_after=True)
    spec = TaskSpec.once(Script(TaskError(retry_after=600), 0), name="ask", limits=limit)
    async with Supervisor(subscribers=[PrometheusExporter(registry=registry)]) as sup:
        await sup.add(spec)
        sup.add(spec)
        await asyncio.sleep(5)
        text = generate_latest(registry).decode()
    assert 'taskglass_limits_paused{limit="api",supervisor="default"} 1.0' in text
    assert 'taskglass_tasks_held{held_by="pause:api",supervisor="default",task="ask"} 1.0' in text


def test_a_real_quota_is_never_exceeded_and_work_resumes_as_a_ban_ends():
    tokens = Limit("tokens", rate=1_000, per=1, pause_on_retry_after=True)
    spec = TaskSpec.restartable(call_partner, limits=tokens)
    with running_partner() as partner, Supervisor(log_failures=False) as sup:
        for cost in [30, 400, 70] * 5:
            sup.add(spec, partner.server_port, "model", cost, cost={tokens: cost})
        eventually(lambda: len(partner.calls["model"]) >= 6)
        ban_ends = partner.ban("model", 3)
        sup.join_blocking()
    refused = partner.answered("model", 429)
    resumed = min(call.arrived for call in partner.calls["model"] if call.arrived > ban_ends)
    assert refused[-1].arrived - refused[0].arrived < 1
    assert resumed - ban_ends < 1
    assert len(partner.answered("model", 200)) == 15
    assert partner.most_tokens_in_any(1, "model") <= 1_000
