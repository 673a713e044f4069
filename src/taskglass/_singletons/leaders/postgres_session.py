"""A connection to PostgreSQL whose every query has a deadline, and that a fork leaves alone."""

from __future__ import annotations

import os
import selectors
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from taskglass._util.forks import at_fork

if TYPE_CHECKING:
    from psycopg.pq.abc import PGconn, PGresult

_open: set[PGconn] = set()

# No rotation through a pool's sessions gives each of two clients one session under this order.
_POOLER_PROBE = (0, 1, 1, 0, 0, 1, 0, 1, 1, 0)


class Session:
    """Each query is a transaction of its own."""

    def __init__(self, options: dict[str, Any], timeout: float) -> None:
        import psycopg

        self._options = options
        self._timeout = timeout
        self._connection = psycopg.connect(**options)
        self._raw = self._connection.pgconn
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
        """The query's rows. Not `execute`, which waits forever on a frozen connection."""
        raw = self._raw
        deadline = time.monotonic() + self._timeout
        raw.send_query_params(query.encode(), [v if v is None else v.encode() for v in values])
        # Unlike epoll, poll needs no descriptor, so running out of them does not cost the lock.
        with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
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
        return [row for result in results for row in _rows_of(result)]

    def _wait(self, selector: selectors.BaseSelector, deadline: float) -> None:
        if not selector.select(deadline - time.monotonic()):
            raise TimeoutError(f"PostgreSQL did not answer within {self._timeout:g} s.")
        self._raw.consume_input()

    def shares_its_backend(self) -> bool:
        """Whether a pooler lends our server process to others. Asking leaves no trace in it."""
        ask = "SELECT pg_backend_pid()"
        if (ours := self.value(ask)) == str(self._raw.backend_pid):  # A pooler makes that one up.
            return False
        seen: tuple[set[str | None], ...] = ({ours}, set())
        with closing(Session(self._options, self._timeout)) as other:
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


def _rows_of(result: PGresult) -> list[list[str | None]]:
    from psycopg import OperationalError
    from psycopg.pq import DiagnosticField, ExecStatus

    if result.status == ExecStatus.FATAL_ERROR:
        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        error = OperationalError(message.decode(errors="replace").strip())
        error.sqlstate = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
        raise error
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
