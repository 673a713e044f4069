"""Lets a task in, or says why not: `add`, and `submit` with its slot policies."""

from collections.abc import Callable, Sequence

from taskglass._engine.attempt import CURRENT
from taskglass._engine.base import Phase, Runtime, Settings
from taskglass._engine.dispatch import Dispatcher, Slots
from taskglass._engine.dispatch.gate_set import check_limits
from taskglass._engine.lifecycle.block import Block
from taskglass._engine.lifecycle.lifecycle import Lifecycle
from taskglass._engine.lifecycle.needs import Needs
from taskglass._engine.lifecycle.steering import Steering
from taskglass._engine.task import Ending, Events, Failure, Registry, Task
from taskglass._model.declare.checks import UnixTime
from taskglass._model.declare.policy import Policy
from taskglass._model.errors import CapacityError, ConfigError, DuplicateTaskError, NotRunningError
from taskglass._model.report.failures import describe
from taskglass._model.words import EventKind, OutcomeKind, Rejection, SlotPolicy

_REJECTIONS: dict[type[Exception], Rejection] = {
    CapacityError: Rejection.QUEUE_FULL,
    DuplicateTaskError: Rejection.SLOT_BUSY,
    NotRunningError: Rejection.SHUTTING_DOWN,
}


class Admission:
    """A refusal is raised before anything has changed."""

    def __init__(
        self,
        *,
        runtime: Runtime,
        events: Events,
        registry: Registry,
        slots: Slots,
        lifecycle: Lifecycle,
        dispatcher: Dispatcher,
        steering: Steering,
        needs: Needs,
        block: Block,
        missing_needs: Callable[[Policy], list[Task]],
    ) -> None:
        self._runtime = runtime
        self._events = events
        self._registry = registry
        self._slots = slots
        self._lifecycle = lifecycle
        self._dispatcher = dispatcher
        self._steering = steering
        self._needs = needs
        self._missing_needs = missing_needs
        self._block = block
        self._max_tasks = runtime.settings.max_tasks

    def admit(
        self, task: Task, delay: float | UnixTime | None, when_busy: SlotPolicy | None
    ) -> None:
        """Take in a task: by its slot if it has one. A slot's refusal is its outcome."""
        runtime = self._runtime
        registry = self._registry
        slot = _slot_in_memory(task)
        accepted = runtime.phase is Phase.RUNNING or self._accepts_late(task.policy, delay)
        if not accepted and (slot is None or runtime.ended or not runtime.closing):
            raise not_running(runtime.settings.name, runtime.closing and not runtime.ended)
        if len(registry.tasks) >= self._max_tasks:
            raise _full(runtime.settings)
        if slot is None and task.policy.unique:
            self._refuse_duplicate(task.policy)
        self.add(task, delay)
        if slot is not None and accepted:
            self._take_slot(task, slot, when_busy)
        elif slot is not None:
            self._lifecycle.reject(task, Rejection.SHUTTING_DOWN)
        if task.details is not None:
            for watcher in task.watchers:
                watcher.on_added(task)
        if self._block.leaving:
            self._block.note_added(task)

    def _refuse_duplicate(self, policy: Policy) -> None:
        if (name := self._registry.names.get(policy.name)) is not None and name.active_tasks:
            raise _duplicate(policy)

    def admit_or_reject(
        self, task: Task, delay: float | UnixTime | None, when_busy: SlotPolicy | None
    ) -> None:
        """`admit`, for a caller that has returned already: any refusal is the outcome."""
        try:
            self.admit(task, delay, when_busy)
        except (CapacityError, ConfigError, DuplicateTaskError, NotRunningError) as error:
            error.__context__ = None  # That of the interrupted code, whose text is not ours to ask.
            failure = Failure(error, describe(error, self._runtime.masker))
            why = _REJECTIONS.get(type(error))
            kind = OutcomeKind.REJECTED if why else OutcomeKind.FATAL
            self.end_unstarted(task, Ending(kind, failure=failure, rejection=why))

    def end_unstarted(self, task: Task, ending: Ending) -> None:
        """Give a new task its outcome at once."""
        self._register(task)
        self._lifecycle.finish(task, ending)

    def add(self, task: Task, delay: float | UnixTime | None) -> None:
        """Take in a task, after what it needs. One with a slot is left for the caller to place."""
        policy = task.policy
        slot = _slot_in_memory(task)
        if policy.needs or policy.limits:
            self.prepare(policy)
        self._register(task)
        if policy.long_lived or policy.needs:
            self._needs.note_added(task)
        if delay is None and not policy.long_lived and slot is None:
            task.move("ready")
            self._dispatcher.offer(task)
        else:
            self._lifecycle.timing.set_first_due(task, delay)
            if slot is None:
                self._lifecycle.plan(task, announce=True)

    def prepare(self, policy: Policy) -> None:
        """Add the tasks that it needs, and the gates of its limits."""
        if policy.needs and not self._runtime.closing and (missing := self._missing_needs(policy)):
            self._add_needs(policy, missing)
        else:
            self._dispatcher.gates.add_limits(policy.limits)

    def _add_needs(self, dependent: Policy, missing: list[Task]) -> None:
        policies = [task.policy for task in missing]
        if len(self._registry.tasks) + len(missing) >= self._max_tasks:
            raise _full(self._runtime.settings)
        for policy in policies:
            if policy.unique:
                self._refuse_duplicate(policy)
        policies.append(dependent)
        _check_names(policies)
        self._dispatcher.gates.add_limits([limit for each in policies for limit in each.limits])
        for task in missing:
            self._registry.mark_only_needed(task)
            self.add(task, task.policy.delay)

    def _register(self, task: Task) -> None:
        self._registry.add(task)
        if "task_added" in self._events.bus.wanted:
            self._events.emit(EventKind.TASK_ADDED, task)

    def _accepts_late(self, policy: Policy, delay: float | UnixTime | None) -> bool:
        """In the first half of the grace, a running attempt may still add a job that can start."""
        caller = CURRENT.get(None)
        return (
            self._runtime.phase is Phase.DRAINING
            and caller is not None
            and self._registry.holds(caller.task)
            and caller.under_way
            and policy.finishes_at_shutdown
            and not delay
        )

    def _take_slot(self, task: Task, slot: str, when_busy: SlotPolicy | None) -> None:
        slots = self._slots
        lifecycle = self._lifecycle
        if (owner := slots.owners.get(slot)) is None:
            slots.take(slot, task)
            lifecycle.plan(task, announce=True)
        elif when_busy == "drop":
            lifecycle.reject(task, Rejection.SLOT_BUSY)
        elif when_busy == "replace":
            if (head := slots.head(slot)) is not None:
                lifecycle.withdraw(head)
                lifecycle.reject(head, Rejection.SUPERSEDED)
            lifecycle.enqueue(task, slot, first=True)
            self._steering.cancel(owner, "replaced")
        elif slots.waiting(slot) >= self._runtime.settings.max_slot_queue:
            lifecycle.reject(task, Rejection.QUEUE_FULL)
        else:
            lifecycle.enqueue(task, slot, first=False)


