"""Taskglass supervises a service's background work and shows what that work is doing."""

from taskglass import _lock
from taskglass._children import Children
from taskglass._context import TaskContext, current
from taskglass._declare.backoff import Backoff
from taskglass._declare.limits import Limit
from taskglass._declare.options import TaskDefaults
from taskglass._declare.specs import TaskSpec
from taskglass._delivery.streams import EventStream
from taskglass._delivery.subscriber import AttemptScope, DropKey, Subscriber, Trace
from taskglass._errors import (
    AttemptTimeout,
    CapacityError,
    ConfigError,
    DeadlockError,
    DependencyError,
    DuplicateTaskError,
    FatalError,
    NotRunningError,
    ProcessDied,
    TaskError,
    TaskglassError,
)
from taskglass._handle import TaskHandle
from taskglass._leaders.base import Leader
from taskglass._leaders.file import FileLeader
from taskglass._leaders.postgres import PostgresLeader
from taskglass._log_fields import LogFields
from taskglass._report.events import ErrorInfo, Event, Progress, event_schema
from taskglass._report.outcomes import (
    AbortedTask,
    CriticalTaskError,
    Outcome,
    OutcomeError,
    ShutdownReport,
    UndoneJob,
)
from taskglass._report.snapshots import (
    Health,
    LimitStats,
    NameStats,
    NeedStats,
    SlotInfo,
    Stats,
    SubscriberStats,
    TaskInfo,
)
from taskglass._supervisor import Supervisor
from taskglass._words import (
    ATTEMPT_ENDINGS,
    OTHER_NAME,
    AttemptResult,
    EventKind,
    HealthStatus,
    Jitter,
    Mode,
    OnShutdown,
    OutcomeKind,
    Rejection,
    SlotPolicy,
    State,
)

COMPILED = not _lock.__file__.endswith((".py", ".pyc"))
"""True if the engine was compiled when it was installed. It behaves the same either way."""

__all__ = [
    "ATTEMPT_ENDINGS",
    "COMPILED",
    "OTHER_NAME",
    "AbortedTask",
    "AttemptResult",
    "AttemptScope",
    "AttemptTimeout",
    "Backoff",
    "CapacityError",
    "Children",
    "ConfigError",
    "CriticalTaskError",
    "DeadlockError",
    "DependencyError",
    "DropKey",
    "DuplicateTaskError",
    "ErrorInfo",
    "Event",
    "EventKind",
    "EventStream",
    "FatalError",
    "FileLeader",
    "Health",
    "HealthStatus",
    "Jitter",
    "Leader",
    "Limit",
    "LimitStats",
    "LogFields",
    "Mode",
    "NameStats",
    "NeedStats",
    "NotRunningError",
    "OnShutdown",
    "Outcome",
    "OutcomeError",
    "OutcomeKind",
    "PostgresLeader",
    "ProcessDied",
    "Progress",
    "Rejection",
    "ShutdownReport",
    "SlotInfo",
    "SlotPolicy",
    "State",
    "Stats",
    "Subscriber",
    "SubscriberStats",
    "Supervisor",
    "TaskContext",
    "TaskDefaults",
    "TaskError",
    "TaskHandle",
    "TaskInfo",
    "TaskSpec",
    "TaskglassError",
    "Trace",
    "UndoneJob",
    "current",
    "event_schema",
]
