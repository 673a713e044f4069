"""Takes an exception to the other process, with its traceback, causes and members.

Pickle keeps none of the first two, and fails on many an exception. Here one always arrives: at
worst as a class of the same name, under the nearest base class that can be imported.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from inspect import getmodulename
from traceback import walk_tb
from types import TracebackType
from typing import Any, NamedTuple

from taskglass._model.report.stacks import Place
from taskglass._model.report.threads import frame_at
from taskglass._processes.pickling import try_pickle, try_unpickle
from taskglass._processes.places import places_of
from taskglass._util.text import text_of

MAX_MESSAGE = 100_000


class SentException(NamedTuple):
    """One exception. It names others by their index in the list that it is part of."""

    whole: bytes | None
    classes: list[bytes | None]  # Its own and its bases.
    module: str
    name: str
    message: str
    args: bytes | None
    attributes: dict[str, bytes | None]
    places: list[Place]
    modules: dict[str, str]  # Of each file in `places`. Sentry groups by them.
    cause: int | None
    context: int | None
    suppress_context: bool
    members: list[int] | None


def pack_exception(error: BaseException) -> list[SentException]:
    """The exception first, and then all that it leads to."""
    found = [error]
    indexes = {id(error): 0}

    def index_of(other: BaseException) -> int:
        if id(other) not in indexes:
            indexes[id(other)] = len(found)
            found.append(other)
        return indexes[id(other)]

    packed = []
    for each in found:
        kind = type(each)
        frames = list(walk_tb(each.__traceback__))
        group = each if isinstance(each, BaseExceptionGroup) else None
        sent = SentException(
            whole=None if group else try_pickle(each),
            classes=[try_pickle(base) for base in kind.__mro__ if issubclass(base, BaseException)],
            module=kind.__module__,
            name=kind.__name__,
            message=group.message if group else text_of(each, MAX_MESSAGE),
            args=None if group else try_pickle(each.args),
            attributes={name: try_pickle(value) for name, value in vars(each).items()},
            places=places_of(frames),
            modules={f.f_code.co_filename: str(f.f_globals.get("__name__")) for f, _ in frames},
            cause=None if each.__cause__ is None else index_of(each.__cause__),
            context=None if each.__context__ is None else index_of(each.__context__),
            suppress_context=each.__suppress_context__,
            members=list(map(index_of, group.exceptions)) if group else None,
        )
        packed.append(sent)
    return packed


def unpack_exception(packed: list[SentException]) -> BaseException:
    """A copy of what `pack_exception` was given."""
    built: dict[int, BaseException] = {}
    pending = list(range(len(packed)))
    while pending:
        sent = packed[index := pending[-1]]
        if missing := [member for member in sent.members or () if member not in built]:
            pending += missing
        elif pending.pop() not in built:
            built[index] = _build(sent, [built[member] for member in sent.members or ()])
    for index, sent in enumerate(packed):
        for name, value in (
            ("__cause__", None if sent.cause is None else built[sent.cause]),
            ("__context__", None if sent.context is None else built[sent.context]),
            ("__suppress_context__", sent.suppress_context),
            ("__traceback__", traceback_of(sent.places, sent.modules)),
        ):
            _set(built[index], name, value)
    return built[0]


def _set(error: BaseException, name: str, value: object) -> None:
    vars(BaseException)[name].__set__(error, value)  # A frozen dataclass would refuse `setattr`.


def _build(sent: SentException, members: list[BaseException]) -> BaseException:
    args = try_unpickle(sent.args, (sent.message,))
    error = try_unpickle(sent.whole)
    if not isinstance(error, BaseException) or type(error).__name__ != sent.name:
        return next(_rebuilt(sent, members, args))
    _set(error, "args", args)  # Its `__init__` may have formatted the message a second time.
    return error


def _rebuilt(
    sent: SentException, members: list[BaseException], args: Any
) -> Iterator[BaseException]:
    """Made without `__init__`, from each class that allows it. `BaseException` always does."""
    missing = object()
    values = {name: try_unpickle(data, missing) for name, data in sent.attributes.items()}
    lost = [name for name, value in values.items() if value is missing]
    for index, base in enumerate(map(try_unpickle, sent.classes)):
        for exact in (True, False) if index == 0 else (False,):
            with suppress(Exception):
                kind = base if exact else _namesake(base, sent.module, sent.name, not members)
                if members:
                    error = BaseExceptionGroup.__new__(kind, sent.message, members)
                    _set(error, "args", (sent.message, members))
                else:
                    error = kind.__new__(kind)
                    _set(error, "args", args)
                vars(error).update({k: v for k, v in values.items() if v is not missing})
                if not (exact or members):
                    vars(error)["_sent_message"] = sent.message
                if lost or index:
                    what = f"Its attribute(s) {', '.join(lost)}" if lost else "Its class"
                    note = f"{what} could not be pickled, and stayed in the child process."
                    vars(error)["__notes__"] = [*vars(error).get("__notes__", ()), note]
                if members or not exact or text_of(error, MAX_MESSAGE) == sent.message:
                    yield error


@lru_cache(256)
def _namesake(base: type[BaseException], module: str, name: str, fixed_text: bool) -> Any:
    text = {"__str__": lambda self: self._sent_message} if fixed_text else {}
    return type(name, (base,), {"__module__": module, **text})


def traceback_of(places: list[Place], modules: dict[str, str]) -> TracebackType | None:
    """A real traceback, outermost place first, so that every tool can print it."""
    traceback = None
    for file, line, function in reversed(places):
        module = modules.get(file) or getmodulename(file)
        frame = frame_at(file, line, function, "__main__" if module == "__mp_main__" else module)
        traceback = TracebackType(traceback, frame, -1, line)
    return traceback
