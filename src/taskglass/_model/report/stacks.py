"""Says where code is: a coroutine's await chain, or a thread's stack. Never shows a variable."""

import asyncio
import contextlib
import gc
import linecache
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from functools import lru_cache
from itertools import dropwhile, takewhile
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, TypeAlias

from taskglass._model.asyncio_internals import (
    awaited_in,
    call_behind,
    gathered_by,
    is_in_thread_pool,
    runs_call,
)
from taskglass._model.report.threads import can_inspect, frames_of, innermost_frames, outwards_from
from taskglass._util.gil import has_gil
from taskglass._util.text import clean, one_line

Place: TypeAlias = tuple[str, int, str]  # File, line and function.

MAX_FRAMES = 60
_OUTER_FRAMES = 10  # Those that come before the gap in a stack that is too long.
_MAX_CHAIN = 2_000
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_OURS = os.path.join(_PACKAGE, "")
_ASYNCIO = os.path.join(os.path.dirname(asyncio.__file__), "")
_ENGINE = os.path.join(_PACKAGE, "_engine", "")
_CALLING = os.path.join(_PACKAGE, "_calling", "")
_CALLERS = (os.path.join(_ENGINE, "attempt", "calls.py"), os.path.join(_CALLING, "wrappers.py"))
# A compiled engine has no frames, so a call into it may show only as a call of these.
_INSIDES = (_ENGINE, _CALLING, os.path.join(_PACKAGE, "_util", "lock.py"), __file__)
_FOLLOWED = (CoroutineType, GeneratorType, AsyncGeneratorType, asyncio.Future)


def is_ours(file: str) -> bool:
    """Whether it is the engine's. Compiled code has relative names."""
    return file.startswith((_ENGINE, _CALLING, "taskglass/_engine/"))


def _frame_text(file: str, line: int | None, function: str) -> str:
    source = one_line(clean(linecache.getline(file, line or 0).strip(), 200))
    file = one_line(clean(file, 300))
    function = one_line(clean(function, 100))
    place = f'  File "{file}", line {line}, in {function}\n'
    return f"{place}    {source}\n" if source else place


@lru_cache(512)  # A failure usually comes by a path that another has taken.
def _render(places: tuple[Place, ...]) -> str:
    return "".join(_frame_text(*place) for place in places if not is_ours(place[0]))


def render(places: list[Place]) -> str:
    """Frames, outermost first, laid out like a traceback. The engine's own are left out."""
    if (omitted := len(places) - MAX_FRAMES) <= 0:
        return _render(tuple(places))
    outer = tuple(places[:_OUTER_FRAMES])
    inner = tuple(places[_OUTER_FRAMES + omitted :])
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


def render_stack(frames: list[FrameType]) -> str:
    """Render the frames of `frames_of`, from where the engine called the user's code."""
    files = [frame.f_code.co_filename for frame in frames]
    for index, file in enumerate(files):
        if file in _CALLERS and (users := _called_by(frames, index)):
            return _render_frames(users)
    ours = (index for index, file in enumerate(files) if is_ours(file))
    return _render_frames(_called_by(frames, next(ours, len(frames))))


def _called_by(frames: list[FrameType], caller: int) -> list[FrameType]:
    """The frames inside `frames[caller]`, outermost first, up to any call back into the engine."""
    inner = reversed(frames[:caller])
    return list(takewhile(lambda each: not each.f_code.co_filename.startswith(_INSIDES), inner))


def _render_frames(frames: list[FrameType]) -> str:
    return render_position([_place(frame) for frame in frames])


def await_chain(coroutine: object, loop_thread: int, call: Future[Any] | None = None) -> str:
    """Where a coroutine is, followed into the asyncio tasks and executor calls that it awaits.

    `call` is an executor's call that has outlived the coroutine. Any thread may ask, but with no
    GIL only the loop's own sees a coroutine that is suspended.
    """
    if not can_inspect(loop_thread):
        is_running = type(coroutine) is CoroutineType and coroutine.cr_running
        return render_stack(frames_of(loop_thread)) if is_running else ""
    links = list(_links(coroutine))
    frames = [link for link in links if type(link) is FrameType]
    awaits_nothing = bool(links) and type(links[-1]) is FrameType
    if links and issubclass(type(links[-1]), asyncio.Future):
        call = call_behind(links[-1]) or call
    if call is not None and call.running():
        frames += _frames_of_call(call)
    elif awaits_nothing and frames[-1] in (running := frames_of(loop_thread)):
        frames += _called_by(running, running.index(frames[-1]))
    return _render_frames(frames)


def _frames_of_call(call: Future[Any]) -> list[FrameType]:
    """The frames of the pool's thread that runs this call. Only its locals tell which that is."""
    if not has_gil():
        return []
    for innermost in innermost_frames().values():
        frames = outwards_from(innermost)
        for index, frame in enumerate(frames):
            if runs_call(frame, call):
                # From Python 3.14 the pool has one more frame before the function.
                return list(dropwhile(is_in_thread_pool, _called_by(frames, index)))
    return []


def awaiting_frames(coroutine: object) -> Iterator[FrameType]:
    """The frames of a coroutine and of all that it awaits, outermost first.

    Any thread may ask, so with no GIL there are none.
    """
    if not has_gil():
        return iter(())
    return (link for link in _links(coroutine) if type(link) is FrameType)


def _links(link: Any) -> Iterator[Any]:
    """Those frames, and between them the futures that are awaited."""
    frame = None
    for _ in range(_MAX_CHAIN):  # Tasks that await each other form a cycle.
        # By type alone, here and below: `isinstance` could run the awaited object's own code.
        if type(link) is CoroutineType:
            frame = link.cr_frame
            link = link.cr_await
        elif type(link) is GeneratorType:
            frame = link.gi_frame
            link = link.gi_yieldfrom
        elif type(link) is AsyncGeneratorType:
            frame = link.ag_frame
            link = link.ag_await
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
    children = gathered_by(link)
    if waiting is not None:
        children += awaited_in(waiting)
    return next((c for c in children if _is_live_task(c)), None)


def _is_live_task(value: Any) -> bool:
    return issubclass(type(value), asyncio.Task) and not value.done()
