"""Which values are plain all the way down, so that a job may share them with its submitter."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, TypeAlias

from taskglass._model.declare.plain import is_plain

MAX_DEPTH = 16

_PartsOf: TypeAlias = Callable[[Any], Iterable[object]]


def is_frozen(value: object, depth: int = 0) -> bool:
    """True for a plain value, and for a tuple, frozenset, frozen dataclass or model of such."""
    kind: type = type(value)  # `isinstance` would evaluate a lazy proxy.
    if (parts_of := _reader_of(kind)) is None or depth > MAX_DEPTH:
        return False
    return parts_of is _no_parts or all(is_frozen(part, depth + 1) for part in parts_of(value))


@lru_cache(256)
def _reader_of(kind: Any) -> _PartsOf | None:
    """How to get at what its instances hold. `None` if they can change."""
    if is_plain(kind):
        return _no_parts
    if kind in (tuple, frozenset) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return iter
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        from dataclasses import fields  # Too slow to import for everybody.

        return partial(_attributes, [field.name for field in fields(kind)])
    if hasattr(kind, "__pydantic_private__") and kind.model_config.get("frozen"):
        return _pydantic_parts
    if hasattr(kind, "__attrs_attrs__") and kind.__setattr__.__name__ == "_frozen_setattrs":
        return partial(_attributes, [field.name for field in kind.__attrs_attrs__])
    if hasattr(kind, "__struct_config__") and kind.__struct_config__.frozen:  # Of msgspec.
        return partial(_attributes, kind.__struct_fields__)
    return None


def _no_parts(_value: object) -> Iterable[object]:
    return ()


def _attributes(fields: Iterable[str], value: object) -> Iterable[object]:
    """Its fields, and what else it has come to hold, such as a cached property's session."""
    others = getattr(value, "__dict__", {}).values()
    return [*(getattr(value, field, None) for field in fields), *others]


def _pydantic_parts(model: Any) -> Iterable[object]:
    held = vars(model), model.__pydantic_extra__ or {}, model.__pydantic_private__ or {}
    return [part for values in held for part in values.values()]
