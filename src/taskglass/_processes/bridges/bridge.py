"""The interface of a bridge, and how users' values cross one."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from taskglass._processes.exceptions import pack_exception, unpack_exception
from taskglass._processes.pickling import ALWAYS_PICKLED, try_pickle, try_unpickle

Send: TypeAlias = Callable[[Any], bool]  # False in a fork, and once the parent has let go.


class Bridge:
    """Both halves of one library's bridge. What passes between them must be plain data."""

    def settings(self, *, integrations: bool) -> Any:
        """In the parent: what the child must know, or `None` if it has nothing to do."""

    def version(self) -> object:
        """In the parent, before each attempt. If it has changed, the child gets `settings` anew."""

    def fixed_settings(self) -> object:
        """In the parent, before each attempt. If they have changed, the child is replaced."""

    def before_import(self, settings: Any, send: Send) -> None:
        """In the child, before it imports a function."""

    def after_import(self, settings: Any, send: Send) -> None:
        """In the child: replace the set-up that the import has repeated."""

    def after_fork(self) -> None:
        """In a fork of the child, where `send` does nothing."""

    def capture(self) -> Any:
        """In the parent, in the attempt's context: what to take along, if anything."""

    def restore(self, captured: Any) -> None:
        """In the child, in the attempt's context."""

    def deliver(self, payload: Any, child: object) -> None:
        """In the parent, in the attempt's context: deal with what the child gave to `send`."""

    def note_exit(self, child: object) -> None:
        """In the parent: that child will send nothing more."""


class _Object(NamedTuple):
    data: bytes | None
    text: str


class _Text(str):
    """Stands for an object that stayed behind, and reads like it."""

    def __repr__(self) -> str:
        return str(self)


def pack_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Any values. One that cannot be pickled or unpickled arrives as its `repr`."""
    return {
        key: value if type(value) in ALWAYS_PICKLED else _pack(value)
        for key, value in fields.items()
    }


def _pack(value: object) -> object:
    if isinstance(value, BaseException):
        return pack_exception(value)
    try:
        text = repr(value)
    except Exception:
        text = object.__repr__(value)
    return _Object(try_pickle(value), text)


def unpack_fields(packed: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `pack_fields`."""
    return {
        key: value if type(value) in ALWAYS_PICKLED else _unpack(value)
        for key, value in packed.items()
    }


def _unpack(value: Any) -> Any:
    if type(value) is _Object:
        return try_unpickle(value.data, _Text(value.text))
    return unpack_exception(value)


def exc_info_of(error: BaseException) -> Any:
    """As `sys.exc_info()` would give it."""
    return type(error), error, error.__traceback__
