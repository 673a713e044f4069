"""Adding a job, and getting its outcome."""

import asyncio
import contextvars
import functools
import gc

import pytest

from support.bodies import Script, boom, forever, now, ok, recorded, settle
from taskglass import (
    Backoff,
    CapacityError,
    DeadlockError,
    DuplicateTaskError,
    FatalError,
    NotRunningError,
    OutcomeError,
    Supervisor,
    TaskError,
    TaskSpec,
    current,
)

request = contextvars.ContextVar("request", default="none")


async def test_a_job_gives_its_value_to_every_waiter_every_time():
    async with Supervisor() as sup:
        handle = sup.add(asyncio.sleep, 1, 42)
        assert handle.outcome is None
        first, second = await asyncio.gather(handle, handle)
    assert first is second is await handle is handle.outcome
    assert (first.kind, first.unwrap(), first.attempts, first.ok) == ("completed", 42, 1, True)


async def test_a_failed_job_keeps_the_original_exception():
    error = KeyError("gone")
    async with Supervisor() as sup:
        outcome = await sup.add(boom, error)
    assert (outcome.kind, outcome.error, outcome.attempts, outcome.ok) == (
        "failed",
        error,
        1,
        False,
    )
    with pytest.raises(KeyError):
        outcome.unwrap()


@pytest.mark.parametrize(
    ("error", "kind", "exit_code"),
    [
        (FatalError("no", exit_code=3), "fatal", 3),
        (SystemExit(4), "fatal", 4),
        (SystemExit("text"), "fatal", None),
        (
            ExceptionGroup("", [OSError(), ExceptionGroup("", [FatalError(exit_code=5)])]),
            "fatal",
            5,
        ),
        (ExceptionGroup("", [OSError(), KeyError()]), "fatal", None),
        (IndexError(), "fatal", None),
        (TaskError("busy", exit_code=75), "failed", 75),
        (asyncio.CancelledError(), "failed", None),
        (TimeoutError(), "failed", None),
        (GeneratorExit(), "failed", None),
    ],
)
async def test_what_is_raised_decides_between_retry_and_fatal(error, kind, exit_code):
    async with recorded() as (sup, events):
        outcome = await sup.add(
            TaskSpec.restartable(boom, max_retries=1, fatal_on=LookupError), error
        )
    assert (outcome.kind, outcome.error, outcome.exit_code) == (kind, error, exit_code)
    assert len(events.find("attempt_failed")) == outcome.attempts == (1 if kind == "fatal" else 2)


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError()])
async def test_unwrap_does_not_stop_the_caller(error):
    async with Supervisor() as sup:
        outcome = await sup.add(boom, error)
    with pytest.raises(OutcomeError) as raised:
        outcome.unwrap()
    assert raised.value.__cause__ is error


async def test_cancelling_a_waiter_or_dropping_the_handle_leaves_the_task_alone():
    script = Script(5)
    async with recorded() as (sup, events):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sup.add(script), 1)
        gc.collect()
        assert (await events.wait_for("task_finished")).outcome == "completed"


class Service:
    async def method(self, value):
        return value

    async def __call__(self, value):
        return value


def decorated(fn):
    @functools.wraps(fn)
    def wrapper(*args):
        return fn(*args)

    return wrapper


@pytest.mark.parametrize(
    ("fn", "name"),
    [
        (Service().method, "Service.method"),
        (Service(), "Service"),
        (functools.partial(functools.partial(ok)), "ok"),
        (decorated(ok), "ok"),
        (functools.lru_cache(abs), "abs"),
        (lambda value: ok(value), "<lambda>"),
        (int, "int"),
    ],
)
async def test_any_callable_runs_and_has_a_name(fn, name):
    async with Supervisor() as sup:
        handle = sup.add(fn, 7)
        assert ((await handle).value, handle.name) == (7, name)


async def test_a_generator_that_a_function_returns_is_no_success():
    async with Supervisor() as sup:
        outcome = await sup.add(lambda: (n for n in range(3)))
    assert outcome.kind == "fatal"
    assert "returned a generator" in str(outcome.error)


