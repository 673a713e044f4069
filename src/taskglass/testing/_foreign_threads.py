"""Tells whether a thread that a library started is at work on something that the loop awaits.

Such a thread announces nothing until it is done. But to answer it must hold a future of the loop,
or an event or a queue, so we look for those among what its frames refer to. With no GIL those
cannot be read, so there every thread that neither waits nor sleeps counts.
"""

from __future__ import annotations

import asyncio
import dis
import gc
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from time import sleep
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from taskglass._model.asyncio_internals import CHANNELS, has_waiters, is_awaited, may_belong_to
from taskglass._model.report.threads import innermost_frames, outwards_from
from taskglass._util.gil import has_gil

_COUNTED_ELSEWHERE = ("taskglass-", "asyncio_")
_MAX_OBJECTS = 2_000
_MAX_DEPTH = 10
_MAX_LOOKS = 3
_MAX_LOOKS_FOR_A_JOB = 50
_PAUSE = 0.0001  # Lets another thread take the interpreter lock.
_MAX_WAKE_UP = 0.5

_TAKES_A_JOB = "get"
_WAITS = frozenset(
    {_TAKES_A_JOB, "accept", "acquire", "control", "join", "poll", "select", "wait"}
    | {"read", "readinto", "readline", "recv", "recv_into", "recvfrom"}
)
_JOB_QUEUES = (queue.Queue, queue.SimpleQueue)
# Through these, everything refers to everything.
_NOT_FOLLOWED = (type, ModuleType, CodeType, FrameType, asyncio.AbstractEventLoop, asyncio.Task)


class _Position(NamedTuple):
    """Where a thread is. If two are equal, it has not run in between."""

    frame: int
    instruction: int
    call: str
    runnable: bool
    switches: bytes | int  # An int, new each time, where the system does not count them.


