"""A child behaves as one of ProcessPoolExecutor does, from its start to its exit."""

import multiprocessing
import os
import sys

import pytest

from processes import bodies
from processes.bodies import once
from processes.scripts import PATH, output_of, write
from support import eventually
from support.family import is_running
from taskglass import Supervisor

pytestmark = pytest.mark.real_time


def value_of(sup, fn, *args):
    return sup.add(once(fn), *args).wait(30).unwrap()


def test_a_managers_proxy_works():
    with multiprocessing.get_context("spawn").Manager() as manager, Supervisor() as sup:
        shared = manager.list()
        value_of(sup, bodies.append_to, shared)
        assert list(shared) == ["from the child"]


def test_shared_memory_outlives_a_child_that_read_it(tmp_path):
    write(
        tmp_path,
        main="""
        from multiprocessing.shared_memory import SharedMemory
        from processes.bodies import once, read_shared_memory
        from taskglass import Supervisor

        memory = SharedMemory(create=True, size=5)
        memory.buf[:5] = b"hello"
        with Supervisor(max_attempts_per_process=1, max_processes=1) as sup:
            for _ in range(2):
                print(sup.add(once(read_shared_memory), memory.name).wait(30).value)
        memory.close()
        memory.unlink()
        """,
    )
    assert output_of(tmp_path, "main.py", PYTHONPATH=PATH) == "b'hello'\nb'hello'\n"


def test_a_killed_childs_semaphores_are_removed_at_once_and_without_a_warning(tmp_path):
    write(
        tmp_path,
        main="""
        import os
        from processes.bodies import die_with_a_semaphore, once
        from taskglass import Supervisor

        with Supervisor(log_failures=False) as sup:
            handle = sup.add(once(die_with_a_semaphore))
            handle.wait(30)
            fields = handle.info().progress.fields
            print(fields["existed"], os.path.exists(fields["file"]))
        """,
    )
    assert output_of(tmp_path, "main.py", PYTHONPATH=PATH) == "True False\n"


def test_a_program_can_exit_while_a_daemon_threads_supervisor_has_a_child(tmp_path):
    write(
        tmp_path,
        main="""
        import asyncio, threading, time
        from processes.bodies import once, wait_for_stop
        from taskglass import Supervisor

        sup = Supervisor()
        run = sup.run([once(wait_for_stop)])
        threading.Thread(target=asyncio.run, args=(run,), daemon=True).start()
        while not any(task.info().progress for task in sup.tasks()):
            time.sleep(0.01)
        print("leaving")
        """,
    )
    assert output_of(tmp_path, "main.py", PYTHONPATH=PATH).startswith("leaving\n")


def test_each_attempt_starts_in_the_parents_folder(tmp_path, monkeypatch):
    with Supervisor(max_processes=1) as sup:
        value_of(sup, os.chdir, "/")
        assert value_of(sup, os.getcwd) == os.getcwd()
        (folder := tmp_path / "doomed").mkdir()
        monkeypatch.chdir(folder)
        assert value_of(sup, os.getcwd) == str(folder)
        folder.rmdir()
        assert value_of(sup, abs, -1) == 1


def test_an_exit_handler_has_time_at_a_shutdown_and_is_heard(caplog):
    with Supervisor() as sup:
        child = value_of(sup, bodies.exit_slowly, 1)
    assert caplog.messages == ["flushed"]
    assert not is_running(child)


@pytest.mark.parametrize("limits", [{"grace": 0.6}, {"grace": 600, "drain_timeout": 2}])
def test_an_exit_handler_that_hangs_is_killed_with_a_warning(limits, caplog):
    with Supervisor(**limits) as sup:
        child = value_of(sup, bodies.exit_slowly, 600)
    eventually(lambda: not is_running(child))
    [warning] = caplog.messages
    assert "An exit handler, or a thread that is no daemon, was still running" in warning


def test_a_child_is_retired_after_so_many_attempts():
    with Supervisor(max_processes=1, max_attempts_per_process=2, log_failures=False) as sup:
        first = value_of(sup, bodies.pid)
        sup.add(once(sys.exit), 1).wait(30)  # A failure counts too.
        eventually(lambda: not is_running(first))
        second, third, fourth = [value_of(sup, bodies.pid) for _ in range(3)]
    assert first != second == third != fourth


def test_a_retiring_childs_exit_does_not_hold_up_its_last_result(tmp_path):
    with Supervisor(max_processes=1, max_attempts_per_process=1, grace=600) as sup:
        child = value_of(sup, bodies.exit_once_there_is, tmp_path / "go")
        assert is_running(child)
        (tmp_path / "go").touch()
        assert value_of(sup, bodies.pid) != child
        assert not is_running(child)
