"""Old files stay readable, and files that are not ours stay as they are."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.history import (
    folder_state,
    format_1_file,
    frozen_file,
    rows_in_whole_file,
    run_jobs,
    sql,
)
from taskglass import ConfigError, Supervisor
from taskglass_history import FORMAT_VERSION, History, HistoryError, HistoryExporter, Record

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_opens_whole(tmp_path, version):
    history = History(frozen_file(tmp_path / "h", version))
    rows = history.query()
    assert [(row.name, row.result) for row in rows] == [
        ("consume_orders", "interrupted"),
        ("sync_tenant", "rejected"),
        ("sync_tenant", "failed"),
        ("sync_tenant", "timed_out"),
        ("send_email", "completed"),
        ("send_email", "succeeded"),
        ("send_email", "failed"),
    ]
    assert rows[-1] == Record(
        time=1772366401.5,
        kind="attempt",
        result="failed",
        task_id="a1-1",
        name="send_email",
        mode="restartable",
        slot=None,
        attempt=1,
        started_at=1772366401.0,
        duration=0.5,
        waited=0.25,
        rejection=None,
        exit_code=75,
        error_type="TaskError",
        error_message="421 später",
        traceback="Traceback:\n  line 1",
        stack=None,
        trace_id="0af7651916cd43dd8448eb211c80319c",
        span_id="b7ad6b7169203331",
        supervisor="shop",
        host="web-1",
        pid=100,
    )
    assert [(each.state, each.written, each.lost) for each in history.recordings()] == [
        ("died", 3, 2),
        ("stopped", 3, 0),
    ]

    with Supervisor(subscribers=[HistoryExporter(history.path, retention=None)]) as sup:
        run_jobs(sup, 1)
    assert history.query()[2:] == rows
    assert rows_in_whole_file(history.path) == 9


def fields_with_a_value(rows):
    return [
        {field: value for field, value in row._asdict().items() if value not in (None, {})}
        for row in rows
    ]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_file_that_a_release_wrote_reads_as_it_did_there(tmp_path, release):
    """The JSON is what that release's own `History` returned."""
    expected = json.loads((RELEASED / f"{release}.json").read_text("utf-8"))
    with closing(sqlite3.connect(tmp_path / "h")) as db:
        db.executescript((RELEASED / f"{release}.sql").read_text("utf-8"))
    history = History(tmp_path / "h")
    rows = history.query()
    assert fields_with_a_value(rows) == expected["records"]
    assert fields_with_a_value(history.recordings()) == expected["recordings"]

    with Supervisor(subscribers=[HistoryExporter(history.path, retention=None)]) as sup:
        run_jobs(sup, 1)
    assert [row for row in history.query() if row.supervisor == "shop"] == rows


def test_a_changed_schema_needs_a_new_format_version(tmp_path):
    def schema(path):
        statements = sql(path, "SELECT sql FROM sqlite_master")
        return sorted(" ".join(text.split()) for (text,) in statements)

    with Supervisor(subscribers=[HistoryExporter(tmp_path / "new")]):
        pass
    assert sql(tmp_path / "new", "PRAGMA user_version") == [(FORMAT_VERSION,)] == [(2,)]
    with Supervisor(subscribers=[HistoryExporter(format_1_file(tmp_path / "upgraded"))]):
        pass
    frozen = schema(frozen_file(tmp_path / "frozen", 2))
    assert schema(tmp_path / "new") == schema(tmp_path / "upgraded") == frozen


def text_file(path):
    path.write_text("Notes that somebody needs.\n" * 100)


def one_byte(path):
    path.write_text("x")


def other_database(path):
    sql(path, "CREATE TABLE records (id)")


def other_database_in_wal(path):
    sql(path, "PRAGMA journal_mode = WAL")
    other_database(path)


def newer_format(path):
    sql(format_1_file(path), "PRAGMA user_version = 3")


