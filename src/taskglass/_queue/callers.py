"""Runs the queue's statements on a caller's connection, and so inside its transaction.

No library is imported: a caller that has such a connection has imported it.
"""

import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from taskglass._model.errors import ConfigError
from taskglass._queue.database.statements import POSTGRES, SQLITE, Dialect, Row, bind, render

_Values: TypeAlias = Mapping[str, Any]
_DIALECTS = {dialect.name: dialect for dialect in (POSTGRES, SQLITE)}


class Caller(NamedTuple):
    """A connection of the application's. It has `execute`, `execute_async`, or both."""

    dialect: Dialect
    placeholder: str
    execute: Callable[[str, _Values], list[Row]] | None = None
    execute_async: Callable[[str, _Values], Awaitable[list[Row]]] | None = None

    def run(self, statement: str, **values: Any) -> list[Row]:
        if self.execute is None:
            raise ConfigError("This connection is async. Use the call that has no _blocking.")
        rendered = render(statement, self.dialect, self.placeholder)
        return self.execute(rendered.text, bind(rendered, values))

    async def run_async(self, statement: str, **values: Any) -> list[Row]:
        """A blocking connection may belong to this thread, so it is used here."""
        if self.execute_async is None:
            return self.run(statement, **values)
        rendered = render(statement, self.dialect, self.placeholder)
        return await self.execute_async(rendered.text, bind(rendered, values))


def caller_of(connection: Any) -> Caller:
    """Raises `ConfigError` for what is no connection that we know."""
    for module, names, adapt in _KINDS:
        loaded = sys.modules.get(module)
        if loaded and isinstance(connection, tuple(getattr(loaded, name) for name in names)):
            return adapt(connection)
    raise ConfigError(
        f"connection= cannot be a {type(connection).__qualname__}. Pass what your transaction is"
        " on: a connection of psycopg, asyncpg, sqlite3, aiosqlite or Django, or a session or"
        " connection of SQLAlchemy."
    )


def _dialect_named(name: str) -> Dialect:
    if name not in _DIALECTS:
        raise ConfigError(f"connection= leads to {name}, but a queue is in SQLite or PostgreSQL.")
    return _DIALECTS[name]


def _sqlite3(connection: Any) -> Caller:
    def execute(text: str, values: _Values) -> list[Row]:
        cursor = connection.cursor()
        cursor.row_factory = None
        return list(cursor.execute(text, values))

    return Caller(SQLITE, ":{name}", execute=execute)


def _aiosqlite(connection: Any) -> Caller:
    async def execute(text: str, values: _Values) -> list[Row]:
        async with connection.cursor() as cursor:
            cursor.row_factory = None
            await cursor.execute(text, values)
            return list(await cursor.fetchall())

    return Caller(SQLITE, ":{name}", execute_async=execute)


def _psycopg(connection: Any) -> Caller:
    from psycopg import Cursor
    from psycopg.rows import tuple_row

    def execute(text: str, values: _Values) -> list[Row]:
        with Cursor(connection, row_factory=tuple_row) as cursor:
            return cursor.execute(text.encode(), values, prepare=False).fetchall()

    return Caller(POSTGRES, "%({name})s", execute=execute)


def _psycopg_async(connection: Any) -> Caller:
    from psycopg import AsyncCursor
    from psycopg.rows import tuple_row

    async def execute(text: str, values: _Values) -> list[Row]:
        async with AsyncCursor(connection, row_factory=tuple_row) as cursor:
            await cursor.execute(text.encode(), values, prepare=False)
            return await cursor.fetchall()

    return Caller(POSTGRES, "%({name})s", execute_async=execute)


def _asyncpg(connection: Any) -> Caller:
    async def execute(text: str, values: _Values) -> list[Row]:
        return [tuple(row) for row in await connection.fetch(text, *values.values())]

    return Caller(POSTGRES, "${place}", execute_async=execute)


def _sqlalchemy(session: Any) -> Caller:
    sql = sys.modules["sqlalchemy"].text

    def execute(text: str, values: _Values) -> list[Row]:
        with _hiding_parameters():
            return _sqlalchemy_rows(session.execute(sql(text), values))

    return Caller(_sqlalchemy_dialect(session), ":{name}", execute=execute)


def _sqlalchemy_async(session: Any) -> Caller:
    sql = sys.modules["sqlalchemy"].text

    async def execute(text: str, values: _Values) -> list[Row]:
        with _hiding_parameters():
            return _sqlalchemy_rows(await session.execute(sql(text), values))

    return Caller(_sqlalchemy_dialect(session), ":{name}", execute_async=execute)


@contextmanager
def _hiding_parameters() -> Iterator[None]:
    """SQLAlchemy's errors would quote the job's arguments."""
    try:
        yield
    except sys.modules["sqlalchemy.exc"].StatementError as error:
        error.hide_parameters = True
        raise


def _sqlalchemy_dialect(session: Any) -> Dialect:
    connection = session if hasattr(session, "dialect") else session.get_bind()
    return _dialect_named(connection.dialect.name)


def _sqlalchemy_rows(result: Any) -> list[Row]:
    return [tuple(row) for row in result] if result.returns_rows else []


def _django(connection: Any) -> Caller:
    from asgiref.sync import sync_to_async

    def execute(text: str, values: _Values) -> list[Row]:
        with connection.cursor() as cursor:
            cursor.execute(text, values)
            return list(cursor.fetchall()) if cursor.description else []

    dialect = _dialect_named(connection.vendor)
    return Caller(dialect, "%({name})s", execute=execute, execute_async=sync_to_async(execute))


_KINDS: list[tuple[str, list[str], Callable[[Any], Caller]]] = [
    ("sqlite3", ["Connection"], _sqlite3),
    ("aiosqlite", ["Connection"], _aiosqlite),
    ("psycopg", ["Connection"], _psycopg),
    ("psycopg", ["AsyncConnection"], _psycopg_async),
    ("asyncpg", ["Connection"], _asyncpg),
    ("sqlalchemy.engine", ["Connection"], _sqlalchemy),
    ("sqlalchemy.orm", ["Session", "scoped_session"], _sqlalchemy),
    (
        "sqlalchemy.ext.asyncio",
        ["AsyncSession", "AsyncConnection", "async_scoped_session"],
        _sqlalchemy_async,
    ),
    ("django.utils.connection", ["ConnectionProxy"], _django),
    ("django.db.backends.base.base", ["BaseDatabaseWrapper"], _django),
]
