"""Which tasks and names there are, and who waits for there to be fewer."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Final

from taskglass._engine.base import Runtime, compact
from taskglass._engine.task.names import NameFigures, NameState
from taskglass._engine.task.task import Task
from taskglass._model.declare.policy import Policy
from taskglass._model.names import NameCap
from taskglass._util.waiting import Waiters, wake, wake_all

RECENT_TASKS: Final = 1_000


class Registry:
    """A task is here from its admission until it has its outcome and its code has ended."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.not_admitted = NameState(NameFigures(), past_cap=False)
        self.tasks: dict[int, Task] = {}
        self.critical: dict[Task, None] = {}  # The long-lived ones.
        self.singletons: dict[Task, None] = {}
        self.names: dict[str, NameState] = {}
        self.figures: dict[str, NameFigures] = {}
        self.unfinished = 0  # Tasks with no outcome yet.
        self.jobs = 0  # The jobs among them.
        self.only_needed: dict[object, Task] = {}  # By spec: those that no user has added.
        self.job_waiters: Waiters = {}  # Woken when `jobs` reaches 0.
        self.idle_waiters: Waiters = {}  # Woken when `is_idle`.
        self.room_waiters: Waiters = {}  # Woken one at a time, when a task leaves.
        self.wide_room_waiters: Waiters = {}  # All at once: each needs room for its needs too.
        self.removed_lately = 0  # Since the last compaction that found no job left.
        self._recent: deque[Task] = deque(maxlen=RECENT_TASKS)
        self._cap = NameCap()

    def add(self, task: Task) -> None:
        policy = task.policy
        name = self.names.get(policy.name) or self._open_name(policy)
        task.note_admitted(name)
        name.active_tasks += 1
        self.unfinished += 1
        self.tasks[task.number] = task
        if not policy.long_lived:
            self.jobs += 1
            return
        name.figures.record_long_lived(died=False)
        if policy.critical:
            self.critical[task] = None
        if policy.singleton:
            self.singletons[task] = None

    def _open_name(self, policy: Policy) -> NameState:
        key = self._cap.key(policy.name, policy.long_lived)
        if key not in self.figures:
            self.figures[key] = NameFigures()
        self.names[policy.name] = NameState(self.figures[key], past_cap=key != policy.name)
        return self.names[policy.name]

    def count_outcome(self, task: Task) -> None:
        """A task has its outcome."""
        self.unfinished -= 1
        if task.policy.long_lived:
            self.critical.pop(task, None)
            if self.only_needed.get(task.policy.identity) is task:
                del self.only_needed[task.policy.identity]
        else:
            self.jobs -= 1
        if not self.jobs and self.job_waiters:
            wake_all(self.job_waiters)
        if (self.idle_waiters or self._runtime.closing) and self.is_idle():
            wake_all(self.idle_waiters)
            wake_all(self._runtime.changes)

    def mark_only_needed(self, task: Task) -> None:
        self.only_needed[task.policy.identity] = task

    def claim_needed(self, policy: Policy) -> Task | None:
        """The task of this spec that was only added for others. It now counts like any other."""
        return None if self._runtime.closing else self.only_needed.pop(policy.identity, None)

    def is_idle(self) -> bool:
        """Whether all tasks have ended, but for those that were only there to serve them."""
        return self.unfinished == len(self.only_needed)

    def remove(self, task: Task) -> None:
        """Free the name and the room of a task."""
        del self.tasks[task.number]
        self.removed_lately += 1
        self._recent.append(task)
        if task.policy.singleton:
            self.singletons.pop(task, None)
        name = task.name_state
        name.active_tasks -= 1
        if name.past_cap and not name.active_tasks:
            del self.names[task.policy.name]
        if self.room_waiters:
            self.offer_room()
        if self.wide_room_waiters:
            wake_all(self.wide_room_waiters)

    def offer_room(self) -> None:
        """Wake the first caller of `add_when_ready`. Waking all would take quadratic time."""
        if self.room_waiters:
            first = next(iter(self.room_waiters))
            del self.room_waiters[first]
            wake(first)

    def for_each(self, tasks: Iterable[Task], step: Callable[[Task], None]) -> None:
        """Call `step` for each that has no outcome yet. An error in it ends that task alone."""
        for task in list(tasks):
            if task.outcome is None:
                self._runtime.guarded(step, task)

    def holds(self, task: Task) -> bool:
        return self.tasks.get(task.number) is task

    def find(self, number: int) -> Task | None:
        """The task with this number, if it is active or one of the last that finished."""
        task = self.tasks.get(number)
        return task or next((each for each in self._recent if each.number == number), None)

    def find_stored(self, job_id: str) -> Task | None:
        """The latest task of this stored job, among the last that finished."""
        recent = reversed(self._recent)
        return next((task for task in recent if task.stored and task.stored.id == job_id), None)

    def compact(self) -> None:
        if not self.jobs:  # Amid a burst the tables cannot shrink fully, so its end must try again.
            self.removed_lately = 0
        compact(self.tasks, self.names, self.critical, self.singletons)
        for figures in self.figures.values():
            figures.compact()
