"""`submit` and its policies."""

import asyncio
import uuid

import pytest

from support.bodies import Script, forever, now, ok, recorded, settle
from taskglass import Backoff, Supervisor, TaskSpec


def fate(handle):
    return handle.outcome and (handle.outcome.rejection or handle.outcome.kind)


async def test_queue_is_first_in_first_out_and_the_owner_keeps_the_slot_through_backoff():
    first = Script(OSError(), 1)
    second = Script(1)
    third = Script(1)
    elsewhere = Script(1)
    async with Supervisor() as sup:
        owner = sup.submit(TaskSpec.restartable(first, backoff=Backoff.constant(5)), slot="a")
        queued = [sup.submit(second, slot="a"), sup.submit(third, slot="a")]
        sup.submit(elsewhere, slot="b")
        assert sup.slots()["a"] == (owner.id, (queued[0].id, queued[1].id))
        await sup.join()
        assert sup.slots() == {}
    assert [s.starts for s in (first, second, third, elsewhere)] == [[0, 5], [6], [7], [0]]


async def test_immediate_rejections_are_on_the_handle_and_lost_work_is_logged(caplog):
    async with recorded(max_slot_queue=1) as (sup, events):
        sup.submit(ok, slot="s")
        dropped = sup.submit(ok, slot="s", policy="drop")
        queued = sup.submit(ok, slot="s")
        full = sup.submit(ok, slot="s")
        queued.cancel()
        assert [fate(each) for each in (dropped, full, queued)] == [
            "slot_busy",
            "queue_full",
            "removed",
        ]
    assert [event.kind for event in events.find(task_id=full.id)] == ["task_added", "task_finished"]
    assert [record.getMessage().split()[-1] for record in caplog.records] == ["queue_full"]


async def test_replace_cancels_the_owner_and_takes_the_head_of_the_queue():
    async with recorded(max_slot_queue=2) as (sup, events):
        a = sup.submit(forever, slot="s")
        q1 = sup.submit(ok, slot="s")
        q2 = sup.submit(ok, slot="s")
        await settle()
        r = sup.submit(ok, slot="s", policy="replace")
        await sup.join()
    assert [fate(each) for each in (a, q1, r, q2)] == [
        "canceled",
        "superseded",
        "completed",
        "completed",
    ]
    assert [event.task_id for event in events.find("attempt_started")] == [a.id, r.id, q2.id]


async def test_ten_thousand_replacements_leave_one_owner_and_the_last_wins():
    running = 0
    most = 0

    async def sync(revision):
        nonlocal running, most
        running += 1
        most = max(most, running)
        try:
            await asyncio.sleep(10)
            return revision
        finally:
            await asyncio.sleep(0.01)
            running -= 1

    async with Supervisor() as sup:
        handles = []
        for revision in range(10_000):
            handles.append(sup.submit(sync, revision, slot="s", policy="replace"))
            if revision % 3:
                await asyncio.sleep(0.004)
        outcomes = [await handle for handle in handles]
    assert (most, outcomes[-1].value) == (1, 9_999)
    assert {outcome.rejection or outcome.kind for outcome in outcomes[:-1]} == {
        "canceled",
        "superseded",
    }


async def test_a_named_spec_is_its_own_slot_and_unique_does_not_apply():
    spec = TaskSpec.once(asyncio.sleep, name="report", unique=True)
    async with Supervisor() as sup:
        handles = [sup.submit(spec, 1), sup.submit(spec, 1)]
        assert ((await handles[1]).ok, now(), handles[0].slot) == (True, 2, "report")


async def test_a_delay_counts_from_the_submission_and_holds_the_slot():
    scripts = Script(1), Script(1), Script(1)
    async with Supervisor() as sup:
        for script, delay in zip(scripts, (5, 2, 20), strict=True):
            sup.submit(script, slot="s", delay=delay)
        await sup.join()
    assert [script.starts for script in scripts] == [[5], [6], [20]]


@pytest.mark.parametrize("slot", [42, uuid.UUID(int=1)])
async def test_an_id_is_a_slot(slot):
    async with Supervisor() as sup:
        handle = sup.submit(ok, slot=slot)
        assert sup.tasks(slot=str(slot)) == [handle]


async def test_a_long_queue_is_rejected_at_shutdown_without_recursion():
    async with Supervisor(max_slot_queue=5000) as sup:
        handles = [sup.submit(TaskSpec.worker(forever), slot="s") for _ in range(3000)]
    assert {fate(handle) for handle in handles[1:]} == {"shutting_down"}


async def test_a_queued_task_with_a_delay_does_not_hide_the_backlog_behind_it():
    async with Supervisor(grace=0) as sup:
        handles = [sup.submit(forever, slot="a", delay=delay) for delay in (None, 1000, None)]
        await asyncio.sleep(5)
        assert sup.stats().names["forever"].oldest_waiting == handles[2].info().added_at
        sup.request_shutdown()


async def test_replace_with_a_delay_debounces():
    rebuild = Script(0)
    async with Supervisor() as sup:
        for pause in 1, 1, 5, 1:
            sup.submit(rebuild, slot="doc", policy="replace", delay=2)
            await asyncio.sleep(pause)
        await sup.join()
    assert rebuild.starts == [4, 9]
