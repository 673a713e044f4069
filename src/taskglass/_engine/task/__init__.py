"""Tasks: their states, their figures, their events, and what follows an attempt."""

from taskglass._engine.task.ending import Ending, Failure
from taskglass._engine.task.events import Events, TaskIds
from taskglass._engine.task.registry import Registry
from taskglass._engine.task.states import PLANNED, StateName
from taskglass._engine.task.task import Task, Watcher, started_tasks, waiting_tasks

__all__ = [
    "PLANNED",
    "Ending",
    "Events",
    "Failure",
    "Registry",
    "StateName",
    "Task",
    "TaskIds",
    "Watcher",
    "started_tasks",
    "waiting_tasks",
]
