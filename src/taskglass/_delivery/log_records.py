"""What every log of events shares: a logger that stays enabled, and an event's fields."""

import logging
import sys
from collections.abc import Mapping, MutableMapping
from datetime import UTC, datetime
from typing import Any

from taskglass._model.report.events import Event

_LEFT_OUT = frozenset({"kind", "time_ns", "error", "progress", "labels", "sampled", "attachment"})
_WORDS = ("mode", "outcome", "rejection")
_SECONDS = ("duration", "waited", "delay", "timeout")
_REPEAT_AN_ERROR = ("retries_exhausted", "task_finished", "task_released")
_RECORD_ATTRIBUTES = frozenset(
    {
        *vars(
            logging.LogRecord(
                name="", level=0, pathname="", lineno=0, msg="", args=None, exc_info=None
            )
        ),
        "message",
        "asctime",
    }
)


class EnabledLogger(logging.LoggerAdapter[logging.Logger]):
    """The standard logger of this name, which obeys its level but cannot be disabled.

    By default `dictConfig` and `fileConfig` disable every logger that exists and that they omit.
    """

    def __init__(self, name: str) -> None:
        super().__init__(logging.getLogger(name))

    def isEnabledFor(self, level: int) -> bool:
        """Whether the level lets a record through. Every logging call asks this first."""
        self.logger.disabled = False
        return self.logger.isEnabledFor(level)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        """Keep the caller's `extra`, which the base class would replace."""
        return msg, kwargs

    def log_event(
        self, level: int, kind: str, fields: Mapping[str, object], template: str, *args: object
    ) -> None:
        """Log a record that has the fields as attributes, and the kind as `taskglass_event`."""
        if not self.isEnabledFor(level):
            return
        caller = sys._getframe(1)
        record = self.logger.makeRecord(
            name=self.logger.name,
            level=level,
            fn=caller.f_code.co_filename,
            lno=caller.f_lineno,
            msg=template,
            args=args,
            exc_info=None,
            func=caller.f_code.co_name,
        )
        attributes = {key: value for key, value in fields.items() if key not in _RECORD_ATTRIBUTES}
        # Not `extra=`, which raises if the application's record factory has set the same key.
        vars(record).update(attributes, taskglass_event=kind)
        self.logger.handle(record)


def event_fields(event: Event) -> dict[str, Any]:
    """The fields that apply to the event, as plain values under the keys that logs give them."""
    fields: dict[str, Any] = {
        key: value
        for key, value in zip(Event._fields, event, strict=True)
        if value is not None and key not in _LEFT_OUT
    }
    # Renderers show an enum by its repr, and a float with all its digits.
    for key in _WORDS:
        if key in fields:
            fields[key] = str(fields[key])
    for key in _SECONDS:
        if key in fields:
            fields[key] = round(fields[key], 6)
    # Not `timestamp`, which structlog's TimeStamper overwrites with the time of logging.
    fields["event_time"] = datetime.fromtimestamp(event.time_ns / 1e9, UTC).isoformat()
    if (error := event.error) is not None:
        fields["error_type"] = error.type
        fields["error_message"] = error.message
        if error.traceback:
            fields["exception"] = error.traceback.rstrip()  # As text: exc_info would expose locals.
    if event.kind in _REPEAT_AN_ERROR:  # The attempt's record, just before, has the long parts.
        fields.pop("exception", None)
        fields.pop("stack", None)
    if (progress := event.progress) is not None:
        fields["progress"] = {"done": progress.done, "total": progress.total, **progress.fields}
    if event.labels:  # Under one key, so that none can replace a field.
        fields["labels"] = dict(event.labels)
    return fields
