"""Runs async tests: in virtual time, unless marked `real_time`.

TASKGLASS_TEST_LOOP picks a variant: `uvloop` (for the real-time tests), `eager` or `debug`.
"""

import asyncio
import inspect
import math
import os
import threading

import pytest
from hypothesis import settings

from taskglass import COMPILED, Supervisor
from taskglass.testing import VirtualLoop

pytest.register_assert_rewrite("model")

VARIANT = os.environ.get("TASKGLASS_TEST_LOOP", "")
assert ("TASKGLASS_TEST_COMPILED" in os.environ) == COMPILED, "The wrong build was imported."

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(pluginmanager):
    """Keep other runners of async tests out. This hook is the last before they are configured."""
    for plugin in "anyio", "asyncio":
        pluginmanager.set_blocked(plugin)


@pytest.fixture(autouse=True)
def _no_reports_of_a_busy_machine(monkeypatch):
    """Other tests' load can stall a loop. A test of the watchdog names its own threshold."""
    monkeypatch.setitem(Supervisor.__init__.__kwdefaults__, "loop_block_threshold", 20)


@pytest.fixture(autouse=True)
def _no_lines_in_the_next_tests_log():
    """Some lines are logged on a thread of their own."""
    yield
    for thread in threading.enumerate():
        if thread.name == "taskglass-log" and thread.is_alive():
            thread.join(1)


def loop_factory(item):
    if not item.get_closest_marker("real_time"):
        return VirtualLoop
    if VARIANT == "uvloop":
        import uvloop

        return uvloop.new_event_loop
    return asyncio.new_event_loop


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    unhandled = []
    with asyncio.Runner(loop_factory=loop_factory(pyfuncitem), debug=VARIANT == "debug") as runner:
        runner.get_loop().set_exception_handler(lambda _, context: unhandled.append(context))
        runner.get_loop().slow_callback_duration = math.inf  # Debug mode would log a busy machine.
        if VARIANT == "eager":
            runner.get_loop().set_task_factory(asyncio.eager_task_factory)
        runner.run(test(**arguments))
    assert not unhandled, f"The event loop caught an error: {unhandled}"
    return True
