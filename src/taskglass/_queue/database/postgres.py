"""A queue in PostgreSQL, for any number of hosts."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from zlib import crc32

import psycopg
from psycopg.pq.abc import PGresult

from taskglass._model.errors import ConfigError, QueueError
from taskglass._queue.database.base import TIMEOUT, Connection, Database
from taskglass._queue.database.statements import POSTGRES, Row, bind, render
from taskglass._util.postgres_session import Session
from taskglass._util.sockets import readable

# A consumer looks again this long after each notification, so those in between can be left out.
NOTIFY_SPACING = 0.005

_READERS: dict[int, Callable[[bytes], object]] = {
    16: b"t".__eq__,
    20: int,
    23: int,
    701: float,
}
_NO_RIGHT = "42501"

# Plans are kept, and one that was made for an empty table must still suit a million rows.
_PLANNING = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
    "default_transaction_isolation": "read committed",
}


class PostgresDatabase(Database):
    """`options` are those of a DSN."""

    dialect = POSTGRES

    def __init__(self, options: dict[str, Any], queue: str) -> None:
        self.channel = f"taskglass_{crc32(queue.encode()):08x}"
        self.options: dict[str, Any] = {
            "connect_timeout": round(TIMEOUT),
            "fallback_application_name": f"taskglass queue:{queue}",
            "target_session_attrs": "read-write",
            **options,
            "client_encoding": "UTF8",
        }

    @property
    def description(self) -> str:
        options = self.options
        shown = [f"{key}={options[key]}" for key in ("host", "port", "dbname") if key in options]
        return f"PostgreSQL ({' '.join(shown)})" if shown else "PostgreSQL"

    def connect(self) -> Connection:
        return _PostgresConnection(self)


class _PostgresConnection(Connection):
    """Behind a pooler it keeps no state in its session: no settings, plans or `LISTEN`."""

    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        self._listening = False
        self._notified_at = 0.0
        try:
            self._session = Session(database.options, TIMEOUT)
        except (psycopg.Error, OSError) as error:
            raise self._explain(error, "Check the DSN, and that the server is up.") from None
        with self._closed_on_error():
            self._direct = self._session.is_direct()
            self._set_up()

    def _set_up(self) -> None:
        if self._session.value("SHOW server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise ConfigError("A JobQueue needs a database whose encoding is UTF8.")
        if self._direct:
            settings = [f"set_config('{k}', '{v}', false)" for k, v in _PLANNING.items()]
            self._session.rows(f"SELECT {', '.join(settings)}")

    @contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        """After a timeout or a Ctrl-C, an answer may still be on its way."""
        try:
            yield
        except (psycopg.Error, OSError) as error:
            self.close()
            raise error if isinstance(error, QueueError) else self._explain(error) from None
        except BaseException:
            self.close()
            raise

    def _explain(self, error: Exception, advice: str = "") -> Exception:
        place = self._database.description
        reason = " ".join(str(error).split()).rstrip(".")
        if getattr(error, "sqlstate", None) == _NO_RIGHT:
            return ConfigError(
                f"{place} refused: {reason}. Have the tables' owner run the SQL that `taskglass"
                " queue schema` prints, and grant this role SELECT, INSERT, UPDATE and DELETE on"
                " each table taskglass_*."
            )
        return QueueError(f"The queue's database {place} failed: {reason}. {advice}".rstrip())

    def run(self, statement: str, values: Mapping[str, Any]) -> list[Row]:
        rendered = render(statement, POSTGRES, "${place}")
        texts = [None if v is None else str(v) for v in bind(rendered, values).values()]
        with self._closed_on_error():
            return _rows_of(self._session.result(rendered.text, texts, prepare=self._direct))

    @contextmanager
    def transaction(self, exclusive: str | None = None) -> Iterator[None]:
        with self._closed_on_error():
            self.run("BEGIN ISOLATION LEVEL READ COMMITTED", {})
            # If this process freezes, its locks must not hold up the others for long.
            self.run("SET LOCAL idle_in_transaction_session_timeout = 2000", {})
            if exclusive is not None:
                key = crc32(f"taskglass:{exclusive}".encode())
                self.run("SELECT pg_advisory_xact_lock(:key)", {"key": key})
            yield
            self.run("COMMIT", {})

    def has_table(self, name: str) -> bool:
        # Not `to_regclass`, whose cache may not know of a table that was made while we waited.
        statement = (
            "SELECT 1 FROM pg_tables WHERE tablename = :name"
            " AND schemaname = ANY (current_schemas(false))"
        )
        return bool(self.run(statement, {"name": name}))

    def allow(self, seconds: float) -> None:
        self._session.timeout = seconds

    def is_usable(self) -> bool:
        """A server says nothing to an idle session, unless it is hanging up."""
        try:
            return not readable([self._session], 0)
        except psycopg.Error:
            return False

    def tell_consumers(self) -> None:
        # Not inside the job's own transaction, where it would make all commits take turns.
        if time.monotonic() >= self._notified_at + NOTIFY_SPACING:
            with suppress(QueueError, ConfigError):  # They poll too.
                self.run(f"NOTIFY {self._database.channel}", {})
            self._notified_at = time.monotonic()

    def wait_for_news(self, wakeup: socket.socket, timeout: float) -> bool:
        with self._closed_on_error():
            if self._direct and not self._listening:
                self._session.rows(f"LISTEN {self._database.channel}")
                self._listening = True
            if self._session.take_notifications():
                return True
            return readable([self._session, wakeup], timeout) and self._session.take_notifications()

    def close(self) -> None:
        self._session.close()


def _rows_of(result: PGresult) -> list[Row]:
    readers = [_READERS.get(result.ftype(column), bytes.decode) for column in range(result.nfields)]
    cell = result.get_value
    return [
        tuple(
            None if (raw := cell(row, column)) is None else read(raw)
            for column, read in enumerate(readers)
        )
        for row in range(result.ntuples)
    ]
