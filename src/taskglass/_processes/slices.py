"""Pickles a large list, dict or set slice by slice, which is as quick as pickling it whole.

A slice can have a pickler of its own if nothing else refers to what is in it, which reference
counts tell, and if it holds only plain data and instances that pickle merely copies. Any other
slice stays with the whole.
"""

import copyreg
import enum
import gc
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any
from weakref import getweakrefcount

from taskglass._processes.inert import is_merely_copied

SCALARS = frozenset({int, float, bool, type(None)})
CONTAINERS = frozenset({list, dict, set, tuple, frozenset})
_TEXTS = frozenset({str, bytes})
_PLAIN = SCALARS | CONTAINERS | _TEXTS

SLICEABLE = frozenset({list, dict, set})
MANY = 1_000  # A slice is shorter, so that it is never sliced again.
_EMPTY = ()
_SLICES_TRIED = 4
_SHORT_TEXT = 100  # One such as a key may arrive as a copy for each slice.
_AIM, _MOST = 10_000, 100_000  # The weight of a slice, in objects or short texts.
_COUNTING_REFERENCES = max(map(sys.getrefcount, [object()]))


def sliced(value: Any) -> tuple[Any, deque[Any]] | None:
    """An empty one of its kind and its slices, unless it begins with other data."""
    kind = type(value)
    # Not `items`, whose iterator would keep a reference to a value.
    members, values, length = iter(value), iter(value.values()) if kind is dict else None, 8
    pieces: deque[Any] = deque()
    while piece := _take(islice(members, length), values):
        if (weight := _weight(piece)) is not None:
            pieces.append(pickle.dumps(piece, pickle.HIGHEST_PROTOCOL))
            length = max(1, min(2 * length, length * _AIM // weight, MANY - 1))
        else:
            pieces.append(piece)
        if len(pieces) == _SLICES_TRIED and bytes not in map(type, pieces):
            return None
    return kind(), pieces


def _take(members: Iterator[Any], values: Iterator[Any] | None) -> Any:
    return list(members) if values is None else dict(zip(members, values, strict=False))


def _weight(piece: Any) -> int | None:
    """`None` if it is too heavy, or holds anything that is shared or that has hooks."""
    weight, holders, owners = 0, [piece], 2  # The slice, and what it was taken from.
    while holders:
        weight += sum([len(each) if type(each) in CONTAINERS else 2 for each in holders])
        if weight > _MOST or (parts := _with_identity(holders)) is None:
            return None
        if max(map(sys.getrefcount, parts), default=0) > owners + _COUNTING_REFERENCES:
            return None
        if any(map(getweakrefcount, parts)):  # A hook of the reference's owner may pickle it too.
            return None
        weight += sum([len(each) for each in parts if type(each) in _TEXTS]) // _SHORT_TEXT
        holders, owners = [each for each in parts if type(each) not in _TEXTS], 1
    return weight if weight <= _MOST else None


def _with_identity(holders: list[Any]) -> list[Any] | None:
    """Their members that must not arrive twice, or `None` if one has hooks."""
    # Unlike `vars`, this makes no dict for an instance. It leaves out keys that are strings.
    members = gc.get_referents(*holders)
    keys = chain(*[each for each in holders if type(each) is dict])
    members += [key for key in keys if type(key) is str and len(key) > _SHORT_TEXT]
    kinds = set(map(type, members))
    if not kinds.isdisjoint(copyreg.dispatch_table):
        return None
    by_name = {kind for kind in kinds - _PLAIN if issubclass(kind, type | enum.Enum)}
    if not all(map(is_merely_copied, kinds - _PLAIN - by_name)):
        return None
    copied = kinds - SCALARS - _TEXTS - by_name
    return [
        each
        for each in (() if kinds <= SCALARS else members)
        if (type(each) in _TEXTS and len(each) > _SHORT_TEXT)
        or (type(each) in copied and each is not _EMPTY)
    ]


def joined(whole: Any, pieces: deque[Any], loads: Callable[[bytes], Any]) -> Any:
    """The reverse of `sliced`. It empties `pieces`, since the value may be referred to again."""
    add = whole.extend if type(whole) is list else whole.update
    while pieces:
        piece = pieces.popleft()
        add(loads(piece) if type(piece) is bytes else piece)
    return whole
