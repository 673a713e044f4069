"""Which rows go when the file is full, and how large it gets."""

import asyncio
import secrets

import pytest

from support import eventually
from support.history import job, rows_in_whole_file, run_jobs, sql
from taskglass import ConfigError, Supervisor, TaskSpec
from taskglass.testing import Recorder
from taskglass_history import History, HistoryExporter

SMALLEST = 4 * 2**20


async def fail(message="last night"):
    raise ValueError(message)


async def fail_at_length():
    raise ExceptionGroup("several", [ValueError(secrets.token_hex(1_000)) for _ in range(8)])


def supervised(exporter, *others):
    return Supervisor(subscribers=[exporter, *others], log_failures=False, drain_timeout=60)


def run(sup, exporter, specs):
    """Run the jobs, and wait until their rows are in the file."""
    written = exporter.rows.written
    handles = [sup.add(spec) for spec in specs]
    eventually(lambda: exporter.rows.written == written + 2 * len(handles))
    return handles


def named(name, function=job):
    return TaskSpec.once(function, name=name)


@pytest.mark.parametrize(
    "noise",
    [
        lambda _: named("noisy"),
        lambda _: named("noisy", fail),
        lambda _: named("nightly"),
        lambda number: named(f"noisy-{number % 30}"),
        lambda number: named(f"used-once-{number}"),
    ],
    ids=["one name", "failing", "the same name", "thirty names", "a new name each"],
)
def test_routine_jobs_do_not_erase_last_nights_failure(tmp_path, noise):
    exporter = HistoryExporter(tmp_path / "h", max_rows=2_000)
    history = History(exporter.path)
    with supervised(exporter) as sup:
        run(sup, exporter, [named("nightly", fail)])
        failure = history.query()
        run(sup, exporter, map(noise, range(3_000)))
        [last] = run(sup, exporter, [noise(3_000)])
    assert rows_in_whole_file(exporter.path) == 2_000
    assert history.query(name="nightly", result="failed") == failure
    assert len(history.query(task_id=last.id)) == 2
    assert sql(exporter.path, "SELECT * FROM usage WHERE records = 0") == []


def test_noisy_names_share_what_the_quiet_ones_leave(tmp_path):
    exporter = HistoryExporter(tmp_path / "h", max_rows=1_000)
    with supervised(exporter) as sup:
        for name, jobs in ("quiet", 100), ("first", 2_000), ("second", 2_000):
            run(sup, exporter, [named(name)] * jobs)
    counts = sql(exporter.path, "SELECT name, count(*) FROM records GROUP BY name")
    assert dict(counts) == {"quiet": 200, "first": 400, "second": 400}


def test_failures_under_ever_new_names_leave_room_for_new_rows(tmp_path):
    exporter = HistoryExporter(tmp_path / "h", max_rows=100)
    with supervised(exporter) as sup:
        run(sup, exporter, [named(f"once-{number}", fail) for number in range(200)])
        run(sup, exporter, [job])
    assert len(History(exporter.path).query(name="job")) == 2
    assert rows_in_whole_file(exporter.path) == 100


@pytest.mark.parametrize(
    ("noise", "jobs"),
    [
        (lambda _: named("noisy", fail_at_length), 150),
        (lambda _: named("noisy"), 4_000),
        (lambda number: named(f"{number}{'名' * 190}"), 400),
    ],
    ids=["distinct tracebacks", "successes", "long names used once"],
)
def test_the_file_never_passes_max_bytes(tmp_path, monkeypatch, noise, jobs):
    monkeypatch.setattr("taskglass_history._writer.Writer.shrink", lambda _: False)
    exporter = HistoryExporter(tmp_path / "h", max_bytes=SMALLEST)
    with supervised(exporter) as sup:
        run(sup, exporter, [named("nightly", fail)])
        for wave in range(5):
            run(sup, exporter, map(noise, range(wave * jobs, (wave + 1) * jobs)))
    assert SMALLEST * 0.8 < exporter.path.stat().st_size <= SMALLEST
    assert 300 < rows_in_whole_file(exporter.path) < 10 * jobs
    assert len(History(exporter.path).query(name="nightly")) == 2


def test_a_few_large_rows_go_before_many_small_ones(tmp_path):
    exporter = HistoryExporter(tmp_path / "h", max_bytes=SMALLEST)
    with supervised(exporter) as sup:
        run(sup, exporter, [job] * 1_000 + [fail_at_length] * 400)
    assert len(History(exporter.path).query(name="job", limit=None)) == 2_000
    assert len(History(exporter.path).query(name="fail_at_length", limit=None)) < 800


