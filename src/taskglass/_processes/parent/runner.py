"""The thread that speaks for one child process, as the pool and a call see it."""

import logging
import math
import time
from queue import SimpleQueue

from taskglass._processes.parent.process import EXIT_WAIT, ChildProcess, Exit

_logger = logging.getLogger("taskglass")
_LISTEN_FOR = 0.1  # Between two looks at the inbox, or at the deadline.


class Runner:
    """Only its own thread uses `child`, and calls any method but `hurry`."""

    def __init__(self, *, grace: float, max_attempts: int | None) -> None:
        self.inbox: SimpleQueue[object] = SimpleQueue()
        self.child: ChildProcess | None = None
        self.idle_since = time.monotonic()
        self._grace = grace
        self._max_attempts = max_attempts or math.inf
        self._exit_by = math.inf

    @property
    def is_warm(self) -> bool:
        """Whether it has a child that may make another attempt."""
        return self.child is not None and self.child.attempts < self._max_attempts

    def check_child(self) -> None:
        """Between calls: pass on what the child's own threads have logged, and notice its death."""
        deadline = time.monotonic() + _LISTEN_FOR
        while self.child and self.child.calls.wait(0) and time.monotonic() < deadline:
            if not self.child.pass_on_output():
                self.end_child()

    def end_child(self) -> Exit:
        """Clean up after a child that has died, or has been killed."""
        child = self.child
        assert child is not None
        self.child = None
        return child.end(patience=EXIT_WAIT)

    def retire_child(self) -> None:
        """Let the child exit, if there is one. Its exit handlers get the grace."""
        if (child := self.child) is None:
            return
        self.child = None
        began = time.monotonic()
        child.ask_to_exit()
        while not child.wait_for_exit(_LISTEN_FOR):
            if time.monotonic() >= max(began + EXIT_WAIT, min(began + self._grace, self._exit_by)):
                _logger.warning(
                    "A child process was killed, since it had not exited after %.1f s. An exit"
                    " handler, or a thread that is no daemon, was still running in it.",
                    time.monotonic() - began,
                )
                break
        child.end(patience=0)

    def hurry(self, deadline: float) -> None:
        """No child's exit may last beyond this time of `time.monotonic`."""
        self._exit_by = deadline
