"""The gate of a `Limit`: its rate, its number at once and its breaker, for each label value."""

from math import inf
from typing import Final

from taskglass._engine.attempt import Gate, attempt_of
from taskglass._engine.base import EARLY, Runtime, Timer, compact, discard
from taskglass._engine.dispatch.breaker import FORGET_AFTER, Breaker
from taskglass._engine.dispatch.gates import ReadyQueue
from taskglass._engine.dispatch.rate import RateWindow
from taskglass._engine.task import Events, Task
from taskglass._model.declare.checks import Labels
from taskglass._model.declare.limits import Limit
from taskglass._model.words import EventKind

_KEPT_IDLE: Final = 1.0  # So that a breaker's first success lasts until the next attempt.


class Usage:
    """What one value of the label has used of the limit. An idle value has none."""

    def __init__(self, limit: Limit, value: str) -> None:
        self.value = value
        self.running: dict[Task, None] = {}
        self.abandoned = 0  # How many ended attempts have code that runs on. They count too.
        self.window = RateWindow(limit.rate, limit.per) if limit.rate else None
        self.breaker = Breaker(limit, limit.trip_after) if limit.trip_after else None
        self.over_rate = False  # Until the held tasks are told, so that no newcomer gets ahead.
        self.last_used = 0.0
        self.timer: Timer | None = None

    def is_as_new(self) -> bool:
        """Whether there is nothing to remember, so that it can go without a timer."""
        if self.running or self.abandoned or self.window is not None:
            return False
        return self.breaker is None or self.breaker.is_as_new()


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
        self._concurrent: int | None = limit.concurrent
        self._usage: dict[str, Usage] = {}
        self._usage_of_abandoned: dict[Task, Usage] = {}
        self._by_rate = f"rate:{limit.name}"
        self._by_number = f"limit:{limit.name}"
        self._by_breaker = f"breaker:{limit.name}"
        self._last_refusal = self._by_breaker
        self.running = 0
        self.tripped: dict[str, Breaker] = {}  # By value, oldest first.

    def _value(self, task: Task) -> str:
        if self._by is None or (labels := task.labels) is None:
            return ""
        return labels.get(self._by, "")

    def line(self, task: Task) -> object:
        value = self._value(task)
        breaker = self.tripped.get(value) if self.tripped else None
        return self, task if breaker is not None and task is breaker.next_probe else value

    def held_by(self, task: Task) -> str:
        return self._last_refusal

    def holders(self, task: Task) -> list[Task]:
        usage = self._usage.get(self._value(task))
        if usage is None or usage.abandoned or not self._is_full(usage):
            return []
        return list(usage.running)

    def _is_full(self, usage: Usage) -> bool:
        most = self._concurrent
        return most is not None and len(usage.running) + usage.abandoned >= most

    def obstacle(self, task: Task) -> str | None:
        usage = self._usage.get(self._value(task))
        return None if usage is None else self._obstacle(usage, task, self._clock.now())

    def _obstacle(self, usage: Usage, task: Task, now: float) -> str | None:
        if usage.breaker is not None and not usage.breaker.admits(task):
            return self._by_breaker
        if self._is_full(usage):
            return self._by_number
        if usage.window is not None and (usage.over_rate or usage.window.next_start(now) > now):
            return self._by_rate
        return None

    def _note_refusal(self, usage: Usage, obstacle: str, now: float) -> None:
        """Set the timer that will open the way, unless the end of an attempt will."""
        self._last_refusal = obstacle
        if usage.breaker is not None and obstacle == self._by_breaker:
            self._wake_at(usage, usage.breaker.note_refusal(now))
        elif usage.window is not None and obstacle == self._by_rate and not usage.over_rate:
            usage.over_rate = True
            self._wake_at(usage, usage.window.next_start(now))

    def note_wait(self, task: Task) -> None:
        usage = self._usage.get(self._value(task))
        if usage is not None and usage.breaker is not None and usage.breaker.note_wait(task):
            self._queue.unblock((self, usage.value))

    def note_abandoned_end(self, task: Task) -> None:
        if (usage := self._usage_of_abandoned.pop(task, None)) is not None:
            usage.abandoned -= 1
            self._wake_at(usage, self._clock.now() + _KEPT_IDLE)

    def enter(self, task: Task) -> bool:
        value = self._value(task)
        now = self._clock.now()
        if (usage := self._usage.get(value)) is None:
            self._usage[value] = usage = Usage(self.limit, value)
        if (obstacle := self._obstacle(usage, task, now)) is not None:
            self._note_refusal(usage, obstacle, now)
            return False
        self.running += 1
        usage.running[task] = None
        if usage.window is not None:
            usage.window.enter(task)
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
        usage.over_rate = False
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
        if usage.is_as_new():
            self._forget(usage)
        elif not usage.running:
            self._wake_at(usage, now + _KEPT_IDLE)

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
            labels=Labels({self._by: usage.value}) if self._by and usage.value else None,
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
        usage.over_rate = False
        if breaker is not None:
            if breaker.changes_at <= now:
                self._advance(usage, breaker, now)
            self._unblock_probe(breaker)
        self._queue.reopen((self, usage.value))
        if self._usage.get(usage.value) is not usage:
            return  # Forgotten just now: a task entered, was held by a later gate, and left.
        if breaker is not None:
            self._wake_at(usage, breaker.changes_at)
        if not (usage.running or usage.abandoned or usage.value in self.tripped):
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
        del self._usage[usage.value]

    def compact(self) -> None:
        compact(self._usage, self._usage_of_abandoned, self.tripped)
