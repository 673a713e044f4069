"""What a handle can do to a live task. Each method returns whether it changed anything."""

from taskglass._engine.attempt import running_attempt
from taskglass._engine.attempt.stopping import Stopper
from taskglass._engine.base import Runtime
from taskglass._engine.lifecycle.lifecycle import Lifecycle
from taskglass._engine.task import PLANNED, Events, Task
from taskglass._model.words import EventKind, Rejection


def is_ending(task: Task) -> bool:
    """Whether the task has its outcome, or was canceled and will have."""
    return task.outcome is not None or task.request == "cancel"


class Steering:
    """Owns what was requested of a task, and the changes to its policy."""

    def __init__(
        self, *, runtime: Runtime, events: Events, lifecycle: Lifecycle, stopper: Stopper
    ) -> None:
        self._runtime = runtime
        self._events = events
        self._lifecycle = lifecycle
        self._timing = lifecycle.timing
        self._stopper = stopper

    def cancel(self, task: Task, why: str | None = None, by: str | None = None) -> bool:
        """End the task: at once if it waits, otherwise when its attempt has stopped."""
        if is_ending(task):
            return False
        task.note_request("cancel")
        if "cancel_requested" in self._events.bus.wanted:
            self._events.emit(EventKind.CANCEL_REQUESTED, task, detail=why, requested_by=by)
        for watcher in task.watchers:
            watcher.on_cancel(task)
        if (attempt := running_attempt(task)) is not None:
            self._stopper.cancel(attempt, self._runtime.settings.grace)
            return True
        self._lifecycle.withdraw(task)
        if task.state == "queued":
            self._lifecycle.reject(task, Rejection.REMOVED)
        else:
            self._lifecycle.leave_undone(task)
        return True

    def cancel_attempt(self, task: Task, by: str | None) -> bool:
        """Stop the running attempt of a long-lived task."""
        attempt = running_attempt(task)
        if attempt is None or (attempt.stop is not None and attempt.stop.canceled):
            return False
        self._events.emit(
            EventKind.CANCEL_REQUESTED,
            task,
            attempt=attempt.number,
            trace=attempt.trace,
            detail="attempt",
            requested_by=by,
        )
        self._stopper.cancel(attempt, self._runtime.settings.grace)
        return True

    def pause(self, task: Task, by: str | None = None) -> bool:
        """Hold the next attempt."""
        if is_ending(task) or task.request == "pause" or task.stored is not None:
            return False
        self._timing.drop_due_ticks(task)
        task.note_request("pause")
        self._events.emit(EventKind.TASK_PAUSED, task, requested_by=by)
        self._timing.save_position(task)
        if (attempt := running_attempt(task)) is not None:
            attempt.withdraw_rerun()
        elif task.state in PLANNED:
            self._lifecycle.replan(task)
        return True

    def resume(self, task: Task, delay: float, by: str | None = None) -> bool:
        """Undo `pause`. Nothing starts sooner than `delay` from now."""
        if is_ending(task) or task.request != "pause":
            return False
        task.note_request(None)
        self._events.emit(EventKind.TASK_RESUMED, task, delay=delay, requested_by=by)
        if task.state == "paused":
            self.release_hold(task, delay, shared=task.policy.singleton)
        else:
            self._timing.delay_next_start(task, delay)
            self._timing.save_position(task)
        return True

    def release_hold(self, task: Task, delay: float, *, shared: bool) -> None:
        """Bring back a task that was paused or standing by."""
        self._timing.postpone(task, self._runtime.clock.now() + delay, shared=shared)
        task.report_streak()
        self._lifecycle.plan(task, announce=True)

    def run_now(self, task: Task, tick: float | None = None) -> bool:
        """Make the next attempt due now, or as soon as the running one has ended.

        With a `tick`, it is a run of its own, after any that is under way.
        """
        if is_ending(task) or task.request == "pause" or self._runtime.closing:
            return False
        between_runs = task.state == "scheduled" and task.run_at is None
        if not between_runs and (tick is not None or task.state == "standby"):
            return self._timing.queue_run(task, tick)
        if (attempt := running_attempt(task)) is not None:
            retries = task.policy.max_retries
            may_follow = task.policy.long_lived or retries is None or task.retries < retries
            if may_follow:
                attempt.request_rerun()
            else:
                attempt.withdraw_rerun()
            return may_follow
        if task.state in ("backoff", "scheduled"):
            self._lifecycle.withdraw(task)
            self._timing.make_due_now(task, tick)
            self._timing.announce_run(task, task.due)
            # So that `run_now(); await next_attempt()` cannot miss an attempt on a quick thread.
            self._timing.sleep(task)
        elif task.state == "abandoned":
            self._timing.make_due_now(task)
        return task.state != "queued"

    def run_now_for(self, task: Task, by: str | None, tick: float | None) -> bool:
        """`run_now`, with an event that says who asked, if somebody is named."""
        if (accepted := self.run_now(task, tick)) and by is not None:
            self._events.emit(EventKind.RUN_REQUESTED, task, requested_by=by)
        return accepted

    def update(self, task: Task, fields: dict[str, object], keywords: str) -> bool:
        """Change the task's policy, for the attempts that have not begun."""
        old = task.policy
        if is_ending(task) or all(getattr(old, key) == value for key, value in fields.items()):
            return False
        new = old.replace(fields)
        task.change_policy(new)
        self._events.emit(EventKind.TASK_UPDATED, task, detail=keywords)
        self._timing.follow_timeout(task, old)
        # Otherwise a ready task keeps its place in line.
        moved = old.schedule != new.schedule or old.jitter != new.jitter
        if moved and old.schedule is not None and new.schedule is not None:
            if waiting := task.state in PLANNED:
                self._lifecycle.withdraw(task)
            self._timing.reschedule(task, old.schedule, new.schedule)
            if waiting:
                self._lifecycle.plan(task, announce=task.run_at is None)
        return True