class ForeignThreads:
    """Watches the threads that are neither the supervisor's nor the default executor's."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._seen: dict[threading.Thread, tuple[_Position, list[Any]]] = {}
        self._waiting_jobs = 0  # When it last found none at work.

    def at_work(self) -> bool:
        """Whether virtual time must wait for one of them."""
        if not has_gil():
            return any(_is_busy(thread) for thread in _foreign_threads())
        deadline = time.monotonic() + _MAX_WAKE_UP
        handed_over = False
        takers = self._takers()
        for looks in count(1):
            # A job stays in its queue until the thread that was woken for it has the GIL.
            jobs = self._count_waiting_jobs()
            settled = self._look()
            for position, held in self._seen.values():
                if any(_is_owed(each, position.call) for each in held):
                    return True
            queued = jobs > self._waiting_jobs
            if queued:
                most = _MAX_LOOKS_FOR_A_JOB
            elif settled:
                most = 1
            else:
                most = _MAX_LOOKS
            # Between the queue and a variable a job cannot be seen, so its thread must settle.
            handed_over = handed_over or queued or not takers <= self._takers()
            unseen = handed_over and not settled and self._can_settle()
            if looks >= most and not (unseen and time.monotonic() < deadline):
                break
            sleep(_PAUSE)
        self._waiting_jobs = jobs
        return False

    def _takers(self) -> set[_Position]:
        """Where the threads are that wait for a job."""
        return {position for position, _ in self._seen.values() if position.call == _TAKES_A_JOB}

    def _can_settle(self) -> bool:
        return all(isinstance(position.switches, bytes) for position, _ in self._seen.values())

    def _count_waiting_jobs(self) -> int:
        held = [each for _, objects in self._seen.values() for each in objects]
        return sum(each.qsize() for each in held if type(each) in _JOB_QUEUES)

    def _look(self) -> bool:
        """Note what each thread holds. False if one may be in the middle of taking a job."""
        before = self._seen
        self._seen = {}
        settled = True
        for thread in _foreign_threads():
            if (position := _position(thread)) is None:
                continue
            last, held = before.get(thread, (None, []))
            # A job can join the queue of a thread that stands still, on its way back from the last.
            if position != last or (held and position.call != _TAKES_A_JOB):
                held = list(self._held_by(thread))
            moved = position != last and (last is None or held or position.call in _WAITS)
            if moved or (held and position.runnable):
                settled = False
            self._seen[thread] = position, held
        return settled

    def _held_by(self, thread: threading.Thread) -> Iterator[Any]:
        """The loop's futures, the channels and the job queues near the thread's local variables."""
        pending: deque[tuple[Any, int]] = deque()
        seen: set[int] = set()
        for frame in outwards_from(_top_frame(thread)):
            if frame.f_locals is not frame.f_globals:
                pending.extend((value, 0) for value in list(frame.f_locals.values()))
        while pending and len(seen) < _MAX_OBJECTS:
            value, depth = pending.popleft()
            kind = type(value)  # isinstance would ask a proxy for its __class__.
            if id(value) in seen or issubclass(kind, _NOT_FOLLOWED) or _is_ours(kind):
                continue
            seen.add(id(value))
            if issubclass(kind, asyncio.Future):
                if value.get_loop() is self._loop:
                    yield value
            elif issubclass(kind, CHANNELS):
                if may_belong_to(value, self._loop):
                    yield value
            elif depth < _MAX_DEPTH and len(pending) < _MAX_OBJECTS:
                if issubclass(kind, _JOB_QUEUES):
                    yield value
                pending.extend((each, depth + 1) for each in _parts(value))


def _foreign_threads() -> Iterator[threading.Thread]:
    for thread in threading.enumerate():
        is_counted = thread.name.startswith(_COUNTED_ELSEWHERE)
        if not is_counted and thread is not threading.current_thread():
            yield thread


def _is_busy(thread: threading.Thread) -> bool:
    """It looks twice: a thread may leave its wait after its frame is read, and sleep elsewhere."""
    positions = filter(None, [_position(thread), _position(thread)])
    return any(each.call not in _WAITS and each.call != "sleep" for each in positions)


def _is_ours(kind: type) -> bool:
    """A thread that holds a supervisor or a handle owes nothing to those who wait on it."""
    return str(getattr(kind, "__module__", "")).startswith("taskglass.")


def _parts(value: Any) -> list[Any]:
    if type(value) is FunctionType:  # Without its globals.
        return [value.__closure__, value.__defaults__]
    return list(filter(gc.is_tracked, gc.get_referents(value)[:_MAX_OBJECTS]))


def _is_owed(held: Any, call: str) -> bool:
    """Whether the loop awaits `held`, and a thread that is inside `call` is working towards it."""
    if isinstance(held, asyncio.Future):
        return call != _TAKES_A_JOB and is_awaited(held)
    # A listener holds its channel for life, so here any kind of waiting is idleness.
    return call not in _WAITS and has_waiters(held)


def _top_frame(thread: threading.Thread) -> FrameType | None:
    return innermost_frames().get(thread.ident or 0)


def _position(thread: threading.Thread) -> _Position | None:
    """Where it is, once it has got going if it was just woken. `None` if it has no Python frame."""
    deadline = time.monotonic() + _MAX_WAKE_UP
    while (frame := _top_frame(thread)) is not None:
        instruction = frame.f_lasti
        caller = frame.f_back if has_gil() else None
        in_queue = caller is not None and caller.f_code is queue.Queue.get.__code__
        call = _TAKES_A_JOB if in_queue else _call_at(frame.f_code, instruction)
        runnable, switches = _scheduling(thread)
        if not (runnable and call in _WAITS) or time.monotonic() > deadline:
            return _Position(
                frame=id(frame),
                instruction=instruction,
                call=call,
                runnable=runnable,
                switches=switches,
            )
        sleep(_PAUSE)
    return None


def _scheduling(thread: threading.Thread) -> tuple[bool, bytes | int]:
    """Whether it is not asleep, and its counts of context switches.

    A thread that was just handed a job looks idle to Python until it has run. Only the system
    knows better. Where it will not say, the counts differ each time, so the thread gets a moment.
    """
    try:
        with open(f"/proc/self/task/{thread.native_id}/status", "rb", buffering=0) as file:
            status = file.read(16_384)
    except OSError:
        return False, time.perf_counter_ns()
    return b"State:\tS" not in status, status.partition(b"\nvoluntary_ctxt_switches")[2]


@lru_cache(1024)
def _call_at(code: CodeType, offset: int) -> str:
    """The name of what the instruction calls. A function in C has no frame that would tell."""
    done = [each for each in dis.get_instructions(code) if each.offset <= offset]
    if not done:
        return ""
    if done[-1].opname == "FOR_ITER":  # As in `for job in iter(jobs.get, None)`.
        return _TAKES_A_JOB
    if "CALL" in done[-1].opname:
        for each in reversed(done):
            loads_a_name = each.opname.startswith("LOAD_") and isinstance(each.argval, str)
            if loads_a_name and _start(each) == _start(done[-1]):
                return str(each.argval).lstrip("_")
    return ""


def _start(instruction: dis.Instruction) -> object:
    place = instruction.positions
    return None if place is None else (place.lineno, place.col_offset)
