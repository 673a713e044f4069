"""Reads gauges from a supervisor's snapshots. A value that does not apply has no series."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

from taskglass import HealthStatus, Stats
from taskglass_metrics import catalog
from taskglass_metrics.catalog import Family, Labels, Merge, Series

_MERGES: dict[Merge, Callable[[float, float], float]] = {
    "sum": operator.add,
    "min": min,
    "max": max,
    "mostrecent": lambda _earlier, later: later,
}

Reading: TypeAlias = tuple[Family, Labels, float | None]


def merge_into(gauges: dict[Series, float], readings: Iterable[Reading]) -> None:
    """Merge one supervisor's values with those of the others of its name."""
    for family, labels, value in readings:
        if value is not None:
            if (series := (family, labels)) in gauges:
                value = _MERGES[family.merge](gauges[series], value)
            gauges[series] = float(value)


def of_supervisor(stats: Stats, health: HealthStatus, labels: Labels) -> Iterator[Reading]:
    """The gauges that have no task."""
    for status in HealthStatus:
        yield catalog.HEALTH, (*labels, ("status", status.value)), status is health
    yield catalog.LEADER, labels, stats.leader
    if stats.running:  # Once stopped, these would stand for ever at their last value.
        yield catalog.CONCURRENCY_LIMIT, labels, stats.concurrency_limit
        yield catalog.LOOP_LAG, labels, stats.loop_lag
        for name, queue in stats.subscribers.items():
            yield catalog.QUEUE_DEPTH, (*labels, ("subscriber", name)), queue.depth
            yield catalog.QUEUE_CAPACITY, (*labels, ("subscriber", name)), queue.capacity


def of_names(stats: Stats, task_labels: Mapping[str, Labels]) -> Iterator[Reading]:
    """The gauges of each task name."""
    for name, each in stats.names.items():
        labels = task_labels[name]
        for state, count in each.states.items():
            yield catalog.TASKS, (*labels, ("state", str(state))), count
        yield catalog.FAILING, labels, each.failing
        yield catalog.DEAD, labels, each.dead
        yield catalog.LONG_LIVED, labels, each.long_lived
        yield catalog.STREAK, labels, each.streak
        yield catalog.LAST_SUCCESS, labels, each.last_success
        yield catalog.DEADLINE, labels, each.success_deadline
        yield catalog.OLDEST_ATTEMPT, labels, each.oldest_attempt_start
        yield catalog.OLDEST_WAITING, labels, each.oldest_waiting
        yield catalog.LAST_HEARTBEAT, labels, each.last_heartbeat
