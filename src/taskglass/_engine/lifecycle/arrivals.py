"""Collects tasks in the order in which they get their outcomes."""

from collections import deque

from taskglass._engine.task import Ending, Task, Watcher
from taskglass._util.waiting import Waiters, wake_all


class Arrivals(Watcher):
    """One reader may take from the left of `ended` without the lock."""

    def __init__(self) -> None:
        self.ended: deque[Task] = deque()
        self.waiters: Waiters = {}

    def follow(self, task: Task) -> None:
        if task.outcome is None:
            task.watch(self)
        else:
            self._note(task)

    def follow_afresh(self, tasks: list[Task]) -> None:
        """Each will be in `ended` once, whether or not it was followed before."""
        self.ended.clear()
        for task in tasks:
            self.follow(task)

    def on_outcome(self, task: Task, ending: Ending) -> None:
        self._note(task)

    def _note(self, task: Task) -> None:
        self.ended.append(task)
        if self.waiters:
            wake_all(self.waiters)
