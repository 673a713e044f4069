"""Picks the tasks worth showing out of any number."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, TypeAlias

from taskglass import OTHER_NAME, State, Stats, Supervisor, TaskHandle
from taskglass_status._filter import MAX_LIMIT

Groups: TypeAlias = dict[tuple[str, State], list[str]]

_BY_URGENCY = (
    "abandoned",
    "stopping",
    "backoff",
    "running",
    "ready",
    "queued",
    "paused",
    "scheduled",
    "standby",
    "finished",
)
_URGENCY = {state: place for place, state in enumerate(_BY_URGENCY)}
_ALWAYS_FRESH = 2_000  # A pass over this many tasks takes about a millisecond.
_CACHE_FACTOR = 30  # The result of a longer pass is kept this many times as long as it took.


class TaskIndex:
    """The oldest tasks of each name and state, cached because finding them visits every task."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._lock = threading.Lock()
        self._ids: Groups = {}  # A handle would keep its result alive.
        self._expires_at = 0.0

    def groups(self, stats: Stats, depth: int) -> Groups:
        """At least `depth` ids of each name and state. With many tasks it may be seconds old."""
        if depth > MAX_LIMIT:  # Few readers page that far.
            return grouped(self._supervisor.tasks(), stats, depth)
        with self._lock:
            if stats.active <= _ALWAYS_FRESH or time.monotonic() >= self._expires_at:
                began = time.thread_time()
                self._ids = grouped(self._supervisor.tasks(), stats, MAX_LIMIT)
                took = time.thread_time() - began if stats.active > _ALWAYS_FRESH else 0
                self._expires_at = time.monotonic() + took * _CACHE_FACTOR
            return self._ids


def grouped(handles: Iterable[TaskHandle[Any]], stats: Stats, depth: int) -> Groups:
    """The first `depth` ids for each row of names and each state, most urgent state first."""
    groups: defaultdict[tuple[str, State], list[str]] = defaultdict(list)
    for handle in handles:
        ids = groups[row_of(handle.name, stats), handle.state]
        if len(ids) < depth:
            ids.append(handle.id)
    return {key: groups[key] for key in sorted(groups, key=lambda key: urgency(key[1]))}


def row_of(name: str, stats: Stats) -> str:
    """The name under which its figures are kept."""
    return name if name in stats.names else OTHER_NAME


def urgency(state: State) -> int:
    """Lower for the states that an engineer should see first."""
    return _URGENCY[state]


def interleave(groups: Iterable[list[str]]) -> Iterator[str]:
    """The first of each group, then the second of each, so that a flood hides no other name."""
    left = list(groups)
    for position in count():
        left = [ids for ids in left if position < len(ids)]
        if not left:
            return
        yield from (ids[position] for ids in left)
