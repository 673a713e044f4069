"""Messages over a socket. Each may bring a user's value along, which stays pickled."""

import pickle
import select
import socket
from struct import Struct
from typing import Any

from taskglass._processes.pickling import pickled

_SIZES = Struct("!QQ")  # Of the message and of its value.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # The application may not be ignoring it.


class Closed(Exception):
    """The other process has gone."""


class ClosedUnread(Closed):
    """It has gone without reading all that it was sent."""


def readable(source: socket.socket | int, timeout: float) -> bool:
    """Wait until a read would not block. Unlike `select.select`, it takes any descriptor."""
    poll = select.poll()
    poll.register(source, select.POLLIN)
    return bool(poll.poll(max(timeout, 0.0) * 1e3))


class Channel:
    """One thread may send while another receives."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # Whatever `setdefaulttimeout` says.
        self.socket = connection

    def send(self, message: object, value: bytes = b"") -> None:
        """It blocks while the socket is full."""
        data = pickled(message)
        header = _SIZES.pack(len(data), len(value))
        try:
            self.socket.sendall(b"".join((header, data, value)), _NO_SIGPIPE)
        except OSError as error:
            raise ClosedUnread from error

    def wait(self, timeout: float) -> bool:
        """Whether a message, or the end, has begun to arrive in that time."""
        return readable(self.socket, timeout)

    def receive(self) -> tuple[Any, memoryview]:
        """The next message, and its value."""
        message_size, value_size = _SIZES.unpack(self._read(_SIZES.size))
        data = memoryview(self._read(message_size + value_size))
        return pickle.loads(data[:message_size]), data[message_size:]

    def _read(self, size: int) -> bytes:
        pieces = []
        while size:  # A signal may cut a read short.
            try:
                piece = self.socket.recv(size, socket.MSG_WAITALL)
            except ConnectionResetError as error:
                raise ClosedUnread from error
            except OSError as error:
                raise Closed from error
            if not piece:
                raise Closed
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)
