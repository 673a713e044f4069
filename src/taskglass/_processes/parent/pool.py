"""The threads that each own one child process, and the jobs that wait for one."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import Empty
from typing import Any

from taskglass._processes.parent.runner import Runner
from taskglass._util.lock import Lock

IDLE_LIFE = 60.0
_IDLE_CHECK = 1.0
_END = object()


class Pool:
    """It grows on demand, and reuses the child that worked last, so that the others can end.

    The gates limit how many attempts reach it. It has a limit too, since an attempt that is
    withdrawn leaves its gate while a child may still be starting for it.
    """

    def __init__(
        self,
        *,
        lock: Lock,
        limit: int,
        new_runner: Callable[[], Runner],
        serve: Callable[[Any, Runner], None],
        on_exit: Callable[[], object],
    ) -> None:
        self._lock = lock
        self._limit = limit
        self._new_runner = new_runner
        self._serve = serve
        self._on_exit = on_exit
        self._waiting: deque[object] = deque()
        self._runners: set[Runner] = set()
        self._idle: deque[Runner] = deque()
        self._thread_refused = False
        self._closed = False

    def submit(self, job: object, *, beyond_limit: bool) -> None:
        """Have a runner's thread call `serve`, which must call `release`. Hold the lock."""
        if beyond_limit:
            self._limit += 1
        if self._idle:
            self._idle.pop().inbox.put(job)
        else:
            self._waiting.append(job)
            self._lock.after_release(self.grow)

    def release(self, runner: Runner, *, beyond_limit: bool) -> None:
        """The runner is about to finish its job, and can be given the next. Hold the lock."""
        if beyond_limit:
            self._limit -= 1
        runner.idle_since = time.monotonic()
        self._free(runner, first=runner.is_warm)

    def _free(self, runner: Runner, *, first: bool) -> None:
        if self._waiting:
            runner.inbox.put(self._waiting.popleft())
        elif self._closed:
            runner.inbox.put(_END)
        elif first:
            self._idle.append(runner)
        else:
            self._idle.appendleft(runner)

    def grow(self) -> None:
        """Start the threads that are missing. Hold no lock."""
        while True:
            with self._lock.mutex:
                if not self._waiting or len(self._runners) >= self._limit:
                    self._thread_refused = False
                    return
                runner = self._new_runner()
                self._runners.add(runner)
                job = self._waiting.popleft()
            runner.inbox.put(job)
            thread = threading.Thread(
                target=self._work, args=(runner,), name="taskglass-process", daemon=True
            )
            try:
                thread.start()
            except RuntimeError:
                self._do_without(runner, job)
                return

    def _do_without(self, runner: Runner, job: object) -> None:
        with self._lock.mutex:
            self._runners.remove(runner)
            self._thread_refused = not self._idle
            if self._idle:
                self._idle.pop().inbox.put(job)
            else:
                self._waiting.appendleft(job)

    def _work(self, runner: Runner) -> None:
        try:
            while (job := self._next_job(runner)) is not _END:
                self._serve(job, runner)
                del job  # It holds the user's arguments.
                if not runner.is_warm:
                    runner.retire_child()
        finally:
            runner.retire_child()
            with self._lock.mutex:
                self._runners.remove(runner)
            self.grow()
            self._on_exit()

    def _next_job(self, runner: Runner) -> object:
        while True:
            try:
                return runner.inbox.get(timeout=_IDLE_CHECK)
            except Empty:
                pass
            child = runner.child
            if child is None or time.monotonic() >= runner.idle_since + IDLE_LIFE:
                if self._take_if_idle(runner):
                    return _END
            elif child.calls.wait(0) and self._take_if_idle(runner):
                runner.check_child()
                self._lock.run(partial(self._free, runner, first=False))

    def _take_if_idle(self, runner: Runner) -> bool:
        """False if it has just been given a job."""
        with self._lock.mutex:
            if idle := runner in self._idle:
                self._idle.remove(runner)
            return idle

    def trouble(self) -> str | None:
        """A reason for health to be degraded."""
        waiting = len(self._waiting) if self._thread_refused else 0
        return f"No new thread can start, so {waiting} attempt(s) wait." if waiting else None

    def is_closing(self) -> bool:
        """Whether children are still on their way out."""
        return self._closed and bool(self._runners)

    def close(self, *, within: float) -> None:
        """End each child as soon as it is idle, by force after so many seconds. Hold the lock."""
        self._closed = True
        for runner in self._runners:
            runner.hurry(time.monotonic() + within)
        while self._idle:
            self._idle.pop().inbox.put(_END)
