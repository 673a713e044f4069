"""Pickles users' values without holding the interpreter lock for long.

Pickle's own code never lets go of it. So a large value passes piece by piece through methods that
are written in Python, and a long string, which pickle would encode in one step, is cut up first.
"""

import pickle
from math import inf
from struct import Struct
from typing import Any, TypeAlias

# A message that is ready to send. In a large one, buffers are the originals and not copies.
Pickled: TypeAlias = bytes | list[Any]

LENGTH = Struct("!Q")
SMALL = 1 << 16
_SCALARS = frozenset({int, float, bool, type(None)})
_LONG_TEXT = 1 << 20
_OBJECTS_SEARCHED = 10_000  # The search for long strings makes pickling several times slower.


class TooLarge(BaseException):
    """Pickling was given up at its limit."""


class _File:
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


class _Pickler(pickle.Pickler):
    """It gives up on a value with many objects, unless it has met a long string among the first."""

    limit = inf
    _left = _OBJECTS_SEARCHED
    _cut: dict[int, tuple[str, list[str]]] | None = None

    def persistent_id(self, value: Any) -> list[str] | None:
        if type(value) is str and len(value) > _LONG_TEXT:
            return self._parts(value)
        self._left -= 1
        if self._left < 0 and self._cut is None:
            raise TooLarge
        return None

    def _parts(self, text: str) -> list[str]:
        if len(text) > self.limit:
            raise TooLarge
        self._cut = cut = self._cut or {}
        if id(text) not in cut:
            starts = range(0, len(text), _LONG_TEXT)
            cut[id(text)] = text, [text[start : start + _LONG_TEXT] for start in starts]
        return cut[id(text)][1]


class Unpickler(pickle.Unpickler):
    """For what `pickled` made, if that is large."""

    def persistent_load(self, parts: list[str]) -> str:
        """A string that was cut up. The list keeps it, in case it is referred to again."""
        text = ""
        for _ in range(len(parts)):
            text += parts.pop(0)  # It grows in place. `join` would copy all of it in one step.
        parts.append(text)
        return text


def is_short(value: Any) -> bool:
    """Whether it is a plain value that takes no time to pickle."""
    kind = type(value)
    return kind in _SCALARS or ((kind is str or kind is bytes) and len(value) < 1_000)


def pickled(value: object, limit: float = inf) -> Pickled:
    """A user's value. It raises whatever pickling raises, and with a `limit` also `TooLarge`."""
    if is_short(value):
        return framed(value)
    pickler = _Pickler(file := _File(limit), pickle.HIGHEST_PROTOCOL)
    pickler.limit = limit
    try:
        pickler.dump(value)
    except TooLarge:
        if limit < inf:
            raise
        pickle.Pickler(file := _File(limit), pickle.HIGHEST_PROTOCOL).dump(value)
    file.pieces[0] = LENGTH.pack(file.size)
    return file.pieces if file.size > SMALL else b"".join(file.pieces)


def framed(message: object) -> bytes:
    """A message of our own, ready to send."""
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data
