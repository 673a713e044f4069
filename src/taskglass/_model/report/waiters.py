"""Finds who waits for an asyncio future. No public call tells, so this reads its done callbacks."""

import asyncio
from functools import partial
from typing import Any


def last_waiters(futures: list[Any], stop_at: object) -> list[Any]:
    """Follow the waits for these futures upwards, to `stop_at` or to where nobody waits.

    That goes through `gather`, `wait`, `wait_for`, `as_completed`, `shield` and task groups. A wait
    that is over, such as that of a `gather` which has raised, leads to nothing.
    """
    found, pending, seen = [], list(futures), set()
    while pending:
        if (future := pending.pop()) is None or id(future) in seen or future.done():
            continue
        seen.add(id(future))
        callbacks = () if future is stop_at else future._callbacks or ()
        if waiters := [each for callback, _ in callbacks for each in _woken_by(callback)]:
            pending += waiters
        else:
            found.append(future)
    return found


def _woken_by(callback: Any) -> list[Any]:
    """The futures and tasks that it tells. `None` stands for a waiter that has left."""
    if type(callback) is partial:  # Of `wait_for`, in Python 3.11.
        is_wait_for = getattr(callback.func, "__name__", "") == "_release_waiter"
        return list(callback.args) if is_wait_for else []
    owner: Any = getattr(callback, "__self__", None)
    if issubclass(type(owner), asyncio.Task):
        return [owner]
    if issubclass(type(owner), asyncio.TaskGroup):
        return [owner._parent_task]
    match str(getattr(callback, "__module__", "")).partition(".")[0], _maker_of(callback):
        case "asyncio", "gather" | "shield":
            return [_free_variable(callback, "outer")]
        case "asyncio", "_wait":  # It takes its callbacks back a turn after it has returned.
            return [] if (waiter := _free_variable(callback, "waiter")).done() else [waiter]
        case "asyncio", "as_completed":
            return list(_free_variable(callback, "done")._getters) or [None]
        case "asyncio", "_AsCompletedIterator":  # From Python 3.13.
            return list(owner._done._getters) or [None]
        case "anyio", "TaskGroup":
            return [_free_variable(callback, "self").cancel_scope._host_task]
    return []


def _maker_of(callback: Any) -> str:
    return str(getattr(callback, "__qualname__", "")).partition(".")[0]


def _free_variable(function: Any, name: str) -> Any:
    names = function.__code__.co_freevars
    return function.__closure__[names.index(name)].cell_contents if name in names else None
