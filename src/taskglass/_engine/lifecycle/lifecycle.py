"""Where a task waits between attempts, and how it ends.

`plan` puts a task into the state in which it waits, `withdraw` takes it out again, and `finish`
gives it its outcome.
"""

from typing import Final

from taskglass._engine.attempt import attempt_of
from taskglass._engine.base import EARLY, Phase, Runtime
from taskglass._engine.dispatch import Dispatcher, Slots, Timing
from taskglass._engine.lifecycle.block import Block
from taskglass._engine.lifecycle.losses import Losses, is_undone
from taskglass._engine.task import Ending, Events, Registry, StateName, Task
from taskglass._model.words import EventKind, OutcomeKind, Rejection

_COMPACT_AFTER: Final = 1_000  # Tasks, plus one for each name that a compaction must visit.


class Lifecycle:
    """Moves tasks between the parts that hold them."""

    def __init__(
        self,
        *,
        runtime: Runtime,
        events: Events,
        registry: Registry,
        dispatcher: Dispatcher,
        slots: Slots,
        losses: Losses,
        block: Block,
    ) -> None:
        self._runtime = runtime
        self._events = events
        self._registry = registry
        self._dispatcher = dispatcher
        self._slots = slots
        self._losses = losses
        self._leader = dispatcher.gates.leader
        self._block = block
        self.timing = Timing(runtime, events, leader=self._leader, on_due=self.plan)
        slots.begin_run(self._hand_on)

    def plan(self, task: Task, announce: bool = False) -> None:
        """Make a task wait for `task.due`, or for whatever else keeps it from starting.

        `announce` emits `run_scheduled`, unless the task is held or makes its first run at once.
        """
        policy = task.policy
        now = self._runtime.clock.now()
        self.timing.refresh(task)
        if policy.singleton:
            self._leader.claims.note_wait(task)
        if self._runtime.closing and not self.may_start_late(task):
            self.leave_undone(task)
        elif task.attempt is not None:
            _stay_or_move(task, "abandoned")
        elif task.request == "pause" or (policy.singleton and not self._leader.admits(task)):
            _stay_or_move(task, "paused" if task.request == "pause" else "standby")
            task.clear_health_tracking()
            self._block.note_paused(task)
        elif task.due > now + EARLY:
            if announce:
                self.timing.announce_run(task, now)
            backing_off = task.retries or (policy.worker and task.attempts)
            _stay_or_move(task, "backoff" if backing_off else "scheduled")
            self.timing.sleep(task)
        else:
            if announce and task.attempts:
                self.timing.announce_run(task, now)
            if policy.schedule is not None:
                self.timing.note_ready(task, policy.schedule, now)
            _stay_or_move(task, "ready")
            self._dispatcher.offer(task)

    def enqueue(self, task: Task, slot: str, *, first: bool) -> None:
        """Make a task wait behind the owner of its slot."""
        self._slots.enqueue(slot, task, first=first)
        task.move("queued")
        if "task_queued" in self._events.bus.wanted:
            place = 1 if first else self._slots.waiting(slot)
            self._events.emit(EventKind.TASK_QUEUED, task, count=place)

    def withdraw(self, task: Task) -> None:
        """Take a task that is not running out of its wait. Follow with `plan` or `finish`."""
        if task.timer is not None:
            self.timing.cancel_sleep(task)
        elif task.state == "ready":
            self._dispatcher.withdraw(task)
        elif task.state == "queued" and task.slot is not None:
            self._slots.dequeue(task.slot, task)

    def replan(self, task: Task) -> None:
        """Decide anew what a waiting task waits for."""
        self.withdraw(task)
        self.plan(task)

    def may_start_late(self, task: Task) -> bool:
        """Whether a task that only awaits its turn may still start during a shutdown."""
        return (
            self._runtime.phase is Phase.DRAINING
            and task.policy.finishes_at_shutdown
            and not task.attempts
            and task.stored is None
            and task.request != "pause"
            and task.due <= self._runtime.clock.now() + EARLY
        )

    def leave_undone(self, task: Task) -> None:
        """End a withdrawn task that will not start again."""
        if task.state == "queued":
            self.reject(task, Rejection.SHUTTING_DOWN)
        elif (abandoned := attempt_of(task)) is not None:
            stack = abandoned.stop.stack if abandoned.stop else None
            self.finish(task, Ending(OutcomeKind.FORCE_ABORTED, stack=stack))
        else:
            self.finish(task, Ending(OutcomeKind.CANCELED))

    def reject(self, task: Task, why: Rejection) -> None:
        """End a task that never got its slot."""
        self.finish(task, Ending(OutcomeKind.REJECTED, rejection=why))

    def finish(self, task: Task, ending: Ending) -> None:
        """Give a task that is neither waiting nor running its one outcome."""
        self.record_outcome(task, ending, self._runtime.clock.now())
        self._runtime.lock.after_release(task.release)

    def record_outcome(self, task: Task, ending: Ending, now: float) -> None:
        """`finish`, for a caller that calls `task.release` itself."""
        registry = self._registry
        task.note_outcome(ending)
        try:
            if not ending.completed:
                self._runtime.guarded(self.timing.drop_pending_runs, task)
                if self._runtime.closing and is_undone(task, ending):
                    ending.mark_undone()
            if task.stored is None:  # Otherwise it has not finished until that is saved.
                self._events.task_finished(task, ending, now)
            if not ending.completed:
                task.clear_health_tracking()
                self.timing.forget(task)
                if (
                    task.policy.schedule
                    and task.run_at is not None
                    and not self._leader.claims.keeps_run(task)
                ):
                    self._losses.record_run(task, ending)
                self._losses.record(task, ending)
        finally:  # Whatever went wrong, the task must not be stranded.
            try:
                if task.attempt is None:
                    self.retire(task)
                else:
                    _stay_or_move(task, "abandoned")
            finally:
                # Only now, so that whoever sees it finds the name and the slot free. It is no
                # call, since a Ctrl-C can be raised as one is entered.
                if task.handle is not None:
                    task.handle._ending = ending
                registry.count_outcome(task)
                if task.details is not None:
                    self._tell_watchers(task, ending)
                if self._block.leaving:
                    self._block.note_outcome(task)
        if not registry.jobs and registry.removed_lately >= _COMPACT_AFTER + len(registry.figures):
            self.compact()

    def _tell_watchers(self, task: Task, ending: Ending) -> None:
        for watcher in task.watchers:
            watcher.on_outcome(task, ending)
        if task.state == "finished":
            task.stop_watching()

    def retire(self, task: Task) -> None:
        """Free the name and slot of a finished task whose code has ended."""
        task.move("finished")
        self._registry.remove(task)
        if task.policy.singleton:
            self._leader.claims.note_wait(task)
        if task.slot is not None:
            self._slots.release(task.slot, task)
        if task.details is not None:
            for watcher in task.watchers:
                watcher.on_retired(task)

    def _hand_on(self, slot: str) -> None:
        while (task := self._slots.head(slot)) is not None:
            self.withdraw(task)
            if self._runtime.closing and not self.may_start_late(task):
                self.leave_undone(task)
            else:
                self._slots.take(slot, task)
                self._runtime.guarded(self._plan_first_run, task)
                return

    def _plan_first_run(self, task: Task) -> None:
        self.plan(task, announce=True)

    def compact(self) -> None:
        self._registry.compact()
        self._dispatcher.compact()
        self._slots.compact()
        self.timing.compact()


def _stay_or_move(task: Task, state: StateName) -> None:
    if task.state != state:
        task.move(state)
