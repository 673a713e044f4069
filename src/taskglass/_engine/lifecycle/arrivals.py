"""Collects tasks in the order in which they get their outcomes."""

from collections import deque
from typing import Any

from taskglass._engine.task import Ending, Task, Watcher
from taskglass._util.waiting import Waiters, wake_all


class Arrivals(Watcher):
    """One reader may take from `followed`, and from the left of `ended`, without the lock."""

    def __init__(self) -> None:
        self.followed: dict[Task, tuple[Any, Any]] = {}  # With its argument and its handle.
        self.ended: deque[Task] = deque()
        self.waiters: Waiters = {}

    def follow(self, task: Task, argument: Any) -> None:
        """Before its admission, so that a Ctrl-C cannot leave a job that nobody follows."""
        task.watch(self)
        self.followed[task] = argument, task.handle

    def forget_unadmitted(self) -> None:
        """Only the last can have been refused, or have been cut short before its admission."""
        if self.followed and (last := next(reversed(self.followed))).state == "new":
            del self.followed[last]

    def on_outcome(self, task: Task, ending: Ending) -> None:
        self.ended.append(task)
        if self.waiters:
            wake_all(self.waiters)
