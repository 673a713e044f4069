"""Processes that share a file, fork, and die."""

import subprocess
from collections import Counter

import pytest

from support import eventually
from support.history import four_at_once, process, rows_in_whole_file, run_jobs, sql
from taskglass import Supervisor
from taskglass_history import History, HistoryExporter

pytestmark = pytest.mark.service

WORKER = """
    with Supervisor(subscribers=[HistoryExporter(path)]) as sup:
        sup.add(TaskSpec.worker(hang))
        sys.stdin.read()
"""


def results(path, **filters):
    rows = History(path).query(limit=None, **filters) if path.exists() else []
    return Counter(row.result for row in rows)


def test_kill_9_in_mid_write_leaves_a_whole_file_with_true_books(tmp_path):
    path = tmp_path / "h"
    code = """
        exporter = HistoryExporter(path)
        with Supervisor(subscribers=[exporter]) as sup:
            sup.add(TaskSpec.worker(hang))
            while True:
                for handle in [sup.add(job) for _ in range(100)]:
                    handle.wait()
                print(exporter.rows.written)
    """
    for target in (1, 3_000, 10_000):
        with process(code, path) as child:
            confirmed = next(count for count in map(int, child.stdout) if count >= target)
        recording = History(path).recordings()[0]
        assert (recording.pid, recording.state) == (child.pid, "died")
        assert recording.written >= confirmed
        mine = [row for row in History(path).query(limit=None) if row.pid == child.pid]
        assert sum(row.result != "interrupted" for row in mine) == recording.written
        assert [row.result for row in mine if row.name == "hang"] == ["interrupted"]
        done = {int(row.task_id.rpartition("-")[2]) for row in mine if row.kind == "outcome"}
        assert recording.lost or done == set(range(2, len(done) + 2))  # No holes before the end.
    before = results(path)

    with Supervisor(subscribers=[HistoryExporter(path)]) as sup:
        run_jobs(sup, 1)
    assert results(path) == before + Counter(["succeeded", "completed"])
    assert rows_in_whole_file(path) == before.total() + 2
    assert sql(path, "SELECT * FROM open_attempts") == []
    assert list(tmp_path.iterdir()) == [path]


def test_only_the_dead_process_reads_as_interrupted(tmp_path):
    path = tmp_path / "h"
    link = tmp_path / "link"
    link.symlink_to(path)
    with process(WORKER, path) as doomed, process(WORKER, link) as survivor:
        eventually(lambda: results(path) == {"running": 2})
        doomed.kill()
        doomed.wait()
        expected = {doomed.pid: "interrupted", survivor.pid: "running"}
        assert {row.pid: row.result for row in History(path).query()} == expected
        with Supervisor(subscribers=[HistoryExporter(path)]):
            pass  # It marks the dead process's recording.
        assert {row.pid: row.result for row in History(link).query()} == expected


def test_containers_with_the_same_pid_are_told_apart(tmp_path):
    container = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child"]
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("This user may not make a pid namespace")
    path = tmp_path / "h"
    with process(WORKER, path, container) as doomed, process(WORKER, path, container):
        eventually(lambda: results(path) == {"running": 2})
        assert [row.pid for row in History(path).query()] == [1, 1]
        doomed.kill()
        eventually(lambda: results(path) == {"running": 1, "interrupted": 1})


def test_several_processes_create_and_fill_one_file(tmp_path):
    path = tmp_path / "h"
    code = """
        with Supervisor(subscribers=[HistoryExporter(path)], drain_timeout=60) as sup:
            for _ in range(20):
                for handle in [sup.add(job) for _ in range(100)]:
                    handle.wait()
    """
    with four_at_once(code, path) as children:
        while any(child.poll() is None for child in children):
            assert not results(path, result="interrupted")
        assert [child.returncode for child in children] == [0] * 4
    assert rows_in_whole_file(path) == 16_000
    totals = {(each.state, each.written, each.lost) for each in History(path).recordings()}
    assert totals == {("stopped", 4_000, 0)}


def test_a_forked_child_neither_keeps_its_parent_alive_nor_loses_its_own_rows(tmp_path):
    path = tmp_path / "h"
    code = """
        import warnings
        warnings.simplefilter("ignore")  # About forking with threads.
        sup = Supervisor(subscribers=[HistoryExporter(path)])
        sup.start_in_thread()
        sup.add(TaskSpec.worker(hang))
        while not History(path).query():
            time.sleep(0.01)
        if os.fork():
            time.sleep(600)
        with sup:
            for _ in sys.stdin:
                sup.add(job)
    """
    with process(code, path) as parent:
        print(file=parent.stdin, flush=True)
        eventually(lambda: results(path) == {"running": 1, "succeeded": 1, "completed": 1})
        parent.kill()
        parent.wait()
        assert results(path)["interrupted"] == 1
        # If the child held no locks of its own, this would delete the log that it writes to.
        assert rows_in_whole_file(path) >= 2
        print(file=parent.stdin, flush=True)
        eventually(lambda: results(path)["completed"] == 2)
    eventually(lambda: [each.state for each in History(path).recordings()] == ["stopped", "died"])
    assert rows_in_whole_file(path) >= 4
    assert results(path) == {"interrupted": 1, "succeeded": 2, "completed": 2}


def test_a_shared_file_that_is_deleted_starts_afresh(tmp_path):
    path = tmp_path / "h"
    code = """
        with Supervisor(subscribers=[HistoryExporter(path)]) as sup:
            sup.add(TaskSpec.worker(hang))
            for _ in sys.stdin:
                sup.add(job)
    """
    with process(code, path) as other:
        eventually(lambda: results(path) == {"running": 1})
        path.unlink()  # The other process still has it open, and its side files too.
        with Supervisor(subscribers=[HistoryExporter(path)]) as sup:
            run_jobs(sup, 1)
            print(file=other.stdin, flush=True)
            eventually(lambda: results(path) == {"running": 1, "succeeded": 2, "completed": 2})
            assert sup.stats().subscribers["history"].errors == 0
    assert rows_in_whole_file(path) == 4
