"""The permits and threads that attempts lend while they wait for other tasks."""

from typing import Final

from taskglass._declare.policy import Policy
from taskglass._engine.base import Runtime, Timer
from taskglass._engine.dispatch.gates import ConcurrencyGate, Gate, PoolGate, ReadyQueue
from taskglass._engine.task import Task
from taskglass._waiting import Waiters, wake_all

_FIRST_WAIT: Final = 1.0
_LONGEST_WAIT: Final = 60.0


class Lenders:
    """The waiting attempts of one name, on one level of a fan-out."""

    def __init__(self, line: object) -> None:
        self.line = line
        self.count = self.extra = 0  # `extra` more than usual may wait.
        self.wait = _FIRST_WAIT
        self.timer: Timer | None = None


class Loan:
    """One attempt's. `waiters` is woken when it is repaid, or is no longer asked for."""

    def __init__(self, thread: bool) -> None:
        self.thread = thread
        self.lenders: Lenders | None = None
        self.waiters: Waiters = {}


class Loans(Gate):
    """As a gate, it keeps what is lent from going to ever more tasks that will only wait too.

    It closes to a name that has as many waiting as may run at once. Each level of a fan-out
    counts apart, so the tasks that are waited for get through. Since they may in turn depend on
    one that it holds, it lets one more through now and then.
    """

    def __init__(
        self, runtime: Runtime, permits: ConcurrencyGate, threads: PoolGate, queue: ReadyQueue
    ) -> None:
        self._runtime, self._permits, self._threads, self._queue = runtime, permits, threads, queue
        self._max_concurrent = runtime.settings.max_concurrent
        self._max_threads = runtime.settings.max_threads
        self.lent: dict[Task, Loan] = {}
        self.asked_back: dict[Task, Loan] = {}
        self._lenders: dict[object, Lenders] = {}

    def applies_to(self, policy: Policy) -> bool:
        scarce = self._max_concurrent is not None or policy.run_in == "thread"
        return scarce and not policy.worker

    def enter(self, task: Task) -> bool:
        if not self._lenders or (lenders := self._lenders.get(self.line(task))) is None:
            return True
        most = self._max_concurrent or self._max_threads
        if task.policy.run_in == "thread":
            most = min(most, self._max_threads)
        if lenders.count < most + lenders.extra:
            return True
        if lenders.timer is None:
            when = self._runtime.clock.now() + lenders.wait
            lenders.timer = self._runtime.timers.set(when, self._let_one_more_in, lenders)
        return False

    def _let_one_more_in(self, lenders: Lenders) -> None:
        lenders.timer, lenders.wait = None, min(2 * lenders.wait, _LONGEST_WAIT)
        lenders.extra += 1
        self._queue.reopen(lenders.line)

    def leave(self, task: Task) -> None:
        pass

    def held_by(self, task: Task) -> str:
        return "fan-out"

    def line(self, task: Task) -> object:
        return self, task.name_state, task.depth

    def lend(self, task: Task, fans_out: bool) -> None:
        """Give up the running task's permit and thread, or stop asking for them back."""
        if (loan := self.asked_back.pop(task, None)) is not None:
            wake_all(loan.waiters)
        elif task not in self.lent and self.applies_to(task.policy):
            self.lent[task] = loan = Loan(self._threads.is_inside(task))
            self._permits.change_free(+1)
            self._threads.leave(task)
            if fans_out:
                line = self.line(task)
                loan.lenders = lenders = self._lenders.setdefault(line, Lenders(line))
                lenders.count += 1

    def ask_back(self, task: Task) -> None:
        """Have the loan repaid as soon as there is room, ahead of any new start."""
        if (loan := self.lent.get(task)) is not None:
            self.asked_back[task] = loan

    def next_to_repay(self) -> Task | None:
        if self._permits.free_permits > 0:
            for task, loan in self.asked_back.items():
                if not loan.thread or self._threads.has_room():
                    return task
        return None

    def repay(self, task: Task) -> None:
        """Give the task what it has lent, if anything, even if that goes over the limit."""
        if (loan := self.lent.pop(task, None)) is None:
            return
        self.asked_back.pop(task, None)
        if (lenders := loan.lenders) is not None:
            lenders.count -= 1
            self._queue.unblock(lenders.line)
            if not lenders.count:
                self._runtime.timers.cancel(lenders.timer)
                del self._lenders[lenders.line]
        self._permits.change_free(-1)
        if loan.thread:
            self._threads.force_in(task)
        wake_all(loan.waiters)
