"""One recording's connection to the file, and every statement that changes the file."""

from __future__ import annotations

import json
import os
import secrets
import socket
import sqlite3
import threading
import time
import weakref
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from taskglass.exporting import at_fork
from taskglass_history import _damage, _eviction, _format, _schema
from taskglass_history._eviction import Limits
from taskglass_history._liveness import LivenessLock, dead_recordings, remove_stale_locks
from taskglass_history._rows import Batch, Row, insert_open_attempts, move_inline_texts

ROWS_PER_WRITE = 4_096
_LOCK_WAIT = 0.25
_LOG_SIZE = 8 * 2**20
_EMPTY_RECORDINGS_KEPT = 1_000
_MOVE_TEXTS_FOR = 0.1
_LARGEST_UPGRADED_AT_START = 128 * 2**20

_REMOVE_OPEN = """DELETE FROM open_attempts
    WHERE recording = ? AND task_id IN (SELECT value FROM json_each(?))"""
_UPSERT_RECORDING = """INSERT INTO recordings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET state = excluded.state, seen_at = excluded.seen_at,
    written = excluded.written, lost = excluded.lost"""
_TRIM_RECORDINGS = f"""DELETE FROM recordings WHERE state != 'running' AND (seen_at < ? OR (
    id NOT IN (SELECT id FROM recordings ORDER BY seen_at DESC LIMIT {_EMPTY_RECORDINGS_KEPT})
    AND id NOT IN (SELECT recording FROM records)))"""
_RECORD_INTERRUPTED = f"""INSERT INTO records
    (recording, {", ".join(_schema.START_COLUMNS)}, kind, result, time)
    SELECT recording, {", ".join(f"o.{column}" for column in _schema.START_COLUMNS)},
    'attempt', 'interrupted', seen_at
    FROM open_attempts o JOIN recordings ON id = recording WHERE recording = ?"""


class FileReplacedError(OSError):
    """Another process set the file aside while we opened it."""

    def __init__(self) -> None:
        super().__init__("the file was replaced")


class Change(NamedTuple):
    """One transaction. `written` and `lost` are the recording's totals once it is through."""

    batch: Batch
    opened: list[Row]
    closed: Collection[str]
    written: int
    lost: int
    last: bool


