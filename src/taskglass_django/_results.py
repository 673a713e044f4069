"""Turns what a stored job has into Django's `TaskResult`."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias

from django.conf import settings

from taskglass import JobInfo, JobState
from taskglass_django._django_tasks import Task, TaskError, TaskResult, TaskResultStatus

AnyTask: TypeAlias = "Task[..., Any]"

_WORKER_ID = "taskglass"  # Django counts attempts by these. A job does not keep who ran it.
_STATUSES: dict[JobState, Any] = {  # Django's enums have no types.
    JobState.WAITING: TaskResultStatus.READY,
    JobState.RUNNING: TaskResultStatus.RUNNING,
    JobState.COMPLETED: TaskResultStatus.SUCCESSFUL,
    JobState.FAILED: TaskResultStatus.FAILED,
    JobState.CANCELED: TaskResultStatus.FAILED,
}
_CANCELED = TaskError(
    exception_class_path="asyncio.CancelledError", traceback="The job was canceled.\n"
)


class Call(NamedTuple):
    """The arguments of a task's stored job, in their stored order. Times are in Unix seconds."""

    args: list[Any]
    kwargs: dict[str, Any]
    priority: int
    run_after: float | None
    enqueued_at: float


def new_result(task: AnyTask, job_id: str, call: Call) -> "TaskResult[Any]":
    """That of a job which has just been enqueued."""
    return TaskResult(
        task=replace(task, priority=call.priority, run_after=_datetime(call.run_after)),
        id=job_id,
        status=_STATUSES[JobState.WAITING],
        enqueued_at=_datetime(call.enqueued_at),
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def after_attempts(
    result: "TaskResult[Any]", *, state: JobState, attempts: int, started_at: float | None
) -> "TaskResult[Any]":
    """`started_at` is that of the latest attempt."""
    return replace(
        result,
        status=_STATUSES[state],
        started_at=_datetime(started_at),
        last_attempted_at=_datetime(started_at),
        worker_ids=[_WORKER_ID] * attempts,
    )


def stored_result(task: AnyTask, job: JobInfo) -> "TaskResult[Any]":
    """That of a job as its database has it."""
    result = after_attempts(
        new_result(task, job.id, Call(*job.args)),
        state=job.state,
        attempts=job.attempts,
        started_at=job.started_at,
    )
    result = replace(result, finished_at=_datetime(job.finished_at), errors=_errors_of(job))
    object.__setattr__(result, "_return_value", job.value)  # As Django's own backends do.
    return result


def _errors_of(job: JobInfo) -> list[TaskError]:
    errors = []
    if job.error is not None:
        path = job.error.qualified_type
        path = path if "." in path else f"builtins.{path}"
        errors.append(TaskError(exception_class_path=path, traceback=job.error.traceback))
    if job.state is JobState.CANCELED:
        errors.append(_CANCELED)
    return errors


def _datetime(seconds: float | None) -> datetime | None:
    zone = UTC if settings.USE_TZ else None
    return None if seconds is None else datetime.fromtimestamp(seconds, zone)
