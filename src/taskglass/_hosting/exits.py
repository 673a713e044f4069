"""Shuts down the supervisors that still run on their own threads when the program ends.

`atexit` alone comes too late: by then `concurrent.futures` refuses all work, `to_thread` and name
lookups included, and a forked child of `multiprocessing` never gets there. Both have earlier hooks.
"""

import atexit
import os
import threading
from contextlib import suppress
from weakref import WeakSet

from taskglass._engine.base import Phase
from taskglass._engine.run.run import Run
from taskglass._hosting.ctrl_c import has_ended_by_ctrl_c
from taskglass._hosting.sigterm import default_sigterm
from taskglass._util.forks import at_fork

_BEFORE_QUEUES_CLOSE = 100  # Those of `multiprocessing` have the priority 10.


class ShutdownAtExit:
    """Its hooks are set once in each process."""

    def __init__(self) -> None:
        self._runs: WeakSet[Run] = WeakSet()
        self._hooked_in: int | None = None
        at_fork(after_in_child=self._runs.clear)

    def add(self, run: Run) -> None:
        self._runs.add(run)
        if self._hooked_in != os.getpid():
            self._hooked_in = os.getpid()
            self._set_hooks()

    def _live(self) -> list[Run]:
        return [run for run in self._runs if run.report is None]

    def _set_hooks(self) -> None:
        atexit.register(self._shut_down)
        with suppress(RuntimeError):  # The main thread has ended, so only `atexit` is left.
            # Hooks run in reverse order, so the executors must have set theirs.
            import concurrent.futures.process
            import concurrent.futures.thread  # noqa: F401
            from multiprocessing.util import Finalize

            threading._register_atexit(self._after_main_thread)  # type: ignore[attr-defined]
            Finalize(None, self._shut_down, exitpriority=_BEFORE_QUEUES_CLOSE)

    def _after_main_thread(self) -> None:
        stopping = has_ended_by_ctrl_c() or any(run.engine.runtime.closing for run in self._live())
        if stopping or not any(map(_keeps_program_alive, threading.enumerate())):
            self._shut_down()

    def _shut_down(self) -> None:
        runs = self._live()
        phase = Phase.CLOSING if has_ended_by_ctrl_c() else Phase.DRAINING
        with default_sigterm.exit_put_off():
            for run in runs:
                run.engine.lock.release_if_leaked()
                run.engine.request_shutdown(phase)
            for run in runs:
                run.block_for_report()


def _keeps_program_alive(thread: threading.Thread) -> bool:
    """An executor's threads are no daemons either, but end with the main thread."""
    from concurrent.futures import process as process_pools
    from concurrent.futures import thread as thread_pools

    in_executor = thread in thread_pools._threads_queues or thread in process_pools._threads_wakeups
    return not (thread.daemon or in_executor or thread is threading.main_thread())


shutdown_at_exit = ShutdownAtExit()
