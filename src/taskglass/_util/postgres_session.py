"""A connection to PostgreSQL whose every query has a deadline, and that a fork leaves alone."""

from __future__ import annotations

import os
import selectors
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from taskglass._util.forks import at_fork
from taskglass._util.sockets import Selector

if TYPE_CHECKING:
    from psycopg.pq.abc import PGconn, PGresult

_open: set[PGconn] = set()

# No rotation through a pool's sessions gives each of two clients one session under this order.
_POOLER_PROBE = (0, 1, 1, 0, 0, 1, 0, 1, 1, 0)


class Session:
    """Each query is a transaction of its own, unless one was begun."""

    def __init__(self, options: dict[str, Any], timeout: float) -> None:
        import psycopg

        self._options = options
        self.timeout = timeout
        self._connection = psycopg.connect(**options)
        self._raw = self._connection.pgconn
        self._prepared: dict[str, bytes] = {}
        _open.add(self._raw)

    def close(self) -> None:
        self._connection.close()
        _open.discard(self._raw)

    def value(self, query: str, *values: str | None) -> str | None:
        """The query's first value, if it has one."""
        rows = self.rows(query, *values)
        return rows[0][0] if rows else None

    def value_if_writable(self, expression: str) -> str | None:
        """The expression's value. A switchover may make the server read-only under a session."""
        [(read_only, value)] = self.rows(
            f"SELECT current_setting('transaction_read_only'), {expression}"
        )
        if read_only == "on":
            raise ConnectionError("The database has become read-only.")
        return value

    def rows(self, query: str, *values: str | None) -> list[list[str | None]]:
        """The query's rows, as text."""
        return _text_rows(self.result(query, values))

    def result(
        self, query: str, values: Sequence[str | None], *, prepare: bool = False
    ) -> PGresult:
        """Not psycopg's `execute`, which waits forever on a frozen connection."""
        encoded = [value if value is None else value.encode() for value in values]
        if not prepare:
            self._raw.send_query_params(query.encode(), encoded)
            return self._answer()
        if query not in self._prepared:
            name = f"taskglass_{len(self._prepared)}".encode()
            self._raw.send_prepare(name, query.encode())
            self._answer()
            self._prepared[query] = name
        self._raw.send_query_prepared(self._prepared[query], encoded)
        return self._answer()

    def fileno(self) -> int:
        return self._raw.socket

    def take_notifications(self) -> bool:
        """Whether any have come. Raises if the server has hung up."""
        self._raw.consume_input()
        return bool(list(iter(self._raw.notifies, None)))

    def is_direct(self) -> bool:
        """Whether no pooler is in between, which would make up the server's process id."""
        return self.value("SELECT pg_backend_pid()") == str(self._raw.backend_pid)

    def _answer(self) -> PGresult:
        raw = self._raw
        deadline = time.monotonic() + self.timeout
        with Selector() as selector:
            selector.register(raw.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while raw.flush():
                self._wait(selector, deadline)
            selector.modify(raw.socket, selectors.EVENT_READ)
            results: list[PGresult] = []
            while True:
                while raw.is_busy():
                    self._wait(selector, deadline)
                if (result := raw.get_result()) is None:
                    break
                results.append(result)
        return _checked(results[0])

    def _wait(self, selector: selectors.BaseSelector, deadline: float) -> None:
        if not selector.select(deadline - time.monotonic()):
            raise TimeoutError(f"PostgreSQL did not answer within {self.timeout:g} s.")
        self._raw.consume_input()

    def shares_its_backend(self) -> bool:
        """Whether a pooler lends our server process to others. Asking leaves no trace in it."""
        if self.is_direct():
            return False
        ask = "SELECT pg_backend_pid()"
        seen: tuple[set[str | None], ...] = ({self.value(ask)}, set())
        with closing(Session(self._options, self.timeout)) as other:
            for turn in _POOLER_PROBE:
                try:
                    seen[turn].add((self, other)[turn].value(ask))
                except TimeoutError:
                    if not turn:
                        raise
                    # A full pool in session mode. In a busy one that is shared, we would wait too.
                    seen[0].add(self.value(ask))
                    break
        return len(seen[0]) > 1 or len(seen[1]) > 1 or seen[0] == seen[1]


def _checked(result: PGresult) -> PGresult:
    from psycopg import OperationalError
    from psycopg.pq import DiagnosticField, ExecStatus

    if result.status == ExecStatus.FATAL_ERROR:
        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        error = OperationalError(message.decode(errors="replace").strip())
        error.sqlstate = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
        raise error
    return result


def _text_rows(result: PGresult) -> list[list[str | None]]:
    cells = (
        [result.get_value(row, column) for column in range(result.nfields)]
        for row in range(result.ntuples)
    )
    return [[c if c is None else c.decode(errors="replace") for c in row] for row in cells]


def _disown_after_fork() -> None:
    """A child's copy of a socket would keep the session alive, and `close` there would end it."""
    while _open:
        from psycopg import OperationalError

        with suppress(OperationalError), open(os.devnull, "rb") as nothing:  # Lost already.
            os.dup2(nothing.fileno(), _open.pop().socket, inheritable=False)


at_fork(after_in_child=_disown_after_fork)
