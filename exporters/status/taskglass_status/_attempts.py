"""Ended attempts as the page lists them, and the last ones of each task that is worth a look."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

from taskglass import ATTEMPT_ENDINGS, Event
from taskglass_status._places import place_of

MAX_TASKS = 1_000
MAX_ATTEMPTS = 20  # Of one task.
_MAX_MESSAGE = 200


def shortened(event: Event) -> Event:
    """The event without its long texts, to be kept in numbers."""
    if event.error is None and event.stack is None:
        return event
    error = event.error and event.error._replace(
        message=event.error.message[:_MAX_MESSAGE], traceback=""
    )
    return event._replace(error=error, stack=None)


class TaskAttempts:
    """The attempts of the tasks that last ended one. Its owner does the locking."""

    def __init__(self) -> None:
        self._tasks: dict[str | None, deque[Event]] = {}  # Latest last.

    def add(self, event: Event) -> None:
        """Only a task's last attempt keeps its stack and traceback."""
        attempts = self._tasks.pop(event.task_id, None) or deque(maxlen=MAX_ATTEMPTS)
        if attempts:
            attempts[-1] = shortened(attempts[-1])
        attempts.append(event)
        self._tasks[event.task_id] = attempts
        if len(self._tasks) > MAX_TASKS:
            del self._tasks[next(iter(self._tasks))]

    def of(self, task_id: str | None) -> Iterable[Event]:
        """Oldest first."""
        return self._tasks.get(task_id, ())

    def last_of(self, task_id: str | None) -> Event | None:
        """The one that has its whole text."""
        attempts = self._tasks.get(task_id)
        return attempts[-1] if attempts else None


def from_event(event: Event) -> dict[str, Any]:
    """An attempt as JSON-ready data, from the event that ended it."""
    error = event.error
    return _attempt(
        event,
        result=ATTEMPT_ENDINGS[event.kind],
        started_at=event.time_ns / 1e9 - (event.duration or 0.0),
        error=_error(error.type, error.message, error.traceback) if error else None,
    )


def from_record(record: Any) -> dict[str, Any]:
    """The same, from a `Record` of the history."""
    error = None
    if record.error_type:
        error = _error(record.error_type, record.error_message, record.traceback)
    return _attempt(record, result=record.result, started_at=record.started_at, error=error)


def _error(kind: str, message: str, traceback: str) -> dict[str, str]:
    return {"type": kind, "message": message, "traceback": traceback}


def _attempt(
    source: Any, *, result: str, started_at: float, error: dict[str, str] | None
) -> dict[str, Any]:
    return {
        "attempt": source.attempt,
        "started_at": started_at,
        "duration": source.duration,
        "result": result,
        "trace_id": source.trace_id,
        "error": error,
        "stack": source.stack,
        "place": place_of(source.stack or (error["traceback"] if error else None)),
    }
