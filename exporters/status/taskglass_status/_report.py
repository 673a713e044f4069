"""Builds the JSON that the page's overview and `taskglass status` show."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from taskglass import ATTEMPT_ENDINGS, LimitStats, NameStats, State
from taskglass.exporting import TROUBLES, NameActivity, trouble_of
from taskglass_status._activity import RECENT_ATTEMPTS, STEP, window_start
from taskglass_status._filter import MAX_LIMIT, Filter
from taskglass_status._selection import Selection
from taskglass_status._service import Moment, Service
from taskglass_status._tasks import row_of

_LIMIT_OPTIONS = (
    "rate",
    "per",
    "concurrent",
    "trip_after",
    "cool_off",
    "by",
    "pause_on_retry_after",
)
_TIMELINE_NAMES = 12
_SLOW_LISTED = 5


def report(service: Service, wanted: Filter) -> dict[str, Any]:
    """Everything that the overview shows. Nothing here needs the event loop."""
    return _Report(service, wanted).build()


class _Report:
    def __init__(self, service: Service, wanted: Filter) -> None:
        self._supervisor = service.supervisor
        self._activity = service.activity
        self._past = service.past
        self._moment = Moment(service)
        self._stats = self._moment.stats
        self._now = self._moment.now
        self._since = max(window_start(self._now), service.started_at)
        self._wanted = wanted._replace(own_rows=self._stats.names)
        self._totals = service.activity.totals(self._now)
        self._selection = Selection(service, self._moment, self._wanted)

    def build(self) -> dict[str, Any]:
        wanted = self._wanted
        stats = self._stats
        moment = self._moment
        heading = moment.heading()
        trouble = self._trouble()
        serious = [name for name, kind in trouble.items() if kind not in (None, "failed_lately")]
        failures, has_all_failures = self._activity.failures(wanted, serious)
        names = self._names(failures)
        names.sort(key=lambda name: (_rank(trouble[name], stats.names[name], self._of(name)), name))
        on_this_page = names[wanted.names_offset : wanted.names_offset + wanted.limit]
        tasks = self._selection.page()
        slots = self._slots()
        has_all_slots = wanted.slot is not None or stats.busy_slots <= MAX_LIMIT
        return heading | {
            "active": stats.active,
            "states": stats.states,
            "concurrency_limit": stats.concurrency_limit,
            "window": {"seconds": self._now - self._since, "step": STEP},
            "attempts": _attempts_by_result(self._totals.values()),
            "slow": [moment.describe(info) for info in moment.slow[:_SLOW_LISTED]],
            "slow_total": len(moment.slow),
            "slow_complete": moment.slow_complete,
            "names": [self._row(name, trouble[name]) for name in on_this_page],
            "names_total": len(names),
            "timeline": [self._lane(name) for name in names[:_TIMELINE_NAMES]],
            "tasks": [moment.describe(info) for info in tasks],
            "tasks_total": self._selection.total,
            "tasks_complete": self._selection.complete,
            "more_tasks": self._selection.total > wanted.tasks_offset + wanted.limit,
            "slots": slots[wanted.slots_offset : wanted.slots_offset + wanted.limit],
            "slots_total": len(slots),
            "slots_complete": has_all_slots,
            "busy_slots": stats.busy_slots,
            "limits": {name: _limit(each) for name, each in stats.limits.items()},
            "needs": _as_data(stats.needs),
            "failures": failures[: wanted.limit],
            "failures_complete": has_all_failures and len(failures) <= wanted.limit,
            "failures_forgotten": self._activity.failures_forgotten,
            "earlier": self._past.failures(wanted, [heading]),
            "queue": moment.backlog(),
            "subscribers": _as_data(stats.subscribers),
        }

    def _of(self, name: str) -> NameActivity:
        return self._totals.get(name) or NameActivity()

    def _trouble(self) -> dict[str, str | None]:
        slow = {row_of(info.name, self._stats) for info in self._moment.slow}
        return {
            name: trouble_of(each, self._of(name), slow=name in slow, now=self._now)
            for name, each in self._stats.names.items()
        }

    def _names(self, failures: list[dict[str, Any]]) -> list[str]:
        wanted = self._wanted
        seen = self._selection.rows()
        if wanted.has_scope and not (wanted.state or wanted.held_by):
            failed = (each["event"]["task"] for each in failures if "task" in each["event"])
            seen.update(row_of(name, self._stats) for name in failed)
            seen.update(filter(wanted.takes_name, self._activity.names_lately_in(wanted)))
        return [
            name
            for name in self._stats.names
            if name in seen or (wanted.takes_name(name) and not wanted.splits_names)
        ]

    def _row(self, name: str, trouble: str | None) -> dict[str, Any]:
        task = self._selection.most_urgent_of(name)
        errors = (event.error for event in reversed(self._activity.recent(name)))
        error = next(filter(None, errors), None)
        return {
            **_as_data(self._stats.names[name]),
            **self._activity.charts(name, self._now),
            "name": name,
            "trouble": trouble,
            "attempts": _attempts_by_result([self._of(name)]),
            "task": task and self._moment.describe(task),
            "last_error": error and {"type": error.type, "message": error.message},
        }

    def _lane(self, name: str) -> dict[str, Any]:
        """The name's last and running attempts: start, duration, result, task id and number."""
        wanted = self._wanted
        recent = self._activity.recent(name)
        ended = [
            (
                event.time_ns / 1e9 - (event.duration or 0),
                event.duration,
                ATTEMPT_ENDINGS[event.kind],
                event.task_id,
                event.attempt,
            )
            for event in recent
            if event.time_ns / 1e9 >= self._since
            and wanted.takes_name(event.task)
            and wanted.takes_scope(event.slot, event.labels)
        ]
        running = [
            (task.started_at, self._now - task.started_at, "running", task.id, task.attempts)
            for task in self._selection.running_of(name, RECENT_ATTEMPTS)
            if task.started_at
        ]
        full = len(recent) == RECENT_ATTEMPTS
        return {
            "name": name,
            "attempts": running + ended,
            "complete_since": recent[0].time_ns / 1e9 if full else None,
        }

    def _slots(self) -> list[dict[str, Any]]:
        """All that match, among those that have been busy longest; longest queue first."""
        wanted = self._wanted._replace(state=None, held_by=None)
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
        return [
            {"slot": slot, "owner": owner, "name": info.name, "state": info.state, "queued": queued}
            for slot, owner, queued in found
            if (info := self._supervisor.info(owner)) and wanted.matches(info)
        ]


def _rank(trouble: str | None, stats: NameStats, recent: NameActivity) -> tuple[int, float, bool]:
    """Lower for worse. Within one kind of trouble it goes by the share of attempts that failed."""
    # One is added, so that 9 of 9 is worse than 1 of 1.
    share = recent.failed / (recent.succeeded + recent.failed + 1)
    return (*TROUBLES, None).index(trouble), -share, not stats.long_lived


def _attempts_by_result(totals: Collection[NameActivity]) -> dict[str, int]:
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
