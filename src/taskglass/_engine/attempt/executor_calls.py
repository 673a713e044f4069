"""Finds the `to_thread` and `run_in_executor` calls that an asyncio task is waiting for.

Canceling the task does not stop them. asyncio has no public way to ask, so this reads its insides.
"""

import asyncio
from concurrent.futures import Future
from contextlib import AsyncExitStack
from types import FrameType
from typing import Any, cast

from taskglass._report.stacks import awaited_in, awaiting_frames, chained_to


def awaited_calls(task: asyncio.Task[Any]) -> list[Future[Any]]:
    """The executors' calls among what it awaits."""
    return [each for each in awaited_by(task) if issubclass(type(each), Future)]


def awaited_by(task: asyncio.Task[Any]) -> list[Any]:
    """The futures and tasks that it awaits, through `gather`, `wait`, `shield` and task groups."""
    found: list[Any] = []
    pending: list[Any] = [task]
    seen: set[int] = set()
    while pending:
        each = pending.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if issubclass(type(each), Future):
            found.append(each)
        elif issubclass(type(each), asyncio.Task):
            found.append(each)
            pending.append(each._fut_waiter)
            for frame in awaiting_frames(each.get_coro()):
                pending += awaited_in(frame) + _in_own_groups(each, frame)
        elif issubclass(type(each), asyncio.Future):
            pending += getattr(each, "_children", ())
            pending += chained_to(each)
    return found


def _in_own_groups(task: Any, frame: FrameType) -> list[Any]:
    """The children of the task groups that it entered here. It may hold other tasks' groups too."""
    held: list[Any] = list(frame.f_locals.values())
    for stack in [each for each in held if type(each) is AsyncExitStack]:
        held += [getattr(call, "__self__", None) for _, call in cast(Any, stack)._exit_callbacks]
    return [child for each in held if _host_of(each) is task for child in each._tasks]


def _host_of(group: Any) -> object:
    """The task that entered a task group, asyncio's or anyio's."""
    kind = type(group)
    if issubclass(kind, asyncio.TaskGroup):
        return group._parent_task
    of_anyio = kind.__name__ == "TaskGroup" and kind.__module__.startswith("anyio.")
    return group.cancel_scope._host_task if of_anyio else None
