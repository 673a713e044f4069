"""Wires the parts of one run together, and is the way in for calls that change a task."""

from asyncio import Future
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any, Protocol, cast

from taskglass._delivery.bus import Bus
from taskglass._engine.attempt import Attempt, AttemptOwner
from taskglass._engine.base import Phase, Runtime, Settings
from taskglass._engine.dispatch import Dispatcher, Slots
from taskglass._engine.lifecycle.admission import Admission
from taskglass._engine.lifecycle.arrivals import Arrivals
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
from taskglass._engine.task import Ending, Events, Registry, Task, TaskIds
from taskglass._engine.variables import Variables
from taskglass._model.declare import checks
from taskglass._model.declare.limits import checked_costs
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import ConfigError
from taskglass._model.words import SlotPolicy
from taskglass._util.lock import perform
from taskglass._util.waiting import Waiters


class BlankHandle(Protocol):
    """A new `TaskHandle`, which the engine fills in."""

    _engine: "Engine"
    _task: Task
    _ending: Ending | None


def engine_of(attempt: Attempt) -> "Engine":
    return cast("Engine", attempt.owner)


class Engine(AttemptOwner):
    """Any thread may call it. Its methods take the lock themselves.

    A signal handler or a finalizer may call while its own thread holds the lock, in the middle of
    a change. Such a call is put off until that change is complete.
    """

    def __init__(
        self,
        *,
        settings: Settings,
        resolver: Resolver,
        bus: Bus,
        previous: "Engine | None",
        on_critical: Callable[[], None] | None,
        new_handle: Callable[[], BlankHandle],
        context_of: Callable[[Attempt], object],
    ) -> None:
        self.settings = settings
        self.bus = bus
        self.lock = bus.lock
        self._resolver = resolver
        self._variables = Variables(settings.carry)
        self._new_handle = new_handle
        self.ids: TaskIds = previous.ids if previous else TaskIds()
        self.slots: Slots = previous.slots if previous else Slots()
        self.runtime: Runtime = Runtime(
            settings, lock=bus.lock, changes=bus.changes, on_error=self._on_error
        )
        self.events = Events(settings.name, bus=bus, clock=self.runtime.clock, ids=self.ids)
        self.registry: Registry = Registry(self.runtime)
        left_over = previous.left_over() if previous else []
        self.dispatcher: Dispatcher = Dispatcher(
            self.runtime, self.events, owner=self, left_over=left_over
        )
        self.block = Block(self.runtime, self.slots)
        self.losses = Losses(self.runtime, on_critical)
        self.lifecycle = Lifecycle(
            runtime=self.runtime,
            events=self.events,
            registry=self.registry,
            dispatcher=self.dispatcher,
            slots=self.slots,
            losses=self.losses,
            block=self.block,
        )
        self.attempts = Attempts(
            runtime=self.runtime,
            events=self.events,
            dispatcher=self.dispatcher,
            lifecycle=self.lifecycle,
            context_of=context_of,
            carried=self._variables.for_process,
        )
        self.stopper = self.attempts.stopper
        self.steering = Steering(
            runtime=self.runtime, events=self.events, lifecycle=self.lifecycle, stopper=self.stopper
        )
        self.needs = Needs(
            runtime=self.runtime,
            events=self.events,
            registry=self.registry,
            dispatcher=self.dispatcher,
            lifecycle=self.lifecycle,
            stopper=self.stopper,
        )
        self.children = ChildGroups(self.runtime, self.steering, self.stopper)
        self.waits = Waits(self.dispatcher, self.slots, self.runtime.clock)
        self.admission: Admission = Admission(
            runtime=self.runtime,
            events=self.events,
            registry=self.registry,
            slots=self.slots,
            lifecycle=self.lifecycle,
            dispatcher=self.dispatcher,
            steering=self.steering,
            needs=self.needs,
            block=self.block,
            missing_needs=self._missing_needs,
        )
        self.leadership = Leadership(
            runtime=self.runtime,
            events=self.events,
            registry=self.registry,
            gate=self.dispatcher.gates.leader,
            lifecycle=self.lifecycle,
            stopper=self.stopper,
            needs=self.needs,
        )
        self.stored = StoredJobs(
            runtime=self.runtime,
            events=self.events,
            registry=self.registry,
            gates=self.dispatcher.gates,
            admission=self.admission,
            lifecycle=self.lifecycle,
            needs=self.needs,
            stopper=self.stopper,
            block=self.block,
        )
        self.deadlocks = Deadlocks(self.runtime, self)
        self.faults = Faults(
            runtime=self.runtime,
            registry=self.registry,
            dispatcher=self.dispatcher,
            lifecycle=self.lifecycle,
            attempts=self.attempts,
        )

    def left_over(self) -> list[Task]:
        """Once the run has ended: the tasks that it, or one before it, has abandoned."""
        return [*self.registry.tasks.values(), *self.dispatcher.gates.earlier_run.abandoned]

    def add(
        self,
        spec: Any,
        args: Any,
        *,
        delay: Any,
        labels: Any,
        priority: Any,
        cost: Any = None,
        slot: str | None = None,
        when_busy: SlotPolicy | None = None,
        group: ChildGroup | None = None,
        arrivals: Arrivals | None = None,
    ) -> Any:
        """Make a task of a spec or a function, and return its handle."""
        policy = self._resolver.policy_for(spec, len(args))
        lock = self.lock
        if policy.run_in == "process":
            self._resolver.check_arguments(policy, args)
        start = policy.delay if delay is None else checks.start_delay("delay", delay)
        context = self._variables.base if policy.long_lived else self._variables.for_job()
        task = self._new_task(spec, policy, args=args, context=context, slot=slot)
        handle = task.handle
        if cost is not None:
            task.use_costs(checked_costs(cost, policy.name, policy.limits))
        if labels is not None or priority is not None or group is not None:
            self._customize(task, labels=labels, priority=priority, group=group)
        if arrivals is not None:
            arrivals.follow(task, args[0])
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
            lock.release_if_leaked()
            if self.registry.holds(task):
                self._on_error(task, error)
            else:  # It was refused.
                task.release()
            raise
        if actions is not None:
            perform(actions)
        return handle

    def _customize(
        self, task: Task, *, labels: Any, priority: Any, group: ChildGroup | None
    ) -> None:
        task.ensure_details()  # It is no longer simply as its spec declares it.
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
                task.use_priority(parent.priority)
        if labels is not None or inherited is not task.policy.labels:
            task.use_labels(self._resolver.labels_for(labels, inherited) or checks.NO_LABELS)
        if priority is not None:
            task.use_priority(checks.head_start("priority", priority))
        if group is not None:
            group.adopt(task, self.ids.of(group.parent.task))

    def add_at_start(self, spec: Any, policy: Policy) -> Any:
        """Add one of the supervisor's own specs. For this one, hold the lock."""
        if (needed := self.registry.claim_needed(policy)) is not None:
            return needed.handle
        task = self._new_task(spec, policy)
        handle = task.handle
        self.runtime.guarded(partial(self.admission.add, delay=policy.delay), task)
        return handle

    def new_stored_task(
        self,
        spec: Any,
        policy: Policy,
        *,
        args: Any,
        context: Context,
        labels: Any,
        priority: float,
        slot: str | None,
    ) -> Task:
        """For `stored.add`. Its `context` comes from `new_stored_context()`. Needs no lock."""
        task = self._new_task(spec, policy, args=args, context=context, slot=slot)
        self._customize(task, labels=labels, priority=priority or None, group=None)
        return task

    def new_stored_context(self) -> Context:
        return self._variables.for_stored_job()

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
        return [self._new_task(spec, its_policy) for spec, its_policy in missing]

    def _new_task(
        self,
        spec: Any,
        policy: Policy,
        *,
        args: Any = (),
        context: Context | None = None,
        slot: str | None = None,
    ) -> Task:
        handle = self._new_handle()
        task = Task(
            number=self.ids.next_number(),
            handle=handle,
            fn=spec._fn if type(spec) is TaskSpec else spec,
            args=args,
            context=self._variables.base if context is None else context,
            policy=policy,
            slot=slot,
            name_state=self.registry.not_admitted,
            now=self.runtime.clock.now(),
        )
        handle._engine = self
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
