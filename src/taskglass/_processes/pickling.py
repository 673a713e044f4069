"""Pickles users' values without holding the interpreter lock for long.

Pickle's own code never lets go of it. So a large value passes piece by piece through methods that
are written in Python, and a long string, which pickle would encode in one step, is cut up first.
So is a container with very many objects.
"""

import pickle
from contextlib import suppress
from math import inf
from struct import Struct
from typing import Any, TypeAlias

from taskglass._processes.slices import SCALARS, joined, sliced

# A message that is ready to send. In a large one, buffers are the originals and not copies.
Pickled: TypeAlias = bytes | list[Any]

LENGTH = Struct("!Q")
SMALL = 1 << 16
_LONG_TEXT = 1 << 20
_QUICK_IN_ONE_PIECE = 1 << 22
_OBJECTS_SEARCHED = 10_000  # The search for what to cut makes pickling several times slower.


class TooLarge(BaseException):
    """Pickling was given up at its limit."""


class _File:
    def __init__(self, limit: float) -> None:
        self.size, self.limit = 0, limit
        self.pieces: list[Any] = [b""]

    def write(self, piece: Any) -> None:
        if type(piece) is not bytes:
            piece = pickle.PickleBuffer(piece).raw()
        self.size += len(piece)
        if self.size > self.limit:
            raise TooLarge
        self.pieces.append(piece)

    def message(self) -> Pickled:
        self.pieces[0] = LENGTH.pack(self.size)
        return self.pieces if self.size > SMALL else b"".join(self.pieces)


class _Pickler(pickle.Pickler):
    """It gives up on a value with many objects, unless it has cut one of the first."""

    def __init__(self, file: _File, *, large: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._limit, self._large, self._left = file.limit, large, _OBJECTS_SEARCHED
        self._cut: dict[int, tuple[Any, Any]] = {}
        self._ours: set[int] = set()

    def persistent_id(self, value: Any) -> Any:
        if self._cut and id(value) in self._cut:
            return self._cut[id(value)][1]
        if type(value) is str and len(value) > _LONG_TEXT:
            if len(value) > self._limit:
                raise TooLarge
            starts = range(0, len(value), _LONG_TEXT)
            return self._note(value, "", [value[start : start + _LONG_TEXT] for start in starts])
        if self._large and id(value) not in self._ours and (parts := sliced(value)):
            return self._note(value, *parts)
        self._left -= 1
        if self._left < 0 and not self._cut:
            raise TooLarge
        return None

    def _note(self, value: Any, empty: Any, pieces: list[Any]) -> Any:
        self._cut[id(value)], self._large = (value, (empty, pieces)), self._limit == inf
        self._ours.add(id(pieces))
        return empty, pieces


class Unpickler(pickle.Unpickler):
    """For what `pickled` made, if that is large."""

    def persistent_load(self, cut: tuple[Any, list[Any]]) -> Any:
        """A value that was cut up. The list keeps a string, in case it is referred to again."""
        text, parts = cut
        if type(text) is not str:
            return joined(*cut)
        for _ in range(len(parts)):
            text += parts.pop(0)  # It grows in place. `join` would copy all of it in one step.
        parts.append(text)
        return text


def is_short(value: Any) -> bool:
    """Whether it is a plain value that takes no time to pickle."""
    kind = type(value)
    return kind in SCALARS or ((kind is str or kind is bytes) and len(value) < 1_000)


def pickled(value: object, limit: float = inf) -> Pickled:
    """A user's value. It raises whatever pickling raises, and with a `limit` also `TooLarge`."""
    if is_short(value):
        return framed(value)
    if limit < inf:
        return _cut_up(value, limit, large=False)
    # Each way but the last gives up early on a value that it does not suit.
    with suppress(TooLarge):
        return _cut_up(value, inf, large=False)
    with suppress(TooLarge):
        return _whole(value, _QUICK_IN_ONE_PIECE)
    with suppress(TooLarge):
        return _cut_up(value, inf, large=True)
    return _whole(value, inf)


def pickled_in_child(value: object) -> Pickled:
    """Quicker for a small value. A long string holds the interpreter lock before it is cut up."""
    if is_short(value):
        return framed(value)
    try:
        return _whole(value, SMALL)
    except TooLarge:
        pass
    return pickled(value)


def _cut_up(value: object, limit: float, *, large: bool) -> Pickled:
    _Pickler(file := _File(limit), large=large).dump(value)
    return file.message()


def _whole(value: object, limit: float) -> Pickled:
    pickle.dump(value, file := _File(limit), pickle.HIGHEST_PROTOCOL)
    return file.message()


def framed(message: object) -> bytes:
    """A message of our own, ready to send."""
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data
