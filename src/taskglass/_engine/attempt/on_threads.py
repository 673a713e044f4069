"""Runs plain functions on daemon threads, which cannot hold up the exit."""

import threading
from queue import Empty, SimpleQueue
from typing import Final

from taskglass._engine.attempt.attempt import Attempt
from taskglass._engine.attempt.calls import run_on_thread
from taskglass._engine.attempt.executor import AttemptHost, Executor
from taskglass._engine.base import Runtime
from taskglass._model.report.stacks import render_stack
from taskglass._model.report.threads import frames_of
from taskglass._util.waiting import wake_all

_IDLE_THREAD_LIFE: Final = 60.0


class ThreadExecutor(Executor):
    """A pool that grows on demand. The thread gate limits how many attempts reach it."""

    def __init__(self, runtime: Runtime, host: AttemptHost) -> None:
        self._runtime = runtime
        self._host = host
        self._queue: SimpleQueue[Attempt | None] = SimpleQueue()
        self._in_pool: set[Attempt] = set()
        self._spare = 0  # Idle threads, less the attempts that wait for one.
        self._refused = False  # The system had no thread to give when we last asked.

    def start(self, attempt: Attempt) -> None:
        self._in_pool.add(attempt)
        self._queue.put(attempt)
        self._spare -= 1
        if self._spare < 0:
            self._runtime.lock.after_release(self.recover)

    def recover(self) -> None:
        """Start the threads that are missing. Without them, attempts wait for those there are."""
        while True:
            with self._runtime.lock.mutex:
                if self._spare >= 0:
                    self._refused = False
                    return
                self._spare += 1
            try:
                threading.Thread(target=self._work, name="taskglass-pool", daemon=True).start()
            except BaseException as error:
                with self._runtime.lock.mutex:
                    self._spare -= 1
                    self._refused = isinstance(error, RuntimeError)
                if isinstance(error, RuntimeError):
                    return
                raise

    def _work(self) -> None:
        while True:
            try:
                attempt = self._queue.get(timeout=_IDLE_THREAD_LIFE)
            except Empty:
                with self._runtime.lock.mutex:
                    if self._spare > 0:
                        self._spare -= 1
                        return
                continue
            if attempt is None:
                return
            attempt.enter_thread(threading.get_ident())
            run_on_thread(self._host, attempt, self._on_return)
            self._in_pool.discard(attempt)
            attempt = None
            if self._runtime.closing:  # The shutdown waits for this thread's last steps.
                self._runtime.lock.run(wake_all, self._runtime.changes)

    def _on_return(self, attempt: Attempt) -> None:
        """Count this thread as idle before the attempt ends, so that it takes the next one."""
        with self._runtime.lock.mutex:
            attempt.leave_thread()
            self._spare += 1
            if self._runtime.ended:
                self.close()

    def stack(self, attempt: Attempt) -> str:
        return "" if attempt.thread is None else render_stack(frames_of(attempt.thread))

    def trouble(self) -> str | None:
        waiting = -self._spare if self._refused else 0
        return f"No new thread can start, so {waiting} attempt(s) wait." if waiting > 0 else None

    def is_busy(self) -> bool:
        return any(
            not (each.begun and each.thread is not None and (each.ended or each.is_asleep()))
            for each in self._in_pool.copy()
        )

    def close(self) -> None:
        while self._spare > 0:
            self._spare -= 1
            self._queue.put(None)
