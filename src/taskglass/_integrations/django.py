"""Gives each attempt database connections of its own, and closes them as it ends.

Django keeps connections by thread, and cleans up only around requests. All that we read of its
insides is in `close_connections`.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from django.conf import settings
from django.db import connections

from taskglass._delivery.subscriber import AttemptScope
from taskglass._integrations.asgiref_internals import send_sync_calls_to
from taskglass._integrations.attempt import AttemptIntegration
from taskglass._model.masking import Masker


def for_attempt(attempt: AttemptScope) -> AttemptIntegration | None:
    """Nothing while Django has no settings to load."""
    in_use = settings.configured or "DJANGO_SETTINGS_MODULE" in os.environ
    return DjangoAttempt() if in_use else None


class DjangoAttempt(AttemptIntegration):
    """Its own context manager. The uses of one attempt never overlap."""

    def __init__(self) -> None:
        self._on_loop = False
        self._ended_on: int | None = None  # The pool thread, once the code has left it.

    def around(self, on_loop: bool) -> Any:
        """Never async, so that no timeout can strike in the clean-up of work that is done."""
        self._on_loop = on_loop
        return self

    def __enter__(self) -> None:
        # What Django's ASGI handler does for a request. A plain function may run a loop too.
        self._orm_thread = OrmThread()
        send_sync_calls_to(self._orm_thread)
        if not self._on_loop:
            close_connections()  # A hook or a finalizer may have opened one between attempts.

    def __exit__(self, *exc_info: object) -> None:
        self._orm_thread.finish()
        if not self._on_loop:
            close_connections()
            self._ended_on = threading.get_ident()

    def in_default_executor(self, func: Callable[..., Any]) -> Callable[..., Any]:
        """Nobody can count on getting that thread again, so its connections end with the call."""
        return partial(_call_and_close, func)

    def report_failure(
        self, error: BaseException, *, masker: Masker, final: bool, first: bool
    ) -> None:
        """Describing the error may have run a query, as a model's `__str__` often does."""
        if self._ended_on == threading.get_ident():
            close_connections()


class OrmThread(Executor):
    """Runs one attempt's `sync_to_async` calls in order, on a thread that the first one starts.

    Unlike asgiref's own executor, it closes its connections and cannot hold up the exit.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # The garbage collector may end an attempt at any point.
        self._calls: SimpleQueue[Callable[[], None]] | None = None
        self._finished = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Also after `finish`, since a child task may outlive the attempt."""
        future: Future[Any] = Future()
        with self._lock:
            if (calls := self._calls) is None:
                calls = SimpleQueue()
                # Virtual time would not wait for a thread whose name begins with "taskglass-".
                threading.Thread(
                    target=self._work, args=(calls,), name="orm-taskglass", daemon=True
                ).start()
                self._calls = calls
            calls.put(partial(_call, future, partial(fn, *args, **kwargs)))
        return future

    def finish(self) -> None:
        """From now on, the thread closes its connections and ends when it has nothing to do."""
        with self._lock:
            self._finished = True
            if self._calls is not None:
                self._calls.put(lambda: None)

    def _work(self, calls: SimpleQueue[Callable[[], None]]) -> None:
        while True:
            calls.get()()
            with self._lock:
                if self._finished and calls.empty():
                    self._calls = None
                    break
        close_connections()


def _call(future: Future[Any], fn: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(fn())
        except BaseException as error:
            future.set_exception(error)
            del future  # Or this frame and the traceback would keep each other alive.


def _call_and_close(func: Callable[..., Any], *args: Any) -> Any:
    try:
        return func(*args)
    finally:
        close_connections()


def close_connections() -> None:
    """Close this thread's connections, or give them back to Django's pool.

    `CONN_MAX_AGE` is ignored: no request will come to this thread and retire an old connection.
    """
    if "settings" not in vars(connections):  # None was ever made, and asking would load settings.
        return
    for connection in connections.all(initialized_only=True):
        if connection.allow_thread_sharing:  # Lent by another thread, as tests do.
            continue
        connection.queries_log.clear()
        try:
            connection.close()
            usable = not connection.in_atomic_block  # Closed in one, it would never reconnect.
        except Exception:  # The attempt's work is done, and must not be repeated for this.
            usable = False
        if not usable:
            del connections[connection.alias]
