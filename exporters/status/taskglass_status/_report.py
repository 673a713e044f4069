"""Builds the JSON that the page's overview and `taskglass status` show."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from taskglass import ATTEMPT_ENDINGS, OTHER_NAME, LimitStats, State, TaskInfo
from taskglass_status._activity import RECENT_ATTEMPTS, STEP, Totals, window_start
from taskglass_status._describe import is_slow
from taskglass_status._filter import MAX_LIMIT, MAX_OFFSET, Filter
from taskglass_status._service import Moment, Service
from taskglass_status._tasks import interleave, urgency
from taskglass_status._trouble import SERIOUS, rank, trouble_of

_LIMIT_OPTIONS = ("rate", "per", "concurrent", "trip_after", "cool_off", "by")
_TIMELINE_NAMES = 12
_SLOW_LISTED = 5


def report(service: Service, wanted: Filter) -> dict[str, Any]:
    """Everything that the overview shows. Nothing here needs the event loop."""
    return _Report(service, wanted).build()


class _Report:
    def __init__(self, service: Service, wanted: Filter) -> None:
        self._supervisor = service.supervisor
        self._activity = service.activity
        self._moment = moment = Moment(service)
        self._stats = moment.stats
        self._now = moment.now
        self._since = max(window_start(moment.now), service.started_at)
        self._wanted = wanted._replace(own_rows=moment.stats.names)
        self._groups = service.index.groups(moment.stats)
        self._totals = service.activity.totals(moment.now)
        self._abandoned = service.abandoned() if moment.stats.states[State.ABANDONED] else []
        slow = (self._info(task_id or "") for task_id in moment.slow)
        self._slow = [info for info in slow if info and is_slow(info, moment.slow)]
        self._ids, self._first_ids = self._matching_ids()

    def build(self) -> dict[str, Any]:
        wanted = self._wanted
        stats = self._stats
        trouble = self._trouble()
        troubled = [name for name, kind in trouble.items() if kind in SERIOUS]
        failures = self._activity.failures(wanted, troubled)
        names = self._names({self._row_of(each["event"].get("task")) for each in failures})
        ranks = {
            name: rank(trouble[name], stats.names[name], self._totals_of(name)) for name in names
        }
        names.sort(key=lambda name: (ranks[name], name))
        on_this_page = names[wanted.names_offset : wanted.names_offset + wanted.limit]
        rows = [self._row(name, trouble[name]) for name in on_this_page]
        ids = islice(self._ids, wanted.tasks_offset, None)
        tasks = list(islice(self._matching(ids), wanted.limit + 1))
        shown = sorted(tasks[: wanted.limit], key=lambda t: (urgency(t.state), -t.streak, t.name))
        return self._moment.heading() | {
            "active": stats.active,
            "states": stats.states,
            "concurrency_limit": stats.concurrency_limit,
            "window": {"seconds": self._now - self._since, "step": STEP},
            "attempts": _attempts_by_result(self._totals.values()),
            "slow": [self._moment.describe(info) for info in self._slow[:_SLOW_LISTED]],
            "slow_total": len(self._slow),
            "names": rows,
            "names_total": len(names),
            "timeline": [self._lane(row["name"], tasks) for row in rows[:_TIMELINE_NAMES]],
            "tasks": [self._moment.describe(info) for info in shown],
            "more_tasks": len(tasks) > wanted.limit,
            "slots": self._slots(),
            "busy_slots": stats.busy_slots,
            "limits": {name: _limit(each) for name, each in stats.limits.items()},
            "needs": _as_data(stats.needs),
            "failures": failures[: wanted.limit],
            "failures_forgotten": self._activity.failures_forgotten,
            "subscribers": _as_data(stats.subscribers),
        }

    def _info(self, task_id: str) -> TaskInfo | None:
        handle = self._supervisor.get(task_id)
        if handle is not None:
            return handle.info()
        return next((info for info in self._abandoned if info.id == task_id), None)

    def _row_of(self, name: str | None) -> str | None:
        return name if name is None or name in self._stats.names else OTHER_NAME

    def _totals_of(self, name: str) -> Totals:
        return self._totals.get(name) or Totals()

    def _matching_ids(self) -> tuple[Iterator[str], dict[str | None, list[str]]]:
        """The ids of the tasks to list, and for each row of names a few, most urgent first."""
        wanted = self._wanted
        first = [
            (info.name, [info.id])
            for info in chain(self._abandoned, self._slow)
            if wanted.matches(info) and wanted.state in (None, info.state)
        ]
        if wanted.narrows:  # A filter bypasses the cache.
            handles = self._supervisor.tasks(
                name=None if wanted.name == OTHER_NAME else wanted.name,
                slot=wanted.slot,
                state=wanted.state,
                labels=dict(wanted.labels),
            )
            named = (handle for handle in handles if wanted.takes_name(handle.name))
            found = sorted(
                islice(named, MAX_OFFSET + MAX_LIMIT + 1), key=lambda h: urgency(h.state)
            )
            groups = [(handle.name, [handle.id]) for handle in found]
        else:
            groups = [(name, ids) for (name, _), ids in self._groups.items()]
        by_row: dict[str | None, list[str]] = {}
        for name, ids in chain(first, groups):
            by_row.setdefault(self._row_of(name), []).extend(ids)
        ahead = dict.fromkeys(ids[0] for _, ids in first)
        rest = (each for each in interleave(ids for _, ids in groups) if each not in ahead)
        return chain(ahead, rest), by_row

    def _matching(self, ids: Iterator[str]) -> Iterator[TaskInfo]:
        """Those that still do."""
        state = self._wanted.state
        return (
            info
            for info in map(self._info, ids)
            if info and info.state is not State.FINISHED and state in (None, info.state)
        )

    def _trouble(self) -> dict[str, str | None]:
        slow = {self._row_of(info.name) for info in self._slow}
        return {
            name: trouble_of(
                stats=each,
                totals=self._totals_of(name),
                recent=self._activity.recent(name),
                slow=name in slow,
                now=self._now,
            )
            for name, each in self._stats.names.items()
        }

    def _names(self, failed: set[str | None]) -> list[str]:
        wanted = self._wanted
        stats = self._stats
        if wanted.state is not None and not (wanted.slot or wanted.labels):
            return [
                n for n, s in stats.names.items() if s.states[wanted.state] and wanted.takes_name(n)
            ]
        seen = {*self._first_ids, *(() if wanted.state else failed)}
        return [
            name
            for name in stats.names
            if name in seen or (wanted.takes_name(name) and not wanted.splits_names)
        ]

    def _row(self, name: str, trouble: str | None) -> dict[str, Any]:
        task = next(self._matching(iter(self._first_ids.get(name, ()))), None)
        return {
            **_as_data(self._stats.names[name]),
            **self._activity.charts(name, self._now),
            "name": name,
            "trouble": trouble,
            "attempts": _attempts_by_result([self._totals_of(name)]),
            "task": task and self._moment.describe(task),
        }

    def _lane(self, name: str, tasks: list[TaskInfo]) -> dict[str, Any]:
        """The name's last and running attempts: start, duration, result, task id and number."""
        wanted = self._wanted
        recent = self._activity.recent(name)
        ended = [
            (
                e.time_ns / 1e9 - (e.duration or 0),
                e.duration,
                ATTEMPT_ENDINGS[e.kind],
                e.task_id,
                e.attempt,
            )
            for e in recent
            if e.time_ns / 1e9 >= self._since
            and wanted.takes_name(e.task)
            and wanted.takes_scope(e.slot, e.labels)
        ]
        running = [
            (task.started_at, self._now - task.started_at, "running", task.id, task.attempts)
            for task in tasks
            if task.started_at and self._row_of(task.name) == name
        ]
        full = len(recent) == RECENT_ATTEMPTS
        return {
            "name": name,
            "attempts": running[:RECENT_ATTEMPTS] + ended,
            "complete_since": recent[0].time_ns / 1e9 if full else None,
        }

    def _slots(self) -> list[dict[str, Any]]:
        wanted = self._wanted
        busy = self._supervisor.slots(limit=MAX_LIMIT)
        if wanted.slot is None:
            found = [(slot, each.owner, len(each.queued)) for slot, each in busy.items()]
        elif known := busy.get(wanted.slot):
            found = [(wanted.slot, known.owner, len(known.queued))]
        else:
            line = self._supervisor.tasks(slot=wanted.slot)
            owned = line and line[0].state is not State.QUEUED
            found = [(wanted.slot, line[0].id, len(line) - 1)] if owned else []
        found.sort(key=lambda each: -each[2])
        slots = (
            {"slot": slot, "owner": owner, "name": info.name, "state": info.state, "queued": queued}
            for slot, owner, queued in found
            if (info := self._supervisor.info(owner)) and wanted.matches(info)
        )
        return list(islice(slots, wanted.limit))


def _attempts_by_result(totals: Collection[Totals]) -> dict[str, int]:
    return {
        "succeeded": sum(each.succeeded for each in totals),
        "failed": sum(each.failed for each in totals),
        "canceled": sum(each.canceled for each in totals),
    }


def _limit(stats: LimitStats) -> dict[str, Any]:
    figures = stats._asdict()
    limit = figures.pop("limit")
    return figures | {option: getattr(limit, option) for option in _LIMIT_OPTIONS}


def _as_data(value: Any) -> Any:
    """A snapshot as JSON-ready data, with the names of its fields."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _as_data(each) for key, each in value.items()}
    return value
