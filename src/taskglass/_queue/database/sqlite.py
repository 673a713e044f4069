"""A queue in a SQLite file, for the processes of one host."""

import os
import socket
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import sleep
from typing import Any
from weakref import WeakSet

from taskglass._model.errors import ConfigError, QueueError
from taskglass._queue.database.base import TIMEOUT, Connection, Database
from taskglass._queue.database.lease_files import LeaseFiles
from taskglass._queue.database.statements import SQLITE, Row, bind, render
from taskglass._util.forks import at_fork
from taskglass._util.sockets import readable

_OLDEST_VERSION = (3, 37)  # For strict tables.
_POLL = 0.02
_BUSY_PAUSE = 0.001
_STILL_WAITING_FOR = 2.0  # Longer than a consumer pauses between two tries.
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
_HAS_TABLE = "SELECT 1 FROM sqlite_master WHERE name = :name"


class SqliteDatabase(Database):
    """`uri` is for a database that is no plain file."""

    dialect = SQLITE

    def __init__(self, path: Path, uri: str | None = None) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise ConfigError(
                f"A JobQueue needs SQLite 3.37 or later, and this Python has"
                f" {sqlite3.sqlite_version}. Use a newer build of Python, or PostgreSQL."
            )
        self.path = path
        self.uri = uri

    @property
    def description(self) -> str:
        return str(self.uri or self.path)

    def is_in_file(self, file: str) -> bool:
        return self.uri is not None or Path(file).resolve() == self.path.resolve()

    def has_table(self, name: str) -> bool:
        """Not through `connect`, which would make the file, or put a foreign one in WAL mode."""
        if not self.path.is_file():
            return False
        try:
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=rw", uri=True)) as raw:
                return bool(raw.execute(_HAS_TABLE, {"name": name}).fetchall())
        except sqlite3.Error as error:
            raise QueueError(f"Could not read {self.path}: {error}.") from None

    def connect(self) -> Connection:
        return _SqliteConnection(self)


class _SqliteConnection(Connection):
    """It opens its file again after a fork, which a SQLite connection must not cross."""

    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database
        self._timeout = TIMEOUT
        self._raw: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self._data_version: object = None
        self._lease_files: LeaseFiles | None = None  # A database in memory has none.
        self._waits_for_lock_until = 0.0
        self.in_use = threading.RLock()
        with _forking:
            _connections.add(self)

    def _open(self) -> sqlite3.Connection:
        path = self._database.path
        uri = self._database.uri
        if uri is None:
            _create_private(path)
            self._file = _identity_of(path)
        raw = sqlite3.connect(
            uri or f"{path.as_uri()}?mode=rw",
            uri=True,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            raw.execute("PRAGMA journal_mode = WAL")
            raw.execute("PRAGMA synchronous = FULL")
            self._find_lease_files(raw)
        except BaseException:
            raw.close()
            raise
        raw.text_factory = _text_of
        return raw

    def _find_lease_files(self, raw: sqlite3.Connection) -> None:
        """By SQLite's own name for the file, which is the same through any symlink or URI."""
        raw.text_factory = os.fsdecode
        [(_, _, file)] = raw.execute("PRAGMA database_list")
        lease_files = LeaseFiles(file)
        raw.create_function("lease_file_ends", 1, lease_files.end_of)
        self._lease_files = lease_files if file else None

    def run(self, statement: str, values: Mapping[str, Any]) -> list[Row]:
        rendered = render(statement, SQLITE)
        return self._execute(rendered.text, bind(rendered, values))

    def _execute(self, text: str, values: Mapping[str, Any] | tuple[()] = ()) -> list[Row]:
        """SQLite's own wait for the lock sleeps ever longer, so a busy writer would starve us."""
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                with self.in_use:
                    self._raw = self._raw or self._open()
                    rows = self._raw.execute(text, values).fetchall()
            except (sqlite3.Error, OSError) as error:
                is_busy = _code_of(error) in _BUSY
                now = time.monotonic()
                self._waits_for_lock_until = now + _STILL_WAITING_FOR if is_busy else 0.0
                if not is_busy or now > deadline:
                    raise self._explain(error) from None
            else:
                self._waits_for_lock_until = 0.0
                return rows
            sleep(_BUSY_PAUSE)

    def _explain(self, error: Exception) -> Exception:
        place = self._database.description
        code = _code_of(error)
        if code == sqlite3.SQLITE_NOTADB:
            return ConfigError(f"{place} is no SQLite database. Give the JobQueue another path.")
        if code in _BUSY:
            return QueueError(
                f"The queue's database {place} stayed locked for {self._timeout:g} s. SQLite has"
                " one writer at a time: inside a transaction of your own, pass it as connection=,"
                " or make the call after the commit."
            )
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY) or isinstance(error, OSError):
            return QueueError(
                f"The queue's database {place} cannot be opened: {error}. It must be a file, and"
                " this user must be able to write to it and to its folder."
            )
        return QueueError(f"The queue's database {place} failed: {error}.")

    @contextmanager
    def transaction(self, exclusive: str | None = None) -> Iterator[None]:
        with self.in_use:
            self._execute("BEGIN IMMEDIATE")
            try:
                yield
                self._execute("COMMIT")
            except BaseException:
                self.close()
                raise

    def has_table(self, name: str) -> bool:
        return bool(self._execute(_HAS_TABLE, {"name": name}))

    def allow(self, seconds: float) -> None:
        self._timeout = seconds

    def is_usable(self) -> bool:
        """A file that was deleted or replaced would take jobs that nobody else can see."""
        return self._database.uri is not None or _identity_of(self._database.path) == self._file

    def tell_consumers(self) -> None:
        pass  # They see every commit.

    def wait_for_news(self, wakeup: socket.socket, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            if readable([wakeup], min(left, _POLL)):
                break
            if (version := self._execute("PRAGMA data_version")) != self._data_version:
                self._data_version = version
                return True
        return False

    def extend_lease(self, owner: str, seconds: float) -> bool:
        """A process that fails in any other way may be alone in that, so it must lose its jobs."""
        if self._lease_files is None or time.monotonic() > self._waits_for_lock_until:
            return False
        return self._lease_files.extend(owner, seconds)

    def end_lease_extension(self, owner: str) -> None:
        if self._lease_files is not None:
            self._lease_files.remove(owner)

    def close(self) -> None:
        with self.in_use:
            if self._raw is not None:
                self._raw.close()
                self._raw = None


def _identity_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _text_of(data: bytes) -> str:
    """One damaged row must not fail the statement that reads its neighbours."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "<damaged>"


def _code_of(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _create_private(path: Path) -> None:
    """Never opens a file that exists, since closing that would drop this process's locks on it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def _close_for_fork() -> None:
    _forking.acquire()
    _held_for_fork.extend(_connections)
    for connection in _held_for_fork:
        connection.in_use.acquire()
        connection.close()


def _release_after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().in_use.release()
    _forking.release()


_connections: WeakSet[_SqliteConnection] = WeakSet()
_held_for_fork: list[_SqliteConnection] = []
_forking = threading.Lock()

at_fork(
    before=_close_for_fork,
    after_in_parent=_release_after_fork,
    after_in_child=_release_after_fork,
)
