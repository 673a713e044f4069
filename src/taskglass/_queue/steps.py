"""Work that is written once, and runs on our connection or on a caller's, blocking or async."""

from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeAlias, TypeVar

from taskglass._queue.database.statements import Row

_R = TypeVar("_R")

# It yields each statement with its values, and is sent the rows.
Steps: TypeAlias = Generator[tuple[str, dict[str, Any]], list[Row], _R]


def run_steps(steps: Steps[_R], run: Callable[..., list[Row]]) -> _R:
    try:
        statement, values = next(steps)
        while True:
            statement, values = steps.send(run(statement, **values))
    except StopIteration as end:
        result: _R = end.value
        return result


async def await_steps(steps: Steps[_R], run: Callable[..., Awaitable[list[Row]]]) -> _R:
    try:
        statement, values = next(steps)
        while True:
            statement, values = steps.send(await run(statement, **values))
    except StopIteration as end:
        result: _R = end.value
        return result
