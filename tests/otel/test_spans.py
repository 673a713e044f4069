import asyncio
import shutil
import time

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import NoOpTracerProvider, StatusCode

from support import eventually_async
from taskglass import Backoff, ConfigError, FileLeader, Supervisor, TaskError, TaskSpec, current
from taskglass.testing import Recorder
from taskglass_otel import OtelExporter
from taskglass_otel._exporter import MAX_PENDING_EVENTS, MAX_PENDING_TASKS


async def nothing():
    pass


async def forever():
    await asyncio.Event().wait()


async def third_time_lucky():
    if current().attempt < 3:
        raise TaskError("not yet", exit_code=75)


def supervised(tracing, *others, parent=False, **options):
    return Supervisor(subscribers=[OtelExporter(tracing.provider, parent), *others], **options)


def links_of(span):
    return {link.attributes["taskglass.link"]: link.context.span_id for link in span.links}


def events_of(span):
    return [(event.name, dict(event.attributes)) for event in span.events]


@pytest.mark.real_time
async def test_a_span_describes_its_attempt_and_ends_at_the_time_of_the_event(tracing):
    recorder = Recorder()
    async with supervised(tracing, recorder, name="shop") as sup:
        handle = sup.submit(TaskSpec.once(nothing, timeout=30), slot="tenant-42")
        await handle
    span = tracing.one("nothing")
    (event,) = recorder.find("attempt_succeeded")
    assert dict(span.attributes) == {
        "taskglass.supervisor": "shop",
        "taskglass.task.id": handle.id,
        "taskglass.task.mode": "once",
        "taskglass.slot": "tenant-42",
        "taskglass.attempt.number": 1,
        "taskglass.attempt.result": "succeeded",
        "taskglass.attempt.waited": event.waited,
        "taskglass.attempt.timeout": 30,
    }
    assert span.status.status_code is StatusCode.UNSET
    assert span.end_time == event.time_ns
    ids = int(event.trace_id, 16), int(event.span_id, 16), event.sampled
    assert ids == (span.context.trace_id, span.context.span_id, True)
    assert len(tracing.finished()) == 1


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_tasks_own_span_is_the_child_of_its_attempt(tracing, threaded):
    def on_thread():
        with tracing.span("query"):
            pass

    async def on_loop():
        on_thread()

    async with supervised(tracing) as sup:
        for _ in range(2):  # The second finds a used thread.
            await sup.add(TaskSpec.once(on_thread if threaded else on_loop, name="job"))
        assert trace.get_current_span() is trace.INVALID_SPAN
    attempts = tracing.finished("job")
    assert [span.parent for span in tracing.finished("query")] == [s.context for s in attempts]
    assert [(span.parent, span.links) for span in attempts] == [(None, ())] * 2


async def test_each_attempt_starts_a_trace_linked_to_the_submitter_and_the_failure(tracing):
    async with supervised(tracing) as sup:
        with tracing.span("request") as request:
            handle = sup.add(TaskSpec.restartable(third_time_lucky))
        await handle
    first, second, third = spans = tracing.finished("third_time_lucky")
    submitter = {"submitter": request.context.span_id}
    assert [links_of(span) for span in spans] == [
        submitter,
        submitter | {"retry_of": first.context.span_id},
        submitter | {"retry_of": second.context.span_id},
    ]
    assert third.parent is None
    assert len({span.context.trace_id for span in tracing.finished()}) == 4


async def test_with_parent_a_job_joins_the_submitters_trace_but_a_schedule_does_not(tracing):
    with tracing.span("start-up") as request:
        async with supervised(tracing, parent=True) as sup:
            await sup.add(TaskSpec.periodic(nothing, every=60, name="schedule")).next_attempt()
            await sup.add(nothing)
    assert tracing.one("nothing").parent == request.context
    assert (tracing.one("schedule").parent, tracing.one("schedule").links) == (None, ())


async def test_baggage_reaches_the_task(tracing):
    async def read():
        return baggage.get_baggage("tenant")

    async with supervised(tracing) as sup:
        token = context.attach(baggage.set_baggage("tenant", "acme"))
        with tracing.span("request"):
            assert (await sup.add(read)).value == "acme"
        context.detach(token)


