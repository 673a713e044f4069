"""Tells whether there is a GIL, and gives it to a thread that waits for it."""

import sys
import threading
from time import monotonic, sleep  # By name, so that a user's mock of time.sleep sees no call.

_PAUSE = 0.0001

_last_pause = threading.local()


def has_gil() -> bool:
    """False on a free-threaded build, unless an extension module has turned the GIL on."""
    is_enabled = getattr(sys, "_is_gil_enabled", None)  # From Python 3.13.
    return is_enabled is None or bool(is_enabled())


def hand_over_gil() -> None:
    """Pause for long enough that a waiting thread wakes and takes it."""
    _last_pause.at = monotonic()
    sleep(_PAUSE)


def has_paused_since(moment: float) -> bool:
    """Whether this thread has handed it over since that monotonic time."""
    return getattr(_last_pause, "at", 0.0) > moment
