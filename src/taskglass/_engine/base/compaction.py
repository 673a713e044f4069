"""Keeps dicts small. One never shrinks by deletion, so after a burst it must be rebuilt."""

import sys
from typing import Any, Final

_MAX_REMEMBERED: Final = 1_024


def remember(cache: dict[Any, Any], key: object, value: object) -> None:
    """Add to a cache, which starts afresh when it is full."""
    if len(cache) >= _MAX_REMEMBERED:
        cache.clear()
    cache[key] = value


def discard(table: dict[Any, Any], key: object) -> bool:
    """Take a key out, and say whether it was there. The last one gives the memory back."""
    if found := key in table:
        del table[key]
        if not table:
            table.clear()
    return found


def compact(*tables: dict[Any, Any]) -> None:
    """Give back the memory of those that are mostly empty."""
    for table in tables:
        if sys.getsizeof(table) > 2_000 + 200 * len(table):
            entries = list(table.items())
            table.clear()
            table.update(entries)
