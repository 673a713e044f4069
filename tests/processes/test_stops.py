"""Timeouts, cancels and crashes, and what is left after them."""

import asyncio
import inspect
import os
import signal
import sys
import time

import pytest

from processes import bodies, kills
from processes.bodies import once
from support import eventually_async
from support.family import is_running
from taskglass import Backoff, FileLeader, Limit, ProcessDied, Supervisor, TaskSpec
from taskglass._processes.parent import call, starts
from taskglass._util.gil import has_gil
from taskglass.testing import Recorder

real_time = pytest.mark.real_time
AT_ONCE = Backoff.constant(0)


def supervisor(events=None, **options):
    return Supervisor(subscribers=[events] if events else [], log_failures=False, **options)


async def started(handle):
    await eventually_async(lambda: handle.info().progress)
    return handle


def family_of(handle):
    return [int(pid) for pid in handle.info().progress.fields["pids"].split()]


@real_time
async def test_code_that_hangs_is_killed_with_its_line_and_retried(tmp_path):
    lines = {
        bodies.runaway_pattern: 're.match(r"(a+)+$"',
        bodies.sleep_in_c: "ctypes.PyDLL(None).sleep(600)",
        bodies.deadlock: "lock.acquire(",
    }
    options = {"run_in": "process", "timeout": 0.5, "backoff": AT_ONCE}
    async with supervisor(events := Recorder(), max_processes=4, grace=0.1) as sup:
        sibling = sup.add(once(bodies.steady), tmp_path / "end")
        for handle in [sup.add(TaskSpec.restartable(fn, **options)) for fn in lines]:
            assert ((await handle).kind, (await handle).attempts) == ("completed", 2)
        (tmp_path / "end").touch()
        assert (await sibling).kind == "completed"
        assert sup.health().status == "ok"
    timeouts = {event.task: event for event in events.find("attempt_timed_out")}
    for fn, line in lines.items():
        stack = timeouts[fn.__name__].stack
        assert line in stack
        assert stack.startswith(f'  File "{bodies.__file__}"')
        assert timeouts[fn.__name__].duration >= 1.5


def has_stack(fn):
    """With no GIL, a child's suspended coroutine cannot be read."""
    return has_gil() or not inspect.iscoroutinefunction(fn)


@real_time
async def test_a_stop_sets_the_flag_and_the_child_lives_on(tmp_path):
    async with supervisor(events := Recorder(), max_processes=1) as sup:
        child = (await sup.add(once(bodies.pid))).value
        for fn, args in [
            (bodies.spin, ()),
            (bodies.wait_for_stop, ()),
            (bodies.hang_on_a_loop, ()),
            (bodies.protected, (tmp_path / "protected",)),
            (bodies.await_a_thread, (tmp_path / "awaited",)),
        ]:
            handle = await started(sup.add(once(fn), *args))
            if has_stack(fn):
                assert f"in {fn.__name__}\n" in handle.stack()
            handle.cancel()
            assert ((await handle).kind, (await handle).error) == ("canceled", None)
            assert all(path.exists() for path in args)
        assert (await sup.add(once(bodies.cancel_itself))).kind == "canceled"
        for fn in bodies.spin, bodies.hang_on_a_loop:
            assert type((await sup.add(once(fn, timeout=0.2))).error).__name__ == "AttemptTimeout"
        assert (await sup.add(once(bodies.pid))).value == child
    for event in events.find("attempt_canceled")[:5] + events.find("attempt_timed_out"):
        if has_stack(getattr(bodies, event.task)):
            assert f"in {event.task}\n" in event.stack


@real_time
async def test_a_stack_does_not_cut_a_native_sleep_short_and_a_late_success_counts():
    async with supervisor() as sup:
        handle = await started(sup.add(once(bodies.sleep_holding_the_lock, timeout=0.7), 1))
        assert "ctypes.PyDLL(None).sleep(seconds)" in handle.stack()
        assert ((await handle).kind, (await handle).value) == ("completed", 0)  # Seconds left.


