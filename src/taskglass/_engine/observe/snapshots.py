"""Builds the snapshots. None needs the loop, and only `handles` visits tasks that it omits."""

from collections.abc import Callable, Mapping
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, cast

from taskglass._delivery.bus import Bus
from taskglass._engine.attempt import Attempt, attempt_of
from taskglass._engine.base import Phase, Settings
from taskglass._engine.engine import Engine
from taskglass._engine.observe.holds import Held, held_until, is_ready, limit_stats, need_stats
from taskglass._engine.task import StateName, Task, started_tasks, waiting_tasks
from taskglass._engine.task.names import NameFigures
from taskglass._model.declare.checks import NO_LABELS
from taskglass._model.declare.schedules import Cron
from taskglass._model.report.snapshots import NameStats, SlotInfo, Stats, TaskInfo
from taskglass._model.words import State

_STACK_TIMEOUT = 5.0  # Only a child process does not answer at once, and it gets a second.
_ACTIVE_STATES = [state for state in State if state is not State.FINISHED]
_STATES = {state.value: state for state in State} | {"new": State.READY}


def handles(
    engine: Engine,
    name: str | None,
    slot: str | None,
    state: State | None,
    labels: Mapping[str, str] | None,
    parent: str | None,
    limit: int | None,
) -> list[Any]:
    """The handles of the active tasks that match. Takes the lock, but not for the search."""
    with engine.lock.mutex:
        if slot is None:
            tasks = list(engine.registry.tasks.values())
        else:
            owner = engine.slots.owners.get(slot)
            tasks = [owner, *engine.slots.queues.get(slot, ())] if owner else []
    matching = (
        handle
        for task in tasks
        if (state is None or task.state == state)
        and (name is None or task.policy.name == name)
        and (labels is None or labels.items() <= (task.labels or NO_LABELS).items())
        and (parent is None or task.parent_id == parent)
        and (handle := task.handle) is not None
        and task.outcome is None
    )
    return list(islice(matching, limit))


def slots(engine: Engine, limit: int | None) -> dict[str, SlotInfo]:
    """The busy slots. Takes the lock, but not to write the ids."""
    with engine.lock.mutex:
        queues = engine.slots.queues
        owners = islice(engine.slots.owners.items(), limit)
        busy = [(slot, owner, list(queues.get(slot, ()))) for slot, owner in owners]
    id_of = engine.ids.of
    return {slot: SlotInfo(id_of(owner), tuple(map(id_of, queued))) for slot, owner, queued in busy}


def _unix(monotonic: float | None, offset: float) -> float | None:
    return None if monotonic is None else round(monotonic + offset, 3)


def state_of(task: Task) -> State:
    """A task whose `add` was put off reads as ready."""
    return _STATES[task.state]


def _next_start(task: Task, offset: float) -> float | None:
    if task.state in ("ready", "backoff", "scheduled"):
        return task.due
    schedule = task.policy.schedule
    if schedule is None or task.state not in ("running", "stopping") or task.request is not None:
        return None
    if isinstance(schedule, Cron):
        return task.tick - offset
    return task.tick if schedule.fixed_rate else None  # Otherwise it counts from this run's end.


def stack(engine: Engine, task: Task) -> str | None:
    """Where the task's code is now, abandoned code too. Takes the lock, but not for the wait."""
    answer: SimpleQueue[str | None] = SimpleQueue()
    engine.lock.run(_request_stack, engine, task, answer.put)
    try:
        return answer.get(timeout=_STACK_TIMEOUT)
    except Empty:
        return ""


def _request_stack(engine: Engine, task: Task, receiver: Callable[[str | None], object]) -> None:
    if (attempt := attempt_of(task)) is not None and attempt.code_running:
        engine.stopper.request_stack(attempt, receiver)
    else:
        receiver(None)


def _is_slow(attempt: Attempt) -> bool:
    timer = attempt.slow_timer
    return attempt.under_way and timer is not None and timer.subject is None  # It has fired.


def task_info(engine: Engine, task: Task) -> TaskInfo:
    """One task."""
    policy = task.policy
    details = task.details
    attempt = attempt_of(task)
    offset = engine.runtime.clock.wall_offset()
    held_by = engine.dispatcher.held_by(task)
    return TaskInfo(
        id=engine.ids.of(task),
        name=policy.name,
        mode=policy.mode,
        slot=task.slot,
        state=state_of(task),
        attempts=task.attempts,
        streak=task.streak,
        schedule=str(policy.schedule) if policy.schedule else None,
        added_at=round(task.added + offset, 3),
        started_at=_unix(attempt.started if attempt and attempt.begun else None, offset),
        next_start=_unix(_next_start(task, offset), offset),
        progress=details.progress if details else None,
        last_error=details.last_error if details else None,
        outcome=task.outcome,
        rejection=details.rejection if details else None,
        labels=task.labels or NO_LABELS,
        held_by=held_by,
        held_until=_unix(held_until(engine, task, held_by), offset) if held_by else None,
        slow=attempt is not None and _is_slow(attempt),
        parent_id=task.parent_id,
        priority=task.priority,
        needs=tuple(spec.name for spec in policy.needs),
        limits=tuple(limit.name for limit in policy.limits),
        requested=task.request,
        singleton=policy.singleton,
    )


def _name_stats(figures: NameFigures, offset: float, held: dict[str, int]) -> NameStats:
    last_success = figures.last_success
    worst = figures.successes.earliest()
    if last_success is not None and worst is not None and worst + 1 <= last_success:
        last_success = worst
    attempts = (attempt_of(task) for task in started_tasks(figures))
    started = next((attempt.started for attempt in attempts if attempt is not None), None)
    # A queued task's `due` may be later than that of those behind.
    waiting = next(
        (t.added if t.state == "queued" else t.due for t in waiting_tasks(figures)), None
    )
    return NameStats(
        long_lived=figures.long_lived,
        states={state: figures.count(cast("StateName", state)) for state in _ACTIVE_STATES},
        failing=sum(figures.streaks.values()),
        streak=max(figures.streaks, default=(0,))[0],
        dead=figures.dead,
        last_success=_unix(last_success, offset),
        success_deadline=_unix(figures.deadlines.earliest(), offset),
        oldest_attempt_start=_unix(started, offset),
        oldest_waiting=_unix(waiting, offset),
        last_heartbeat=_unix(next(iter(figures.heartbeats.values()), None), offset),
        held=held,
    )


def stats(settings: Settings, bus: Bus, engine: Engine | None, loop_lag: float) -> Stats:
    """The whole supervisor, also before its first start."""
    offset = engine.runtime.clock.wall_offset() if engine else 0.0
    figures = engine.registry.figures if engine else {}
    held = Held(engine)
    names = {name: _name_stats(each, offset, held.of(each)) for name, each in figures.items()}
    leads = engine is not None and engine.leadership.gate.leading and not engine.runtime.ended
    return Stats(
        supervisor=settings.name,
        running=engine is not None and engine.runtime.phase is Phase.RUNNING,
        active=len(engine.registry.tasks) if engine else 0,
        states={s: sum(each.states[s] for each in names.values()) for s in _ACTIVE_STATES},
        names=names,
        busy_slots=len(engine.slots.owners) if engine else 0,
        concurrency_limit=settings.max_concurrent,
        loop_lag=loop_lag,
        leader=leads if settings.has_leader else None,
        subscribers={queue.name: queue.stats() for queue in bus.active()},
        limits=limit_stats(engine, held, offset) if engine else {},
        needs=need_stats(engine, held, offset) if engine else {},
        ready=engine is not None and is_ready(engine),
    )
