"""Pickled messages over a socket, each after its length. Both processes use it.

Large ones are pickled and unpickled piece by piece, through methods written in Python, so that
the event loop's thread can take the interpreter lock in between.
"""

import pickle
import select
import socket
from struct import Struct
from typing import Any, NamedTuple

_LENGTH = Struct("!Q")
_SMALL = 1 << 16
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # The application may not be ignoring it.


class Closed(BaseException):
    """The other process has gone. No `except Exception` in a user's `__setstate__` may hide it."""


class Pickled(NamedTuple):
    """A message that is ready to send. Large buffers in it are the originals, not copies."""

    size: int
    pieces: list[Any]


class _Pieces:
    def __init__(self) -> None:
        self.size = 0
        self.pieces: list[Any] = []

    def write(self, piece: Any) -> None:
        if type(piece) is not bytes:
            piece = pickle.PickleBuffer(piece).raw()
        self.size += len(piece)
        self.pieces.append(piece)


def pickled(value: object) -> Pickled:
    """Pickle a user's value, of any size. It raises whatever pickling raises."""
    file = _Pieces()
    pickle.Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return Pickled(file.size, file.pieces)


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
        self._buffer = b""
        self._position = 0

    def send(self, message: object, value: Pickled | None = None) -> None:
        """Send a message of our own, and after it a user's value, which is received separately."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        pieces = [_LENGTH.pack(len(data)), data]
        if value is not None:
            pieces += (_LENGTH.pack(value.size), *value.pieces)
        try:
            for piece in pieces if value and value.size > _SMALL else (b"".join(pieces),):
                self.socket.sendall(piece, _NO_SIGPIPE)
        except OSError as error:
            raise Closed from error

    def wait(self, timeout: float) -> bool:
        """Whether a message, or the end, has begun to arrive in that time."""
        return self._position < len(self._buffer) or readable(self.socket, timeout)

    def receive(self) -> Any:
        """The next message. If it cannot be unpickled this raises, and the next can be received."""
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
        return self.read(_LENGTH.unpack(self.read(_LENGTH.size))[0])

    def read(self, size: int) -> bytes:
        """Exactly so many bytes."""
        data = self._take(size)
        if len(data) == size:
            return data
        pieces, missing = [data] if data else [], size - len(data)
        while missing:
            try:
                if missing > _SMALL:
                    self._buffer = self.socket.recv(missing, socket.MSG_WAITALL)
                else:
                    self._buffer = self.socket.recv(_SMALL)
            except OSError as error:
                raise Closed from error
            if not self._buffer:
                raise Closed
            self._position = 0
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