async def test_a_failure_sets_the_status_and_says_when_the_retry_comes(tracing):
    async with supervised(tracing) as sup:
        await sup.add(TaskSpec.restartable(third_time_lucky, backoff=Backoff.constant(2)))
    span = tracing.finished()[0]
    assert (span.status.status_code, span.status.description) == (StatusCode.ERROR, "not yet")
    assert span.attributes["error.type"] == "TaskError"
    assert span.attributes["taskglass.exit_code"] == 75
    assert span.attributes["taskglass.delay"] == 2
    ((name, exception),) = events_of(span)
    assert name == "exception"
    assert "in third_time_lucky" in exception["exception.stacktrace"]


async def test_a_timeout_and_a_force_abort_say_where_the_attempt_was(tracing):
    async def stubborn():
        with current().protect():
            await forever()

    async with supervised(tracing) as sup:
        sup.add(stubborn)
        await sup.add(TaskSpec.once(forever, timeout=1))
        sup.request_shutdown()
    for name, error in [("forever", "AttemptTimeout"), ("stubborn", "attempt_aborted")]:
        span = tracing.one(name)
        assert span.status.status_code is StatusCode.ERROR
        assert span.attributes["error.type"] == error
        assert "await asyncio.Event().wait()" in span.attributes["code.stacktrace"]


async def test_a_cancellation_is_no_error_even_if_the_clean_up_raises(tracing):
    async def untidy():
        try:
            await forever()
        finally:
            raise OSError("could not close")

    async with supervised(tracing) as sup:
        handles = [sup.add(forever), sup.add(untidy)]
        await asyncio.sleep(1)
        for handle in handles:
            handle.cancel()
    for span in tracing.one("forever"), tracing.one("untidy"):
        assert span.status.status_code is StatusCode.UNSET
        assert span.attributes["taskglass.attempt.result"] == "canceled"
        assert "error.type" not in span.attributes
    events = [event.name for event in tracing.one("untidy").events]
    assert events == ["taskglass.cancel_requested", "exception"]


async def test_only_a_workers_failures_make_spans_and_its_own_spans_are_roots(tracing):
    async def consume():
        with tracing.span("message"):
            pass
        await asyncio.sleep(3600)
        if current().attempt == 2:
            raise ConnectionError("lost")

    recorder = Recorder()
    with tracing.span("start-up"):
        async with supervised(tracing, recorder, specs=TaskSpec.worker(consume)):
            await recorder.wait_for("attempt_started", times=3)
    span = tracing.one("consume")
    assert span.attributes["error.type"] == "ConnectionError"
    assert span.attributes["taskglass.attempt.duration"] == pytest.approx(3600)
    assert span.start_time == span.end_time
    assert [span.parent for span in tracing.finished("message")] == [None] * 3


async def test_steering_and_missed_runs_are_events_on_the_next_span(tracing):
    async def slow_at_first():
        await asyncio.sleep(35 if current().attempt == 1 else 0)

    recorder = Recorder()
    async with supervised(tracing, recorder) as sup:
        handle = sup.add(TaskSpec.periodic(slow_at_first, every=10))
        await recorder.wait_for("attempt_succeeded", times=2)
        handle.pause()
        handle.update(every=20)
        handle.resume(delay=1)
        await recorder.wait_for("attempt_succeeded", times=3)
    first, second, third = tracing.finished()
    missed = [(name, details["taskglass.count"]) for name, details in events_of(first)]
    assert (missed, events_of(second)) == ([("taskglass.runs_missed", 1)] * 2, [])
    assert [event.name for event in third.events] == [
        "taskglass.task_paused",
        "taskglass.task_updated",
        "taskglass.task_resumed",
    ]


async def test_slots_show_who_waited_and_who_never_ran(tracing):
    async with supervised(tracing, max_slot_queue=1) as sup:
        sup.submit(asyncio.sleep, 5, slot="a")
        waiter = sup.submit(nothing, slot="a")
        sup.submit(nothing, slot="a", policy="drop")
        sup.submit(nothing, slot="a")
        await waiter
    assert events_of(tracing.one("nothing")) == [("taskglass.task_queued", {"taskglass.count": 1})]
    assert [
        (span.attributes["taskglass.rejection"], span.status.status_code)
        for span in tracing.finished("taskglass.task_rejected")
    ] == [("slot_busy", StatusCode.UNSET), ("queue_full", StatusCode.ERROR)]


