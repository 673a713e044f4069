"""Sets signal handlers, and puts the old ones back afterwards and in a forked child."""

import signal
import threading
from collections.abc import Callable
from typing import Any

from taskglass._util.forks import at_fork

_replaced_handlers: list[tuple[object, dict[signal.Signals, Any]]] = []
_forking = threading.local()


def handle_stop_signals(handle: Callable[[], object]) -> Callable[[], None]:
    """Call `handle` for SIGINT and SIGTERM. Returns a function that restores the old handlers.

    A forked child gets the old ones back by itself, so that it can still be terminated.
    """
    return replace_handlers([signal.SIGINT, signal.SIGTERM], lambda *_: handle())


def replace_handlers(numbers: list[signal.Signals], ours: Any) -> Callable[[], None]:
    """`handle_stop_signals`, for a handler of some of those signals."""
    # Not loop.add_signal_handler: Windows lacks it, and it cannot tell us what it replaces.
    replaced = ours, {number: signal.signal(number, ours) for number in numbers}
    _replaced_handlers.append(replaced)

    def restore() -> None:
        _replaced_handlers.remove(replaced)
        _put_back(*replaced)

    return restore


def _put_back(ours: object, handlers: dict[signal.Signals, Any]) -> None:
    """A handler that the application has set since stays."""
    for number, handler in handlers.items():
        if signal.getsignal(number) is ours:
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _block_for_fork() -> None:
    """Python would drop a signal that reached the fork before it had the old handlers back."""
    if _replaced_handlers:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])


def _unblock() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _restore_in_child() -> None:
    try:
        for replaced in reversed(_replaced_handlers):
            _put_back(*replaced)
    finally:
        _unblock()


at_fork(before=_block_for_fork, after_in_parent=_unblock, after_in_child=_restore_in_child)
