"""The child's way to its parent, for any of its threads."""

import os
import sys
import threading
from collections import deque
from typing import Any, NoReturn

from taskglass._calling.stand_in import STAND_IN
from taskglass._processes.bridges import current_span
from taskglass._processes.channel import Channel, Closed
from taskglass._processes.pickling import Pickled, framed


class Parent:
    """`lock` keeps messages whole, and lets an attempt end between two of them."""

    def __init__(self, calls: Channel) -> None:
        self.calls = calls
        self.lock = threading.RLock()  # A finalizer may log.
        self.attempt: Any = None
        self.forked = self._sending = False
        self._unsent: deque[tuple[bytes, Pickled]] = deque()

    def send(self, message: bytes, value: Pickled = b"") -> bool:
        """False in a fork, or if the parent has gone. Then this process is about to end."""
        if self.forked:
            return False
        with self.lock:
            self._unsent.append((message, value))
            # A signal handler or a finalizer may log in the middle of another message.
            while self._unsent and not self._sending:
                self._sending = True
                try:
                    while self._unsent:
                        self.calls.send(*self._unsent.popleft())
                except Closed:
                    return False
                finally:
                    self._sending = False
        return True

    def send_for_bridge(self, name: str, payload: object) -> bool:
        """It says whether this is the running attempt's, and not some other thread's."""
        own = self.attempt is not None and STAND_IN.get(None) is self.attempt
        return self.send(framed(("bridge", name, payload, own, current_span())))

    def leave_in_fork(self) -> None:
        """Two processes must not write to one channel."""
        self.forked, self.lock = True, threading.RLock()
        self.calls.socket.close()


def flush_output() -> None:
    """A later kill must not lose what has been printed."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):  # There is none, or it is closed.
            continue


def exit_now() -> NoReturn:
    """For a fork that the user's code made, and that returned from the function."""
    flush_output()
    os._exit(0)
