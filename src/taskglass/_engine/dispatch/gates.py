"""What can hold a ready task back."""

import math
import time
from abc import ABC, abstractmethod

from taskglass._declare.policy import Policy
from taskglass._engine.base import Settings
from taskglass._engine.task import Task


class Gate(ABC):
    """An attempt starts once it has entered every gate that applies, and leaves them at its end."""

    @abstractmethod
    def applies_to(self, policy: Policy) -> bool:
        """Whether tasks of this policy must pass. The answer must not change."""

    @abstractmethod
    def enter(self, task: Task) -> bool:
        """Let the task in, or say that it must wait."""

    @abstractmethod
    def leave(self, task: Task) -> None:
        """Its attempt has ended or was withdrawn, or a later gate has held it."""

    @abstractmethod
    def held_by(self, task: Task) -> str:
        """What to tell users about a task that it has just refused."""

    def line(self, task: Task) -> object:
        """The key of the line that the task waits in. It moves when one of its own ends."""
        return self


class ConcurrencyGate(Gate):
    """The permits: `max_concurrent`, of the supervisor and of each name. Workers need none."""

    def __init__(self, limit: int | None) -> None:
        self.free_permits = limit or 2**29  # The dispatcher offers no task while there are none.

    def applies_to(self, policy: Policy) -> bool:
        return not policy.worker

    def enter(self, task: Task) -> bool:
        limit = task.policy.max_concurrent
        if limit is not None and task.name_state.permits_held >= limit:
            return False
        self.free_permits -= 1
        task.name_state.permits_held += 1
        return True

    def leave(self, task: Task) -> None:
        self.free_permits += 1
        task.name_state.permits_held -= 1

    def held_by(self, task: Task) -> str:
        return "concurrency"

    def line(self, task: Task) -> object:
        return task.name_state


class PoolGate(Gate):
    """`max_threads` or `max_processes`. Workers have threads and processes of their own."""

    def __init__(self, run_in: str, limit: int) -> None:
        self._run_in, self._limit = run_in, limit
        self._inside: set[Task] = set()

    def applies_to(self, policy: Policy) -> bool:
        return policy.run_in == self._run_in and not policy.worker

    def enter(self, task: Task) -> bool:
        if room := len(self._inside) < self._limit:
            self._inside.add(task)
        return room

    def leave(self, task: Task) -> None:
        self._inside.discard(task)  # An attempt that moves to the loop leaves early.

    def held_by(self, task: Task) -> str:
        return "threads" if self._run_in == "thread" else "processes"


class AbandonedGate(Gate):
    """Closed to a name with `max_threads` abandoned attempts, or each would leave one more."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def applies_to(self, policy: Policy) -> bool:
        return True  # A coroutine leaves a thread behind too, through `to_thread`.

    def enter(self, task: Task) -> bool:
        return task.name_state.figures.count("abandoned") < self._limit

    def leave(self, task: Task) -> None:
        pass

    def held_by(self, task: Task) -> str:
        return "abandoned"

    def line(self, task: Task) -> object:
        return task.name_state.figures


class LeaderGate(Gate):
    """Open to singletons while this process leads. Those that it holds stand by."""

    def __init__(self) -> None:
        self.leading = False
        self.lease_ends = math.inf  # On time.monotonic, even in virtual time.

    def applies_to(self, policy: Policy) -> bool:
        return policy.singleton

    def is_open(self) -> bool:
        # A process that was frozen may get here before the thread that watches the lease wakes.
        return self.leading and time.monotonic() < self.lease_ends

    def enter(self, task: Task) -> bool:
        return self.is_open()

    def leave(self, task: Task) -> None:
        pass

    def held_by(self, task: Task) -> str:
        return "leader"


class Gates:
    """All the gates of a run."""

    def __init__(self, settings: Settings) -> None:
        self.concurrency = ConcurrencyGate(settings.max_concurrent)
        self.threads = PoolGate("thread", settings.max_threads)
        self.leader = LeaderGate()
        abandoned = AbandonedGate(settings.max_threads)
        processes = PoolGate("process", settings.max_processes)
        self._all: list[Gate] = [self.leader, abandoned, self.concurrency, self.threads, processes]
        self._last_policy: Policy | None = None
        self._last_gates: list[Gate] = []

    def of(self, policy: Policy) -> list[Gate]:
        """Those that apply."""
        if policy is not self._last_policy:
            self._last_gates = [gate for gate in self._all if gate.applies_to(policy)]
            self._last_policy = policy
        return self._last_gates
