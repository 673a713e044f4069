"""Logs events on the exporter's thread, and binds each attempt's fields for its own lines."""

from __future__ import annotations

import logging
from contextvars import ContextVar
from typing import Any

import structlog
from structlog.contextvars import bind_contextvars, get_contextvars, unbind_contextvars

from taskglass import AttemptScope, Event, EventKind, Subscriber
from taskglass.exporting import FailureSummer, event_fields, log_level, wrong
from taskglass_structlog._levels import LEVEL_NAMES, NOTABLE, level_of

_MAY_FAIL = NOTABLE - {EventKind.ATTEMPT_SUCCEEDED}

# The values that an attempt bound. The application may bind its own under the same keys.
_BOUND_SLOT: ContextVar[str] = ContextVar("taskglass_slot")
_BOUND_TRACE_ID: ContextVar[str] = ContextVar("taskglass_trace_id")


class _BoundLabels(dict[str, str]):
    """Known by its type: a job takes its submitter's bindings along, but no other dict."""


def _unbind_inherited_fields() -> None:
    """Unbind what the attempt that added this task had bound, and leave the application's own."""
    bound = get_contextvars()
    if "slot" in bound and bound["slot"] is _BOUND_SLOT.get(False):
        unbind_contextvars("slot")
    if isinstance(bound.get("labels"), _BoundLabels):
        unbind_contextvars("labels")
    if "trace_id" in bound and bound["trace_id"] is _BOUND_TRACE_ID.get(False):
        unbind_contextvars("trace_id", "span_id")


class StructlogExporter(Subscriber):
    """Logs one structlog record for each event.

    Past ten in a minute, like failures are summed or lose their traceback. It never configures
    structlog. A task's own lines gain its name, id, attempt, slot, labels and trace ids, through
    the `merge_contextvars` processor.

    Args:
        logger: Any structlog logger, by default `structlog.get_logger("taskglass")`.
        level: The lowest level to log, by name or number. Failures are logged whatever it is.
        capacity: The most events that wait for it. Past it they are dropped and counted.
    """

    name = "structlog"
    tick_interval = FailureSummer.tick_interval

    def __init__(
        self, logger: Any = None, level: str | int = "info", *, capacity: int = Subscriber.capacity
    ) -> None:
        if logger is not None and not hasattr(logger, "bind"):
            wanted = (
                'a structlog logger, such as structlog.get_logger("jobs"), or a standard one'
                " wrapped with structlog.wrap_logger"
            )
            raise wrong("logger", logger, wanted)
        self.capacity = capacity
        self._level = log_level("level", level)
        self.kinds = None if self._level == logging.DEBUG else NOTABLE
        self.routine_finishes = self.routine_successes = self._level == logging.DEBUG
        # Left unbound: binding now would freeze the defaults before the application configures.
        self._logger = structlog.get_logger("taskglass") if logger is None else logger
        self._summer = FailureSummer()

    @property
    def logs_failures(self) -> bool:  # type: ignore[override]
        """True, unless `kinds` was narrowed so that it could miss a failure."""
        return self.kinds is None or _MAY_FAIL.issubset(self.kinds)

    def on_attempt(self, attempt: AttemptScope) -> None:
        """Bind the attempt's fields, and unbind those that it inherited from another attempt."""
        _unbind_inherited_fields()
        fields: dict[str, object] = {
            "task": attempt.name,
            "task_id": attempt.task_id,
            "attempt": attempt.number,
        }
        if attempt.slot is not None:
            fields["slot"] = attempt.slot
            _BOUND_SLOT.set(attempt.slot)
        if attempt.labels:
            fields["labels"] = _BoundLabels(attempt.labels)
        if attempt.trace is not None:
            fields["trace_id"] = attempt.trace.trace_id
            fields["span_id"] = attempt.trace.span_id
            _BOUND_TRACE_ID.set(attempt.trace.trace_id)
        bind_contextvars(**fields)

    def on_event(self, event: Event) -> None:
        """Log the event, with its kind as the text."""
        self._log(self._summer.on_event(event))

    def on_tick(self) -> None:
        """Log the sums of like failures that are due."""
        self._log(self._summer.on_tick())

    def close(self) -> None:
        """Log the sums that are left."""
        self._log(self._summer.close())

    def _log(self, events: list[Event]) -> None:
        for event in events:
            level = level_of(event)
            if level >= self._level or (level > logging.INFO and event.is_failure):
                logger = self._logger.bind()  # Only now does a lazy logger have one beneath it.
                if isinstance(beneath := getattr(logger, "_logger", None), logging.Logger):
                    beneath.disabled = False  # dictConfig disables every logger that it omits.
                getattr(logger, LEVEL_NAMES[level])(str(event.kind), **event_fields(event))
