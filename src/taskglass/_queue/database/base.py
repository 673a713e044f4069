"""What the queue asks of a database."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing
from typing import Any

from taskglass._queue.database.statements import Dialect, Row

TIMEOUT = 5.0


class Connection(ABC):
    """For one thread at a time. Its methods raise `QueueError` or `ConfigError`."""

    @abstractmethod
    def run(self, statement: str, values: Mapping[str, Any]) -> list[Row]:
        """Outside `transaction`, a statement commits by itself."""

    @abstractmethod
    def transaction(self, exclusive: str | None = None) -> AbstractContextManager[None]:
        """Of all transactions that give the same name as `exclusive`, one runs at a time."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def allow(self, seconds: float) -> None:
        """How long a statement may take from now on, in place of `TIMEOUT`."""

    @abstractmethod
    def is_usable(self) -> bool:
        """False if the other side has hung up since it was last used."""

    @abstractmethod
    def tell_consumers(self) -> None:
        """Something has been committed that they should look at. It never raises."""

    @abstractmethod
    def wait_for_news(self, wakeup: socket.socket, timeout: float) -> bool:
        """Wait until `wakeup` is readable, or there may be new jobs, for which it returns True."""

    def extend_lease(self, owner: str, seconds: float) -> bool:
        """If it is waiting for a lock that stops all writers, keep a lease alive with no write.

        Returns whether it did. Any thread may call this and `end_lease_extension`.
        """
        return False

    def end_lease_extension(self, owner: str) -> None:
        """The table has a later lease, or the process needs none."""
        return

    @abstractmethod
    def close(self) -> None: ...


class Database(ABC):
    """Holds only settings."""

    @property
    @abstractmethod
    def dialect(self) -> Dialect: ...

    @property
    @abstractmethod
    def description(self) -> str:
        """It is for messages, so it has no password and never raises."""

    def is_in_file(self, file: str) -> bool:
        """Whether this is the file that a SQLite connection reports."""
        return False

    def has_table(self, name: str) -> bool:
        """It makes and changes nothing, whatever the location turns out to be."""
        with closing(self.connect()) as connection:
            return connection.has_table(name)

    @abstractmethod
    def connect(self) -> Connection: ...
