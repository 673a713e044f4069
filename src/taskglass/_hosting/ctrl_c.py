"""Tells whether the program is ending because of Ctrl-C."""

import asyncio
import signal
import sys
from functools import partial


def is_unwinding_after_ctrl_c() -> bool:
    """Ask this where a shutdown begins: in an `except`, a `finally` or an `__exit__`."""
    return isinstance(sys.exception(), KeyboardInterrupt) or _has_canceled_asyncio_run()


def has_ended_by_ctrl_c() -> bool:
    """Ask this at exit. Python has printed the main thread's exception, and has kept it."""
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    return isinstance(uncaught, KeyboardInterrupt) or is_unwinding_after_ctrl_c()


def _has_canceled_asyncio_run() -> bool:
    """`asyncio.run` turns Ctrl-C into a plain cancel, and only its handler's runner can tell."""
    handler = signal.getsignal(signal.SIGINT)
    runner = getattr(handler.func, "__self__", None) if isinstance(handler, partial) else None
    return isinstance(runner, asyncio.Runner) and vars(runner)["_interrupt_count"] > 0
