"""Like failures are summed, in the default log and in structlog alike."""

import asyncio
import logging
import tracemalloc

import pytest
import structlog

from support import eventually_async
from taskglass import Backoff, ErrorInfo, Event, EventKind, Supervisor, TaskSpec
from taskglass._delivery import summing
from taskglass.exporting import FailureSummer
from taskglass.testing import Recorder, step_wall_clock
from taskglass_structlog import StructlogExporter


class Log:
    def __init__(self, use_structlog, caplog):
        self.subscribers = []
        self._caplog = caplog
        if use_structlog:
            processors = [structlog.stdlib.render_to_log_kwargs]
            logger = structlog.wrap_logger(logging.getLogger("jobs"), processors)
            self.subscribers = [StructlogExporter(logger)]

    def _attempts(self):
        return [record for record in self._caplog.records if hasattr(record, "waited")]

    @property
    def full(self):
        return [record for record in self._attempts() if hasattr(record, "exception")]

    @property
    def sums(self):
        return [record for record in self._attempts() if hasattr(record, "count")]

    @property
    def short(self):
        others = {*self.full, *self.sums}
        return [record for record in self._attempts() if record not in others]


@pytest.fixture(params=["default", "structlog"])
def log(request, caplog):
    return Log(request.param == "structlog", caplog)


async def refuse(text="refused"):
    raise ConnectionError(text)


def retried(fn=refuse, every=1, **options):
    return TaskSpec.restartable(fn, backoff=Backoff.constant(every), **options)


async def test_after_ten_the_retried_are_summed_every_ten_seconds_and_at_the_end(log):
    recorder = Recorder()
    async with Supervisor(subscribers=[*log.subscribers, recorder]) as sup:
        handle = sup.add(retried())
        await asyncio.sleep(34.5)
        handle.cancel()
    assert len(recorder.find("attempt_failed")) == 35  # Other subscribers miss nothing.
    assert [record.attempt for record in log.full] == list(range(1, 11))
    assert [(each.count, each.attempt) for each in log.sums] == [(10, 20), (10, 30), (5, 35)]
    assert not log.short
    for record in log.sums:
        assert (record.levelname, record.detail) == ("WARNING", "summed")
        assert (record.task, record.error_message) == ("refuse", "refused")
    if not log.subscribers:
        assert log.sums[0].getMessage() == (
            "Task refuse failed 10 more time(s) in the same way, each with a retry to come:"
            " ConnectionError: refused"
        )


async def test_against_a_dead_dependency_each_lost_job_keeps_a_line(log):
    async with Supervisor(subscribers=log.subscribers) as sup:
        spec = retried(max_retries=2)
        handles = [sup.add(spec, f"order {number}") for number in range(200)]
        await sup.join()
    # A handler that takes only errors still gets one traceback.
    assert [record.levelname for record in log.full] == ["WARNING"] * 10 + ["ERROR"]
    assert [record.count for record in log.sums] == [390]
    finals = [log.full[-1], *log.short]
    assert sorted(record.task_id for record in finals) == sorted(each.id for each in handles)
    for record in log.short:
        assert record.levelname == "ERROR"
        assert record.error_message.startswith("order ")
        assert "\n" not in record.getMessage()


async def test_timeouts_are_summed_and_lose_their_stack(log):
    async with Supervisor(subscribers=log.subscribers) as sup:
        for _ in range(12):
            sup.add(retried(asyncio.sleep, timeout=1, max_retries=1), 2)
        await sup.join()
    assert (len(log.full), len(log.short), [each.count for each in log.sums]) == (11, 11, [2])
    assert not any(hasattr(record, "stack") for record in log.short + log.sums)


async def test_another_name_type_or_place_is_logged_in_full(log):
    async def fail(kind):
        raise kind

    async def job(kind=OSError, elsewhere=False):
        if elsewhere:
            await fail(kind)
        await fail(kind)

    async with Supervisor(subscribers=log.subscribers) as sup:
        for _ in range(15):
            await sup.add(job)
        await sup.add(TaskSpec.once(job, name="other"))
        await sup.add(job, KeyError)
        await sup.add(job, OSError, True)
    assert (len(log.full), len(log.short)) == (13, 5)


async def test_groups_are_alike_by_where_their_members_failed(log):
    async def other():
        raise ConnectionError

    async def fan_out(child, children):
        async with asyncio.TaskGroup() as group:
            for _ in range(children):
                group.create_task(child())

    async with Supervisor(subscribers=log.subscribers) as sup:
        for children in range(1, 13):
            await sup.add(fan_out, refuse, children)
        await sup.add(fan_out, other, 1)
    assert (len(log.full), len(log.short)) == (11, 2)


async def test_ten_a_minute_are_never_summed(log):
    async with Supervisor(subscribers=log.subscribers) as sup:
        await sup.add(retried(every=6, max_retries=29))
    assert (len(log.full), log.sums, log.short) == (30, [], [])


@pytest.mark.parametrize("clock_step", [0, -3_600])
async def test_a_quiet_minute_brings_the_tracebacks_back(log, clock_step):
    async with Supervisor(subscribers=log.subscribers) as sup:
        for _ in range(2):
            await sup.add(retried(max_retries=14))
            step_wall_clock(clock_step)
            await asyncio.sleep(60)
    assert (len(log.full), [record.count for record in log.sums]) == (22, [4, 4])


@pytest.mark.real_time
async def test_a_sum_is_logged_even_if_nothing_more_happens(log, monkeypatch):
    monkeypatch.setattr(summing, "SUM_EVERY_NS", 10**8)
    for kind in (
        "taskglass._delivery.failure_log.FailureLog",
        "taskglass_structlog.StructlogExporter",
    ):
        monkeypatch.setattr(f"{kind}.tick_interval", 0.01)
    async with Supervisor(subscribers=log.subscribers) as sup:
        handles = [sup.add(retried(every=600)) for _ in range(13)]
        await eventually_async(lambda: sum(record.count for record in log.sums) == 3)
        for handle in handles:
            handle.cancel()
    assert sum(record.count for record in log.sums) == 3


async def test_supervisors_that_share_an_exporter_are_summed_apart(log):
    async def outage(name):
        async with Supervisor(name=name, subscribers=log.subscribers) as sup:
            await sup.add(retried(max_retries=13))

    await asyncio.gather(outage("a"), outage("b"))
    assert sorted((each.supervisor, each.count) for each in log.sums) == [("a", 3), ("b", 3)]


def test_generated_names_take_bounded_memory_and_lose_no_count(monkeypatch):
    monkeypatch.setattr(summing, "MAX_GROUPS", 20)
    summer = FailureSummer()
    error = ErrorInfo("OSError", "", "OSError\n")

    def logged(names):
        failures = (
            Event(1, 0, EventKind.ATTEMPT_FAILED, "default", task=str(name), delay=1, error=error)
            for name in names
            for _ in range(12)
        )
        return sum(each.count or 1 for event in failures for each in summer.on_event(event))

    tracemalloc.start()
    try:
        total = logged(range(100))
        before, _ = tracemalloc.get_traced_memory()
        total += logged(range(100, 500))
        after, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert after - before < 100_000
    assert total + sum(each.count for each in summer.close()) == 500 * 12
