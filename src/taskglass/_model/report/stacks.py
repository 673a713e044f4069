"""Says where code is: a coroutine's await chain, or a thread's stack. Never shows a variable."""

import asyncio
import contextlib
import gc
import linecache
import operator
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from functools import lru_cache
from itertools import takewhile
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, TypeAlias, cast

from taskglass._util.text import clean, one_line

Place: TypeAlias = tuple[str, int, str]  # File, line and function.

MAX_FRAMES = 60
_MAX_CHAIN = 2_000
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_OURS = os.path.join(_PACKAGE, "")
_ASYNCIO = os.path.join(os.path.dirname(asyncio.__file__), "")
_ENGINE = os.path.join(_PACKAGE, "_engine", "")
_CALLING = os.path.join(_PACKAGE, "_calling", "")
_CALLERS = (os.path.join(_ENGINE, "attempt", "calls.py"), os.path.join(_CALLING, "wrappers.py"))
# A compiled engine has no frames, so a call into it may show only as a call of these.
_INSIDES = (_ENGINE, _CALLING, os.path.join(_PACKAGE, "_util", "lock.py"), __file__)
_POOL = os.path.join("concurrent", "futures", "thread.py")
_FOLLOWED = (CoroutineType, GeneratorType, AsyncGeneratorType, asyncio.Future)


def _is_ours(file: str) -> bool:
    # Compiled code has relative names.
    return file.startswith((_ENGINE, _CALLING, "taskglass/_engine/"))


def _frame_text(file: str, line: int | None, function: str) -> str:
    source = one_line(clean(linecache.getline(file, line or 0).strip(), 200))
    file, function = one_line(clean(file, 300)), one_line(clean(function, 100))
    place = f'  File "{file}", line {line}, in {function}\n'
    return f"{place}    {source}\n" if source else place


@lru_cache(512)  # A failure usually comes by a path that another has taken.
def _render(places: tuple[Place, ...]) -> str:
    return "".join(_frame_text(*place) for place in places if not _is_ours(place[0]))


def render(places: list[Place]) -> str:
    """Frames, outermost first, laid out like a traceback. The engine's own are left out."""
    if (omitted := len(places) - MAX_FRAMES) <= 0:
        return _render(tuple(places))
    outer, inner = tuple(places[:10]), tuple(places[10 + omitted :])
    return f"{_render(outer)}  ... {omitted} more frames ...\n{_render(inner)}"


def render_position(places: list[Place]) -> str:
    """`render`, for code that is under way. It ends where that has called us, as to wait."""
    inside = len(places)
    for index in reversed(range(len(places))):
        if places[index][0].startswith(_OURS):
            inside = index
        elif not _is_plumbing(places[index][0]):
            break
    return render(places[:inside] or places)


def _is_plumbing(file: str) -> bool:
    return file in (contextlib.__file__, threading.__file__) or file.startswith(_ASYNCIO)


def _place(frame: FrameType) -> Place:
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name


def innermost_frames() -> dict[int, FrameType]:
    """That of each thread, by its id.

    Before Python 3.11.9, a garbage collection inside `_current_frames` can freeze the process.
    """
    if not gc.isenabled():
        return sys._current_frames()
    try:  # With no Python code between these steps, no other thread finds the collector off.
        steps: list[Any] = [gc.disable, sys._current_frames, gc.enable]
        return cast(dict[int, FrameType], [*map(operator.call, steps)][1])
    except BaseException:
        gc.enable()
        raise


def frames_of(thread_id: int) -> list[FrameType]:
    """A thread's frames, innermost first."""
    return _outwards_from(innermost_frames().get(thread_id))


