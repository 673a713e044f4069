"""Opens the queue that a path, a DSN or `module:name` stands for, and never makes one."""

from __future__ import annotations

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import click

from taskglass import JobQueue, Supervisor
from taskglass_cli._secrets import masker
from taskglass_cli._tables import plain
from taskglass_cli._target import look_up

_IN_A_MODULE = re.compile(r"(\w+(\.\w+)*|[^=]+\.py):\w+(\.\w+)*")
_FIRST_TABLE = "taskglass_format"


def queue_at(target: str, name: str | None = None) -> JobQueue:
    """The queue's settings. It does not touch the database."""
    if not _IN_A_MODULE.fullmatch(target) or Path(target).exists():
        return JobQueue(target) if name is None else JobQueue(target, name)
    if name is not None:
        raise click.UsageError(f"{target} has its own name, so leave out --queue-name.")
    _, found = look_up(target)
    if isinstance(found, Supervisor):
        masker.include(found.masker)
        found = found.queue
    if not isinstance(found, JobQueue):
        raise click.UsageError(f"{target} is neither a JobQueue nor a Supervisor that has one.")
    return found


def require_tables(queue: JobQueue) -> None:
    """A queue's first call would make its file and its tables, wherever a typing error led."""
    database = queue._settings.database  # No public call looks without making them.
    path: Path | None = getattr(database, "path", None)
    if path is None:
        with closing(database.connect()) as connection:
            found = connection.has_table(_FIRST_TABLE)
    else:
        found = _file_has_tables(path)
    if not found:
        place = plain(database.description)
        raise click.ClickException(f"There is no queue in {place}. Check the path or the DSN.")


def _file_has_tables(path: Path) -> bool:
    """Not through the queue's own connection, which would put a foreign file in WAL mode."""
    if not path.is_file():
        return False
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as connection:
            rows = connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [_FIRST_TABLE])
            return bool(rows.fetchall())
    except sqlite3.Error as error:
        raise click.ClickException(plain(f"Could not read {path}: {error}.")) from None
