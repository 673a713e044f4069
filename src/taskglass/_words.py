"""The fixed vocabulary. Each enum is a `StrEnum`, so a plain string equals its member."""

from enum import StrEnum


class Mode(StrEnum):
    """The `TaskSpec` constructor that made a task."""

    ONCE = "once"
    RESTARTABLE = "restartable"
    WORKER = "worker"
    PERIODIC = "periodic"
    CRON = "cron"

    @property
    def long_lived(self) -> bool:
        """True for the modes that run again after a success; false for jobs."""
        return self in _LONG_LIVED


_LONG_LIVED = frozenset({Mode.WORKER, Mode.PERIODIC, Mode.CRON})


class State(StrEnum):
    """What a task is doing now."""

    QUEUED = "queued"
    READY = "ready"
    RUNNING = "running"
    STOPPING = "stopping"
    BACKOFF = "backoff"
    SCHEDULED = "scheduled"
    PAUSED = "paused"
    STANDBY = "standby"
    ABANDONED = "abandoned"
    FINISHED = "finished"


class OutcomeKind(StrEnum):
    """How a task ended."""

    COMPLETED = "completed"
    FAILED = "failed"
    FATAL = "fatal"
    CANCELED = "canceled"
    FORCE_ABORTED = "force_aborted"
    REJECTED = "rejected"


class AttemptResult(StrEnum):
    """How one attempt ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELED = "canceled"
    ABORTED = "aborted"


class Rejection(StrEnum):
    """Why a submission never ran."""

    SLOT_BUSY = "slot_busy"
    QUEUE_FULL = "queue_full"
    SUPERSEDED = "superseded"
    REMOVED = "removed"
    SHUTTING_DOWN = "shutting_down"


class SlotPolicy(StrEnum):
    """What `submit` does when the slot has an owner."""

    QUEUE = "queue"
    REPLACE = "replace"
    DROP = "drop"


class OnShutdown(StrEnum):
    """Whether a shutdown lets a running attempt finish or interrupts it."""

    FINISH = "finish"
    INTERRUPT = "interrupt"


class Jitter(StrEnum):
    """How a backoff delay is spread, so that many tasks do not retry in step."""

    NONE = "none"
    EQUAL = "equal"
    FULL = "full"
    BAND = "band"


class HealthStatus(StrEnum):
    """The supervisor's verdict on itself."""

    OK = "ok"
    DEGRADED = "degraded"
    DOWN = "down"


class EventKind(StrEnum):
    """What an event reports."""

    SUPERVISOR_STARTED = "supervisor_started"
    SHUTDOWN_REQUESTED = "shutdown_requested"
    SUPERVISOR_STOPPED = "supervisor_stopped"
    TASK_ADDED = "task_added"
    TASK_QUEUED = "task_queued"
    TASK_PAUSED = "task_paused"
    TASK_RESUMED = "task_resumed"
    TASK_UPDATED = "task_updated"
    CANCEL_REQUESTED = "cancel_requested"
    RUN_REQUESTED = "run_requested"
    TASK_FINISHED = "task_finished"
    ATTEMPT_STARTED = "attempt_started"
    ATTEMPT_SUCCEEDED = "attempt_succeeded"
    ATTEMPT_FAILED = "attempt_failed"
    ATTEMPT_TIMED_OUT = "attempt_timed_out"
    ATTEMPT_CANCELED = "attempt_canceled"
    ATTEMPT_ABORTED = "attempt_aborted"
    ATTEMPT_SLOW = "attempt_slow"
    RETRY_SCHEDULED = "retry_scheduled"
    RETRIES_EXHAUSTED = "retries_exhausted"
    RUN_SCHEDULED = "run_scheduled"
    RUNS_MISSED = "runs_missed"
    PROGRESS = "progress"
    READINESS_CHANGED = "readiness_changed"
    BREAKER_CHANGED = "breaker_changed"
    LOOP_BLOCKED = "loop_blocked"
    LEADERSHIP_CHANGED = "leadership_changed"
    RECORD_NOTICE = "record_notice"
    SUBSCRIBER_OVERFLOW = "subscriber_overflow"
    SUBSCRIBER_FAILED = "subscriber_failed"


ATTEMPT_ENDINGS: dict[EventKind, AttemptResult] = {
    EventKind(f"attempt_{result}"): result for result in AttemptResult
}
"""The five kinds of event that end an attempt, and the result that each stands for."""

OTHER_NAME = "__other__"
"""The name that stands for all names past a cap."""