def _outwards_from(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def render_stack(frames: list[FrameType]) -> str:
    """Render the frames of `frames_of`, from where the engine called the user's code."""
    files = [frame.f_code.co_filename for frame in frames]
    for index, file in enumerate(files):
        if file in _CALLERS and (users := _called_by(frames, index)):
            return _render_frames(users)
    ours = (index for index, file in enumerate(files) if _is_ours(file))
    return _render_frames(_called_by(frames, next(ours, len(frames))))


def _called_by(frames: list[FrameType], caller: int) -> list[FrameType]:
    """The frames inside `frames[caller]`, outermost first, up to any call back into the engine."""
    inner = reversed(frames[:caller])
    return list(takewhile(lambda each: not each.f_code.co_filename.startswith(_INSIDES), inner))


def _render_frames(frames: list[FrameType]) -> str:
    return render_position([_place(frame) for frame in frames])


def await_chain(coroutine: object, loop_thread: int, call: Future[Any] | None = None) -> str:
    """Where a coroutine is, followed into the asyncio tasks and executor calls that it awaits.

    `call` is an executor's call that has outlived the coroutine. Any thread may ask.
    """
    links = list(_links(coroutine))
    frames = [link for link in links if type(link) is FrameType]
    if links and issubclass(type(links[-1]), asyncio.Future):
        call = call_behind(links[-1]) or call
    if call is not None and call.running():
        frames += _frames_of_call(call)
    elif frames and frames[-1] in (running := frames_of(loop_thread)):  # It awaits nothing.
        frames += _called_by(running, running.index(frames[-1]))
    return _render_frames(frames)


def _frames_of_call(call: Future[Any]) -> list[FrameType]:
    """The frames of the pool's thread that runs this call. No public call tells which it is."""
    for innermost in innermost_frames().values():
        frames = _outwards_from(innermost)
        for index, frame in enumerate(frames):
            in_pool = frame.f_code.co_filename.endswith(_POOL)
            if in_pool and getattr(frame.f_locals.get("self"), "future", None) is call:
                return _called_by(frames, index)
    return []


def call_behind(future: Any) -> Future[Any] | None:
    """The executor's future that `wrap_future` made this one for is in a callback's closure."""
    held = (
        cell.cell_contents
        for callback, _ in getattr(future, "_callbacks", None) or ()
        if getattr(callback, "__qualname__", "").startswith("_chain_future.")
        for cell in callback.__closure__ or ()
    )
    return next((each for each in held if issubclass(type(each), Future)), None)


def awaiting_frames(coroutine: object) -> Iterator[FrameType]:
    """The frames of a coroutine and of all that it awaits, outermost first."""
    return (link for link in _links(coroutine) if type(link) is FrameType)


def _links(link: Any) -> Iterator[Any]:
    """Those frames, and between them the futures that are awaited."""
    frame = None
    for _ in range(_MAX_CHAIN):  # Tasks that await each other form a cycle.
        # By type alone, here and below: `isinstance` could run the awaited object's own code.
        if type(link) is CoroutineType:
            frame, link = link.cr_frame, link.cr_await
        elif type(link) is GeneratorType:
            frame, link = link.gi_frame, link.gi_yieldfrom
        elif type(link) is AsyncGeneratorType:
            frame, link = link.ag_frame, link.ag_await
        elif link is None:
            return
        else:
            yield link
            link = _behind(link, frame)
            continue
        if frame is not None:
            yield frame


def _behind(link: Any, waiting: FrameType | None) -> object:
    """What an awaited object with no frame of its own stands for."""
    if issubclass(type(link), asyncio.Task):
        return link.get_coro()
    if not issubclass(type(link), asyncio.Future):
        # The iterators behind `await future` and `async for` tell only the collector of it.
        return next((r for r in gc.get_referents(link) if issubclass(type(r), _FOLLOWED)), None)
    children = list(link._children) if type(link).__name__ == "_GatheringFuture" else []
    if waiting is not None:
        children += _awaited_in(waiting)
    return next((c for c in children if _is_live_task(c)), None)


def _is_live_task(value: Any) -> bool:
    return issubclass(type(value), asyncio.Task) and not value.done()


def _is_asyncio(frame: FrameType) -> bool:
    return frame.f_globals.get("__package__") == "asyncio"


def _awaited_in(frame: FrameType) -> list[Any]:
    """What a `wait`, `wait_for` or the like waits for in this frame. No public call tells."""
    if not _is_asyncio(frame):
        return []
    names = frame.f_locals
    of_group = getattr(names.get("self"), "_tasks", ())
    return [names.get("fut"), *names.get("fs", ()), *of_group]
