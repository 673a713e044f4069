"""The fixed vocabulary. Each enum is a `StrEnum`, so a plain string equals its member."""

from enum import StrEnum


class Mode(StrEnum):
    """The `TaskSpec` constructor that made a task.

    Attributes:
        ONCE: A job that makes one attempt.
        RESTARTABLE: A job that retries.
        WORKER: A task that starts again whenever it ends.
        PERIODIC: A schedule with an interval.
        CRON: A schedule with a crontab expression.
    """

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
    """What a task is doing now.

    Attributes:
        QUEUED: It waits behind the owner of its slot.
        READY: It is due, and waits for what `TaskInfo.held_by` names.
        RUNNING: It is in an attempt.
        STOPPING: It is in an attempt that was told to stop.
        BACKOFF: It waits to retry, or as a worker, to start again.
        SCHEDULED: It waits for its `delay` or its next tick.
        PAUSED: It waits for `resume()`.
        STANDBY: It is a singleton, and another process leads or still runs it.
        ABANDONED: It was force-aborted, but its code still runs.
        FINISHED: It has its outcome.
    """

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


class JobState(StrEnum):
    """Where a stored job stands.

    Attributes:
        WAITING: It waits for its time, its retry, its slot, or a process with room for it.
        RUNNING: A process has it.
        COMPLETED: An attempt succeeded.
        FAILED: It gave up. `retry` starts it again.
        CANCELED: It was canceled. `retry` starts it again.
    """

    WAITING = "waiting"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"

    @property
    def finished(self) -> bool:
        """True for the last three."""
        return self not in ("waiting", "running")


class OutcomeKind(StrEnum):
    """How a task ended.

    Attributes:
        COMPLETED: A job's attempt succeeded.
        FAILED: An attempt failed and no retry was left, or a task that it needs ended for good.
        FATAL: It raised `FatalError`, `SystemExit` or a type in `fatal_on`.
        CANCELED: A cancel, a replacement or a shutdown ended it.
        FORCE_ABORTED: It was told to stop, and did not within the grace.
        REJECTED: It never ran, for the reason in its `Rejection`.
    """

    COMPLETED = "completed"
    FAILED = "failed"
    FATAL = "fatal"
    CANCELED = "canceled"
    FORCE_ABORTED = "force_aborted"
    REJECTED = "rejected"


class AttemptResult(StrEnum):
    """How one attempt ended.

    Attributes:
        SUCCEEDED: The function returned.
        FAILED: It raised.
        TIMED_OUT: It passed its `timeout` or `heartbeat_timeout`.
        CANCELED: It was told to stop for another reason, and did.
        ABORTED: It did not stop within the grace.
    """

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELED = "canceled"
    ABORTED = "aborted"


class Rejection(StrEnum):
    """Why a submission never ran.

    Attributes:
        SLOT_BUSY: The slot had an owner, and the policy was "drop".
        QUEUE_FULL: The slot's queue was at `max_slot_queue`.
        SUPERSEDED: A later "replace" took its place.
        REMOVED: It was canceled while queued.
        SHUTTING_DOWN: The supervisor stopped before its turn.
    """

    SLOT_BUSY = "slot_busy"
    QUEUE_FULL = "queue_full"
    SUPERSEDED = "superseded"
    REMOVED = "removed"
    SHUTTING_DOWN = "shutting_down"


class SlotPolicy(StrEnum):
    """What `submit` does when the slot has an owner.

    Attributes:
        QUEUE: Wait, first in, first out.
        REPLACE: Cancel the owner and take the head of the queue. The old head is rejected.
        DROP: Be rejected.
    """

    QUEUE = "queue"
    REPLACE = "replace"
    DROP = "drop"


class OnShutdown(StrEnum):
    """Whether a shutdown lets a running attempt finish or interrupts it.

    Attributes:
        FINISH: It sees `current().stopping`, and has the grace to end by itself.
        INTERRUPT: A coroutine is also canceled at once.
    """

    FINISH = "finish"
    INTERRUPT = "interrupt"


