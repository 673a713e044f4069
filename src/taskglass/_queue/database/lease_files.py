"""Leases beside a SQLite file, for when a long transaction keeps everybody from writing to it."""

import glob
import os
import time
from contextlib import suppress
from pathlib import Path

_ANY_OWNER = "[0-9a-f]" * 16


class LeaseFiles:
    """A process's lease is an empty file, whose modification time says when the lease ends."""

    def __init__(self, database: str) -> None:
        self._prefix = f"{database}-lease-"

    def extend(self, owner: str, seconds: float) -> bool:
        """Returns whether it could."""
        ends = time.time() + seconds
        file = Path(self._prefix + owner)
        try:
            file.open("ab").close()  # With `touch`, a lease that it has would end for a moment.
            os.utime(file, (ends, ends))
        except OSError:
            return False
        return True

    def end_of(self, owner: str) -> float:
        """In Unix time, or 0 if it has no such lease."""
        try:
            return os.path.getmtime(self._prefix + owner)
        except OSError:
            return 0.0

    def remove(self, owner: str) -> None:
        """Also removes those that have ended, which dead processes leave behind."""
        for file in glob.glob(glob.escape(self._prefix) + _ANY_OWNER):
            with suppress(OSError):
                if file == self._prefix + owner or os.path.getmtime(file) < time.time():
                    os.unlink(file)
