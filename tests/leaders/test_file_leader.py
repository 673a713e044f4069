import asyncio
import subprocess
import sys
import time
from contextlib import closing

import pytest

from taskglass import ConfigError, FileLeader, Supervisor, TaskSpec
from taskglass.testing import Recorder


def candidate(leader, spec):
    recorder = Recorder()
    return Supervisor(specs=spec, subscribers=recorder, leader=leader, log_failures=False), recorder


async def test_a_singleton_runs_in_virtual_time(tmp_path):
    runs = []
    spec = TaskSpec.cron(lambda: runs.append(1), "@hourly", singleton=True)
    async with Supervisor(specs=spec, leader=FileLeader(tmp_path / "new" / "folder" / "lock")):
        await asyncio.sleep(24.5 * 3600)
    assert len(runs) == 24


@pytest.mark.real_time
async def test_supervisors_that_share_one_leader_object_take_turns(tmp_path):
    leader = FileLeader(str(tmp_path / "lock"))
    spec = TaskSpec.worker(asyncio.Event().wait, singleton=True)
    (one, heard_one) = candidate(leader, spec)
    (two, heard_two) = candidate(leader, spec)
    async with one:
        await heard_one.wait_for("attempt_started")
        async with two:
            await heard_two.wait_for("leadership_changed", detail="standby")
            await one.shutdown()
            await heard_two.wait_for("attempt_started")
            assert (one.stats().leader, two.stats().leader) == (False, True)


@pytest.mark.real_time
@pytest.mark.parametrize("fate", ["deleted", "replaced"])
async def test_a_lock_file_that_goes_away_gives_no_two_owners(tmp_path, fate):
    path = tmp_path / "lock"
    running = 0
    most = 0
    started = asyncio.Semaphore(0)

    async def work():
        nonlocal running, most
        running += 1
        most = max(most, running)
        started.release()
        try:
            await asyncio.Event().wait()
        finally:
            running -= 1

    spec = TaskSpec.worker(work, singleton=True)
    one, heard = candidate(FileLeader(path), spec)
    async with one:
        await started.acquire()
        if fate == "deleted":
            path.unlink()
        else:
            (tmp_path / "other").touch()
            (tmp_path / "other").replace(path)
        async with candidate(FileLeader(path), spec)[0]:
            lost = await heard.wait_for("leadership_changed", detail="standby")
            await started.acquire()
    assert "deleted or replaced" in lost.error.message
    assert most == 1


def test_whoever_locks_a_new_file_gives_the_old_ones_holder_time_to_notice(tmp_path):
    leader = FileLeader(tmp_path / "lock")
    with closing(leader.campaign()) as old, closing(leader.campaign()) as new:
        assert (next(old), next(new)) == (True, False)
        deleted_at = time.monotonic()
        (tmp_path / "lock").unlink()
        assert next(new)
        assert time.monotonic() - deleted_at > 2 * leader.poll_interval
        with pytest.raises(FileNotFoundError, match="deleted or replaced"):
            next(old)


@pytest.mark.real_time
async def test_with_no_records_a_replacement_does_not_repeat_the_start_up_run(tmp_path):
    leader = FileLeader(tmp_path / "lock")
    runs = []
    leader._new_store = lambda durable: None
    leader.poll_interval = 0.5
    spec = TaskSpec.periodic(lambda: runs.append(1), every=1e9, singleton=True)
    (old, heard_old), (standby, heard_standby), (new, heard_new) = (
        candidate(leader, spec) for _ in range(3)
    )
    async with old:
        await heard_old.wait_for("attempt_succeeded")
        async with standby:
            await heard_standby.wait_for("leadership_changed")
            await old.shutdown()
            async with new:
                assert (await heard_new.wait_for("leadership_changed")).detail == "standby"
                assert standby.stats().leader
    assert runs == [1]


@pytest.mark.real_time
async def test_a_path_that_cannot_be_made_is_reported_and_tried_again(tmp_path):
    (tmp_path / "folder").touch()
    spec = TaskSpec.worker(asyncio.Event().wait, singleton=True)
    sup, heard = candidate(FileLeader(tmp_path / "folder" / "lock"), spec)
    async with sup:
        assert "folder" in (await heard.wait_for("leadership_changed")).error.message
        assert sup.health().status == "degraded"
        (tmp_path / "folder").unlink()
        await heard.wait_for("attempt_started")
        assert sup.health().status == "ok"


def test_a_relative_path_does_not_follow_a_later_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    leader = FileLeader("lock")
    monkeypatch.chdir("/")
    assert repr(leader) == f"FileLeader('{tmp_path}/lock')"


@pytest.mark.parametrize("path", [None, 3, b"lock", "", ".", "a\0b"])
def test_what_is_no_path_of_a_file_is_refused(path):
    with pytest.raises(ConfigError, match="path must be the path of a file"):
        FileLeader(path)


def test_importing_taskglass_imports_no_lock_library():
    code = "import sys, taskglass; assert not {'filelock', 'psycopg'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
