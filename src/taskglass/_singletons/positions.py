"""A schedule's position as plain data, for its record."""

from typing import Final

from taskglass._engine.dispatch.position import Position
from taskglass._engine.task import Task

ROUNDING: Final = 1.5  # Of a time that a task keeps in whole seconds.


def position_of(task: Task, last: Position, claimed_tick: float | None, offset: float) -> Position:
    """`offset` leads to Unix time. What has not changed since `last` stays equal."""
    if (schedule := task.policy.schedule) is None:
        return last
    run_at = None if task.request == "cancel" else task.run_at
    retrying = run_at is not None and task.retries > 0
    deadline = _steady(task.deadline, offset, last.deadline, ROUNDING)
    return Position(
        schedule=schedule.identity(),
        last_tick=last.last_tick if claimed_tick is None else claimed_tick,
        next_tick=_steady(schedule.to_unix(task.tick, offset, True), 0.0, last.next_tick, 0.001),
        run_at=run_at,
        retries=task.retries if retrying else 0,
        retry_at=_steady(task.due, offset, last.retry_at, 0.001) if retrying else None,
        streak=task.streak,
        last_success=_steady(task.succeeded, offset, last.last_success, ROUNDING),
        deadline=None if task.request == "pause" else deadline,
    )


def _steady(moment: float | None, offset: float, last: float | None, noise: float) -> float | None:
    """`moment` in Unix time, or else `last`: each conversion would move a stored time a little."""
    if moment is None or (last is not None and abs(moment + offset - last) < noise):
        return last
    return moment + offset
