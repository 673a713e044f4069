"""The active tasks that match a filter, in the order in which a reader should meet them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from taskglass import OTHER_NAME, State, TaskHandle, TaskInfo
from taskglass_status._filter import MAX_LIMIT, MAX_OFFSET, Filter
from taskglass_status._service import Moment, Service
from taskglass_status._tasks import Groups, grouped, interleave, row_of, urgency

_MAX_HELD = MAX_OFFSET + MAX_LIMIT  # What holds a task is learned one task at a time.
_IN_ATTEMPT = (State.RUNNING, State.STOPPING)


class Selection:
    """Abandoned and slow tasks come first. Then the names take turns, the failing tasks ahead.

    Attributes:
        total: How many match.
        complete: False if more may.
    """

    def __init__(self, service: Service, moment: Moment, wanted: Filter) -> None:
        self._supervisor = service.supervisor
        self._stats = moment.stats
        self._wanted = wanted
        abandoned = service.abandoned() if moment.stats.states[State.ABANDONED] else []
        self._abandoned = {info.id: info for info in abandoned if wanted.matches(info)}
        self.total = moment.stats.active
        self.complete = True
        self._first = [*self._abandoned.values(), *filter(wanted.matches, moment.slow)]
        self._failing = service.activity.failing_tasks()
        depth = wanted.tasks_offset + wanted.limit
        if wanted.narrows:  # A filter bypasses the cache.
            handles = self._matching_handles()
            self.total = len(handles) + len(self._abandoned)
            self._groups: Groups = grouped(handles, moment.stats, max(depth, MAX_LIMIT))
        else:
            self._groups = service.index.groups(moment.stats, depth)

    def _matching_handles(self) -> list[TaskHandle[Any]]:
        wanted = self._wanted
        handles = self._supervisor.tasks(
            name=None if wanted.name == OTHER_NAME else wanted.name,
            slot=wanted.slot,
            state=State.READY if wanted.held_by and not wanted.state else wanted.state,
            labels=dict(wanted.labels),
        )
        handles = [handle for handle in handles if wanted.takes_name(handle.name)]
        if not wanted.held_by:
            return handles
        rows = {
            name
            for name, stats in self._stats.names.items()
            if any(map(wanted.takes_hold, stats.held))
        }
        handles = [handle for handle in handles if row_of(handle.name, self._stats) in rows]
        self.complete = len(handles) <= _MAX_HELD
        return [each for each in handles[:_MAX_HELD] if wanted.takes_hold(each.info().held_by)]

    def page(self) -> list[TaskInfo]:
        """Those from the filter's offset, up to its limit, most urgent first."""
        in_turns = interleave([*self._failing.values(), *self._groups.values()])
        ids = _each_once(chain((info.id for info in self._first), in_turns))
        start = self._wanted.tasks_offset
        return sorted(islice(self._matching(ids), start, start + self._wanted.limit), key=_rank)

    def rows(self) -> set[str]:
        """The rows of names that have any."""
        first = (row_of(info.name, self._stats) for info in self._first)
        return {*first, *(row for row, _ in self._groups)}

    def most_urgent_of(self, row: str) -> TaskInfo | None:
        """The task that stands for a row of names."""
        first = (info.id for info in self._first if row_of(info.name, self._stats) == row)
        ids = chain(
            first, self._failing.get(row, ()), self._ids_of(row, sorted(State, key=urgency))
        )
        return next(self._matching(ids), None)

    def running_of(self, row: str, limit: int) -> list[TaskInfo]:
        """Those of a row that are in an attempt."""
        infos = self._matching(self._ids_of(row, _IN_ATTEMPT))
        return list(islice((info for info in infos if info.started_at), limit))

    def _ids_of(self, row: str, states: Iterable[State]) -> Iterator[str]:
        return chain.from_iterable(self._groups.get((row, state), ()) for state in states)

    def _matching(self, ids: Iterable[str]) -> Iterator[TaskInfo]:
        """Those that still do."""
        for task_id in ids:
            handle = self._supervisor.get(task_id)
            info = handle.info() if handle else self._abandoned.get(task_id)
            if info and info.state is not State.FINISHED and self._wanted.matches(info):
                yield info


def _each_once(ids: Iterable[str]) -> Iterator[str]:
    seen = set()
    for task_id in ids:
        if task_id not in seen:
            seen.add(task_id)
            yield task_id


def _rank(task: TaskInfo) -> tuple[bool, int, int, str]:
    in_trouble = task.streak or task.slow or task.state in (State.ABANDONED, State.STOPPING)
    return not in_trouble, urgency(task.state), -task.streak, task.name
