"""What a reader asks for, read from a request's query."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import NamedTuple

from taskglass import OTHER_NAME, ConfigError, State, TaskInfo

MAX_LIMIT = 1_000
MAX_OFFSET = 10_000
DEFAULT_LIMIT = 100


class Filter(NamedTuple):
    """What a reader wants to see. `limit` bounds each list."""

    name: str | None = None
    search: str = ""
    slot: str | None = None
    state: State | None = None
    labels: frozenset[tuple[str, str]] = frozenset()
    held_by: str | None = None
    """As in `TaskInfo`, but `limit:NAME` stands for that limit's rate and breaker too."""
    limit: int = DEFAULT_LIMIT
    names_offset: int = 0
    tasks_offset: int = 0
    slots_offset: int = 0
    own_rows: Container[str] = ()
    """The names that have figures of their own. `OTHER_NAME` stands for all the rest."""

    @property
    def narrows(self) -> bool:
        """Whether it leaves out any task."""
        return bool(self.name or self.search or self.splits_names)

    @property
    def splits_names(self) -> bool:
        """Whether it may keep some of a name's tasks and not others."""
        return bool(self.has_scope or self.state or self.held_by)

    @property
    def has_scope(self) -> bool:
        """Whether it asks for a slot or labels, which a task keeps to its end."""
        return bool(self.slot or self.labels)

    def takes_name(self, name: str | None) -> bool:
        """Whether it has the exact name, and holds the searched text in any case."""
        if name is None:
            return not (self.name or self.search)
        others = self.name == OTHER_NAME and name not in self.own_rows
        return (others or self.name in (None, name)) and self.search in name.casefold()

    def takes_scope(self, slot: str | None, labels: Mapping[str, str] | None) -> bool:
        """Whether it has the slot and the labels."""
        return self.slot in (None, slot) and self.labels.issubset((labels or {}).items())

    def takes_hold(self, held_by: str | None) -> bool:
        """Whether it is what should hold a task."""
        kind, _, name = (held_by or "").partition(":")
        of_a_limit = kind in ("rate", "breaker", "pause") and self.held_by == f"limit:{name}"
        return of_a_limit or self.held_by in (None, held_by)

    def matches(self, task: TaskInfo) -> bool:
        """Whether the task has all that is asked for."""
        return (
            self.takes_name(task.name)
            and self.takes_scope(task.slot, task.labels)
            and self.state in (None, task.state)
            and self.takes_hold(task.held_by)
        )


def read_filter(query: Mapping[str, str]) -> Filter:
    """Raises `ConfigError` for a value that cannot be meant."""
    state = query.get("state")
    active = [each.value for each in State if each is not State.FINISHED]
    if state is not None and state not in active:
        raise ConfigError(f"state must be one of {', '.join(active)}.")
    return Filter(
        name=query.get("name"),
        search=query.get("search", "").strip().casefold(),
        slot=query.get("slot"),
        state=State(state) if state else None,
        labels=frozenset(read_labels(query).items()),
        held_by=query.get("held_by"),
        limit=read_limit(query),
        names_offset=read_offset(query, "names_offset"),
        tasks_offset=read_offset(query, "tasks_offset"),
        slots_offset=read_offset(query, "slots_offset"),
    )


def read_labels(query: Mapping[str, str]) -> dict[str, str]:
    """Those that are given as `label.KEY=VALUE`."""
    return {
        key.removeprefix("label."): value
        for key, value in query.items()
        if key.startswith("label.") and value.strip()
    }


def read_offset(query: Mapping[str, str], key: str = "offset") -> int:
    """How many rows of a list to pass over."""
    return _whole(query, key, 0, range(MAX_OFFSET + 1))


def read_limit(query: Mapping[str, str]) -> int:
    """The most rows in a list."""
    return _whole(query, "limit", DEFAULT_LIMIT, range(1, MAX_LIMIT + 1))


def _whole(query: Mapping[str, str], key: str, default: int, allowed: range) -> int:
    text = query.get(key, str(default))
    if not (text.isdecimal() and len(text) < 10 and int(text) in allowed):
        raise ConfigError(f"{key} must be a whole number from {allowed[0]} to {allowed[-1]}.")
    return int(text)
