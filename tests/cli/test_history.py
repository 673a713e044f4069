"""`taskglass history`."""

import asyncio
import json
import time
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from support.history import folder_state, format_1_file, sql
from taskglass import Supervisor
from taskglass_cli import main
from taskglass_cli._history import parse_time
from taskglass_history import HistoryExporter


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def file(tmp_path):
    return format_1_file(tmp_path / "history.db")


def history(*arguments, **options):
    return CliRunner().invoke(main, ["history", *map(str, arguments)], **options)


def results(file, *filters):
    rows, _ = json.JSONDecoder().raw_decode(history(file, "--json", *filters).stdout)
    return [row["result"] for row in rows]


async def test_a_job_that_was_left_undone_reads_so(tmp_path):
    async with Supervisor(subscribers=HistoryExporter(tmp_path / "h.db"), grace=0) as sup:
        sup.add(asyncio.sleep, 1, delay=3_600)
    printed = CliRunner().invoke(main, ["history", str(tmp_path / "h.db")]).stdout
    assert "Left undone by a shutdown." in printed


def test_it_prints_rows_in_local_time_and_admits_gaps(file):
    before = folder_state(file.parent)
    lines = [" ".join(line.split()) for line in history(file).output.splitlines()]
    assert lines[1] == "2026-03-01 14:01:40 b2-1 consume_orders - 4 interrupted -"
    assert lines[2].endswith("sync_tenant tenant-42 outcome rejected <1 ms slot_busy")
    assert lines[7] == "2026-03-01 13:00:01 a1-1 send_email - 1 failed 500 ms TaskError: 421 später"
    assert lines[8].startswith("2 row(s) could not be written")
    assert lines[9].startswith("1 recording(s) ended without a last write")
    assert "could not" not in history(file, "--until", "2026-03-01 13:30").output
    assert "shop web-2 1 died 3 2" in " ".join(history(file, "--recordings").output.split())
    assert '\n    File "jobs.py", line 9\n' in history(file, "--stacks").output
    assert folder_state(file.parent) == before


def test_filters(file):
    assert results(file, "--id", "b2-2") == ["failed", "timed_out"]
    assert results(file, "--name", "send_email", "--kind", "attempt") == ["succeeded", "failed"]
    assert results(file, "--slot", "tenant-42", "-n", 1) == ["rejected"]
    assert results(file, "--result", "Timed-Out,rejected", "--result", "cancelled") == [
        "rejected",
        "timed_out",
    ]
    assert results(file, "--failures") == ["interrupted", "failed", "timed_out", "failed"]
    window = ["--since", "2026-03-01 13:00:02", "--until", "2026-03-01T12:30Z"]
    assert results(file, *window) == ["completed", "succeeded"]
    assert len(results(file, "-n", 0)) == 7
    assert "the newest 2" in history(file, "-n", 2).output
    assert "No row matches." in history(file, "--name", "nobody").output


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("now", "03-29 10:00"),
        ("30m", "03-29 09:30"),
        ("2h", "03-29 08:00"),
        ("-2H", "03-29 08:00"),
        ("1h30m", "03-29 08:30"),
        ("1.5 hours ago", "03-29 08:30"),
        ("1d", "03-28 10:00"),
        ("1w", "03-22 10:00"),
        ("today", "03-28 23:00"),
        ("yesterday", "03-27 23:00"),
        ("yesterday 9:15", "03-28 08:15"),
        ("9:15", "03-29 07:15"),
        ("23:00", "03-28 22:00"),
        ("09:15 UTC", "03-29 09:15"),
        ("2026-03-01", "02-28 23:00"),
        ("2026-07-01 14:30", "07-01 12:30"),
        ("2026-03-01T14:30Z", "03-01 14:30"),
        ("2026-03-01T14:30:00-05:00", "03-01 19:30"),
        ("1772366400", "03-01 12:00"),
    ],
)
def test_ordinary_spellings_of_time_on_the_day_that_the_clocks_change(text, utc):
    moment = parse_time(text, now=datetime(2026, 3, 29, 12))
    assert f"{moment.astimezone(UTC):%m-%d %H:%M}" == utc


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--since", "soon"], "Try 30m"),
        (["--since", "2"], "Try 30m"),
        (["--since", "2 months"], "Try 30m"),
        (["--until", "9" * 20 + "d"], "Try 30m"),
        (["--since", "1h", "--until", "2h"], "earlier than"),
        (["--result", "ok"], "succeeded"),
    ],
)
def test_a_bad_filter_shows_what_would_do(file, arguments, expected):
    result = history(file, *arguments)
    assert (result.exit_code, expected in result.output) == (2, True)


def test_a_wrong_file_gets_one_line_and_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("Not a database.")
    before = folder_state(tmp_path)
    result = history(tmp_path / "notes")
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert "not a Taskglass history" in result.output
    assert "does not exist" in history(tmp_path / "missing").output
    assert folder_state(tmp_path) == before


def test_text_stays_text(file):
    text = "char(27) || '[2J' || char(10) || 'FAKE' || char(155)"
    sql(file, f"UPDATE records SET name = {text}, error_message = {text}, traceback = {text}")
    output = history(file, "--stacks", color=True).output
    assert "\\x1b[2J\\nFAKE\\x9b" in output
    assert not [each for each in ("\x1b[2J", "\nFAKE", "\x9b") if each in output]
