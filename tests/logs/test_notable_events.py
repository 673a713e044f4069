"""What is no failure of a task and is still logged, by the default log and by structlog."""

import asyncio
import logging
import time

import pytest
import structlog

from support.bodies import boom, forever, ok
from support.holds import slow_job
from taskglass import Limit, Supervisor, TaskSpec, current
from taskglass_structlog import StructlogExporter


class Log:
    def __init__(self, is_default, caplog):
        processors = [structlog.stdlib.render_to_log_kwargs]
        logger = structlog.wrap_logger(logging.getLogger("jobs"), processors)
        self.is_default = is_default
        self._caplog = caplog
        self.sup = Supervisor(subscribers=[] if is_default else [StructlogExporter(logger)])
        caplog.set_level(logging.INFO)

    def of(self, *kinds):
        return [r for r in self._caplog.records if getattr(r, "taskglass_event", r.msg) in kinds]

    def check_messages(self, records, *expected):
        if self.is_default:
            assert tuple(record.getMessage().splitlines()[0] for record in records) == expected


@pytest.fixture(params=["default", "structlog"])
def log(request, caplog):
    return Log(request.param == "default", caplog)


@pytest.mark.real_time
async def test_a_late_success_is_a_warning_and_one_on_time_is_not_logged(log):
    def sync():
        while handle is None or handle.state != "stopping":
            time.sleep(0.005)

    handle = None
    async with log.sup as sup:
        await sup.add(ok)
        await (handle := sup.add(TaskSpec.once(sync, timeout=0.2)))
    (late,) = log.of("attempt_succeeded")
    assert (late.levelname, late.task, late.detail) == ("WARNING", "sync", "late")
    assert "in sync" in late.stack
    if log.is_default:
        assert f"sync ({handle.id}) succeeded late on attempt 1: it took" in late.getMessage()


async def test_each_slow_attempt_has_a_line_and_the_first_ten_their_stack(log):
    async with log.sup as sup:
        await asyncio.gather(*(handles := [slow_job(sup) for _ in range(12)]))
    records = log.of("attempt_slow")
    assert {record.levelname for record in records} == {"WARNING"}
    assert ["in report" in getattr(r, "stack", "") for r in records] == [True] * 10 + [False] * 2
    log.check_messages(
        records[:1],
        f"Task report ({handles[0].id}) is slow on attempt 1."
        " The attempt has passed its slow_after of 1 s.",
    )


async def test_a_breaker_that_opens_is_a_warning(log):
    limits = [Limit("partner", trip_after=1, by="tenant")]
    async with log.sup as sup:
        for body in boom, ok:
            await sup.add(TaskSpec.once(body, limits=limits), labels={"tenant": "100%"})
    records = log.of("breaker_changed")
    assert [(r.levelname, r.limit, r.detail) for r in records] == [
        ("WARNING", "partner", "open"),
        ("INFO", "partner", "probing"),
        ("INFO", "partner", "closed"),
    ]
    log.check_messages(
        records,
        "The breaker of limit partner (tenant=100%) is open for 30 s, after 1 failure(s) in a row",
        "The breaker of limit partner (tenant=100%) is probing",
        "The breaker of limit partner (tenant=100%) is closed",
    )


async def test_readiness(log):
    async def db():
        current().ready()
        await forever()

    async with log.sup as sup:
        await sup.add(TaskSpec.once(ok, needs=[TaskSpec.worker(db, name="db")]))
    records = log.of("readiness_changed")
    assert [(r.levelname, r.detail) for r in records] == [("INFO", "ready"), ("INFO", "not_ready")]
    start = "Task db, which others need, is"
    log.check_messages(records, f"{start} ready", f"{start} not ready")


async def test_a_childs_failure_names_its_parent(log):
    async def parent():
        async with current().children(fail_fast=False) as group:
            group.add(boom)

    async with log.sup as sup:
        await (handle := sup.add(parent))
    (record,) = log.of("attempt_failed")
    assert record.parent_id == handle.id
    assert (f"({record.task_id}, child of {handle.id})" in record.getMessage()) == log.is_default


async def test_actions_say_who_asked_and_the_default_log_has_no_others(log):
    async with log.sup as sup:
        handle = sup.add(TaskSpec.periodic(forever, every=60, name="sync"), delay=10)
        handle.pause(), handle.resume(delay=10)
        actions = handle.pause, handle.resume, handle.run_now, handle.cancel_attempt, handle.cancel
        for act in actions:
            assert act(by="operator")
            await asyncio.sleep(1)
    records = log.of("task_paused", "task_resumed", "run_requested", "cancel_requested")
    asked = [getattr(record, "requested_by", None) for record in records]
    assert asked == [None] * (0 if log.is_default else 2) + ["operator"] * 5
    task = f"sync ({handle.id}) was"
    log.check_messages(
        records,
        f"Task {task} paused by operator",
        f"Task {task} resumed by operator",
        f"Task {task} told to run now by operator",
        f"An attempt of task {task} canceled by operator",
        f"Task {task} canceled by operator",
    )
