"""Reports the attempts that run for much longer than usual."""

from functools import partial
from math import inf
from typing import Final

from taskglass._engine.attempt.attempt import Attempt, running_attempt
from taskglass._engine.attempt.stopping import Stopper
from taskglass._engine.base import EARLY, Runtime
from taskglass._engine.task import Events, started_tasks
from taskglass._engine.task.names import NameFigures
from taskglass._model.words import EventKind

_TIMES_THE_USUAL: Final = 10
_AT_LEAST: Final = 60.0
_WITH_NOTHING_TO_GO_BY: Final = 300.0


def _soonest(attempt: Attempt) -> float:
    """It cannot count as slow in less time, whatever its name's usual duration turns out to be."""
    return _AT_LEAST if attempt.policy.slow_after is None else attempt.policy.slow_after


def _threshold(attempt: Attempt) -> float:
    if attempt.policy.slow_after is not None:
        return attempt.policy.slow_after
    usual = attempt.task.name_state.figures.usual_duration
    return _WITH_NOTHING_TO_GO_BY if usual is None else max(_TIMES_THE_USUAL * usual, _AT_LEAST)


def _explanation(attempt: Attempt, duration: float) -> str:
    usual = attempt.task.name_state.figures.usual_duration
    if attempt.policy.slow_after is not None:
        return f"The attempt has passed its slow_after of {attempt.policy.slow_after:g} s."
    if usual is None:
        return f"The attempt has run for {duration:.0f} s, and none of its name has succeeded yet."
    return f"The attempt has run for {duration:.0f} s, and its name usually takes {usual:.3g} s."


class SlowAttempts:
    """The attempts of a name share one timer. Only one that is halfway to slow gets its own."""

    def __init__(self, runtime: Runtime, events: Events, stopper: Stopper) -> None:
        self._clock = runtime.clock
        self._timers = runtime.timers
        self._events = events
        self._stopper = stopper

    def watch(self, attempt: Attempt) -> None:
        """An attempt that is no worker's has begun."""
        self._sweep_by(attempt.task.name_state.figures, attempt.started + _soonest(attempt))

    def _sweep_by(self, figures: NameFigures, when: float) -> None:
        if when < figures.slow_sweep_at:
            self._timers.cancel(figures.slow_sweep)
            figures.slow_sweep_at = when
            figures.slow_sweep = self._timers.set(when, self._sweep, figures)

    def _sweep(self, figures: NameFigures) -> None:
        figures.slow_sweep_at = inf
        again = inf
        now = self._clock.now()
        for task in started_tasks(figures):
            attempt = running_attempt(task)
            if attempt is not None and attempt.slow_timer is None:
                soonest = _soonest(attempt)
                if now - attempt.started >= soonest / 2:
                    self._arm(attempt)
                else:
                    again = min(again, attempt.started + soonest)
        self._sweep_by(figures, again)

    def _arm(self, attempt: Attempt) -> None:
        when = attempt.started + _threshold(attempt)
        attempt.note_slow_timer(self._timers.set(when, self._check, attempt))

    def _check(self, attempt: Attempt) -> None:
        if self._clock.now() + 2 * EARLY < attempt.started + _threshold(attempt):
            self._arm(attempt)  # Others have succeeded since, and slowly.
        else:
            self._stopper.request_stack(attempt, partial(self._report, attempt))

    def _report(self, attempt: Attempt, stack: str) -> None:
        if attempt.under_way:  # A child process takes a moment to give its stack.
            duration = self._clock.now() - attempt.started
            self._events.emit(
                EventKind.ATTEMPT_SLOW,
                attempt.task,
                attempt=attempt.number,
                trace=attempt.trace,
                duration=duration,
                timeout=attempt.policy.timeout,
                stack=stack or None,
                detail=_explanation(attempt, duration),
            )
