"""Writes failures and other notable events to the logger `taskglass`, so that none is silent."""

import logging
import threading
from collections.abc import Callable

from taskglass._delivery.log_records import EnabledLogger, event_fields
from taskglass._delivery.subscriber import SubscriberTo
from taskglass._delivery.summing import FailureSummer
from taskglass._model.report.events import Event
from taskglass._model.words import EventKind
from taskglass._util.lock import Lock
from taskglass._util.text import one_line

logger = EnabledLogger("taskglass")

_log_threads = threading.Semaphore(8)  # With this many stuck in a handler, more would not help.

_VERBS = {
    EventKind.ATTEMPT_FAILED: "failed",
    EventKind.ATTEMPT_TIMED_OUT: "timed out",
    EventKind.ATTEMPT_CANCELED: "raised while it was being canceled",
    EventKind.ATTEMPT_ABORTED: "did not stop and was force-aborted",
}
_ACTIONS = {
    EventKind.CANCEL_REQUESTED: "canceled",
    EventKind.TASK_PAUSED: "paused",
    EventKind.TASK_RESUMED: "resumed",
    EventKind.RUN_REQUESTED: "told to run now",
}

ALWAYS_LOGGED = frozenset(
    {
        EventKind.ATTEMPT_SUCCEEDED,  # Only a late one comes here.
        EventKind.ATTEMPT_SLOW,
        EventKind.BREAKER_CHANGED,
        EventKind.LIMIT_PAUSED,
        EventKind.READINESS_CHANGED,
        EventKind.QUEUE_NOTICE,
    }
)
"""Of the log's other kinds, it takes only failures, and actions that say who asked."""


class FailureLog(SubscriberTo[object]):
    """Logs failures, and sums like ones. An error that ends a task is logged with its attempt."""

    name = "failure_log"
    logs_failures = True
    routine_finishes = False
    routine_successes = False
    tick_interval = FailureSummer.tick_interval
    kinds = frozenset(
        {
            *_VERBS,
            *_ACTIONS,
            *ALWAYS_LOGGED,
            EventKind.TASK_FINISHED,
            EventKind.TASK_RELEASED,  # Never logged: its queue only forgets the job.
            EventKind.SUPERVISOR_STOPPED,
            EventKind.LOOP_BLOCKED,
            EventKind.LEADERSHIP_CHANGED,
            EventKind.RECORD_NOTICE,
            EventKind.RUNS_MISSED,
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
    """Write one event to the logger."""
    if logger.isEnabledFor(level := _level_of(event)):
        template, *args = _headline(event)
        fields = event_fields(event)
        logger.log_event(level, str(event.kind), fields, template + "%s", *args, _error_text(event))


def _level_of(event: Event) -> int:
    if not event.is_failure:
        is_a_change = event.kind in ("breaker_changed", "readiness_changed")
        return logging.INFO if is_a_change else logging.WARNING
    final = event.delay is None and (event.error is not None or event.task_id is not None)
    return logging.ERROR if final and event.kind != "loop_blocked" else logging.WARNING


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
    if event.kind == "task_finished":
        return "Task %s (%s) has failed for good", *task
    if event.kind == "runs_missed":
        return "Task %s missed %d tick(s) of its stored schedules", event.task, event.count
    if event.kind == "attempt_succeeded":
        template = "Task %s (%s) succeeded late on attempt %d: it took %.3g s, past its timeout"
        return template, *task, event.attempt, event.duration
    if event.kind == "attempt_slow":
        return "Task %s (%s) is slow on attempt %d. %s", *task, event.attempt, event.detail
    if event.kind == "readiness_changed":
        ready = "ready" if event.detail == "ready" else "not ready"
        return f"Task %s, which others need, is {ready}", event.task
    if event.kind == "breaker_changed":
        return _breaker_headline(event)
    if event.kind == "limit_paused":
        return "Limit %s is paused for %.4g s by a retry_after", _limit(event), event.delay
    if verb := _ACTIONS.get(event.kind):
        subject = "An attempt of task" if event.detail == "attempt" else "Task"
        return f"{subject} %s (%s) was {verb} by %s", *task, event.requested_by
    return "Supervisor %s: %s", event.supervisor, one_line(str(event.detail))


def _limit(event: Event) -> str | None:
    return f"{event.limit} ({_labels(event)})" if event.labels else event.limit


def _breaker_headline(event: Event) -> tuple[str, *tuple[object, ...]]:
    limit = _limit(event)
    if event.detail == "open":
        template = "The breaker of limit %s is open for %.3g s, after %d failure(s) in a row"
        return template, limit, event.delay, event.streak
    return f"The breaker of limit %s is {event.detail}", limit


def _identity(event: Event) -> str:
    """The task's id, parent, slot and labels."""
    text = str(event.task_id)
    if event.parent_id:
        text += f", child of {event.parent_id}"
    if event.slot:
        text += f", slot {event.slot}"
    return f"{text}, {_labels(event)}" if event.labels else text


def _labels(event: Event) -> str:
    return ", ".join(f"{key}={value}" for key, value in (event.labels or {}).items())


def _error_text(event: Event) -> str:
    error = event.error
    text = f": {error.type}: {error.message}" if error else ""
    if not text.isprintable():
        text = one_line(text)
    if event.kind == "task_finished":  # No code of the task's raised it.
        return text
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
