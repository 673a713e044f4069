"""Finds who waits for an asyncio future."""

from typing import Any

from taskglass._model.asyncio_internals import woken_by


def last_waiters(futures: list[Any], stop_at: object) -> list[Any]:
    """Follow the waits for these futures upwards, to `stop_at` or to where nobody waits.

    That goes through `gather`, `wait`, `wait_for`, `as_completed`, `shield` and task groups. A wait
    that is over, such as that of a `gather` which has raised, leads to nothing.
    """
    found = []
    pending = list(futures)
    seen: set[int] = set()
    while pending:
        future = pending.pop()
        if future is None or id(future) in seen or future.done():
            continue
        seen.add(id(future))
        waiters = [] if future is stop_at else woken_by(future)
        if waiters:
            pending += waiters
        else:
            found.append(future)
    return found
