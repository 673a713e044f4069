"""Every metric that the exporters publish, and the shapes in which its values travel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

DEFAULT_BUCKETS = (
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1.0,
    2.5,
    5.0,
    10.0,
    30.0,
    60.0,
    120.0,
    300.0,
    900.0,
    1800.0,
    3600.0,
)
"""The upper bounds of the histograms' buckets, in seconds: 1 ms to 1 h."""

Merge: TypeAlias = Literal["sum", "min", "max", "mostrecent"]
Labels: TypeAlias = tuple[tuple[str, str], ...]


class Family(NamedTuple):
    """A metric, by its Prometheus name. A counter's `name` lacks `_total`."""

    name: str
    type: Literal["counter", "gauge", "histogram"]
    help: str
    merge: Merge
    """How the values of several names, supervisors or processes become one."""

    @property
    def sample_name(self) -> str:
        """The name in a query."""
        return f"{self.name}_total" if self.type == "counter" else self.name


Series: TypeAlias = tuple[Family, Labels]


class Distribution(NamedTuple):
    """One histogram series. Each count is that of its own bucket, not a running total."""

    family: Family
    labels: Labels
    bounds: Sequence[float]
    """The last is infinity."""
    counts: Sequence[int]
    total: float
    exemplars: Mapping[int, tuple[str, str, float, int]]
    """By bucket: the trace id, span id, value and time_ns of its latest sampled attempt."""


FAMILIES: list[Family] = []


def _declare(
    kind: Literal["counter", "gauge", "histogram"], name: str, text: str, merge: Merge = "sum"
) -> Family:
    family = Family(name=f"taskglass_{name}", type=kind, help=text, merge=merge)
    FAMILIES.append(family)
    return family


FINISHED = _declare("counter", "tasks_finished", "Tasks that ended, by outcome.")
REJECTED = _declare("counter", "tasks_rejected", "Submissions that never ran, by reason.")
ATTEMPTS = _declare("counter", "attempts", "Attempts that ended, by result.")
ERRORS = _declare("counter", "errors", "Attempts that ended with an exception, by its class.")
RETRIES = _declare("counter", "retries", "Retries that were scheduled.")
RUNS_MISSED = _declare("counter", "runs_missed", "Ticks that a late schedule skipped.")
SLOW = _declare("counter", "attempts_slow", "Attempts that ran for longer than their slow_after.")
LOOP_BLOCKED = _declare(
    "counter", "loop_blocked_seconds", "Time the event loop was blocked, by the task to blame."
)
DELIVERED = _declare("counter", "subscriber_events_delivered", "Events that a subscriber got.")
DROPPED = _declare("counter", "subscriber_events_dropped", "Events that a subscriber missed.")
SUBSCRIBER_ERRORS = _declare("counter", "subscriber_errors", "Exceptions that a subscriber raised.")

DURATION = _declare("histogram", "attempt_duration_seconds", "How long attempts ran.")
WAIT = _declare("histogram", "attempt_wait_seconds", "How long attempts waited once they were due.")

TASKS = _declare("gauge", "tasks", "Active tasks, by state.")
FAILING = _declare("gauge", "tasks_failing", "Active tasks whose last attempt failed.")
HELD = _declare("gauge", "tasks_held", "Ready tasks that cannot start, by what holds them back.")
DEAD = _declare("gauge", "tasks_dead", "Long-lived tasks that ended by failure and stayed away.")
LONG_LIVED = _declare("gauge", "long_lived", "1 for a worker or schedule, 0 for a job.", "max")
STREAK = _declare("gauge", "failure_streak", "The most failures in a row of an active task.", "max")
# The latest wins: a process that has handed a singleton over still remembers an old success.
LAST_SUCCESS = _declare(
    "gauge", "last_success_timestamp_seconds", "When an attempt last succeeded.", "max"
)
DEADLINE = _declare(
    "gauge", "success_deadline_timestamp_seconds", "When a schedule counts as overdue.", "min"
)
OLDEST_ATTEMPT = _declare(
    "gauge",
    "oldest_attempt_start_timestamp_seconds",
    "When the oldest running attempt started. Not for workers.",
    "min",
)
OLDEST_WAITING = _declare(
    "gauge", "oldest_waiting_timestamp_seconds", "When the longest-waiting task was due.", "min"
)
LAST_HEARTBEAT = _declare(
    "gauge", "last_heartbeat_timestamp_seconds", "The last beat of the quietest attempt.", "min"
)
UNREADY = _declare("gauge", "needs_unready", "Supervisors in which this needed task is not ready.")
UNREADY_SINCE = _declare(
    "gauge", "need_unready_since_timestamp_seconds", "Since when a needed task is not ready.", "min"
)
LIMITS_PAUSED = _declare(
    "gauge", "limits_paused", "A limit's values that a retry_after has paused."
)
BREAKERS_OPEN = _declare("gauge", "breakers_open", "A limit's breakers that are open or probing.")
OPEN_SINCE = _declare(
    "gauge", "breaker_open_since_timestamp_seconds", "When the oldest open breaker tripped.", "min"
)
# The earliest wins: a server that replaces its workers one by one has not restarted.
STARTED = _declare("gauge", "start_timestamp_seconds", "When the supervisor started.", "min")
COUNTING_SINCE = _declare(
    "gauge", "counting_since_timestamp_seconds", "When the counters began at zero.", "min"
)
CONCURRENCY_LIMIT = _declare("gauge", "concurrency_limit", "The supervisor's max_concurrent.")
LOOP_LAG = _declare(
    "gauge", "loop_lag_seconds", "The event loop's slowest answer in the last 5 seconds.", "max"
)
HEALTH = _declare("gauge", "health", "Supervisors in this status.")
LEADER = _declare("gauge", "leader", "Supervisors that hold the leader lock.")
QUEUE_DEPTH = _declare("gauge", "subscriber_queue_depth", "Events that wait for a subscriber.")
QUEUE_CAPACITY = _declare("gauge", "subscriber_queue_capacity", "The most events that can wait.")

QUEUE_REACHABLE = _declare("gauge", "queue_reachable", "1 if the queue's database answers.", "min")
# Every process reports the whole service's figures, and one that is frozen has old ones.
QUEUE_COUNTED = _declare(
    "gauge", "queue_counted_timestamp_seconds", "When the stored jobs were counted.", "mostrecent"
)
STORED_JOBS = _declare("gauge", "stored_jobs", "The service's stored jobs, by state.", "mostrecent")
STORED_WAIT = _declare(
    "gauge", "stored_longest_wait_seconds", "How long the oldest due job has waited.", "mostrecent"
)
STORED_CONSUMERS = _declare(
    "gauge", "stored_consumers", "Live processes that run stored jobs of this name.", "mostrecent"
)
