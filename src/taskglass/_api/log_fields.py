"""`LogFields`: tells which task a record of the `logging` module came from."""

import logging

from taskglass._api.context import current
from taskglass._calling.stand_in import FACTS_IN_CHILD
from taskglass._engine.attempt import CURRENT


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
        for key, value in _fields().items():
            vars(record).setdefault(key, self._missing if value is None else value)
        return True


def _fields() -> dict[str, object]:
    if (attempt := CURRENT.get(None)) is not None:
        trace_id = attempt.trace.trace_id if attempt.trace else None
    elif (facts := FACTS_IN_CHILD.get(None)) is not None:
        trace_id = facts.trace_id
    else:
        return {"task": None, "task_id": None, "attempt": None, "trace_id": None, "labels": {}}
    context = current()
    return {
        "task": context.name,
        "task_id": context.task_id,
        "attempt": context.attempt,
        "trace_id": trace_id,
        "labels": dict(context.labels),
    }
