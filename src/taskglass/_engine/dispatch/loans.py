"""The permits and threads that attempts lend while they wait for other tasks."""

from taskglass._declare.policy import Policy
from taskglass._engine.base import Settings
from taskglass._engine.dispatch.gates import ConcurrencyGate, Gate, PoolGate
from taskglass._engine.task import Task
from taskglass._waiting import Waiters, wake_all


class Loan:
    """One attempt's. `waiters` is woken when it is repaid, or is no longer asked for."""

    def __init__(self, line: object, thread: bool) -> None:
        self.line, self.thread = line, thread
        self.waiters: Waiters = {}


class Loans(Gate):
    """As a gate, it keeps what is lent from going to ever more tasks that will only wait too.

    It closes to a name that has as many waiting as may run at once. Each level of a fan-out
    counts apart, so the tasks that are waited for get through.
    """

    def __init__(self, settings: Settings, permits: ConcurrencyGate, threads: PoolGate) -> None:
        self._permits, self._threads = permits, threads
        self._max_concurrent, self._max_threads = settings.max_concurrent, settings.max_threads
        self.lent: dict[Task, Loan] = {}
        self.asked_back: dict[Task, Loan] = {}
        self._lenders: dict[object, dict[Task, None]] = {}

    def applies_to(self, policy: Policy) -> bool:
        scarce = self._max_concurrent is not None or policy.run_in == "thread"
        return scarce and not policy.worker

    def enter(self, task: Task) -> bool:
        if not self._lenders:
            return True
        most = self._max_concurrent or self._max_threads
        if task.policy.run_in == "thread":
            most = min(most, self._max_threads)
        return len(self._lenders.get(self.line(task), ())) < most

    def leave(self, task: Task) -> None:
        pass

    def held_by(self, task: Task) -> str:
        return "fan-out"

    def holders(self, task: Task) -> list[Task]:
        return [] if self.enter(task) else list(self._lenders[self.line(task)])

    def line(self, task: Task) -> object:
        return self, task.name_state, task.depth

    def lend(self, task: Task) -> None:
        """Give up the running task's permit and thread, or stop asking for them back."""
        if (loan := self.asked_back.pop(task, None)) is not None:
            wake_all(loan.waiters)
        elif task not in self.lent and self.applies_to(task.policy):
            self.lent[task] = loan = Loan(self.line(task), self._threads.is_inside(task))
            self._lenders.setdefault(loan.line, {})[task] = None
            self._permits.change_free(+1)
            self._threads.leave(task)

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

    def repay(self, task: Task) -> object:
        """Even if that goes over the limit. Returns the line of this gate that it was in."""
        loan = self.lent.pop(task)
        self.asked_back.pop(task, None)
        del self._lenders[loan.line][task]
        if not self._lenders[loan.line]:
            del self._lenders[loan.line]
        self._permits.change_free(-1)
        if loan.thread:
            self._threads.force_in(task)
        wake_all(loan.waiters)
        return loan.line
