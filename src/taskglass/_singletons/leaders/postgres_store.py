"""Keeps a `PostgresLeader`'s records in a table, through a connection apart from the lock's."""

import json
from collections.abc import Collection
from typing import Any

from taskglass._singletons.leaders.postgres_session import Session
from taskglass._singletons.leaders.store import MAX_TEXT, RecordError, Store

_COLUMNS = "key text PRIMARY KEY, record text, alive_until timestamptz"
_TEXT = f"left(record, {MAX_TEXT})"
_IDLE_LIMIT = 60.0  # It is used every second, so the server may drop one that a lost host left.

_NO_TABLE = "42P01"
_CREATED_MEANWHILE = ("23505", "42P07", "42710")
# A read-only database, no schema, no right or a wrong table, a full disk, and damaged data.
_LASTING = ("25", "3F", "42", "53100", "XX")


class PostgresStore(Store):
    """A row holds either a record or, by the server's clock, until when a process counts as alive.

    Each change is one statement, so a frozen client holds no row's lock.
    """

    def __init__(self, options: dict[str, Any], table: str, patience: float) -> None:
        self._options, self._table, self._patience = options, table, patience
        self._session: Session | None = None

    def keys(self) -> list[str]:
        return [str(key) for (key,) in self._ask("SELECT key FROM {} WHERE record IS NOT NULL")]

    def read(self, keys: Collection[str]) -> dict[str, str]:
        query = f"SELECT key, {_TEXT} FROM {{}} WHERE key IN (SELECT json_array_elements_text($1))"
        rows = self._ask(query, json.dumps(list(keys)))
        return {str(key): text for key, text in rows if text is not None}

    def swap(self, key: str, old: str | None, new: str | None) -> bool:
        if old is None:
            query = (
                "INSERT INTO {} AS t (key, record) VALUES ($1, $2) ON CONFLICT (key)"
                " DO UPDATE SET record = $2 WHERE t.record IS NULL RETURNING 1"
            )
            return bool(self._ask(query, key, new))
        unchanged = f"WHERE key = $1 AND {_TEXT} = $2 RETURNING 1"
        if new is None:
            return bool(self._ask("DELETE FROM {} " + unchanged, key, old))
        return bool(self._ask("UPDATE {} SET record = $3 " + unchanged, key, old, new))

    def keep_alive(self, name: str) -> None:
        self._ask(
            "INSERT INTO {} (key, alive_until) VALUES ($1, clock_timestamp() + $2::interval)"
            " ON CONFLICT (key) DO UPDATE SET alive_until = excluded.alive_until",
            name,
            f"{self._patience:f} seconds",
        )

    def is_alive(self, name: str) -> bool:
        query = "SELECT 1 FROM {} WHERE key = $1 AND alive_until > clock_timestamp()"
        return bool(self._ask(query, name))

    def forget(self, name: str) -> None:
        self._ask("DELETE FROM {} WHERE key = $1", name)

    def forget_dead(self) -> None:
        self._ask("DELETE FROM {} WHERE alive_until < clock_timestamp()")

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()

    def _ask(self, query: str, *values: str | None) -> list[list[str | None]]:
        try:
            return self._ask_with_table(query.format(self._table), values)
        except Exception as error:
            self.close()
            if not _state_of(error).startswith(_LASTING):
                raise
            raise RecordError(
                f"{error}. Let this role create tables, or have another run: CREATE TABLE"
                f" {self._table} ({_COLUMNS}); GRANT ALL ON {self._table} TO <this role>;"
            ) from error

    def _ask_with_table(self, query: str, values: tuple[str | None, ...]) -> list[list[str | None]]:
        session = self._session or self._connect()
        try:
            return session.rows(query, *values)
        except Exception as error:
            if _state_of(error) != _NO_TABLE:
                raise
        try:  # Only now, since even IF NOT EXISTS needs the right to create.
            session.rows(f"CREATE TABLE {self._table} ({_COLUMNS})")
        except Exception as error:
            if _state_of(error) not in _CREATED_MEANWHILE:
                raise
        return session.rows(query, *values)

    def _connect(self) -> Session:
        options = self._options | {"client_encoding": "UTF8"}
        self._session = session = Session(options, self._patience)
        settings = {
            "statement_timeout": round(self._patience * 1_000),  # Else a locked table piles us up.
            "idle_session_timeout": round(_IDLE_LIMIT * 1_000),
            "default_transaction_isolation": "read committed",
        }
        calls = (f"set_config('{name}', '{value}', false)" for name, value in settings.items())
        session.rows(f"SELECT {', '.join(calls)}")
        return session


def _state_of(error: Exception) -> str:
    return getattr(error, "sqlstate", None) or ""
