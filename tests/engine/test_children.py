"""`children()`: no child outlives its parent's block, whatever ends it."""

import asyncio
import threading
from collections import Counter

import anyio
import pytest

from support import eventually_async
from support.bodies import Script, boom, forever, now, ok, recorded, settle, stubborn
from taskglass import (
    Backoff,
    ConfigError,
    DeadlockError,
    NotRunningError,
    OutcomeError,
    Supervisor,
    TaskSpec,
    current,
)

on_both = pytest.mark.parametrize("threaded", [False, True], ids=["loop", "thread"])


class Parent:
    """Adds the children, and then does `then`. It notes the states that they have afterwards."""

    def __init__(self, threaded, *children, then=None, **options):
        self.handles = []
        self.states_after = []
        self.went_on = False

        async def on_loop():
            try:
                async with current().children(**options) as group:
                    self.handles += [group.add(child) for child in children]
                    if then:
                        await then()
                self.went_on = True
            finally:
                self.states_after.append({handle.state for handle in self.handles})

        def on_thread():
            try:
                with current().children(**options) as group:
                    self.handles += [group.add(child) for child in children]
                    if then:
                        current().call_on_loop(then)
                self.went_on = True
            finally:
                self.states_after.append({handle.state for handle in self.handles})

        self.fn = on_thread if threaded else on_loop

    def outcomes(self):
        return Counter(handle.outcome.kind for handle in self.handles)


async def slow_to_stop():
    try:
        await forever()
    finally:
        await asyncio.sleep(2)


@on_both
async def test_the_block_ends_when_all_children_have(threaded):
    flaky = TaskSpec.restartable(Script(OSError(), 1), backoff=Backoff.constant(5))
    parent = Parent(threaded, Script(1), flaky, lambda: None)
    async with Supervisor(log_failures=False) as sup:
        assert (await sup.add(parent.fn)).ok
        assert (now(), parent.outcomes()) == (pytest.approx(6, abs=0.5), {"completed": 3})


async def test_children_have_their_parents_id_labels_and_priority():
    async def parent():
        async with current().children() as group:
            plain = group.add(Script(1))
            spec = TaskSpec.once(Script(1), labels={"team": "b", "tier": 2}, priority=1)
            other = group.add(spec, labels={"tier": 3, "tenant": None})
            assert sup.tasks(parent=current().task_id) == sup.tasks(parent=handle) == [plain, other]
        return plain.info(), other.info()

    async with recorded() as (sup, events):
        handle = sup.add(parent, labels={"team": "a", "tenant": "x"}, priority=30)
        plain, other = (await handle).unwrap()
    assert (plain.labels, plain.priority) == ({"team": "a", "tenant": "x"}, 30)
    assert (other.labels, other.priority) == ({"team": "b", "tier": "3"}, 1)
    assert {event.parent_id for event in events.find(task="Script")} == {handle.id}
    assert (plain.parent_id, handle.info().parent_id) == (handle.id, None)


@on_both
@pytest.mark.parametrize("how", ["cancel", "timeout", "raise", "shutdown"])
async def test_whatever_ends_the_parent_cancels_and_awaits_its_children(threaded, how):
    async def fail_later():
        await asyncio.sleep(0.03)
        raise KeyError

    children = [TaskSpec.once(slow_to_stop, max_concurrent=5)] * 500
    parent = Parent(threaded, *children, then=fail_later if how == "raise" else None)
    spec = TaskSpec.once(parent.fn, timeout=10, on_shutdown="interrupt")
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(spec)
        await eventually_async(lambda: len(parent.handles) == 500)
        await settle()
        {"cancel": handle.cancel, "shutdown": sup.request_shutdown}.get(how, list)()
        outcome = await handle
    error = {"timeout": "AttemptTimeout", "raise": "KeyError"}.get(how, "NoneType")
    assert type(outcome.error).__name__ == error
    assert (parent.states_after, parent.outcomes()) == ([{"finished"}], {"canceled": 500})
    assert (sum(each.outcome.attempts for each in parent.handles), parent.went_on) == (5, False)


@on_both
async def test_a_retry_never_runs_beside_the_children_of_the_attempt_before(threaded):
    parent = Parent(threaded, *[Script(100)] * 50)
    async with Supervisor(log_failures=False) as sup:
        await sup.add(TaskSpec.restartable(parent.fn, timeout=10, max_retries=3))
        assert (parent.outcomes(), sup.tasks()) == ({"canceled": 200}, [])
    assert parent.states_after == [{"finished"}] * 4


@on_both
async def test_a_child_that_fails_cancels_the_rest_and_the_block_raises_a_group(threaded):
    async def fail():
        await asyncio.sleep(1)
        raise error

    error = KeyError("x")
    parent = Parent(threaded, slow_to_stop, fail, TaskSpec.once(ok, delay=60))
    async with Supervisor(log_failures=False) as sup:
        outcome = await sup.add(parent.fn)
    assert (type(outcome.error), outcome.error.exceptions) == (ExceptionGroup, (error,))
    assert (parent.states_after, parent.outcomes()) == (
        [{"finished"}],
        {"canceled": 2, "failed": 1},
    )


