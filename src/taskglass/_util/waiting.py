"""Lets coroutines on any loop, and plain threads, wait for state that a lock guards."""

import asyncio
import threading
import time
from asyncio import _get_running_loop
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

from taskglass._util.lock import Lock


class Wakeup:
    """Wakes one thread. Unlike `threading.Event`, a signal handler or finalizer can set it."""

    def __init__(self) -> None:
        self._signals: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        self._signals.put(None)

    def clear(self) -> None:
        while not self._signals.empty():
            self._signals.get_nowait()

    def wait(self, timeout: float | None) -> None:
        with suppress(Empty):
            self._signals.get(timeout=timeout and min(timeout, threading.TIMEOUT_MAX))


Waiters: TypeAlias = dict[Any, None]  # Futures and `Wakeup`s. One that gives up leaves in O(1).


def _resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


def wake(waiter: Any) -> None:
    """Wake one waiter, from any thread."""
    if isinstance(waiter, Wakeup):
        waiter.set()
    elif (loop := waiter.get_loop()) is _get_running_loop():
        _resolve(waiter)
    else:
        with suppress(RuntimeError):  # Its loop has closed, so nobody is left to tell.
            loop.call_soon_threadsafe(_resolve, waiter)


def wake_all(waiters: Waiters) -> None:
    """Make every waiter check its condition again."""
    woken = waiters.copy()  # One that gives up meanwhile removes itself.
    waiters.clear()
    for waiter in woken:
        wake(waiter)


def block_until(
    lock: Lock, waiters: Waiters, ready: Callable[[], object], timeout: float | None
) -> bool:
    """Block this thread until `ready()` is true. False if `timeout` passes first."""
    deadline = None if timeout is None else time.monotonic() + timeout
    try:
        return _block_until(lock, waiters, ready, deadline)
    except BaseException:
        lock.release_if_leaked()
        raise


def _block_until(
    lock: Lock, waiters: Waiters, ready: Callable[[], object], deadline: float | None
) -> bool:
    while True:
        with lock.mutex:
            if ready():
                return True
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                return False
            wakeup = Wakeup()
            waiters[wakeup] = None
        try:
            wakeup.wait(left)
        finally:
            with lock.mutex:
                waiters.pop(wakeup, None)
