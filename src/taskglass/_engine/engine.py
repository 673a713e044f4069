"""Wires the parts of one run together, and is the way in for calls that change a task."""

from asyncio import Future
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from taskglass._delivery.bus import Bus
from taskglass._engine.base import Phase, Runtime, Settings
from taskglass._engine.dispatch import Dispatcher, Slots
from taskglass._engine.lifecycle.admission import Admission
from taskglass._engine.lifecycle.attempts import Attempts
from taskglass._engine.lifecycle.block import Block
from taskglass._engine.lifecycle.children import ChildGroup, ChildGroups
from taskglass._engine.lifecycle.deadlocks import Deadlocks
from taskglass._engine.lifecycle.faults import Faults
from taskglass._engine.lifecycle.leadership import Leadership
from taskglass._engine.lifecycle.lifecycle import Lifecycle
from taskglass._engine.lifecycle.losses import Losses
from taskglass._engine.lifecycle.needs import Needs
from taskglass._engine.lifecycle.steering import Steering, is_ending
from taskglass._engine.lifecycle.stored_jobs import StoredJobs
from taskglass._engine.lifecycle.waits import Waits
from taskglass._engine.resolver import Resolver
from taskglass._engine.task import Events, Registry, Task, TaskIds
from taskglass._engine.variables import Variables
from taskglass._model.declare import checks
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import ConfigError
from taskglass._model.words import SlotPolicy
from taskglass._util.lock import perform
from taskglass._util.waiting import Waiters


