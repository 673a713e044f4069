"""The gate of a `Limit`: its rate, number at once, breaker and pause, for each label value."""

from math import inf
from typing import Final

from taskglass._engine.attempt import Gate, attempt_of
from taskglass._engine.base import EARLY, Runtime, compact, discard
from taskglass._engine.dispatch.breaker import FORGET_AFTER, Breaker, BreakerMemory
from taskglass._engine.dispatch.gates import ReadyQueue
from taskglass._engine.dispatch.rate import Start
from taskglass._engine.dispatch.usage import Usage
from taskglass._engine.task import Events, Task
from taskglass._model.declare.checks import Labels
from taskglass._model.declare.limits import Limit
from taskglass._model.words import EventKind

_KEPT_IDLE: Final = 1.0  # So that a breaker's first success lasts until the next attempt.
_NOTABLE_EXTENSION: Final = 1.0  # The calls that met one ban end it at slightly different times.


class LimitGate(Gate):
    """A value is kept while it has something to remember. One timer opens it, and forgets it."""

    def __init__(
        self, limit: Limit, *, runtime: Runtime, events: Events, queue: ReadyQueue
    ) -> None:
        self.limit = limit
        self.by_value = limit.by is not None
        self._clock = runtime.clock
        self._timers = runtime.timers
        self._events = events
        self._queue = queue
        self._by: str | None = limit.by
        self._pauses: bool = limit.pause_on_retry_after
        self._usage: dict[str, Usage] = {}
        self._usage_of_abandoned: dict[Task, Usage] = {}
        self._by_rate = f"rate:{limit.name}"
        self._by_number = f"limit:{limit.name}"
        self._by_breaker = f"breaker:{limit.name}"
        self._by_pause = f"pause:{limit.name}"
        self.reasons = [self._by_rate, self._by_number, self._by_breaker, self._by_pause]
        self._last_refusal = self._by_breaker
        self.running = 0
        self.tripped: dict[str, Breaker] = {}  # By value, oldest first.
        self.paused: dict[str, float] = {}  # Until when, by value.

    def _value(self, task: Task) -> str:
        if self._by is None or (labels := task.labels) is None:
            return ""
        return labels.get(self._by, "")

    def cost_of(self, task: Task) -> int:
        costs = None if task.details is None else task.details.costs
        return 1 if costs is None else costs.get(self.limit.name, 1)

    def line(self, task: Task) -> object:
        value = self._value(task)
        breaker = self.tripped.get(value) if self.tripped else None
        return self, task if breaker is not None and task is breaker.next_probe else value

    def held_by(self, task: Task) -> str:
        return self._last_refusal

    def holders(self, task: Task) -> list[Task]:
        usage = self._usage.get(self._value(task))
        if usage is None or usage.abandoned or usage.elsewhere or usage.has_places_for(1):
            return []
        return list(usage.running)

    def obstacle(self, task: Task) -> str | None:
        usage = self._usage.get(self._value(task))
        return None if usage is None else self._obstacle(usage, task, self._clock.now())

    def _obstacle(self, usage: Usage, task: Task, now: float) -> str | None:
        if now < usage.paused_until:
            return self._by_pause
        if usage.breaker is not None and not usage.breaker.admits(task):
            return self._by_breaker
        if not usage.has_places_for(1):
            return self._by_number
        window = usage.window
        if window is not None and (
            usage.refused_cost or window.next_start(now, self.cost_of(task)) > now
        ):
            return self._by_rate
        return None

    def holds_for_long(self, task: Task) -> bool:
        """Whether a pause or the breaker is in the task's way."""
        return self.obstacle(task) in (self._by_pause, self._by_breaker)

    def held_until(self, task: Task, held_by: str) -> float | None:
        """When the pause ends, the rate allows the task's start, or the open breaker a probe."""
        if (usage := self._usage.get(self._value(task))) is None:
            return None
        if held_by == self._by_pause:
            return self.paused.get(usage.value)
        if held_by == self._by_rate and usage.window is not None:
            cost = max(self.cost_of(task), usage.refused_cost)
            return usage.window.next_start(self._clock.now(), cost)
        breaker = usage.breaker
        if held_by == self._by_breaker and breaker is not None and breaker.state == "open":
            return breaker.changes_at
        return None

    def _note_refusal(self, usage: Usage, task: Task, obstacle: str, now: float) -> None:
        """Set the timer that will open the way, unless the end of an attempt will."""
        self._last_refusal = obstacle
        if usage.breaker is not None and obstacle == self._by_breaker:
            self._wake_at(usage, usage.breaker.note_refusal(now))
        elif usage.window is not None and obstacle == self._by_rate and not usage.refused_cost:
            usage.refused_cost = self.cost_of(task)
            self._wake_at(usage, usage.window.next_start(now, usage.refused_cost))

    def note_withdrawal(self, task: Task) -> None:
        usage = self._usage.get(self._value(task))
        if usage is not None and usage.refused_cost == self.cost_of(task):  # A smaller one may fit.
            self._wake_at(usage, self._clock.now())

    def note_wait(self, task: Task) -> None:
        usage = self._usage.get(self._value(task))
        if usage is not None and usage.breaker is not None and usage.breaker.note_wait(task):
            self._queue.unblock((self, usage.value))

    def note_abandoned_end(self, task: Task) -> None:
        if (usage := self._usage_of_abandoned.pop(task, None)) is not None:
            usage.abandoned -= 1
            self._wake_at(usage, self._clock.now() + _KEPT_IDLE)

    def _usage_of(self, value: str) -> Usage:
        if (usage := self._usage.get(value)) is None:
            self._usage[value] = usage = Usage(self.limit, value)
        return usage

    def enter(self, task: Task) -> bool:
        usage = self._usage_of(self._value(task))
        now = self._clock.now()
        if (obstacle := self._obstacle(usage, task, now)) is not None:
            self._note_refusal(usage, task, obstacle, now)
            return False
        self.running += 1
        usage.running[task] = None
        if usage.window is not None:
            usage.window.enter(task, self.cost_of(task))
        if usage.breaker is not None:
            usage.breaker.enter(task, now)
            self._wake_at(usage, usage.breaker.changes_at)
        return True

    def leave(self, task: Task) -> None:
        usage = self._usage[self._value(task)]
        attempt = attempt_of(task)
        now = self._clock.now()
        self.running -= 1
        discard(usage.running, task)
        if attempt is not None and attempt.code_running:
            self._usage_of_abandoned[task] = usage
            usage.abandoned += 1
        usage.last_used = now
        usage.refused_cost = 0
        if self._pauses and attempt and attempt.failure and attempt.failure.retry_after:
            self._pause(usage, now + attempt.failure.retry_after, now)
        if usage.window is not None:
            usage.window.leave(task, attempt.started if attempt and attempt.begun else None, now)
        if (breaker := usage.breaker) is not None:
            before = breaker.state
            self._unblock_probe(breaker)
            breaker.leave(task, attempt, now)
            self._report(usage, breaker, before)
            self._wake_at(usage, breaker.changes_at)
            if attempt is None and breaker.state == "probing":
                self._queue.unblock((self, usage.value))
        if usage.is_as_new(now):
            self._forget(usage)
        elif not usage.running:
            self._wake_at(usage, now + _KEPT_IDLE)

    def _pause(self, usage: Usage, until: float, now: float) -> None:
        before = usage.paused_until
        if until <= max(before, now):
            return
        usage.paused_until = until
        self.paused[usage.value] = until
        self._wake_at(usage, until)
        if before <= now or until >= before + _NOTABLE_EXTENSION:
            self._events.emit(
                EventKind.LIMIT_PAUSED,
                limit=self.limit.name,
                labels=self._labels_of(usage),
                delay=until - now,
            )

    def _labels_of(self, usage: Usage) -> Labels | None:
        return Labels({self._by: usage.value}) if self._by and usage.value else None

    def _report(self, usage: Usage, breaker: Breaker, before: str) -> None:
        if breaker.state == before:
            return
        if breaker.state == "closed":
            del self.tripped[usage.value]
        else:
            self.tripped[usage.value] = breaker
        self._events.emit(
            EventKind.BREAKER_CHANGED,
            limit=self.limit.name,
            detail=breaker.state,
            labels=self._labels_of(usage),
            streak=breaker.failures,
            delay=breaker.cool_off if breaker.state == "open" else None,
        )

    def _wake_at(self, usage: Usage, when: float) -> None:
        when += 2 * EARLY
        if when < (inf if usage.timer is None else float(usage.timer)):
            self._timers.cancel(usage.timer)
            usage.timer = self._timers.set(when, self._wake, usage)

    def _wake(self, usage: Usage) -> None:
        now = self._clock.now()
        breaker = usage.breaker
        usage.timer = None
        usage.refused_cost = 0
        if now < usage.paused_until:
            self._wake_at(usage, usage.paused_until)
        else:
            self.paused.pop(usage.value, None)
        if breaker is not None:
            if breaker.changes_at <= now:
                self._advance(usage, breaker, now)
            self._unblock_probe(breaker)
        self._queue.reopen((self, usage.value))
        if self._usage.get(usage.value) is not usage:
            return  # Forgotten just now: a task entered, was held by a later gate, and left.
        if breaker is not None:
            self._wake_at(usage, breaker.changes_at)
        if not (usage.at_once() or self.is_troubled(usage.value)):
            self._forget_if_idle(usage, now)

    def _advance(self, usage: Usage, breaker: Breaker, now: float) -> None:
        before = breaker.state
        more_to_come = self._queue.has_untried()
        self._unblock_probe(breaker)
        breaker.advance(self._queue.held_in((self, usage.value)), more_to_come, now)
        self._report(usage, breaker, before)
        if breaker.next_probe is not None:
            self._queue.change_line(breaker.next_probe)

    def _unblock_probe(self, breaker: Breaker) -> None:
        """The task that was chosen to probe has a line of its own."""
        if breaker.next_probe is not None:
            self._queue.unblock((self, breaker.next_probe))

    def _forget_if_idle(self, usage: Usage, now: float) -> None:
        failed = usage.breaker is not None and usage.breaker.failures > 0
        kept_until = usage.last_used + (FORGET_AFTER if failed else _KEPT_IDLE)
        if usage.window is not None:
            kept_until = max(kept_until, usage.window.empty_at)
        if now < kept_until:
            self._wake_at(usage, kept_until)
        else:
            self._forget(usage)

    def _forget(self, usage: Usage) -> None:
        self._timers.cancel(usage.timer)
        self.paused.pop(usage.value, None)
        del self._usage[usage.value]

    def compact(self) -> None:
        compact(self._usage, self._usage_of_abandoned, self.tripped, self.paused)

    # For stored jobs, which wait in their queue, and whose values move between processes.

    def opens_at(self, value: str, attempts: int, cost: int) -> float | None:
        """When so many attempts of this total cost could start, or `None` if they can now.

        It is infinite if an attempt must end first.
        """
        now = self._clock.now()
        if value not in self._usage:
            self._wake_at(self._usage_of(value), now + _KEPT_IDLE)
        usage = self._usage[value]
        if now < usage.paused_until:
            return usage.paused_until
        if usage.breaker is not None and not usage.breaker.has_room_for(attempts):
            self._wake_at(usage, usage.breaker.note_refusal(now))
            return usage.breaker.changes_at
        if attempts == 1 and self._queue.held_in((self, value)):
            return None  # It must line up with the tasks in memory, or they would starve it.
        if not usage.has_places_for(attempts):
            return inf
        if usage.window is None:
            return None
        next_start = usage.window.next_start(now, usage.refused_cost or cost)
        return next_start if usage.refused_cost or next_start > now else None

    def is_troubled(self, value: str) -> bool:
        return value in self.tripped or value in self.paused

    def starts_of(self, value: str) -> list[Start]:
        usage = self._usage.get(value)
        return usage.window.starts(self._clock.now()) if usage and usage.window else []

    def breaker_memory(self, value: str) -> BreakerMemory | None:
        usage = self._usage.get(value)
        return usage.breaker.memory() if usage and usage.breaker else None

    def adopt(
        self, value: str, *, starts: list[Start], breaker: BreakerMemory | None, paused_until: float
    ) -> None:
        """Go on from what another process knew of the value."""
        usage = self._usage_of(value)
        now = self._clock.now()
        usage.last_used = now
        if usage.window is not None:
            usage.window.adopt(starts)
        if usage.breaker is not None and breaker is not None:
            before = usage.breaker.state
            self._unblock_probe(usage.breaker)
            usage.breaker.adopt(breaker)
            self._report(usage, usage.breaker, before)
            self._wake_at(usage, usage.breaker.changes_at)
        if self._pauses:
            self._pause(usage, paused_until, now)
        self._wake_at(usage, now + _KEPT_IDLE)

    def count_elsewhere(self, value: str, running: int) -> None:
        usage = self._usage_of(value)
        usage.elsewhere = running
        self._wake_at(usage, self._clock.now())