async def test_what_is_kept_for_the_next_span_is_bounded(tracing):
    async with supervised(tracing) as sup:
        forgotten = sup.add(nothing, delay=10)
        busy = sup.add(asyncio.sleep, 0, delay=10)
        forgotten.pause()
        sleeper = TaskSpec.once(nothing, name="sleeper", delay=100)
        for _ in range(MAX_PENDING_TASKS):
            sup.add(sleeper).pause()
        for _ in range(MAX_PENDING_EVENTS):
            busy.pause()
            busy.resume()
        forgotten.resume()
        await asyncio.gather(forgotten, busy)
    assert [event.name for event in tracing.one("nothing").events] == ["taskglass.task_resumed"]
    assert len(tracing.one("sleep").events) == MAX_PENDING_EVENTS


@pytest.mark.real_time
async def test_a_blocked_loop_is_a_child_span_of_the_attempt_that_blocked_it(tracing):
    async def blocker():
        time.sleep(1)

    async with supervised(tracing, loop_block_threshold=0.4) as sup:
        await sup.add(blocker)
        await eventually_async(lambda: tracing.finished("taskglass.loop_blocked"))
    span = tracing.finished("taskglass.loop_blocked")[0]
    assert span.parent.span_id == tracing.one("blocker").context.span_id
    assert "time.sleep(1)" in span.attributes["code.stacktrace"]
    assert span.end_time - span.start_time > 0.4e9


@pytest.mark.real_time
async def test_a_change_of_leader_makes_a_span(tracing, tmp_path):
    async with supervised(tracing, leader=FileLeader(tmp_path / "lock")) as sup:
        await sup.add(TaskSpec.periodic(nothing, every=0.05, singleton=True)).next_attempt()
    span = tracing.finished("taskglass.leadership_changed")[0]
    assert span.attributes["taskglass.detail"] == "leader"


@pytest.mark.parametrize("tracing", [{"sampler": ALWAYS_OFF}], indirect=True)
async def test_an_unsampled_attempt_has_ids_but_no_span(tracing):
    recorder = Recorder()
    async with supervised(tracing, recorder) as sup:
        await sup.add(nothing)
    (event,) = recorder.find("attempt_succeeded")
    assert (len(event.trace_id), event.sampled, tracing.finished()) == (32, False, [])


async def test_with_no_sdk_there_are_no_ids_and_no_errors():
    recorder = Recorder()
    async with Supervisor(subscribers=[OtelExporter(NoOpTracerProvider()), recorder]) as sup:
        await sup.add(TaskSpec.restartable(third_time_lucky))
    assert {event.trace_id for event in recorder.events} == {None}
    assert sup.stats().subscribers["otel"].errors == 0


async def test_the_provider_outlives_the_supervisor_and_serves_its_next_run(tracing):
    sup = supervised(tracing)
    for _ in range(2):
        async with sup:
            await sup.add(nothing)
    assert len(tracing.finished()) == 2
    assert all(span.end_time >= span.start_time for span in tracing.finished())


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"tracer_provider": trace.get_tracer("x")}, "must be a TracerProvider"),
        ({"parent": trace.INVALID_SPAN}, "True or False"),
        ({"capacity": 0}, "capacity=0"),
    ],
)
def test_a_wrong_option_is_explained(options, advice):
    with pytest.raises(ConfigError, match=advice):
        Supervisor(subscribers=OtelExporter(**options))


@pytest.mark.parametrize(
    ("error", "qualified"), [(shutil.SameFileError, "shutil.SameFileError"), (KeyError, "KeyError")]
)
async def test_the_exceptions_type_has_its_module_unless_it_is_builtin(tracing, error, qualified):
    async def fail():
        raise error

    async with Supervisor(subscribers=OtelExporter(tracing.provider)) as sup:
        await sup.add(TaskSpec.once(fail, name="fail"))
    [event] = tracing.one("fail").events
    assert event.attributes["exception.type"] == qualified
