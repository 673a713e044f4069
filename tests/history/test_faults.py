"""Locks, full disks and overflow: tasks go on, the file stays whole, and the counts add up."""

import errno
import json
import subprocess
import threading

import pytest

from support import eventually
from support.history import process, rows_in_whole_file, run_jobs, write_lock
from taskglass import Supervisor
from taskglass_history import History, HistoryExporter, RowCounts


def assert_balanced(exporter, due):
    """The file's rows and its count of lost ones add up, and the exporter says the same."""
    written = rows_in_whole_file(exporter.path)
    [recording] = History(exporter.path).recordings()
    assert (recording.state, recording.written, written + recording.lost) == (
        "stopped",
        written,
        due,
    )
    assert exporter.rows == RowCounts(due, written, recording.lost, 0)
    return recording.lost


def errors(sup):
    return sup.stats().subscribers["history"].errors


def fail():
    raise ValueError("kept")


def test_a_held_write_lock_is_reported_and_loses_nothing_that_fits(tmp_path, caplog):
    exporter = HistoryExporter(tmp_path / "h")
    with Supervisor(subscribers=[exporter]) as sup:
        with write_lock(exporter.path):
            run_jobs(sup, 500)
            eventually(lambda: "database is locked. 1000 rows wait" in caplog.text)
            assert errors(sup) >= 1
            assert exporter.rows == RowCounts(due=1_000, waiting=1_000)
            assert exporter.trouble() == "The history h cannot be written: database is locked"
            assert sup.health().status == "degraded"
            assert any(exporter.trouble() in reason for reason in sup.health().reasons)
        eventually(lambda: exporter.rows.written == 1_000)  # With no new event to prompt it.
        eventually(lambda: exporter.trouble() is None)
    assert assert_balanced(exporter, 1_000) == 0


def test_what_does_not_fit_is_counted_and_failures_have_a_reserve(tmp_path, caplog):
    exporter = HistoryExporter(tmp_path / "h", capacity=8_192)
    with Supervisor(subscribers=[exporter]) as sup:
        with write_lock(exporter.path):
            for wave in range(1, 4):
                run_jobs(sup, 2_000)
                eventually(lambda: exporter.rows.due == wave * 4_000)  # noqa: B023
            sup.add(fail).wait()
            eventually(lambda: exporter.rows.due == 12_002)
        eventually(lambda: not exporter.rows.waiting)
        eventually(lambda: "has lost" in exporter.trouble())
        run_jobs(sup, 10)
    lost = assert_balanced(exporter, 12_022)
    assert 12_000 - 8_192 < lost < 12_000 - 7_000
    assert len(History(exporter.path).query(name="fail")) == 2
    assert f"lacks {lost} of the 12022 rows" in caplog.text


class Stallable(HistoryExporter):
    """Stops before each batch while `flowing` is clear, as on a disk that hangs."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.flowing = threading.Event()
        self.flowing.set()

    def on_batch(self, events):
        self.flowing.wait()
        super().on_batch(events)


def test_queue_drops_are_counted_and_leave_nothing_running(tmp_path):
    exporter = Stallable(tmp_path / "h", capacity=50)
    release = threading.Event()
    history = History(exporter.path)
    with Supervisor(subscribers=[exporter], log_failures=False) as sup:
        slow = sup.add(release.wait)
        eventually(lambda: history.query(result="running"))
        exporter.flowing.clear()
        run_jobs(sup, 300)
        release.set()
        slow.wait()  # Its ending is dropped.
        exporter.flowing.set()
        eventually(lambda: exporter.rows.due == 602 and not history.query(result="running"))
    assert assert_balanced(exporter, 602) > 550


def test_a_lock_held_through_the_shutdown_is_counted_and_logged(tmp_path, caplog):
    exporter = HistoryExporter(tmp_path / "h")
    sup = Supervisor(subscribers=[exporter], drain_timeout=60)
    sup.start_in_thread()
    with write_lock(exporter.path):
        run_jobs(sup, 5)
        assert sup.shutdown_blocking().clean
    assert exporter.rows == RowCounts(due=10, lost=10)
    assert "lacks 10 of the 10 rows" in caplog.text
    assert rows_in_whole_file(exporter.path) == 0
    assert [each.state for each in History(exporter.path).recordings()] == ["died"]


@pytest.mark.parametrize("exists", [False, True])
def test_a_lock_held_at_the_start_does_not_stop_the_service(tmp_path, exists):
    exporter = HistoryExporter(tmp_path / "h")
    sup = Supervisor(subscribers=[exporter], log_failures=False)
    if exists:
        with sup:
            pass
    with write_lock(exporter.path):
        sup.start_in_thread()
        run_jobs(sup, 5)
    eventually(lambda: exporter.rows.written == 10)
    sup.shutdown_blocking()
    assert rows_in_whole_file(exporter.path) == 10


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("This user may not mount; the test with a file size limit stands in")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    with pytest.raises(OSError) as full, open(disk / "ballast", "wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(65_536))
    assert full.value.errno == errno.ENOSPC


@pytest.mark.service
@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_full_disk(small_disk, caplog, from_the_start):
    exporter = HistoryExporter(small_disk / "h", capacity=8_192)
    if from_the_start:
        fill(small_disk)
    with Supervisor(subscribers=[exporter]) as sup:
        if not from_the_start:
            run_jobs(sup, 100)
            eventually(lambda: exporter.rows.written == 200)
            fill(small_disk)
        run_jobs(sup, 6_000)
        eventually(lambda: "disk is full" in caplog.text and errors(sup) and exporter.rows.lost)
        (small_disk / "ballast").unlink()
        eventually(lambda: exporter.rows.due >= 12_000 and not exporter.rows.waiting)
        last = sup.add(int)
    assert assert_balanced(exporter, 12_002 if from_the_start else 12_202) > 0
    assert len(History(exporter.path).query(task_id=last.id)) == 2


@pytest.mark.service
def test_a_file_size_limit_that_never_lifts(tmp_path):
    code = """
        import json, logging, resource
        logging.disable()
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        exporter = HistoryExporter(path)
        with Supervisor(subscribers=[exporter]) as sup:
            sup.add(job)
            while not exporter.rows.written:
                time.sleep(0.01)
            values = [handle.wait().value for handle in [sup.add(job) for _ in range(4_999)]]
        print(json.dumps([values == [7] * 4_999, *exporter.rows]))
    """
    with process(code, tmp_path / "h") as child:
        unaffected, due, written, lost, waiting = json.loads(child.stdout.readline())
    assert unaffected
    assert (due, written + lost, waiting) == (10_000, 10_000, 0)
    assert 0 < rows_in_whole_file(tmp_path / "h") == written < due
