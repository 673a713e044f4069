"""Pickled messages over a socket, each after its length. Both processes use it.

Large ones are pickled and unpickled piece by piece, through methods written in Python, so that
the event loop's thread can take the interpreter lock in between.
"""

import pickle
import select
import socket
from math import inf
from struct import Struct
from typing import Any, TypeAlias

# A message that is ready to send. In a large one, buffers are the originals and not copies.
Pickled: TypeAlias = bytes | list[Any]

_LENGTH = Struct("!Q")
_SMALL = 1 << 16
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # The application may not be ignoring it.


class Closed(BaseException):
    """The other process has gone. No `except Exception` in a user's `__setstate__` may hide it."""


class TooLarge(BaseException):
    """Pickling was given up at its limit."""


class _Pieces:
    def __init__(self, limit: float) -> None:
        self.size, self._limit = 0, limit
        self.pieces: list[Any] = [b""]

    def write(self, piece: Any) -> None:
        if type(piece) is not bytes:
            piece = pickle.PickleBuffer(piece).raw()
        self.size += len(piece)
        if self.size > self._limit:
            raise TooLarge
        self.pieces.append(piece)


def pickled(value: object, limit: float = inf) -> Pickled:
    """A user's value, of any size. It raises whatever pickling raises, or `TooLarge`."""
    if value is None or type(value) in (bool, int, float):
        return framed(value)
    file = _Pieces(limit)
    pickle.Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    file.pieces[0] = _LENGTH.pack(file.size)
    return file.pieces if file.size > _SMALL else b"".join(file.pieces)


def framed(message: object) -> bytes:
    """A message of our own, ready to send."""
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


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
        self.unread = False  # The other end closed before it had read what it was sent.
        self._buffer = b""
        self._position = 0

    def send(self, message: bytes, value: Pickled = b"") -> None:
        """Send what `framed` made, and after it a user's value, which is received separately."""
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
        [size] = _LENGTH.unpack(self.read(_LENGTH.size))
        if size <= _SMALL:
            return pickle.loads(self.read(size))
        file = _Message(self, size)
        try:
            return pickle.Unpickler(file).load()
        finally:
            while file.read(_SMALL):
                pass

    def receive_bytes(self) -> bytes:
        """The next message, still pickled."""
        return self._whole_message() or self.read(_LENGTH.unpack(self.read(_LENGTH.size))[0])

    def receive_plain(self, message: bytes, *, block: bool) -> tuple[Any] | None:
        """The value after this very message, if both are all that has come.

        A value that names a class is left too, since unpickling it could run any code.
        """
        if self._buffer:
            return None
        try:
            self._buffer = data = self.socket.recv(_SMALL, 0 if block else socket.MSG_DONTWAIT)
        except OSError as error:
            self.unread = self.unread or isinstance(error, ConnectionResetError)
            return None
        value = data[len(message) + _LENGTH.size :]
        if not data.startswith(message + _LENGTH.pack(len(value))) or pickle.STACK_GLOBAL in value:
            return None
        self._buffer = b""
        return (pickle.loads(value),)

    def _whole_message(self) -> bytes | None:
        """The usual case: one read brings all of it."""
        if not self._buffer:
            self._fill(_SMALL, 0)
        buffer, start = self._buffer, self._position + _LENGTH.size
        if (end := start + int.from_bytes(buffer[self._position : start])) > len(buffer):
            return None
        self._buffer, self._position = (b"", 0) if end == len(buffer) else (buffer, end)
        return buffer[start:end]

    def _fill(self, size: int, flags: int) -> None:
        try:
            self._buffer, self._position = self.socket.recv(size, flags), 0
        except OSError as error:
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
            self._fill(max(missing, _SMALL), socket.MSG_WAITALL if missing > _SMALL else 0)
            pieces.append(self._take(missing))
            missing -= len(pieces[-1])
        return b"".join(pieces)  # For large ones it releases the interpreter lock.

    def _take(self, size: int) -> bytes:
        data = self._buffer[self._position : self._position + size]
        self._position += size
        if self._position >= len(self._buffer):
            self._buffer, self._position = b"", 0
        return data


class _Message:
    """One large message, as a file for the unpickler."""

    def __init__(self, channel: Channel, size: int) -> None:
        self._channel, self._left = channel, size

    def read(self, size: int) -> bytes:
        size = min(size, self._left)
        self._left -= size
        return self._channel.read(size)

    def readinto(self, target: memoryview) -> int:
        done = 0
        while piece := self.read(min(len(target) - done, 16 * _SMALL)):
            target[done : done + len(piece)] = piece
            done += len(piece)
        return done

    def readline(self) -> bytes:
        raise pickle.UnpicklingError("Only pickle's oldest protocols have lines.")
