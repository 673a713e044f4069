"""Reads what the engine must know about a user's function, without calling it."""

import inspect
import os
import sys
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from taskglass._model.errors import ConfigError
from taskglass._util.main_file import main_file
from taskglass._util.text import identifier

_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ANY_NUMBER = sys.maxsize


def read_function(fn: Any) -> tuple[str, bool, int, int]:
    """Its name, whether it needs a thread, and the fewest and most arguments that it takes."""
    if type(fn) is FunctionType:
        code = fn.__code__
        flags = code.co_flags
        if flags & _GENERATORS:
            raise ConfigError(
                f"{fn.__name__} is a generator function, so calling it would run none of its code."
                f" Supervise a function that loops over it: `for item in {fn.__name__}(): ...`."
            )
        most = code.co_argcount
        least = most - len(fn.__defaults__ or ())
        if flags & inspect.CO_VARARGS:
            most = _ANY_NUMBER
        return identifier(fn.__name__), not flags & inspect.CO_COROUTINE, least, most
    if type(fn) is MethodType:
        name, threaded, least, most = read_function(fn.__func__)
        return identifier(f"{owner_of(fn).__name__}.{name}"), threaded, least - 1, most - 1
    if isinstance(fn, partial):
        name, threaded, least, most = read_function(fn.func)
        bound = len(fn.args)
        # Which positions the keywords fill is left for the call itself to judge.
        return _name_of(fn, name), threaded, 0 if fn.keywords else least - bound, most - bound
    if not callable(fn):
        raise _not_callable(fn)
    call = type(fn).__call__
    threaded = read_function(call)[1] if type(call) is FunctionType else True
    name = _name_of(fn, identifier(type(fn).__name__))
    if type(fn) is BuiltinMethodType and not isinstance(fn.__self__, ModuleType | None):
        name = identifier(f"{owner_of(fn).__name__}.{name}")
    return name, threaded and not inspect.iscoroutinefunction(fn), 0, _ANY_NUMBER


def check_importable(fn: Any) -> None:
    """For `run_in="process"`. The rest waits for `add`: a decorator's function has no name yet."""
    if os.name != "posix":
        raise ConfigError('run_in="process" needs Linux or macOS. Leave it out, to use a thread.')
    while isinstance(fn, partial):
        fn = fn.func
    named = fn if hasattr(fn, "__qualname__") else type(fn)
    if "<" in named.__qualname__:
        why = "is a lambda" if named.__name__ == "<lambda>" else "is defined inside a function"
    elif getattr(named, "__module__", None) == "__main__" and not _main_has_a_file():
        why = "is defined in a notebook, a prompt or `python -c`"
    else:
        return
    raise ConfigError(
        f'A child process cannot import {named.__qualname__}, which {why}. For run_in="process",'
        " define it at the top level of a module, and bind arguments with functools.partial."
    )


def _main_has_a_file() -> bool:
    return os.path.isfile(main_file() or "")


def owner_of(method: Any) -> type:
    """The class that a bound method was taken from, which may have inherited it."""
    owner = method.__self__
    return owner if issubclass(type(owner), type) else type(owner)


def _name_of(fn: object, fallback: str) -> str:
    name = getattr(fn, "__name__", None) or getattr(getattr(fn, "__wrapped__", 0), "__name__", None)
    return identifier(name) if isinstance(name, str) else fallback


def _not_callable(value: object) -> ConfigError:
    if not inspect.iscoroutine(value):
        return ConfigError(
            f"Expected a function or a TaskSpec, but got a {type(value).__name__} object. Pass the"
            " function itself and then its arguments: sup.add(fn, arg), not sup.add(fn(arg))."
        )
    value.close()  # Spares the user a second, vaguer "never awaited" warning.
    name = value.__name__
    return ConfigError(
        "Expected a function, but got a coroutine object, which could never be retried.\n"
        f"  wrong: sup.add({name}(arg))    TaskSpec.restartable({name}(arg))\n"
        f"  right: sup.add({name}, arg)    sup.add(TaskSpec.restartable({name}), arg)"
    )