class Engine:
    """Any thread may call it. Its methods take the lock themselves.

    A signal handler or a finalizer may call while its own thread holds the lock, in the middle of
    a change. Such a call is put off until that change is complete.
    """

    def __init__(
        self,
        settings: Settings,
        resolver: Resolver,
        bus: Bus,
        previous: "Engine | None",
        on_critical: Callable[[], None] | None,
        handle_type: Any,
        context_of: Callable[[Any], Any],
    ) -> None:
        self.settings = settings
        self.bus = bus
        self.lock = bus.lock
        self._resolver = resolver
        self._variables = Variables(settings.carry)
        self._handle_type = handle_type
        self.ids: TaskIds = previous.ids if previous else TaskIds()
        self.slots: Slots = previous.slots if previous else Slots()
        self.runtime = runtime = Runtime(settings, bus.lock, bus.changes, self._on_error)
        self.events = events = Events(settings.name, bus, runtime.clock, self.ids)
        self.registry: Registry = Registry(runtime, self)
        registry = self.registry
        left_over = previous.left_over() if previous else []
        self.dispatcher: Dispatcher = Dispatcher(runtime, events, self, left_over)
        self.block = block = Block(runtime)
        self.losses = losses = Losses(runtime, on_critical)
        dispatcher = self.dispatcher
        slots = self.slots
        leader = self.dispatcher.gates.leader
        self.lifecycle = lifecycle = Lifecycle(
            runtime, events, registry, dispatcher, slots, losses, block
        )
        self.attempts = attempts = Attempts(
            runtime, events, dispatcher, lifecycle, context_of, self._variables.for_process
        )
        self.stopper = stopper = attempts.stopper
        self.steering = steering = Steering(runtime, events, lifecycle, stopper)
        self.needs = needs = Needs(runtime, events, registry, dispatcher, lifecycle, stopper)
        self.children = ChildGroups(runtime, steering, stopper)
        self.waits = Waits(dispatcher, slots, runtime.clock)
        self.admission: Admission = Admission(
            runtime,
            events,
            registry,
            slots,
            lifecycle,
            dispatcher,
            steering,
            needs,
            block,
            self._missing_needs,
        )
        self.leadership = Leadership(runtime, events, registry, leader, lifecycle, stopper, needs)
        self.stored = StoredJobs(
            runtime=runtime,
            events=events,
            registry=registry,
            gates=dispatcher.gates,
            admission=self.admission,
            lifecycle=lifecycle,
            needs=needs,
            stopper=stopper,
        )
        self.deadlocks = Deadlocks(runtime, self)
        self.faults = Faults(runtime, registry, dispatcher, lifecycle, attempts)

    def left_over(self) -> list[Task]:
        """Once the run has ended: the tasks that it, or one before it, has abandoned."""
        return [*self.registry.tasks.values(), *self.dispatcher.gates.earlier_run.abandoned]

    def add(
        self,
        spec: Any,
        args: Any,
        delay: Any,
        labels: Any,
        priority: Any,
        slot: str | None = None,
        when_busy: SlotPolicy | None = None,
        group: ChildGroup | None = None,
    ) -> Any:
        """Make a task of a spec or a function, and return its handle."""
        policy = self._resolver.policy_for(spec, len(args))
        lock = self.lock
        if policy.run_in == "process":
            self._resolver.check_arguments(policy, args)
        start = policy.delay if delay is None else checks.start_delay("delay", delay)
        context = self._variables.base if policy.long_lived else self._variables.for_job()
        task = self._new_task(spec, args, context, policy, slot)
        handle = task.handle
        if labels is not None or priority is not None or group is not None:
            self._customize(task, labels, priority, group)
        if lock.held_here():
            self._put_off(task, self.admission.admit_or_reject, task, start, when_busy)
            return handle
        as_declared = policy.long_lived and not (args or slot or task.details or delay is not None)
        try:
            with lock.mutex:
                if as_declared and (needed := self.registry.claim_needed(policy)) is not None:
                    return needed.handle
                self.admission.admit(task, start, when_busy)
                actions = lock.take_actions()
        except BaseException as error:
            if self.registry.holds(task):
                self._on_error(task, error)
            else:  # It was refused.
                task.release()
            raise
        if actions is not None:
            perform(actions)
        return handle

    def _customize(self, task: Task, labels: Any, priority: Any, group: ChildGroup | None) -> None:
        details = task.ensure_details()
        inherited = task.policy.labels
        if group is not None:
            parent = group.parent.task
            if task.policy.long_lived:
                raise ConfigError(
                    f"{task.policy.name} is long-lived, so a block that waits for it would never"
                    " end. Add it with sup.add(), or list it in needs=[...]."
                )
            if parent.labels is not None:
                inherited = checks.labels("labels", inherited, parent.labels)
            if "priority" not in task.policy.given:
                details.priority = parent.priority
        if labels is not None or inherited is not task.policy.labels:
            details.labels = self._resolver.labels_for(labels, inherited) or checks.NO_LABELS
        if priority is not None:
            details.priority = checks.head_start("priority", priority)
        if group is not None:
            group.adopt(task, self.ids.of(group.parent.task))

    def add_at_start(self, spec: Any, policy: Policy) -> Any:
        """Add one of the supervisor's own specs. For this one, hold the lock."""
        if (needed := self.registry.claim_needed(policy)) is not None:
            return needed.handle
        task = self._new_task(spec, (), self._variables.base, policy, None)
        handle = task.handle
        self.runtime.guarded(partial(self.admission.add, delay=policy.delay), task)
        return handle

    def new_stored_task(
        self,
        spec: Any,
        policy: Policy,
        *,
        args: Any,
        context: Context | None,
        labels: Any,
        priority: float,
        slot: str | None,
    ) -> Task:
        """For `stored.add`. Its `context` is a copy of `start_context()`. Needs no lock."""
        task = self._new_task(spec, args, context or self._variables.base, policy, slot)
        self._customize(task, labels, priority or None, None)
        return task

    def start_context(self) -> Context:
        """A copy of the context in which the supervisor started."""
        return self._variables.base.copy()

    def find(self, task_id: object) -> Task | None:
        """The task with this id, if it is active or one of the last that finished."""
        with self.lock.mutex:
            if (number := self.ids.number(task_id)) is not None:
                return self.registry.find(number)
            if isinstance(task_id, str):
                return self.stored.active.get(task_id) or self.registry.find_stored(task_id)
            return None

    def _missing_needs(self, policy: Policy) -> list[Task]:
        missing = self._resolver.needs_of([policy], self.needs.task_of)
        return [self._new_task(spec, (), self._variables.base, its, None) for spec, its in missing]

    def _new_task(
        self, spec: Any, args: Any, context: Any, policy: Policy, slot: str | None
    ) -> Task:
        fn = spec._fn if type(spec) is TaskSpec else spec
        name = self.registry.not_admitted
        now = self.runtime.clock.now()
        handle = self._handle_type()
        number = self.ids.next_number()
        task = Task(number, handle, fn, args, context, policy, slot, name, now)
        handle._task = task
        handle._ending = None
        return task

    def steer(self, change: Callable[..., bool], task: Task, *args: Any) -> bool:
        """Call a method of `steering`. One that is put off counts as done, if the task is live."""
        if task.state == "new":  # Its `add` was put off.
            self.runtime.loop.post(self.steer, change, task, *args)
        elif self.lock.held_here():
            self._put_off(task, change, task, *args)
        else:
            return bool(self._change(task, change, task, *args))
        return not is_ending(task)

    def change(self, subject: object, change: Callable[..., object], *args: Any) -> None:
        """Call `change` under the lock. An error in it ends `subject`, a task or an attempt."""
        if self.lock.held_here():
            self._put_off(subject, change, *args)
        else:
            self._change(subject, change, *args)

    def request_shutdown(self, phase: Phase = Phase.DRAINING) -> None:
        """Close admission, and wake the task that carries out the shutdown from this phase on."""
        self.change(None, self.runtime.advance, phase)
        self._wake_loop()

    def outcome_waiters(self, task: Task) -> Waiters:
        """Woken at the task's outcome. For this one, hold the lock."""
        if task.outcome is None:
            self.deadlocks.refuse_own_outcome(task)
        return task.outcome_waiters()

    def outcome_future(self, task: Task) -> Future[None] | None:
        """A future of the caller's loop that resolves at the outcome; `None` if that has come."""
        with self.lock.mutex:
            if task.outcome is not None:
                return None
            future: Future[None] = Future()
            self.outcome_waiters(task)[future] = None
            return future

    def _change(self, subject: object, change: Callable[..., object], *args: Any) -> object:
        return self.lock.run(self._guarded, subject, change, args)

    def _guarded(self, subject: object, change: Callable[..., object], args: Any) -> object:
        try:
            return change(*args)
        except BaseException as error:
            self._on_error(subject, error)
            raise

    def _put_off(self, subject: object, change: Callable[..., object], *args: Any) -> None:
        self.lock.after_release(partial(self._change, subject, change, *args))
        self._wake_loop()

    def _wake_loop(self) -> None:
        """A signal may have interrupted its sleep, or a reader, which performs no actions."""
        self.runtime.loop.post(self.lock.run, self.dispatcher.refill)

    def _on_error(self, subject: Any, error: BaseException) -> None:
        self.lock.outside(partial(self._handle_error, subject, error))

    def _handle_error(self, subject: object, error: BaseException) -> None:
        self.faults.handle(subject, error)
        if not isinstance(error, Exception):  # A signal handler raised it, to end the program.
            raise error