async def test_a_failure_interrupts_the_body_but_not_a_protected_step():
    async def protected():
        with current().protect():
            await asyncio.sleep(5)

    async with Supervisor(log_failures=False) as sup:
        for body, ends in (forever, 0), (protected, 5):
            outcome = await sup.add(Parent(False, boom, then=body).fn)
            assert (type(outcome.error), now()) == (ExceptionGroup, ends)


async def test_a_failure_during_a_protected_step_interrupts_the_body_after_it():
    async def body():
        with current().protect():
            await asyncio.sleep(5)
        await forever()

    async with Supervisor(log_failures=False) as sup:
        outcome = await sup.add(Parent(False, boom, then=body).fn)
        assert (type(outcome.error), now()) == (ExceptionGroup, 5)


async def test_a_cancel_scope_of_anyio_waits_for_the_children_without_spinning():
    parent = Parent(False, slow_to_stop)

    async def impatient():
        with anyio.move_on_after(1) as scope:
            await parent.fn()
        return scope.cancelled_caught, now()

    async with Supervisor() as sup:
        assert (await sup.add(impatient)).unwrap() == (True, 3)


@pytest.mark.parametrize(("after", "delay"), [(15, None), (1, 5)])
async def test_a_parent_whose_child_the_shutdown_refuses_is_reported_as_undone(after, delay):
    async def parent():
        await asyncio.sleep(after)
        async with current().children() as group:
            group.add(ok, delay=delay)

    sup = Supervisor()
    await sup.start()
    handle = sup.add(parent)
    await settle()
    report = await sup.shutdown()
    assert (handle.outcome.kind, [job.name for job in report.undone]) == ("canceled", ["parent"])


async def test_a_parent_may_catch_the_group_and_go_on():
    async def parent():
        try:
            async with current().children() as group:
                group.add(boom)
                await forever()
        except* ValueError:
            await asyncio.sleep(1)
        return asyncio.current_task().cancelling()

    async with Supervisor(log_failures=False) as sup:
        assert (await sup.add(parent)).unwrap() == 0


@pytest.mark.parametrize("meets", ["add", "failed", "canceled"])
async def test_a_thread_that_meets_the_failure_first_raises_it_once(meets):
    def parent():
        with current().children() as group:
            handles = {"canceled": group.add(forever), "failed": group.add(boom)}
            handles["failed"].wait()
            while meets == "add":
                group.add(forever)
            handles[meets].wait().unwrap()

    async with Supervisor(log_failures=False) as sup:
        (error,) = (await sup.add(parent)).error.exceptions
    assert type(error) is ValueError


@on_both
async def test_without_fail_fast_the_others_go_on_and_nothing_is_raised(threaded):
    parent = Parent(threaded, boom, Script(5), fail_fast=False)
    async with Supervisor(log_failures=False) as sup:
        assert (await sup.add(parent.fn)).ok
    assert parent.outcomes() == {"completed": 1, "failed": 1}


async def test_a_child_that_was_canceled_on_purpose_is_no_failure():
    async def cancel_one():
        parent.handles[0].cancel()

    parent = Parent(False, forever, Script(1), then=cancel_one)
    async with Supervisor() as sup:
        assert (await sup.add(parent.fn)).ok


async def test_a_child_that_exits_or_is_aborted_becomes_an_ordinary_exception():
    hung = TaskSpec.once(stubborn, timeout=1)
    async with Supervisor(log_failures=False, grace=1) as sup:
        (error,) = (await sup.add(Parent(False, Script(SystemExit(3))).fn)).error.exceptions
        assert (type(error), error.outcome.exit_code) == (OutcomeError, 3)
        assert (await sup.add(Parent(False, hung).fn)).kind == "failed"


@on_both
async def test_a_child_thread_that_ignores_the_stop_holds_back_the_parents_retry(threaded):
    release = threading.Event()
    starts = []

    def hang():
        starts.append(current().task_id)
        release.wait()

    parent = Parent(threaded, hang)
    spec = TaskSpec.worker(parent.fn, timeout=0.03, backoff=Backoff.constant(0))
    async with Supervisor(log_failures=False, grace=0.01) as sup:
        handle = sup.add(spec)
        await asyncio.sleep(60)
        assert (handle.state, len(starts)) == ("abandoned", 1)
        release.set()
        await eventually_async(lambda: len(starts) > 1)
        assert parent.handles[0].state == "finished"


async def test_a_block_that_was_left_open_in_a_stray_task_ends_with_the_attempt():
    parent = Parent(False, slow_to_stop)
    strays = []

    async def careless():
        strays.append(asyncio.create_task(parent.fn()))
        await asyncio.sleep(1)

    async with Supervisor() as sup:
        assert (await sup.add(careless)).ok
        assert (now(), parent.outcomes()) == (3, {"canceled": 1})


async def test_protect_holds_back_the_cancel_of_the_children_too():
    parent = Parent(False, Script(5))

    async def protected():
        with current().protect():
            await parent.fn()
        await forever()

    async with Supervisor() as sup:
        handle = sup.add(protected)
        await settle()
        handle.cancel()
        assert ((await handle).kind, parent.outcomes()) == ("canceled", {"completed": 1})


