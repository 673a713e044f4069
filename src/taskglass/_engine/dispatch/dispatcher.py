"""Decides which ready task starts next, and launches its attempt."""

from collections import deque
from collections.abc import Iterable, Reversible
from typing import Final

from taskglass._engine.attempt import Attempt, AttemptOwner, Executor, Gate, attempt_of
from taskglass._engine.base import Runtime, compact
from taskglass._engine.dispatch.gate_set import Gates
from taskglass._engine.dispatch.gates import ReadyQueue
from taskglass._engine.dispatch.lines import Lines
from taskglass._engine.task import Events, Task
from taskglass._engine.task.names import NameFigures

# More in one turn of the loop would stall it, and set off the garbage collector.
_STARTS_PER_TURN: Final = 40
_STARTS_WITH_HOOKS: Final = 16  # A span triples an attempt's objects.
_STARTS_WHEN_BEHIND: Final = 1_000
_LATE_TICK: Final = 0.1


class Dispatcher(ReadyQueue):
    """First come, first served, but for priorities and turns. A held task blocks nobody else."""

    def __init__(
        self, runtime: Runtime, events: Events, *, owner: AttemptOwner, left_over: list[Task]
    ) -> None:
        self._owner = owner
        self._bus = events.bus
        self._clock = runtime.clock
        self._timers = runtime.timers
        self._per_turn = _STARTS_PER_TURN
        self.starting = 0  # Attempts that are launched on the loop, which has not yet got to them.
        self._behind = False  # Whether tasks still waited as the last attempt began.
        self._executors: dict[str, Executor] | None = None
        self._queue: deque[Task] = deque()
        self._withdrawn: dict[Task, int] = {}  # How many of a task's places in it are void.
        self._void = 0
        self._lines = Lines()
        self._workers = Lines()  # They need no permit, so they do not wait behind those that do.
        self.gates: Gates = Gates(runtime, events, queue=self, left_over=left_over)
        self._loans = self.gates.loans
        self._permits = self.gates.concurrency
        self._threads = self.gates.threads

    def open(self, executors: dict[str, Executor]) -> None:
        """Begin to launch. Until now, ready tasks only lined up."""
        self._executors = executors
        if self._bus.hooks:
            self._per_turn = _STARTS_WITH_HOOKS
        self.launch_ready()

    def offer(self, task: Task) -> None:
        """Line up a ready task, and launch it if it may start."""
        self._line_up(task)
        if self.starting < self._per_turn:
            self.launch_ready()
        elif self._behind and self.starting < _STARTS_WHEN_BEHIND and not self._can_wait(task):
            # One more for each that joins a backlog, or a loop with long turns never catches up.
            self._launch(1)

    def _can_wait(self, task: Task) -> bool:
        """Many schedules share a tick. That backlog has an end, and batches are cheaper."""
        if task.policy.schedule is None or not self._queue:
            return False
        return self._clock.now() - self._queue[0].due < _LATE_TICK

    def _line_up(self, task: Task) -> None:
        if task.policy.first_come and (task.details is None or not task.details.changes_rank):
            self._queue.append(task)
        else:
            self._lines_of(task).add(task, self.gates.of(task.policy))

    def line_up_again(self, tasks: Iterable[Task]) -> None:
        """Rebuild the queue and the lines, which a Ctrl-C may have left half changed."""
        self._queue = deque()
        self._withdrawn = {}
        self._void = 0
        self._lines = Lines()
        self._workers = Lines()
        for task in tasks:
            if task.state == "ready" and task.attempt is None:
                self._line_up(task)

    def _lines_of(self, task: Task) -> Lines:
        return self._workers if task.policy.worker else self._lines

    def withdraw(self, task: Task) -> None:
        """Take a ready task out of line, or take back its attempt, which has not begun."""
        if (attempt := attempt_of(task)) is not None:
            self.end(attempt)  # Its executor will find that it has nothing to do.
            if attempt.run_in != "loop":  # That takes long if its child is still importing.
                self._timers.set(self._clock.now(), Dispatcher.launch_ready, self)
        else:
            self._take_out_of_line(task)
            if task.details is not None and task.details.costs is not None:
                for gate in self.gates.of(task.policy):
                    gate.note_withdrawal(task)

    def _take_out_of_line(self, task: Task) -> None:
        if task in (lines := self._lines_of(task)).line_of:
            lines.remove(task)
        else:
            self._withdrawn[task] = self._withdrawn.get(task, 0) + 1
            self._void += 1
            if 2 * self._void > len(self._queue):
                self._queue = deque([each for each in self._queue if not self._skips(each)])

    def change_line(self, task: Task) -> None:
        self._take_out_of_line(task)
        self._lines_of(task).add(task, self.gates.of(task.policy))

    def put_under(self, parent: Task, child: Task) -> None:
        """The parent waits for the child, which takes its place in line if that is a better one."""
        if child.depth > parent.depth:
            return
        lined_up = child.state == "ready" and child.attempt is None
        if lined_up:
            self._take_out_of_line(child)
        child.put_under(parent)
        if lined_up:
            self._line_up(child)

    def _skips(self, task: Task) -> bool:
        """Whether this place in the queue is void. A task's void ones come before its live one."""
        if places := self._withdrawn.pop(task, 0):
            self._void -= 1
            if places > 1:
                self._withdrawn[task] = places - 1
        return places > 0

    def note_begin(self, attempt: Attempt) -> None:
        """An executor has got to the attempt. Launch more if it was the last of its batch."""
        if attempt.run_in == "loop":
            self.starting -= 1
            self._behind = self.has_untried()
        if not self.starting or attempt.run_in != "loop":
            self.refill(at_once=True)

    def end(self, attempt: Attempt) -> None:
        """Let the attempt out of its gates. Call this again if its code runs on and ends later."""
        task = attempt.task
        inside = not attempt.ended
        attempt.note_end()
        if self._loans.lent:
            self._loans.repay(task)
        try:
            for gate in attempt.gates:
                if inside:
                    gate.leave(task)
                elif not attempt.code_running:
                    gate.note_abandoned_end(task)
                if self._lines.barriers or self._workers.barriers:
                    self.unblock(gate.line(task))
        finally:
            if not attempt.code_running:
                task.note_attempt_gone()

    def leave_thread_gate(self, task: Task) -> None:
        """The task's attempt goes on without its thread."""
        self._loans.repay(task)
        self._threads.leave(task)
        self.reopen(self._threads.line(task))

    def lend(self, task: Task, fans_out: bool) -> None:
        """Let others use the running task's permit and thread."""
        self._loans.lend(task, fans_out)
        for gate in self.gates.of(task.policy):
            gate.note_wait(task)
        self.reopen(self._threads.line(task))

    def reopen(self, line: object) -> None:
        self.unblock(line)
        self.refill(at_once=True)

    def unblock(self, line: object) -> None:
        self._lines.reopen(line)
        self._workers.reopen(line)

    def held_in(self, line: object) -> list[Reversible[Task]]:
        return self._lines.held_in(line) + self._workers.held_in(line)

    def has_untried(self) -> bool:
        return bool(self._queue or self._lines.open.entries)

    def refill(self, at_once: bool = False) -> None:
        """Launch more: `at_once`, or when the last batch has begun, since a batch is cheaper."""
        waiting = self._queue or self._lines.open.entries or self._workers.open.entries
        if (waiting and (at_once or not self.starting)) or self._loans.asked_back:
            self.launch_ready()

    def launch_ready(self) -> None:
        """Launch the tasks that may start now, up to one turn's worth."""
        self._launch(self._per_turn - self.starting)

    def _launch(self, room: int) -> None:
        if (executors := self._executors) is None:
            return
        while self._loans.asked_back and (lender := self._loans.next_to_repay()) is not None:
            self._loans.repay(lender)
        while room > 0 and (task := self._next()) is not None:
            gates = self.gates.of(task.policy)
            for gate in gates:
                if not gate.enter(task):
                    self._hold(task, gate, gates)
                    break
            else:
                if task.policy.worker or (self._lines.line_of and task in self._lines.line_of):
                    self._lines_of(task).remove(task)
                room -= 1
                attempt = Attempt(task, gates, self._owner)
                task.note_launch(attempt)
                if attempt.run_in == "loop":
                    self.starting += 1
                executors[attempt.run_in].start(attempt)

    def _next(self) -> Task | None:
        if self._workers.open.entries:
            return self._workers.first()
        if self._permits.free_permits <= 0:
            return None
        queue = self._queue
        lines = self._lines.open
        while self._void and queue and self._skips(queue[0]):
            queue.popleft()
        if lines.entries and (not queue or lines.lowest() <= queue[0].rank):
            return self._lines.first()
        return queue.popleft() if queue else None

    def _hold(self, task: Task, closed: Gate, gates: list[Gate]) -> None:
        for entered in gates[: gates.index(closed)]:
            entered.leave(task)
        self._lines_of(task).hold(task, closed, gates)

    def held_by(self, task: Task) -> str | None:
        """What keeps a ready task from being launched."""
        if task.state != "ready" or task.attempt is not None:
            return None
        lines = self._lines_of(task)
        if (line := lines.line_of.get(task)) is not None:
            if (reason := lines.held_by(line)) is not None:
                return reason
            for gate in self.gates.of(task.policy):  # For want of a permit, it was not tried again.
                if (reason := gate.obstacle(line.first())) is not None:
                    return reason
        return None if task.policy.worker else self.held_by_permits()

    def held_by_permits(self) -> str | None:
        """What holds every ready task that no gate has refused, workers apart."""
        return "concurrency" if self._permits.free_permits <= 0 else None

    def held(self) -> dict[tuple[NameFigures, bool, str], int]:
        """How many tasks are held outside the queue: by their name, whether workers, and why."""
        counts: dict[tuple[NameFigures, bool, str], int] = {}
        for lines in (self._lines, self._workers):
            for task, count in lines.of_tasks():
                if (reason := self.held_by(task)) is not None:
                    key = task.name_state.figures, task.policy.worker, reason
                    counts[key] = counts.get(key, 0) + count
        return counts

    def compact(self) -> None:
        compact(self._withdrawn)
        self._lines.compact()
        self._workers.compact()
        for gate in self.gates.limits.values():
            gate.compact()