@real_time
async def test_heartbeats_keep_an_attempt_alive_and_silence_ends_it(tmp_path):
    async with supervisor(max_processes=2) as sup:
        beating = sup.add(once(bodies.steady, heartbeat_timeout=0.5), tmp_path / "end")
        await eventually_async(lambda: beating.state == "running")
        silent = await sup.add(once(bodies.wait_for_stop, heartbeat_timeout=0.8))
        assert "no heartbeat" in str(silent.error)
        (tmp_path / "end").touch()
        assert (await beating).kind == "completed"


@real_time
async def test_a_crash_fails_that_attempt_alone(tmp_path):
    async with supervisor(max_processes=2) as sup:
        sibling = sup.add(once(bodies.steady), tmp_path / "end")
        for fn, args, code, says in [
            (bodies.segfault, (), -11, "killed by SIGSEGV"),
            (os._exit, (3,), 3, "exited with code 3"),
            (bodies.kill_itself, (), -9, "killed by SIGKILL"),
            (bodies.kill_its_keeper, (), -9, "killed by SIGKILL"),
        ]:
            result = await (handle := sup.add(once(fn), *args))
            assert (result.kind, type(result.error)) == ("failed", ProcessDied)
            assert (result.exit_code, says in str(result.error)) == (code, True)
            assert ("ctypes.string_at(0)" in handle.info().last_error.traceback) == (code == -11)
        for number in signal.SIGTERM, signal.SIGINT:  # As systemd sends to a whole service.
            assert (await sup.add(once(bodies.kill_itself), number)).value == "survived"
        (tmp_path / "end").touch()
        assert (await sibling).kind == "completed"


@real_time
async def test_no_descendant_outlives_a_crash_a_cancel_or_a_shutdown():
    async with supervisor(events := Recorder(), grace=0.2, max_processes=5) as sup:
        crashed, canceled, running, idle = [
            sup.add(once(bodies.start_family), then) for then in ("crash", "hang", "hang", "return")
        ]
        (await started(canceled)).cancel()
        for handle, kind in (crashed, "failed"), (canceled, "force_aborted"):
            assert (await handle).kind == kind
            assert not any(map(is_running, family_of(handle)))
        await idle
        assert all(map(is_running, family_of(await started(running)) + family_of(idle)))
        report = await sup.shutdown()
    assert not any(map(is_running, family_of(running) + family_of(idle)))
    assert "sleep(600)" in report.aborted[-1].stack
    assert len(events.find("attempt_aborted")) == 2
    assert sup.tasks() == []


