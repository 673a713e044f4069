"""The one bounded shutdown."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from taskglass._delivery.failure_log import log_without_waiting, logger
from taskglass._engine.attempt import running_attempt
from taskglass._engine.attempt.stopping import KILL_AFTER
from taskglass._engine.base import Phase
from taskglass._engine.engine import Engine
from taskglass._engine.task import Task
from taskglass._model.words import EventKind
from taskglass._util.awaiting import until
from taskglass._util.waiting import wake_all

_TASKS_PER_TURN = 500
_SAY_WHAT_IS_AWAITED_AFTER = 1.0


class Shutdown:
    """Gives every task its outcome. Its public methods take the lock themselves."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._runtime = engine.runtime
        self._lock = engine.lock
        self._for_each = engine.registry.for_each
        self._announced = False
        self._loop_ending = False

    async def end_all_tasks(self) -> None:
        """Wait for the request, then end every task within the grace and a second."""
        runtime = self._runtime
        registry = self._engine.registry
        await self.wait(lambda: runtime.closing, None)
        began = runtime.clock.now()
        grace = runtime.settings.grace
        self._lock.run(self._announce)
        self._lock.run(self._reserve_time_for_needs, began, grace)
        for phase, deadline in ((Phase.CLOSING, began + grace / 2), (Phase.FORCING, began + grace)):
            await self._sweep(self._wind_down)
            await self._wait_for_tasks(phase, deadline)
            self._lock.run(runtime.advance, phase)
        await self._sweep(self._force)
        while any(task.outcome is None for task in self._tasks()):
            await self.wait(lambda: not registry.unfinished, runtime.clock.now() + KILL_AFTER)

    def _reserve_time_for_needs(self, began: float, grace: float) -> None:
        """The last quarter of the grace is shared out among the levels of needed workers."""
        needs = self._engine.needs.all.values()
        depths = (task.policy.need_depth for need in needs for task in need.dependents)
        for depth in range(1, (deepest := max(depths, default=0)) + 1):
            share = grace / 4 / deepest
            kill_after = min(KILL_AFTER, share / 4)
            force_at = began + grace - depth * share - kill_after
            self._runtime.timers.set(force_at, partial(self._force_dependents, kill_after), depth)

    def _force_dependents(self, kill_after: float, depth: int) -> None:
        tasks = [t for t in self._engine.needs.delaying_a_stop() if t.policy.need_depth >= depth]
        self._for_each(tasks, partial(self._force, kill_after=kill_after))

    async def _wait_for_tasks(self, next_phase: Phase, deadline: float) -> None:
        runtime = self._runtime
        engine = self._engine

        def may_go_on() -> bool:
            is_done = not engine.registry.unfinished and not engine.stored.unsaved
            return is_done or runtime.phase >= next_phase

        await self.wait(may_go_on, deadline)

    def end_all_tasks_without_loop(self) -> None:
        """End every task now, because the loop has closed or will not answer."""
        self._note_loop_ending()
        self._lock.run(self._runtime.end_start)
        self._lock.run(self._announce)
        self._lock.run(self._for_each, self._tasks(), self._abandon)

    async def wait(self, ready: Callable[[], object], deadline: float | None) -> None:
        """Wait for `ready` or the deadline. A cancel means that the loop is ending: go on."""
        runtime = self._runtime
        expired = False

        def expire() -> None:
            nonlocal expired
            expired = True
            self._lock.run(wake_all, runtime.changes)

        # Not asyncio.timeout: it cancels the main task, which attempts take for the loop's end.
        wait = None if deadline is None else deadline - runtime.clock.now()
        alarm = None if wait is None else runtime.loop.raw.call_later(wait, expire)
        while True:
            try:
                await until(self._lock, runtime.changes, lambda: expired or ready())
                break
            except asyncio.CancelledError:
                self._note_loop_ending()
        if alarm is not None:
            alarm.cancel()

    async def next_turn(self) -> None:
        """Let the loop do other work."""
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            self._note_loop_ending()

    def _note_loop_ending(self) -> None:
        self._loop_ending = True
        self._lock.run(self._runtime.advance, Phase.CLOSING)

    def _announce(self) -> None:
        engine = self._engine
        runtime = self._runtime
        if self._announced or runtime.ended:
            return
        self._announced = True
        why = "the event loop is being torn down" if self._loop_ending else None
        why = str(engine.losses.critical_error) if engine.losses.critical_error else why
        count = engine.registry.unfinished
        grace = runtime.settings.grace
        engine.events.emit(EventKind.SHUTDOWN_REQUESTED, count=count, timeout=grace, detail=why)
        wake_all(engine.registry.room_waiters)
        wake_all(engine.registry.wide_room_waiters)
        runtime.timers.set(runtime.clock.now() + _SAY_WHAT_IS_AWAITED_AFTER, _say_awaited, engine)

    def _tasks(self) -> list[Task]:
        with self._lock.mutex:
            return list(self._engine.registry.tasks.values())

    async def _sweep(self, step: Callable[[Task], None]) -> None:
        tasks = self._tasks()
        for start in range(0, len(tasks), _TASKS_PER_TURN):
            self._lock.run(self._for_each, tasks[start : start + _TASKS_PER_TURN], step)
            await self.next_turn()

    def _wind_down(self, task: Task) -> None:
        lifecycle = self._engine.lifecycle
        stopper = self._engine.stopper
        if (attempt := running_attempt(task)) is None:
            if not lifecycle.may_start_late(task):
                lifecycle.withdraw(task)
                lifecycle.leave_undone(task)
        elif attempt.during_shutdown and self._runtime.phase is Phase.DRAINING:
            return
        elif self._loop_ending and attempt.runner is not None and attempt.runner.cancelling():
            stopper.note_foreign_cancel(attempt)
        elif self._engine.needs.put_off_stop(task, partial(self._wind_down_later, task)):
            return
        elif attempt.policy.on_shutdown == "interrupt":
            stopper.interrupt(attempt, None)
        else:
            stopper.flag(attempt)

    def _wind_down_later(self, task: Task) -> None:
        self._lock.run(self._for_each, [task], self._wind_down)

    def _force(self, task: Task, kill_after: float = KILL_AFTER) -> None:
        if (attempt := running_attempt(task)) is None:
            self._wind_down(task)
        else:
            self._engine.stopper.force_abort(attempt, kill_after=kill_after)

    def _abandon(self, task: Task) -> None:
        if (attempt := running_attempt(task)) is None:
            self._wind_down(task)
        elif attempt.runner is not None and self._runtime.loop.raw.is_closed():
            self._engine.attempts.end_with_loop(attempt)
        else:
            self._engine.stopper.force_abort(attempt, abandon=True)


def _say_awaited(engine: Engine) -> None:
    if awaited := [task for task in engine.registry.tasks.values() if task.outcome is None]:
        message = (
            f"Supervisor {engine.settings.name} is waiting up to {engine.settings.grace:g} s for"
            f" {len(awaited)} task(s) to end: {commonest_names(awaited)}"
        )
        log_without_waiting(engine.lock, logger.warning, "%s", message)


def commonest_names(tasks: Iterable[Task]) -> str:
    """Such as "send x 3, sync", for a line of the log."""
    counts = Counter(task.policy.name for task in tasks).most_common(10)
    return ", ".join(name if count == 1 else f"{name} x {count}" for name, count in counts)
