"""`sup.map`: a job for each item, with only a few more in flight than can run.

These are iterators and not generators, so that a Ctrl-C or a timeout loses no outcome.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

from taskglass._api.lending import await_tasks, block_for_tasks
from taskglass._engine.batch import Batch
from taskglass._model.declare import checks
from taskglass._model.report.outcomes import Outcome
from taskglass._util.awaiting import until
from taskglass._util.waiting import wake_all

_Item = TypeVar("_Item")
_R = TypeVar("_R")


class BlockingResults(Generic[_Item, _R]):
    """What `map_blocking` returns."""

    def __init__(self, batch: Batch, items: Iterable[_Item]) -> None:
        if not isinstance(items, Iterable):
            raise checks.wrong("items", items, "an iterable; only map() takes an async one")
        self._batch = batch
        self._items = iter(items)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[_Item, Outcome[_R]]:
        batch = self._batch
        batch.fill_from(self._items)
        if not batch.can_answer():
            batch.engine.deadlocks.refuse_blocking("map_blocking()", "async for ... in sup.map()")
            waiters = batch.arrivals.waiters
            block_for_tasks(batch.engine, waiters, batch.can_answer, None, batch.oldest())
        if (result := _take_result(batch)) is None:
            raise StopIteration
        return result


class AsyncResults(Generic[_Item, _R]):
    """What `map` returns. An async input is read by an asyncio task, so it holds up no outcome."""

    _reader: asyncio.Task[None] | None = None

    def __init__(self, batch: Batch, items: Iterable[_Item] | AsyncIterable[_Item]) -> None:
        if not isinstance(items, Iterable | AsyncIterable):
            raise checks.wrong("items", items, "an iterable, or an async one")
        self._batch = batch
        self._items = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
        self._is_async = isinstance(items, AsyncIterable)
        self._asked = asyncio.Event()  # The reader asks the input only while this is set.

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[_Item, Outcome[_R]]:
        batch = self._batch
        items: Any = self._items
        if self._is_async:
            await self._wait_while_reading(items)
        else:
            batch.fill_from(items)
            if not batch.can_answer():
                await self._wait()
        if (result := _take_result(batch)) is None:
            raise StopAsyncIteration
        return result

    async def _wait_while_reading(self, items: AsyncIterator[_Item]) -> None:
        self._reader = self._reader or asyncio.create_task(_read(self._batch, items, self._asked))
        self._asked.set()
        try:
            if self._batch.can_answer():
                await asyncio.sleep(0)  # The reader's turn, or a slow caller would starve the jobs.
            if not self._batch.can_answer():
                await self._wait()
        finally:
            self._asked.clear()

    async def _wait(self) -> None:
        batch = self._batch
        waiters = batch.arrivals.waiters
        if batch.oldest():
            await await_tasks(batch.engine, waiters, batch.can_answer, batch.oldest())
            return
        # Only the input is awaited, and a shutdown must end that wait too.
        shutdown = asyncio.create_task(_wake_at_shutdown(batch))
        try:
            await await_tasks(batch.engine, waiters, batch.can_answer)
        finally:
            shutdown.cancel()

    def __del__(self) -> None:
        if self._reader is not None:
            with suppress(RuntimeError):  # Its loop has closed.
                self._reader.get_loop().call_soon_threadsafe(self._reader.cancel)


def _take_result(batch: Batch) -> tuple[Any, Outcome[Any]] | None:
    """Not in `Batch`, since Python may raise a Ctrl-C as a call of compiled code returns."""
    if (result := batch.next_result()) is None:
        return None
    task, item, outcome = result
    # It raises one only at a call or in a loop, so none can come after this point.
    del batch.arrivals.ended[0]
    del batch.arrivals.followed[task]
    return item, outcome


async def _read(batch: Batch, items: AsyncIterator[_Item], asked: asyncio.Event) -> None:
    try:
        while True:
            await asked.wait()
            while asked.is_set() and batch.wants_item():
                try:
                    item = await anext(items)
                except StopAsyncIteration:
                    batch.end_input()
                except Exception as error:
                    batch.end_input(error)
                else:
                    batch.take(item)
            asked.clear()
    except BaseException as error:
        batch.note_interruption(error)
        raise


async def _wake_at_shutdown(batch: Batch) -> None:
    runtime = batch.engine.runtime
    await until(runtime.lock, runtime.changes, lambda: runtime.closing)
    runtime.lock.run(wake_all, batch.arrivals.waiters)
