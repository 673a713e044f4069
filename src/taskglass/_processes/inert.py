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
_PICKLING_HOOKS = ("__getnewargs__", "__getnewargs_ex__", "__getstate__")
_GENERATED = [  # For a frozen dataclass with slots.
    getattr(dataclasses, name, None) for name in ("_dataclass_getstate", "_dataclass_setstate")
]
_FRAME_HEADER = 11  # It holds the length, which varies.
_KEPT = 256

_known_starts: dict[bytes, bool] = {}  # Whether a pickle that begins so is inert.


def unpickle_if_inert(data: bytes) -> tuple[Any] | None:
    """`None` leaves it to a thread, which also reports any failure."""
    # No class is named after this point, so a pickle that begins alike names the same ones.
    start = data[_FRAME_HEADER : data.rfind(pickle.STACK_GLOBAL) + 1]
    known = _known_starts.get(start) if pickle.STACK_GLOBAL in data else True
    try:
        if known is not None:
            return (pickle.loads(data),) if known else None  # Quicker than an unpickler of our own.
        result = (_Unpickler(io.BytesIO(data)).load(),)
    except _HasHooks:
        result = None
    except Exception:
        return None
    if 0 < len(start) <= _KEPT:
        if len(_known_starts) >= _KEPT:
            _known_starts.clear()
        _known_starts[start] = result is not None
    return result


class _HasHooks(Exception):
    pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Not `getattr`, which would make a lazy module load.
        found = object.__getattribute__(sys.modules[module], "__dict__")[name]
        if name in _STANDARD.get(module, ()) or _is_inert(found):
            return found
        raise _HasHooks


@lru_cache(256)
def _is_inert(kind: Any) -> bool:
    """Such as a dataclass, a named tuple, an enum or a Pydantic model."""
    if type(kind) is enum.EnumType:
        return True
    return issubclass(type(kind), type) and _has_none_of(_HOOKS, kind)


@lru_cache(256)
def is_merely_copied(kind: type) -> bool:
    """Whether an instance's pickle has what the instance refers to, and nothing else."""
    return _has_none_of((*_HOOKS, *_PICKLING_HOOKS), kind)


def _has_none_of(hooks: tuple[str, ...], kind: type) -> bool:
    for base in kind.__mro__:
        if base in (object, tuple) or base.__module__ == "pydantic.main":
            continue
        own = vars(base)
        of_named_tuple = ("__new__", "__getnewargs__") if "_field_defaults" in own else ()
        for name in own.keys() & hooks:
            if name not in of_named_tuple and not any(own[name] is each for each in _GENERATED):
                return False
    return True
