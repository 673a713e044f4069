"""What is known of an attempt that no supervisor runs here: in a child process, or in a test."""

from contextvars import ContextVar
from datetime import datetime
from typing import NamedTuple


class AttemptFacts(NamedTuple):
    """What the parent tells a child process about an attempt."""

    task_id: str
    name: str
    attempt: int
    slot: str | None
    labels: dict[str, str]
    scheduled_at: datetime | None
    singleton: bool
    trace_id: str | None


STAND_IN: ContextVar[object] = ContextVar("taskglass_stand_in")  # What `current()` returns.
FACTS_IN_CHILD: ContextVar[AttemptFacts] = ContextVar("taskglass_facts_in_child")
