"""Elects a leader among many hosts, with a session advisory lock of PostgreSQL."""

import os
from collections.abc import Generator
from contextlib import closing
from typing import Any

from taskglass._model.declare import checks
from taskglass._model.declare.checks import Duration
from taskglass._model.declare.dsn import read_dsn
from taskglass._model.errors import ConfigError
from taskglass._singletons.leaders.base import STOP_MARGIN, Leader
from taskglass._singletons.leaders.store import Store

_SHORTEST_LEASE = 1
_LONGEST_LEASE = 3_600
_CONNECT_TIMEOUT = 5


class PostgresLeader(Leader):
    """The process that holds the advisory lock `name` in the database `dsn` leads.

    It needs PostgreSQL 14 or later, and two connections for each process: direct, or through a
    pooler in session mode. It creates one table for `name`, which lets schedules outlive a process.
    Give every process the same `lease`.

    Args:
        dsn: A URL or `key=value` pairs. The `PG*` variables fill in the rest.
        name: What the processes of one service share, and other services do not.
        lease: How long a leader goes on with no answer from the server: 1 to 3,600 s. A takeover
            after a crash takes about as long.
    """

    lease: float

    def __init__(self, dsn: str, name: str, *, lease: Duration = 5) -> None:
        from hashlib import sha256

        options = read_dsn(dsn, "PostgresLeader")
        self._name = checks.label("name", name)
        self.lease = checks.seconds("lease", lease)
        if not _SHORTEST_LEASE <= self.lease <= _LONGEST_LEASE:
            raise checks.wrong("lease", lease, f"{_SHORTEST_LEASE} to {_LONGEST_LEASE} seconds")
        self.poll_interval = min(self.lease / 5, 0.5)
        self._key = int.from_bytes(sha256(f"taskglass:{self._name}".encode()).digest()[:8]) >> 1
        self._options: dict[str, Any] = {
            "connect_timeout": _CONNECT_TIMEOUT,
            "fallback_application_name": f"taskglass:{self._name}",
            **options,
            # A replica, or a primary that was made read-only, would grant a lock of its own.
            "target_session_attrs": "read-write",
        }

    def campaign(self) -> Generator[bool, None, None]:
        """Connect, try for the lock, and keep checking that the session which took it answers."""
        from taskglass._util.postgres_session import Session

        # By then a silent leader has stopped, so the server may end its session and free the lock.
        patience = self.lease + STOP_MARGIN
        # If a pooler that passed the check swaps sessions after all, the new one lacks our mark.
        mark = os.urandom(8).hex()
        take = (
            f"CASE WHEN pg_try_advisory_lock({self._key})"
            f" THEN set_config('taskglass.leader', '{mark}', false) END"
        )
        check = "current_setting('taskglass.leader', true)"
        with closing(Session(self._options, patience)) as session:
            if not session.shares_its_backend():
                session.value(f"SET idle_session_timeout = {round(patience * 1000)}")
                while session.value_if_writable(take) != mark:
                    yield False
                while session.value_if_writable(check) == mark:
                    yield True
        raise ConfigError(
            "PostgresLeader's connection does not stay with one session. Transaction pooling"
            " is not supported: connect directly, or through a pooler in session mode."
        )

    def _new_store(self, *, durable: bool) -> Store:
        from taskglass._singletons.leaders.postgres_store import PostgresStore
        from taskglass._singletons.leaders.record import safe_name

        # A table for each name, so that services with different roles can share a database.
        table = f"taskglass_{safe_name(self._name, 40)}_{self._key >> 31:08x}"
        return PostgresStore(self._options, table, self.lease + STOP_MARGIN)

    def __repr__(self) -> str:
        return f"<PostgresLeader {self._name}>"
