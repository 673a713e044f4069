"""The waits of running attempts for other tasks: what each lends, and whether it could ever end."""

from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import Any, Final

from taskglass._engine.attempt import Attempt, running_attempt
from taskglass._engine.attempt.attempt import Wait
from taskglass._engine.base import Clock
from taskglass._engine.dispatch import Dispatcher, Slots
from taskglass._engine.task import Task
from taskglass._model.errors import DeadlockError
from taskglass._model.report.waiters import last_waiters
from taskglass._util.waiting import Waiters

_DEGRADED_AFTER: Final = 60.0  # For a circle of waits that may yet be broken.
_LONGEST_CIRCLE: Final = 32


class Waits:
    """An attempt lends its permit and its thread while any of its code waits."""

    def __init__(self, dispatcher: Dispatcher, slots: Slots, clock: Clock) -> None:
        self._dispatcher = dispatcher
        self._slots = slots
        self._loans = dispatcher.gates.loans
        self._clock = clock
        self._suspected: dict[Wait, float] = {}

    def begin(self, attempt: Attempt, targets: Collection[Task], waiter: Any, timed: bool) -> Wait:
        """`waiter` is the asyncio task or the thread's id. Raises `DeadlockError`."""
        task = attempt.task
        wait = Wait(attempt, () if timed else targets, waiter)
        if not attempt.under_way:
            return wait
        for target in targets:
            self._dispatcher.put_under(task, target)
        attempt.add_wait(wait)
        self._dispatcher.lend(task, fans_out=bool(targets))
        if self._is_stuck(wait, verified=False):
            # Finding out whether each attempt really hangs on its wait is slow, so it comes last.
            if _blocks_attempt(wait) and self._is_stuck(wait, verified=True):
                self.end(wait)
                raise DeadlockError(self._explain(wait))
            self._suspected[wait] = self._clock.now()
        return wait

    def trouble(self) -> str | None:
        """A circle of waits that has lasted, although we could not tell that it would."""
        for wait, since in islice(self._suspected.items(), 20):
            lasted = self._clock.now() - since > _DEGRADED_AFTER
            if lasted and wait.attempt.under_way and self._is_stuck(wait, verified=False):
                return self._explain(wait)
        return None

    def finish(self, wait: Wait) -> Waiters | None:
        """What it waited for has come. If this returns waiters, wait there for `may_go_on`."""
        attempt = wait.attempt
        if self._close(wait) and not (attempt.stop is not None and attempt.stop.interrupted):
            self._loans.ask_back(attempt.task)
            self._dispatcher.launch_ready()
        loan = self._loans.asked_back.get(attempt.task)
        return None if loan is None else loan.waiters

    def may_go_on(self, wait: Wait) -> bool:
        return wait.attempt.task not in self._loans.asked_back

    def end(self, wait: Wait) -> None:
        """The waiter goes on. If it was cut short, it takes its loan back, room or not."""
        if self._close(wait):
            self._loans.repay(wait.attempt.task)
            self._dispatcher.refill()

    def _close(self, wait: Wait) -> bool:
        """Whether the attempt runs on, and waits for nothing else."""
        self._suspected.pop(wait, None)
        attempt = wait.attempt
        attempt.remove_wait(wait)
        return attempt.waits is not None and not attempt.is_waiting() and attempt.under_way

    def _is_stuck(self, wait: Wait, verified: bool) -> bool:
        start = wait.attempt.task
        policy = start.policy
        holds_something = start.slot or policy.limits or policy.max_concurrent
        if not (start.depth or holds_something or policy.long_lived):
            return False  # Nobody can be waiting for it.
        obstacles = {start: [[target] for target in wait.targets]}
        level = list(wait.targets)
        for _ in range(_LONGEST_CIRCLE):
            found = {t: self._obstacles(t, verified) for t in level if t not in obstacles}
            obstacles.update(found)
            level = [each for groups in found.values() for group in groups for each in group]
            if not level:
                break
        stuck = {task for task, groups in obstacles.items() if groups}
        freed = True
        while freed and start in stuck:
            freed = False
            for task in reversed(obstacles):
                if task in stuck and not any(stuck.issuperset(g) for g in obstacles[task]):
                    stuck.remove(task)
                    freed = True
        return start in stuck

    def _obstacles(self, task: Task, verified: bool) -> list[list[Task]]:
        """The task can get on only after one task of each of these groups has."""
        if task.outcome is not None or task.state in ("new", "stopping", "abandoned"):
            return []
        if (attempt := running_attempt(task)) is not None:
            waits = [] if attempt.waits is None else list(attempt.waits.open)
            blocking = [wait for wait in waits if not verified or _blocks_attempt(wait)]
            return [[target] for wait in blocking for target in wait.targets]
        if task.attempt is not None:  # It has passed the gates.
            return []
        groups = [gate.holders(task) for gate in self._dispatcher.gates.of(task.policy)]
        if task.state == "queued" and (owner := self._slots.owners.get(task.slot or "")):
            groups.append([owner])
        return [group for group in groups if group and all(map(_is_idle, group))]

    def _explain(self, wait: Wait) -> str:
        task = wait.attempt.task
        target = next((t for t in wait.targets if self._obstacles(t, verified=False)), None)
        target = target or next(iter(wait.targets))
        waits_for = f"Task {task.policy.name} waits for {target.policy.name}, which"
        if running_attempt(target) is not None:
            return f"{waits_for} waits in turn for it. Let one of them go on without the other."
        return (
            f"{waits_for} can never start: its max_concurrent, limit, slot or need is taken up by"
            " tasks that all wait too. Give those that wait a name, limit and slot of their own."
        )


def _is_idle(task: Task) -> bool:
    """Whether it does no work: it has no running attempt, or that waits for other tasks."""
    attempt = running_attempt(task)
    return attempt is None or attempt.is_waiting()


def _blocks_attempt(wait: Wait) -> bool:
    """Whether the attempt's own code hangs on this wait, as it does through `gather`."""
    attempt = wait.attempt
    if wait.waiter is attempt.runner or wait.waiter == attempt.thread:
        return True
    with suppress(Exception):  # The waiter may be a thread's id.
        return attempt.runner in last_waiters([wait.waiter], attempt.runner)
    return False
