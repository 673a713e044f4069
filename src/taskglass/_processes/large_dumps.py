"""Pickles a value of any size and shape in short steps, between which other threads run.

Pickle keeps every object in a memo. With millions, growing that table and freeing it each hold the
interpreter lock for tenths of a second. It also encodes and decodes a string in one step.

So the memo here is a table of small pages, and long strings are cut up. The result is a pickle
with these persistent ids, which `large_loads.Unpickler` reads:
    (TEXT, pieces): a long string
    (SLICES, empty, pieces): a large container, as `slices` has cut it
    (SHARED, object): an object that is referred to for the second time
    a number: a later reference, to the object of that `SHARED`, counting from 0
"""

import pickle
import sys
from array import array
from collections import defaultdict, deque
from functools import partial
from typing import Any

from taskglass._processes.slices import MANY, SCALARS, SLICEABLE, sliced

LONG_TEXT = 1 << 20
TEXT, SLICES, SHARED = range(3)

_CUT = SLICEABLE | {str}
_BATCH = 400  # So few that pickle's temporary objects do not set off the garbage collector.
_GRAIN = object.__basicsize__.bit_length() - 1  # Two objects' addresses differ from this bit up.
_PER_PAGE = 1 << 12
_PAGE, _PLACE = _GRAIN + 12, _PER_PAGE - 1
# What the table says of an object, besides 0 for unknown and its memo index plus 1.
_BEGUN, _RECALLED, _FIRST_SHARED = -1, -2, -3


def _references_of_a_variable() -> int:
    value = object()
    return sys.getrefcount(value)


_ONLY_OURS = _references_of_a_variable()


class TooLarge(BaseException):
    """Pickling was given up at a limit."""


class _Circular(BaseException):
    """A tuple, or an argument of a constructor, leads back to the object that it is for."""


def dump_large(value: object, file: Any, most: float) -> None:
    """`file.clear()` must discard what has been written.

    It raises `TooLarge` beyond `most` objects outside slices, each of which takes a microsecond.
    """
    try:
        with _Table(most) as table:
            _QuickPickler(file, table).dump(value)
        return
    except _Circular:
        file.clear()
    with _Table(most) as table:
        _PythonPickler(file, table).dump(value)


class _Table:
    """The objects that have been pickled, by address. It can serve as the memo of a pickler."""

    def __init__(self, most: float) -> None:
        self.pages: dict[int, array[int]] = defaultdict(partial(array, "i", bytes(4 * _PER_PAGE)))
        self.size, self._most = 0, most
        self._kept: list[list[Any]] = [[]]  # Or an address could be used again.
        self._cut: dict[int, tuple[Any, tuple[Any, ...] | None]] = {}

    def __enter__(self) -> "_Table":
        return self

    def __exit__(self, *exc_info: object) -> None:
        while self._kept:
            self._kept.pop()
        while self.pages:
            self.pages.popitem()

    def keeper(self) -> list[Any]:
        """A short list, for the next objects."""
        if self.size > self._most:
            raise TooLarge
        if len(self._kept[-1]) >= _BATCH:
            self._kept.append([])
        return self._kept[-1]

    def cut(self, value: Any) -> tuple[Any, ...] | None:
        """Its persistent id, if it is a long string or a container with slices."""
        if len(value) <= (LONG_TEXT if type(value) is str else MANY):
            return None
        if id(value) not in self._cut:
            self._cut[id(value)] = value, _cut(value)
        parts = self._cut[id(value)][1]
        return parts and (*parts,)  # A new tuple, which pickle cannot find in its memo.

    def __len__(self) -> int:
        return self.size

    def get(self, address: int) -> tuple[int] | None:
        known = self.pages[address >> _PAGE][address >> _GRAIN & _PLACE]
        return (known - 1,) if known else None

    __getitem__ = __contains__ = get

    def __setitem__(self, address: int, entry: tuple[int, Any]) -> None:
        self.keeper().append(entry[1])
        self.size = self.pages[address >> _PAGE][address >> _GRAIN & _PLACE] = entry[0] + 1


def _cut(value: Any) -> tuple[Any, ...] | None:
    if type(value) is str:
        starts = range(0, len(value), LONG_TEXT)
        return TEXT, deque(value[start : start + LONG_TEXT] for start in starts)
    parts = sliced(value)
    return parts and (SLICES, *parts)


class _QuickPickler(pickle.Pickler):
    """Pickle's C code, whose own memo is emptied into the table every few hundred objects.

    That memo then numbers objects from 0 again, unlike the unpickler's. So pickle must never find
    an object in it, except one that we have just put there with its true index.
    """

    def __init__(self, file: Any, table: _Table) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._table, self._pages = table, table.pages
        self._left, self._shared = _BATCH, 0
        self._recalled: int | None = None

    def persistent_id(self, value: Any) -> Any:
        if (kind := type(value)) in SCALARS or (kind is tuple and not value):
            return None
        address = id(value)
        page, place = self._pages[address >> _PAGE], address >> _GRAIN & _PLACE
        if known := page[place]:
            return _FIRST_SHARED - known if known <= _FIRST_SHARED else self._recall(value)
        if kind in _CUT and len(value) > MANY and (reference := self._table.cut(value)):
            return reference
        page[place] = _BEGUN
        self._left -= 1
        if not self._left:
            self._empty_memo()
        return None

    def _recall(self, value: Any) -> Any:
        address = id(value)
        page, place = self._pages[address >> _PAGE], address >> _GRAIN & _PLACE
        if page[place] == _RECALLED:  # Pickle is now inside the id that we gave it.
            page[place] = _FIRST_SHARED - self._shared
            self._shared += 1
            return None
        self._empty_memo()
        if page[place] == _BEGUN:
            raise _Circular
        self.memo = {address: (page[place] - 1, value)}
        self._recalled, page[place] = address, _RECALLED
        return SHARED, value

    def _empty_memo(self) -> None:
        entries, table, pages = self.memo.copy(), self._table, self._pages
        self.clear_memo()
        if self._recalled is not None:
            del entries[self._recalled]
        batch, self._left, self._recalled = sorted(entries.values()), _BATCH, None
        del entries
        keep = table.keeper().append
        known = table.size = table.size + len(batch)
        while batch:  # The last first, since a tuple comes after its members.
            value = batch.pop()[1]
            address = id(value)
            if sys.getrefcount(value) > _ONLY_OURS:
                keep(value)
                pages[address >> _PAGE][address >> _GRAIN & _PLACE] = known
            else:  # Pickle made it, as it does the state of an object with slots.
                pages[address >> _PAGE][address >> _GRAIN & _PLACE] = 0
            known -= 1


class _PythonPickler(pickle._Pickler):
    """Slower, for a `_Circular` value: there the C code looks in its memo without asking us."""

    def __init__(self, file: Any, table: _Table) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.memo = self._table = table

    def persistent_id(self, value: Any) -> Any:
        return self._table.cut(value) if type(value) in _CUT else None
