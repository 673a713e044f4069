"""Which database a `JobQueue`'s location names."""

import os
import re
from pathlib import Path

from taskglass._model.declare.checks import wrong
from taskglass._model.declare.dsn import looks_like_dsn, read_dsn
from taskglass._model.errors import ConfigError
from taskglass._queue.database.base import Database

_SQLITE_URL = re.compile(r"sqlite(\+\w+)?://(/|$)")  # As SQLAlchemy writes it.
_OTHER_URL = re.compile(r"\s*(?!postgres)([\w+]+)://")


def database_at(location: object, queue: str) -> Database:
    """It does no I/O."""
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
