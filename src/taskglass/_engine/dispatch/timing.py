"""When each task is due: its delay, its backoff, its ticks, and the timer that wakes it."""

import math
from collections import deque
from collections.abc import Callable
from typing import Final

from taskglass._engine.attempt import running_attempt
from taskglass._engine.base import EARLY, Runtime, compact
from taskglass._engine.dispatch.leader_gate import LeaderGate
from taskglass._engine.dispatch.long_runs import LongRuns
from taskglass._engine.dispatch.position import Position
from taskglass._engine.task import Events, Task
from taskglass._model.declare.backoff import draw
from taskglass._model.declare.checks import MAX_SECONDS, UnixTime
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.schedules import CLOCK_CORRECTION, Cron, Interval, Schedule, iso
from taskglass._model.words import EventKind

OVERDUE_SLACK: Final = 10.0
_WALL_CHECK_EVERY: Final = 45.0
_WALL_STEP: Final = 0.5
MAX_QUEUED_RUNS: Final = 1_000


class Timing:
    """Owns every time of a task. It calls `on_due` when a sleeping one must be planned again."""

    def __init__(
        self,
        runtime: Runtime,
        events: Events,
        *,
        leader: LeaderGate,
        on_due: Callable[[Task], None],
    ) -> None:
        self._clock = runtime.clock
        self._timers = runtime.timers
        self._guarded = runtime.guarded
        self._events = events
        self._leader = leader
        self._on_due = on_due
        self._wall_due: dict[Task, float] = {}  # Tasks that wait for a time on the wall clock.
        self._wall_offset: float | None = None  # At the last check, while there are checks.
        self._long_runs = LongRuns(runtime, self._count_missed)
        self._queued_runs: dict[Task, deque[float]] = {}  # The ticks that `run_now` asked for.
        self._delayed_until: dict[Task, float] = {}  # Of singletons, whatever their records say.

    def _offset(self, schedule: Schedule) -> float:
        """What to add to a monotonic time to get one on the clock of the schedule's ticks."""
        return self._clock.wall_offset() if schedule.on_wall_clock else 0.0

    def set_first_due(self, task: Task, delay: float | UnixTime | None) -> None:
        """Set when a new task first runs."""
        schedule = task.policy.schedule
        now = task.due
        if isinstance(delay, UnixTime):
            offset = self._clock.wall_offset()
            if (wait := min(delay.seconds - offset - now, MAX_SECONDS)) > 0:
                task.due += wait
                self._wall_due[task] = task.due + offset
        elif delay:
            task.due += delay
        if schedule is not None:
            if task.policy.singleton and task.due > now:
                self._delayed_until[task] = task.due
            cron = isinstance(schedule, Cron)
            start = task.due + self._offset(schedule)
            task.tick = schedule.after(start) if cron else task.due
            if cron or delay is None:
                self.aim_at_tick(task, schedule, jitter=delay is None)
            self.renew_deadline(task)

    def set_due(self, task: Task, due: float) -> None:
        """Make the task due at this monotonic time."""
        task.due = due
        self.forget_wall_time(task)

    def make_due_now(self, task: Task, tick: float | None = None) -> None:
        """Bring the next attempt forward. A schedule makes an extra run, keeping its tick."""
        self.set_due(task, self._clock.now())
        if task.policy.schedule is not None and task.run_at is None:
            task.run_at = self._clock.unix_time() if tick is None else tick

    def queue_run(self, task: Task, tick: float | None) -> bool:
        """Have a schedule make an extra run for `tick`, or for now, after those before it."""
        if task.policy.schedule is None or task.state == "queued":
            return False
        if task.policy.singleton and not self._leader.claims.is_meant_for_here(task):
            return False
        queued = self._queued_runs.setdefault(task, deque())
        if room := len(queued) < MAX_QUEUED_RUNS:
            queued.append(self._clock.unix_time() if tick is None else tick)
        return room

    def _take_queued_run(self, task: Task) -> None:
        if task in self._queued_runs and (not task.policy.singleton or self._leader.admits(task)):
            self.make_due_now(task, self._queued_runs[task].popleft())
            if not self._queued_runs[task]:
                del self._queued_runs[task]

    def delay_next_start(self, task: Task, delay: float) -> None:
        """Keep a task that is running or queued from starting within `delay`."""
        task.ensure_details().not_before = self._clock.now() + delay if delay else None

    def refresh(self, task: Task) -> None:
        """Bring `due` up to date with the wall clock, `queue_run` and `delay_next_start`."""
        task.timer = None
        if task.policy.schedule is not None and task.run_at is None and task.attempt is None:
            self._long_runs.forget(task)
            if self._queued_runs:
                self._take_queued_run(task)
        if self._wall_due and task in self._wall_due:
            task.due = self._wall_due[task] - self._clock.wall_offset()
        if task.details is not None and (not_before := task.details.not_before) is not None:
            task.details.not_before = None
            if task.due < not_before:
                self.postpone(task, not_before, shared=task.policy.singleton)

    def sleep(self, task: Task) -> None:
        """Call `on_due` when the task is due, and never before the loop's next turn."""
        task.timer = timer = self._timers.set(task.due, self._on_due, task)
        if task.tick == task.due:  # The timer is that number, so an idle task need not repeat it.
            task.tick = timer
        task.due = timer
        if self._wall_due and self._wall_offset is None:
            self._watch_wall_clock()

    def cancel_sleep(self, task: Task) -> None:
        """Undo `sleep`."""
        self._timers.cancel(task.timer)
        task.timer = None

    def forget_wall_time(self, task: Task) -> None:
        """The task no longer waits for a time on the wall clock."""
        self._wall_due.pop(task, None)

    def forget(self, task: Task) -> None:
        """The task has its outcome."""
        self.forget_wall_time(task)
        if task.policy.schedule is not None:
            self._long_runs.forget(task)
            self._delayed_until.pop(task, None)

    def announce_run(self, task: Task, now: float) -> None:
        """Say when the task runs next."""
        if "run_scheduled" in self._events.bus.wanted:
            delay = max(task.due - now, 0.0)
            self._events.emit(EventKind.RUN_SCHEDULED, task, attempt=task.attempts + 1, delay=delay)

    def note_ready(self, task: Task, schedule: Schedule, now: float) -> None:
        """A run is due. Until it has ended, whatever holds it, the ticks it costs are counted."""
        if not schedule.on_wall_clock and self._wall_due and task in self._wall_due:
            task.tick = task.due  # A datetime delay followed the wall clock until now.
            self.forget_wall_time(task)
        if schedule.fixed_rate and task not in self._long_runs.times:
            # Finding cron's next tick is slow, and most runs have ended before the first look.
            when = now if schedule.on_wall_clock else schedule.after(task.tick)
            self._long_runs.watch(task, when, now)

    def begin_attempt(self, task: Task, now: float) -> None:
        if (schedule := task.policy.schedule) is not None and task.run_at is None:
            self._begin_run(task, schedule, now)
        if self._wall_due:
            self.forget_wall_time(task)

    def use_tick(self, task: Task) -> float | None:
        """Begin the run ahead of its attempt. Returns its tick, if it has just used one up."""
        begun = task.run_at is not None
        self.begin_attempt(task, self._clock.now())
        return None if begun else task.run_at

    def _begin_run(self, task: Task, schedule: Schedule, now: float) -> None:
        """Use up the tick that is due, and any that have passed since."""
        # `due` stays behind `tick` while the task is held, so that it keeps its place in line.
        late = now - max(task.due, task.tick - self._offset(schedule))
        tick, missed = schedule.catch_up(task.tick, late)
        offset = self._clock.unix_time() - now
        if missed:
            self._report_skipped(task, schedule, missed)
        task.tick = schedule.after(tick)
        if isinstance(schedule, Interval) and task.policy.singleton and schedule.fixed_rate:
            task.tick = schedule.shared(task.tick, offset)
        task.run_at = schedule.to_unix(tick, offset, task.policy.singleton)

    def _report_skipped(self, task: Task, schedule: Schedule, count: int) -> None:
        first = schedule.to_unix(task.tick, self._clock.wall_offset(), task.policy.singleton)
        self.report_missed(task, first, count)

    def report_missed(self, task: Task, first: float, count: int) -> None:
        """`first` is in Unix time."""
        detail = f"{count} tick(s) did not run, from {iso(first)} on."
        self._events.emit(EventKind.RUNS_MISSED, task, count=count, detail=detail)

    def _watch_for_missed(self, task: Task, schedule: Schedule, tick: float, now: float) -> None:
        if schedule.fixed_rate:
            self._long_runs.watch(task, tick - self._offset(schedule) + task.policy.jitter, now)

    def _count_missed(self, task: Task) -> None:
        """A run that hangs must not hide what it costs. A tick is missed once the next is due."""
        policy = task.policy
        now = self._clock.now()
        # Whoever has a singleton's record next counts these.
        leaving = policy.singleton and (task.request == "cancel" or not self._leader.admits(task))
        if (schedule := policy.schedule) is None or task.request == "pause" or leaving:
            return
        late = now + self._offset(schedule) - task.tick - policy.jitter
        tick, missed = schedule.catch_up(task.tick, late + 2 * EARLY)
        # A count that cannot be saved would be made again by the next process.
        if missed and not (policy.singleton and self._leader.claims.awaits_record(task)):
            self._report_skipped(task, schedule, missed)
            self._skip_to(task, schedule, tick)
        self._watch_for_missed(task, schedule, schedule.after(tick), now)

    def _skip_to(self, task: Task, schedule: Schedule, tick: float) -> None:
        task.tick = tick
        if task.run_at is None and task.state != "ready":
            self.aim_at_tick(task, schedule)
        self.save_position(task)

    def save_position(self, task: Task) -> None:
        """Have a singleton's record follow now, and not only when the task next waits."""
        if task.policy.singleton:
            self._leader.claims.note_position(task)

    def drop_due_ticks(self, task: Task) -> None:
        """The ticks that have come will not run, so count them. Call it before the task moves.

        A periodic task that is no singleton loses none: it runs as soon as it is back.
        """
        schedule = task.policy.schedule
        if schedule is not None and (task.policy.singleton or isinstance(schedule, Cron)):
            self._drop_due_ticks(task, schedule)

    def _drop_due_ticks(self, task: Task, schedule: Schedule) -> None:
        if task.state in ("new", "queued", "paused", "standby") or task.request is not None:
            return
        if task.policy.singleton and task.state != "ready" and not self._leader.admits(task):
            return
        now = self._clock.now() + self._offset(schedule)
        if task.tick <= now + EARLY and (schedule.fixed_rate or task.run_at is None):
            last, earlier = schedule.catch_up(task.tick, now - task.tick)
            self._report_skipped(task, schedule, earlier + 1)
            self._skip_to(task, schedule, schedule.after(last if schedule.fixed_rate else now))

    def drop_pending_runs(self, task: Task) -> None:
        """The task ends, or is to run here no more. Count what no other process will run."""
        if (queued := self._queued_runs.pop(task, None)) and task.request != "cancel":
            detail = f"{len(queued)} requested run(s) did not start, from {iso(queued[0])} on."
            self._events.emit(EventKind.RUNS_MISSED, task, count=len(queued), detail=detail)
        if task.policy.schedule is not None and not self._leader.claims.keeps_run(task):
            self.drop_due_ticks(task)

    def restore(self, task: Task, position: Position) -> None:
        """Put a schedule that is held where `position` says."""
        if (schedule := task.policy.schedule) is None:
            return
        now = self._clock.now()
        offset = self._clock.wall_offset()
        if position.next_tick is not None:
            task.tick = position.next_tick - (0.0 if schedule.on_wall_clock else offset)
            self.forget_wall_time(task)
            self.aim_at_tick(task, schedule)
        if position.run_at is not None:
            task.run_at = position.run_at
            task.set_retries(position.retries)
            retry_at = position.retry_at
            self.set_due(task, now if retry_at is None else max(retry_at - offset, now))
        if task.due < (start := self._delayed_until.get(task, -math.inf)):
            self.set_due(task, start)
        if position.deadline is None:
            self.renew_deadline(task)
        else:
            self.restore_deadline(task, position.deadline)

    def restore_deadline(self, task: Task, deadline: float) -> None:
        """`deadline` is in Unix time."""
        task.set_deadline(round(deadline - self._clock.wall_offset()))

    def not_before(self, task: Task) -> float:
        """The Unix time until which a singleton was delayed as it was added or resumed, or 0."""
        start = self._delayed_until.get(task, -math.inf)
        if task.details is not None and task.details.not_before is not None:
            start = task.details.not_before
        return start + self._clock.wall_offset() if start > self._clock.now() else 0.0

    def end_run(self, task: Task, schedule: Schedule, now: float) -> None:
        """Aim at the run that follows the one that has just ended."""
        self.drop_run(task)
        if not schedule.fixed_rate:
            task.tick = schedule.after(now)
        self.aim_at_tick(task, schedule)

    def drop_run(self, task: Task) -> None:
        """The run in progress gets no more attempts."""
        task.run_at = None
        task.set_retries(0)

    def aim_at_tick(self, task: Task, schedule: Schedule, jitter: bool = True) -> None:
        """Make a task that is in no wait due at its next tick."""
        spread = task.policy.jitter
        task.due = task.tick + spread * draw() if jitter and spread else task.tick
        if schedule.on_wall_clock:
            self._wall_due[task] = task.due
            task.due -= self._clock.wall_offset()

    def postpone(self, task: Task, start: float, *, shared: bool) -> None:
        """After a hold, start nothing before `start`. The ticks until then were not missed.

        An interval task that skipped one runs at `start`, unless its ticks are `shared`.
        """
        schedule = task.policy.schedule
        if schedule is not None and task.policy.singleton and start > self._clock.now() + EARLY:
            self._delayed_until[task] = start
            self._leader.claims.note_delay(task, start + self._clock.wall_offset())
        if schedule is None or task.run_at is not None:
            if schedule is not None:  # The run that was held stands in for those ticks.
                self._pass_ticks(task, schedule, start)
            if task.due < start:
                self.set_due(task, start)
        elif isinstance(schedule, Cron):
            self._pass_ticks(task, schedule, start)
            self.aim_at_tick(task, schedule)
        elif shared:
            task.tick = schedule.shared(max(task.tick, start), self._clock.wall_offset())
            if task.tick <= start:
                task.tick = schedule.after(task.tick)
            self.aim_at_tick(task, schedule)
        elif task.due < start:
            latest = schedule.catch_up(task.tick, start - task.tick)[0]
            task.tick = latest if task.attempts else start
            self.set_due(task, start)
        self.renew_deadline(task)

    def _pass_ticks(self, task: Task, schedule: Schedule, until: float) -> None:
        task.tick = schedule.first_after(task.tick, until + self._offset(schedule))

    def reschedule(self, task: Task, old: Schedule, new: Schedule) -> None:
        """Move the next tick to where the new schedule puts it."""
        now = self._clock.now()
        if isinstance(new, Cron):
            if new != old:
                self._drop_due_ticks(task, old)
                task.tick = new.after(now + self._clock.wall_offset())
        elif isinstance(old, Interval) and task.attempts and new != old:
            task.tick = max(task.tick - old.every + new.every, now)
            if task.policy.singleton and new.fixed_rate:
                task.tick = new.shared(task.tick, self._clock.wall_offset())
        if task.run_at is None and (task.attempts or isinstance(new, Cron)):
            self.aim_at_tick(task, new)
        if task in self._long_runs.times:
            self._watch_for_missed(task, new, task.tick, now)
        self.renew_deadline(task)

    def renew_deadline(self, task: Task) -> None:
        """The task is overdue if it has not succeeded by the tick after its next, plus slack."""
        policy = task.policy
        if (schedule := policy.schedule) is not None:
            limit = schedule.after(task.tick) - self._offset(schedule)
            running_time = _running_time(task, policy)
            limit = max(limit, max(task.due, self._clock.now()))
            task.set_deadline(math.ceil(limit + policy.jitter + running_time + OVERDUE_SLACK))

    def follow_timeout(self, task: Task, old: Policy) -> None:
        """Move the deadline with the timeout. A running attempt keeps the time that it had."""
        if task.deadline is not None:
            attempt = running_attempt(task)
            least = 0.0 if attempt is None else _running_time(task, attempt.policy)
            before = math.ceil(max(_running_time(task, old), least))
            after = math.ceil(max(_running_time(task, task.policy), least))
            task.set_deadline(task.deadline + after - before)

    def _watch_wall_clock(self) -> None:
        """Timers follow the monotonic clock, which sees neither a stepped clock nor a suspend."""
        self._wall_offset = offset = self._clock.wall_offset()
        self._timers.set(self._clock.now() + _WALL_CHECK_EVERY, self._check_wall_clock, offset)

    def _check_wall_clock(self, last_offset: float) -> None:
        step = self._clock.wall_offset() - last_offset
        self._wall_offset = None
        if self._wall_due:
            self._watch_wall_clock()
        if abs(step) > _WALL_STEP:
            for task in [task for task in self._wall_due if task.timer is not None]:
                self._guarded(lambda each: self._follow_step(each, step), task)

    def _follow_step(self, task: Task, step: float) -> None:
        self.cancel_sleep(task)
        schedule = task.policy.schedule
        now = self._clock.unix_time()
        # After a correction cron goes by the new time, unless a delay put it further off.
        corrected = step < -CLOCK_CORRECTION
        if corrected and isinstance(schedule, Cron) and task.tick <= schedule.after(now - step):
            task.tick = schedule.after(now)
            self.aim_at_tick(task, schedule)
        self._on_due(task)
        if task.state == "scheduled" and not task.streak:  # It is not to blame for the wait.
            self.renew_deadline(task)

    def compact(self) -> None:
        compact(self._wall_due, self._queued_runs, self._delayed_until)
        self._long_runs.compact()


def _running_time(task: Task, policy: Policy) -> float:
    return policy.timeout or 2 * task.name_state.figures.last_duration
