"""Messages over a socket. Each may bring a user's value along, which stays pickled."""

import socket
from struct import Struct
from typing import Any

from taskglass._processes.messages import decode, encode
from taskglass._util.sockets import readable

_SIZES = Struct("!QQ")  # Of the message and of its value.
_READ_AHEAD = 4_096  # So that one read brings all of a usual message.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # The application may not be ignoring it.


class Closed(Exception):
    """The other process has gone."""


class ClosedUnread(Closed):
    """It has gone without reading all that it was sent."""


class Channel:
    """One thread may send while another receives."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # Whatever `setdefaulttimeout` says.
        self.socket = connection
        self._buffer = b""  # Read, and not yet received.

    def send(self, message: object, value: bytes = b"") -> None:
        """It blocks while the socket is full."""
        data = encode(message)
        header = _SIZES.pack(len(data), len(value))
        try:
            self.socket.sendall(b"".join((header, data, value)), _NO_SIGPIPE)
        except OSError as error:
            raise ClosedUnread from error

    def wait(self, timeout: float) -> bool:
        """Whether a message, or the end, has begun to arrive in that time."""
        return bool(self._buffer) or readable([self.socket], timeout)

    def receive(self) -> tuple[Any, memoryview]:
        """The next message, and its value."""
        if not self._buffer:
            self._buffer = self._read_some(_READ_AHEAD, flags=0)
        message_size, value_size = _SIZES.unpack(self._read(_SIZES.size))
        data = memoryview(self._read(message_size + value_size))
        return decode(data[:message_size]), data[message_size:]

    def _read(self, size: int) -> bytes:
        pieces = [self._buffer[:size]]
        self._buffer = self._buffer[size:]
        while size := size - len(pieces[-1]):  # A signal may cut a read short.
            pieces.append(self._read_some(size, flags=socket.MSG_WAITALL))
        return b"".join(pieces)

    def _read_some(self, size: int, *, flags: int) -> bytes:
        try:
            data = self.socket.recv(size, flags)
        except ConnectionResetError as error:
            raise ClosedUnread from error
        except OSError as error:
            raise Closed from error
        if not data:
            raise Closed
        return data
