"""Finds a long string in a large value, before pickle would encode all of it in one step."""

import gc
from collections.abc import Iterator
from enum import Enum
from itertools import chain, islice
from types import FunctionType, ModuleType
from typing import Any

from taskglass._processes.large_dumps import LONG_TEXT
from taskglass._processes.slices import CONTAINERS, MANY, SCALARS

_HOLD_NOTHING = SCALARS | {str, bytes}
_SENT_BY_NAME = type | ModuleType | FunctionType | Enum
_MOST_HOLDERS = 200_000  # Pickle's memo would be too large for more. This also ends a cycle.


def may_hold_long_text(value: object) -> bool:
    """True as well if it has too many objects to tell. It goes in short steps."""
    unread: list[Iterator[Any]] = [iter([value])]
    left = _MOST_HOLDERS
    while unread and left > 0:
        if not (members := list(islice(unread[-1], MANY))):
            unread.pop()
            continue
        kinds = set(map(type, members))
        if str in kinds and max([len(each) for each in members if type(each) is str]) > LONG_TEXT:
            return True
        if kinds := {kind for kind in kinds - _HOLD_NOTHING if not issubclass(kind, _SENT_BY_NAME)}:
            holders = [each for each in members if type(each) in kinds]
            left -= len(holders)
            unread.append(_members(holders))
    return left <= 0


def _members(holders: list[Any]) -> Iterator[Any]:
    if not (large := [each for each in holders if type(each) in CONTAINERS and len(each) > MANY]):
        return iter(gc.get_referents(*holders))
    small = [each for each in holders if type(each) not in CONTAINERS or len(each) <= MANY]
    values = [each.values() for each in large if type(each) is dict]
    return chain(gc.get_referents(*small), *large, *values)
