"""Taskglass supervises a service's background work and shows what that work is doing."""

from taskglass._api.children import Children
from taskglass._api.context import TaskContext, current
from taskglass._api.handle import TaskHandle
from taskglass._api.job_queue import JobQueue
from taskglass._api.log_fields import LogFields
from taskglass._api.subscriber import Subscriber
from taskglass._api.supervisor import Supervisor
from taskglass._delivery.streams import EventStream
from taskglass._delivery.subscriber import AttemptScope, DropKey, Trace
from taskglass._model.declare.backoff import Backoff
from taskglass._model.declare.limits import Limit
from taskglass._model.declare.options import TaskDefaults
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import (
    AttemptTimeout,
    CapacityError,
    ConfigError,
    DeadlockError,
    DependencyError,
    DuplicateTaskError,
    FatalError,
    NotRunningError,
    ProcessDied,
    QueueError,
    TaskError,
    TaskglassError,
    UnknownJobError,
)
from taskglass._model.report.events import ErrorInfo, Event, Progress, event_schema
from taskglass._model.report.outcomes import (
    AbortedTask,
    CriticalTaskError,
    Outcome,
    OutcomeError,
    ShutdownReport,
    UndoneJob,
)
from taskglass._model.report.snapshots import (
    Health,
    LimitStats,
    NameStats,
    NeedStats,
    SlotInfo,
    Stats,
    SubscriberStats,
    TaskInfo,
)
from taskglass._model.report.stored import BacklogStats, JobInfo, QueueStats, ScheduleInfo
from taskglass._model.words import (
    ATTEMPT_ENDINGS,
    OTHER_NAME,
    AttemptResult,
    EventKind,
    HealthStatus,
    Jitter,
    JobState,
    Mode,
    OnShutdown,
    OutcomeKind,
    Rejection,
    SlotPolicy,
    State,
)
from taskglass._singletons.leaders.base import Leader
from taskglass._singletons.leaders.file import FileLeader
from taskglass._singletons.leaders.postgres import PostgresLeader
from taskglass._util import lock as _lock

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
    "BacklogStats",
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
    "JobInfo",
    "JobQueue",
    "JobState",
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
    "QueueError",
    "QueueStats",
    "Rejection",
    "ScheduleInfo",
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
    "UnknownJobError",
    "current",
    "event_schema",
]
