"""Leases beside a SQLite file, for when a long transaction keeps everybody from writing to it.

A process's lease is an empty file, whose modification time says when the lease ends.
"""

import glob
import os
import time
from contextlib import suppress
from pathlib import Path

_ANY_OWNER = "[0-9a-f]" * 16


def extend(database: Path, owner: str, seconds: float) -> bool:
    """Returns whether it could."""
    ends = time.time() + seconds
    try:
        file = _file_of(database, owner)
        file.open("ab").close()  # With `touch`, a lease that it has would end for a moment.
        os.utime(file, (ends, ends))
    except OSError:
        return False
    return True


def end_of(database: Path, owner: str) -> float:
    """In Unix time, or 0 if it has no such lease."""
    try:
        return _file_of(database, owner).stat().st_mtime
    except (OSError, ValueError):  # A damaged id may be no file's name.
        return 0.0


def remove(database: Path, owner: str) -> None:
    """Also removes those that have ended, which dead processes leave behind."""
    with suppress(OSError):
        _file_of(database, owner).unlink(missing_ok=True)
        for name in glob.iglob(glob.escape(str(_file_of(database, ""))) + _ANY_OWNER):
            if os.path.getmtime(name) < time.time():
                os.unlink(name)


def _file_of(database: Path, owner: str) -> Path:
    """Through any symlink, as with SQLite's own files, so that all processes agree."""
    return Path(f"{database.resolve()}-lease-{owner}")
