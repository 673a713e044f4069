"""Keeps a `PostgresLeader`'s records in a table, through a connection apart from the lock's."""

import json
from collections.abc import Collection
from typing import Any

from taskglass._singletons.leaders.store import MAX_TEXT, NoStoreError, RecordError, Store
from taskglass._util.postgres_session import Session

_COLUMNS = "key text PRIMARY KEY, record text, alive_until timestamptz"
_TEXT = f"left(record, {MAX_TEXT})"
_IDLE_LIMIT = 60.0  # It is used every second, so the server may drop one that a lost host left.

# The catalog shows a table even to a role that may not use it, or that searches other schemas.
_FIND_TABLE = (
    "SELECT relnamespace::regnamespace FROM pg_class"
    " WHERE relname = $1 AND relkind IN ('r', 'p') AND relpersistence <> 't' ORDER BY oid"
)

_NO_TABLE = "42P01"
_NO_RIGHT = "42501"
_CANNOT_CREATE = (_NO_RIGHT, "3F000", "53100")  # Or no schema, or a full disk.
_CREATED_MEANWHILE = ("23505", "42P07", "42710")
# A read-only database, no schema, no right or a wrong table, a full disk, and damaged data.
_LASTING = ("25", "3F", "42", "53100", "XX")


class PostgresStore(Store):
    """A row holds either a record or, by the server's clock, until when a process counts as alive.

    Each change is one statement, so a frozen client holds no row's lock.
    """

    def __init__(self, options: dict[str, Any], table: str, patience: float) -> None:
        self._options = options
        self._name = table
        self._patience = patience
        self._schema = ""  # Like the role, it is quoted, and is known once there is a session.
        self._role = ""
        self._session: Session | None = None

    def keys(self) -> list[str]:
        return [str(key) for (key,) in self._ask("SELECT key FROM {} WHERE record IS NOT NULL")]

    def read(self, keys: Collection[str]) -> dict[str, str]:
        query = f"SELECT key, {_TEXT} FROM {{}} WHERE key IN (SELECT json_array_elements_text($1))"
        rows = self._ask(query, json.dumps(list(keys)))
        return {str(key): text for key, text in rows if text is not None}

    def swap(self, key: str, old: str | None, new: str | None, *, reserve: bool = False) -> bool:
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

    def place_of(self, key: str) -> str:
        return f"the row of {self._table} whose key is '{key}'"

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
        session = self._session
        self._session = None
        if session is not None:
            session.close()

    @property
    def _table(self) -> str:
        return f"{self._schema}.{self._name}"

    def _ask(self, query: str, *values: str | None) -> list[list[str | None]]:
        try:
            session = self._session or self._connect()
            return session.rows(query.format(self._table), *values)
        except Exception as error:
            self.close()
            state = _state_of(error)
            if state == _NO_TABLE or not state.startswith(_LASTING):
                raise  # The next connection makes a table that was dropped.
            raise RecordError(f"{error}. {self._advice(state)}") from error

    def _advice(self, state: str) -> str:
        if state != _NO_RIGHT:
            return f"The records are in the table {self._name}."
        return (
            f"Have the table's owner run: GRANT USAGE ON SCHEMA {self._schema} TO {self._role};"
            f" GRANT SELECT, INSERT, UPDATE, DELETE ON {self._table} TO {self._role};"
        )

    def _find_table(self, session: Session) -> bool:
        schemas = [str(schema) for (schema,) in session.rows(_FIND_TABLE, self._name)]
        if len(schemas) > 1:  # Processes that used one each would all run the singletons.
            raise RecordError(
                f"The schemas {' and '.join(schemas)} each have a table {self._name}. Drop all"
                " but the one in use, or give each service a leader name of its own."
            )
        if schemas:
            self._schema = schemas[0]
        return bool(schemas)

    def _create_table(self, session: Session) -> None:
        create = f"CREATE TABLE {self._name} ({_COLUMNS})"
        try:
            session.rows(create)
        except Exception as error:
            if _state_of(error) in _CANNOT_CREATE:
                raise NoStoreError(
                    f"{error}. Let this role create tables, or have another run: {create};"
                    f" GRANT SELECT, INSERT, UPDATE, DELETE ON {self._name} TO {self._role};"
                ) from error
            if _state_of(error) not in _CREATED_MEANWHILE:
                raise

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
        self._role = str(session.value("SELECT quote_ident(current_user)"))
        if not self._find_table(session):
            self._create_table(session)
            self._find_table(session)
        return session


def _state_of(error: Exception) -> str:
    return getattr(error, "sqlstate", None) or ""
