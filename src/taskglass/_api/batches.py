"""`sup.map`: a job for each item, with only a few more in flight than can run.

These are iterators and not generators, so that a Ctrl-C or a timeout loses no outcome.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

from taskglass._api.handle import TaskHandle
from taskglass._api.lending import await_tasks, block_for_tasks
from taskglass._engine.engine import Engine
from taskglass._engine.lifecycle.arrivals import Arrivals
from taskglass._engine.task import Task
from taskglass._model.declare import checks
from taskglass._model.declare.policy import Policy
from taskglass._model.errors import CapacityError, ConfigError, NotRunningError
from taskglass._model.report.outcomes import Outcome
from taskglass._util.waiting import until, wake_all

_Item = TypeVar("_Item")
_R = TypeVar("_R")

_IF_UNBOUNDED = 100


class Batch(Generic[_Item, _R]):
    """The items from when they are taken until their outcomes are given. For one reader."""

    def __init__(
        self, engine: Engine, policy: Policy, add: Callable[[_Item], TaskHandle[_R]], ordered: bool
    ) -> None:
        if policy.long_lived:
            raise ConfigError(f"{policy.name} is long-lived, and map() runs jobs.")
        self.engine = engine
        self.arrivals = Arrivals()
        self._add = add
        self._ordered = ordered
        self._size = 2 * _most_running(engine, policy)
        self._in_flight: dict[Task, tuple[_Item, TaskHandle[_R]]] = {}
        self._refused: list[_Item] = []  # It was taken, but the supervisor was full.
        self._input_ended = False
        self._error: Exception | None = None

    def wants_item(self) -> bool:
        """It first offers again an item that was refused."""
        if self._refused:
            self.take(self._refused.pop())
        has_room = len(self._in_flight) < self._size and not self._refused
        return has_room and not (self._input_ended or self.engine.runtime.closing)

    def take(self, item: _Item) -> None:
        try:
            handle = self._add(item)
        except Exception as error:
            if isinstance(error, CapacityError) and self._in_flight:
                self._refused.append(item)
            else:
                self.end_input(error)
            return
        self._in_flight[handle._task] = item, handle
        self.engine.lock.run(self.arrivals.follow, handle._task)

    def end_input(self, error: Exception | None = None) -> None:
        """An `error` is raised after the outcomes of the items before it."""
        self._error = self._error or error
        self._input_ended = True
        self.engine.lock.run(wake_all, self.arrivals.waiters)

    def note_interruption(self, cause: BaseException) -> None:
        """Taking items was cut short, at any point. A generator would now look exhausted."""
        if not self._input_ended:
            error = NotRunningError(
                f"map() was cut short by {type(cause).__name__} while it took an item."
            )
            error.__cause__ = cause
            self.end_input(error)
        self.engine.lock.run(self.arrivals.follow_afresh, list(self._in_flight))

    async def wake_at_shutdown(self) -> None:
        runtime = self.engine.runtime
        await until(runtime.lock, runtime.changes, lambda: runtime.closing)
        runtime.lock.run(wake_all, self.arrivals.waiters)

    def can_answer(self) -> bool:
        """Whether `next_result` would not have to wait."""
        if not self._in_flight:
            return self._input_ended or self.engine.runtime.closing
        if self._ordered:
            return (
                bool(self.arrivals.ended) and next(iter(self._in_flight.values()))[1]._has_ended()
            )
        return bool(self.arrivals.ended)

    def oldest(self) -> list[Task]:
        """What a task that waits here is sure to be waiting for."""
        return [next(iter(self._in_flight))] if self._in_flight else []

    def next_result(self) -> tuple[_Item, Outcome[_R]] | None:
        """`None` once every item has had its outcome."""
        if not self._in_flight:
            self._raise_unless_whole()
            return None
        task = next(iter(self._in_flight)) if self._ordered else self.arrivals.ended[0]
        item, handle = self._in_flight[task]
        outcome = handle.outcome
        assert outcome is not None
        if outcome.undone:
            self._error = self._error or self._cut_short()
        # Python raises a Ctrl-C only at a call or in a loop, so none may come after this point.
        del self.arrivals.ended[0]
        del self._in_flight[task]
        return item, outcome

    def _raise_unless_whole(self) -> None:
        if self._error is not None:
            raise self._error
        if self._refused or not self._input_ended:
            raise self._cut_short()

    def _cut_short(self) -> NotRunningError:
        name = self.engine.settings.name
        return NotRunningError(f"Supervisor {name} was shut down before map() had run every item.")

    def fill_from(self, items: Iterator[_Item]) -> None:
        try:
            self._fill_from(items)
        except BaseException as error:
            self.note_interruption(error)
            raise

    def _fill_from(self, items: Iterator[_Item]) -> None:
        """The input may be slow, so it takes only one item while an outcome is there to give."""
        while self.wants_item():
            try:
                item = next(items)
            except StopIteration:
                self.end_input()
            except Exception as error:
                self.end_input(error)
            else:
                self.take(item)
            if self.arrivals.ended and self.can_answer():
                return


class BlockingResults(Generic[_Item, _R]):
    """What `map_blocking` returns."""

    def __init__(self, batch: Batch[_Item, _R], items: Iterable[_Item]) -> None:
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
        if (result := batch.next_result()) is None:
            raise StopIteration
        return result


class AsyncResults(Generic[_Item, _R]):
    """What `map` returns. An async input is read by an asyncio task, so it holds up no outcome."""

    _reader: asyncio.Task[None] | None = None

    def __init__(
        self, batch: Batch[_Item, _R], items: Iterable[_Item] | AsyncIterable[_Item]
    ) -> None:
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
        if (result := batch.next_result()) is None:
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
        shutdown = asyncio.create_task(batch.wake_at_shutdown())
        try:
            await await_tasks(batch.engine, waiters, batch.can_answer)
        finally:
            shutdown.cancel()

    def __del__(self) -> None:
        if self._reader is not None:
            with suppress(RuntimeError):  # Its loop has closed.
                self._reader.get_loop().call_soon_threadsafe(self._reader.cancel)


async def _read(
    batch: Batch[_Item, Any], items: AsyncIterator[_Item], asked: asyncio.Event
) -> None:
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


def _most_running(engine: Engine, policy: Policy) -> int:
    settings = engine.settings
    pools = {"thread": settings.max_threads, "process": settings.max_processes}
    bounds = [settings.max_concurrent, policy.max_concurrent, pools.get(policy.run_in)]
    bounds += [limit.concurrent for limit in policy.limits]
    return min(filter(None, bounds), default=_IF_UNBOUNDED)
