"""Which tasks need which: holds dependents, interrupts and fails them, and stops them first."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from taskglass._engine.attempt import Attempt, running_attempt
from taskglass._engine.attempt.stopping import Stopper
from taskglass._engine.base import Runtime
from taskglass._engine.dispatch import Dispatcher
from taskglass._engine.dispatch.gates import NeedGate
from taskglass._engine.lifecycle.lifecycle import Lifecycle
from taskglass._engine.task import Ending, Events, Failure, Registry, Task, Watcher
from taskglass._engine.task.names import decrement
from taskglass._model.declare.policy import Policy
from taskglass._model.errors import DependencyError
from taskglass._model.report.failures import caused_by
from taskglass._model.words import EventKind, OutcomeKind
from taskglass._util.waiting import wake_all

_FAILURES_KEPT: Final = 100
_TOO_MANY_INTERRUPTIONS: Final = 5
_NO_VALUE: Final = object()
_ELSEWHERE: Final = object()  # The value of a singleton that last ran in another process.


class Need:
    """One needed spec, for as long as its task or any of its dependents is active."""

    def __init__(self, policy: Policy, gate: NeedGate, now: float) -> None:
        self.identity = policy.identity
        self.name = policy.name
        self.gate = gate
        self.value: Any = _NO_VALUE  # The last that it provided.
        self.unready_since = now
        self.dependents: dict[Task, None] = {}
        self.dependent_names: dict[str, int] = {}
        self.ending: Ending | None = None  # Of its last task.
        self.when_unused: Callable[[], None] | None = None  # Its stop, which a shutdown put off.


class Needs(Watcher):
    """Watches every task that needs another, and every task that is needed."""

    def __init__(
        self,
        *,
        runtime: Runtime,
        events: Events,
        registry: Registry,
        dispatcher: Dispatcher,
        lifecycle: Lifecycle,
        stopper: Stopper,
    ) -> None:
        self._runtime = runtime
        self._events = events
        self._registry = registry
        self._dispatcher = dispatcher
        self._lifecycle = lifecycle
        self._stopper = stopper
        self.all: dict[object, Need] = {}
        self.failed: dict[str, Need] = {}  # Ended by failure, and not added again.
        self._interruptions: dict[Task, int] = {}  # Of a job, or of a schedule's present run.
        self._starved: dict[Task, None] = {}  # Those with too many.

    def task_of(self, policy: Policy) -> Task | None:
        """The active task of a long-lived spec: the first, if there are several."""
        if (need := self.all.get(policy.identity)) is not None:
            return need.gate.task
        return self._search(policy.name, policy.identity)

    def _search(self, name: str, identity: object) -> Task | None:
        state = self._registry.names.get(name)
        for task in self._registry.tasks.values() if state and state.active_tasks else ():
            if task.policy.identity is identity and task.outcome is None:
                return task
        return None

    def note_added(self, task: Task) -> None:
        """Call this for a task that is long-lived or has needs, before it is planned."""
        name = task.policy.name
        if self.failed:
            self._runtime.lock.drop_later(self.failed.pop(name, None))
        need = self.all.get(task.policy.identity) if self.all else None
        if need is not None and need.gate.task is None:
            self._bind(need, task)
        for spec in task.policy.needs:
            need = self.all.get(spec._policy.identity) or self._open(spec._policy)
            need.dependents[task] = None
            need.dependent_names[name] = need.dependent_names.get(name, 0) + 1
            task.watch(self)

    def _open(self, policy: Policy) -> Need:
        clock = self._runtime.clock
        self.all[policy.identity] = need = Need(policy, NeedGate(policy.name, clock), clock.now())
        self._dispatcher.gates.set_need(need.identity, need.gate)
        self._bind(need, self._search(need.name, need.identity))
        return need

    def _bind(self, need: Need, task: Task | None) -> None:
        need.gate.follow(task)
        if task is not None:
            task.watch(self)
            self._refresh(need)

    def _provided_by(self, task: Task) -> Need | None:
        need = self.all.get(task.policy.identity)
        return need if need is not None and need.gate.task is task else None

    def _needed_by(self, task: Task) -> list[Need]:
        needs = [self.all.get(spec._policy.identity) for spec in task.policy.needs]
        return [need for need in needs if need is not None and task in need.dependents]

    def provide(self, attempt: Attempt, value: Any) -> None:
        """A worker says that it is ready."""
        if attempt.under_way:
            self._runtime.lock.drop_later(attempt.task.provide(value, attempt.number))
            if (need := self._provided_by(attempt.task)) is not None:
                self._refresh(need)

    def value_of(self, policy: Policy) -> Any:
        """What the need provides, or last did."""
        if (need := self.all.get(policy.identity)) is None or need.value is _NO_VALUE:
            raise DependencyError(f"The task {policy.name}, which this one needs, has ended.")
        if need.value is _ELSEWHERE:
            raise DependencyError(
                f"The singleton {policy.name} last ran in another process, and what it returned is"
                " not stored. Have it save that where this task can read it, or make it periodic,"
                " so that it runs again wherever it moves."
            )
        return need.value

    def note_run_elsewhere(self, task: Task) -> None:
        """Another process has run this singleton schedule, so its value is not here."""
        self._runtime.lock.drop_later(task.provide(_ELSEWHERE, 0))
        if (need := self._provided_by(task)) is not None:
            self._refresh(need)

    def are_ready_for(self, policy: Policy) -> bool:
        """Whether a task of this policy could start now, as far as its needs go."""
        tasks = [self.task_of(spec._policy) for spec in policy.needs]
        return all(task is not None and _is_ready(task) for task in tasks)

    def is_awaited(self, task: Task) -> bool:
        """Whether it is needed, and is not ready."""
        return (need := self._provided_by(task)) is not None and not need.gate.ready

    def dependents_of(self, task: Task) -> list[Task]:
        """The active tasks that need it."""
        need = self._provided_by(task)
        return [] if need is None else list(need.dependents)

    def attempts_using(self, task: Task) -> list[Attempt]:
        """The running attempts of the tasks that need it."""
        need = self._provided_by(task)
        attempts = [] if need is None else [running_attempt(each) for each in need.gate.inside]
        return [attempt for attempt in attempts if attempt is not None]

    def _refresh(self, need: Need) -> None:
        task = need.gate.task
        ready = task is not None and _is_ready(task)
        if task is not None and ready:
            self._runtime.lock.drop_later(need.value)
            need.value = None if task.details is None else task.details.provided
        self._set_ready(need, ready)

    def _set_ready(self, need: Need, ready: bool) -> None:
        if ready == need.gate.ready:
            return
        need.gate.set_ready(ready)
        detail = "ready" if ready else "not_ready"
        self._events.emit(EventKind.READINESS_CHANGED, need.gate.task, detail=detail)
        wake_all(self._runtime.changes)
        if ready:
            self._dispatcher.reopen(need.gate)
            return
        need.unready_since = self._runtime.clock.now()
        for task in list(need.gate.inside):
            self._runtime.guarded(self._interrupt, task)

    def _interrupt(self, task: Task) -> None:
        if (attempt := running_attempt(task)) is None:
            if task.state == "ready":  # It is launched, and has not begun.
                self._lifecycle.replan(task)
            return
        self._count_interruption(task)
        # A job that runs on may still complete, and would be repeated if it were abandoned.
        forced = task.policy.long_lived or self._stopper.can_kill(attempt)
        self._stopper.interrupt_for_need(attempt, self._runtime.settings.grace if forced else None)

    def _count_interruption(self, task: Task) -> None:
        if not task.policy.worker:
            self._interruptions[task] = self._interruptions.get(task, 0) + 1
            if self._interruptions[task] >= _TOO_MANY_INTERRUPTIONS:
                self._starved[task] = None

    def _forget_interruptions(self, task: Task) -> None:
        if self._interruptions:
            self._interruptions.pop(task, None)
            self._starved.pop(task, None)

    def trouble(self) -> str | None:
        """Work that starts over again and again, which no failure would show."""
        if (task := next(iter(self._starved), None)) is None:
            return None
        names = ", ".join([spec.name for spec in task.policy.needs])
        return (
            f"Task {task.policy.name} was interrupted {self._interruptions[task]} times in a row,"
            f" because what it needs ({names}) does not stay ready for long enough."
        )

    def on_stopping(self, task: Task) -> None:
        """A worker's dependents are interrupted first, since it is about to close what they use."""
        if (own := self._provided_by(task)) is not None:
            self._refresh(own)

    def on_attempt_end(self, task: Task) -> None:
        if task.policy.schedule is not None and task.run_at is None:
            self._forget_interruptions(task)
        if (own := self._provided_by(task)) is not None:
            self._refresh(own)
        self.on_added(task)

    def on_added(self, task: Task) -> None:
        for need in self._needed_by(task):
            self._end_if_need_is_gone(need, task)

    def on_outcome(self, task: Task, ending: Ending) -> None:
        self._forget_interruptions(task)
        if (own := self._provided_by(task)) is not None:
            self._provider_ended(own, task, ending)
        for need in self._needed_by(task):
            del need.dependents[task]
            decrement(need.dependent_names, task.policy.name)
            self._close_if_unused(need)

    def _provider_ended(self, need: Need, task: Task, ending: Ending) -> None:
        closing = self._runtime.closing
        self._runtime.lock.drop_later((need.ending, self.failed.get(need.name)))
        need.ending = ending
        need.when_unused = None
        if task.policy.worker or not closing:  # A schedule's last value serves a shutdown.
            self._set_ready(need, False)
        self._bind(need, None if closing else self._search(need.name, need.identity))
        if need.gate.task is None and ending.kind != "canceled" and not closing:
            self.failed[need.name] = need
            if len(self.failed) > _FAILURES_KEPT:
                self._runtime.lock.drop_later(self.failed.pop(next(iter(self.failed))))
        for dependent in list(need.dependents):
            self._runtime.guarded(partial(self._end_if_need_is_gone, need), dependent)
        self._close_if_unused(need)
        wake_all(self._runtime.changes)

    def _end_if_need_is_gone(self, need: Need, task: Task) -> None:
        """A running task comes back here when its attempt has ended."""
        if need.gate.task or need.gate.ready or task.outcome or running_attempt(task):
            return
        self._lifecycle.withdraw(task)
        if self._runtime.closing:
            self._lifecycle.leave_undone(task)
        else:
            failure = self.failure_of(need)
            task.note_error(failure.info, self._runtime.clock.now(), counts=False)
            self._lifecycle.finish(task, Ending(OutcomeKind.FAILED, failure=failure))

    def failure_of(self, need: Need) -> Failure:
        """The `DependencyError` for a need that has ended."""
        ending = need.ending
        cause = ending.failure if ending else None
        error = DependencyError(f"The needed task {need.name} ended {ending and ending.kind}.")
        info = caused_by(error, cause.info if cause else None, self._runtime.masker)
        error.__cause__ = cause.error if cause else None
        return Failure(error, info)

    def _close_if_unused(self, need: Need) -> None:
        if need.dependents:
            return
        need.gate.forget_wait()
        if need.when_unused is not None:
            # A turn later, so that it can first receive what its last dependent has sent.
            self._runtime.loop.post(need.when_unused)
            need.when_unused = None
        if need.gate.task is None and self.all.get(need.identity) is need:
            del self.all[need.identity]
            self._dispatcher.gates.set_need(need.identity, None)
            self._runtime.lock.drop_later((need, need.value))
            need.value = _NO_VALUE

    def put_off_stop(self, task: Task, stop: Callable[[], None]) -> bool:
        """If others still need this worker, call `stop` once they have ended, without the lock."""
        need = self._provided_by(task) if task.policy.worker else None
        if need is not None and need.dependents:
            need.when_unused = stop
        return need is not None and need.when_unused is not None

    def delaying_a_stop(self) -> list[Task]:
        """The dependents for which a worker's stop is put off."""
        needs = [need for need in self.all.values() if need.when_unused is not None]
        return list(dict.fromkeys([task for need in needs for task in need.dependents]))

    def all_ready(self) -> bool:
        needs = self.all.values()
        return not self.failed and all(each.gate.ready or self.is_standby(each) for each in needs)

    def is_standby(self, need: Need) -> bool:
        """Whether it is a singleton that this process may not run, paused or not."""
        task = need.gate.task
        leader = self._dispatcher.gates.leader
        return task is not None and task.policy.singleton and not leader.admits(task)


def _is_ready(task: Task) -> bool:
    if not task.policy.worker:
        if task.details is not None and task.details.provided is _ELSEWHERE:
            return task.policy.mode == "cron"  # A periodic one makes an extra run for its value.
        return task.succeeded is not None
    attempt = running_attempt(task)
    if attempt is None or attempt.stop is not None:
        return False
    return task.details is not None and task.details.provided_in == attempt.number
