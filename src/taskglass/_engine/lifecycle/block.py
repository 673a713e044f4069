"""The jobs that a supervisor's `with` block waits for as it ends."""

from collections.abc import Iterable

from taskglass._engine.attempt import CURRENT
from taskglass._engine.base import EARLY, Runtime
from taskglass._engine.dispatch.slots import Slots
from taskglass._engine.task import Task
from taskglass._util.waiting import wake_all


class Block:
    """It waits for the jobs that are active as it is left, and for those that these add."""

    def __init__(self, runtime: Runtime, slots: Slots) -> None:
        self._runtime = runtime
        self._slots = slots
        self.leaving = False
        self.awaited: dict[Task, None] = {}
        self._set_aside: dict[Task, None] = {}  # Paused or far from due, which may change.

    def leave(self, active: Iterable[Task]) -> None:
        self.leaving = True
        for task in active:
            self.include(task)

    def note_added(self, task: Task) -> None:
        """A worker or a request may add jobs for ever, so theirs are left to the shutdown."""
        caller = CURRENT.get(None)
        if caller is not None and (caller.task in self.awaited or caller.task in self._set_aside):
            self.include(task)

    def include(self, task: Task) -> None:
        if task.policy.finishes_at_shutdown and task.outcome is None:
            jobs = self.awaited if self._is_under_way(task) else self._set_aside
            jobs[task] = None

    def _is_under_way(self, task: Task) -> bool:
        if task.state == "queued" and (owner := self._slots.owners.get(task.slot or "")):
            is_ending = owner.request == "cancel" or owner.outcome is not None
            stays = owner.policy.long_lived and not is_ending
            if stays or not self._is_under_way(owner):
                return False
        soon = self._runtime.clock.now() + self._runtime.settings.grace + EARLY
        return task.state != "paused" and (task.attempts > 0 or task.due <= soon)

    def note_paused(self, task: Task) -> None:
        owns_slot = self._slots.owners.get(task.slot or "") is task
        behind = list(self._slots.queues.get(task.slot or "", ())) if owns_slot else []
        for each in [task, *behind]:
            if each in self.awaited:
                self.note_outcome(each)
                self._set_aside[each] = None

    def note_outcome(self, task: Task) -> None:
        self.awaited.pop(task, None)
        self._set_aside.pop(task, None)
        if not self.awaited:
            wake_all(self._runtime.changes)

    def may_end(self) -> bool:
        """Whether no job is left to wait for, or a shutdown has been requested."""
        if not self.awaited:
            set_aside = list(self._set_aside)
            self._set_aside.clear()
            for task in set_aside:
                self.include(task)
        return not self.awaited or self._runtime.closing