def check_all(settings: Settings, policies: Sequence[Policy]) -> None:
    """Raise now what adding these to an empty supervisor would raise."""
    if len(policies) > settings.max_tasks:
        raise _full(settings)
    check_limits(limit for policy in policies for limit in policy.limits)
    _check_names(policies)


def _check_names(policies: Sequence[Policy]) -> None:
    names = set()
    for policy in policies:
        if policy.unique and policy.name in names:
            raise _duplicate(policy)
        names.add(policy.name)


def not_running(name: str, shutting_down: bool = False) -> NotRunningError:
    """The error for a task that came too early or too late."""
    if shutting_down:
        return NotRunningError(f"Supervisor {name} is shutting down and takes no new tasks.")
    return NotRunningError(
        f"Supervisor {name} is not running. Use it inside `async with sup:` (`with sup:` in a"
        " program with no event loop), or pass Supervisor(specs=[...]) to add tasks as it starts."
    )


def _duplicate(policy: Policy) -> DuplicateTaskError:
    return DuplicateTaskError(
        f"A task named {policy.name} is active already. Cancel and await it first, choose another"
        " name, or pass unique=False."
    )


def _full(settings: Settings) -> CapacityError:
    return CapacityError(
        f"Supervisor {settings.name} is at its limit of max_tasks={settings.max_tasks}. Use"
        " `await sup.add_when_ready(...)` to wait for room, or raise max_tasks."
    )


def _slot_in_memory(task: Task) -> str | None:
    """A stored job's slot is kept by the database."""
    return None if task.slot is None or task.stored is not None else task.slot
