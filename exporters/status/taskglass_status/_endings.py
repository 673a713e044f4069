"""How the last tasks ended, apart from the jobs that succeeded at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from taskglass import Event, OutcomeKind
from taskglass_status._attempts import MAX_TASKS, shortened

GAVE_UP = (OutcomeKind.FAILED, OutcomeKind.FATAL, OutcomeKind.FORCE_ABORTED)

_MAX_CHILDREN = 20  # Of one parent.


@dataclass(frozen=True, slots=True)
class FailedChildren:
    """Those of one parent."""

    total: int = 0
    first: tuple[Event, ...] = ()
    """The first are kept, since they are what made the parent fail."""


class Endings:
    """Their `task_finished` events. Its owner does the locking."""

    def __init__(self) -> None:
        self._of_task: dict[str, Event] = {}
        self._of_parent: dict[str, FailedChildren] = {}

    def add(self, event: Event) -> None:
        """Keep one, in place of the oldest."""
        event = shortened(event)
        self._of_task[event.task_id or ""] = event
        if event.parent_id and event.outcome in GAVE_UP:
            known = self._of_parent.pop(event.parent_id, FailedChildren())
            first = (*known.first, event)[:_MAX_CHILDREN]
            self._of_parent[event.parent_id] = FailedChildren(known.total + 1, first)
        for table in (self._of_task, self._of_parent):
            if len(table) > MAX_TASKS:
                del table[next(iter(table))]

    def of(self, task_id: str) -> Event | None:
        """That of a task."""
        return self._of_task.get(task_id)

    def failed_children(self, parent_id: str) -> FailedChildren:
        """The children of a task that gave up."""
        return self._of_parent.get(parent_id, FailedChildren())


def describe_ending(event: Event) -> dict[str, Any]:
    """A task that has ended as JSON-ready data, from its `task_finished`."""
    error = event.error
    return {
        "id": event.task_id,
        "name": event.task,
        "mode": event.mode,
        "slot": event.slot,
        "labels": dict(event.labels or {}),
        "parent_id": event.parent_id,
        "outcome": event.outcome,
        "ended_at": event.time_ns / 1e9,
        "last_error": error and {"type": error.type, "message": error.message},
    }
