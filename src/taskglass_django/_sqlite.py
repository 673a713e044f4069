"""Lets a project's connections share a SQLite database with a worker, which writes all the time."""

import sqlite3
import time
from collections.abc import Callable
from typing import Any

_PATIENCE = 5.0  # As long as Python's sqlite3 waits for a file.
_PAUSE = 0.001


def make_patient(connection: Any) -> None:
    """Have one of Django's connections wait for another writer, where it would fail at once."""
    if connection.vendor != "sqlite" or connection.connection is None:
        return
    # A deferred transaction that has read cannot wait for the lock when it comes to write.
    if "transaction_mode" not in connection.settings_dict["OPTIONS"]:
        connection.transaction_mode = "IMMEDIATE"
    if connection.is_in_memory_db() and _wait_for_lock not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _wait_for_lock)  # Django's own blocks pop the last.


def _wait_for_lock(execute: Callable[..., Any], *statement: Any) -> Any:
    """SQLite does not wait for the locks of a database in memory, which tests use."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return execute(*statement)
        except Exception as error:
            code = getattr(error.__cause__, "sqlite_errorcode", None)
            if code != sqlite3.SQLITE_LOCKED_SHAREDCACHE or time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE)