def crashed_after(statement, path, original):
    """Copy a database whose last change is still in its write-ahead log."""
    with closing(sqlite3.connect(original, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute(statement)
        for suffix in ("", "-wal", "-shm"):
            copy = path.with_name(path.name + suffix)
            copy.write_bytes(original.with_name(original.name + suffix).read_bytes())


def other_database_after_a_crash(path):
    crashed_after("CREATE TABLE theirs (id)", path, path.with_name("original"))


def assert_refused(path, message):
    with pytest.raises(ConfigError, match=message):
        Supervisor(subscribers=[HistoryExporter(path)]).start_in_thread()
    with pytest.raises(ConfigError, match=message):
        History(path).query()


@pytest.mark.parametrize(
    "make",
    [
        text_file,
        one_byte,
        other_database,
        other_database_in_wal,
        other_database_after_a_crash,
        newer_format,
    ],
)
def test_a_file_that_is_not_ours_or_is_newer_is_refused_untouched(tmp_path, make):
    path = tmp_path / "h"
    make(path)
    path.chmod(0o644)
    before = folder_state(tmp_path)
    assert_refused(path, "has history format 3" if make is newer_format else "not a Taskglass")
    assert folder_state(tmp_path) == before


def test_an_upgrade_that_is_still_in_the_log_is_seen(tmp_path):
    crashed_after("PRAGMA user_version = 3", tmp_path / "h", format_1_file(tmp_path / "original"))
    before = folder_state(tmp_path)
    assert_refused(tmp_path / "h", "has history format 3")
    after = folder_state(tmp_path)
    assert after.keys() == before.keys()
    assert (after["h"], after["h-wal"][0]) == (before["h"], before["h-wal"][0])


@pytest.mark.parametrize(
    ("column", "damage", "read"),
    [
        ("time", "'soon'", 0),
        ("duration", "9e999", 0),
        ("name", "x'6a6f62'", "job"),
        ("name", "CAST(x'ff' AS TEXT)", "\N{REPLACEMENT CHARACTER}"),
        ("labels", "'[1]'", {}),
    ],
)
def test_a_damaged_column_hides_no_row(tmp_path, column, damage, read):
    path = frozen_file(tmp_path / "h", 2)
    count = len(History(path).query(limit=None))
    sql(path, f"UPDATE records SET {column} = {damage}, task_id = 'odd' WHERE id = 1")
    assert len(History(path).query(limit=None)) == count
    assert [getattr(each, column) for each in History(path).query(task_id="odd")] == [read]


def test_a_blob_in_a_row_of_format_1_stops_no_write(tmp_path):
    path = format_1_file(tmp_path / "h")
    sql(path, "UPDATE records SET traceback = x'00ff' WHERE id = 1")
    with Supervisor(subscribers=[HistoryExporter(path, retention=None)]) as sup:
        run_jobs(sup, 1)
    assert History(path).recordings()[0].written == 2


def test_a_folder_is_refused(tmp_path):
    assert_refused(tmp_path, "is not a file")


def test_a_path_that_can_never_be_written_fails_the_start(tmp_path):
    text_file(tmp_path / "file")
    with pytest.raises(HistoryError, match="Could not open the history"):
        Supervisor(subscribers=[HistoryExporter(tmp_path / "file" / "h")]).start_in_thread()


def test_reading_creates_and_changes_nothing(tmp_path):
    format_1_file(tmp_path / "h")
    (tmp_path / "empty").touch()
    before = folder_state(tmp_path)
    assert History(tmp_path / "h").query()
    assert History(tmp_path / "empty").query() == []
    with pytest.raises(ConfigError, match="There is no file"):
        History(tmp_path / "missing").query()
    assert folder_state(tmp_path) == before


def test_a_damaged_file_is_an_error_that_names_it(tmp_path):
    path = format_1_file(tmp_path / "cut.db")
    path.write_bytes(path.read_bytes()[:5_000])
    with pytest.raises(HistoryError, match=r"cut\.db.*malformed"):
        History(path).query()
