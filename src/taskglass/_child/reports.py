"""Sends an attempt's heartbeats and progress, and thins a flood of them."""

import math
import threading
import time
from contextlib import suppress
from typing import Any

from taskglass._child.parent import Parent
from taskglass._processes.messages import TOLD
from taskglass._processes.pickling import framed

_BURST = 100  # Reports that go at once,
_SPACING = 0.01  # and the seconds between those that follow. The last always arrives.


class Reports:
    """Each one costs the parent some time with its interpreter lock, which its loop needs."""

    def __init__(self, parent: Parent, attempt: object) -> None:
        self._parent, self._attempt = parent, attempt
        self._held: dict[str, tuple[Any, Any]] = {}
        self._paid_until = -math.inf

    def send(self, method: str, args: Any, kwargs: Any) -> None:
        """Have the parent's `current()` called like this, now or in a moment."""
        with self._parent.lock:
            waiting, now = bool(self._held), time.monotonic()
            self._held[method] = args, kwargs
            if self._paid_until <= now:
                self._paid_until = max(self._paid_until, now - _BURST * _SPACING) + _SPACING
                self.flush()
            elif not waiting:
                timer = threading.Timer(5 * _SPACING, self.flush)
                timer.daemon = True
                with suppress(RuntimeError):  # With no thread, the next report takes it along.
                    timer.start()

    def flush(self) -> None:
        """Send what is held. Once the attempt has ended, that is dropped."""
        with self._parent.lock:
            held, self._held = self._held, {}
            for method, (args, kwargs) in held.items() if self._is_running() else ():
                self._parent.send(TOLD, framed((method, args, kwargs)))

    def _is_running(self) -> bool:
        return self._parent.attempt is self._attempt
