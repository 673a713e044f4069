"""Builds the events, and the task ids in them."""

import os
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, Final

from taskglass._delivery.bus import Bus
from taskglass._delivery.queue import EventQueue
from taskglass._delivery.subscriber import Trace
from taskglass._delivery.subscription import ROUTINE_FINISH
from taskglass._engine.base import Clock
from taskglass._engine.task.ending import Ending
from taskglass._engine.task.task import Task
from taskglass._model.report.events import ErrorInfo, Event, Progress
from taskglass._model.words import EventKind

_NO_TRACE: Final = (None, None, None)


class TaskIds:
    """A random prefix and a number. Later runs go on with it, since a slot may outlive a run."""

    def __init__(self) -> None:
        self._prefix = os.urandom(8).hex() + "-"
        self._numbers: Iterator[int] = count(1)

    def next_number(self) -> int:
        return next(self._numbers)

    def of(self, task: Task) -> str:
        stored = task.stored
        return self._text(task.number) if stored is None else stored.id

    def _text(self, number: int) -> str:
        return self._prefix + str(number)

    def number(self, text: object) -> int | None:
        """The number in an id, if it is one of ours."""
        digits = text.removeprefix(self._prefix) if isinstance(text, str) else ""
        valid = digits.isascii() and digits.isdigit() and len(digits) < 20
        return int(digits) if valid and self._text(int(digits)) == text else None


class Events:
    """The one source of a run's events."""

    def __init__(self, supervisor: str, bus: Bus, clock: Clock, ids: TaskIds) -> None:
        self.supervisor = supervisor
        self.bus = bus
        self.ids = ids
        self._clock = clock

    def emit(
        self,
        kind: EventKind,
        task: Task | None = None,
        *,
        attempt: int | None = None,
        trace: Trace | None = None,
        duration: float | None = None,
        waited: float | None = None,
        delay: float | None = None,
        timeout: float | None = None,
        streak: int | None = None,
        exit_code: int | None = None,
        error: ErrorInfo | None = None,
        stack: str | None = None,
        count: int | None = None,
        detail: str | None = None,
        progress: Progress | None = None,
        attachments: dict[EventQueue, Any] | None = None,
        route: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: str | None = None,
        requested_by: str | None = None,
    ) -> Event:
        """Number an event and publish it. For a frequent kind, check `bus.wanted` first."""
        task_id = name = mode = slot = parent_id = queue = None
        if task is not None:
            name = task.policy.name
            mode = task.policy.mode
            slot = task.slot
            labels = task.labels
            parent_id = task.parent_id
            queue = _queue_of(task)
            if task.outcome is None:  # A task that has finished has had its last event.
                task_id = self.ids.of(task)
        trace_id, span_id, sampled = trace or _NO_TRACE
        # In the order of the fields. Event is not compiled, and keywords would cost a microsecond.
        event = Event(
            self.bus.next_seq(),
            self._clock.wall_ns(),
            kind,
            self.supervisor,
            task_id,
            name,
            mode,
            slot,
            attempt,
            duration,
            waited,
            delay,
            timeout,
            streak,
            None,
            None,
            exit_code,
            error,
            stack,
            trace_id,
            span_id,
            sampled,
            count,
            detail,
            progress,
            labels,
            parent_id,
            limit,
            requested_by,
            queue,
        )
        self.bus.publish(event, route or kind, attachments)
        return event

    def task_finished(self, task: Task, ending: Ending, now: float) -> None:
        """Number and date a task's last event, and publish it if anybody wants it."""
        ending.note_last_event(self.bus.next_seq(), now)
        routine = task.attempts == 1 and ending.completed and task.stored is None
        route = ROUTINE_FINISH if routine else _last_kind(ending)
        if route in self.bus.wanted:
            ending.note_wall_time(self._clock.wall_ns())
            self.bus.publish(self.last_event(task, ending), route, None)

    def last_event(self, task: Task, ending: Ending) -> Event:
        """The `task_finished` of a task: the same, whenever it is built."""
        policy = task.policy
        failure = ending.failure
        trace_id, span_id, sampled = (task.details and task.details.last_trace) or _NO_TRACE
        # The leading fields go by position, for the reason given in `emit`.
        return Event(
            ending.seq,
            ending.wall_time_ns(self._clock),
            _last_kind(ending),
            self.supervisor,
            self.ids.of(task),
            policy.name,
            policy.mode,
            task.slot,
            task.attempts,
            ending.at - task.added,
            streak=task.streak,
            outcome=None if ending.released else ending.kind,
            rejection=None if ending.released else ending.rejection,
            exit_code=failure.exit_code if failure else None,
            stack=ending.stack,
            error=failure.info if failure and not ending.released else None,
            delay=ending.retry_in,
            queue=_queue_of(task),
            trace_id=trace_id,
            span_id=span_id,
            sampled=sampled,
            labels=task.labels,
            parent_id=task.parent_id,
            detail="undone" if ending.undone else None,
        )


def _last_kind(ending: Ending) -> EventKind:
    return EventKind.TASK_RELEASED if ending.released else EventKind.TASK_FINISHED


def _queue_of(task: Task) -> str | None:
    return None if task.stored is None else task.stored.queue
