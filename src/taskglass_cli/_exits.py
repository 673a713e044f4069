"""The exit statuses, and a deadline for the exit."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from taskglass.exporting import handle_stop_signals

CLEAN = 0
FAILED = 1
NOT_STARTED = 2
EXIT_WAIT = 1.5
"""How long atexit handlers and the application's own threads may hold up the exit."""


class StartError(click.ClickException):
    """The service cannot start, for a reason that one line explains."""

    exit_code = NOT_STARTED


def exit_within(seconds: float, status: int) -> None:
    """End the process with this status unless it has ended by then."""
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), os._exit, [status])
    timer.daemon = True
    timer.start()


@contextmanager
def exiting_on_time() -> Iterator[None]:
    """However the block ends, the process ends soon after.

    Python's own exit waits with no deadline for a hung `to_thread` call or tracer provider.
    """
    status = CLEAN
    try:
        yield
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else FAILED
        raise
    except click.ClickException as error:
        status = error.exit_code
        raise
    except BrokenPipeError:  # click ends quietly for it.
        status = FAILED
        raise
    except Exception:
        status = NOT_STARTED
        traceback.print_exc()
        raise SystemExit(status) from None
    finally:
        handle_stop_signals(lambda: None)  # A signal must no longer change the status.
        exit_within(EXIT_WAIT, status)
        with suppress(OSError):  # The pipe may have been closed.
            sys.stdout.flush()


class Stopped(SystemExit):
    """A signal came before any task had started."""


def stop_at_once_on_signals() -> None:
    """Exit on SIGINT or SIGTERM: until the supervisor starts, there is no work to wait for."""

    def stop() -> None:
        exit_within(EXIT_WAIT, CLEAN)  # The code that we interrupt may swallow the exception.
        raise Stopped(CLEAN)

    handle_stop_signals(stop)
