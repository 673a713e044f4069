"""Rows for what ends no attempt and no task."""

import asyncio

from click.testing import CliRunner

from taskglass import Supervisor, TaskSpec
from taskglass_cli import main
from taskglass_history import History, HistoryExporter


async def test_missed_ticks_have_a_row_that_counts_as_a_failure(tmp_path):
    durations = [35]

    async def report():
        await asyncio.sleep(durations.pop() if durations else 0)

    spec = TaskSpec.periodic(report, every=10, labels={"team": "billing"})
    async with Supervisor(specs=spec, subscribers=(exporter := HistoryExporter(tmp_path / "h"))):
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
