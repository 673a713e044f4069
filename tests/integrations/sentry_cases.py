"""Run by test_integrations.py in a process of their own, since Sentry patches much."""

import asyncio
import logging
import threading
from dataclasses import dataclass

import pytest
import sentry_sdk
import structlog
from sentry_sdk.integrations.asyncio import AsyncioIntegration
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.integrations.threading import ThreadingIntegration
from sentry_sdk.transport import Transport

from support.queues import sql
from taskglass import Backoff, JobQueue, Subscriber, Supervisor, TaskSpec
from taskglass_structlog import StructlogExporter

QUICK = Backoff.constant(0.001)

real_time = pytest.mark.real_time


class Inbox(Transport):
    def __init__(self):
        super().__init__()
        self.events = []

    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            self.events.append(event)


def init(*integrations):
    inbox = Inbox()
    sentry_sdk.init(
        "http://key@127.0.0.1/1",
        transport=inbox,
        default_integrations=False,
        integrations=[
            DedupeIntegration(),
            LoggingIntegration(event_level=logging.ERROR),
            *integrations,
        ],
    )
    return inbox.events


@pytest.fixture(autouse=True)
def _fresh_sdk():
    with sentry_sdk.isolation_scope():
        yield
    sentry_sdk.get_global_scope().set_client(None)


def error_of(event):
    return event["exception"]["values"][-1]


def functions(event):
    return [frame["function"] for frame in error_of(event)["stacktrace"]["frames"]]


def fail():
    raise KeyError("lost")


async def fail_async():
    fail()


both_kinds = pytest.mark.parametrize("failing", [fail, fail_async])


@real_time
@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("tasks", [False, True])
async def test_each_attempt_has_tags_of_its_own(tasks, threads):
    events = init(*[ThreadingIntegration()] * threads)
    if tasks:  # `init` patches only the first loop of a process.
        sentry_sdk.get_client().integrations["asyncio"] = AsyncioIntegration()
        AsyncioIntegration.setup_once()
    on_loop = asyncio.Barrier(2)
    on_threads = threading.Barrier(2)

    async def coroutine(tenant):
        sentry_sdk.set_tag(tenant, "isolation")
        sentry_sdk.get_current_scope().set_tag(f"{tenant}.current", "current")
        await on_loop.wait()
        raise KeyError(tenant)

    def function(tenant):
        sentry_sdk.set_tag(tenant, "isolation")
        sentry_sdk.get_current_scope().set_tag(f"{tenant}.current", "current")
        on_threads.wait(30)
        raise KeyError(tenant)

    sentry_sdk.set_tag("region", "eu")
    expected = []
    async with Supervisor() as sup:
        for fn, tenants in (coroutine, "ab"), (function, "cd"), (function, "ef"):
            with sentry_sdk.isolation_scope() as request:
                request.set_tag("request", "1")
                handles = [sup.add(fn, each, labels={"team": each}) for each in tenants]
            for tenant, handle in zip(tenants, handles, strict=True):
                await handle
                ours = {"task": handle.name, "task_id": handle.id, "attempt": "1", "team": tenant}
                own = {tenant: "isolation", f"{tenant}.current": "current"}
                expected.append({"region": "eu", **ours, **own})
    sentry_sdk.capture_message("from the caller")
    assert events.pop()["tags"] == {"region": "eu"}
    assert sorted((event["tags"] for event in events), key=lambda tags: tags["team"]) == expected
    assert len({event["contexts"]["trace"]["trace_id"] for event in events}) == 6


@both_kinds
async def test_the_first_failure_and_the_final_one_are_captured(failing):
    events = init()
    async with Supervisor() as sup:
        await sup.add(TaskSpec.restartable(failing, max_retries=3, backoff=QUICK))
    seen = [(e["tags"]["attempt"], e["level"], error_of(e)["mechanism"]["handled"]) for e in events]
    assert sorted(seen) == [("1", "warning", True), ("4", "error", False)]
    assert error_of(events[0])["type"] == "KeyError"
    assert functions(events[0]) == (["fail"] if failing is fail else ["fail_async", "fail"])


async def test_what_the_code_has_captured_is_not_captured_again():
    async def job():
        try:
            raise KeyError
        except KeyError:
            sentry_sdk.capture_exception()
            raise

    events = init()
    async with Supervisor() as sup:
        await sup.add(job)
    assert [event["tags"]["attempt"] for event in events] == ["1"]


async def test_a_frozen_exception_is_left_as_it_is():
    @dataclass(frozen=True)
    class Declined(Exception):
        code: int

    async def job():
        raise Declined(51)

    events = init()
    async with Supervisor() as sup:
        assert (await sup.add(job)).error == Declined(51)
    assert [error_of(event)["type"].endswith("Declined") for event in events] == [True]


async def test_a_cancel_is_no_failure():
    events = init()
    async with Supervisor() as sup:
        handle = sup.add(asyncio.sleep, 10)
        await asyncio.sleep(1)
        handle.cancel()
    assert events == []


async def test_a_timeout_shows_where_the_coroutine_waited():
    async def stuck():
        await asyncio.sleep(10)

    events = init()
    async with Supervisor() as sup:
        await sup.add(TaskSpec.once(stuck, timeout=1))
    [event] = events
    assert (error_of(event)["type"], functions(event)) == ("AttemptTimeout", ["stuck", "sleep"])


