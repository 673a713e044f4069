"""The log level of each event."""

from logging import DEBUG, ERROR, INFO, WARNING

from taskglass import Event, EventKind

LEVEL_NAMES = {DEBUG: "debug", INFO: "info", WARNING: "warning", ERROR: "error"}

_ROUTINE = frozenset(
    {
        EventKind.TASK_ADDED,
        EventKind.TASK_QUEUED,
        EventKind.ATTEMPT_STARTED,
        EventKind.RETRY_SCHEDULED,  # The failure before it is the warning, and has the delay.
        EventKind.RUN_SCHEDULED,
        EventKind.PROGRESS,
    }
)
_WARNINGS = frozenset(
    {
        EventKind.ATTEMPT_SLOW,
        EventKind.LIMIT_PAUSED,
        EventKind.RUNS_MISSED,
        EventKind.LOOP_BLOCKED,
        EventKind.SUBSCRIBER_OVERFLOW,
    }
)
NOTABLE = frozenset(EventKind) - _ROUTINE
"""The kinds that can be logged above `debug`. Every failure is of one of them."""


def level_of(event: Event) -> int:
    """The level of the event's record."""
    kind = event.kind
    if kind == EventKind.ATTEMPT_SUCCEEDED:
        return WARNING if event.detail == "late" else DEBUG
    if event.outcome == "completed":
        return DEBUG if event.attempt == 1 else INFO  # Logged retries need a logged ending.
    if kind == EventKind.TASK_RELEASED:
        return INFO if event.delay is None else DEBUG  # A retry's warning is its failure.
    if kind in _ROUTINE:
        return DEBUG
    if kind in _WARNINGS:
        return WARNING
    if event.is_failure:
        return ERROR if event.delay is None else WARNING
    if kind == EventKind.QUEUE_NOTICE or (event.outcome and event.detail == "undone"):
        return WARNING
    return INFO
