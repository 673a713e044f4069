"""The function of a task's spec: it sends `task_started`, and calls the task as Django would."""

import inspect
import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from django.utils.module_loading import import_string

from taskglass import JobState, current
from taskglass_django._django_tasks import TaskContext, normalize_json, task_started
from taskglass_django._results import AnyTask, Call, after_attempts, new_result


def function_for(task: AnyTask) -> Callable[..., Any]:
    """It takes the fields of a `Call`."""
    run = _run_async if inspect.iscoroutinefunction(task.func) else _run
    return partial(run, _Portable(task))


class _Portable:
    """Holds a task. In a child process it is found by its path, which comes from no row."""

    def __init__(self, task: AnyTask) -> None:
        self.task = task

    def __reduce__(self) -> tuple[Any, ...]:
        return _import_task, (self.task.module_path, self.task.backend, self.task.queue_name)


def _import_task(path: str, backend: str, queue_name: str) -> _Portable:
    return _Portable(import_string(path).using(backend=backend, queue_name=queue_name))


def _run(holder: _Portable, args: list[Any], kwargs: dict[str, Any], *details: Any) -> Any:
    context = _context(holder.task, Call(args, kwargs, *details))
    task_started.send_robust(type(holder.task.get_backend()), task_result=context.task_result)
    return _as_json(_call(holder.task, context))


async def _run_async(
    holder: _Portable, args: list[Any], kwargs: dict[str, Any], *details: Any
) -> Any:
    context = _context(holder.task, Call(args, kwargs, *details))
    sender = type(holder.task.get_backend())
    await task_started.asend_robust(sender, task_result=context.task_result)
    return _as_json(await _call(holder.task, context))


def _context(task: AnyTask, call: Call) -> TaskContext:
    attempt = current()
    result = after_attempts(
        new_result(task, attempt.task_id, call),
        state=JobState.RUNNING,
        attempts=attempt.attempt,
        started_at=time.time(),
    )
    return TaskContext(task_result=result)


def _call(task: AnyTask, context: TaskContext) -> Any:
    leading = [context] if task.takes_context else []
    return task.func(*leading, *context.task_result.args, **context.task_result.kwargs)


def _as_json(value: object) -> Any:
    """What does not fit is left as it is. The queue then says why, and does not repeat the job."""
    try:
        return json.loads(json.dumps(normalize_json(value)))
    except (TypeError, ValueError, RecursionError):
        return value
