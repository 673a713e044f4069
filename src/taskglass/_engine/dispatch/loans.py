"""The permits and threads that attempts lend while they wait for other tasks."""

from taskglass._engine.dispatch.fan_outs import FanOutGate
from taskglass._engine.dispatch.gates import ConcurrencyGate, PoolGate
from taskglass._engine.task import Task
from taskglass._util.waiting import Waiters, wake_all


class Loan:
    """One attempt's. `waiters` is woken when it is repaid, or is no longer asked for."""

    def __init__(self, thread: bool) -> None:
        self.thread = thread
        self.waiters: Waiters = {}


class Loans:
    """A loan is repaid when there is room, or at once if the wait was cut short."""

    def __init__(self, permits: ConcurrencyGate, threads: PoolGate, fan_outs: FanOutGate) -> None:
        self._permits = permits
        self._threads = threads
        self._fan_outs = fan_outs
        self.lent: dict[Task, Loan] = {}
        self.asked_back: dict[Task, Loan] = {}

    def lend(self, task: Task, fans_out: bool) -> None:
        """Give up the running task's permit and thread, or stop asking for them back."""
        if (loan := self.asked_back.pop(task, None)) is not None:
            wake_all(loan.waiters)
        elif task not in self.lent and self._holds_something_scarce(task):
            self.lent[task] = loan = Loan(self._threads.is_inside(task))
            self._permits.change_free(+1)
            self._threads.leave(task)
            if fans_out and loan.thread:
                self._fan_outs.add_waiting(task)

    def _holds_something_scarce(self, task: Task) -> bool:
        scarce = self._permits.is_limited or task.policy.run_in == "thread"
        return scarce and not task.policy.worker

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
        self._fan_outs.remove_waiting(task)
        self._permits.change_free(-1)
        if loan.thread:
            self._threads.force_in(task)
        wake_all(loan.waiters)
