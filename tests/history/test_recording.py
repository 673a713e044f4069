"""What goes into the file, and how it is found again."""

import asyncio
import os
import stat
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from support import eventually
from support.history import format_1_file, job, rows_in_whole_file, run_jobs, sql
from taskglass import Backoff, ConfigError, FatalError, Supervisor, TaskSpec, current
from taskglass_history import History, HistoryExporter, RowCounts

AWKWARD = "'); DROP TABLE records; -- \" \\ %s 名前 🙂"


async def hang():
    await asyncio.Event().wait()


async def flaky():
    if current().attempt == 1:
        raise ValueError(AWKWARD)


async def fatal(code=3):
    raise FatalError("no such account", exit_code=code)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "odd name?#%20.db"
    with Supervisor(name="shop", subscribers=[HistoryExporter(path)], log_failures=False) as sup:
        sup.add(TaskSpec.restartable(flaky, backoff=Backoff.constant(0))).wait()
        sup.add(fatal).wait()
        sup.add(TaskSpec.once(hang, name=AWKWARD, timeout=0.02)).wait()
        owner = sup.submit(hang, slot=42)
        eventually(lambda: owner.state == "running")
        sup.submit(job, slot=42, policy="drop").wait()
        owner.cancel()
        owner.wait()
    return History(path)


def test_every_attempt_and_outcome_is_a_row_newest_first(history):
    assert [(r.name, r.kind, r.attempt, r.result) for r in reversed(history.query())] == [
        ("flaky", "attempt", 1, "failed"),
        ("flaky", "attempt", 2, "succeeded"),
        ("flaky", "outcome", 2, "completed"),
        ("fatal", "attempt", 1, "failed"),
        ("fatal", "outcome", 1, "fatal"),
        (AWKWARD, "attempt", 1, "timed_out"),
        (AWKWARD, "outcome", 1, "failed"),
        ("job", "outcome", 0, "rejected"),
        ("hang", "attempt", 1, "canceled"),
        ("hang", "outcome", 1, "canceled"),
    ]
    [recording] = history.recordings()
    assert (recording.supervisor, recording.state, recording.written, recording.lost) == (
        "shop",
        "stopped",
        10,
        0,
    )


def test_a_row_has_the_details(history):
    [failed] = history.query(name="flaky", result="failed")
    assert (failed.error_type, failed.error_message) == ("ValueError", AWKWARD)
    assert (failed.mode, failed.supervisor, failed.pid) == ("restartable", "shop", os.getpid())
    assert "raise ValueError(AWKWARD)" in failed.traceback
    [timed_out] = history.query(result="timed_out")
    assert "in hang" in timed_out.stack
    assert timed_out.duration > 0.015
    assert timed_out.time - timed_out.started_at == pytest.approx(timed_out.duration, abs=1e-5)
    assert history.query(result="fatal")[0].exit_code == 3
    assert history.query(result="rejected")[0].rejection == "slot_busy"


def test_filters_combine(history):
    rows = history.query()
    assert history.query(task_id=rows[-1].task_id) == rows[-3:]
    assert history.query(name=AWKWARD) == rows[3:5]
    assert history.query(slot=42) == history.query(slot="42") == rows[:3]
    assert history.query(slot=42, kind="attempt") == [rows[1]]
    assert history.query(result=["rejected", "fatal"]) == [rows[2], rows[5]]
    assert history.query(limit=2) == rows[:2]
    assert history.query(name="%") == history.query(name="\ud800") == []


def test_times_may_be_datetimes_seconds_or_ages(history):
    rows = history.query()
    between = rows[4].time - 0.005  # Within the attempt that timed out.
    assert history.query(since=between) == rows[:5]
    assert history.query(until=datetime.fromtimestamp(between, UTC)) == rows[5:]
    assert history.query(since=timedelta(hours=1)) == rows
    assert history.query(until=timedelta(hours=1)) == []


@pytest.mark.parametrize(
    "bad",
    [
        {"result": "ok"},
        {"result": 1},
        {"kind": "x"},
        {"limit": 0},
        {"since": "2h"},
        {"until": datetime(2026, 1, 1)},
        {"since": float("nan")},
    ],
)
def test_a_bad_filter_is_named(history, bad):
    with pytest.raises(ConfigError, match="^{0}=.* is not valid: {0} must be".format(*bad)):
        history.query(**bad)


@pytest.mark.parametrize(
    "bad",
    [
        {"path": None},
        {"path": ""},
        {"path": ":memory:"},
        {"retention": 0},
        {"retention": "7d"},
        {"retention": float("nan")},
        {"max_rows": 0},
        {"max_rows": 1.5},
        {"max_rows": True},
    ],
)
def test_a_bad_option_is_named(bad):
    with pytest.raises(ConfigError, match="^{0}=.* is not valid: {0} must be".format(*bad)):
        HistoryExporter(**{"path": "unused.db"} | bad)


def test_an_exit_code_too_large_for_sqlite_costs_no_row(tmp_path):
    with Supervisor(subscribers=[HistoryExporter(tmp_path / "h")], log_failures=False) as sup:
        sup.add(fatal, 10**40).wait()
    assert [row.result for row in History(tmp_path / "h").query()] == ["fatal", "failed"]


