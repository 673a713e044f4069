"""The recent failures, in groups of like ones."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from taskglass import Event
from taskglass_status._filter import Filter
from taskglass_status._places import own_frames, place_of

MAX_GROUPS = 50
MAX_SCOPES = 50  # Slots and sets of labels, in each group.


@dataclass(slots=True)
class _Repeats:
    first_at: float
    latest: Event
    count: int = 0

    def add(self, event: Event) -> None:
        self.latest = event
        self.count += 1


class _Group:
    """Like failures, also by their slot and labels, so that a filter counts only its own."""

    def __init__(self, number: int, key: Hashable, first: Event) -> None:
        self.key = key
        self._number = number
        self._all = _Repeats(first.time_ns / 1e9, first)
        self._scopes: dict[Hashable, _Repeats] = {}  # Latest last.

    def add(self, event: Event) -> None:
        self._all.add(event)
        if event.slot or event.labels:
            key = (event.slot, frozenset((event.labels or {}).items()))
            repeats = self._scopes.pop(key, None) or _Repeats(event.time_ns / 1e9, event)
            repeats.add(event)
            self._scopes[key] = repeats
            self.keep_scopes(MAX_SCOPES)

    def keep_scopes(self, most: int) -> None:
        while len(self._scopes) > most:
            del self._scopes[next(iter(self._scopes))]

    def describe(self, wanted: Filter) -> dict[str, Any] | None:
        """Those of its failures that match, if any do."""
        if not wanted.takes_name(self._all.latest.task):
            return None
        among = self._scopes.values() if wanted.slot or wanted.labels else [self._all]
        found = [each for each in among if wanted.takes_scope(each.latest.slot, each.latest.labels)]
        if not found:
            return None
        return {
            "id": self._number,
            "count": sum(each.count for each in found),
            "first_at": min(each.first_at for each in found),
            "place": place_of(_stack_of(found[-1].latest)),
            "event": found[-1].latest.to_dict(),
        }


class Failures:
    """The groups seen last, and the last group of each name. Its owner does the locking."""

    def __init__(self) -> None:
        self.forgotten = 0
        self._made = 0
        self._recent: dict[Hashable, _Group] = {}  # Latest last.
        self._last_of: dict[str, _Group] = {}

    def add(self, event: Event, capped_name: str) -> None:
        """Repeats share a group, so that one crash loop cannot push out every other failure."""
        error = event.error
        path = frozenset(own_frames(_stack_of(event)))
        key = (event.kind, event.task, event.limit, event.rejection, error and error.type, path)
        group = self._recent.pop(key, None) or self._last_of.get(capped_name)
        if group is None or group.key != key:
            self._made += 1
            group = _Group(self._made, key, event)
        group.add(event)
        self._recent[key] = self._last_of[capped_name] = group
        if len(self._recent) > MAX_GROUPS:
            self._recent.pop(next(iter(self._recent))).keep_scopes(1)
            self.forgotten += 1

    def matching(self, wanted: Filter, troubled: Collection[str]) -> list[dict[str, Any]]:
        """The last group of each `troubled` name, however old, and then the rest; newest first."""
        first = {self._last_of[name] for name in troubled if name in self._last_of}
        rest = [group for group in self._recent.values() if group not in first]
        return _newest_first(first, wanted) + _newest_first(rest, wanted)


def _newest_first(groups: Iterable[_Group], wanted: Filter) -> list[dict[str, Any]]:
    found = [described for group in groups if (described := group.describe(wanted))]
    return sorted(found, key=lambda described: described["event"]["seq"], reverse=True)


def _stack_of(event: Event) -> str:
    return event.stack or (event.error.traceback if event.error else "")