async def test_clean_up_after_a_cancel_may_have_children():
    cleanup = Parent(False, Script(1))

    async def parent():
        try:
            await forever()
        finally:
            await cleanup.fn()

    async with Supervisor() as sup:
        handle = sup.add(parent)
        await settle()
        handle.cancel()
        await handle
    assert cleanup.outcomes() == {"completed": 1}


@on_both
@pytest.mark.parametrize("fail_fast", [True, False])
@pytest.mark.parametrize(("count", "kind"), [(3, "completed"), (30, "canceled")])
async def test_a_shutdown_lets_a_fan_out_finish_or_reports_the_parent_alone(
    threaded, fail_fast, count, kind
):
    parent = Parent(threaded, *[Script(2)] * count, fail_fast=fail_fast)
    sup = Supervisor(max_concurrent=1)
    await sup.start()
    handle = sup.add(parent.fn)
    await asyncio.sleep(1)
    report = await sup.shutdown()
    assert (handle.outcome.kind, parent.went_on) == (kind, kind == "completed")
    assert [job.name for job in report.undone] == [handle.name] * (kind == "canceled")


async def test_a_cancel_reaches_the_bottom_of_a_deep_tree():
    async def nest(depth):
        async with current().children() as group:
            group.add(nest, depth - 1) if depth else await forever()

    async with Supervisor() as sup:
        handle = sup.add(nest, 1_500)
        await settle()
        assert sup.stats().active == 1_501
        handle.cancel()
        assert ((await handle).kind, sup.stats().active) == ("canceled", 0)


async def test_mistakes_say_how_to_do_it():
    async def parent():
        group = current().children()
        with pytest.raises(DeadlockError, match="async with"), group:
            pass
        async with group:
            with pytest.raises(ConfigError, match="long-lived"):
                group.add(TaskSpec.worker(ok))
            with pytest.raises(ConfigError, match="no keyword 'timeout'"):
                group.add(ok, timeout=1)
        with pytest.raises(NotRunningError, match="inside `async with"):
            group.add(ok)

    async with Supervisor() as sup:
        (await sup.add(parent)).unwrap()


@pytest.mark.parametrize("canceler", ["outsider", "parent", "sibling"])
async def test_only_a_cancel_from_inside_the_block_is_no_failure(canceler):
    async def cancels(handle):
        await asyncio.sleep(1)
        handle.cancel()

    async def parent():
        async with current().children() as group:
            child = group.add(forever)
            if canceler == "parent":
                await cancels(child)
            elif canceler == "sibling":
                group.add(cancels, child)

    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(parent)
        await settle()
        if canceler == "outsider":
            await cancels(sup.tasks(parent=handle)[0])
        outcome = await handle
    if canceler == "outsider":
        assert [error.outcome.kind for error in outcome.error.exceptions] == ["canceled"]
    else:
        assert outcome.ok


async def test_a_parents_timeout_reaches_protected_descendants_at_once():
    async def descend(levels):
        with current().protect():
            async with current().children() as group:
                group.add(descend, levels - 1) if levels else await forever()

    async with Supervisor(log_failures=False) as sup:
        outcome = await sup.add(TaskSpec.once(descend, timeout=1), 3)
        assert (outcome.kind, now()) == ("failed", 1)


async def test_a_child_that_is_canceled_late_is_aborted_no_later_than_its_parent():
    async def parent():
        async with current().children() as group:
            children.append(group.add(stubborn))
            with current().protect():
                await asyncio.sleep(15)

    children = []
    async with Supervisor(log_failures=False) as sup:
        handle = sup.add(parent)
        await settle()
        handle.cancel()
        assert ((await children[0]).kind, now()) == ("force_aborted", 20.5)


@pytest.mark.parametrize(
    ("declare", "undone"),
    [
        (TaskSpec.worker, ["ok", "ok"]),
        (lambda fn: TaskSpec.cron(fn, "* * * * *"), ["batch"]),
        (lambda fn: TaskSpec.periodic(fn, every=60), []),
    ],
    ids=["worker", "cron", "periodic"],
)
async def test_undone_has_a_child_only_if_no_later_run_of_its_parent_would_add_it(declare, undone):
    async def batch():
        async with current().children() as group:
            group.add(ok, delay=1_000), group.add(ok, delay=2_000)

    async with Supervisor(specs=[declare(batch)]) as sup:
        await asyncio.sleep(61)
    assert [job.name for job in (await sup.shutdown()).undone] == undone


async def test_running_children_that_a_shutdown_cancels_with_their_worker_are_undone():
    async def batch():
        async with current().children() as group:
            group.add(asyncio.sleep, 5)

    async with Supervisor(specs=[TaskSpec.worker(batch)]) as sup:
        await asyncio.sleep(1)
        sup.request_shutdown()
    report = await sup.shutdown()
    assert (report.clean, [job.args for job in report.undone]) == (False, [(5,)])
