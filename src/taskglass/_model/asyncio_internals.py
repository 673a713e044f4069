"""All that we read of asyncio's insides, and of anyio's task groups. No public call tells these.

tests/engine/test_asyncio_internals.py fails when one of them changes. With no GIL, call these only
on the loop's own thread, but for `running_context`.
"""

import asyncio
import os
import socket
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from types import FrameType
from typing import Any

CHANNELS = (asyncio.Event, asyncio.Queue, asyncio.Condition, asyncio.Semaphore)
_POOL_FILE = os.path.join("concurrent", "futures", "thread.py")


def _done_callbacks(future: Any) -> list[Any]:
    return [callback for callback, _context in getattr(future, "_callbacks", None) or ()]


def is_awaited(future: "asyncio.Future[Any]") -> bool:
    """Whether anyone is still to be told of its end."""
    return not future.done() and bool(_done_callbacks(future))


def woken_by(future: Any) -> list[Any]:
    """The futures and tasks that its end tells. `None` stands for a waiter that has left."""
    return [each for callback in _done_callbacks(future) for each in _told_by(callback)]


def _told_by(callback: Any) -> list[Any]:
    if type(callback) is partial:  # Of `wait_for`, in Python 3.11.
        is_wait_for = getattr(callback.func, "__name__", "") == "_release_waiter"
        return list(callback.args) if is_wait_for else []
    owner: Any = getattr(callback, "__self__", None)
    if issubclass(type(owner), asyncio.Task):
        return [owner]
    if issubclass(type(owner), asyncio.TaskGroup):
        return [owner._parent_task]
    package = str(getattr(callback, "__module__", "")).partition(".")[0]
    match package, _maker_of(callback):
        case "asyncio", "gather" | "shield":
            return [_free_variable(callback, "outer")]
        case "asyncio", "_wait":  # It takes its callbacks back a turn after it has returned.
            waiter = _free_variable(callback, "waiter")
            return [] if waiter.done() else [waiter]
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


def awaited_by(task: object) -> Any:
    """The future that a task is suspended on, if any."""
    return getattr(task, "_fut_waiter", None)


def is_being_canceled(task: object) -> bool:
    """Not `cancelling()`, which stays true in a task that has handled a task group's failure."""
    awaited = awaited_by(task)
    if awaited is None:
        return False
    return bool(awaited.cancelled() or getattr(awaited, "_cancel_requested", False))


def call_behind(future: Any) -> Future[Any] | None:
    """The executor's future that `wrap_future` made this one for is in a callback's closure."""
    for callback in _done_callbacks(future):
        if _maker_of(callback) == "_chain_future":
            for cell in callback.__closure__ or ():
                if issubclass(type(cell.cell_contents), Future):
                    call: Future[Any] = cell.cell_contents
                    return call
    return None


def gathered_by(future: Any) -> list[Any]:
    """The children of what `gather` has returned."""
    return list(future._children) if type(future).__name__ == "_GatheringFuture" else []


def awaited_in(frame: FrameType) -> list[Any]:
    """What `wait`, `wait_for` or a task group waits for in this frame, if it is one of theirs."""
    if frame.f_globals.get("__package__") != "asyncio":
        return []
    names = frame.f_locals
    of_group = getattr(names.get("self"), "_tasks", ())
    return [names.get("fut"), *names.get("fs", ()), *of_group]


def is_in_thread_pool(frame: FrameType) -> bool:
    """Whether this frame is of `ThreadPoolExecutor`'s own code."""
    return frame.f_code.co_filename.endswith(_POOL_FILE)


def runs_call(frame: FrameType, call: Future[Any]) -> bool:
    """Whether this is the frame in which a `ThreadPoolExecutor` runs that call."""
    if not is_in_thread_pool(frame):
        return False
    return getattr(frame.f_locals.get("self"), "future", None) is call


def running_context(loop: asyncio.AbstractEventLoop, frames: list[FrameType]) -> Context | None:
    """The context of the task or callback that the loop is running, in these frames."""
    task = asyncio.current_task(loop)
    if task is not None and hasattr(task, "get_context"):  # From Python 3.12.
        context: Context = task.get_context()
        return context
    for frame in frames:
        if frame.f_code is asyncio.Handle._run.__code__:
            return getattr(frame.f_locals.get("self"), "_context", None)
    return None


def is_name_lookup(func: object) -> bool:
    """Whether that is what the loop hands to its executor for `getaddrinfo` or `getnameinfo`."""
    in_debug_mode = getattr(func, "__name__", None) == "_getaddrinfo_debug"
    return func is socket.getaddrinfo or func is socket.getnameinfo or in_debug_mode


def may_belong_to(channel: object, loop: asyncio.AbstractEventLoop) -> bool:
    """One of `CHANNELS` has no loop until it is first waited for."""
    return getattr(channel, "_loop", None) in (None, loop)


def has_waiters(channel: object) -> bool:
    """Whether a task waits on one of `CHANNELS`."""
    return any(getattr(channel, name, None) for name in ("_waiters", "_getters"))


def set_clock_resolution(loop: asyncio.BaseEventLoop, seconds: float) -> None:
    """A timer that is due within this time counts as due."""
    loop._clock_resolution = seconds  # type: ignore[attr-defined]
