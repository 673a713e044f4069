"""Four workers of a real server share one singleton schedule, with the default settings."""

import os
import signal
import time

import pytest

from support.journal import FOLDER
from support.processes import python

pytestmark = pytest.mark.service

SERVERS = {
    "uvicorn": "-m uvicorn ticking:asgi --workers 4 --port 0 --timeout-worker-healthcheck 15",
    "gunicorn": "-m gunicorn ticking:wsgi --workers 4 --preload -b 127.0.0.1:0 -c python:ticking",
}


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize(("lock", "limit"), [("file", 2), ("postgres", 10)])
def test_no_tick_runs_twice_and_another_worker_takes_over_after_kill_9(
    server, lock, limit, journal, tmp_path, request
):
    env = {"JOURNAL": journal.path, "LOCK": tmp_path / "lock", "PYTHONPATH": FOLDER}
    if lock == "postgres":
        env |= {"DSN": request.getfixturevalue("postgres").dsn, "LOCK": server}
    with python(*SERVERS[server].split(), HOME=tmp_path, **env) as program:
        all_up = journal.await_entry("started", times=4).time
        first = journal.await_entry("tick", after=all_up, times=4).pid
        assert {entry.pid for entry in journal.entries("tick")} == {first}
        assert len({entry.pid for entry in journal.entries("alive")}) == 4
        assert len({entry.pid for entry in journal.entries("standby")} - {first}) == 3

        killed_at = time.time()
        os.kill(first, signal.SIGKILL)
        kinds = ("tick", "thread", "coroutine")
        back = [journal.await_entry(kind, not_pid=first) for kind in kinds]
        took = max(entry.time for entry in back) - killed_at
        print(f"All ran again {took:.2f} s after the kill.")
        assert took < limit
        journal.await_entry("tick", not_pid=first, times=3)
        program.stop()
    journal.assert_one_owner()
