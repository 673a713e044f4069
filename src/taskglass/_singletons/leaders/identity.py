"""What tells a singleton from others of its name, in every process. It runs no user code."""

import sys
from datetime import datetime, time
from enum import Enum
from functools import partial
from typing import Any

from taskglass._model.declare.plain import is_plain

_DEEPEST = 8


def identity_of(fn: Any, args: tuple[Any, ...], slot: str | None) -> str:
    """Its slot and the plain ones among its arguments, whether `add` or `partial` gave them."""
    keywords: dict[str, Any] = {}
    while issubclass(type(fn), partial):
        args = (*fn.args, *args)
        keywords = fn.keywords | keywords
        fn = fn.func
    named = [(key, text) for key in sorted(keywords) if (text := _text(keywords[key])) is not None]
    return repr([slot, *map(_text, args), *named])


def same_objects(args: tuple[Any, ...], others: tuple[Any, ...]) -> bool:
    """For two tasks of one identity, whether the arguments that it leaves out are the same."""
    return all(a is b or _text(a) is not None for a, b in zip(args, others, strict=False))


def _text(value: Any, depth: int = 0) -> str | None:
    """`None` unless the value is plain, or a tuple or frozenset of such."""
    kind = type(value)
    if issubclass(kind, Enum):
        return f"{kind.__name__}.{value._name_}"
    if issubclass(kind, (tuple, frozenset)) and depth < _DEEPEST:
        container: Any = tuple if issubclass(kind, tuple) else frozenset
        texts = [_text(each, depth + 1) or "" for each in container.__iter__(value)]
        return repr(texts if container is tuple else sorted(texts)) if all(texts) else None
    if not is_plain(kind):
        return None
    # A subclass is read through its standard base.
    base: Any = next(each for each in kind.__mro__ if each.__module__ in sys.stdlib_module_names)
    if base is int:
        return f"{int.__int__(value):#x}"  # Decimal digits have a limit.
    if base in (datetime, time):  # The repr of a zone may hold an address.
        return str(base.isoformat(value))
    return None if base.__repr__ is object.__repr__ else str(base.__repr__(value))
