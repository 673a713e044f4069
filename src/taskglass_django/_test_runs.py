"""What a project's test run needs. All that we read or wrap of Django's test tools is here."""

import os
import re
import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

from django.db import connections
from django.db.backends.base.creation import TEST_DATABASE_PREFIX, BaseDatabaseCreation

from taskglass import ConfigError, JobQueue


def is_test_run() -> bool:
    """True from Django's `setup_test_environment`, which pytest-django calls too."""
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def is_test_database(database: str) -> bool:
    """By its name. That of a parallel run's copy has a suffix."""
    connection = connections[database]
    name = os.fspath(connection.settings_dict["NAME"] or "")
    given = os.fspath(connection.settings_dict["TEST"]["NAME"] or "")
    if given and re.fullmatch(_with_any_suffix(given), name):
        return True
    if connection.vendor == "sqlite":
        return bool(connection.is_in_memory_db())
    return name.startswith(TEST_DATABASE_PREFIX)


def _with_any_suffix(name: str) -> str:
    stem, extension = map(re.escape, os.path.splitext(name))
    return rf"{stem}(_\w+)?{extension}(_\w+)?"


def refuse_real_database(database: str) -> None:
    """Django keeps a test from the real database only on its own connections."""
    if not is_test_database(database):
        raise ConfigError(
            f"This is a test run, and {database!r} is not a test database, so its jobs are left"
            " alone. Use them in a TestCase or TransactionTestCase that has this database."
        )


@cache
def before_teardown(release: Callable[[], None]) -> None:
    """Call `release` before a test database is dropped. Django has no signal for that."""
    destroy = BaseDatabaseCreation.destroy_test_db

    @wraps(destroy)
    def release_and_destroy(creation: Any, *args: Any, **kwargs: Any) -> None:
        release()
        destroy(creation, *args, **kwargs)
        if (suffix := kwargs.get("suffix")) and creation.connection.vendor == "sqlite":
            _delete_write_ahead_log(creation.get_test_db_clone_settings(suffix)["NAME"])

    BaseDatabaseCreation.destroy_test_db = release_and_destroy


def _delete_write_ahead_log(file: str) -> None:
    """A parallel run's process leaves one behind, which would damage the next run's copy."""
    if not os.path.exists(file):
        Path(f"{file}-wal").unlink(missing_ok=True)
        Path(f"{file}-shm").unlink(missing_ok=True)


def flush(queue: JobQueue, database: str) -> None:
    """Delete the jobs and schedules. Django's own flush knows only the tables of models."""
    connection = connections[database]
    tables = set(re.findall(r"CREATE TABLE (\w+)", queue.schema())) - {"taskglass_format"}
    with connection.cursor() as cursor:
        for table in tables.intersection(connection.introspection.table_names(cursor)):
            cursor.execute(f"DELETE FROM {table}")
