"""`Backend`: Django's contract for a task backend, on a `JobQueue`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

from django.core import checks
from django.db import DEFAULT_DB_ALIAS, connections

from taskglass import ConfigError
from taskglass_django._catalog import Catalog
from taskglass_django._discovery import find_tasks
from taskglass_django._django_tasks import (
    BaseTaskBackend,
    TaskResult,
    TaskResultDoesNotExist,
    normalize_json,
    task_enqueued,
)
from taskglass_django._location import location_of
from taskglass_django._results import AnyTask, Call, new_result, stored_result
from taskglass_django._sqlite import make_patient
from taskglass_django._stores import catalog_for

_QUEUE_OPTIONS = ("lease", "retention", "failed_retention")
_OPTIONS = ("database", "modules", "supervisor", *_QUEUE_OPTIONS)

# Django's priority is an order, and a job's is a head start.
_HEAD_START_FOR_EACH_POINT = timedelta(days=1)


class Backend(BaseTaskBackend):
    """Stores Django's tasks as jobs in the project's own database, PostgreSQL or SQLite.

    Name it in the setting TASKS. A task that is enqueued inside `transaction.atomic` exists only if
    that commits. `manage.py taskglass` runs them, and so does `supervisor()`.
    """

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        for unknown in self.options.keys() - _OPTIONS:
            raise ConfigError(
                f"TASKS[{alias!r}] has no option {unknown!r}. It takes {', '.join(_OPTIONS)}."
            )
        self._database = self.options.get("database", DEFAULT_DB_ALIAS)
        queue_options = {key: self.options[key] for key in _QUEUE_OPTIONS if key in self.options}
        self.catalog: Catalog = catalog_for(alias, self._database, self.queues, queue_options)
        for connection in connections.all(initialized_only=True):
            if connection.alias == self._database:
                make_patient(connection)  # It may have connected before we were imported.

    def validate_task(self, task: AnyTask) -> None:
        """Django calls this for each task that is declared, which is how a worker knows them."""
        super().validate_task(task)
        self.catalog.add(task)

    def enqueue(
        self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> "TaskResult[Any]":
        """Store a job on Django's own connection, and so in its transaction."""
        if task.backend != self.alias:
            task = task.using(backend=self.alias)
        self.validate_task(task)
        # With USE_TZ off, a naive time is local.
        run_after = None if task.run_after is None else task.run_after.astimezone()
        call = Call(
            args=normalize_json(args),
            kwargs=normalize_json(kwargs),
            priority=int(task.priority),
            run_after=None if run_after is None else run_after.timestamp(),
            enqueued_at=time.time(),
        )
        job_id = self.catalog.queue.enqueue_blocking(
            self.catalog.spec_of(task),
            *call,
            delay=run_after,
            priority=call.priority * _HEAD_START_FOR_EACH_POINT,
            connection=connections[self._database],
        )
        result = new_result(task, job_id, call)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> "TaskResult[Any]":
        """Read a job on Django's own connection, which also sees those it has not committed."""
        job = self.catalog.queue.get_blocking(
            str(result_id), connection=connections[self._database]
        )
        if job is None:
            raise TaskResultDoesNotExist(result_id)
        if (task := self.catalog.task_named(job.name) or self._find_task(job.name)) is None:
            raise TaskResultDoesNotExist(f"{result_id} is a job of {job.name}, no task known here.")
        return stored_result(task, job)

    def _find_task(self, name: str) -> "AnyTask | None":
        """For a job that another process has enqueued."""
        self.discover()
        if self.queues:
            return self.catalog.task_named(name)
        return self.catalog.task_in_any_queue(name)

    def discover(self) -> None:
        """Import the project's tasks, and make them known in each queue of this backend."""
        modules = self.options.get("modules", [])
        for task in find_tasks([modules] if isinstance(modules, str) else modules):
            # One that is declared for another backend may come here through `using`.
            fits = not self.queues or task.queue_name in self.queues
            queue_name = task.queue_name if fits else min(self.queues)
            self.catalog.add(task.using(backend=self.alias, queue_name=queue_name))
        self.catalog.serve(self.queues)

    def check(self, **kwargs: Any) -> Iterator[checks.CheckMessage]:
        """For `manage.py check`. It does not connect."""
        if self._database not in connections:
            message = f"TASKS[{self.alias!r}] names a database {self._database!r} not in DATABASES."
            yield checks.Error(message, id="taskglass.E001")
            return
        try:
            location_of(self._database)
        except ConfigError as error:
            yield checks.Error(str(error), id="taskglass.E002")
