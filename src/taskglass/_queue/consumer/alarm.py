"""What the consumer's thread sleeps on."""

import socket
from contextlib import suppress


class Alarm:
    """Any thread may ring it. It is a socket, so that one wait covers the database's news too."""

    def __init__(self) -> None:
        self.socket, self._bell = socket.socketpair()
        self.socket.setblocking(False)
        self._bell.setblocking(False)
        self.has_rung = False

    def ring(self) -> None:
        if not self.has_rung:
            self.has_rung = True
            with suppress(OSError):  # It is closed.
                self._bell.send(b".")

    def reset(self) -> None:
        """Call this before looking for work, so that no ring is missed."""
        with suppress(BlockingIOError):
            self.socket.recv(4_096)
        self.has_rung = False

    def close(self) -> None:
        self.socket.close()
        self._bell.close()
