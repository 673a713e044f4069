"""A damaged file of ours is set aside, and the service and its history go on."""

import asyncio
import os

import pytest

from support import eventually
from support.history import folder_state, four_at_once, rows_in_whole_file, run_jobs, sql
from taskglass import ConfigError, Supervisor, TaskSpec
from taskglass_history import History, HistoryExporter, RowCounts, _recorder

TOLD = "The history h was damaged. It is now h-damaged, and a new one began."
PAGE = 4_096


async def hang():
    await asyncio.Event().wait()


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "h"
    with Supervisor(subscribers=[HistoryExporter(path)]) as sup:
        run_jobs(sup, 2_000)
    return path.read_bytes()


@pytest.fixture
def path(tmp_path, content):
    (tmp_path / "h").write_bytes(content)
    return tmp_path / "h"


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def replace_all(path, old, new):
    """Some builds of SQLite leave a dead copy of the schema in the file."""
    path.write_bytes(path.read_bytes().replace(old, new))


def spoil_a_page_that_writes_never_visit(path):
    content = path.read_bytes()
    leaves = [at for at in range(0, len(content), PAGE) if content[at] == 13]
    rows = [at for at in leaves if b"attemptsucceeded" in content[at : at + PAGE]]
    overwrite(path, rows[len(rows) // 2], bytes(PAGE))


DAMAGE = {
    "cut in half": lambda path: os.truncate(path, path.stat().st_size // 2),
    "cut in its first page": lambda path: os.truncate(path, 1_000),
    "cut in its header": lambda path: os.truncate(path, 80),
    "overwritten": lambda path: overwrite(path, PAGE, b"\xa5" * (path.stat().st_size - PAGE)),
    "a bad page size": lambda path: overwrite(path, 16, b"\x00\x03"),
    "a bad first word": lambda path: overwrite(path, 0, b"garbage"),
    "a bad schema": lambda path: replace_all(path, b"TABLE records", b"\xff\xfeBLE records"),
    "a column's name": lambda path: replace_all(path, b"seen_at", b"xeen_at"),
    "one old page": spoil_a_page_that_writes_never_visit,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_file_that_is_damaged_at_the_start(path, damage, caplog):
    DAMAGE[damage](path)
    damaged = path.read_bytes()
    exporter = HistoryExporter(path)
    with Supervisor(subscribers=[exporter]) as sup:
        eventually(lambda: exporter.trouble() == TOLD)
        assert sup.health().status == "degraded"
        assert any(TOLD in reason for reason in sup.health().reasons)
        run_jobs(sup, 5)
    assert exporter.rows == RowCounts(due=10, written=10)
    assert rows_in_whole_file(path) == 10
    assert path.with_name("h-damaged").read_bytes() == damaged
    assert caplog.text.count("was damaged") == 1


def test_a_spoiled_character_costs_no_row(path):
    overwrite(path, path.read_bytes().index(b"attemptsucceeded"), b"\xff")
    assert len(History(path).query(limit=None)) == 4_000


@pytest.mark.parametrize("size", [0, 10, 1_000, 100_000])
def test_a_file_that_is_cut_short_while_in_use(path, size):
    exporter = HistoryExporter(path)
    history = History(path)
    with Supervisor(subscribers=[exporter]) as sup:
        sup.add(TaskSpec.worker(hang))
        run_jobs(sup, 1)
        eventually(lambda: exporter.rows.written == 2)
        os.truncate(path, size)
        run_jobs(sup, 5)
        eventually(lambda: exporter.trouble() == TOLD and exporter.rows.written == 12)
        assert [row.result for row in history.query(name="hang")] == ["running"]
    assert rows_in_whole_file(path) == 12


def test_damage_is_forgotten_in_time_and_only_the_last_file_is_kept(path, content, monkeypatch):
    for size in 5_000, 6_000:
        path.write_bytes(content[:size])
        exporter = HistoryExporter(path)
        with Supervisor(subscribers=[exporter]):
            assert exporter.trouble() == TOLD
    sizes = {
        each.name: each.stat().st_size for each in path.parent.glob("h-*") if "d-" not in each.name
    }
    assert sizes == {"h-damaged": 6_000, "h-repair": 0}
    monkeypatch.setattr(_recorder, "DAMAGE_REMEMBERED", 0)
    assert exporter.trouble() is None


@pytest.mark.parametrize("change", ["application_id = 7", "user_version = 3"])
@pytest.mark.parametrize("damage", ["cut in half", "a bad page size"])
def test_a_damaged_file_that_is_not_ours_or_is_newer_stays(path, change, damage):
    sql(path, f"PRAGMA {change}")
    DAMAGE[damage](path)
    before = folder_state(path.parent)
    with pytest.raises(ConfigError, match="left as it is"):
        Supervisor(subscribers=[HistoryExporter(path)]).start_in_thread()
    assert folder_state(path.parent) == before


@pytest.mark.service
@pytest.mark.parametrize("damage", ["cut in half", "one old page"])
def test_several_processes_set_it_aside_once(path, damage):
    DAMAGE[damage](path)
    damaged = path.read_bytes()
    code = """
        import logging
        logging.disable()
        with Supervisor(subscribers=[HistoryExporter(path)], drain_timeout=60) as sup:
            input()
            sup.add(job).wait()
    """
    with four_at_once(code, path) as children:
        eventually(path.with_name("h-damaged").exists)
        for child in children:
            print(file=child.stdin, flush=True)
        assert [child.wait(60) for child in children] == [0] * 4
    assert path.with_name("h-damaged").read_bytes() == damaged
    assert rows_in_whole_file(path) == 8
