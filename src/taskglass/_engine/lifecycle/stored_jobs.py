"""The jobs that a queue has given this process, and how many more it could start."""

from collections.abc import Callable
from typing import Final

from taskglass._engine.attempt import attempt_of, running_attempt
from taskglass._engine.attempt.stopping import Stopper
from taskglass._engine.base import MOST_IF_UNBOUNDED, Phase, Runtime
from taskglass._engine.dispatch.gate_set import Gates
from taskglass._engine.dispatch.limits import LimitGate
from taskglass._engine.lifecycle.admission import Admission
from taskglass._engine.lifecycle.block import Block
from taskglass._engine.lifecycle.lifecycle import Lifecycle
from taskglass._engine.lifecycle.needs import Needs
from taskglass._engine.task import Ending, Events, Failure, Registry, Task, Watcher
from taskglass._model.declare.policy import Policy
from taskglass._model.words import OutcomeKind
from taskglass._util.waiting import wake_all

MOST_WAITING: Final = 256  # Of one name, for other tasks.


class StoredJobs(Watcher):
    """All that a queue knows of the engine, with `Engine.new_stored_task`."""

    def __init__(
        self,
        *,
        runtime: Runtime,
        events: Events,
        registry: Registry,
        gates: Gates,
        admission: Admission,
        lifecycle: Lifecycle,
        needs: Needs,
        stopper: Stopper,
        block: Block,
    ) -> None:
        self._runtime = runtime
        self._events = events
        self._registry = registry
        self._gates = gates
        self._admission = admission
        self._lifecycle = lifecycle
        self._needs = needs
        self._stopper = stopper
        self._block = block
        self.active: dict[str, Task] = {}  # By id, until their code has ended.
        self.unsaved = 0  # Their code has ended.
        self._ended: list[Task] = []
        self._waits: dict[object, tuple[Task, str]] = {}  # Who waits, and for which name.
        self._on_ended: Callable[[], None] | None = None

    def listen(self, on_ended: Callable[[], None]) -> None:
        """Call this, under the lock, when `take_ended` first has something, and when all have."""
        self._on_ended = on_ended

    def prepare(self, policy: Policy) -> None:
        """Jobs of this policy may come, so what they need must start."""
        self._admission.prepare(policy)

    def gate_of(self, limit: str) -> LimitGate:
        """For a limit of a policy that has been prepared."""
        return self._gates.limits[limit]

    def room_for(self, policy: Policy) -> int:
        """How many jobs of this policy could start now, if their limits allow it."""
        if self._runtime.phase is not Phase.RUNNING or not self._needs.are_ready_for(policy):
            return 0
        settings = self._runtime.settings
        name = self._registry.names.get(policy.name)
        if name is not None and name.figures.count("abandoned") >= settings.max_threads:
            return 0
        if self._block.leaving and not self._is_awaited_by_block(policy.name):
            return 0
        unlaunched = [task.policy for task in self.active.values() if task.attempt is None]
        rooms = [
            settings.max_tasks - len(self._registry.tasks),
            self._gates.concurrency.free_permits - len(unlaunched),
        ]
        if policy.max_concurrent is not None:
            of_its_name = sum(each.name == policy.name for each in unlaunched)
            rooms.append(policy.max_concurrent - of_its_name - (name.permits_held if name else 0))
        if policy.run_in != "loop":
            pool = self._gates.threads if policy.run_in == "thread" else self._gates.processes
            rooms.append(pool.free_places() - sum(p.run_in == policy.run_in for p in unlaunched))
        if settings.max_concurrent is None and _is_unbounded(policy):
            tasks = self.active.values()
            rooms.append(MOST_IF_UNBOUNDED - sum(_counts_as_unbounded(task) for task in tasks))
        if not any(awaited == policy.name for _, awaited in self._waits.values()):
            rooms.append(self._room_to_wait(policy.name))
        return max(min(rooms), 0)

    def _is_awaited_by_block(self, name: str) -> bool:
        waits = self._waits.values()
        return any(awaited == name and task in self._block.awaited for task, awaited in waits)

    def _room_to_wait(self, name: str) -> int:
        """A job that waits lends its room, so parents would be taken until no child fitted in."""
        most = max(min(MOST_WAITING, self._runtime.settings.max_tasks // 4), 1)
        waiting = sum(is_waiting(task) for task in self.active.values() if task.policy.name == name)
        return most - waiting if waiting else self._runtime.settings.max_tasks

    def begin_wait(self, wait: object, task: Task, name: str) -> None:
        """The task waits for a stored job of this name, which must therefore find room."""
        self._waits[wait] = task, name

    def end_wait(self, wait: object) -> None:
        self._waits.pop(wait, None)

    def add(self, task: Task, failure: Failure | None = None) -> None:
        """Run the job. With a `failure`, it ends as `failed` without an attempt."""
        self.active[self._events.ids.of(task)] = task
        task.watch(self)
        if failure is None:
            self._admission.admit_or_reject(task, None, None)
            if self._block.leaving:
                self._block.include(task)
        else:
            self._admission.end_unstarted(task, Ending(OutcomeKind.FAILED, failure=failure))

    def stop_all(self, grace: float) -> None:
        """The lease is running out. A thread may still succeed, so it is only told."""
        self.give_back_unstarted()
        for task in list(self.active.values()):
            if (attempt := running_attempt(task)) is not None:
                if task.stored is not None:
                    task.stored.note_lost_lease()
                forced = attempt.run_in != "thread"
                self._stopper.interrupt(attempt, grace if forced else None, urgent=True)

    def give_back_unstarted(self) -> None:
        for task in list(self.active.values()):
            if running_attempt(task) is None and task.outcome is None:
                self._give_back(task)

    def give_back_if_held(self, task: Task) -> None:
        """A breaker has opened, or a pause begun, since its claim. It would take up room here."""
        gates = [self._gates.limits[limit.name] for limit in task.policy.limits]
        waits = task.attempt is None and task.outcome is None
        if waits and any(gate.holds_for_long(task) for gate in gates):
            self._give_back(task)

    def _give_back(self, task: Task) -> None:
        self._lifecycle.withdraw(task)
        self._lifecycle.leave_undone(task)

    def on_outcome(self, task: Task, ending: Ending) -> None:
        if task.stored is not None:
            task.stored.end(ending)
            if task.attempt is None:
                self._note_ended(task)

    def on_retired(self, task: Task) -> None:
        if task.stored is not None and task.stored.ending is not None:  # It was abandoned.
            self._note_ended(task)

    def _note_ended(self, task: Task) -> None:
        del self.active[self._events.ids.of(task)]
        self._ended.append(task)
        self.unsaved += 1
        if self._on_ended is not None and (len(self._ended) == 1 or not self.active):
            self._on_ended()

    def has_ended(self) -> bool:
        return bool(self._ended)

    def take_ended(self) -> list[Task]:
        """Those whose code has ended since the last call. Save them, then call `announce`."""
        ended = self._ended
        self._ended = []
        return ended

    def announce(self, task: Task, ending: Ending) -> None:
        """Emit the job's last event in this process."""
        if task.stored is not None:
            task.stored.end(ending)
        if not self._runtime.ended:
            self._events.task_finished(task, ending, self._runtime.clock.now())
        self.unsaved -= 1
        if not self.unsaved and self._runtime.closing:
            wake_all(self._runtime.changes)


def _is_unbounded(policy: Policy) -> bool:
    return policy.run_in == "loop" and policy.max_concurrent is None


def _counts_as_unbounded(task: Task) -> bool:
    """One that waits for other tasks does not, since it may be waiting for a stored job."""
    return _is_unbounded(task.policy) and not is_waiting(task)


def is_waiting(task: Task) -> bool:
    """Whether its attempt waits for other tasks."""
    attempt = attempt_of(task)
    return attempt is not None and attempt.is_waiting()
