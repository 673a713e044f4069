"""Carries out a `JobQueue`'s calls, on our own connections or on a caller's."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from taskglass._model.errors import ConfigError
from taskglass._queue import schema
from taskglass._queue.callers import Caller, caller_of
from taskglass._queue.database.base import TIMEOUT
from taskglass._queue.database.statements import SQLITE
from taskglass._queue.enqueuing import NewJobs, OtherDatabaseError, insert
from taskglass._queue.local import LocalPeers
from taskglass._queue.pool import Pool
from taskglass._queue.settings import QueueSettings
from taskglass._queue.steps import Steps, await_steps, run_steps
from taskglass._queue.store import Store, VirtualNow, virtual_now_of

_R = TypeVar("_R")

_SECONDS_FOR_EACH_JOB = 0.0002
_NO_SUCH_TABLE = "42P01"


class Client:
    """For one process. Any thread may use it."""

    def __init__(self, settings: QueueSettings) -> None:
        self.peers = LocalPeers()
        self._settings = settings
        self._pool = Pool(settings.database, settings.name)

    def virtual_now(self) -> VirtualNow:
        clocks = [getattr(asyncio._get_running_loop(), "clock", None)]
        clocks += [engine.runtime.clock for engine in self.peers.engines()]
        return next(filter(None, map(virtual_now_of, clocks)), None)

    async def call(self, work: Callable[[Store], _R]) -> _R:
        return await self._pool.call(work, self.virtual_now())

    def call_blocking(self, work: Callable[[Store], _R]) -> _R:
        return self._pool.call_blocking(work, self.virtual_now())

    async def change(self, work: Callable[[Store], _R]) -> _R:
        """`call`, for work that the consumers and waiters of this process should hear of."""
        return await self.call(partial(self._change, work))

    def change_blocking(self, work: Callable[[Store], _R]) -> _R:
        return self.call_blocking(partial(self._change, work))

    def _change(self, work: Callable[[Store], _R], store: Store) -> _R:
        result = work(store)
        self.peers.wake_consumers()
        self.peers.wake_waiters()
        return result

    async def read(self, steps: Steps[_R], connection: object = None) -> _R:
        if connection is None:
            return await self.call(lambda store: run_steps(steps, store.run))
        caller = self._caller_of(connection)
        await self._identity_for(caller)
        with self._explaining_missing_tables():
            return await await_steps(steps, self._with_values(caller.run_async))

    def read_blocking(self, steps: Steps[_R], connection: object = None) -> _R:
        if connection is None:
            return self.call_blocking(lambda store: run_steps(steps, store.run))
        caller = self._caller_of(connection)
        self._identity_for_blocking(caller)
        with self._explaining_missing_tables():
            return run_steps(steps, self._with_values(caller.run))

    async def enqueue(self, new: NewJobs, connection: object) -> list[str]:
        if not new.encoded_args:
            return []
        if connection is None:
            return await self.call(partial(self._insert, new))
        caller = self._caller_of(connection)
        steps = self._insert_as_caller(new, await self._identity_for(caller))
        with self._explaining_missing_tables():
            return await await_steps(steps, self._with_values(caller.run_async))

    def enqueue_blocking(self, new: NewJobs, connection: object) -> list[str]:
        if not new.encoded_args:
            return []
        if connection is None:
            return self.call_blocking(partial(self._insert, new))
        caller = self._caller_of(connection)
        steps = self._insert_as_caller(new, self._identity_for_blocking(caller))
        with self._explaining_missing_tables():
            return run_steps(steps, self._with_values(caller.run))

    def _insert(self, new: NewJobs, store: Store) -> list[str]:
        store.connection.allow(TIMEOUT + _SECONDS_FOR_EACH_JOB * (len(new.encoded_args) - 1))
        try:
            ids = run_steps(insert(new, store.identity), store.run)
        except OtherDatabaseError:  # The tables were made anew, or have been migrated.
            store.identity = schema.prepare(self._settings.database, store.connection)
            ids = run_steps(insert(new, store.identity), store.run)
        store.connection.tell_consumers()
        self.peers.wake_consumers()
        return ids

    def _insert_as_caller(self, new: NewJobs, identity: str) -> Steps[list[str]]:
        try:
            ids = yield from insert(new, identity)
        except OtherDatabaseError:
            self._pool.close()  # If the tables were made anew, the next call finds that out.
            raise self._other_database() from None
        self.peers.wake_consumers()  # They look a few times more, and so see the commit soon.
        return ids

    def _caller_of(self, connection: object) -> Caller:
        caller = caller_of(connection)
        if caller.dialect is not self._settings.database.dialect:
            raise self._other_database()
        return caller

    @contextmanager
    def _explaining_missing_tables(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            causes = error, error.__cause__  # An ORM wraps its driver's error.
            if any(getattr(each, "sqlstate", None) == _NO_SUCH_TABLE for each in causes):
                raise self._other_database() from None
            raise

    def _other_database(self) -> ConfigError:
        return ConfigError(
            f"connection= leads to another database than the queue's, which is"
            f" {self._settings.database.description}. A job can only join a transaction of the"
            " database that it is stored in, with the queue's tables on the search path."
        )

    def _with_values(self, run: Callable[..., _R]) -> Callable[..., _R]:
        now = self.virtual_now()
        return partial(run, queue=self._settings.name, now=now and now())

    async def _identity_for(self, caller: Caller) -> str:
        if caller.dialect is SQLITE:
            return await await_steps(self._prepare_sqlite(), caller.run_async)
        return self._pool.identity or await self.call(_identity_of)

    def _identity_for_blocking(self, caller: Caller) -> str:
        if caller.dialect is SQLITE:
            return run_steps(self._prepare_sqlite(), caller.run)
        return self._pool.identity or self.call_blocking(_identity_of)

    def _prepare_sqlite(self) -> Steps[str]:
        """The caller may hold the one write lock, so our own connection could make no table."""
        database = self._settings.database
        [(file,)] = yield "SELECT file FROM pragma_database_list WHERE name = 'main'", {}
        if not database.is_in_file(file):
            raise self._other_database()
        if not (yield "SELECT 1 FROM sqlite_master WHERE name = 'taskglass_format'", {}):
            yield "SAVEPOINT taskglass_schema", {}
            for statement in schema.statements(database.dialect):
                yield statement, {}
            yield "RELEASE taskglass_schema", {}
        rows: list[Any] = yield schema.READ_FORMAT, {}
        return schema.identity_in(rows, database)

    def close(self) -> None:
        self._pool.close()


def _identity_of(store: Store) -> str:
    return store.identity
