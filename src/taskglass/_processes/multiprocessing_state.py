"""What a child shares with its parent, as one that `multiprocessing` has spawned does.

Every private name of that package which we use is here.
"""

import multiprocessing
import os
from contextlib import suppress
from multiprocessing import resource_tracker
from pathlib import Path
from typing import NamedTuple

_SEMAPHORES = Path("/dev/shm")  # On Linux, "/name" is the file "sem.name" there.


class Inheritance(NamedTuple):
    """For one child."""

    authkey: bytes  # A manager's proxy connects with it.
    tracker_descriptor: int  # A tracker of its own would delete the shared memory that it had read.
    semaphore_prefix: str


class SharedState:
    """The parent's side, for one child. It starts the resource tracker if there is none."""

    def __init__(self) -> None:
        # From Python 3.12 its finalizer waits for all who share it. A program that exits with
        # children still running would hang there, if their threads did not keep it alive.
        self._tracker = resource_tracker._resource_tracker
        descriptor = self._tracker.getfd()
        assert descriptor is not None
        self.inheritance = Inheritance(
            authkey=bytes(multiprocessing.current_process().authkey),
            tracker_descriptor=descriptor,
            semaphore_prefix=f"/tg{os.urandom(6).hex()}",
        )

    def remove_semaphores(self) -> None:
        """Those that the child has left. The tracker would keep them until this process ends."""
        with suppress(OSError):
            for file in _SEMAPHORES.glob(f"sem.{self.inheritance.semaphore_prefix[1:]}-*"):
                file.unlink()
                name = "/" + file.name.removeprefix("sem.")
                self._tracker.register(name, "semaphore")  # The child may have died before it did.
                self._tracker.unregister(name, "semaphore")


def inherit(inheritance: Inheritance) -> None:
    """In the child, once."""
    os.set_inheritable(inheritance.tracker_descriptor, False)
    vars(resource_tracker._resource_tracker)["_fd"] = inheritance.tracker_descriptor
    process = multiprocessing.current_process()
    process.authkey = inheritance.authkey
    vars(process)["_config"]["semprefix"] = inheritance.semaphore_prefix
