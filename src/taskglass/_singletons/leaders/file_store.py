"""Keeps a `FileLeader`'s records, one file each, in a folder beside the lock."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from taskglass._singletons.leaders.store import MAX_TEXT, NoStoreError, RecordError, Store

if TYPE_CHECKING:
    from filelock import BaseFileLock

_RECORD = ".json"
_ALIVE = ".alive"
_RESERVE = ".reserve"
_LOCK_WAIT = 1.0
_PASSING = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOLCK})


class FileStore(Store):
    """A record is replaced by a rename, so readers need no lock.

    A process lives while it holds the lock on a file of its own. That needs no renewal, outlasts
    a freeze, and ends at once with the process.
    """

    def __init__(self, folder: str, *, durable: bool) -> None:
        self._folder = folder
        self._durable = durable
        self._write_lock = self._lock("write.lock")
        self._held: dict[str, BaseFileLock] = {}

    def keys(self) -> list[str]:
        with self._explaining_errors():
            return self._names(_RECORD)

    def read(self, keys: Collection[str]) -> dict[str, str]:
        with self._explaining_errors():
            return {key: text for key in keys if (text := self._read(key)) is not None}

    def swap(self, key: str, old: str | None, new: str | None, *, reserve: bool = False) -> bool:
        with self._explaining_errors(), self._write_lock.acquire(_LOCK_WAIT, poll_interval=0.002):
            if self._read(key) != old:
                return False
            if new is not None:
                self._write(key, new.encode(), reserve=reserve)
            elif old is not None:
                os.unlink(self._path(key + _RECORD))
                self._remove(key + _RESERVE)
            return True

    def place_of(self, key: str) -> str:
        return self._path(key + _RECORD)

    def keep_alive(self, name: str) -> None:
        with self._explaining_errors():
            while name not in self._held or not os.path.exists(self._path(name + _ALIVE)):
                self.forget(name)
                lock = self._lock(name + _ALIVE)
                lock.acquire(_LOCK_WAIT, poll_interval=0.002)
                self._held[name] = lock

    def is_alive(self, name: str) -> bool:
        if name in self._held:
            return True
        with self._explaining_errors():
            try:
                with self._lock(name + _ALIVE).acquire(blocking=False):
                    self._remove(name + _ALIVE)
            except TimeoutError:
                return True
            return False

    def forget(self, name: str) -> None:
        if (lock := self._held.pop(name, None)) is not None:
            try:
                self._remove(name + _ALIVE)
            finally:
                lock.release()

    def forget_dead(self) -> None:
        with self._explaining_errors():
            names = self._names(_ALIVE)
        for name in names:
            self.is_alive(name)

    def _path(self, file: str) -> str:
        return os.path.join(self._folder, file)

    def _lock(self, file: str) -> BaseFileLock:
        from filelock import FileLock

        return FileLock(self._path(file), thread_local=False)  # It makes the folder too.

    def _names(self, suffix: str) -> list[str]:
        try:
            files = os.listdir(self._folder)
        except FileNotFoundError:
            return []
        return [file.removesuffix(suffix) for file in files if file.endswith(suffix)]

    def _read(self, key: str) -> str | None:
        try:
            with open(self._path(key + _RECORD), "rb") as file:
                return file.read(MAX_TEXT).decode("latin-1")  # Damage must still compare equal.
        except FileNotFoundError:
            return None

    def _write(self, key: str, data: bytes, *, reserve: bool) -> None:
        """Writing over a file that was set aside takes no new room on most file systems."""
        draft = self._path("write.tmp")
        spare = self._path(key + _RESERVE)
        if reserve:
            with _opened_in_place(spare) as file:
                file.write(data)
        elif os.path.exists(spare):
            draft = spare
        with _opened_in_place(draft) as file:
            file.write(data)
            file.truncate()
            file.flush()
            if self._durable:
                os.fsync(file.fileno())
        os.replace(draft, self._path(key + _RECORD))
        if self._durable and os.name == "posix":
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _remove(self, file: str) -> None:
        with suppress(OSError):  # What is left over does no harm.
            os.unlink(self._path(file))

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, TimeoutError) or error.errno in _PASSING:
                raise
            kind = NoStoreError if self._is_surely_missing() else RecordError
            raise kind(
                f"{error.strerror or error}. Make {self._folder} a folder that this user can"
                " write to, on a disk with room."
            ) from error

    def _is_surely_missing(self) -> bool:
        try:
            # A link that leads nowhere may be to a volume that is not mounted.
            return stat.S_ISREG(os.lstat(self._folder).st_mode)
        except OSError as error:
            return isinstance(error, FileNotFoundError)


def _opened_in_place(path: str) -> BinaryIO:
    """Opened for writing, and made if need be, but not emptied, which would free its room."""
    return open(path, "r+b" if os.path.exists(path) else "wb")
