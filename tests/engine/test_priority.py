"""`priority` is a head start in seconds."""

import asyncio
from datetime import timedelta

import pytest

from support.bodies import now, ok
from taskglass import ConfigError, Limit, Supervisor, TaskSpec, current


class Order(list):
    async def work(self, name):
        self.append(name)
        await asyncio.sleep(1)


@pytest.mark.parametrize(
    ("supervisor", "spec"),
    [
        ({"max_concurrent": 1}, {}),
        ({}, {"max_concurrent": 1}),
        ({}, {"limits": Limit("api", rate=1)}),
        ({}, {"limits": Limit("api", concurrent=1, by="tenant")}),
        ({"max_concurrent": 1}, {"limits": Limit("api", concurrent=9, by="tenant")}),
    ],
)
async def test_an_urgent_job_goes_first_whatever_the_others_wait_for(supervisor, spec):
    order = Order()
    plain, bulk = (TaskSpec.once(order.work, priority=each, **spec) for each in (0, -60))
    async with Supervisor(**supervisor) as sup:
        sup.add(plain, "1"), sup.add(bulk, "z"), sup.add(plain, "2"), sup.add(plain, "3")
        await asyncio.sleep(0.5)
        sup.add(bulk, "b", priority=5), sup.add(plain, "a", priority=timedelta(minutes=1))
        sup.submit(plain, "c", slot="s", priority=5)
        await sup.join()
    assert "".join(order) == "1abc23z"


async def test_a_stream_of_urgent_jobs_starves_nobody():
    order = Order()
    async with Supervisor(max_concurrent=1, grace=0) as sup:
        sup.add(order.work, "first")
        patient = sup.add(order.work, "patient")
        while patient.state == "ready":
            sup.add(order.work, "urgent", priority=30)
            await asyncio.sleep(0.99)
        assert 30 < now() < 33


async def test_a_slot_stays_first_in_first_out():
    order = Order()
    async with Supervisor() as sup:
        for name, priority in ("a", 0), ("b", -9), ("c", 9):
            sup.submit(order.work, name, slot="s", priority=priority)
        await sup.join()
    assert order == ["a", "b", "c"]


async def test_a_retry_keeps_the_priority_and_a_withdrawn_task_leaves_its_place():
    order = Order()

    async def flaky():
        await order.work("flaky")
        assert order.count("flaky") > 1

    async with Supervisor(max_concurrent=1, log_failures=False) as sup:
        sup.add(TaskSpec.restartable(flaky), priority=30)
        sup.add(order.work, "canceled", priority=60).cancel()
        for name in "abc":
            sup.add(order.work, name)
        await sup.join()
    assert order == ["flaky", "a", "flaky", "b", "c"]


@pytest.mark.parametrize("priority", ["high", float("nan"), True, [1]])
async def test_a_wrong_priority_is_refused(priority):
    async with Supervisor() as sup:
        with pytest.raises(ConfigError, match="a head start in seconds"):
            sup.add(ok, priority=priority)
        assert not sup.tasks()


async def test_an_urgent_job_passes_those_that_wait_for_a_thread():
    order = []

    def work(name):
        order.append(name)
        current().wait(1)

    async with Supervisor(max_threads=1) as sup:
        handles = [sup.add(work, name) for name in "abcd"]
        sup.add(work, "!", priority=30)
        handles[2].cancel()
        assert (handles[3].info().held_by, sup.stats().names["work"].held) == (
            "threads",
            {"threads": 3},
        )
        await sup.join()
    assert "".join(order) == "a!bd"
