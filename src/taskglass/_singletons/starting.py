"""Starts a singleton from what its record holds, and reports what the last process could not."""

from functools import partial

from taskglass._engine.base import Timer
from taskglass._engine.dispatch.position import Position
from taskglass._engine.engine import Engine
from taskglass._engine.task import PLANNED, Task
from taskglass._model.report.events import ErrorInfo
from taskglass._model.words import EventKind
from taskglass._singletons.leaders.claims import StartingPoint, cut_short_message
from taskglass._singletons.positions import ROUNDING
from taskglass._singletons.singleton import Singleton

_SOON = 0.05  # A run that is due within this needs no extra one before it.


class Starter:
    """The task must be held: standing by, paused or queued."""

    def __init__(self, engine: Engine) -> None:
        self._clock = engine.runtime.clock
        self._timers = engine.runtime.timers
        self._lifecycle = engine.lifecycle
        self._timing = engine.lifecycle.timing
        self._events = engine.events
        self._needs = engine.needs
        self._expiries: dict[Task, Timer] = {}  # When a tick that is made up is too late.

    def forget(self, task: Task) -> None:
        self._timers.cancel(self._expiries.pop(task, None))

    def start_unrecorded(self, task: Task, *, takeover: bool) -> None:
        """Skip the ticks that another may have run.

        Unless it is a `takeover`, the service is starting, and a periodic task makes its first run.
        """
        schedule = task.policy.schedule
        now = self._clock.unix_time()
        ran_here = schedule is not None and task.succeeded is not None
        if ran_here and (task.policy.mode == "periodic" or task.tick <= now):
            self._needs.note_run_elsewhere(task)
        self._reset(task, Position(), takeover)
        self._start(task)

    def drop_old_value(self, task: Task, last_success: float | None, *, moved: bool) -> None:
        """`last_success` is the record's. If that has `moved`, another task has owned it."""
        if task.succeeded is None:
            elsewhere = last_success is not None
        else:
            ours = task.succeeded + self._clock.wall_offset()
            # The record's whole seconds may hide the run that each leader makes for its value.
            newer = task.policy.mode == "periodic" or (last_success or 0.0) > ours + ROUNDING
            elsewhere = moved and newer
        if elsewhere:
            self._needs.note_run_elsewhere(task)

    def inherit(self, entry: Singleton, start: StartingPoint) -> None:
        task = entry.task
        position = start.position
        self._reset(task, position, entry.takeover)
        if task.policy.schedule is not None:
            if position.last_success is not None:
                self._note_last_success(task, position.last_success - self._clock.wall_offset())
            task.set_streak(position.streak)
            self._timing.restore(task, position)
        if start.failed_run is not None:
            self._report_failure(task, start.failed_run)
        if start.missed is not None:
            self._timing.report_missed(task, start.missed.first, start.missed.ticks)
        overdue = task.deadline is not None and task.deadline < self._clock.now()
        entry.activate(position, troubled=overdue or task.streak > 0)
        self._bound_lateness(task, position.next_tick)
        self._start(task)

    def _bound_lateness(self, task: Task, tick: float | None) -> None:
        """`catch_up` still applies while a limit, a need or a retry holds a late tick."""
        self.forget(task)
        if (catch_up := task.policy.catch_up) is None or tick is None:
            return
        if (passed_at := tick - self._clock.wall_offset()) < self._clock.now():
            limit = passed_at + task.policy.jitter + catch_up
            self._expiries[task] = self._timers.set(limit, partial(self._expire, task.tick), task)

    def _expire(self, tick: float, task: Task) -> None:
        if task.tick != tick or (schedule := task.policy.schedule) is None:
            return
        if between_runs := task.state in PLANNED and task.run_at is None:
            self._lifecycle.withdraw(task)
        self._timing.drop_due_ticks(task)
        if between_runs:
            self._timing.aim_at_tick(task, schedule)
            self._lifecycle.plan(task, announce=True)

    def _note_last_success(self, task: Task, then: float) -> None:
        """Only a success in this process sets `succeeded`, since only that leaves a value here."""
        figures = task.name_state.figures
        then = min(then, self._clock.now())
        if task.succeeded is not None:
            task.note_success(then, figures.last_duration)
        elif figures.last_success is None or figures.last_success < then:
            figures.record_success(then, figures.last_duration)

    def _reset(self, task: Task, position: Position, takeover: bool) -> None:
        self._timing.drop_run(task)  # One from an earlier lead goes on only from the record.
        task.end_streak()
        if position.next_tick is None and task.state == "standby":
            self._timing.postpone(task, self._clock.now(), shared=takeover)

    def _start(self, task: Task) -> None:
        if task.policy.mode == "periodic" and task.run_at is None and self._needs.is_awaited(task):
            self._run_for_value(task)
        if task.state == "standby":
            task.report_streak()
        if task.state != "queued":
            self._lifecycle.plan(task, announce=not task.retries)

    def _run_for_value(self, task: Task) -> None:
        """Its dependents need one here. Cron makes no such run, which would repeat a tick."""
        offset = self._clock.wall_offset()
        start = max(self._clock.now(), self._timing.not_before(task) - offset)
        if task.due > start + _SOON:
            self._timing.make_due_now(task, start + offset)
            self._timing.set_due(task, start)

    def _report_failure(self, task: Task, tick: float) -> None:
        retried = task.run_at is not None
        error = ErrorInfo("RunCutShort", cut_short_message(tick), "", "taskglass.RunCutShort")
        number = task.retries if retried else (task.policy.max_retries or 0) + 1
        task.note_error(error, self._clock.now(), counts=True)
        emit = partial(self._events.emit, task=task, streak=task.streak)
        delay = 0.0 if retried else None
        emit(EventKind.ATTEMPT_FAILED, attempt=number, error=error, delay=delay, detail="inherited")
        if retried:
            emit(EventKind.RETRY_SCHEDULED, attempt=task.attempts + 1, delay=delay)
        else:
            emit(EventKind.RETRIES_EXHAUSTED, attempt=number, error=error, count=number - 1)
