"""Bounds the threads that do nothing but wait for other tasks."""

from typing import Final

from taskglass._engine.attempt import Gate
from taskglass._engine.dispatch.gates import ReadyQueue
from taskglass._engine.task import Task
from taskglass._engine.task.names import decrement
from taskglass._model.declare.policy import Policy

MAX_WAITING_THREADS: Final = 256


class FanOutGate(Gate):
    """Past the limit, it holds further tasks of each name that has a thread waiting.

    Each level of a fan-out counts apart, so the tasks that are waited for get through.
    """

    def __init__(self, queue: ReadyQueue) -> None:
        self._queue = queue
        self._level_of_waiting: dict[Task, object] = {}
        self._waiting_on_level: dict[object, int] = {}

    def applies_to(self, policy: Policy) -> bool:
        return policy.run_in == "thread" and not policy.worker

    def enter(self, task: Task) -> bool:
        has_room = len(self._level_of_waiting) < MAX_WAITING_THREADS
        return has_room or self.line(task) not in self._waiting_on_level

    def held_by(self, task: Task) -> str:
        return "fan-out"

    def line(self, task: Task) -> object:
        return self, task.name_state, task.depth

    def add_waiting(self, task: Task) -> None:
        self._level_of_waiting[task] = level = self.line(task)
        self._waiting_on_level[level] = self._waiting_on_level.get(level, 0) + 1

    def remove_waiting(self, task: Task) -> None:
        if task in self._level_of_waiting:
            if len(self._level_of_waiting) >= MAX_WAITING_THREADS:
                for level in self._waiting_on_level:
                    self._queue.unblock(level)
            decrement(self._waiting_on_level, self._level_of_waiting.pop(task))
