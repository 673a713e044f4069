"""Pickles a large list, dict or set of plain data slice by slice.

A pickler remembers every object that it has seen. With millions, growing and freeing that table
holds the interpreter lock for tenths of a second. A slice can have a pickler of its own if nothing
else refers to what is in it, which reference counts tell. Any other slice stays with the whole.
"""

import gc
import pickle
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

SCALARS = frozenset({int, float, bool, type(None)})
_CONTAINERS = frozenset({list, dict, set, tuple, frozenset})
_TEXTS = frozenset({str, bytes})
_PLAIN = SCALARS | _CONTAINERS | _TEXTS

_MANY = 1_000  # A slice is shorter, so that it is never sliced again.
_SLICES_TRIED = 4
_SHORT_TEXT = 100  # One such as a key may arrive as a copy for each slice.
_AIM, _MOST = 10_000, 100_000  # The weight of a slice, in objects or short texts.
_COUNTING_REFERENCES = max(map(sys.getrefcount, [object()]))


def sliced(value: Any) -> tuple[Any, list[Any]] | None:
    """An empty one of its kind and its slices, unless it is small or begins with other data."""
    if (kind := type(value)) not in (list, dict, set) or len(value) < _MANY:
        return None
    # Not `items`, whose iterator would keep a reference to a value.
    members, values, length = iter(value), iter(value.values()) if kind is dict else None, 8
    pieces: list[Any] = []
    while piece := _take(islice(members, length), values):
        if (weight := _weight(piece)) is not None:
            pieces.append(pickle.dumps(piece, pickle.HIGHEST_PROTOCOL))
            length = max(1, min(2 * length, length * _AIM // weight, _MANY - 1))
        else:
            pieces.append(piece)
        if len(pieces) == _SLICES_TRIED and bytes not in map(type, pieces):
            return None
    return kind(), pieces


def _take(members: Iterator[Any], values: Iterator[Any] | None) -> Any:
    return list(members) if values is None else dict(zip(members, values, strict=False))


def _weight(piece: Any) -> int | None:
    """`None` if it is too heavy, or holds anything that is shared or not plain."""
    weight, containers, owners = 0, [piece], 2  # The slice, and what it was taken from.
    while containers:
        if (weight := weight + sum(map(len, containers))) > _MOST:
            return None
        if (parts := _with_identity(containers)) is None:
            return None
        if max(map(sys.getrefcount, parts), default=0) > owners + _COUNTING_REFERENCES:
            return None
        weight += sum(len(each) for each in parts if type(each) in _TEXTS) // _SHORT_TEXT
        containers, owners = [each for each in parts if type(each) in _CONTAINERS], 1
    return weight if weight <= _MOST else None


def _with_identity(containers: list[Any]) -> list[Any] | None:
    """Their members that must not arrive twice, or `None` if one is not plain."""
    values = [each.values() for each in containers if type(each) is dict]
    members = [*chain(*containers, *values)]
    if not (kinds := set(map(type, members))) <= _PLAIN:
        return None
    return [
        each
        for each in (() if kinds <= SCALARS else members)
        if (type(each) in _TEXTS and len(each) > _SHORT_TEXT)
        or (type(each) in _CONTAINERS and each != ())
    ]


def joined(whole: Any, pieces: list[Any]) -> Any:
    """The reverse of `sliced`. It empties `pieces`, since the value may be referred to again."""
    if len(pieces) >= _MANY and gc.isenabled():
        gc.collect(1)  # It ages while it is empty. Two quick collections would scan all of it.
    add = whole.extend if type(whole) is list else whole.update
    pieces.reverse()
    while pieces:
        piece = pieces.pop()
        add(pickle.loads(piece) if type(piece) is bytes else piece)
    return whole
