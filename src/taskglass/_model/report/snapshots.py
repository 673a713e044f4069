"""Immutable views of engine state. Every time in them is in Unix seconds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from taskglass._model.declare.checks import NO_LABELS
from taskglass._model.declare.limits import Limit
from taskglass._model.report.events import ErrorInfo, Progress
from taskglass._model.report.stored import QueueStats
from taskglass._model.words import HealthStatus, Mode, OutcomeKind, Rejection, State

_EMPTY: Mapping[str, Any] = NO_LABELS


class TaskInfo(NamedTuple):
    """One task, without its arguments, value or exception.

    Attributes:
        id: An opaque string, unique across processes.
        name: The name of its spec.
        mode: The constructor of its spec.
        slot: The slot that it was submitted to.
        state: What it is doing now.
        attempts: How many attempts have begun.
        streak: Its failures in a row.
        schedule: Its interval or cron expression, as text.
        added_at: When it was added. Like the other times, in Unix seconds.
        started_at: When the running attempt started.
        next_start: When the next attempt is due; in the past for a task that awaits its turn.
        progress: What it last reported.
        last_error: Its latest failure.
        outcome: How it ended, once it has.
        rejection: Why it never ran, if it was rejected.
        labels: Its labels.
        held_by: What holds a ready task back, such as `concurrency`, `need:db` or `rate:partner`.
        held_until: When that pause ends, that rate next allows a start, or that open breaker a
            probe. Another task may be the one to get it.
        slow: Whether the running attempt has been reported slow.
        parent_id: The id of the task whose `children()` block added it.
        priority: Its head start, in seconds.
        needs: The names of the tasks that it needs.
        limits: The names of its limits.
        requested: `pause` or `cancel`, once asked for. During an attempt the state does not show a
            pause.
        singleton: Whether it runs only in the leader.
    """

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
    next_start: float | None
    progress: Progress | None
    last_error: ErrorInfo | None
    outcome: OutcomeKind | None
    rejection: Rejection | None
    labels: Mapping[str, str]
    held_by: str | None = None
    parent_id: str | None = None
    priority: float = 0.0
    needs: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    requested: str | None = None
    singleton: bool = False
    held_until: float | None = None
    slow: bool = False


class SlotInfo(NamedTuple):
    """A busy slot.

    Attributes:
        owner: The id of the task that owns it.
        queued: The ids of the tasks behind it, in order.
    """

    owner: str
    queued: tuple[str, ...]


class NameStats(NamedTuple):
    """The active tasks of one name. Each time and streak is that of the worst among them.

    Attributes:
        long_lived: Whether they are workers or schedules.
        states: Tasks by state, for every state but `finished`.
        failing: Tasks whose last attempt failed, apart from those paused or standing by.
        streak: The most failures in a row.
        dead: Long-lived tasks that ended by failure and were not added again.
        last_success: For jobs, the latest. For long-lived tasks, that of the one that has gone
            longest without. Like the other times, in Unix seconds.
        success_deadline: When a schedule counts as overdue.
        oldest_attempt_start: When the oldest running attempt began. Not for workers.
        oldest_waiting: When the task that has waited longest became due, or was queued.
        last_heartbeat: The oldest among the running attempts that send heartbeats or must.
        held: Its ready tasks that are held back, by `TaskInfo.held_by`.
    """

    long_lived: bool
    states: Mapping[State, int]
    failing: int
    streak: int
    dead: int
    last_success: float | None
    success_deadline: float | None
    oldest_attempt_start: float | None
    oldest_waiting: float | None
    last_heartbeat: float | None
    held: Mapping[str, int] = _EMPTY


class LimitStats(NamedTuple):
    """One `Limit`, summed over the values of its label.

    Attributes:
        limit: Its settings.
        running: The attempts that run under it.
        held: The tasks that it holds back.
        open_breakers: How many of its breakers are open or probing: without `by`, 0 or 1.
        open_since: When the one that has been open the longest tripped, in Unix seconds.
        open_values: The label's values of the first 20 of those. Tasks without the label share the
            value "".
        paused: How many of its values a `retry_after` has paused.
        paused_until: When the last of those pauses ends, in Unix seconds.
    """

    limit: Limit
    running: int
    held: int
    open_breakers: int
    open_since: float | None
    open_values: tuple[str, ...]
    paused: int = 0
    paused_until: float | None = None


class NeedStats(NamedTuple):
    """The needed tasks of one name.

    Attributes:
        ready: Whether they are ready.
        standby: It is a singleton, and this process does not lead, so it is not expected to be
            ready.
        unready_since: Since when it has not been ready, in Unix seconds.
        waiting: The tasks that it holds back.
        needed_by: The names of its active dependents, the first 20.
    """

    ready: bool
    standby: bool
    unready_since: float | None
    waiting: int
    needed_by: tuple[str, ...]


class SubscriberStats(NamedTuple):
    """One subscriber's queue: `offered == delivered + dropped + depth`, exactly.

    Attributes:
        offered: The events of the kinds that it wants.
        delivered: Those that it was handed, even if it raised.
        dropped: Those that it lost.
        errors: How often it raised.
        depth: The events that wait for it.
        capacity: The most that can wait.
    """

    offered: int
    delivered: int
    dropped: int
    errors: int
    depth: int
    capacity: int


class Stats(NamedTuple):
    """The whole supervisor. Its cost grows with the names, not with the tasks.

    Attributes:
        supervisor: Its name.
        running: Whether it is running.
        active: How many tasks it holds.
        states: Those tasks by state.
        names: The figures of each name. Past a cap, names are added up under `OTHER_NAME`.
        busy_slots: The slots that have an owner.
        concurrency_limit: Its `max_concurrent`.
        loop_lag: The longest that the event loop took to answer in the last five seconds.
        leader: Whether this process leads; `None` if the supervisor has no `leader`.
        subscribers: The queue of each subscriber, by name.
        limits: The use of each `Limit`, by name.
        needs: The readiness of each needed task, by name.
        ready: Whether it is running, and every needed task is ready.
        queue: The stored jobs of its `JobQueue`, if it has one.
    """

    supervisor: str
    running: bool
    active: int
    states: Mapping[State, int]
    names: Mapping[str, NameStats]
    busy_slots: int
    concurrency_limit: int | None
    loop_lag: float
    leader: bool | None
    subscribers: Mapping[str, SubscriberStats]
    limits: Mapping[str, LimitStats] = _EMPTY
    needs: Mapping[str, NeedStats] = _EMPTY
    ready: bool = False
    queue: QueueStats | None = None


class Health(NamedTuple):
    """How a supervisor is doing.

    Attributes:
        status: `ok`, `degraded` or `down`.
        reasons: A sentence for each thing that is wrong, worst first, up to 50.
    """

    status: HealthStatus
    reasons: tuple[str, ...]