async def test_each_attempt_has_its_own_asyncio_task_and_a_fresh_copy_of_the_submitters_variables():
    seen = []
    runners = set()

    async def job():
        seen.append(request.get())
        runners.add(asyncio.current_task())
        request.set("changed")
        raise OSError

    request.set("start")
    async with Supervisor() as sup:
        request.set("submitter")
        await sup.add(TaskSpec.restartable(job, max_retries=1))
        await sup.add(TaskSpec.worker(job, max_retries=1))
    assert seen == ["submitter", "submitter", "start", "start"]
    assert len(runners) == 4


async def test_current_describes_the_attempt_also_in_a_child_task():
    async def look():
        context = current()
        return context.task_id, context.name, context.attempt, context.slot, context.scheduled_at

    async def job():
        return await asyncio.create_task(look())

    async with Supervisor() as sup:
        handle = sup.submit(job, slot="a")
        assert (await handle).value == (handle.id, "job", 1, "a", None)
    with pytest.raises(NotRunningError, match="outside a supervised task"):
        current()


async def test_join_waits_for_retries_and_new_jobs_but_not_for_long_lived_tasks():
    async def parent():
        sup.add(TaskSpec.restartable(Script(OSError(), 1), backoff=Backoff.constant(5)))

    async with Supervisor() as sup:
        sup.add(TaskSpec.worker(forever))
        sup.add(parent, delay=2)
        await sup.join()
        assert now() == 8


async def test_a_unique_name_is_refused_until_its_task_has_ended():
    spec = TaskSpec.worker(forever, name="feed")
    async with Supervisor() as sup:
        first = sup.add(spec)
        with pytest.raises(DuplicateTaskError, match="feed"):
            sup.add(spec)
        first.cancel()
        await first
        sup.add(spec)
        sup.add(TaskSpec.worker(forever)), sup.add(TaskSpec.worker(forever))
        assert sup.stats().active == 3


async def test_at_max_tasks_add_raises_and_add_when_ready_waits_its_turn():
    async with Supervisor(max_tasks=1) as sup:
        sup.add(asyncio.sleep, 1)
        with pytest.raises(CapacityError, match="add_when_ready"):
            sup.add(ok)
        scripts = [Script(1) for _ in range(3)]
        waiting = [asyncio.create_task(sup.add_when_ready(script)) for script in scripts]
        await settle()
        waiting[0].cancel()
        await asyncio.sleep(10)
        assert [script.starts for script in scripts] == [[], [1], [2]]
        sup.add(asyncio.sleep, 1)
        late = asyncio.create_task(sup.add_when_ready(ok))
        await settle()
        sup.request_shutdown()
    with pytest.raises(NotRunningError):
        await late


async def test_waits_that_could_never_end_raise():
    async def awaits_itself():
        await sup.get(current().task_id)

    async def awaits_its_slot():
        await sup.submit(ok, slot="s")

    async with Supervisor() as sup:
        for job in (awaits_itself, awaits_its_slot, sup.join, sup.shutdown):
            assert isinstance((await sup.submit(job, slot="s")).error, DeadlockError)
        for blocking in (sup.add(ok).wait, sup.join_blocking, sup.shutdown_blocking):
            with pytest.raises(DeadlockError, match="await"):
                blocking()


async def test_snapshots_find_tasks_and_never_a_stranger():
    async with Supervisor() as sup, Supervisor() as other:
        slow = sup.submit(asyncio.sleep, 5, slot="s")
        late = sup.add(boom, delay=1)
        other.add(asyncio.sleep, 5)
        await settle()
        assert sup.get(slow.id) is slow
        assert other.get(slow.id) is other.get("1") is other.info("-") is None
        assert sup.tasks() == [slow, late]
        assert sup.tasks(name="boom") == sup.tasks(state="scheduled") == [late]
        assert sup.tasks(slot="s") == sup.tasks(limit=1) == [slow]
        assert late.info().next_start == late.info().added_at + 1
        await late
        assert sup.get(late.id) is None
        info = sup.info(late.id)
        assert (info.state, info.outcome, info.last_error.type) == (
            "finished",
            "failed",
            "ValueError",
        )


async def test_info_remembers_the_last_thousand():
    async with Supervisor() as sup:
        ids = [sup.add(ok).id for _ in range(1001)]
        await sup.join()
        assert sup.info(ids[0]) is None
        assert sup.info(ids[1]).outcome == "completed"
