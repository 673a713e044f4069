"""The threads that each own one child process, and the jobs that wait for one."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from taskglass._processes.bridges import deliver
from taskglass._processes.channel import Closed
from taskglass._processes.process import ChildProcess
from taskglass._processes.wakeups import Wakeups
from taskglass._util.lock import Lock

IDLE_LIFE = 60.0
_IDLE_CHECK = 1.0
_END = object()


class Runner:
    """A thread, and its child if it has one. Whoever has its job may use the child."""

    def __init__(self) -> None:
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self.child: ChildProcess | None = None
        self.idle_since = time.monotonic()
        self.thread = 0

    def end_child(self) -> tuple[int, list[Any]]:
        """As `ChildProcess.end`."""
        child, self.child = self.child, None
        return (0, []) if child is None else child.end()

    def check_child(self) -> None:
        """While idle: pass on what the child's own threads have logged, and notice its death."""
        deadline = time.monotonic() + _IDLE_CHECK / 10
        try:
            while self.child and self.child.calls.wait(0) and time.monotonic() < deadline:
                deliver(*self.child.calls.receive()[1:])
        except Closed:
            self.end_child()


class Pool:
    """It grows on demand, and reuses the child that worked last, so that the others can end.

    The gates limit how many attempts reach it. It has a limit too, since an attempt that is
    withdrawn leaves its gate while a child may still be starting for it.
    """

    def __init__(
        self, lock: Lock, limit: int, serve: Callable[[Any, Runner], None],
        assign: Callable[[Any, Runner], None], on_exit: Callable[[], object],
        wakeups: Wakeups | None,
    ) -> None:  # fmt: skip
        self._lock, self._limit, self._serve, self._on_exit = lock, limit, serve, on_exit
        self._assign, self._wakeups = assign, wakeups
        self._waiting: deque[Any] = deque()
        self._idle: deque[Runner] = deque()
        self._runners = 0
        self._refused = self._closed = False

    def submit(self, job: Any, *, beyond_limit: bool) -> None:
        """Find the job a runner, whose thread calls `serve` for what is in its inbox.

        An idle runner comes through `assign`. Either way, `release` must follow. Hold the lock.
        """
        self._limit += beyond_limit
        if self._idle:
            self._assign(job, self._idle.pop())
        else:
            self._waiting.append(job)
            self._lock.after_release(self.grow)

    def release(self, runner: Runner, *, beyond_limit: bool) -> None:
        """The runner is about to finish its job, and can be given the next. Hold the lock."""
        self._limit -= beyond_limit
        runner.idle_since = time.monotonic()
        self._free(runner, first=runner.child is not None)

    def _free(self, runner: Runner, *, first: bool) -> None:
        if self._waiting:
            self._assign(self._waiting.popleft(), runner)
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
                if not self._waiting or self._runners >= self._limit:
                    self._refused = False
                    return
                self._runners += 1
                job = self._waiting.popleft()
            (runner := Runner()).inbox.put(job)
            try:
                name = "taskglass-process"
                threading.Thread(target=self._work, args=(runner,), name=name, daemon=True).start()
            except RuntimeError:
                with self._lock.mutex:
                    self._runners -= 1
                    self._refused = not self._idle
                    if self._idle:
                        self._idle.pop().inbox.put(job)
                    else:
                        self._waiting.appendleft(job)
                return

    def _work(self, runner: Runner) -> None:
        runner.thread = threading.get_ident()
        try:
            while (job := self._next_job(runner)) is not _END:
                self._serve(job, runner)
                job = None
                if self._wakeups is not None:
                    self._wakeups.between_jobs(not runner.inbox.empty())
        finally:
            runner.end_child()
            with self._lock.mutex:
                self._runners -= 1
            self.grow()
            self._on_exit()

    def _next_job(self, runner: Runner) -> Any:
        while True:
            try:
                return runner.inbox.get(timeout=_IDLE_CHECK)
            except Empty:
                pass
            spent = runner.child is None or time.monotonic() >= runner.idle_since + IDLE_LIFE
            if (spent or (runner.child and runner.child.calls.wait(0))) and self._take(runner):
                if spent:
                    return _END
                runner.check_child()
                self._lock.run(partial(self._free, runner, first=False))

    def _take(self, runner: Runner) -> bool:
        """False if it has a job, which may be in the loop's hands."""
        with self._lock.mutex:
            if idle := runner in self._idle:
                self._idle.remove(runner)
            return idle

    def trouble(self) -> str | None:
        """A reason for health to be degraded."""
        waiting = len(self._waiting) if self._refused else 0
        return f"No new thread can start, so {waiting} attempt(s) wait." if waiting else None

    def is_closing(self) -> bool:
        """Whether children are still on their way out."""
        return self._closed and self._runners > 0

    def close(self) -> None:
        """End each child as soon as it is idle. Hold the lock."""
        self._closed = True
        while self._idle:
            self._idle.pop().inbox.put(_END)
