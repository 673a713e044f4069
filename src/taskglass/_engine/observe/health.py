"""Judges whether the supervisor and its tasks are well."""

from collections.abc import Iterator
from itertools import chain, islice

from taskglass._engine.base import Phase
from taskglass._engine.engine import Engine
from taskglass._engine.observe.holds import hold_troubles
from taskglass._model.report.snapshots import Health
from taskglass._model.words import HealthStatus

CRASH_LOOP_STREAK = 3
FAILING_NAME_STREAK = 20
LOOP_STUCK_AFTER = 30.0
DROPS_REMEMBERED = 30.0
MAX_REASONS = 50

NOT_RUNNING = Health(HealthStatus.DOWN, ("The supervisor is not running.",))


def health(engine: Engine, loop_stuck_for: float, queue_troubles: list[str]) -> Health:
    """The verdict. It takes the lock itself."""
    troubles = [] if engine.runtime.ended else queue_troubles + engine.bus.troubles()
    with engine.lock.mutex:
        down = tuple(islice(_reasons_down(engine, loop_stuck_for), MAX_REASONS))
        reasons = chain(_reasons_degraded(engine), troubles)
        degraded = tuple(islice(reasons, MAX_REASONS - len(down)))
    status = HealthStatus.DOWN if down else HealthStatus.DEGRADED if degraded else HealthStatus.OK
    return Health(status, down + degraded)


def _failing(streak: int, timeout: str) -> str:
    if not timeout:
        return f"is crash-looping: {streak} failures in a row."
    return f"has failed {streak} times in a row. {timeout.replace('The ', 'The last ', 1)}"


def is_down(engine: Engine, loop_stuck_for: float) -> bool:
    """Whether the verdict is `down`. It takes the lock itself, and asks no subscriber."""
    with engine.lock.mutex:
        return any(_reasons_down(engine, loop_stuck_for))


def _reasons_down(engine: Engine, loop_stuck_for: float) -> Iterator[str]:
    if engine.losses.critical_error is not None:
        yield str(engine.losses.critical_error)
    if engine.runtime.phase is not Phase.RUNNING:
        closing = engine.runtime.closing and not engine.runtime.ended
        yield f"The supervisor is {'shutting down' if closing else 'not running'}."
        return
    if loop_stuck_for >= LOOP_STUCK_AFTER:
        yield f"The event loop has been stuck for {loop_stuck_for:.0f} s."
    now = engine.runtime.clock.now()
    for task in engine.registry.critical:
        if task.state in ("paused", "standby"):
            continue
        if engine.leadership.gate.claims.has_inherited_trouble(task):
            continue  # It came from another process, so ending this one would not mend it.
        if task.streak >= CRASH_LOOP_STREAK:
            yield f"The critical task {task.policy.name} {_failing(task.streak, task.last_timeout)}"
        elif task.state == "abandoned":
            yield f"The critical task {task.policy.name} ignored a stop and was abandoned."
        elif task.deadline is not None and task.deadline < now:
            yield f"The critical task {task.policy.name} is overdue."


def _reasons_degraded(engine: Engine) -> Iterator[str]:
    now = engine.runtime.clock.now()
    for name, figures in engine.registry.figures.items():
        streaks = ((streak, why) for streak, long_lived, why in figures.streaks if long_lived)
        streak, timeout = max(streaks, default=(0, ""))
        if streak >= CRASH_LOOP_STREAK:
            yield f"Task {name} {_failing(streak, timeout)}"
        elif (failures := figures.recent_failures(now)) >= FAILING_NAME_STREAK:
            yield f"Task {name} keeps failing: its last {failures} attempts all failed."
        if (deadline := figures.deadlines.earliest()) is not None and deadline < now:
            yield f"Task {name} is overdue: it should have succeeded {now - deadline:.0f} s ago."
        if figures.dead:
            yield f"Task {name} ended by failure and no longer runs."
        if (abandoned := figures.count("abandoned")) >= engine.settings.max_threads:
            yield (
                f"Task {name} has {abandoned} abandoned attempt(s), as many as max_threads, so it"
                " starts no more until one of them ends."
            )
        elif abandoned:
            yield f"Task {name} ignored a stop and was abandoned; its code still runs."
    yield from hold_troubles(engine)
    yield from filter(None, (engine.faults.trouble(),))
    yield from engine.leadership.troubles()
    yield from filter(None, (each.trouble() for each in engine.attempts.executors.values()))
    for name in engine.bus.dropping(DROPS_REMEMBERED):
        yield f"Subscriber {name} is dropping events."
