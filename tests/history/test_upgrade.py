"""A file of format 1 becomes one of format 2, and loses nothing on the way."""

import signal

import pytest

from support import eventually
from support.history import format_1_file, four_at_once, process, rows_in_whole_file, run_jobs, sql
from taskglass import Supervisor
from taskglass_history import History, HistoryExporter, _writer

COLUMNS = """recording, task_id, name, mode, attempt, started_at, kind, result, time,
    error_type, error_message, traceback"""


def add_failures(count):
    return f"""WITH n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {count})
    INSERT OR REPLACE INTO records ({COLUMNS})
    SELECT 1, 'c-' || i, 'old', 'once', 1, i, 'attempt', 'failed', i, 'E', 'order ' || i,
    printf('%.9000c', 'x') || 'E: order ' || i || char(10) FROM n"""


@pytest.fixture
def path(tmp_path):
    sql(format_1_file(tmp_path / "h"), add_failures(1_000))
    return tmp_path / "h"


def old_rows(path):
    return History(path).query(until=1772400000, limit=None)


def is_upgraded(path):
    return sql(path, "PRAGMA user_version") == [(2,)] and not sql(
        path, "SELECT 1 FROM records WHERE traceback NOT NULL OR stack NOT NULL LIMIT 1"
    )


@pytest.mark.parametrize("at_start", [True, False], ids=["small", "too large for the start"])
def test_a_file_above_max_bytes_loses_no_row_if_sharing_tracebacks_makes_it_fit(
    path, monkeypatch, at_start
):
    if not at_start:
        monkeypatch.setattr(_writer, "_LARGEST_UPGRADED_AT_START", 0)
    before = old_rows(path)
    limit = 4 * 2**20
    assert path.stat().st_size > 2 * limit
    with Supervisor(subscribers=[HistoryExporter(path, retention=None, max_bytes=limit)]) as sup:
        run_jobs(sup, 100)
        eventually(lambda: is_upgraded(path) and path.stat().st_size <= limit)
    assert old_rows(path) == before
    assert rows_in_whole_file(path) == 1_207


KILLED_AT = """
    import signal, sqlite3
    connect, words = sqlite3.connect, input()

    def traced(*args, **options):
        db = connect(*args, **options)
        seen = []

        def see(statement):
            if seen:
                os.kill(os.getpid(), signal.SIGKILL)
            if words in statement:
                seen.append(statement)

        db.set_trace_callback(see)
        return db

    sqlite3.connect = traced
    with Supervisor(subscribers=[HistoryExporter(path, retention=None)]):
        time.sleep(60)
"""


@pytest.mark.service
def test_kill_9_at_any_stage_loses_nothing(path):
    before = old_rows(path)
    for after, version in [
        ("ADD COLUMN labels", 1),
        ("DROP INDEX", 1),
        ("INSERT INTO usage", 1),
        ("user_version = 2", 1),
        ("COMMIT", 2),
        ("UPDATE records SET traceback = NULL", 2),
    ]:
        with process(KILLED_AT, path) as child:
            print(after, file=child.stdin, flush=True)
            assert child.wait(60) == -signal.SIGKILL
        assert old_rows(path) == before
        assert sql(path, "PRAGMA user_version") == [(version,)]
        assert rows_in_whole_file(path) == 1_006
    with Supervisor(subscribers=[HistoryExporter(path, retention=None)]):
        eventually(lambda: is_upgraded(path))
    assert old_rows(path) == before


@pytest.mark.service
def test_several_processes_upgrade_it_at_once_while_another_reads(path):
    before = old_rows(path)
    code = """
        exporter = HistoryExporter(path, retention=None)
        with Supervisor(subscribers=[exporter], drain_timeout=60) as sup:
            sup.add(job).wait()
    """
    with four_at_once(code, path) as children:
        while any(child.poll() is None for child in children):
            assert old_rows(path) == before
        assert [child.returncode for child in children] == [0] * 4
    assert old_rows(path) == before
    assert rows_in_whole_file(path) == 1_007 + 8
