"""Pickled messages over a socket, each after its length. Both processes use it."""

import pickle
import select
import socket
from typing import Any

from taskglass._processes.inert import unpickle_if_inert
from taskglass._processes.large_loads import load_large
from taskglass._processes.pickling import LENGTH, SMALL, Pickled

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # The application may not be ignoring it.


class Closed(BaseException):
    """The other process has gone. No `except Exception` in a user's `__setstate__` may hide it."""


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
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)
        self.unread = False  # The other end closed before it had read what it was sent.
        self._buffer = b""
        self._position = 0
        self._sent_last = False

    def send(self, message: bytes, value: Pickled = b"") -> None:
        """Send what `framed` made, and after it a user's value, which is received separately."""
        self._sent_last = True
        try:
            for piece in (message + value,) if isinstance(value, bytes) else (message, *value):
                self.socket.sendall(piece, _NO_SIGPIPE)
        except OSError as error:
            raise Closed from error

    def wait(self, timeout: float) -> bool:
        """Whether a message, or the end, has begun to arrive in that time."""
        return self._position < len(self._buffer) or readable(self.socket, timeout)

    def receive(self) -> Any:
        """The next message. If it cannot be unpickled this raises, and the next can be received."""
        if data := self._whole_message():
            return pickle.loads(data)
        [size] = LENGTH.unpack(self.read(LENGTH.size))
        if size <= SMALL:
            return pickle.loads(self.read(size))
        return load_large(self.read, size)

    def receive_bytes(self) -> bytes:
        """The next message, still pickled."""
        return self._whole_message() or self.read(LENGTH.unpack(self.read(LENGTH.size))[0])

    def receive_after(self, message: bytes) -> bytes | None:
        """If this very message is next, and its value has been read too: that, still pickled."""
        if (data := self._peek(message)) is not None:
            self._skip(len(message) + LENGTH.size + len(data))
        return data

    def receive_inert(self, message: bytes) -> tuple[Any] | None:
        """The same, unpickled. Nothing is taken if that could run a hook of the user's."""
        if (data := self._peek(message)) is None or (result := unpickle_if_inert(data)) is None:
            return None
        self._skip(len(message) + LENGTH.size + len(data))
        return result

    def _peek(self, after: bytes) -> bytes | None:
        buffer, start = self._buffer, self._position + len(after) + LENGTH.size
        if start > len(buffer) or not buffer.startswith(after, self._position):
            return None
        end = start + LENGTH.unpack_from(buffer, start - LENGTH.size)[0]
        return buffer[start:end] if end <= len(buffer) else None

    def _skip(self, size: int) -> None:
        self._position += size
        if self._position >= len(self._buffer):
            self._buffer, self._position = b"", 0

    @property
    def is_drained(self) -> bool:
        """Whether all that has been read has been received."""
        return not self._buffer

    def read_some(self, *, block: bool) -> None:
        """Read what has come, unless something is left from the last time."""
        if not self._buffer:
            if block and self._sent_last:
                self._poll.poll()  # In `recv`, Linux would also wake us as the other end reads.
            self._sent_last = False
            self._fill(SMALL, 0 if block else socket.MSG_DONTWAIT)

    def _whole_message(self) -> bytes | None:
        """The usual case: one read brings all of it."""
        self.read_some(block=True)
        return self.receive_after(b"")

    def _fill(self, size: int, flags: int) -> None:
        try:
            self._buffer, self._position = self.socket.recv(size, flags), 0
        except OSError as error:
            self.unread = self.unread or isinstance(error, ConnectionResetError)
            raise Closed from error
        if not self._buffer:
            raise Closed

    def read(self, size: int) -> bytes:
        """Exactly so many bytes."""
        data = self._take(size)
        if len(data) == size:
            return data
        pieces, missing = [data] if data else [], size - len(data)
        while missing:
            self._fill(max(missing, SMALL), socket.MSG_WAITALL if missing > SMALL else 0)
            pieces.append(self._take(missing))
            missing -= len(pieces[-1])
        return b"".join(pieces)  # For large ones it releases the interpreter lock.

    def _take(self, size: int) -> bytes:
        data = self._buffer[self._position : self._position + size]
        self._skip(size)
        return data