class Writer:
    """Connects when it has to, so that whatever failed is simply tried again at the next call."""

    def __init__(self, path: Path, supervisor: str, limits: Limits) -> None:
        self.path = path
        self.limits = limits
        self._id = secrets.randbits(63)
        self._origin = (self._id, supervisor, socket.gethostname(), os.getpid())
        self._started_at = time.time()
        self._db: sqlite3.Connection | None = None
        self._inode: int | None = None  # Of the file that we last opened, or tried to.
        self._size = 0
        self._liveness_lock: LivenessLock | None = None
        self._in_use = threading.RLock()
        with _registry_lock:
            _writers.add(self)

    def write(self, change: Change) -> None:
        """Make the whole change, or raise and make none of it."""
        with self._transaction() as db:
            used = _eviction.used_bytes(db)
            if change.last:
                db.execute("DELETE FROM open_attempts WHERE recording = ?", (self._id,))
            elif change.closed:
                db.execute(_REMOVE_OPEN, (self._id, json.dumps(list(change.closed))))
            if change.opened and not change.last:
                insert_open_attempts(db, self._id, change.opened)
            if change.batch.records:
                change.batch.insert(db, self._id)
                _eviction.trim_by_count(db, self.limits)
            if change.batch.records or change.opened:
                _eviction.trim_by_size(db, self.limits, used)
            state = "stopped" if change.last else "running"
            status = (state, self._started_at, time.time(), change.written, change.lost)
            db.execute(_UPSERT_RECORDING, self._origin + status)

    def clean_up(self) -> bool:
        """Mark the recordings of dead processes, and apply the limits. True if more is left."""
        with self._transaction() as db:
            dead = dead_recordings(db, self.path)
            for recording in dead:
                db.execute(_RECORD_INTERRUPTED, (recording,))
                db.execute("DELETE FROM open_attempts WHERE recording = ?", (recording,))
                db.execute("UPDATE recordings SET state = 'died' WHERE id = ?", (recording,))
            oldest = time.time() - self.limits.retention
            more = _eviction.trim_by_age(db, oldest) or _eviction.trim_by_count(db, self.limits)
            until = time.monotonic() + _MOVE_TEXTS_FOR
            while not more and move_inline_texts(db):
                more = time.monotonic() > until
            if not more and (used := _eviction.used_bytes(db)) > self.limits.bytes_kept:
                _eviction.trim_by_size(db, self.limits, used)
                more = self.limits.bytes_kept < _eviction.used_bytes(db) < used
            db.execute(_TRIM_RECORDINGS, (oldest,))
        remove_stale_locks(self.path, dead)
        return more

    def shrink(self) -> bool:
        """Rewrite the file if it is above its limit, as after that was lowered. True if it was."""
        with self._in_use:
            db = self._db = self._db or self._connect()
            statement = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            size = db.execute(statement).fetchone()[0]
            if not _eviction.used_bytes(db) <= self.limits.max_bytes < size:
                return False
            db.execute("VACUUM")
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            return True

    def upgrade_is_long(self) -> bool:
        """Whether the file is old, and so large that its upgrade could outlast a start."""
        return (
            self.path.is_file()
            and self.path.stat().st_size > _LARGEST_UPGRADED_AT_START
            and _format.check_file(self.path, _LOCK_WAIT) < _schema.FORMAT_VERSION
        )

    def check_pages(self) -> None:
        """Read the whole file, and raise if it is damaged."""
        with self._in_use:
            if self._inode is None or self.was_replaced():
                return
            self._check_not_wiped()
            if _format.check_file(self.path, _LOCK_WAIT):
                _damage.check_pages(self.path, _LOCK_WAIT)

    def is_damage(self, error: Exception) -> bool:
        """Whether the error comes from a damaged file."""
        if _format.error_code(error) != sqlite3.SQLITE_ERROR:
            return _damage.is_damage(error)
        # Such as "no such column": a spoiled definition can still be valid SQL.
        with self._in_use, suppress(sqlite3.Error, OSError):
            _format.check_file(self.path, _LOCK_WAIT)
            with closing(_format.connect(self.path, "mode=rw", _LOCK_WAIT)) as db:
                db.execute("BEGIN")
                return not _schema.is_complete(db)
        return False

    def set_aside(self) -> None:
        """Move the damaged file away. The next write starts a new one."""
        with self._in_use:
            if self._inode is not None:
                # Before we close it: SQLite then neither writes to it nor deletes its log.
                _damage.set_aside(self.path, self._inode, _LOCK_WAIT)
            self.close()

    def was_replaced(self) -> bool:
        """Whether the path no longer leads to the file that we last opened."""
        return self._inode is not None and _damage.inode_of(self.path) != self._inode

    def was_set_aside(self) -> bool:
        """Whether the file that we last opened has been set aside, by any process."""
        aside = _damage.inode_of(_damage.aside_path(self.path))
        return aside is not None and aside == self._inode

    def reset_if_files_changed(self) -> bool:
        """True, once, if somebody removed or replaced them. The next write starts afresh."""
        if self._liveness_lock is None:
            return False
        with suppress(FileNotFoundError):
            found = self.path.stat()
            if found.st_ino == self._inode and self._liveness_lock.path.exists():
                if found.st_size < self._size:  # Cut short, or rewritten by `shrink`.
                    self.check_pages()
                self._size = found.st_size
                return False
        self.close()
        return True

    def close(self) -> None:
        """Close the file, and release the liveness lock."""
        with self._in_use:
            self._disconnect()
            if self._liveness_lock is not None:
                self._liveness_lock.release()
                self._liveness_lock = None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._in_use:
            db = self._db = self._db or self._connect()
            try:
                db.execute("BEGIN IMMEDIATE")
                yield db
                db.execute("COMMIT")
            except BaseException as error:
                db.rollback()
                if _format.error_code(error) != sqlite3.SQLITE_BUSY:
                    self._disconnect()  # This checkpoints, which frees the log's disk space.
                raise

    def _check_not_wiped(self) -> None:
        """With its header gone, only the writer that had the file open knows that it is ours."""
        if self._liveness_lock is not None:
            _damage.check_not_wiped(self.path)

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with _creation_lock, suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)  # SQLite gives its side files the same mode.
        found = self.path.stat()
        if found.st_ino == self._inode:
            self._check_not_wiped()
        elif self._liveness_lock is not None:
            raise FileReplacedError
        self._inode = found.st_ino
        _format.check_file(self.path, _LOCK_WAIT)
        db = _format.connect(self.path, "mode=rw", _LOCK_WAIT)
        try:
            self._prepare(db)
            if self._liveness_lock is None:
                self._size = found.st_size
                self._liveness_lock = LivenessLock(self.path, self._id)
        except BaseException:
            db.close()
            raise
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        pages = db.execute("PRAGMA page_count").fetchone()[0]
        if self.was_replaced():  # The log that we opened may be another's.
            raise FileReplacedError
        db.execute("PRAGMA temp_store = MEMORY")  # A container may have no temporary folder.
        if not pages:
            self.path.chmod(0o600)
            # Before the switch to WAL, so that the application id is in the main file at once.
            db.execute("BEGIN IMMEDIATE")
            if not db.execute("PRAGMA schema_version").fetchone()[0]:  # Still no schema.
                # Any log here belongs to a deleted file, which others may still have open.
                for kind in ("wal", "shm"):
                    _format.side_file(self.path, kind).unlink(missing_ok=True)
                _schema.upgrade(db)
            db.execute("COMMIT")
        version = _format.check_header(db, self.path)
        db.execute("PRAGMA journal_mode = WAL").fetchall()
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute(f"PRAGMA journal_size_limit = {_LOG_SIZE}").fetchall()
        if version < _schema.FORMAT_VERSION:
            db.execute("BEGIN IMMEDIATE")
            _schema.upgrade(db)
            db.execute("COMMIT")

    def _disconnect(self) -> None:
        db = self._db
        self._db = None
        if db is not None:
            db.close()


# A child inherits SQLite's record of its locks, but not the locks. If it then used the same
# file it could damage it, so no connection may cross a fork.
_writers: weakref.WeakSet[Writer] = weakref.WeakSet()
_registry_lock = threading.Lock()
_creation_lock = threading.Lock()
_forking: list[Writer] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    for writer in _writers:
        writer._in_use.acquire()
        _forking.append(writer)
        writer._disconnect()


def _after_fork() -> None:
    while _forking:
        _forking.pop()._in_use.release()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    for writer in _forking:
        if writer._liveness_lock is not None:
            writer._liveness_lock.close_in_child()
            writer._liveness_lock = None
    _after_fork()


at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
