"""Lets the event loop make a small call to a warm child itself.

Waking a runner's thread, and passing it the interpreter lock, costs more than such a call does.
The loop does only what cannot block: one short write, and reads of reports and of a plain result.
For anything else it hands the job to the runner's thread, which goes on from there.
"""

import os
from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from threading import get_ident
from typing import Any

from taskglass._processes.pool import Runner
from taskglass._processes.process import ChildProcess


class Shortcut:
    """A job belongs to whoever pops it. `send` says whether it sent the job's `call`."""

    def __init__(
        self, loop: AbstractEventLoop, send: Callable[[Any, Runner], bool],
        end: Callable[[Any, Runner, Any], None],
    ) -> None:  # fmt: skip
        self._loop, self._send, self._end = loop, send, end
        self._context = Context()  # Or the loop would keep some caller's variables alive.
        self._offered: deque[tuple[Any, Runner]] = deque()
        self._sent: dict[ChildProcess, tuple[Any, Runner]] = {}
        # Copies, since a runner may close its own while the loop still has the number.
        self._watched: dict[ChildProcess, int] = {}
        self._about_to_send = self._loop_is_late = False

    def suits(self, runner: Runner, *, on_loop: bool) -> bool:
        """Going by the child's last call. A runner that is awake gives a burst back to the loop."""
        if runner.child is None or not runner.child.answered_plainly:
            return False
        return on_loop or (runner.thread == get_ident() and not self._loop_is_late)

    def offer(self, job: Any, runner: Runner, *, on_loop: bool) -> None:
        """Like a coroutine, the job does not begin inside its `add`."""
        self._offered.append((job, runner))
        try:
            if not on_loop:
                self._loop.call_soon_threadsafe(self._send_offered, context=self._context)
            elif not self._about_to_send:
                self._about_to_send = True
                self._loop.call_soon(self._send_offered, context=self._context)
        except RuntimeError:  # The loop has closed.
            self.hand_over()

    def _send_offered(self) -> None:
        self._about_to_send = self._loop_is_late = False
        while self._offered and (taken := self._pop_offered()):
            job, runner = taken
            child, sent = runner.child, False
            try:
                sent = child is not None and self._watch(child) and self._send(job, runner)
            finally:
                if sent and child is not None:
                    self._sent[child] = taken
                else:
                    runner.inbox.put(job)

    def _pop_offered(self) -> tuple[Any, Runner] | None:
        try:
            return self._offered.popleft()
        except IndexError:  # Another thread has just handed it over.
            return None

    def _watch(self, child: ChildProcess) -> bool:
        if child not in self._watched:
            try:
                self._watched[child] = copy = os.dup(child.calls.socket.fileno())
                self._loop.add_reader(copy, self._read, child)
                os.set_blocking(copy, True)  # uvloop unsets that, and the copies share it.
            except (OSError, NotImplementedError):
                self._unwatch(child)
                return False
        return True

    def _unwatch(self, child: ChildProcess) -> None:
        if (copy := self._watched.pop(child, None)) is not None:
            with suppress(NotImplementedError):
                if not self._loop.is_closed():
                    self._loop.remove_reader(copy)
            os.close(copy)

    def _read(self, child: ChildProcess) -> None:
        if (taken := self._sent.pop(child, None)) is None:  # Its runner has it, or has ended it.
            self._unwatch(child)
            return
        (job, runner), result = taken, None
        try:
            result = job.call.hear(child)
        finally:
            if result is None:
                self._unwatch(child)
                runner.inbox.put(job)
            elif not result:
                self._sent[child] = taken
        if result:
            self._about_to_send = True
            try:
                self._end(job, runner, result[0])
            finally:
                self._send_offered()

    def hand_over(self) -> None:
        """From any thread: give every job to its runner, so that none depends on the loop."""
        while taken := self._pop_offered():
            self._loop_is_late = True
            taken[1].inbox.put(taken[0])
        for child in self._sent.copy():
            if taken := self._sent.pop(child, None):
                taken[1].inbox.put(taken[0])

    def close(self) -> None:
        """On the loop's thread, or once the loop has closed."""
        for child in self._watched.copy():
            self._unwatch(child)