@real_time
async def test_if_the_keeper_is_killed_so_is_the_childs_process_group():
    async with supervisor() as sup:
        handle = sup.add(once(bodies.start_family), "keeper")
        assert type((await handle).error) is ProcessDied
    *in_group, own_session, daemon = family_of(handle)
    os.kill(own_session, signal.SIGKILL)
    os.kill(daemon, signal.SIGKILL)
    await eventually_async(lambda: not any(map(is_running, in_group)))


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A module that does this as it is imported, but only in a child."""

    def make(line):
        (tmp_path / "fragile.py").write_text(
            "import os, time\n"
            "if 'TASKGLASS_CHILD' in os.environ:\n"
            f"    open({str(tmp_path)!r} + f'/{{os.getpid()}}.pid', 'w').close()\n"
            f"    {line}\n"
            "def work(): return 1\n"
        )
        monkeypatch.syspath_prepend(tmp_path)
        return __import__("fragile")

    yield make
    del sys.modules["fragile"]


@real_time
async def test_an_import_that_raises_fails_each_attempt_and_keeps_the_child(module, tmp_path):
    spec = once(module("import absent").work)
    async with supervisor(max_processes=1) as sup:
        for handle in [sup.add(spec) for _ in range(10)]:
            assert ((await handle).kind, type((await handle).error)) == ("failed", ImportError)
            assert "could not import work (ModuleNotFoundError" in str((await handle).error)
    assert len(list(tmp_path.glob("*.pid"))) == 1


@real_time
@pytest.mark.parametrize("scarce", ["permit", "limit"])
async def test_a_cancel_during_the_import_passes_the_turn_on_at_once(module, tmp_path, scarce):
    slow = module(f"while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.01)")
    limits = [Limit("api", concurrent=1)] if scarce == "limit" else []
    async with supervisor(max_concurrent=1 if scarce == "permit" else None) as sup:
        importing = sup.add(once(slow.work, limits=limits))
        behind = sup.add(TaskSpec.once(asyncio.sleep, limits=limits), 0)
        await eventually_async(lambda: list(tmp_path.glob("*.pid")))
        importing.cancel()
        for _ in range(20):
            await asyncio.sleep(0)
        state = behind.info().state
        (tmp_path / "go").touch()
    assert state == "finished"


@real_time
async def test_an_import_that_kills_starts_no_stream_of_children(module, tmp_path, monkeypatch):
    spec = once(module("os.path.exists(__file__ + '.mended') or os._exit(7)").work)
    async with supervisor(max_processes=1) as sup:
        handles = [sup.add(spec) for _ in range(10)]
        await handles[2]
        assert "No process can start for task work" in str(sup.health())
        (tmp_path / "fragile.py.mended").touch()  # Those that waited out the pause are not lost.
        assert ((await handles[-1]).value, sup.health().status) == (1, "ok")
        (tmp_path / "fragile.py.mended").unlink()
        await sup.add(once(bodies.kill_itself))
        monkeypatch.setattr(starts, "HOPELESS_AFTER", 0)
        before = len(list(tmp_path.glob("*.pid")))
        for handle in [sup.add(spec) for _ in range(15)]:
            assert "exited with code 7 before it had imported work" in str((await handle).error)
        assert 3 <= len(list(tmp_path.glob("*.pid"))) - before <= 4
        assert (await sup.add(once(bodies.echo), 1)).value == 1


@real_time
async def test_an_import_does_not_use_the_timeout_but_has_a_limit(module, monkeypatch):
    slow = module("time.sleep(float(os.environ['PAUSE']))")
    monkeypatch.setenv("PAUSE", "0.6")
    async with supervisor(events := Recorder(), max_processes=1) as sup:
        assert (await sup.add(once(slow.work, timeout=0.5))).value == 1
    assert events.find("attempt_succeeded")[0].detail is None
    monkeypatch.setenv("PAUSE", "600")
    async with supervisor(max_processes=1) as sup:
        await sup.add(once(bodies.pid))
        monkeypatch.setattr(call, "START_TIMEOUT", 0.5)
        await (handle := sup.add(once(slow.work)))
    assert "had not imported work after 0.5 s" in str(handle.outcome.error)
    assert "time.sleep(" in handle.info().last_error.traceback


@real_time
async def test_random_kills_lose_no_job_and_leak_nothing(tmp_path):
    await kills.run(250, tmp_path)


async def test_virtual_time_waits_for_a_child_and_skips_its_waits(tmp_path):
    began = time.monotonic()
    loop = asyncio.get_running_loop()
    async with supervisor(events := Recorder(), leader=FileLeader(tmp_path / "lock")) as sup:
        assert (await sup.add(once(bodies.wait_for_stop, timeout=7_200), 3_600)).value is False
        assert 3_600 <= loop.time() < 3_660
        sup.add(TaskSpec.periodic(bodies.facts, every=3_600, run_in="process", singleton=True))
        await asyncio.sleep(10.5 * 3_600)
    assert len(events.find("attempt_succeeded")) == 1 + 11
    assert time.monotonic() - began < 60


@real_time
@pytest.mark.parametrize("hangs", [False, True])
async def test_a_call_that_a_coroutine_gave_up_on_ends_before_its_attempt(tmp_path, hangs):
    path = tmp_path / "written"
    seconds = 600 if hangs else 0.05
    async with supervisor(grace=0.1 if hangs else 60) as sup:
        pid = (await sup.add(once(bodies.give_up_on_a_thread), path, seconds)).unwrap()
        assert (path.exists(), is_running(pid)) == (not hangs, not hangs)
