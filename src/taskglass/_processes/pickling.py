"""Pickles users' values, by the quickest way that does not hold the interpreter lock for long.

Pickle's own code never lets go of it. But it hands every 64 kB to a file, which here is written in
Python. That is enough, except for a long string or very many objects: see `large_dumps`.
"""

import mmap
import pickle
import sys
from contextlib import suppress
from functools import cache
from math import inf
from struct import Struct
from typing import Any, TypeAlias

from taskglass._processes.large_dumps import LONG_TEXT, TooLarge, dump_large
from taskglass._processes.long_texts import may_hold_long_text
from taskglass._processes.slices import CONTAINERS, MANY, SCALARS

# A message that is ready to send. In a large one, buffers are the originals and not copies.
Pickled: TypeAlias = bytes | list[Any]

LENGTH = Struct("!Q")
SMALL = 1 << 16
_OBJECTS_SEARCHED = 10_000  # Looking at each object makes pickling several times slower.
_LARGEST_MEMO = 9 << 20  # In bytes. It holds a third of a million objects.
_UNSLICED_IN_CHILD = 50_000


class _File:
    def __init__(self, limit: float = inf) -> None:
        self.size, self._limit = 0, limit
        self._pieces: list[Any] = [b""]

    def clear(self) -> None:
        self.size, self._pieces = 0, [b""]

    def write(self, piece: Any) -> None:
        if type(piece) is not bytes:
            piece = pickle.PickleBuffer(piece).raw()
        self.size += len(piece)
        if self.size > self._limit:
            raise TooLarge
        self._pieces.append(piece)

    def message(self) -> Pickled:
        self._pieces[0] = LENGTH.pack(self.size)
        return self._pieces if self.size > SMALL else b"".join(self._pieces)


class _Searcher(pickle.Pickler):
    """Gives up before it would encode a long string, and after the first so many objects."""

    left = _OBJECTS_SEARCHED
    most_members = inf
    found = False

    def persistent_id(self, value: Any) -> None:
        kind, self.left = type(value), self.left - 1
        if kind is str and len(value) > LONG_TEXT:
            self.found = True
            raise TooLarge
        if self.left < 0 or (kind in CONTAINERS and len(value) > self.most_members):
            raise TooLarge


class _WatchfulFile(_File):
    """Gives up at a long string, and once the memo of `watched` has grown large."""

    watched: pickle.Pickler | None = None

    def write(self, piece: Any) -> None:
        # A long string is a piece of its own. The one before it ends with its kind and length.
        long = type(piece) is bytes and len(piece) > LONG_TEXT
        if long and self._pieces[-1][-5:-4] == pickle.BINUNICODE:
            raise TooLarge
        if sys.getsizeof(self.watched) > _LARGEST_MEMO:
            raise TooLarge
        super().write(piece)


def is_short(value: Any) -> bool:
    """Whether it is a plain value that takes no time to pickle."""
    kind = type(value)
    return kind in SCALARS or ((kind is str or kind is bytes) and len(value) < 1_000)


def pickled(value: object, limit: float = inf) -> Pickled:
    """A user's value. It raises whatever pickling raises, and with a `limit` also `TooLarge`."""
    if is_short(value):
        return framed(value)
    searcher = _Searcher(file := _File(limit), pickle.HIGHEST_PROTOCOL)
    if limit == inf:
        searcher.most_members = MANY  # For more, the search below is quicker.
    try:
        searcher.dump(value)
        return file.message()
    except TooLarge:
        if limit < inf:
            raise
    if not (searcher.found or may_hold_long_text(value)):
        with suppress(TooLarge):
            return _whole(value, few_objects=True)
    return _large(value, inf)


def pickled_in_child(value: object) -> Pickled:
    """A child may hold its own interpreter lock for long. It only has to spare the parent's."""
    if is_short(value):
        return framed(value)
    try:
        (scratch := _scratch()).seek(0)
        pickle.dump(value, scratch, pickle.HIGHEST_PROTOCOL)
        return LENGTH.pack(size := scratch.tell()) + scratch[:size]
    except (ValueError, BufferError):  # It is full. If it was another fault, that comes again.
        pass
    with suppress(TooLarge):
        return _whole(value, few_objects=True)
    with suppress(TooLarge):  # Slices leave the parent's garbage collector less to scan.
        return _large(value, _UNSLICED_IN_CHILD)
    with suppress(TooLarge):
        return _whole(value, few_objects=False)
    return _large(value, inf)


@cache
def _scratch() -> mmap.mmap:
    """For the child's main thread: a file of a fixed size, and no Python code."""
    return mmap.mmap(-1, SMALL, mmap.MAP_PRIVATE)


def _whole(value: object, *, few_objects: bool) -> Pickled:
    pickler = pickle.Pickler(file := _WatchfulFile(), pickle.HIGHEST_PROTOCOL)
    file.watched = pickler if few_objects else None
    try:
        pickler.dump(value)
    finally:
        file.watched = None  # Or the cycle would keep the value alive.
    return file.message()


def _large(value: object, most: float) -> Pickled:
    dump_large(value, file := _File(), most)
    return file.message() if file.size > SMALL else framed(value)  # Or it has shrunk meanwhile.


def framed(message: object) -> bytes:
    """A message of our own, ready to send."""
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data
