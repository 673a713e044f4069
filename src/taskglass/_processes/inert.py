"""Unpickles a small value on the loop, if that imports nothing and calls no hook of the user's.

A hook such as `__setstate__` may open a connection. A `__hash__` or a `__setattr__` is trusted.
"""

import dataclasses
import enum
import io
import pickle
import sys
from functools import lru_cache
from typing import Any

_STANDARD = {
    "builtins": ("complex", "range"),
    "collections": ("Counter", "OrderedDict", "deque"),
    "datetime": ("date", "datetime", "time", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "uuid": ("SafeUUID", "UUID"),
}
# What pickle may call as it rebuilds an object, or drops it. One that reduces itself is called too.
_HOOKS = (
    "__del__", "__getattr__", "__getattribute__", "__new__", "__reduce__", "__reduce_ex__",
    "__setitem__", "__setstate__", "append", "extend",
)  # fmt: skip
_DATACLASS_SETSTATE = getattr(dataclasses, "_dataclass_setstate", None)  # For frozen slots.
_FRAME_HEADER = 11  # It holds the length, which varies.
_KEPT = 256

_inert_starts: set[bytes] = set()


def unpickle_if_inert(data: bytes) -> tuple[Any] | None:
    """`None` leaves it to a thread, which also reports any failure."""
    # No class is named after this point, so a pickle that begins alike names the same ones.
    start = data[_FRAME_HEADER : data.rfind(pickle.STACK_GLOBAL) + 1]
    try:
        if pickle.STACK_GLOBAL not in data or start in _inert_starts:
            return (pickle.loads(data),)  # Quicker than an unpickler of our own.
        value = _Unpickler(io.BytesIO(data)).load()
    except Exception:
        return None
    if 0 < len(start) <= _KEPT:
        if len(_inert_starts) >= _KEPT:
            _inert_starts.clear()
        _inert_starts.add(start)
    return (value,)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Not `getattr`, which would make a lazy module load.
        found = object.__getattribute__(sys.modules[module], "__dict__")[name]
        if name in _STANDARD.get(module, ()) or _is_inert(found):
            return found
        raise pickle.UnpicklingError


@lru_cache(256)
def _is_inert(kind: Any) -> bool:
    """Such as a dataclass, a named tuple, an enum or a Pydantic model."""
    if type(kind) is enum.EnumType:
        return True
    if not issubclass(type(kind), type):
        return False
    for base in kind.__mro__:
        if base in (object, tuple) or base.__module__ == "pydantic.main":
            continue
        own = dict(vars(base))
        if "_field_defaults" in own:  # A named tuple's `__new__` is generated.
            own.pop("__new__", None)
        if own.get("__setstate__") is _DATACLASS_SETSTATE:
            own.pop("__setstate__", None)
        if not own.keys().isdisjoint(_HOOKS):
            return False
    return True
