"""The records of the logger `taskglass`, and those of a task's own code."""

import asyncio
import importlib
import logging
import logging.handlers
import queue
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider

from taskglass import Backoff, LogFields, Supervisor, TaskSpec
from taskglass.testing import Recorder
from taskglass_otel import OtelExporter


async def broken(text="no good"):
    raise ValueError(text)


async def test_a_record_has_the_events_fields_and_its_kind(caplog):
    spec = TaskSpec.restartable(broken, max_retries=1, backoff=Backoff.constant(2))
    async with Supervisor(name="shop") as sup:
        await (handle := sup.submit(spec, slot="tenant-42"))
    record = caplog.records[0]
    assert record.getMessage().splitlines()[0] == (
        f"Task broken ({handle.id}, slot tenant-42) failed on attempt 1, retrying in 2 s:"
        " ValueError: no good"
    )
    expected = {
        "taskglass_event": "attempt_failed",
        "supervisor": "shop",
        "task": "broken",
        "task_id": handle.id,
        "slot": "tenant-42",
        "attempt": 1,
        "delay": 2,
        "error_type": "ValueError",
        "error_message": "no good",
    }
    assert {key: getattr(record, key) for key in expected} == expected
    assert "in broken" in record.exception
    assert record.exc_info is None


async def test_no_value_is_part_of_a_template(caplog):
    async with Supervisor(max_slot_queue=0) as sup:
        for name in "a %s", "b %(b)d":
            await sup.submit(TaskSpec.once(broken, name=name), name, slot=name)
            await sup.add(TaskSpec.once(broken, name=name), name)
            slow = sup.submit(TaskSpec.once(asyncio.sleep, name=name, timeout=1), 2, slot=name)
            sup.submit(broken, slot=name)
            await slow
    templates = {(record.taskglass_event, record.msg) for record in caplog.records}
    kinds = ["attempt_failed", "attempt_timed_out", "task_finished"]
    assert sorted(kind for kind, _ in templates) == kinds
    assert caplog.text.count("ValueError: b %(b)d") == 4


async def test_a_record_factory_that_sets_the_same_keys_loses_no_failure(caplog):
    usual = logging.getLogRecordFactory()

    def factory(*args, **kwargs):
        record = usual(*args, **kwargs)
        record.task_id = record.trace_id = "theirs"
        return record

    logging.setLogRecordFactory(factory)
    try:
        async with Supervisor() as sup:
            await (handle := sup.add(broken))
    finally:
        logging.setLogRecordFactory(usual)
    assert [record.task_id for record in caplog.records] == [handle.id]


CONFIGURED = """
import io, logging.config, sys
from taskglass import Supervisor

# The shape of the file that `alembic init` writes.
INI = '''
[loggers]
keys = root
[handlers]
keys = console
[formatters]
keys = generic
[logger_root]
level = WARNING
handlers = console
[handler_console]
class = StreamHandler
args = (sys.stdout,)
formatter = generic
[formatter_generic]
format = mine %(message)s
'''

def file_config():
    logging.config.fileConfig(io.StringIO(INI))

def dict_config(**loggers):
    handler = {"class": "logging.StreamHandler", "stream": sys.stdout, "formatter": "mine"}
    logging.config.dictConfig({
        "version": 1, "formatters": {"mine": {"format": "mine %(message)s"}},
        "handlers": {"out": handler}, "root": {"handlers": ["out"]}, "loggers": loggers,
    })

def fail(text):
    raise ValueError(text)

subscribers = []
if name := sys.argv[1]:
    import structlog, taskglass_structlog
    structlog.configure(
        [structlog.stdlib.filter_by_level, structlog.processors.JSONRenderer()],
        logger_factory=structlog.stdlib.LoggerFactory(), cache_logger_on_first_use=True,
    )
    logger = None if name == "taskglass" else structlog.get_logger(name)
    subscribers = [taskglass_structlog.StructlogExporter(logger)]
sup = Supervisor(subscribers=subscribers)
for configure in dict_config, file_config:
    configure()
    with sup:
        sup.add(fail, f"{configure.__name__} before").wait()
    with sup:
        configure()
        sup.add(fail, f"{configure.__name__} after").wait()
dict_config(**{name or "taskglass": {"level": "CRITICAL"}})
with sup:
    sup.add(fail, "silenced").wait()
"""


@pytest.mark.parametrize("structlog_logger", ["", "taskglass", "jobs"])
def test_failures_outlive_a_configuration_that_disables_loggers_but_not_a_level(structlog_logger):
    command = [sys.executable, "-c", CONFIGURED, structlog_logger]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    lines = [line for line in result.stdout.splitlines() if line.startswith("mine ")]
    for function in "dict_config", "file_config":
        for when in "before", "after":
            assert sum(f"ValueError: {function} {when}" in line for line in lines) == 1
    assert "silenced" not in result.stdout


@pytest.mark.parametrize(
    "module",
    [
        "taskglass._delivery.failure_log",
        "taskglass_history._recorder",
        "taskglass_otel._pacing",
    ],
)
def test_no_logger_of_ours_stays_disabled(module, caplog, monkeypatch):
    logger = importlib.import_module(module).logger
    monkeypatch.setattr(logging.getLogger(logger.name), "disabled", True)
    logger.warning("lost %d", 3, extra={"rows": 3})
    assert [(record.getMessage(), record.rows) for record in caplog.records] == [("lost 3", 3)]


@pytest.fixture
def own_log():
    """A logger whose records leave the task's context, as those of a `QueueHandler` do."""
    records = queue.SimpleQueue()
    logger = logging.Logger("app")
    handler = logging.handlers.QueueHandler(records)
    handler.addFilter(LogFields())
    handler.setFormatter(logging.Formatter("%(task)s %(task_id)s %(attempt)s %(trace_id)s"))
    logger.addHandler(handler)
    return logger, lambda: records.get_nowait().getMessage()


@pytest.mark.parametrize("threaded", [False, True])
async def test_log_fields_name_the_attempt_that_logs(own_log, threaded):
    logger, next_line = own_log

    def on_thread():
        logger.info("working")
        raise OSError

    async def on_loop():
        await asyncio.to_thread(on_thread)

    spec = TaskSpec.restartable(on_thread if threaded else on_loop, name="job", max_retries=1)
    recorder = Recorder()
    tracing = OtelExporter(TracerProvider(shutdown_on_exit=False))
    async with Supervisor(subscribers=[tracing, recorder]) as sup:
        await (handle := sup.add(spec))
        logger.info("outside")
    for attempt in 1, 2:
        (event,) = recorder.find("attempt_failed", attempt=attempt)
        assert next_line() == f"job {handle.id} {attempt} {event.trace_id}"
    assert next_line() == "- - - -"


async def test_log_fields_keep_what_a_record_has(own_log):
    logger, next_line = own_log

    async def job():
        logger.info("working", extra={"task_id": "mine"})

    async with Supervisor() as sup:
        await sup.add(job)
    assert next_line() == "job mine 1 -"
    assert LogFields(missing=None).filter(record := logging.makeLogRecord({}))
    assert record.task is None