@real_time
async def test_a_timeout_shows_where_the_abandoned_thread_is():
    release = threading.Event()

    def stuck():
        release.wait(30)

    events = init()
    async with Supervisor(grace=0.05) as sup:
        await sup.add(TaskSpec.once(stuck, timeout=0.2))
    release.set()
    [event] = events
    assert (error_of(event)["type"], functions(event)[:2]) == ("AttemptTimeout", ["stuck", "wait"])


async def test_messages_are_masked_through_causes():
    async def job():
        raise KeyError("password=hunter2") from OSError("redis://:hunter2@cache")

    events = init()
    async with Supervisor() as sup:
        await sup.add(job)
    messages = [each["value"] for each in events[0]["exception"]["values"]]
    assert [("***" in each, "hunter2" in each) for each in messages] == [(True, False)] * 2


@pytest.mark.parametrize("way", ["raises", "cause", "group", "timeout", "thread"])
async def test_no_argument_local_or_secret_in_the_source_is_sent(way):
    def connect(card):
        dsn = "postgres://app:hunter2@db/shop"
        raise ConnectionError(len(card + dsn))

    async def job(card):
        if way == "timeout":
            await asyncio.sleep(10)
        try:
            connect(card)
        except ConnectionError as error:
            if way == "raises":
                raise
            raise (KeyError() if way == "cause" else ExceptionGroup("", [error])) from error

    events = init()
    card = str(4242 * 10_001)
    async with Supervisor() as sup:
        await sup.add(TaskSpec.once(connect if way == "thread" else job, timeout=5), card)
    [event] = events
    assert (card in str(event), "hunter2" in str(event)) == (False, False)
    assert "postgres://app:***@db/shop" in str(event)


class Broken(Subscriber):
    def on_event(self, event):
        if event.kind == "attempt_failed":
            raise RuntimeError(f"cannot handle the {event.kind} of {event.task_id}")


RENDERERS = {
    "default log": None,
    "json": structlog.processors.JSONRenderer(),
    "console": structlog.dev.ConsoleRenderer(colors=True),
    "extra": structlog.stdlib.render_to_log_kwargs,
    "formatter": structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
}


def logging_through(renderer):
    logger = structlog.wrap_logger(logging.getLogger("jobs"), processors=[renderer])
    return [StructlogExporter(logger)] if renderer else []


old_structlog = pytest.mark.filterwarnings("ignore:Remove `format_exc_info`")  # Before 26.1.


@old_structlog
@pytest.mark.parametrize("integrations", [True, False])
@pytest.mark.parametrize("renderer", RENDERERS.values(), ids=RENDERERS)
async def test_a_logged_failure_makes_no_second_event_but_other_errors_do(renderer, integrations):
    events = init()
    subscribers = [Broken(), *logging_through(renderer)]
    async with Supervisor(subscribers=subscribers, integrations=integrations) as sup:
        await sup.add(TaskSpec.restartable(fail_async, max_retries=0))
    lines = [str((e["logentry"], e["extra"])) for e in events if "logentry" in e]
    others = [line for line in lines if "cannot handle" in line]
    assert len(others) == 1
    assert len(events) - len(lines) == integrations
    assert (lines == others) == integrations


@old_structlog
@pytest.mark.parametrize("renderer", RENDERERS.values(), ids=RENDERERS)
async def test_a_stored_jobs_logged_failure_makes_no_second_event(renderer, tmp_path):
    events = init()
    queue = JobQueue(tmp_path / "jobs.db")
    spec = queue.register(TaskSpec.once(fail_async, name="job"))
    async with Supervisor(queue=queue, subscribers=logging_through(renderer)):
        await queue.wait(await queue.enqueue(spec))
    queue.close()
    assert ["logentry" in event for event in events] == [False]


@pytest.mark.parametrize("log", ["default log", "json"])
async def test_a_last_error_that_no_attempt_raised_is_left_to_the_log(log, tmp_path):
    events = init()
    location = str(tmp_path / "jobs.db")
    queue = JobQueue(location)
    spec = queue.register(
        TaskSpec.restartable(fail_async, name="job", backoff=Backoff.constant(60))
    )
    async with Supervisor(queue=queue, subscribers=logging_through(RENDERERS[log])):
        job_id = await queue.enqueue(spec)
        while (await queue.get(job_id)).error is None:
            await asyncio.sleep(0.01)
        sql(location, "UPDATE taskglass_jobs SET args = '[1]'")  # It no longer fits its function.
        job = await queue.wait(job_id)
    queue.close()
    captured, logged = events
    assert error_of(captured)["type"] == "KeyError"
    assert job.error.type in str(logged["logentry"])


async def test_the_sdk_may_be_initialised_while_an_attempt_runs():
    async def job():
        await asyncio.sleep(2)
        fail()

    async with Supervisor(log_failures=False) as sup:
        assert type((await sup.add(fail_async)).error) is KeyError
        handle = sup.add(job)
        await asyncio.sleep(1)
        events = init()
        await handle
    assert [event["tags"]["task_id"] for event in events] == [handle.id]


@real_time
async def test_each_supervisor_masks_messages_with_its_own_patterns():
    async def leak():
        raise ValueError("sk_a1 token=b") from OSError("sk_a2")

    events = init()
    for redact in r"sk_\w+", None:
        async with Supervisor(redact=redact) as sup:
            await sup.add(leak)
    messages = [[each["value"] for each in event["exception"]["values"]] for event in events]
    assert messages == [["***", "*** token=***"], ["sk_a2", "sk_a1 token=***"]]
