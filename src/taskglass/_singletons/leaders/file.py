"""Elects a leader among the processes of one host, with the operating system's file lock."""

import os
import time
from collections.abc import Generator
from time import sleep

from taskglass._model.declare.checks import wrong
from taskglass._singletons.leaders.base import Leader
from taskglass._singletons.leaders.file_store import FileStore
from taskglass._singletons.leaders.store import Store

_NEW_FILE_WAIT = 0.5


class FileLeader(Leader):
    """The process that locks `path` leads. The system frees the lock when that process ends.

    The file and its folders are created as needed, and stay. So does the folder `path` +
    `.records`, which lets schedules outlive a process. Keep them on a local disk.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from filelock import FileLock  # Imported on use, to keep `import taskglass` quick.

        text = os.fspath(path) if isinstance(path, os.PathLike) else path
        wanted = 'the path of a file, such as "/run/myapp/leader.lock"'
        if not isinstance(text, str) or "\0" in text:
            raise wrong("path", path, wanted)
        self._path = os.path.abspath(os.path.expanduser(text))
        if os.path.isdir(self._path):
            raise wrong("path", text, f"{wanted}, not of a folder")
        self._lock_type = FileLock

    def campaign(self) -> Generator[bool, None, None]:
        """Lock the file, and keep checking that `path` still names it."""
        files: list[os.stat_result] = []
        # filelock closes the descriptor in a forked child, which would otherwise share the lock.
        lock = self._lock_type(self._path, on_acquired=lambda fd: files.append(os.fstat(fd)))
        while True:
            try:
                lock.acquire(blocking=False)
                break
            except TimeoutError:
                pass
            yield False
        try:
            # A new file may stand in for a deleted one, whose holder needs a moment to notice.
            age = max(time.time() - files[-1].st_ctime, 0)
            sleep(max(_NEW_FILE_WAIT - age, 0))
            while os.path.exists(self._path) and os.path.samestat(files[-1], os.stat(self._path)):
                yield True
            raise FileNotFoundError(f"The lock file {self._path} was deleted or replaced.")
        finally:
            lock.release()

    def _new_store(self, *, durable: bool) -> Store:
        return FileStore(f"{self._path}.records", durable=durable)

    def __repr__(self) -> str:
        return f"FileLeader({self._path!r})"
