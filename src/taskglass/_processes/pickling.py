"""Pickles users' values, each with one `pickle.dumps`.

That call keeps the interpreter lock unless a value has hooks in Python. So it stalls other threads,
and for the same reason takes a snapshot of a value that they are changing.
"""

import pickle
from typing import Any

from taskglass._model.errors import ConfigError
from taskglass._util.text import text_of

ALWAYS_PICKLED = frozenset({str, bytes, int, float, bool, type(None)})


def pickled(value: object) -> bytes:
    """It raises whatever pickling raises."""
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def pickled_value(what: str, value: object) -> bytes:
    """It raises a `ConfigError` that begins with `what`."""
    try:
        return pickled(value)
    except Exception as error:
        raise ConfigError(
            f"{what} cannot be sent between processes ({reason(error)}). Use plain data."
        ) from None


def try_pickle(value: object) -> bytes | None:
    """`None` if it cannot be pickled."""
    try:
        return pickled(value)
    except Exception:
        return None


def try_unpickle(data: bytes | None, otherwise: Any = None) -> Any:
    """The value, if it could be pickled and can be unpickled."""
    try:
        return otherwise if data is None else pickle.loads(data)
    except Exception:
        return otherwise


def reason(error: BaseException) -> str:
    """Why something failed, to quote in a sentence."""
    return f"{type(error).__name__}: {text_of(error, 300)}"
