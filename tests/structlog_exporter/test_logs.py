import asyncio
import json
import logging
import re
from datetime import datetime

import pytest
import structlog
from opentelemetry.sdk.trace import TracerProvider

from support import ROOT
from taskglass import Backoff, ConfigError, Event, EventKind, Supervisor, TaskSpec, current
from taskglass.exporting import log_level
from taskglass.testing import Recorder
from taskglass_otel import OtelExporter
from taskglass_structlog import StructlogExporter
from taskglass_structlog._levels import LEVEL_NAMES, level_of

log = structlog.get_logger()


@pytest.fixture(autouse=True)
def default_configuration():
    structlog.reset_defaults()
    yield
    structlog.reset_defaults()


@pytest.fixture
def records():
    """What is logged, after a trip through JSON."""
    kept = []

    def keep(_logger, _method, record):
        kept.append(json.loads(json.dumps(record)))
        raise structlog.DropEvent

    structlog.configure(
        [structlog.contextvars.merge_contextvars, structlog.processors.add_log_level, keep]
    )
    return kept


def said(records):
    return [(r["event"], r["level"]) for r in records if "task" in r]


def one(records, text):
    (record,) = [record for record in records if record["event"] == text]
    return record


async def nothing():
    pass


async def broken():
    raise ValueError("no good")


async def second_time_lucky():
    if current().attempt == 1:
        await broken()


async def test_a_routine_success_is_silent_at_info(records):
    async with Supervisor(subscribers=StructlogExporter()) as sup:
        await sup.add(nothing)
    texts = [record["event"] for record in records]
    assert texts == ["supervisor_started", "shutdown_requested", "supervisor_stopped"]
    assert sup.stats().subscribers["structlog"].offered == 3  # Only those.


async def test_debug_logs_every_event_once_and_in_order(records):
    async def report():
        current().progress(1, 4, file="a.csv")

    recorder = Recorder()
    async with Supervisor(subscribers=[StructlogExporter(level="debug"), recorder]) as sup:
        await sup.submit(report, slot="a")
    events = [(event.seq, event.kind) for event in recorder.events]
    assert [(record["seq"], record["event"]) for record in records] == events
    assert {level for _, level in said(records)} == {"debug"}
    assert one(records, "progress")["progress"] == {"done": 1, "total": 4, "file": "a.csv"}


async def test_a_retry_is_a_warning_with_the_fields_as_keys(records):
    recorder = Recorder()
    spec = TaskSpec.restartable(second_time_lucky, backoff=Backoff.constant(2))
    async with Supervisor(name="shop", subscribers=[StructlogExporter(), recorder]) as sup:
        handle = sup.submit(spec, slot="tenant-42")
        await handle
    assert said(records) == [("attempt_failed", "warning"), ("task_finished", "info")]
    record = one(records, "attempt_failed")
    (event,) = recorder.find("attempt_failed")
    logged_time = datetime.fromisoformat(record.pop("event_time")).timestamp()
    assert logged_time == pytest.approx(event.time_ns / 1e9, abs=1e-5)
    assert 'in broken\n    raise ValueError("no good")' in record.pop("exception")
    assert record == {
        "event": "attempt_failed",
        "level": "warning",
        "seq": event.seq,
        "supervisor": "shop",
        "task": "second_time_lucky",
        "task_id": handle.id,
        "mode": "restartable",
        "slot": "tenant-42",
        "attempt": 1,
        "duration": 0,
        "waited": 0,
        "delay": 2,
        "streak": 1,
        "error_type": "ValueError",
        "error_message": "no good",
    }


async def test_a_final_failure_is_an_error_and_its_traceback_is_logged_once(records, caplog):
    async with Supervisor(subscribers=StructlogExporter()) as sup:
        await sup.add(TaskSpec.restartable(broken, max_retries=0))
    kinds = ["attempt_failed", "retries_exhausted", "task_finished"]
    assert said(records) == [(kind, "error") for kind in kinds]
    assert [record["event"] for record in records if "exception" in record] == ["attempt_failed"]
    assert not caplog.records


async def test_a_timeout_says_where_the_attempt_was_waiting(records):
    async def hang():
        await asyncio.Event().wait()

    async with Supervisor(subscribers=StructlogExporter()) as sup:
        await sup.add(TaskSpec.once(hang, timeout=1))
    assert "await asyncio.Event().wait()" in one(records, "attempt_timed_out")["stack"]


async def test_steering_slots_and_missed_runs_are_logged(records):
    async with Supervisor(subscribers=StructlogExporter(), max_slot_queue=0) as sup:
        handle = sup.submit(TaskSpec.periodic(asyncio.sleep, every=1), 5, slot="a")
        await asyncio.sleep(6)
        sup.submit(nothing, slot="a", policy="drop")
        sup.submit(nothing, slot="a")
        handle.pause()
        handle.update(every=2)
        handle.resume()
        handle.cancel()
    assert said(records) == [
        *[("runs_missed", "warning")] * 4,
        ("task_finished", "info"),
        ("task_finished", "error"),
        ("task_paused", "info"),
        ("task_updated", "info"),
        ("task_resumed", "info"),
        ("cancel_requested", "info"),
        ("attempt_canceled", "info"),
        ("task_finished", "info"),
    ]


@pytest.mark.parametrize("level", ["debug", "INFO", "warning", logging.ERROR])
async def test_no_level_silences_a_failure(records, level):
    async def stubborn():
        with current().protect():
            await asyncio.Event().wait()

    def faulty(event):
        raise OSError

    recorder = Recorder()
    subscribers = [StructlogExporter(level=level), recorder, faulty]
    async with Supervisor(subscribers=subscribers, max_slot_queue=0) as sup:
        sup.submit(stubborn, slot="a")
        sup.submit(nothing, slot="a")
        sup.add(nothing, delay=1000)
        sup.add(TaskSpec.once(asyncio.sleep, timeout=1), 2)
        await sup.add(TaskSpec.restartable(second_time_lucky))
        sup.request_shutdown()
    failures = [event for event in recorder.events if event.is_failure]
    assert len({event.kind for event in failures}) >= 5
    loud = {record["seq"] for record in records if record["level"] in ("warning", "error")}
    undone = {event.seq for event in recorder.events if event.detail == "undone"}
    warned_of = undone if log_level("level", level) <= logging.WARNING else set()
    assert loud == {event.seq for event in failures} | warned_of


async def test_with_fewer_kinds_the_standard_logger_takes_over_the_failures(records, caplog):
    exporter = StructlogExporter()
    exporter.kinds = ["supervisor_started"]
    async with Supervisor(subscribers=exporter) as sup:
        await sup.add(broken)
    assert "ValueError: no good" in caplog.text


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_tasks_own_lines_carry_its_attempt_and_trace(records, threaded):
    def on_thread():
        log.info("working")

    async def on_loop():
        on_thread()

    recorder = Recorder()
    tracing = OtelExporter(TracerProvider(shutdown_on_exit=False))
    async with Supervisor(subscribers=[StructlogExporter(), tracing, recorder]) as sup:
        with structlog.contextvars.bound_contextvars(request_id="r1"):
            await sup.submit(TaskSpec.once(on_thread if threaded else on_loop, name="job"))
        log.info("afterwards")
    (event,) = recorder.find("attempt_succeeded")
    assert one(records, "working") == {
        "event": "working",
        "level": "info",
        "request_id": "r1",
        "task": "job",
        "task_id": event.task_id,
        "attempt": 1,
        "slot": "job",
        "trace_id": event.trace_id,
        "span_id": event.span_id,
    }
    assert one(records, "afterwards").keys() == {"event", "level"}


async def test_a_job_inherits_no_field_of_the_attempt_that_added_it(records):
    async def child():
        log.info("child")

    async def parent():
        return await plain.add(child)

    traced = [StructlogExporter(), OtelExporter(TracerProvider(shutdown_on_exit=False))]
    async with (
        Supervisor(subscribers=StructlogExporter()) as plain,
        Supervisor(subscribers=traced) as sup,
    ):
        await sup.submit(parent, slot="a")
    record = one(records, "child")
    assert record["task"] == "child"
    assert not record.keys() & {"slot", "trace_id", "span_id"}


async def test_a_job_keeps_the_trace_id_and_slot_that_the_application_bound(records):
    async def child():
        log.info("child")

    async def parent():
        log.info("parent")
        await sup.add(child)

    async with Supervisor(subscribers=StructlogExporter()) as sup:
        with structlog.contextvars.bound_contextvars(trace_id="mine", span_id=7, slot="morning"):
            await sup.add(parent)
    for record in (one(records, "parent"), one(records, "child")):
        assert (record["trace_id"], record["span_id"], record["slot"]) == ("mine", 7, "morning")


async def test_a_configuration_made_later_is_used(request):
    exporter = StructlogExporter()
    assert not structlog.is_configured()
    records = request.getfixturevalue("records")
    await Supervisor(subscribers=exporter).run(broken)
    assert one(records, "attempt_failed")


@pytest.mark.filterwarnings("ignore:Remove `format_exc_info`")  # From structlog before 26.1.
async def test_it_works_unconfigured_and_leaves_structlog_so(capsys):
    sup = Supervisor(subscribers=StructlogExporter())
    await sup.run(broken)
    output = capsys.readouterr().out
    assert "ValueError: no good" in output
    assert "<EventKind" not in output and "<Mode" not in output
    assert not structlog.is_configured()
    assert sup.stats().subscribers["structlog"].errors == 0


async def test_no_key_collides_with_those_of_a_standard_log_record(caplog):
    logger = structlog.wrap_logger(
        logging.getLogger("jobs"), [structlog.stdlib.render_to_log_kwargs]
    ).bind(team="billing")
    await Supervisor(subscribers=StructlogExporter(logger)).run(broken)
    record = caplog.records[0]
    assert (record.msg, record.task, record.team) == ("attempt_failed", "broken", "billing")
    assert not set(Event._fields) & set(vars(logging.makeLogRecord({})))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"level": "loud"}, '"debug", "info", "warning", "error" or "critical"'),
        ({"logger": logging.getLogger()}, "structlog.wrap_logger"),
        ({"logger": "jobs"}, r"structlog.get_logger\("),
    ],
)
def test_a_wrong_option_is_explained(options, advice):
    with pytest.raises(ConfigError, match=advice):
        StructlogExporter(**options)


def test_the_manual_gives_each_kind_its_level():
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", (ROOT / "docs/structlog.md").read_text(), re.M)
    table = {level: text for level, text in rows if level in LEVEL_NAMES.values()}
    may_be_failures = {"attempt_failed", "attempt_timed_out", "retries_exhausted"}
    for kind in EventKind:
        event = Event(1, 0, kind, "default", error=object() if kind in may_be_failures else None)
        assert f"`{kind}`" in table[LEVEL_NAMES[level_of(event)]], kind
