"""Sets signal handlers, and puts the old ones back afterwards and in a forked child."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from taskglass._util.forks import at_fork

_replaced_handlers: list[tuple[object, dict[signal.Signals, Any]]] = []
_forking = threading.local()


def handle_stop_signals(
    handle: Callable[[], object], *, ctrl_c: Callable[[], object] | None = None
) -> Callable[[], None]:
    """Call `handle` for SIGTERM, and for SIGINT too unless `ctrl_c` is given for that.

    Returns a function that restores the old handlers. A forked child gets them back by itself, so
    that it can still be terminated.
    """
    handlers = {signal.SIGINT: ctrl_c or handle, signal.SIGTERM: handle}
    return replace_handlers(list(handlers), lambda number, _frame: handlers[number]())


@contextmanager
def stop_on_signals(request_shutdown: Callable[..., None]) -> Iterator[None]:
    """SIGINT and SIGTERM request a shutdown, and a second one skips the grace."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier_signals = count()

    def stop(start_due: bool = True) -> None:
        request_shutdown(skip_grace=next(earlier_signals) > 0, start_due=start_due)

    restore = handle_stop_signals(stop, ctrl_c=partial(stop, start_due=False))
    try:
        yield
    finally:
        restore()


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
