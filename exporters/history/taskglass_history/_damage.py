"""Recognises a damaged history, and moves it out of the way."""

from __future__ import annotations

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from taskglass_history._format import (
    HEADER_BYTES,
    DamageError,
    connect,
    error_code,
    read_header,
    side_file,
)

LARGEST_CHECKED = 2**30  # Reading more would keep the rows waiting too long.


def is_damage(error: BaseException) -> bool:
    """Whether the error says that the file's content is broken."""
    # SQLite's message about a broken schema quotes it, and Python then fails to decode that.
    return isinstance(error, DamageError | UnicodeDecodeError) or error_code(error) in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
    )


def check_pages(path: Path, timeout: float) -> None:
    """Raise if any page is damaged. Writes visit few pages, so they may never notice."""
    if path.stat().st_size <= LARGEST_CHECKED:
        # Not on the writer's connection, whose cache may still hold the pages as they were.
        with closing(connect(path, "mode=rw", timeout)) as db:
            if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise DamageError("database disk image is malformed")


def check_not_wiped(path: Path) -> None:
    """Raise if the header is cut off or blank. Only for a file that is known to have been ours."""
    if path.stat().st_size >= HEADER_BYTES:
        with suppress(sqlite3.DatabaseError), closing(connect(path, "immutable=1")) as db:
            db.execute("PRAGMA writable_schema = ON")
            db.execute("PRAGMA user_version")
            return
    header = read_header(path)
    cut = len(header) < HEADER_BYTES and b"SQLite format 3".startswith(header[:15])
    if cut or not any(header):
        raise DamageError("its header is gone")


def aside_path(path: Path) -> Path:
    """Where the damaged file goes. There is one place, so that they cannot fill the disk."""
    return side_file(path, "damaged")


def inode_of(path: Path) -> int | None:
    """What tells this file from a later one of the same name. `None` if there is none."""
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def set_aside(path: Path, inode: int, timeout: float) -> None:
    """Rename the damaged file that has this inode, unless another process has done so."""
    lock_file = side_file(path, "repair")
    aside = aside_path(path)
    # The lock file stays: removing it would let two processes hold a lock each.
    with suppress(FileExistsError, FileNotFoundError):
        lock_file.touch(path.stat().st_mode & 0o666, exist_ok=False)
    if inode_of(path) != inode:
        return
    with closing(connect(lock_file, "mode=rw", timeout)) as lock:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
        if inode_of(path) != inode:
            return
        # The side files first: once the name is free, they would be those of the new file.
        for kind in ("shm", "wal", "journal"):
            side_file(aside, kind).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                side_file(path, kind).replace(side_file(aside, kind))
        path.replace(aside)
