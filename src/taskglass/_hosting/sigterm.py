"""Gives a SIGTERM that nobody handles the meaning that Ctrl-C has in Python.

The shutdown begins, the main thread gets one `SystemExit`, and the program unwinds by itself.
"""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from taskglass._engine.base import Phase
from taskglass._engine.run.run import Run
from taskglass._hosting.body import Body
from taskglass._model.errors import NotRunningError
from taskglass._util.forks import at_fork
from taskglass._util.signals import replace_handlers

_EXIT_STATUS = 128 + signal.SIGTERM  # As a shell reports that death.


class DefaultSigterm:
    """Only the main thread changes it, since only that sets and runs handlers."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._runs: dict[Run, Body | None] = {}
        self._restore: Callable[[], None] | None = None
        self._received = False
        self._exit_is_due = False
        self._in_shutdown = False

    def watch(self, run: Run, body: Body | None = None) -> None:
        """Shut this run down on SIGTERM, unless the application has said what that does."""
        if not _on_main_thread():
            return
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            self._uninstall()
            with suppress(ValueError):  # A subinterpreter may set none.
                self._restore = replace_handlers([signal.SIGTERM], self._handle)
        self._runs = {**self._live(), run: body}
        self._received = self._received and len(self._runs) > 1

    @contextmanager
    def exit_put_off(self) -> Iterator[None]:
        """Around a blocking wait for a shutdown, which a `SystemExit` must not cut short."""
        if not _on_main_thread():
            yield
            return
        try:
            self._in_shutdown = True
            yield
        finally:
            self._in_shutdown = False

    def after_shutdown(self) -> None:
        """Raise the `SystemExit` that was put off, unless it would hide an error."""
        if not _on_main_thread():
            return
        self._runs = self._live()
        if not self._runs:
            self._uninstall()
        if self._exit_is_due and not self._must_wait():
            self._exit_is_due = False
            error = sys.exception()
            if not isinstance(error, Exception) or isinstance(error, NotRunningError):
                raise SystemExit(_EXIT_STATUS)

    def _live(self) -> dict[Run, Body | None]:
        return {run: body for run, body in self._runs.items() if run.report is None}

    def _must_wait(self) -> bool:
        """A `SystemExit` would tear down the loop of an `async with`, and its tasks with it."""
        bodies = filter(None, self._live().values())
        return self._in_shutdown or any(body.loop.is_running() for body in bodies)

    def _uninstall(self) -> None:
        if self._restore is not None:
            self._restore()
            self._restore = None

    def _handle(self, *_: object) -> None:
        phase = Phase.FORCING if self._received else Phase.DRAINING
        self._received = True
        for run, body in self._live().items():
            run.engine.request_shutdown(phase)
            if body is not None:
                run.engine.runtime.loop.post(partial(self._end_body, run, body))
        self._exit_is_due = self._must_wait()
        if not self._exit_is_due:
            raise SystemExit(_EXIT_STATUS)

    def _end_body(self, run: Run, body: Body) -> None:
        """If the cancel brings nobody to the end of the block, the loop raises the exit."""

        def exit_when_stopped(stopped: asyncio.Task[None]) -> None:
            if not stopped.cancelled():
                body.if_never_left(self.after_shutdown)

        body.cancel()
        stopped = asyncio.create_task(run.stopped())
        stopped.add_done_callback(exit_when_stopped)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


default_sigterm = DefaultSigterm()
at_fork(after_in_child=default_sigterm._reset)