def test_a_file_shrinks_to_a_lower_limit(tmp_path):
    exporter = HistoryExporter(tmp_path / "h", max_bytes=None)
    with supervised(exporter) as sup:
        run(sup, exporter, [fail] + [fail_at_length] * 800)
    assert exporter.path.stat().st_size > 3 * SMALLEST
    exporter = HistoryExporter(exporter.path, max_bytes=SMALLEST)
    with supervised(exporter) as sup:
        eventually(lambda: exporter.path.stat().st_size <= SMALLEST)
        run(sup, exporter, [job])
        assert (exporter.trouble(), sup.stats().subscribers["history"].errors) == (None, 0)
    assert len(History(exporter.path).query(name="fail")) == 2
    assert rows_in_whole_file(exporter.path) > 300


def test_running_attempts_cannot_fill_the_file(tmp_path):
    exporter = HistoryExporter(tmp_path / "h", max_bytes=SMALLEST)
    history = History(exporter.path)

    async def hang():
        await asyncio.Event().wait()

    with supervised(exporter) as sup:
        handles = [sup.add(hang) for _ in range(1_100)]
        run(sup, exporter, [job])
        shown = {row.task_id for row in history.query(result="running", limit=None)}
        assert len(shown) == 1_024
        for handle in handles:
            if handle.id in shown:
                handle.cancel()
        eventually(lambda: len(history.query(result="running", limit=None)) == 76)
        for handle in handles:
            handle.cancel()


def test_a_repeated_traceback_is_stored_once_and_read_back_exactly(tmp_path):
    exporter = HistoryExporter(tmp_path / "h")
    recorder = Recorder()
    messages = [f"order {number}" for number in range(50)]
    for batch in messages, messages, ["", "two\nlines", "nul \0 名前"]:
        with supervised(exporter, recorder) as sup:
            for message in batch:
                sup.add(fail, message).wait()
        if batch is messages:
            assert sql(exporter.path, "SELECT count(*) FROM texts") == [(1,)]
        errors = [event.error for event in recorder.find("attempt_failed")][-len(batch) :]
        rows = History(exporter.path).query(kind="attempt", limit=len(batch))[::-1]
        assert [(row.error_message, row.traceback) for row in rows] == [
            (error.message, error.traceback) for error in errors
        ]
    sql(exporter.path, "DELETE FROM records")
    assert sql(exporter.path, "SELECT * FROM texts") == []


def test_recordings_whose_rows_are_gone_do_not_pile_up_behind_an_old_failure(tmp_path):
    exporter = HistoryExporter(tmp_path / "h")
    with supervised(exporter) as sup:
        run(sup, exporter, [fail])
    sql(
        exporter.path,
        """WITH n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1500) INSERT INTO recordings
        SELECT i, 's', 'h', 1, 'stopped', seen_at, seen_at + i, 2, 0 FROM n, recordings""",
    )
    with supervised(exporter) as sup:
        run_jobs(sup, 1)
    assert len(History(exporter.path).recordings()) == 1_002


@pytest.mark.parametrize("size", [0, SMALLEST - 1, "1 GB", 1e9, True])
def test_a_bad_size_is_named(size):
    with pytest.raises(ConfigError, match="max_bytes must be a whole number, 4194304 or more"):
        HistoryExporter("unused.db", max_bytes=size)


def test_the_longest_labels_do_not_take_the_file_past_max_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("taskglass_history._writer.Writer.shrink", lambda _: False)
    exporter = HistoryExporter(tmp_path / "h", max_bytes=SMALLEST)

    def labeled(fn):
        return TaskSpec.once(fn, labels={str(n) * 64: secrets.token_hex(100) for n in range(8)})

    async def hang():
        await asyncio.Event().wait()

    with supervised(exporter) as sup:
        run(sup, exporter, [named("nightly", fail)])
        handles = [sup.add(labeled(hang)) for _ in range(1_024)]
        run(sup, exporter, [labeled(job) for _ in range(1_000)])
        assert len(History(exporter.path).query(result="running", limit=None)) > 100
        for handle in handles:
            handle.cancel()
    assert exporter.path.stat().st_size <= SMALLEST
    assert len(History(exporter.path).query(name="nightly")) == 2


def test_rows_with_long_labels_go_before_more_rows_without(tmp_path):
    exporter = HistoryExporter(tmp_path / "h", max_bytes=SMALLEST)
    labeled = TaskSpec.once(job, name="labeled", labels={f"k{n}": "名" * 100 for n in range(8)})
    with supervised(exporter) as sup:
        run(sup, exporter, [job] * 1_500 + [labeled] * 800)
    assert len(History(exporter.path).query(name="job", limit=None)) == 3_000
    assert len(History(exporter.path).query(name="labeled", limit=None)) < 1_600
