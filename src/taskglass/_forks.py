"""What must change in a child process. A forked one has its parent's memory but no threads."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from taskglass._errors import FatalError

_replaced_handlers: list[tuple[object, dict[signal.Signals, Any]]] = []
_importing: list[None] = []
_forking = threading.local()


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, with the same keywords. It does nothing where there is no fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


@contextmanager
def refusing_supervisors() -> Iterator[None]:
    """For a child of `run_in="process"`, while it imports the application's modules."""
    _importing.append(None)
    try:
        yield
    finally:
        _importing.pop()


def check_not_importing() -> None:
    """Each child would otherwise run the application's tasks again, and start children too."""
    if _importing:
        raise FatalError(
            'A supervisor was started while a child process of run_in="process" was importing the'
            ' function\'s module. In a script, start it under `if __name__ == "__main__":`. Or move'
            " the function to a module that starts none, or skip the start where the environment"
            " has TASKGLASS_CHILD."
        )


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
