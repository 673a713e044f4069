"""The recent failures, in groups of like ones."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from taskglass import OTHER_NAME, Event
from taskglass_status._attempts import shortened
from taskglass_status._filter import Filter
from taskglass_status._places import own_frames, place_of, stack_in

MAX_GROUPS = 50
MAX_SCOPES = 500  # Slots and sets of labels, in each group.
MAX_WHOLE_SCOPES = 50  # Of those, the last ones keep their traceback.
MAX_GAVE_UP = 10  # The tasks that a group names.


class FoundFailures(NamedTuple):
    """The groups that match a filter."""

    groups: list[dict[str, Any]]
    complete: bool
    """False if a failure that would match may have been forgotten."""


@dataclass(slots=True)
class _Repeats:
    first_at: float
    latest: Event
    count: int = 0
    gave_up: int = 0
    last_to_give_up: tuple[Event, ...] = ()

    def add(self, event: Event) -> None:
        self.latest = event
        self.count += 1

    def add_gave_up(self, ending: Event) -> None:
        self.gave_up += 1
        self.last_to_give_up = (*self.last_to_give_up, ending)[-MAX_GAVE_UP:]


class _Group:
    """Like failures, also by their slot and labels, so that a filter counts only its own."""

    def __init__(self, number: int, key: Hashable, first: Event, capped_name: str) -> None:
        self.key = key
        self.capped_name = capped_name
        self._number = number
        self._all = _Repeats(first.time_ns / 1e9, first)
        self._scopes: dict[Hashable, _Repeats] = {}  # Latest last.
        self._older_scopes: dict[Hashable, _Repeats] = {}
        self._forgot_scopes = False

    def add(self, event: Event) -> None:
        self._all.add(event)
        if event.slot or event.labels:
            key = _scope_of(event)
            known = self._scopes.pop(key, None) or self._older_scopes.pop(key, None)
            self._scopes[key] = known or _Repeats(event.time_ns / 1e9, event)
            self._scopes[key].add(event)
            self.keep_scopes(whole=MAX_WHOLE_SCOPES, most=MAX_SCOPES)

    def add_gave_up(self, ending: Event) -> None:
        ending = ending._replace(error=None, stack=None)
        self._all.add_gave_up(ending)
        if scope := self._scopes.get(_scope_of(ending)):
            scope.add_gave_up(ending)

    def keep_scopes(self, *, whole: int, most: int) -> None:
        while len(self._scopes) > whole:
            key = next(iter(self._scopes))
            repeats = self._scopes.pop(key)
            repeats.latest = shortened(repeats.latest)
            self._older_scopes[key] = repeats
        while len(self._older_scopes) > most - whole:
            del self._older_scopes[next(iter(self._older_scopes))]
            self._forgot_scopes = True

    def is_of(self, wanted: Filter) -> bool:
        return wanted.takes_name(self._all.latest.task)

    def is_complete_for(self, wanted: Filter) -> bool:
        return not (self._forgot_scopes and wanted.has_scope)

    def describe(self, wanted: Filter, *, complete: bool) -> dict[str, Any] | None:
        """Those of its failures that match, if any do."""
        scopes = [*self._older_scopes.values(), *self._scopes.values()]
        among = scopes if wanted.has_scope else [self._all]
        found = [each for each in among if wanted.takes_scope(each.latest.slot, each.latest.labels)]
        if not found:
            return None
        latest = found[-1].latest.to_dict()
        endings = [ending for each in found for ending in each.last_to_give_up][-MAX_GAVE_UP:]
        return {
            "id": self._number,
            "count": sum(each.count for each in found),
            "complete": complete and self.is_complete_for(wanted),
            "first_at": min(each.first_at for each in found),
            "place": place_of(stack_in(latest)),
            "event": latest,
            "gave_up": sum(each.gave_up for each in found),
            "last_to_give_up": [
                {"id": ending.task_id, "labels": dict(ending.labels or {})}
                for ending in reversed(endings)
            ],
        }


class Failures:
    """The groups seen last, and the last group of each name. Its owner does the locking."""

    def __init__(self) -> None:
        self.forgotten = 0
        self._made = 0
        self._recent: dict[Hashable, _Group] = {}  # Latest last.
        self._last_of: dict[str, _Group] = {}
        self._with_gaps: set[str] = set()  # The capped names of which some failure is in no group.

    def add(self, event: Event, capped_name: str) -> None:
        """Repeats share a group, so that one crash loop cannot push out every other failure."""
        key = _key_of(event)
        last = self._last_of.get(capped_name)
        group = self._recent.pop(key, None)
        if last is not None and last.key == key:
            group = last
        elif last is not None and last.key not in self._recent:
            self.note_gap(capped_name)
        if group is None:
            self._made += 1
            group = _Group(self._made, key, event, capped_name)
        group.add(event)
        self._recent[key] = group
        self._last_of[capped_name] = group
        if len(self._recent) > MAX_GROUPS:
            self._make_room()

    def _make_room(self) -> None:
        oldest = self._recent.pop(next(iter(self._recent)))
        oldest.keep_scopes(whole=1, most=1)
        self.forgotten += 1
        if self._last_of[oldest.capped_name] is not oldest:
            self.note_gap(oldest.capped_name)

    def add_gave_up(self, last_failure: Event, ending: Event) -> None:
        """A task has ended by this failure, which was added just before."""
        if group := self._recent.get(_key_of(last_failure)):
            group.add_gave_up(ending)

    def note_gap(self, capped_name: str) -> None:
        """A failure of this name is in no group, so its counts are lower bounds from now on."""
        self._with_gaps.add(capped_name)

    def matching(self, wanted: Filter, troubled: Collection[str]) -> FoundFailures:
        """The last group of each `troubled` name, however old, and then the rest; newest first.

        With no filter, the rest are only the recent groups.
        """
        known = {*self._recent.values(), *self._last_of.values()}
        of_the_names = {group for group in known if group.is_of(wanted)}
        first = of_the_names.intersection(self._last_of.get(name) for name in troubled)
        rest = of_the_names - first
        if not wanted.narrows:
            rest.intersection_update(self._recent.values())
        complete = (
            len(first) + len(rest) == len(of_the_names)
            and all(group.is_complete_for(wanted) for group in of_the_names)
            and not any(name == OTHER_NAME or wanted.takes_name(name) for name in self._with_gaps)
        )
        groups = self._newest_first(first, wanted) + self._newest_first(rest, wanted)
        return FoundFailures(groups, complete)

    def _newest_first(self, groups: Iterable[_Group], wanted: Filter) -> list[dict[str, Any]]:
        described = (
            group.describe(wanted, complete=group.capped_name not in self._with_gaps)
            for group in groups
        )
        return sorted(filter(None, described), key=lambda each: each["event"]["seq"], reverse=True)


def _key_of(event: Event) -> Hashable:
    error = event.error
    path = frozenset(own_frames(event.stack or (error.traceback if error else "")))
    return event.kind, event.task, event.limit, event.rejection, error and error.type, path


def _scope_of(event: Event) -> Hashable:
    return event.slot, frozenset((event.labels or {}).items())
