"""One queue in its database, through one connection."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from taskglass._engine.base import VirtualClock
from taskglass._queue import schema
from taskglass._queue.database.base import Database
from taskglass._queue.database.statements import Row

VirtualNow: TypeAlias = Callable[[], float] | None

_FARTHEST = 1e12  # Seconds. It is past the year 9999, so no time that we write is changed.


def virtual_now_of(clock: object) -> VirtualNow:
    """In virtual time, jobs are due by that clock and not by the database's."""
    return (lambda: clock.wall_ns() / 1e9) if type(clock) is VirtualClock else None


def _bounded(row: Row) -> Row:
    """Somebody may have stored an infinite time, or NaN, which PostgreSQL sorts after all else."""
    for value in row:
        if type(value) is float and not -_FARTHEST <= value <= _FARTHEST:
            return tuple(
                max(-_FARTHEST, min(_FARTHEST, each)) if type(each) is float else each
                for each in row
            )
    return row


class Store:
    """Gives each statement the values `:queue` and `:now`. Making one connects."""

    def __init__(self, database: Database, queue: str, virtual_now: VirtualNow = None) -> None:
        self.queue = queue
        self.connection = database.connect()
        self.virtual_now = virtual_now
        try:
            self.identity = schema.prepare(database, self.connection)
        except BaseException:
            self.connection.close()
            raise

    def run(self, statement: str, **values: Any) -> list[Row]:
        now = None if self.virtual_now is None else self.virtual_now()
        rows = self.connection.run(statement, {"queue": self.queue, "now": now, **values})
        return list(map(_bounded, rows))

    def now(self) -> float:
        """The Unix time by which jobs are due."""
        [(now,)] = self.run("SELECT {now}")
        return float(now)

    def transaction(self, exclusive: str | None = None) -> AbstractContextManager[None]:
        """In this queue, one transaction at a time has the name `exclusive`."""
        return self.connection.transaction(exclusive and f"{self.queue}:{exclusive}")

    def close(self) -> None:
        self.connection.close()
