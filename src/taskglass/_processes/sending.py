"""What can be sent to a child, and how: by value, or by the name that a module has for it."""

import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from importlib import import_module
from math import inf
from types import FunctionType, MethodType, ModuleType
from typing import Any

from taskglass._model.errors import ConfigError
from taskglass._processes.large_dumps import TooLarge
from taskglass._processes.pickling import Pickled, is_short, pickled
from taskglass._util.text import text_of

CHECKED_BYTES = 256_000  # `add` may be on the loop. What lies beyond fails its attempt instead.


def _problem(value: object) -> Exception | None:
    try:
        pickled(value, CHECKED_BYTES)
    except TooLarge:
        return None
    except Exception as error:
        return error
    return None


def reason(error: BaseException) -> str:
    """Why pickling failed, to quote in a sentence."""
    return f"{type(error).__name__}: {text_of(error, 300)}"


def check_function(name: str, fn: Any, around: Sequence[Any]) -> None:
    """Raise `ConfigError` unless a child can be given the function and its `around`."""
    entries = [("Its function", fn), *(("An entry of its around=[...]", each) for each in around)]
    for what, value in entries:
        if error := _problem(value if value is fn else _by_name(value)):
            raise ConfigError(
                f'{name} has run_in="process". {what} cannot be sent there ({reason(error)}).'
                " Use a function that is defined at the top level of a module, under its own name."
            ) from None


def check_arguments(name: str, args: Sequence[Any]) -> None:
    """Raise `ConfigError` for an argument that cannot be pickled."""
    for position, value in enumerate(args, 1):
        if not is_short(value) and (error := _problem(value)):
            what = f"Its argument {position}, a {type(value).__name__},"
            raise _unsendable(name, what, error) from None


def _unsendable(name: str, what: str, error: Exception) -> ConfigError:
    return ConfigError(
        f'{name} has run_in="process". {what} cannot be sent there ({reason(error)}). Pass plain'
        " data, such as an id or a path, and open connections and files inside the function."
    )


def short_call(fn: Any, args: Sequence[Any], around: Sequence[Any]) -> tuple[Any, ...] | None:
    """A module's function with short, plain arguments, as data that needs no import to unpickle."""
    if type(fn) is not FunctionType or around or not all(map(is_short, args)):
        return None
    module, name = fn.__module__, fn.__qualname__
    return (module, name, args) if getattr(sys.modules.get(module), name, None) is fn else None


def pickled_call(
    name: str, fn: Any, args: Sequence[Any], around: Sequence[Any], limit: float = inf
) -> Pickled:
    """The user's part of a call."""
    try:
        return pickled((fn, args, [*map(_by_name, around)] if around else ()), limit)
    except Exception as error:
        raise _unsendable(name, "An argument", error) from None


def pickled_value(what: str, value: object, how: Callable[[object], Pickled] = pickled) -> Pickled:
    """Any other value of the user's."""
    try:
        return how(value)
    except Exception as error:
        raise ConfigError(
            f"{what} cannot be sent between processes ({reason(error)}). Use plain data."
        ) from None


def _by_name(wrapper: Any) -> Any:
    """Flask's `app.app_context` means the child's own `app`, and no copy of ours."""
    if type(wrapper) is MethodType and (home := _home(_Identity(wrapper.__self__))):
        return _MethodOfGlobal(*home, wrapper.__name__)
    return wrapper


class _MethodOfGlobal:
    def __init__(self, module: str, variable: str, method: str) -> None:
        self._names = module, variable, method

    def __reduce__(self) -> tuple[Any, ...]:
        return _method_of_global, self._names


def _method_of_global(module: str, variable: str, method: str) -> Any:
    return getattr(getattr(import_module(module), variable), method)


class _Identity:
    """A key for any object, which keeps it alive, so that its id is not used again."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


@lru_cache(256)
def _home(key: _Identity) -> tuple[str, str] | None:
    """The module and the variable that hold it. Modules are listed as their imports end."""
    modules = sorted(sys.modules.copy().items(), key=lambda item: item[0].endswith("main__"))
    for name, module in modules:
        if issubclass(type(module), ModuleType):
            # Not `vars`, which would make a lazy module load.
            for variable, value in object.__getattribute__(module, "__dict__").copy().items():
                if value is key.value:
                    return name, variable
    return None


def pack_variables(values: dict[ContextVar[Any], Any]) -> list[tuple[str, str, bytes]]:
    """A context variable cannot be pickled, so it goes by its name in a module."""
    packed = []
    for variable, value in values.items():
        bridged = variable.name.startswith("structlog_")
        if not bridged and (home := _home(_Identity(variable))):
            with suppress(Exception):
                packed.append((*home, pickle.dumps(value, pickle.HIGHEST_PROTOCOL)))
    return packed


def set_variables(packed: list[tuple[str, str, bytes]]) -> None:
    """Set those whose module this process has imported."""
    for module, name, data in packed:
        if type(variable := getattr(sys.modules.get(module), name, None)) is ContextVar:
            with suppress(Exception):
                variable.set(pickle.loads(data))
