"""More labelled events than a test has time to get from real tasks."""

import time

from taskglass import ErrorInfo, Event, EventKind, Mode


def failures(count):
    """Like failures, each with a `tenant` of its own."""
    error, now, kind = ErrorInfo("OSError", "", ""), time.time_ns(), EventKind.ATTEMPT_FAILED
    for n in range(count):
        labels = {"tenant": str(n)}
        yield Event(
            n, now, kind, "default", "1", "job", Mode.ONCE, duration=0.0, error=error, labels=labels
        )
