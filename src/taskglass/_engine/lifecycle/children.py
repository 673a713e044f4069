"""The children of `current().children()` blocks: who they are, how they ended, and their cancel."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from taskglass._engine.attempt import CURRENT, Attempt, Stop, running_attempt
from taskglass._engine.attempt.attempt import OpenBlock
from taskglass._engine.attempt.stopping import Stopper
from taskglass._engine.base import Runtime
from taskglass._engine.lifecycle.steering import Steering
from taskglass._engine.task import Ending, Task
from taskglass._model.report.outcomes import Outcome
from taskglass._util.waiting import Waiters, wake_all


class ChildGroups:
    """Opens groups, and cancels their children without recursing, however deep they nest."""

    def __init__(self, runtime: Runtime, steering: Steering, stopper: Stopper) -> None:
        self._runtime = runtime
        self._steering = steering
        self._stopper = stopper
        self._to_cancel: deque[tuple[Task, Stop | None]] = deque()

    def open(self, parent: Attempt, on_failure: Callable[[], None] | None) -> "ChildGroup":
        """With `on_failure`, which is called without the lock, one bad child ends the rest."""
        group = ChildGroup(self._runtime, cancel=self.cancel, parent=parent, on_failure=on_failure)
        parent.add_block(group)
        self._stopper.interrupt_blocks(parent)
        return group

    def cancel(self, children: list[Task], like: Stop | None) -> None:
        """Cancel them, as urgently as `like`."""
        under_way = bool(self._to_cancel)
        self._to_cancel.extend([(child, like) for child in children])
        while self._to_cancel and not under_way:
            child, like = self._to_cancel[0]
            self._runtime.guarded(partial(self._cancel_child, like), child)
            self._to_cancel.popleft()

    def _cancel_child(self, like: Stop | None, child: Task) -> None:
        self._steering.cancel(child, "parent")
        if like is not None and (attempt := running_attempt(child)) is not None:
            self._stopper.follow_parent(attempt, like)


class ChildGroup(OpenBlock):
    """A child is `active` until its code has really ended, also after its outcome."""

    def __init__(
        self,
        runtime: Runtime,
        *,
        cancel: Callable[[list[Task], Stop | None], None],
        parent: Attempt,
        on_failure: Callable[[], None] | None,
    ) -> None:
        self._runtime = runtime
        self._cancel = cancel
        self._on_failure = on_failure
        self.parent = parent
        self.active: dict[Task, None] = {}
        self.failures: list[tuple[str, Outcome[Any]]] = []  # With the child's name.
        self.canceled = False
        self._interrupted = False
        self.cut_short = False  # A child was, by a stop of the parent or by the shutdown.
        self.waiters: Waiters = {}  # Woken when none is active.
        self._dismissed: set[Task] = set()  # Canceled from inside the block, so no failure.
        self._passed_on: object = None
        self._all_ended: Future[None] | None = None

    def adopt(self, task: Task, parent_id: str) -> None:
        """Make a new task its child. Needs no lock."""
        task.become_child(self.parent.task, parent_id)
        task.watch(self)

    def on_added(self, task: Task) -> None:
        if task.outcome is None:
            self.active[task] = None
            if self.canceled:
                self._cancel([task], None)

    def on_cancel(self, task: Task) -> None:
        if self.canceled:
            task.note_canceled_by_parent()
        caller = CURRENT.get(None)
        if caller is self.parent or (caller and caller.task in self.active):
            self._dismissed.add(task)

    def on_outcome(self, task: Task, ending: Ending) -> None:
        dismissed = task in self._dismissed
        self._dismissed.discard(task)
        if ending.completed:
            return
        if dismissed or (task.request == "cancel" and self.canceled):
            self.note_cancel()
            return
        if ending.undone:
            self.note_undone()
        elif self._on_failure is not None:
            self.failures.append((task.policy.name, ending.outcome(task.attempts)))
            if not self.canceled:
                self._runtime.lock.after_release(self._on_failure)
                self.cancel()

    def note_undone(self) -> None:
        """The shutdown has kept a child from being added, or from completing."""
        self.cut_short = True

    def note_unprotected(self) -> None:
        if self.failures and self._on_failure is not None:
            self._runtime.lock.after_release(self._on_failure)

    def note_cancel(self) -> None:
        """A child was canceled, or refused."""
        self.cut_short = self.cut_short or self._interrupted

    def on_retired(self, task: Task) -> None:
        self.active.pop(task, None)
        if not self.active:
            wake_all(self.waiters)
            if self._all_ended is not None:
                self._runtime.lock.after_release(partial(self._all_ended.set_result, None))
                self._all_ended = None

    def cancel(self) -> None:
        """Cancel the children, and any that are still added."""
        if not self.canceled:
            self.canceled = True
            self._cancel(list(self.active), None)

    def interrupt(self) -> None:
        self._interrupted = True
        self.cancel()

    def pass_on(self, stop: Stop) -> None:
        urgency = stop.urgent, stop.forced, stop.force_at
        if self.canceled and urgency != self._passed_on:
            self._passed_on = urgency
            self._cancel(list(self.active), stop)

    def cancel_at_end(self) -> Future[None] | None:
        self.interrupt()
        self._all_ended = Future() if self.active else None
        return self._all_ended

    def close(self) -> None:
        self.canceled = True
        self.parent.remove_block(self)
