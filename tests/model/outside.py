"""Code outside the loop that keeps virtual time: threads that ignore a stop, and child processes.

A real child takes 70 ms to start, and could neither keep virtual time nor write to the call log.
So the engine's real executor and pool get a `Call` that runs the function on the pool's thread.
Only this file and `leaders.py` use private names.
"""

import threading
from asyncio import CancelledError
from contextvars import ContextVar

from taskglass._engine.attempt import CURRENT
from taskglass._engine.engine import engine_of
from taskglass._processes.messages import Stopped
from taskglass._processes.parent import Calls
from taskglass._util.waiting import block_until, wake_all

_CALL = ContextVar("call", default=None)


class Killed(BaseException):
    """Ends the function, where a real child would be gone."""


def sleep_unaware(loop, seconds):
    """Like `time.sleep`, but in virtual time. Only a kill cuts it short."""
    attempt = CURRENT.get()
    call = _CALL.get()
    over = threading.Event()
    lock = engine_of(attempt).lock
    waiters = lock.run(attempt.ensure_stop_waiters)  # Time skips while it is in there.

    def wake():
        over.set()
        lock.run(wake_all, waiters)

    def wake_on_time():
        loop.clock.holds.append(is_ending)  # The engine does not wait for abandoned code.
        wake()

    def is_ending():
        if not attempt.code_running:
            loop.clock.holds.remove(is_ending)
        return attempt.code_running

    if call is not None:
        call.on_kill = wake
    loop.call_soon_threadsafe(loop.call_at, loop.time() + seconds, wake_on_time)
    block_until(lock, waiters, lambda: over.is_set() or (call and call.killed), None)
    if call is not None and call.killed:
        raise Killed


def is_busy_beside_the_loop(run):
    """For `Run._is_busy`. Virtual time must not wait for a `to_thread` call that a timer ends."""
    executors = run.engine.attempts.executors
    return executors["thread"].is_busy() or executors["process"].is_busy()


class Sendable:
    """A closure that passes the check of what can be sent to a child."""

    def __init__(self, function):
        self._function = function

    def __call__(self):
        return self._function()

    def __reduce__(self):
        return Sendable, (None,)


class ThreadCalls(Calls):
    def new(self, policy, fn, args):
        return _ThreadCall(fn)


class _ThreadCall:
    def __init__(self, fn):
        self._fn = fn
        self.stopped = None
        self.on_kill = None
        self.killed = False

    def run(self, runner):
        _CALL.set(self)
        try:
            return (self._fn(),)
        except Killed:
            self.stopped = Stopped(seen=True, cancel_raised=True, places=[])
            return None, CancelledError()
        except Exception as error:
            return None, error

    def kill(self):
        self.killed = True
        if self.on_kill:
            self.on_kill()

    def request_stack(self, receiver):
        receiver("in a child")

    def _do_nothing(self, *args, **options):
        """There is no child to start or to tell: the function has the parent's `current()`."""

    prepare = describe = stop = finish = _do_nothing
    kill_after_stack = kill
