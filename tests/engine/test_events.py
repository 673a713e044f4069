"""The event stream, its schema, and the default log."""

import asyncio
import json
import logging

import jsonschema
import pytest

import taskglass
from support.bodies import Script, boom, forever, ok, recorded, settle, stubborn
from taskglass import Event, EventKind, Subscriber, Supervisor, TaskSpec, current


async def reports():
    current().progress(1, note="x", ratio=float("nan"), path=object())


async def parent():
    limit = taskglass.Limit("api", trip_after=1, by="tenant")
    async with current().children() as group:
        group.add(TaskSpec.once(boom, limits=limit), labels={"tenant": "a"})


async def test_a_job_that_fails_once_tells_its_story_in_order():
    async with recorded() as (sup, events):
        await sup.add(TaskSpec.restartable(Script(OSError(), 2)))
    assert [event.kind for event in events.events] == [
        "supervisor_started",
        "task_added",
        "attempt_started",
        "attempt_failed",
        "retry_scheduled",
        "attempt_started",
        "attempt_succeeded",
        "task_finished",
        "shutdown_requested",
        "supervisor_stopped",
    ]
    assert [event.seq for event in events.events] == list(range(1, 11))
    ending = events.find("attempt_succeeded")[0]
    assert (ending.task, ending.mode, ending.attempt) == ("Script", "restartable", 2)
    assert ending.duration == pytest.approx(2)
    with pytest.raises(AttributeError):
        ending.seq = 0


async def test_every_event_matches_the_schema_and_the_schema_matches_the_code():
    async with recorded(grace=1, log_failures=False) as (sup, events):
        sup.add(reports), sup.add(stubborn), sup.add(TaskSpec.once(forever, timeout=1))
        sup.add(TaskSpec.once(Script(2), name="slow", slow_after=1))
        banned = taskglass.Limit("banned", pause_on_retry_after=True)
        sup.add(TaskSpec.once(boom, limits=banned), taskglass.TaskError("", retry_after=1))
        sup.add(TaskSpec.restartable(boom, max_retries=1), taskglass.TaskError("", exit_code=1))
        for policy in ("queue", "queue", "drop"):
            sup.submit(ok, slot="s", policy=policy)
        sup.add(TaskSpec.once(parent, needs=TaskSpec.periodic(ok, 60)))
        periodic = sup.add(TaskSpec.periodic(Script(5), every=1))
        await asyncio.sleep(6)
        periodic.run_now(by="operator")
        periodic.pause(), periodic.resume(), periodic.update(every=2), periodic.cancel()
        sup.request_shutdown()
    schema = taskglass.event_schema()
    validator = jsonschema.Draft202012Validator(schema | {"additionalProperties": False})
    validator.check_schema(schema)
    for event in events.events:
        validator.validate(json.loads(json.dumps(event.to_dict(), allow_nan=False)))
    assert set(EventKind) - {event.kind for event in events.events} == {
        "loop_blocked",
        "leadership_changed",
        "record_notice",
        "queue_notice",
        "task_released",
        "subscriber_overflow",
        "subscriber_failed",
    }
    properties = schema["properties"]
    assert set(properties) ^ set(Event._fields) == {"schema_version", "attachment"}
    for field, words in {
        "kind": EventKind,
        "mode": taskglass.Mode,
        "outcome": taskglass.OutcomeKind,
        "rejection": taskglass.Rejection,
    }.items():
        assert properties[field]["enum"] == list(words)


async def test_no_argument_local_or_result_reaches_an_event_or_the_log(caplog):
    async def job(password, how):
        token = password[::-1]
        if how == "hang":
            await forever()
        if how == "fail":
            raise OSError
        return token

    async with recorded() as (sup, events):
        for how in ("hang", "fail", "return"):
            await sup.add(TaskSpec.once(job, timeout=1), "hunter" + "2", how)
    text = repr(events.events) + caplog.text
    assert "in job" in text
    assert "hunter2" not in text
    assert "2retnuh" not in text


async def test_the_supervisors_stream_ends_at_the_stop_and_closes_when_dropped():
    sup = Supervisor(log_failures=False)
    from_the_start = sup.events()
    async with sup:
        await sup.add(ok)
    assert [event.seq async for event in from_the_start] == list(range(1, 8))
    assert [event async for event in sup.events()] == []


async def test_each_failure_is_logged_once_with_its_traceback(caplog):
    async def wraps():
        try:
            await boom()
        except ValueError as error:
            raise ExceptionGroup("several", [KeyError("inner")]) from error

    async with Supervisor() as sup:
        await sup.add(ok)
        await sup.add(TaskSpec.restartable(wraps, max_retries=1))
    assert [(r.name, r.levelno) for r in caplog.records] == [
        ("taskglass", logging.WARNING),
        ("taskglass", logging.ERROR),
    ]
    for part in ("Task wraps", "attempt 2", "in boom", "direct cause", "KeyError: 'inner'"):
        assert part in caplog.records[1].getMessage()


class Logs(Subscriber):
    logs_failures = True


@pytest.mark.parametrize("options", [{"log_failures": False}, {"subscribers": [Logs()]}])
async def test_the_default_log_steps_back(options, caplog):
    async with Supervisor(**options) as sup:
        await sup.add(boom)
    assert not caplog.records


async def test_an_error_in_clean_up_after_a_cancel_is_not_silent(caplog):
    async def job():
        try:
            await forever()
        finally:
            await boom()

    async with Supervisor() as sup:
        handle = sup.add(job)
        await settle()
        handle.cancel()
    assert "raised while it was being canceled" in caplog.text


async def test_a_failure_takes_one_place_in_the_default_logs_queue():
    async with Supervisor() as sup:
        await sup.add(boom)
        assert sup.stats().subscribers["failure_log"].offered == 1
