"""Rows for what ends no attempt and no task."""

import asyncio

from click.testing import CliRunner

from support import eventually
from support.bodies import forever, ok
from taskglass import Supervisor, TaskSpec, current
from taskglass_cli import main
from taskglass_history import History, HistoryExporter


async def test_missed_ticks_have_a_row_that_counts_as_a_failure(tmp_path):
    durations = [35]

    async def report():
        await asyncio.sleep(durations.pop() if durations else 0)

    spec = TaskSpec.periodic(report, every=10, labels={"team": "billing"})
    exporter = HistoryExporter(tmp_path / "h")
    async with Supervisor(specs=spec, subscribers=exporter):
        await asyncio.sleep(45)
    rows = History(exporter.path).query(name="report", kind="event")
    assert sum(row.count for row in rows) == 2
    assert {(row.result, row.labels["team"], row.duration) for row in rows} == {
        ("missed", "billing", None)
    }
    assert exporter.rows.written == len(History(exporter.path).query())
    assert [row.attempt for row in exporter.attempts_of(rows[0].task_id, 2)] == [3, 2]
    printed = CliRunner().invoke(main, ["history", str(exporter.path), "--failures"]).output
    assert [line.split()[5:7] for line in printed.splitlines()[1:]] == [["event", "missed"]] * len(
        rows
    )


async def test_a_slow_attempt_and_an_operators_cancel_have_rows_and_a_child_its_parent(tmp_path):
    async def report():
        async with current().children() as group:
            group.add(ok)
        await forever()

    history = History(tmp_path / "h")
    exporter = HistoryExporter(history.path)
    async with Supervisor(subscribers=exporter) as sup:
        handle = sup.add(TaskSpec.once(report, slow_after=5))
        sup.add(forever).cancel()
        await asyncio.sleep(6)
        (slow,) = eventually(lambda: history.query(result="slow"))
        assert [row.result for row in exporter.attempts_of(handle.id, 5)] == ["running"]
        handle.cancel(by="operator")
    assert (slow.attempt, slow.duration, "in report" in slow.stack) == (1, 5, True)
    assert [(row.task_id, row.result, row.detail) for row in history.query(kind="event")] == [
        (handle.id, "cancel_requested", "Requested by operator."),
        (handle.id, "slow", "The attempt has passed its slow_after of 5 s."),
    ]
    assert [row.parent_id for row in history.query(name="ok")] == [handle.id] * 2
    assert exporter.rows.due == exporter.rows.written == len(history.query())
