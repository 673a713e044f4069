"""What can be sent to a child, and how: by value, or by the name that a module has for it."""

import copyreg
import pickle
from collections.abc import Sequence
from importlib import import_module
from multiprocessing.connection import Connection
from types import MethodType
from typing import Any, NoReturn

from taskglass._model.errors import ConfigError
from taskglass._processes.addresses import global_address
from taskglass._processes.pickling import ALWAYS_PICKLED, pickled, reason


def check_function(name: str, fn: object, around: Sequence[object]) -> None:
    """Raise `ConfigError` unless a child can be given the function and its `around`."""
    entries = [("Its function", fn)]
    entries += [("An entry of its around=[...]", _by_name(each)) for each in around]
    for what, value in entries:
        if error := _problem(value):
            raise ConfigError(
                f'{name} has run_in="process". {what} cannot be sent there ({reason(error)}).'
                " Use a function that is defined at the top level of a module, under its own name."
            ) from None


def check_arguments(name: str, args: Sequence[object]) -> None:
    """Raise `ConfigError` for an argument that cannot be pickled."""
    for position, value in enumerate(args, 1):
        if type(value) not in ALWAYS_PICKLED and (error := _problem(value)):
            what = f"Its argument {position}, a {type(value).__name__},"
            raise _unsendable(name, what, error) from None


def pickled_call(name: str, fn: object, args: Sequence[object], around: Sequence[object]) -> bytes:
    """The user's part of a call."""
    try:
        return pickled((fn, args, [_by_name(each) for each in around]))
    except Exception as error:
        raise _unsendable(name, "An argument", error) from None


def _unsendable(name: str, what: str, error: Exception) -> ConfigError:
    return ConfigError(
        f'{name} has run_in="process". {what} cannot be sent there ({reason(error)}). Pass plain'
        " data, such as an id or a path, and open connections and files inside the function."
    )


def _problem(value: object) -> Exception | None:
    """It tries the first 64 kB, since `add` may be on the loop. A later fault fails the attempt."""
    pickler = pickle.Pickler(_FirstFrame(), pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, Connection: _refuse_connection}
    try:
        pickler.dump(value)
    except _Enough:
        pass
    except Exception as error:
        return error
    return None


class _Enough(Exception):
    pass


class _FirstFrame:
    """A file that ends the pickling at its first write, which comes at 64 kB or at the end."""

    def write(self, data: object) -> NoReturn:
        raise _Enough


def _refuse_connection(connection: object) -> NoReturn:
    """Pickle would send its descriptor's number, which in the child is some other file's."""
    raise TypeError("cannot pickle the end of a multiprocessing pipe")


def _by_name(wrapper: object) -> object:
    """Flask's `app.app_context` means the child's own `app`, and no copy of ours."""
    if type(wrapper) is MethodType and (address := global_address(wrapper.__self__)):
        owner = _Call(getattr, _Call(import_module, address.module), *address.steps)
        return _Call(getattr, owner, wrapper.__name__)
    return wrapper


class _Call:
    """It unpickles as the result of that call."""

    def __init__(self, function: object, *args: object) -> None:
        self._reduced = (function, args)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced
