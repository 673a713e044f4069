"""Turns a job's arguments and value into JSON and back, by its function's annotations."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import partial
from types import GenericAlias
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from taskglass._model.errors import ConfigError

MAX_BYTES = 1024 * 1024

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
_ANY_LIST = TypeAdapter(list[Any])
_SCALARS = frozenset({str, int, float, bool, type(None)})
_Parameter = inspect.Parameter
_WHAT_FITS = (
    "Stored values are JSON. Other types, such as UUID, datetime, Decimal, enums, tuples,"
    " dataclasses and Pydantic models, need an annotation that can be looked up at run time."
    " In place of a live object, pass its id."
)


class Codec:
    """For one function. No error of its own quotes a value."""

    def __init__(self, name: str, fn: Callable[..., Any]) -> None:
        self._name = name
        self._fn = fn
        self._for_count: dict[int, TypeAdapter[Any]] = {}
        self._for_value: TypeAdapter[Any] | None = None

    def encode_args(self, args: Sequence[Any]) -> str:
        """Raises `ConfigError` unless they would come back equal."""
        try:
            return _encode(self._args_adapter(len(args)), tuple(args))
        except _Unfit as unfit:
            raise self._refusal(args, str(unfit)) from None

    def decode_args(self, text: str) -> tuple[Any, ...]:
        """Raises `ConfigError` if they no longer fit the function."""
        try:
            count = len(_ANY_LIST.validate_json(text))
        except ValidationError:
            raise ConfigError(
                f"The stored arguments of {self._name} are not a JSON list."
            ) from None
        try:
            args: tuple[Any, ...] = self._args_adapter(count).validate_json(text)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = first["loc"][0] if first["loc"] else 0  # The rest may be a dict's keys.
            where = self._parameters(count)[int(place)].name
            raise ConfigError(
                f"The stored arguments of {self._name} no longer fit its function: {where} has the"
                f" fault {first['type']}. Mend the function, then retry the job."
            ) from None
        return args

    def encode_value(self, value: object) -> str | None:
        """The job is over, so any JSON form will do. Raises `ConfigError` if it has none."""
        try:
            return None if value is None else _encode(self._value_adapter(), (value,), exact=False)
        except _Unfit as unfit:
            raise ConfigError(
                f"The {type(value).__name__} that {self._name} returned was not stored: {unfit}"
            ) from None

    def decode_value(self, text: str) -> Any:
        return self._value_adapter().validate_json(text)[0]

    def _refusal(self, args: Sequence[Any], reason: str) -> ConfigError:
        for parameter, arg in zip(self._parameters(len(args)), args, strict=True):
            try:
                _encode(_adapter([self._type_of(parameter.annotation)]), (arg,))
            except _Unfit as unfit:
                return ConfigError(
                    f"The argument {parameter.name} of {self._name}, a {type(arg).__name__}, cannot"
                    f" be stored: {unfit}"
                )
        return ConfigError(f"The arguments of {self._name} cannot be stored: {reason}")

    def _args_adapter(self, count: int) -> TypeAdapter[Any]:
        if (adapter := self._for_count.get(count)) is None:
            adapter = _adapter([self._type_of(each.annotation) for each in self._parameters(count)])
            if count <= 32:
                self._for_count[count] = adapter
        return adapter

    def _value_adapter(self) -> TypeAdapter[Any]:
        if self._for_value is None:
            self._for_value = _adapter([self._type_of(self._signature().return_annotation)])
        return self._for_value

    def _parameters(self, count: int) -> list[_Parameter]:
        """The one that takes each of so many arguments."""
        signature = self._signature()
        try:
            bound = signature.bind(*range(count))
        except TypeError as error:
            raise ConfigError(
                f"{self._name} cannot be called with {count} argument(s): {error}."
            ) from None
        return [
            signature.parameters[name]
            for name, places in bound.arguments.items()
            for _ in (places if isinstance(places, tuple) else [places])
        ]

    def _signature(self) -> inspect.Signature:
        try:
            if sys.version_info >= (3, 14):  # Or a name under TYPE_CHECKING would raise.
                from annotationlib import Format

                return inspect.signature(self._fn, annotation_format=Format.FORWARDREF)
            return inspect.signature(self._fn)
        except ValueError:  # A builtin may have none.
            return inspect.Signature([_Parameter("args", _Parameter.VAR_POSITIONAL)])

    def _type_of(self, annotation: object) -> Any:
        """One that cannot be looked up or converted allows plain JSON only."""
        if annotation is _Parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        try:
            kind = get_type_hints(holder, _globals_of(self._fn), {}, include_extras=True)["value"]
            _adapter([kind])
        except Exception:
            return Any
        return kind


class _Unfit(Exception):
    """Its text says why a value cannot be stored."""


def _adapter(types: list[Any]) -> TypeAdapter[Any]:
    row: Any = GenericAlias(tuple, tuple(types))
    return TypeAdapter(row, config=_CONFIG)


def _encode(adapter: TypeAdapter[Any], values: tuple[Any, ...], *, exact: bool = True) -> str:
    try:
        _refuse_iterators(values)
        data = adapter.dump_json(values, by_alias=True, round_trip=True, warnings=False)
        comes_back = len(data) > MAX_BYTES or adapter.validate_json(data) == values or not exact
    except Exception:
        comes_back = False
    if not comes_back:
        raise _Unfit(f"it would not come back equal. {_WHAT_FITS}")
    if len(data) > MAX_BYTES:
        raise _Unfit(
            f"the JSON has {len(data):,} bytes, and the limit is {MAX_BYTES:,}. Keep the data"
            " elsewhere, and pass its id or path."
        )
    return data.decode()


def _refuse_iterators(values: Iterable[Any]) -> None:
    """Pydantic would use one up, and never return from an endless one."""
    for value in values:
        if type(value) in _SCALARS:
            continue
        if isinstance(value, Iterator):
            raise TypeError
        if isinstance(value, dict):
            _refuse_iterators(value.values())
        elif isinstance(value, list | tuple):
            _refuse_iterators(value)
        elif isinstance(value, BaseModel) or is_dataclass(value):
            _refuse_iterators(getattr(value, "__dict__", {}).values())


def _globals_of(fn: Any) -> dict[str, Any]:
    while isinstance(fn, partial):
        fn = fn.func
    fn = inspect.unwrap(fn)
    module = sys.modules.get(getattr(fn, "__module__", ""))
    return getattr(fn, "__globals__", None) or (vars(module) if module else {})