def test_an_attempt_reads_as_running_until_it_ends(tmp_path):
    history = History(tmp_path / "h")
    release = threading.Event()
    with Supervisor(subscribers=[HistoryExporter(history.path)]) as sup:
        handle = sup.add(release.wait)
        [row] = eventually(history.query)
        assert (row.task_id, row.result, row.duration) == (handle.id, "running", None)
        assert history.recordings()[0].state == "running"
        release.set()
        eventually(lambda: [row.result for row in history.query()] == ["completed", "succeeded"])


@pytest.mark.parametrize("made_by_touch", [False, True])
def test_the_file_and_its_side_files_are_private(tmp_path, made_by_touch):
    path = tmp_path / "h" if made_by_touch else tmp_path / "new" / "folder" / "h"
    if made_by_touch:
        path.touch(0o644)
    with Supervisor(subscribers=[HistoryExporter(str(path))]):
        modes = [stat.S_IMODE(each.stat().st_mode) for each in path.parent.iterdir()]
    assert modes == [0o600] * 4
    assert list(path.parent.iterdir()) == [path]
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


def test_it_starts_again_but_serves_one_supervisor_at_a_time(tmp_path):
    exporter = HistoryExporter(tmp_path / "h")
    sup = Supervisor(subscribers=[exporter])
    for jobs in (1, 2):
        with sup:
            with pytest.raises(ConfigError, match="its own"):
                Supervisor(subscribers=[exporter]).start_in_thread()
            run_jobs(sup, jobs)
        assert exporter.rows == RowCounts(due=2 * jobs, written=2 * jobs)
    assert [each.written for each in History(exporter.path).recordings()] == [4, 2]


def test_the_file_stops_growing_at_max_rows(tmp_path):
    path = tmp_path / "h"
    sizes = []
    exporter = HistoryExporter(path, max_rows=1_000)
    with Supervisor(subscribers=[exporter]) as sup:
        for wave in range(1, 13):
            run_jobs(sup, 500)
            eventually(lambda: exporter.rows.written == wave * 1_000)  # noqa: B023
            sizes += sql(path, "PRAGMA page_count")[0]
        last = sup.add(job)
    assert rows_in_whole_file(path) == 1_000
    assert History(path).query(limit=1)[0].task_id == last.id
    assert sizes[-1] < 2.5 * sizes[0]  # Twelve times the rows; one write goes in before the trim.


@pytest.mark.parametrize(("limits", "left"), [({}, 2), ({"retention": None}, 20_002)])
def test_old_rows_go_by_default_however_many(tmp_path, limits, left):
    path = tmp_path / "h"
    with Supervisor(subscribers=[HistoryExporter(path)]) as sup:
        run_jobs(sup, 10_000)
    long_ago = time.time() - timedelta(days=15).total_seconds()
    sql(path, f"UPDATE records SET time = {long_ago}")
    sql(path, f"UPDATE recordings SET seen_at = {long_ago}")
    with Supervisor(subscribers=[HistoryExporter(path, **limits)]) as sup:
        run_jobs(sup, 1)
        eventually(lambda: sql(path, "SELECT count(*) FROM records") == [(left,)])
    assert rows_in_whole_file(path) == left
    assert len(History(path).recordings()) == (2 if limits else 1)


def test_a_deleted_file_is_made_again_with_what_is_running(tmp_path):
    history = History(tmp_path / "h")
    with Supervisor(subscribers=[HistoryExporter(history.path)]) as sup:
        sup.add(TaskSpec.worker(hang))
        eventually(history.query)
        history.path.unlink()
        run_jobs(sup, 1)
        eventually(lambda: history.path.exists() and len(history.query()) == 3)
        assert [row.result for row in history.query(name="hang")] == ["running"]
    assert rows_in_whole_file(history.path) == 4


def test_labels_are_on_every_kind_of_row_and_filter(tmp_path):
    history = History(tmp_path / "h")
    labels = {"tenant": "7", "paid": "true", AWKWARD: AWKWARD}

    def found(**filters):
        return sorted(row.result for row in history.query(**filters))

    with Supervisor(subscribers=HistoryExporter(history.path), grace=0) as sup:
        sup.add(job, labels=labels).wait()
        sup.add(job, labels={"tenant": 70, "7": "tenant", '"tenant': 7}).wait()
        sup.add(job).wait()
        sup.add(hang, labels={"tenant": 7, "long": "x\n" * 200})
        eventually(lambda: len(found()) == 7)
        assert found(labels={"tenant": 7}) == ["completed", "running", "succeeded"]
        sup.request_shutdown()
    assert found(labels={"tenant": 7, "paid": True}, name="job") == ["completed", "succeeded"]
    assert [row.labels for row in history.query(labels={AWKWARD: AWKWARD})] == [labels] * 2
    assert found(labels={"tenant": 70, "paid": True}) == found(labels={"\ud800": "\ud800"}) == []
    assert found(labels={"long": "x\n" * 200}) == found(name="hang") != []
    assert found(labels={}) == found(labels={"tenant": None}) == found()
    with pytest.raises(ConfigError, match="labels must be a dict"):
        found(labels="tenant=7")
    sql(history.path, "UPDATE records SET labels = '{spoiled'")
    assert [row.labels for row in history.query()] == [{}] * 8


def test_rows_of_format_1_have_no_labels(tmp_path):
    history = History(format_1_file(tmp_path / "h"))
    assert {len(row.labels) for row in history.query()} == {0}
    assert history.query(labels={"team": "billing"}) == []
