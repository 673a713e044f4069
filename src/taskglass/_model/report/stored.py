"""Immutable views of a `JobQueue`. Every time in them is in Unix seconds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from taskglass._model.report.events import ErrorInfo, Progress
from taskglass._model.words import JobState


class JobInfo(NamedTuple):
    """A stored job, as its database has it.

    Attributes:
        id: An opaque string, the same in every process.
        name: The name of its spec.
        state: Where it stands.
        args: Its arguments. They are plain JSON if this process has not registered its spec.
        labels: Its labels.
        attempts: How many attempts have begun.
        due_at: When its next attempt is due, or its last was. All times are in Unix seconds.
        progress: What it last reported.
        value: What it returned, once it has completed.
        error: Its latest failure, masked. On a completed job, why its value could not be stored.
        key: The `key` that it was enqueued with.
        slot: The `slot` that it was enqueued with.
        priority: Its head start, in seconds.
        enqueued_at: When it was enqueued.
        started_at: When its latest attempt began.
        finished_at: When it completed, failed or was canceled.
        scheduled_at: The tick that it is for, if a stored schedule made it.
    """

    id: str
    name: str
    state: JobState
    args: tuple[Any, ...]
    labels: Mapping[str, str]
    attempts: int
    due_at: float
    progress: Progress | None
    value: Any
    error: ErrorInfo | None
    key: str | None
    slot: str | None
    priority: float
    enqueued_at: float
    started_at: float | None
    finished_at: float | None
    scheduled_at: float | None

    def __repr__(self) -> str:
        return f"<JobInfo {self.name} {self.id} {self.state}>"  # Arguments are never logged.


class ScheduleInfo(NamedTuple):
    """A stored schedule.

    Attributes:
        key: What it was saved under.
        name: The name of its spec.
        args: The arguments of its jobs, as in `JobInfo`.
        labels: Their labels.
        cron: Its crontab expression, if it has one.
        tz: The zone of that expression.
        every: Its interval in seconds, if it has one.
        next_tick: When it next makes a job, in Unix seconds.
        missed: How many of its ticks did not run.
    """

    key: str
    name: str
    args: tuple[Any, ...]
    labels: Mapping[str, str]
    cron: str | None
    tz: str | None
    every: float | None
    next_tick: float
    missed: int

    def __repr__(self) -> str:
        return f"<ScheduleInfo {self.key} of {self.name}>"


class BacklogStats(NamedTuple):
    """The stored jobs of one name, in the whole service.

    Attributes:
        due: Those that are due and have not started.
        delayed: Those that wait for their delay or their retry.
        running: Those that a process has.
        failed: Those that gave up and are still kept.
        oldest_due: When the one that has waited longest became due, in Unix seconds.
        consumers: How many live processes run jobs of this name.
    """

    due: int = 0
    delayed: int = 0
    running: int = 0
    failed: int = 0
    oldest_due: float | None = None
    consumers: int = 0


class QueueStats(NamedTuple):
    """A `JobQueue`. Every process reports the same figures, so do not add them up.

    Attributes:
        name: Its name.
        reachable: Whether its database answers this process.
        counted_at: When the jobs were last counted, in Unix seconds. `None` until the first time.
        names: The figures of each name. Past a cap, names are added up under `OTHER_NAME`.
    """

    name: str
    reachable: bool
    counted_at: float | None
    names: Mapping[str, BacklogStats]
