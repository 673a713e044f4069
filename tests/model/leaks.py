"""Invariant 4: once every task has ended, nothing of it is left that a user could notice."""

import asyncio

import pytest

from model import promises
from model.invariants import once_started
from model.plans import Drawn
from taskglass import testing

LONG_WAIT = 700  # Virtual seconds: past every delay, timeout, grace and open breaker of a plan.
# The notices come in real time, a breaker that nobody probes closes by itself, and
# a leader marks the records that no task uses.
OF_NO_TASK = (
    *("subscriber_overflow", "subscriber_failed", "leadership_changed"),
    *("breaker_changed", "limit_paused", "record_notice"),
)


async def when_idle(world):
    _check_empty(world)
    before = _activity(world), _task_trouble(world)
    await asyncio.sleep(LONG_WAIT)  # A timer that was not canceled fires now.
    assert _activity(world) == before[0]
    assert _task_trouble(world) <= {each for each in before[1] if "breaker" not in each}
    promises.check_failing_name(world)
    stats = world.sup.stats()
    assert not any(
        each.running or each.held or each.open_breakers for each in stats.limits.values()
    )
    assert not any(each.waiting or each.needed_by for each in stats.needs.values())
    _check_empty(world)
    if world.sup.stats().running:
        await _probe_limits(world)
        _check_empty(world)


def _check_empty(world):
    sup = world.sup
    stats = world.sup.stats()
    left = [(world.specs[h.id], h.info()) for h in world.handles if h.state != "finished"]
    assert not (left or sup.tasks() or sup.slots())
    assert not (world.log.inside or world.log.in_executor or world.log.wrapped)
    assert not (stats.active or stats.busy_slots or any(stats.states.values()))
    for name, each in stats.names.items():
        assert not (any(each.states.values()) or each.failing or each.streak), (name, each)
        times = each.oldest_attempt_start, each.oldest_waiting, each.last_heartbeat
        assert {*times, each.success_deadline} == {None}, (name, each)
    assert not any(sup.get(handle.id) for handle in world.handles)
    for waiter in world.waiters:
        assert waiter.cancelled() or waiter.result() is None


def _activity(world):
    events = world.recorder.events if world.observed else []
    return world.log.calls.total(), [e for e in events if e.kind not in OF_NO_TASK]


def _task_trouble(world):
    return {reason for reason in world.sup.health().reasons if not reason.startswith("Subscriber")}


async def _probe_limits(world):
    """Offer each limit one job too many. A permit that was lost, or given back twice, shows."""
    permits = world.options["max_concurrent"] or 1000
    pools = {"thread": world.options["max_threads"], "process": world.options["max_processes"]}
    for name in list(world.sup.stats().names):
        options = {"name": name, "max_concurrent": 1}
        # `unique` refuses the first job if the name still counts as taken.
        await _probe(world, 1, [_job(unique=unique, **options) for unique in (True, False)])
        # An ended task that was still counted would hold this figure back.
        last_success = world.sup.stats().names[name].last_success
        assert last_success == pytest.approx(testing.wall_clock().timestamp(), abs=5)
    if permits < 1000:
        await _probe(world, permits, [_job()] * (permits + 1))
    for run_in, size in pools.items():
        job = Drawn("once", ["wait"], {"name": f"{run_in}_probe", "unique": False}, run_in)
        await _probe(world, min(size, permits), [job] * (size + 1))
    for slot in "xy":
        world.submit(_job(), slot, "drop")
        assert (await world.handles[-1]).ok


def _job(**options):
    return Drawn("once", ["sleep"], options)


async def _probe(world, at_once, jobs):
    jobs = jobs[: world.options["max_tasks"]]
    for job in jobs:
        world.add(job)
    handles = world.handles[-len(jobs) :]

    def check():
        assert len(world.log.inside) == at_once, jobs

    await asyncio.sleep(0.01)
    await once_started(world, check)
    await world.sup.join()
    assert all(handle.outcome.ok for handle in handles)
