"""What a plain function may return in place of a value: something to await, or a generator."""

import inspect
from collections.abc import Awaitable
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from taskglass._model.errors import FatalError


def refuse_generator(name: str, value: object) -> None:
    """Raise if that is what a plain function returned."""
    if type(value) in (GeneratorType, AsyncGeneratorType) and not is_awaitable(value):
        advice = "so none of that code ran. Loop over it inside the function."
        raise FatalError(f"{name} returned a generator, {advice}")


def is_awaitable(value: object) -> bool:
    """By its type alone: `isinstance` would evaluate a lazy proxy, which may raise."""
    kind = type(value)
    return inspect.isawaitable(value) if kind is GeneratorType else hasattr(kind, "__await__")


async def await_value(awaitable: Awaitable[Any]) -> Any:
    """A coroutine for any awaitable."""
    return await awaitable
