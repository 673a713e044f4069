"""Which database a `JobQueue`'s location names."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from taskglass._model.declare.checks import wrong
from taskglass._model.declare.dsn import looks_like_dsn, read_dsn
from taskglass._model.errors import ConfigError
from taskglass._queue.database.base import Connection, Database
from taskglass._queue.database.statements import Dialect

_SQLITE_URL = re.compile(r"sqlite(\+\w+)?://(/|$)")  # As SQLAlchemy writes it.
_OTHER_URL = re.compile(r"\s*(?!postgres)([\w+]+)://")


def database_at(location: object, queue: str) -> Database:
    """It does no I/O, and does not call a location that is a function."""
    if callable(location):
        return _MovingDatabase(location, queue)
    if isinstance(location, str):
        location = _SQLITE_URL.sub("", location, 1) if _SQLITE_URL.match(location) else location
        if other := _OTHER_URL.match(location):
            raise ConfigError(
                f"A JobQueue cannot use {other[1]}. Give it the path of a SQLite file, or a DSN"
                ' such as "postgresql://user:password@host/db".'
            )
        if looks_like_dsn(location):
            options = read_dsn(location, "A JobQueue on PostgreSQL")
            from taskglass._queue.database.postgres import PostgresDatabase

            return PostgresDatabase(options, queue)
    path = os.fsdecode(location) if isinstance(location, str | os.PathLike) else ""
    if path.strip() in ("", ":memory:") or "\0" in path:
        shown = location if isinstance(location, str) else type(location)
        raise wrong("location", shown, "the path of a SQLite file, or a PostgreSQL DSN")
    from taskglass._queue.database.sqlite import SqliteDatabase

    return SqliteDatabase(Path(path).expanduser().absolute())


class _MovingDatabase(Database):
    """Asks a function for its location at each use, since a test runner may change that."""

    def __init__(self, locate: Callable[[], object], queue: str) -> None:
        self._locate = locate
        self._queue = queue
        self._last: tuple[object, Database] | None = None

    def _current(self) -> Database:
        location = self._locate()
        last = self._last
        if last is None or last[0] != location:
            last = self._last = location, self._database_at(location)
        return last[1]

    def _database_at(self, location: object) -> Database:
        if isinstance(location, str) and location.startswith("file:"):  # A URI of SQLite's.
            from taskglass._queue.database.sqlite import SqliteDatabase

            return SqliteDatabase(Path(location), uri=location)
        return database_at(location, self._queue)

    @property
    def dialect(self) -> Dialect:
        return self._current().dialect

    @property
    def description(self) -> str:
        return "a database not yet used" if self._last is None else self._last[1].description

    def is_in_file(self, file: str) -> bool:
        return self._current().is_in_file(file)

    def connect(self) -> Connection:
        return self._current().connect()
