"""Calls a function inside the context managers of `around` and of the integrations.

Each sees the exception, and none can hide it. It is never compiled: stacks look for its frames.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from taskglass._model.errors import FatalError

_Wrappers: TypeAlias = Sequence[Callable[[], Any]]


def integrations_of(integrations: Sequence[Any] | None, *, on_loop: bool) -> _Wrappers:
    """The wrappers of an attempt's integrations."""
    return [partial(each.around, on_loop) for each in integrations or ()]


def call_wrapped(wrappers: _Wrappers, fn: Callable[..., Any], args: Sequence[Any]) -> Any:
    """For a plain function."""
    if not wrappers:
        return fn(*args)
    with _checked(wrappers[0]()):
        try:
            return call_wrapped(wrappers[1:], fn, args)
        except BaseException as error:
            failures = [error]
            raise
    raise failures.pop()  # Popped, or this frame and the traceback would keep each other alive.


async def await_wrapped(wrappers: _Wrappers, fn: Callable[..., Any], args: Sequence[Any]) -> Any:
    """For a coroutine function."""
    if not wrappers:
        return await fn(*args)
    manager = wrappers[0]()
    async with manager if hasattr(type(manager), "__aenter__") else _Async(_checked(manager)):
        try:
            return await await_wrapped(wrappers[1:], fn, args)
        except BaseException as error:
            failures = [error]
            raise
    raise failures.pop()


class _Async:
    def __init__(self, manager: Any) -> None:
        self._manager = manager

    async def __aenter__(self) -> None:
        self._manager.__enter__()

    async def __aexit__(self, *exc_info: object) -> Any:
        return self._manager.__exit__(*exc_info)


def _checked(manager: Any) -> Any:
    """No retry could mend these mistakes, so they are fatal."""
    if hasattr(kind := type(manager), "__enter__"):
        return manager
    if hasattr(kind, "__aenter__"):
        raise FatalError(
            "An entry of around=[...] is an async context manager, but this task is a plain"
            " function. Give that entry to the specs of coroutines only."
        )
    raise FatalError(
        f"An entry of around=[...] returned a {kind.__name__}, which is no context manager."
        " Decorate it with contextlib.contextmanager, or return one from it."
    )
