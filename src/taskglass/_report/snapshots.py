"""Immutable views of engine state. Every time in them is in Unix seconds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from taskglass._declare.checks import NO_LABELS
from taskglass._declare.limits import Limit
from taskglass._report.events import ErrorInfo, Progress
from taskglass._words import HealthStatus, Mode, OutcomeKind, Rejection, State

_EMPTY: Mapping[str, Any] = NO_LABELS


class TaskInfo(NamedTuple):
    """One task, without its arguments, value or exception."""

    id: str
    name: str
    mode: Mode
    slot: str | None
    state: State
    attempts: int
    streak: int
    schedule: str | None
    added_at: float
    started_at: float | None
    """When the running attempt started."""
    next_start: float | None
    """When the next attempt is due; in the past for a task that awaits its turn."""
    progress: Progress | None
    last_error: ErrorInfo | None
    outcome: OutcomeKind | None
    rejection: Rejection | None
    labels: Mapping[str, str]
    held_by: str | None = None
    """What holds a ready task back, such as `concurrency`, `need:db` or `rate:partner`."""
    parent_id: str | None = None
    priority: float = 0.0
    needs: tuple[str, ...] = ()
    """The names of the tasks that it needs."""
    limits: tuple[str, ...] = ()
    """The names of its limits."""
    requested: str | None = None
    """`pause` or `cancel`, once asked for. During an attempt the state does not show a pause."""


class SlotInfo(NamedTuple):
    """A busy slot: the id of its owner, and the ids of the tasks behind it, in order."""

    owner: str
    queued: tuple[str, ...]


class NameStats(NamedTuple):
    """The active tasks of one name. Each time and streak is that of the worst among them."""

    long_lived: bool
    states: Mapping[State, int]
    """Tasks by state, for every state but `finished`."""
    failing: int
    """Tasks whose last attempt failed, apart from those paused or standing by."""
    streak: int
    dead: int
    """Long-lived tasks that ended by failure and were not added again."""
    last_success: float | None
    success_deadline: float | None
    oldest_attempt_start: float | None
    oldest_waiting: float | None
    last_heartbeat: float | None
    held: Mapping[str, int] = _EMPTY
    """Its ready tasks that are held back, by `TaskInfo.held_by`."""


class LimitStats(NamedTuple):
    """One `Limit`, summed over the values of its label."""

    limit: Limit
    running: int
    held: int
    open_breakers: int
    """How many of its breakers are open or probing: without `by`, 0 or 1."""
    open_since: float | None
    """When the one that has been open the longest tripped."""
    open_values: tuple[str, ...]
    """The label's values of the first 20 of those. Tasks without the label share the value ""."""


class NeedStats(NamedTuple):
    """The needed tasks of one name."""

    ready: bool
    standby: bool
    """It is a singleton, and this process does not lead, so it is not expected to be ready."""
    unready_since: float | None
    waiting: int
    """The tasks that it holds back."""
    needed_by: tuple[str, ...]
    """The names of its active dependents, the first 20."""


class SubscriberStats(NamedTuple):
    """One subscriber's queue: `offered == delivered + dropped + depth`, exactly."""

    offered: int
    delivered: int
    dropped: int
    errors: int
    depth: int
    capacity: int


class Stats(NamedTuple):
    """The whole supervisor. Its cost grows with the names, not with the tasks."""

    supervisor: str
    running: bool
    active: int
    states: Mapping[State, int]
    names: Mapping[str, NameStats]
    busy_slots: int
    concurrency_limit: int | None
    loop_lag: float
    """The longest that the event loop took to answer in the last five seconds."""
    leader: bool | None
    """Whether this process leads; `None` if the supervisor has no `leader`."""
    subscribers: Mapping[str, SubscriberStats]
    limits: Mapping[str, LimitStats] = _EMPTY
    needs: Mapping[str, NeedStats] = _EMPTY
    ready: bool = False
    """Whether it is running, and every needed task is ready."""


class Health(NamedTuple):
    """The status, and a sentence for each thing that is wrong, worst first."""

    status: HealthStatus
    reasons: tuple[str, ...]
