"""The connections and threads for the calls that users make on a queue."""

import asyncio
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from taskglass._model.errors import QueueError
from taskglass._queue.database.base import TIMEOUT, Database
from taskglass._queue.store import Store, VirtualNow

_R = TypeVar("_R")

MAX_CONNECTIONS = 4


class Pool:
    """For one process. Any thread may use it."""

    def __init__(self, database: Database, queue: str) -> None:
        self.pid = os.getpid()
        self.identity: str | None = None  # Of the database, once it has been reached.
        self._database = database
        self._queue = queue
        self._idle: list[Store] = []
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        self._threads = ThreadPoolExecutor(MAX_CONNECTIONS, "taskglass-queue")
        self._last_failure: tuple[float, str] | None = None
        weakref.finalize(self, _close_all, self._idle, self.pid)

    async def call(self, work: Callable[[Store], _R], now: VirtualNow) -> _R:
        """`call_blocking`, on a thread."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._call, work, now, time.monotonic())

    def call_blocking(self, work: Callable[[Store], _R], now: VirtualNow) -> _R:
        return self._call(work, now, time.monotonic())

    def _call(self, work: Callable[[Store], _R], now: VirtualNow, asked_at: float) -> _R:
        with self._room:
            self._share_failure_since(asked_at)
            began = time.monotonic()
            try:
                return self._call_with(self._take(), work, now)
            except QueueError as error:
                if time.monotonic() - began > TIMEOUT / 2:
                    self._last_failure = time.monotonic(), str(error)
                raise

    def _share_failure_since(self, asked_at: float) -> None:
        """Or the calls that waited behind one that timed out would each time out in turn."""
        if self._last_failure is not None and self._last_failure[0] > asked_at:
            raise QueueError(self._last_failure[1])

    def _call_with(self, store: Store, work: Callable[[Store], _R], now: VirtualNow) -> _R:
        store.virtual_now = now
        store.connection.allow(TIMEOUT)
        try:
            return work(store)
        finally:
            self._idle.append(store)  # One that has failed is closed, and `_take` drops it.

    def _take(self) -> Store:
        while True:
            try:
                store = self._idle.pop()
            except IndexError:
                break
            if store.connection.is_usable():
                return store
            store.close()
        store = Store(self._database, self._queue)
        self.identity = store.identity
        return store

    def close(self) -> None:
        """Close the connections that are not in use, and forget which database they led to."""
        self.identity = None
        _close_all(self._idle, self.pid)


def _close_all(stores: list[Store], pid: int) -> None:
    while stores and pid == os.getpid():
        stores.pop().close()
