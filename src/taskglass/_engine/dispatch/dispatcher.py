"""Decides which ready task starts next, and launches its attempt."""

from collections import OrderedDict, deque
from typing import Final

from taskglass._engine.attempt import Attempt, Executor, attempt_of
from taskglass._engine.base import Settings, compact
from taskglass._engine.dispatch.gates import Gate, Gates
from taskglass._engine.task import Task

# More attempts than this in one turn of the loop would stall it, and slow the garbage collector.
_STARTS_PER_TURN: Final = 40


class Dispatcher:
    """First come, first served. A task that a gate holds steps aside, and blocks nobody else."""

    def __init__(self, settings: Settings, engine: object) -> None:
        self.gates, self._engine = Gates(settings), engine
        self.starting = 0  # Attempts that are launched on the loop, which has not yet got to them.
        self._executors: dict[str, Executor] | None = None
        self._queue: deque[Task] = deque()
        self._workers: deque[Task] = deque()  # They need no permit, so they wait for nobody.
        self._withdrawn: dict[Task, int] = {}  # How many of a task's places in those are void.
        self._lines: dict[object, OrderedDict[Task, None]] = {}  # Of held tasks, by `Gate.line`.
        self._held_in: dict[Task, object] = {}
        self._reopened: dict[object, None] = {}  # Lines whose gate may have room again.
        self._void = 0

    def open(self, executors: dict[str, Executor]) -> None:
        """Begin to launch. Until now, ready tasks only lined up."""
        self._executors = executors
        self.launch_ready()

    def offer(self, task: Task) -> None:
        """Line up a ready task, and launch it if it may start."""
        (self._workers if task.policy.worker else self._queue).append(task)
        if self.starting < _STARTS_PER_TURN:
            self.launch_ready()

    def withdraw(self, task: Task) -> None:
        """Take a ready task out of line, or take back its attempt, which has not begun."""
        if (attempt := attempt_of(task)) is not None:
            self.end(attempt)  # Its executor will find that it has nothing to do.
        elif task in self._held_in:
            self._leave_line(task)
        else:
            self._withdrawn[task] = self._withdrawn.get(task, 0) + 1
            self._void += 1
            if 2 * self._void > len(self._queue) + len(self._workers):
                self._queue = deque([each for each in self._queue if not self._skips(each)])
                self._workers = deque([each for each in self._workers if not self._skips(each)])

    def _skips(self, task: Task) -> bool:
        """Whether this place in a queue is void. A task's void ones come before its live one."""
        if places := self._withdrawn.pop(task, 0):
            self._void -= 1
            if places > 1:
                self._withdrawn[task] = places - 1
        return places > 0

    def note_begin(self, attempt: Attempt) -> None:
        """An executor has got to the attempt. Launch more if it was the last of its batch."""
        if attempt.run_in == "loop":
            self.starting -= 1
        if not self.starting or attempt.run_in != "loop":
            self.refill(at_once=True)

    def end(self, attempt: Attempt) -> None:
        """Let the attempt out of its gates. Call this again if its code runs on and ends later."""
        task = attempt.task
        if not attempt.code_running:
            task.attempt = None
        inside, attempt.ended = not attempt.ended, True
        for gate in self.gates.of(attempt.policy):
            if inside:
                gate.leave(task)
            if self._lines:
                self._reopen(gate.line(task))

    def leave_thread_gate(self, task: Task) -> None:
        """The task's attempt goes on without its thread."""
        self.gates.threads.leave(task)
        self.reopen(self.gates.threads.line(task))

    def reopen(self, line: object) -> None:
        """A gate may have room again for the tasks in this line of its."""
        self._reopen(line)
        self.refill(at_once=True)

    def _reopen(self, key: object) -> None:
        if key in self._lines:
            self._reopened[key] = None

    def refill(self, at_once: bool = False) -> None:
        """Launch more: `at_once`, or when the last batch has begun, since a batch is cheaper."""
        if self._reopened or ((at_once or not self.starting) and (self._queue or self._workers)):
            self.launch_ready()

    def launch_ready(self) -> None:
        """Launch the tasks that may start now, up to one turn's worth."""
        if (executors := self._executors) is None:
            return
        room = _STARTS_PER_TURN - self.starting
        while room > 0 and (task := self._next()) is not None:
            gates = self.gates.of(task.policy)
            for gate in gates:
                if not gate.enter(task):
                    self._hold(task, gate, gates)
                    break
            else:
                if self._held_in and task in self._held_in:
                    self._leave_line(task)
                room -= 1
                task.attempt = attempt = Attempt(task, self._engine)
                if attempt.run_in == "loop":
                    self.starting += 1
                executors[attempt.run_in].start(attempt)

    def _next(self) -> Task | None:
        while True:
            if self._workers:
                task = self._workers.popleft()
            elif not self.gates.concurrency.free_permits:
                return None
            elif self._reopened:  # Serve previously held tasks first.
                return self._longest_held()
            elif self._queue:
                task = self._queue.popleft()
            else:
                return None
            if not (self._void and self._skips(task)):
                return task

    def _longest_held(self) -> Task:
        heads = [next(iter(self._lines[key])) for key in self._reopened]
        return heads[0] if len(heads) == 1 else min(heads, key=lambda task: (task.due, task.number))

    def _hold(self, task: Task, closed: Gate, gates: list[Gate]) -> None:
        for entered in gates[: gates.index(closed)]:
            entered.leave(task)
        key = closed.line(task)
        if self._held_in.get(task) == key:  # Its gate has closed again, and it stays first.
            del self._reopened[key]
            return
        if task in self._held_in:
            self._leave_line(task)
        if key not in self._lines:
            self._lines[key] = OrderedDict()
        self._lines[key][task] = None
        self._held_in[task] = key

    def _leave_line(self, task: Task) -> None:
        key = self._held_in.pop(task)
        del self._lines[key][task]
        if not self._lines[key]:
            del self._lines[key]
            self._reopened.pop(key, None)

    def compact(self) -> None:
        compact(self._withdrawn, self._lines, self._held_in)
