"""Looks into other threads while they run.

With no GIL, following another thread's `f_back` or reading its `f_locals` can crash the
interpreter. So there we use only the calls that stop every thread while they read.
"""

import faulthandler
import gc
import operator
import re
import sys
import threading
from contextvars import Context, ContextVar
from functools import lru_cache
from types import FrameType, FunctionType
from typing import Any, TypeVar, cast

from taskglass._util.gil import has_gil

_T = TypeVar("_T")

# faulthandler's format. It gives up to 100 frames of the newest 100 threads.
_DUMPED_THREAD = r"(?m)^(?:Current t|T)hread 0x0*{:x}\b.*\n((?:  .*\n)*)"
_DUMPED_FRAME = r'(?m)^  File "(.*)", line (\d+) in (.*)$'
_MAX_DUMPS = 5
_DUMPED_ESCAPE = r"\\(?:x[\da-f]{2}|u[\da-f]{4}|U000[\da-f]{5})"


def can_inspect(thread_id: int) -> bool:
    """Whether the live frames of that thread, and the coroutines that it runs, are safe to read."""
    return has_gil() or thread_id == threading.get_ident()


def innermost_frames() -> dict[int, FrameType]:
    """That of each thread, by its id. With no GIL, read only its code and its position."""
    if sys.version_info >= (3, 11, 9) or not gc.isenabled():
        return sys._current_frames()
    # Before that release, a garbage collection inside `_current_frames` can freeze the process.
    try:  # With no Python code between these steps, no other thread finds the collector off.
        steps: list[Any] = [gc.disable, sys._current_frames, gc.enable]
        return cast(dict[int, FrameType], [*map(operator.call, steps)][1])
    except BaseException:
        gc.enable()
        raise


def frames_of(thread_id: int) -> list[FrameType]:
    """A thread's frames, innermost first. Unless `can_inspect`, they are copies with no locals."""
    if can_inspect(thread_id):
        return outwards_from(innermost_frames().get(thread_id))
    return [
        frame_at(unescape(file), int(line), unescape(function))
        for file, line, function in re.findall(_DUMPED_FRAME, _dump_thread(thread_id))
    ]


def outwards_from(frame: FrameType | None) -> list[FrameType]:
    """That frame and its callers. Only for a thread that we `can_inspect`."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def value_in(context: Context, variable: ContextVar[_T]) -> _T | None:
    """A variable's value in a context that another thread may be changing."""
    # A context refers to an immutable mapping, which each change replaces.
    values = context if has_gil() else gc.get_referents(context)[-1]
    return values.get(variable)


def _dump_thread(thread_id: int) -> str:
    """Python 3.14 ends a dump at the call of a constructor, which the thread may soon have left."""
    for _ in range(_MAX_DUMPS):
        found = re.search(_DUMPED_THREAD.format(thread_id), _dump_threads())
        dump = found[1] if found else ""
        if "<invalid frame>" not in dump:
            break
    return dump


def _dump_threads() -> str:
    import tempfile  # Slow to import, and most builds never come here.

    try:
        with tempfile.TemporaryFile() as file:
            faulthandler.dump_traceback(file, all_threads=True)
            file.seek(0)
            return file.read().decode(errors="replace")
    except OSError:  # No folder can be written, or no descriptor is free.
        return ""


def unescape(text: str) -> str:
    """A file's or a function's name, from how faulthandler writes it."""
    return re.sub(_DUMPED_ESCAPE, lambda escape: chr(int(escape[0][2:], 16)), text)


@lru_cache(2_048)
def frame_at(file: str, line: int, function: str, module: str | None = None) -> FrameType:
    """Frames cannot be constructed, but a new generator has one, with no caller or variables."""
    template = (lambda: (yield)).__code__
    code = template.replace(
        co_filename=file, co_name=function, co_qualname=function, co_firstlineno=line
    )
    frame: FrameType = FunctionType(code, {"__name__": module})().gi_frame
    return frame
