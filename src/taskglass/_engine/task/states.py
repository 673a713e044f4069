"""The states of a task, the legal changes between them, and how many tasks are in each."""

from typing import Final, Literal, TypeAlias

# The values of `State`, and "new" before admission. That enum is public, so it is never compiled.
StateName: TypeAlias = Literal[
    "new",
    "queued",
    "scheduled",
    "backoff",
    "ready",
    "paused",
    "standby",
    "running",
    "stopping",
    "abandoned",
    "finished",
]

# In these a task awaits its next attempt, with no slot or abandoned code in its way.
PLANNED: Final[set[StateName]] = {"scheduled", "backoff", "ready", "paused", "standby"}
TRANSITIONS: Final[dict[StateName, set[StateName]]] = {
    "new": {"queued", "scheduled", "ready", "standby", "finished"},
    "queued": {"scheduled", "ready", "paused", "standby", "finished"},
    "scheduled": {"ready", "paused", "standby", "finished"},
    "backoff": {"ready", "paused", "standby", "finished"},
    "ready": {"running", "scheduled", "paused", "standby", "finished"},
    "paused": {"scheduled", "backoff", "ready", "standby", "finished"},
    "standby": {"scheduled", "backoff", "ready", "paused", "finished"},
    "running": {"stopping", *PLANNED, "finished"},
    "stopping": {"abandoned", *PLANNED, "finished"},
    "abandoned": {*PLANNED, "finished"},
    "finished": set(),
}


class StateCount:
    """The tasks of one name in one state. If their age matters, `listed` has them, oldest first."""

    def __init__(self, state: StateName, listed: dict[object, None] | None) -> None:
        self.state = state
        self.listed = listed
        self.count = 0
        self.successors: dict[StateName, StateCount] = {}


def state_counts(
    waiting: dict[object, None], started: dict[object, None] | None
) -> dict[StateName, StateCount]:
    """A count for each state, linked to the states that may follow it."""
    lists = dict.fromkeys(("running", "stopping", "abandoned"), started)
    lists["queued"] = lists["ready"] = waiting
    counts = {state: StateCount(state, lists.get(state)) for state in TRANSITIONS}
    for state, count in counts.items():
        count.successors = {each: counts[each] for each in TRANSITIONS[state]}
    return counts
