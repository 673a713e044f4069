"""The simple gates: permits, pools, abandoned code and needs."""

from abc import ABC, abstractmethod
from collections.abc import Reversible

from taskglass._engine.attempt import Gate, has_thread
from taskglass._engine.base import Clock, Runtime
from taskglass._engine.task import Task, started_tasks
from taskglass._model.declare.policy import Policy


class ReadyQueue(ABC):
    """What a gate that opens by itself needs from the dispatcher."""

    @abstractmethod
    def unblock(self, line: object) -> None:
        """Try the tasks in this line again, at the next launch."""

    @abstractmethod
    def reopen(self, line: object) -> None:
        """`unblock`, and launch now. Not while an attempt is being ended."""

    @abstractmethod
    def held_in(self, line: object) -> list[Reversible[Task]]:
        """The tasks that were refused under this key, in queues, each with its oldest first."""

    @abstractmethod
    def has_untried(self) -> bool:
        """Whether there are ready tasks that no gate has been asked about."""

    @abstractmethod
    def change_line(self, task: Task) -> None:
        """A gate now gives this held task another key."""


class ConcurrencyGate(Gate):
    """The permits: `max_concurrent`, of the supervisor and of each name. Workers need none."""

    def __init__(self, limit: int | None, queue: ReadyQueue) -> None:
        self._queue = queue
        self._reached: dict[object, set[int]] = {}  # Specs of one name may differ in their limit.
        self.is_limited = limit is not None
        self.free_permits = limit or 2**29  # The dispatcher offers no task while there are none.

    def applies_to(self, policy: Policy) -> bool:
        return not policy.worker

    def enter(self, task: Task) -> bool:
        limit = task.policy.max_concurrent
        if limit is not None and task.name_state.permits_held >= limit:
            self._reached.setdefault(task.name_state, set()).add(limit)
            return False
        self.free_permits -= 1
        task.name_state.permits_held += 1
        return True

    def leave(self, task: Task) -> None:
        self.free_permits += 1
        task.name_state.permits_held -= 1
        if self._reached:
            for limit in self._reached.pop(task.name_state, ()):
                self._queue.unblock((task.name_state, limit))

    def held_by(self, task: Task) -> str:
        return "concurrency"

    def line(self, task: Task) -> object:
        return task.name_state, task.policy.max_concurrent

    def holders(self, task: Task) -> list[Task]:
        name = task.name_state
        limit = task.policy.max_concurrent
        if limit is None or name.permits_held < limit:
            return []
        started = [each for each in started_tasks(name.figures) if each.name_state is name]
        holders = [each for each in started if each.state != "abandoned"]
        return holders if len(holders) >= name.permits_held else []  # Or one is about to begin.

    def change_free(self, permits: int) -> None:
        """An attempt lends its permit of the supervisor, or takes it back."""
        self.free_permits += permits


class PoolGate(Gate):
    """`max_threads` or `max_processes`. Workers have threads and processes of their own."""

    def __init__(self, run_in: str, *, limit: int, name: str) -> None:
        self._run_in = run_in
        self._limit = limit
        self._name = name
        self._inside: set[Task] = set()

    def applies_to(self, policy: Policy) -> bool:
        return policy.run_in == self._run_in and not policy.worker

    def enter(self, task: Task) -> bool:
        if room := self.has_room():
            self._inside.add(task)
        return room

    def has_room(self) -> bool:
        return len(self._inside) < self._limit

    def free_places(self) -> int:
        return self._limit - len(self._inside)

    def is_inside(self, task: Task) -> bool:
        return task in self._inside

    def force_in(self, task: Task) -> None:
        self._inside.add(task)

    def leave(self, task: Task) -> None:
        self._inside.discard(task)  # It may have left early: to wait, or to move to the loop.

    def held_by(self, task: Task) -> str:
        return self._name


class AbandonedGate(Gate):
    """Closed to a name with `max_threads` abandoned attempts, or each would leave one more.

    It applies to coroutines too, which leave threads behind through `to_thread`.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def enter(self, task: Task) -> bool:
        return task.name_state.figures.count("abandoned") < self._limit

    def held_by(self, task: Task) -> str:
        return "abandoned"

    def line(self, task: Task) -> object:
        return task.name_state.figures


class EarlierRunGate(Gate):
    """Closed to a long-lived spec while a thread that an earlier run abandoned works for it."""

    def __init__(self, abandoned: list[Task], runtime: Runtime, queue: ReadyQueue) -> None:
        self._runtime = runtime
        self._queue = queue
        self.abandoned = [task for task in abandoned if task.policy.long_lived and has_thread(task)]

    def applies_to(self, policy: Policy) -> bool:
        return any(task.policy.identity is policy.identity for task in self.abandoned)

    def enter(self, task: Task) -> bool:
        self.abandoned = [each for each in self.abandoned if has_thread(each)]
        if held := self.applies_to(task.policy):  # Its end is told only to its own run.
            look_again = self._runtime.clock.now() + 1
            self._runtime.timers.set(look_again, self._queue.reopen, self.line(task))
        return not held

    def held_by(self, task: Task) -> str:
        return "abandoned"

    def line(self, task: Task) -> object:
        return self, task.policy.identity


class NeedGate(Gate):
    """Open to the tasks that need a spec while its task is ready."""

    def __init__(self, name: str, clock: Clock) -> None:
        self._name = name
        self._clock = clock
        self.task: Task | None = None
        self.ready = False
        self.holding_since: float | None = None
        self.inside: dict[Task, None] = {}

    def follow(self, task: Task | None) -> None:
        self.task = task

    def set_ready(self, ready: bool) -> None:
        self.ready = ready
        self.forget_wait()

    def forget_wait(self) -> None:
        self.holding_since = None

    def obstacle(self, task: Task) -> str | None:
        return None if self.ready else self.held_by(task)

    def enter(self, task: Task) -> bool:
        if self.ready:
            self.inside[task] = None
        elif self.holding_since is None:
            self.holding_since = self._clock.now()
        return self.ready

    def leave(self, task: Task) -> None:
        self.inside.pop(task, None)

    def held_by(self, task: Task) -> str:
        return f"need:{self._name}"

    def holders(self, task: Task) -> list[Task]:
        return [] if self.ready or self.task is None else [self.task]
