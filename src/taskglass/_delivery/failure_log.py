"""Writes failures to the standard logger `taskglass`, so that none is silent."""

import logging
import threading
from collections.abc import Callable

from taskglass._delivery.log_records import EnabledLogger, event_fields
from taskglass._delivery.subscriber import Subscriber
from taskglass._delivery.summing import FailureSummer
from taskglass._lock import Lock
from taskglass._report.events import Event
from taskglass._text import one_line
from taskglass._words import EventKind

logger = EnabledLogger("taskglass")

_log_threads = threading.Semaphore(8)  # With this many stuck in a handler, more would not help.

_VERBS = {
    EventKind.ATTEMPT_FAILED: "failed",
    EventKind.ATTEMPT_TIMED_OUT: "timed out",
    EventKind.ATTEMPT_CANCELED: "raised while it was being canceled",
    EventKind.ATTEMPT_ABORTED: "did not stop and was force-aborted",
}


class FailureLog(Subscriber):
    """Logs failures, and sums like ones. An error that ends a task is logged with its attempt."""

    name = "failure_log"
    logs_failures = True
    routine_finishes = False
    tick_interval = FailureSummer.tick_interval
    kinds = frozenset(
        {
            *_VERBS,
            EventKind.TASK_FINISHED,
            EventKind.SUPERVISOR_STOPPED,
            EventKind.LOOP_BLOCKED,
            EventKind.LEADERSHIP_CHANGED,
            EventKind.RECORD_NOTICE,
            EventKind.SUBSCRIBER_OVERFLOW,
            EventKind.SUBSCRIBER_FAILED,
        }
    )

    def __init__(self) -> None:
        self._summer = FailureSummer()

    def on_event(self, event: Event) -> None:
        _log_all(self._summer.on_event(event))

    def on_tick(self) -> None:
        _log_all(self._summer.on_tick())

    def close(self) -> None:
        _log_all(self._summer.close())


def _log_all(events: list[Event]) -> None:
    for event in events:
        log_failure(event)


def log_failure(event: Event) -> None:
    """Write one failure event to the logger."""
    final = event.delay is None and (event.error is not None or event.task_id is not None)
    level = logging.ERROR if final and event.kind != "loop_blocked" else logging.WARNING
    if logger.isEnabledFor(level):
        template, *args = _headline(event)
        fields = event_fields(event)
        logger.log_event(level, str(event.kind), fields, template + "%s", *args, _error_text(event))


def _headline(event: Event) -> tuple[str, *tuple[object, ...]]:
    """A template and its arguments. Trackers group by the template, so it holds no value."""
    task = event.task, _identity(event)
    if verb := _VERBS.get(event.kind):
        if event.detail == "summed":
            template = f"Task %s {verb} %d more time(s) in the same way, each with a retry to come"
            return template, event.task, event.count
        template = f"Task %s (%s) {verb} on attempt %d"
        if event.delay is None:
            return template, *task, event.attempt
        return template + ", retrying in %.3g s", *task, event.attempt, event.delay
    if event.rejection:
        return "Task %s (%s) was rejected and will not run: %s", *task, str(event.rejection)
    return "Supervisor %s: %s", event.supervisor, one_line(str(event.detail))


def _identity(event: Event) -> str:
    """The task's id, slot and labels."""
    slot = [f"slot {event.slot}"] if event.slot else []
    labels = [f"{key}={value}" for key, value in (event.labels or {}).items()]
    return ", ".join([str(event.task_id), *slot, *labels])


def _error_text(event: Event) -> str:
    error = event.error
    text = one_line(f": {error.type}: {error.message}") if error else ""
    if event.stack:
        text += "\nIt was at (most recent call last):\n" + event.stack
    # A timeout's own traceback adds nothing to the stack; that of a failed clean-up does.
    if error and (not event.stack or "Traceback" in error.traceback):
        text += "\n" + error.traceback
    return text.rstrip()


def log_without_waiting(lock: Lock, log: Callable[..., object], *args: object) -> None:
    """Make a logging call on a thread of its own, since a handler may block."""

    def call() -> None:
        try:
            log(*args)
        finally:
            _log_threads.release()

    def start() -> None:
        if _log_threads.acquire(blocking=False):
            try:
                threading.Thread(target=call, name="taskglass-log", daemon=True).start()
            except RuntimeError:  # No thread can be started.
                _log_threads.release()

    lock.outside(start)
