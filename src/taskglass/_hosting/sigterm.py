"""Stands in for SIGTERM's default action, which would end the process with its jobs unreported.

The main thread's code ends, its supervisors shut down, and then the signal takes its course.
"""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import sleep

from taskglass._engine.run.run import Run
from taskglass._util.forks import at_fork
from taskglass._util.signals import replace_handlers

_EXIT_STATUS = 128 + signal.SIGTERM  # As a shell reports that death.
_MAIN_THREAD_WAIT = 1.0


class DefaultSigterm:
    """Only the main thread changes it, since only that may set a handler."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._runs: dict[Run, Callable[[], None] | None] = {}
        self._restore: Callable[[], None] | None = None
        self._received = False

    def is_handled_by_others(self) -> bool:
        """Whether the application or its server has a handler."""
        return callable(signal.getsignal(signal.SIGTERM)) and not self._is_installed()

    def _is_installed(self) -> bool:
        return signal.getsignal(signal.SIGTERM) == self._handle

    def watch(self, run: Run, cancel_body: Callable[[], None] | None = None) -> None:
        """Shut this run down on SIGTERM, unless the application has said what that does."""
        if threading.current_thread() is not threading.main_thread():
            return
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            self._uninstall()
            with suppress(ValueError):  # A subinterpreter may set none.
                self._restore = replace_handlers([signal.SIGTERM], self._handle)
        if self._is_installed():
            self._runs = {**self._live(), run: cancel_body}

    def unwatch(self, run: Run | None) -> None:
        """Its shutdown is over. After a SIGTERM this does not return."""
        if threading.current_thread() is not threading.main_thread():
            return
        self._runs = {each: cancel for each, cancel in self._live().items() if each is not run}
        if not self._runs and self._received:
            self._end_process()
        if not self._runs:
            self._uninstall()
        if self._received:  # Others have yet to end, or this is process 1, which ignores it.
            raise SystemExit(_EXIT_STATUS)

    def _live(self) -> dict[Run, Callable[[], None] | None]:
        return {run: cancel for run, cancel in self._runs.items() if run.report is None}

    def _uninstall(self) -> None:
        restore, self._restore = self._restore, None
        if restore is not None:
            restore()

    def _handle(self, *_: object) -> None:
        if not self._is_installed():  # A later handler has passed it on, and is in charge.
            return
        if not (runs := self._live()):
            _take_default_action()
            raise SystemExit(_EXIT_STATUS)
        again, self._received = self._received, True
        in_body = [run for run in runs if not run.engine.runtime.closing]
        for run in runs:
            run.engine.request_shutdown(skip_grace=again)
        if again:
            return
        atexit.register(self._end_process)
        with suppress(RuntimeError):  # There is no thread to be had.
            threading.Thread(target=self._guard, name="taskglass-sigterm", daemon=True).start()
        for run, cancel in runs.items():
            if cancel is not None:
                run.engine.runtime.loop.post(cancel)
        if any(runs[run] is None for run in in_body):
            raise SystemExit(_EXIT_STATUS)

    def _wait_for_reports(self) -> None:
        for run in self._live():
            run.block_for_report()

    def _end_process(self) -> None:
        if self._received:  # Not in a fork, which inherits the exit handlers.
            self._wait_for_reports()
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            _take_default_action()

    def _guard(self) -> None:
        """The main thread may swallow its exception, or be stuck."""
        self._wait_for_reports()
        sleep(_MAIN_THREAD_WAIT)
        os.kill(os.getpid(), signal.SIGTERM)
        sleep(_MAIN_THREAD_WAIT)
        os._exit(_EXIT_STATUS)


def _take_default_action() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


default_sigterm = DefaultSigterm()
at_fork(after_in_child=default_sigterm._reset)
