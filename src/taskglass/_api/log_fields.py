"""`LogFields`: tells which task a record of the `logging` module came from."""

import logging
from typing import Any, cast

from taskglass._calling.stand_in import STAND_IN
from taskglass._engine.attempt import CURRENT

_KEYS = ("task", "task_id", "attempt", "trace_id")


class LogFields(logging.Filter):
    """Puts `task`, `task_id`, `attempt`, `trace_id` and `labels` on the records that a task logs.

    Add it to a handler. It lets every record through, and replaces no attribute that a record has.
    One that does not apply is set to `missing`, so that a format can name it for any record.
    `labels` is always a dict, which may be empty.
    """

    def __init__(self, *, missing: object = "-") -> None:
        super().__init__()
        self._missing = missing

    def filter(self, record: logging.LogRecord) -> bool:
        """Add the attributes, from the attempt in whose context this is called."""
        values = (self._missing,) * len(_KEYS)
        labels = None
        if (attempt := CURRENT.get(None)) is not None:
            task_id = attempt.engine.ids.text(attempt.task.number)
            trace_id = attempt.trace.trace_id if attempt.trace else self._missing
            values = attempt.policy.name, task_id, attempt.number, trace_id
            labels = attempt.task.labels
        elif hasattr(child := cast(Any, STAND_IN.get(None)), "trace_id"):  # In a child process.
            values = child.name, child.task_id, child.attempt, child.trace_id or self._missing
            labels = child.labels
        vars(record).setdefault("labels", dict(labels or ()))
        for key, value in zip(_KEYS, values, strict=True):
            vars(record).setdefault(key, value)
        return True
