"""The tasks that this process knows. Nothing else can be run, whatever a row names."""

import threading
from collections.abc import Collection
from typing import Any

from taskglass import JobQueue, TaskSpec
from taskglass_django._attempts import function_for
from taskglass_django._django_tasks import InvalidTask
from taskglass_django._options import options_of
from taskglass_django._results import AnyTask


class Catalog:
    """A backend's `JobQueue`, with a spec for each task in each queue name that it is used in.

    Any thread may use it.
    """

    def __init__(self, queue: JobQueue) -> None:
        self.queue = queue
        self._lock = threading.RLock()  # Making a spec's task validates it, which adds it.
        self._specs: dict[tuple[str, str], TaskSpec[Any]] = {}
        self._tasks: dict[str, AnyTask] = {}  # By the name of the spec.
        self._served: set[str] = set()

    def add(self, task: AnyTask) -> None:
        """Django calls for this through `validate_task`, as each `Task` is made."""
        with self._lock:
            if _key(task) in self._specs:
                return
            name = task.module_path
            if task.queue_name != "default":
                name = f"{task.queue_name}:{name}"
            spec = TaskSpec.restartable(function_for(task), name=name, **options_of(task.func))
            self._specs[_key(task)] = self.queue.register(spec)
            self._tasks[spec.name] = task
            self._add_to_served_queues(task)

    def serve(self, queue_names: Collection[str]) -> None:
        """`using(queue_name=...)` can send any task to any queue, so a worker needs each pair."""
        with self._lock:
            self._served.update(queue_names)
            for task in list(self._tasks.values()):
                self._add_to_served_queues(task)

    def _add_to_served_queues(self, task: AnyTask) -> None:
        for queue_name in self._served:
            if (task.module_path, queue_name) not in self._specs:
                self.add(task.using(queue_name=queue_name))

    def spec_of(self, task: AnyTask) -> TaskSpec[Any]:
        """For a task that has been added."""
        spec = self._specs[_key(task)]
        if self._tasks[spec.name].func is not task.func:
            raise InvalidTask(
                f"Two functions are tasks with the path {task.module_path}, so a worker could run"
                " the wrong one. Give each a name of its own."
            )
        return spec

    def specs_in(self, queue_names: Collection[str]) -> list[TaskSpec[Any]]:
        with self._lock:
            return [spec for (_, queue), spec in self._specs.items() if queue in queue_names]

    def task_named(self, name: str) -> "AnyTask | None":
        """By the name of a stored job."""
        return self._tasks.get(name)

    def task_in_any_queue(self, name: str) -> "AnyTask | None":
        """Also for a queue name that this process has not used the task in."""
        queue_name, _, path = name.rpartition(":")
        with self._lock:
            task = next((each for each in self._tasks.values() if each.module_path == path), None)
        return None if task is None else task.using(queue_name=queue_name or "default")


def _key(task: AnyTask) -> tuple[str, str]:
    return task.module_path, task.queue_name
