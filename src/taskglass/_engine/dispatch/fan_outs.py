"""Keeps what waiting attempts lend from going to ever more tasks that will only wait too."""

from typing import Final

from taskglass._engine.base import Runtime, Timer
from taskglass._engine.dispatch.gates import Gate, ReadyQueue
from taskglass._engine.task import Task
from taskglass._model.declare.checks import NO_LABELS
from taskglass._model.declare.policy import Policy

_FIRST_WAIT: Final = 1.0
_LONGEST_WAIT: Final = 60.0
_PLACES_FOR_VALUES: Final = 32


def _level_of(task: Task) -> object:
    return task.name_state, task.depth


class Lenders:
    """The waiting attempts of one name, on one level of a fan-out."""

    def __init__(self, level: object, most: int) -> None:
        self.level, self.most = level, most
        self.count = self.extra_places = 0
        self.wait = _FIRST_WAIT
        self.timer: Timer | None = None
        self.refused: dict[object, None] = {}  # The lines that wait for room.


class FanOuts:
    """A level is full when as many of its attempts wait as may run at once.

    Each level counts apart, so the tasks that are waited for get through. Since they may in turn
    depend on one that is held, a full level gets an extra place now and then.
    """

    def __init__(self, runtime: Runtime, queue: ReadyQueue) -> None:
        self._clock, self._timers, self._queue = runtime.clock, runtime.timers, queue
        self._max_concurrent = runtime.settings.max_concurrent
        self._max_threads = runtime.settings.max_threads
        self._lenders: dict[object, Lenders] = {}

    def lends(self, policy: Policy) -> bool:
        """Whether its attempts have something to lend that is scarce."""
        scarce = self._max_concurrent is not None or policy.run_in == "thread"
        return scarce and not policy.worker

    def lenders_if_full(self, task: Task) -> Lenders | None:
        if not self._lenders or (lenders := self._lenders.get(_level_of(task))) is None:
            return None
        return lenders if lenders.count >= lenders.most else None

    def add_lender(self, task: Task) -> Lenders:
        level = _level_of(task)
        if (lenders := self._lenders.get(level)) is None:
            self._lenders[level] = lenders = Lenders(level, self._most_running(task.policy))
        lenders.count += 1
        return lenders

    def _most_running(self, policy: Policy) -> int:
        most = self._max_concurrent or self._max_threads
        return min(most, self._max_threads) if policy.run_in == "thread" else most

    def remove_lender(self, lenders: Lenders) -> None:
        lenders.count -= 1
        if lenders.count < lenders.most:
            self._unblock_refused(lenders)
        if not lenders.count:
            self._timers.cancel(lenders.timer)
            del self._lenders[lenders.level]

    def note_refusal(self, lenders: Lenders, line: object) -> None:
        lenders.refused[line] = None
        if lenders.timer is None:
            when = self._clock.now() + lenders.wait
            lenders.timer = self._timers.set(when, self._add_place, lenders)

    def _add_place(self, lenders: Lenders) -> None:
        lenders.timer, lenders.wait = None, min(2 * lenders.wait, _LONGEST_WAIT)
        lenders.extra_places += 1
        self._unblock_refused(lenders)
        self._queue.reopen(lenders.level)

    def _unblock_refused(self, lenders: Lenders) -> None:
        for line in lenders.refused:
            self._queue.unblock(line)
        lenders.refused.clear()


class FanOutGate(Gate):
    """Lets a task into a full level only while it has a spare place.

    Tasks whose label values take turns have some from the start, so that the waiting parents of
    one value do not hold those of another.
    """

    def __init__(self, fan_outs: FanOuts) -> None:
        self._fan_outs = fan_outs
        self._line_of_place: dict[Task, object] = {}
        self._places_taken: dict[object, int] = {}  # By line.

    def applies_to(self, policy: Policy) -> bool:
        return self._fan_outs.lends(policy)

    def spare_places(self, task: Task) -> int:
        return _PLACES_FOR_VALUES if task.policy.takes_turns else 0

    def enter(self, task: Task) -> bool:
        if (lenders := self._fan_outs.lenders_if_full(task)) is None:
            return True
        line = self.line(task)
        taken = self._places_taken.get(line, 0)
        if taken >= self.spare_places(task) + lenders.extra_places:
            self._fan_outs.note_refusal(lenders, line)
            return False
        self._line_of_place[task], self._places_taken[line] = line, taken + 1
        return True

    def leave(self, task: Task) -> None:
        if self._line_of_place and (line := self._line_of_place.pop(task, None)) is not None:
            self._places_taken[line] -= 1
            if not self._places_taken[line]:
                del self._places_taken[line]

    def held_by(self, task: Task) -> str:
        return "fan-out"

    def line(self, task: Task) -> object:
        return _level_of(task)


class ValueFanOutGate(FanOutGate):
    """Gives each label value one of the spare places, so that no value takes them all."""

    def __init__(self, fan_outs: FanOuts) -> None:
        super().__init__(fan_outs)
        self.by_value = True

    def applies_to(self, policy: Policy) -> bool:
        return policy.takes_turns and super().applies_to(policy)

    def spare_places(self, task: Task) -> int:
        return 1

    def line(self, task: Task) -> object:
        labels = task.labels or NO_LABELS
        values = [labels.get(limit.by) for limit in task.policy.limits]
        return self, _level_of(task), tuple(values)
