"""What holds tasks back, for snapshots and health: permits, limits, breakers and needs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

from taskglass._engine.attempt import has_thread
from taskglass._engine.base import Phase
from taskglass._engine.engine import Engine
from taskglass._engine.lifecycle.admission import not_running
from taskglass._engine.task import Task
from taskglass._engine.task.names import NameFigures
from taskglass._model.names import NameCap
from taskglass._model.report.snapshots import LimitStats, NeedStats

_DEGRADED_AFTER = 60.0
_LISTED = 20


class Held:
    """Counts the held tasks by their lines, without visiting them."""

    def __init__(self, engine: Engine | None) -> None:
        self.total: Counter[str] = Counter()
        self._by_name: defaultdict[NameFigures, Counter[str]] = defaultdict(Counter)
        self._jobs: Counter[NameFigures] = Counter()  # Those that need a permit.
        self._no_permit = engine and engine.dispatcher.held_by_permits()
        counts = engine.dispatcher.held() if engine else {}
        for (figures, workers, reason), count in counts.items():
            self.total[reason] += count
            self._by_name[figures][reason] += count
            self._jobs[figures] += 0 if workers else count

    def of(self, figures: NameFigures) -> dict[str, int]:
        held = dict(self._by_name.get(figures, ()))
        if self._no_permit and (rest := figures.counts["ready"].count - self._jobs[figures]):
            held[self._no_permit] = held.get(self._no_permit, 0) + rest
        return held


def held_until(engine: Engine, task: Task, held_by: str) -> float | None:
    """When the limit that holds the task next allows a start, if that is known."""
    gates = [engine.dispatcher.gates.limits[limit.name] for limit in task.policy.limits]
    return next((gate.held_until(task, held_by) for gate in gates if held_by in gate.reasons), None)


def limit_stats(engine: Engine, held: Held, offset: float) -> dict[str, LimitStats]:
    """Each limit that a task has listed, while the supervisor runs."""
    return {
        name: LimitStats(
            limit=gate.limit,
            running=gate.running,
            held=sum(held.total[reason] for reason in gate.reasons),
            open_breakers=len(gate.tripped),
            open_since=next((round(b.open_since + offset, 3) for b in gate.tripped.values()), None),
            open_values=tuple(islice(gate.tripped, _LISTED)),
            paused=len(gate.paused),
            paused_until=round(max(gate.paused.values()) + offset, 3) if gate.paused else None,
        )
        for name, gate in engine.dispatcher.gates.limits.items()
        if not engine.runtime.ended
    }


def need_stats(engine: Engine, held: Held, offset: float) -> dict[str, NeedStats]:
    """The needs by name, up to the cap on names. Of several, the worst stands for all."""
    found: dict[str, NeedStats] = {}
    cap = NameCap()
    needs = [*engine.needs.failed.values(), *engine.needs.all.values()]
    for need in sorted(needs, key=lambda each: (each.gate.ready, each.unready_since)):
        if (name := cap.key(need.name, True)) not in found:
            since = None if need.gate.ready else round(need.unready_since + offset, 3)
            needed_by = tuple(islice(need.dependent_names, _LISTED))
            waiting = held.total[f"need:{need.name}"]
            standby = engine.needs.is_standby(need)
            found[name] = NeedStats(need.gate.ready, standby, since, waiting, needed_by)
    return found


def is_ready(engine: Engine) -> bool:
    """Whether it runs, and every needed task is ready."""
    return engine.runtime.phase is Phase.RUNNING and engine.needs.all_ready()


def hold_troubles(engine: Engine) -> Iterator[str]:
    """Reasons for health to be degraded."""
    if engine.runtime.ended:
        return
    now = engine.runtime.clock.now()
    yield from filter(None, [engine.waits.trouble(), engine.needs.trouble()])
    for task in filter(has_thread, engine.dispatcher.gates.earlier_run.abandoned):
        yield f"Task {task.policy.name} was abandoned before the restart, and its code runs on."
    for need in engine.needs.all.values():
        since = need.gate.holding_since
        if since is None or now - since <= _DEGRADED_AFTER:
            continue
        ready = (task for task in need.dependents if task.state == "ready")
        if waiter := next((task for task in ready if now - task.due > _DEGRADED_AFTER), None):
            waited = now - max(since, waiter.due)
            yield (
                f"Task {waiter.policy.name} has waited {waited:.0f} s for {need.name}, which"
                " it needs, to be ready."
            )
    for name, gate in engine.dispatcher.gates.limits.items():
        if gate.tripped:
            value, breaker = next(iter(gate.tripped.items()))
            more = f" and {len(gate.tripped) - 1} more" if len(gate.tripped) > 1 else ""
            which = f" for {gate.limit.by}={value}{more}" if gate.limit.by else ""
            yield (
                f"The breaker of limit {name} has been open{which} for"
                f" {now - breaker.open_since:.0f} s, after {breaker.failures} failures in a row."
            )


class ReadyWait:
    """One call of `sup.ready()`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._error: BaseException | None = None

    def is_over(self) -> bool:
        """Call this under the lock."""
        engine = self._engine
        runtime = self._engine.runtime
        if engine.needs.failed:
            self._error = engine.needs.failure_of(next(iter(engine.needs.failed.values()))).error
        elif runtime.closing:
            self._error = not_running(runtime.settings.name, not runtime.ended)
        return self._error is not None or is_ready(engine)

    def raise_unless_ready(self) -> None:
        """Call this once it is over."""
        if self._error is not None:
            raise self._error