class Jitter(StrEnum):
    """How a backoff delay is spread, so that many tasks do not retry in step.

    Attributes:
        NONE: The base delay itself.
        EQUAL: From half the base to the base.
        FULL: From 0 to the base.
        BAND: From `first` to three times the base, within `max`.
    """

    NONE = "none"
    EQUAL = "equal"
    FULL = "full"
    BAND = "band"


class HealthStatus(StrEnum):
    """The supervisor's verdict on itself.

    Attributes:
        OK: Nothing is wrong.
        DEGRADED: Something needs attention, such as a crash loop or an overdue schedule. A restart
            is unlikely to mend it.
        DOWN: It is not running, its loop is stuck, or a `critical` task is in trouble. Fail probes
            on this one.
    """

    OK = "ok"
    DEGRADED = "degraded"
    DOWN = "down"


class EventKind(StrEnum):
    """What an event reports.

    Attributes:
        SUPERVISOR_STARTED: The supervisor has started.
        SHUTDOWN_REQUESTED: A shutdown has begun.
        SUPERVISOR_STOPPED: It has ended. This is a run's last event.
        TASK_ADDED: A task's first event.
        TASK_QUEUED: It waits behind the owner of its slot.
        TASK_PAUSED: It was paused.
        TASK_RESUMED: It was resumed.
        TASK_UPDATED: `update()` changed its options.
        CANCEL_REQUESTED: It, or its attempt, was asked to end.
        RUN_REQUESTED: `run_now(by=...)` was called.
        TASK_FINISHED: A task's last event, with its outcome.
        TASK_RELEASED: A stored job went back to its queue. It is this process's last event for it.
        ATTEMPT_STARTED: An attempt has begun. One of the next five ends it.
        ATTEMPT_SUCCEEDED: It returned.
        ATTEMPT_FAILED: It raised.
        ATTEMPT_TIMED_OUT: It passed its `timeout` or `heartbeat_timeout`.
        ATTEMPT_CANCELED: It stopped when told to.
        ATTEMPT_ABORTED: It did not stop within the grace.
        ATTEMPT_SLOW: It has run past `slow_after`, and goes on.
        RETRY_SCHEDULED: A retry follows after `delay`.
        RETRIES_EXHAUSTED: No retry is left for the task, or for this run of a schedule.
        RUN_SCHEDULED: The next run of a long-lived task follows after `delay`.
        RUNS_MISSED: A schedule skipped `count` ticks.
        PROGRESS: An attempt reported its progress.
        READINESS_CHANGED: A needed task became ready, or stopped being so.
        BREAKER_CHANGED: A limit's breaker opened, began to probe, or closed.
        LIMIT_PAUSED: An attempt's `retry_after` holds every task of a limit.
        LOOP_BLOCKED: The event loop did not answer for `duration`.
        LEADERSHIP_CHANGED: This process became the leader, or a standby.
        RECORD_NOTICE: Something became of a singleton's stored record.
        QUEUE_NOTICE: A queue's database was lost or is back, or a dead process's jobs were freed.
        SUBSCRIBER_OVERFLOW: A subscriber's queue dropped `count` events.
        SUBSCRIBER_FAILED: A subscriber raised.
    """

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
    TASK_RELEASED = "task_released"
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
    LIMIT_PAUSED = "limit_paused"
    LOOP_BLOCKED = "loop_blocked"
    LEADERSHIP_CHANGED = "leadership_changed"
    RECORD_NOTICE = "record_notice"
    QUEUE_NOTICE = "queue_notice"
    SUBSCRIBER_OVERFLOW = "subscriber_overflow"
    SUBSCRIBER_FAILED = "subscriber_failed"


ATTEMPT_ENDINGS: dict[EventKind, AttemptResult] = {
    EventKind(f"attempt_{result}"): result for result in AttemptResult
}
"""The five kinds of event that end an attempt, and the result that each stands for."""

OTHER_NAME = "__other__"
"""The name that stands for all names past a cap."""
