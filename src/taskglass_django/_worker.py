"""What runs a project's tasks."""

from collections.abc import Iterable
from typing import Any

from django.db import connections

from taskglass import ConfigError, Event, EventKind, JobQueue, Subscriber, Supervisor
from taskglass_django._backend import Backend
from taskglass_django._django_tasks import task_backends, task_finished
from taskglass_django._results import stored_result
from taskglass_django._stores import supervisors


def job_queue(backend: str = "default") -> JobQueue:
    """The `JobQueue` of a `backend` in TASKS, to list, cancel and retry jobs, or to add specs.

    A result's id is its job's id. Call it at import if you like: it finds its database later.
    """
    return _backend_named(backend).catalog.queue


def supervisor(
    backend: str = "default", *, queues: str | Iterable[str] | None = None, **options: Any
) -> Supervisor:
    """A new `Supervisor` that runs the project's tasks. Call it once Django is set up.

    It imports the project's `tasks` modules and its URLconf, so call it in none of those.

    Args:
        backend: A key of TASKS.
        queues: The queue names whose tasks it runs, by default all.
        **options: Keywords for the `Supervisor`, over those of the backend's option "supervisor".
    """
    chosen = _backend_named(backend)
    chosen.discover()
    options = chosen.options.get("supervisor", {}) | options
    if queues is not None:
        names = _checked_queue_names(chosen, queues)
        chosen.catalog.serve(names)
        options["consumes"] = chosen.catalog.specs_in(names)
    built = Supervisor(queue=chosen.catalog.queue, **options)
    built.subscribe(_FinishedSignal(chosen))
    supervisors.add(built)
    return built


def _backend_named(alias: str) -> Backend:
    backend = task_backends[alias] if alias in task_backends.settings else None
    if not isinstance(backend, Backend):
        raise ConfigError(
            f"The task backend {alias!r} is not Taskglass's. In the settings, write"
            f' TASKS = {{"{alias}": {{"BACKEND": "taskglass_django.Backend"}}}}.'
        )
    return backend


def _checked_queue_names(backend: Backend, queues: str | Iterable[str]) -> list[str]:
    names = [queues] if isinstance(queues, str) else list(queues)
    for name in names:
        if backend.queues and name not in backend.queues:
            raise ConfigError(
                f"The task backend {backend.alias!r} has no queue {name!r}. Its QUEUES are"
                f" {', '.join(sorted(backend.queues))}."
            )
    return names


class _FinishedSignal(Subscriber):
    """Sends Django's `task_finished` once a result is saved: only then is a failure final."""

    name = "django"
    kinds = (EventKind.TASK_FINISHED,)

    def __init__(self, backend: Backend) -> None:
        self._sender = type(backend)
        self._catalog = backend.catalog

    def on_event(self, event: Event) -> None:
        if event.queue is None or event.task is None or event.task_id is None:
            return
        task = self._catalog.task_named(event.task)
        if task is not None and (job := self._catalog.queue.get_blocking(event.task_id)):
            task_finished.send_robust(self._sender, task_result=stored_result(task, job))
            connections.close_all()  # A receiver may have used the ORM on this thread.
