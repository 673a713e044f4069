"""Real processes keep their records on a real disk that fills up."""

import subprocess
import time
from contextlib import suppress

import pytest

from support.journal import FOLDER
from support.processes import python


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("This user may not mount; the tests with failing writes stand in")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with suppress(OSError), open(disk / "filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def test_no_tick_runs_twice_though_the_disk_fills_during_a_run(disk, journal):
    env = {"JOURNAL": journal.path, "LOCK": disk / "lock", "TASKS": "tick"}
    hold = journal.path.with_suffix(".hold")
    hold.touch()
    with python(FOLDER / "counting.py", **env) as first:
        journal.await_entry("tick")
        fill(disk)
        hold.unlink()
        journal.await_entry("succeeded")
        first.stop()
    fill(disk)
    before = journal.entries("tick")
    for room_comes in (False, True):
        with python(FOLDER / "counting.py", **env) as process:
            assert "No space left" in journal.await_entry("trouble", pid=process.pid).detail
            time.sleep(1.1)  # A tick passes.
            assert journal.entries("tick") == before
            if room_comes:
                (disk / "filler").unlink()
                journal.await_entry("tick", pid=process.pid)
            process.stop()
    ticks = [entry.detail for entry in journal.entries("tick")]
    assert len(ticks) == len(set(ticks))
