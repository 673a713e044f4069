"""Turns a subscriber's drops and errors into events, many into one."""

from taskglass._delivery.failure_log import log_failure, log_without_waiting
from taskglass._engine.task import Events
from taskglass._model.words import EventKind


def report_subscriber_trouble(events: Events) -> None:
    """Emit at most one overflow notice and one failure notice for each subscriber."""
    for queue in events.bus.active():
        drops, errors = queue.take_unreported()
        notices = []
        if drops:
            detail = f"Subscriber {queue.name} fell behind and lost {drops} events."
            notices.append(events.emit(EventKind.SUBSCRIBER_OVERFLOW, count=drops, detail=detail))
        if errors:
            kind = EventKind.SUBSCRIBER_FAILED
            detail = f"Subscriber {queue.name} raised {errors} time(s)"
            notices.append(events.emit(kind, count=errors, detail=detail, error=queue.last_error))
        for notice in notices if queue.options.logs_failures else ():
            log_without_waiting(events.bus.lock, log_failure, notice)  # It may not log its own.
