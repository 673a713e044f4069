"""Picks the tasks worth showing out of any number."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from taskglass import State, Stats, Supervisor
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

    def groups(self, stats: Stats) -> Groups:
        """Task ids by name and state. With many tasks it may be seconds old."""
        with self._lock:
            if stats.active <= _ALWAYS_FRESH or time.monotonic() >= self._expires_at:
                began = time.thread_time()
                self._ids = self._scan(stats)
                took = time.thread_time() - began if stats.active > _ALWAYS_FRESH else 0
                self._expires_at = time.monotonic() + took * _CACHE_FACTOR
            return self._ids

    def _scan(self, stats: Stats) -> Groups:
        groups: defaultdict[tuple[str, State], list[str]] = defaultdict(list)
        most_groups = len(stats.names) * len(State) + MAX_LIMIT
        for handle in self._supervisor.tasks():
            key = (handle.name, handle.state)
            if key not in groups and len(groups) >= most_groups:
                continue
            if len(groups[key]) < MAX_LIMIT:
                groups[key].append(handle.id)
        return {key: groups[key] for key in sorted(groups, key=lambda key: urgency(key[1]))}


def urgency(state: State) -> int:
    """Lower for the states that an engineer should see first."""
    return _URGENCY[state]


def interleave(groups: Iterable[list[str]]) -> Iterable[str]:
    """The first of each group, then the second of each, so that a flood hides no other name."""
    left = list(groups)
    for position in range(MAX_LIMIT):
        left = [ids for ids in left if position < len(ids)]
        yield from (ids[position] for ids in left)
