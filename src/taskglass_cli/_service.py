"""Runs a supervisor until its tasks end or a signal comes.

The event loop gets a thread of its own. The main thread, where Python handles signals, is then
free to end the shutdown when a task blocks the loop.
"""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import click

from taskglass import (
    ConfigError,
    CriticalTaskError,
    Event,
    EventKind,
    NotRunningError,
    Outcome,
    ShutdownReport,
    Subscriber,
    Supervisor,
)
from taskglass.exporting import handle_stop_signals, start_loop_thread
from taskglass_cli._exits import EXIT_WAIT, FAILED, StartError, exit_within

_SKIP_HINT = "Tasks have {:g} s to stop. Press Ctrl-C again to skip that grace."
_LOOP_WAIT = 0.5
_SIGNAL_POLL = 0.25  # A signal that lands on another thread does not wake the main one.


class Ending(NamedTuple):
    """How the run ended."""

    outcomes: list[Outcome[Any]] | None
    """Those of the supervisor's specs; `None` if the loop never got to report them."""
    report: ShutdownReport | None
    critical_error: CriticalTaskError | None


class _Milestones(Subscriber):
    """Tells the main thread of the start and of a shutdown, and a person how to hurry that."""

    name = "command"
    kinds = (EventKind.SUPERVISOR_STARTED, EventKind.SHUTDOWN_REQUESTED)

    def __init__(self, on_started: Callable[[], None]) -> None:
        self._on_started = on_started
        self.signals = 0
        self.news: SimpleQueue[EventKind] = SimpleQueue()  # Its put() is safe in a signal handler.

    def on_event(self, event: Event) -> None:
        self.news.put(event.kind)
        if event.kind is EventKind.SUPERVISOR_STARTED:
            self._on_started()  # Not on the main thread, which a full pipe must not hold up.
        elif self.signals == 1 and event.count and sys.stderr is not None and sys.stderr.isatty():
            click.echo(_SKIP_HINT.format(event.timeout), err=True)


def serve(
    supervisor: Supervisor, on_started: Callable[[], None], seconds: float = float("inf")
) -> Ending:
    """Run for at most `seconds`. From then on, or from a signal, the process ends in time."""
    milestones = _Milestones(on_started)
    supervisor.subscribe(milestones)

    def stop(start_due: bool = True) -> None:
        milestones.signals += 1
        supervisor.request_shutdown(skip_grace=milestones.signals > 1, start_due=start_due)
        milestones.news.put(EventKind.SHUTDOWN_REQUESTED)

    handle_stop_signals(stop, ctrl_c=partial(stop, start_due=False))
    loop_thread, result = _host(supervisor)
    result.add_done_callback(lambda _: milestones.news.put(EventKind.SHUTDOWN_REQUESTED))
    if _next(milestones.news, float("inf")) is EventKind.SUPERVISOR_STARTED:
        _next(milestones.news, seconds)
    deadline = time.monotonic() + supervisor.shutdown_limit
    exit_within(supervisor.shutdown_limit + EXIT_WAIT, FAILED)
    try:
        report = supervisor.shutdown_blocking()
        critical_error = None
    except CriticalTaskError as error:
        report = None
        critical_error = error
    if report is not None and report.clean:  # The outcomes decide the status, so wait for them.
        wait([result], deadline - time.monotonic())
    loop_thread.join(_LOOP_WAIT)
    return Ending(_outcomes(result), report, critical_error)


def _next(news: SimpleQueue[EventKind], seconds: float) -> EventKind | None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        try:
            return news.get(timeout=min(left, _SIGNAL_POLL))
        except Empty:
            continue
    return None


def _host(supervisor: Supervisor) -> tuple[threading.Thread, Future[list[Outcome[Any]]]]:
    """Call `supervisor.run()` on a new thread, and return once a shutdown can be requested."""
    entered = threading.Event()
    result: Future[list[Outcome[Any]]] = Future()

    async def live() -> None:
        asyncio.get_running_loop().call_soon(entered.set)
        try:
            result.set_result(await supervisor.run())
        except BaseException as error:
            result.set_exception(error)

    try:
        thread = start_loop_thread(live)
    except ConfigError as error:
        raise StartError(str(error)) from None
    entered.wait()
    return thread, result


def _outcomes(result: Future[list[Outcome[Any]]]) -> list[Outcome[Any]] | None:
    if not result.done():
        return None
    error = result.exception()
    if error is None:
        return result.result()
    if isinstance(error, CriticalTaskError | NotRunningError) or not isinstance(error, Exception):
        return None
    reason = getattr(error, "strerror", None) if not getattr(error, "filename", None) else None
    raise StartError(" ".join([*getattr(error, "__notes__", ()), reason or str(error)]))
