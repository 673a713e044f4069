"""Sends an attempt's heartbeats and progress, and thins a flood of them."""

import math
import threading
import time
from contextlib import suppress

from taskglass._calling.stand_in import AttemptFacts
from taskglass._processes.child.link import Link
from taskglass._processes.messages import Report

_BURST = 100  # Reports that go at once,
_SPACING = 0.01  # and the seconds between those that follow. The last always arrives.


class Reports:
    """Each one costs the parent some time with its interpreter lock, which its loop needs."""

    def __init__(self, link: Link, attempt: AttemptFacts) -> None:
        self._link = link
        self._attempt = attempt
        self._held: dict[str, Report] = {}
        self._paid_until = -math.inf

    def send(self, report: Report) -> None:
        """Now or in a moment, unless a newer one of its kind replaces it."""
        with self._link.lock:
            now = time.monotonic()
            timer_is_set = bool(self._held)
            self._held[report.method] = report
            if self._paid_until <= now:
                self._paid_until = max(self._paid_until, now - _BURST * _SPACING) + _SPACING
                self.flush()
            elif not timer_is_set:
                timer = threading.Timer(5 * _SPACING, self.flush)
                timer.daemon = True
                with suppress(RuntimeError):  # With no thread, the next report takes it along.
                    timer.start()

    def flush(self) -> None:
        """Send what is held. Once the attempt has ended, that is dropped."""
        with self._link.lock:
            held = self._held
            self._held = {}
            if self._link.running is self._attempt:
                for report in held.values():
                    self._link.send(report)
