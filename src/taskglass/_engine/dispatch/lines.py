"""The ready tasks that wait outside the plain queue: held by a gate, or ranked in another order.

Tasks that must pass the same gates share a line, so if its first is held, all are. Lines wait in
other lines, which is how one step closes or opens the way for any number of tasks:

    open lines  <-  a gate's barrier  <-  a line of like tasks  <-  a line for one label value
"""

from collections import OrderedDict
from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import Any

from taskglass._engine.base import compact
from taskglass._engine.dispatch.gates import Gate
from taskglass._engine.task import Task
from taskglass._engine.task.names import NameFigures


def rank_of(task: Task) -> tuple[float, int]:
    """The lowest goes first."""
    return task.due - task.priority, task.number


class Line:
    """Tasks or other lines, by rank."""

    def __init__(self, key: object, parent: "Line | None") -> None:
        self.key, self.parent = key, parent
        self.entries: dict[Any, Any] = {}  # Each member's live entry in the heap.
        self.held_by: str | None = None  # Of a barrier.
        self.value_lines = 0  # How many call this one home, wherever they wait.
        # Of a line for one label value. If it has a `turn`, that is its rank.
        self.home: Line | None = None
        self.turn: int | None = None
        self._heap: list[Any] = []
        self._puts = 0

    def put(self, member: Any, rank: tuple[float, int]) -> bool:
        """False if it has that place already."""
        old = self.entries.get(member)
        if old is not None and old[1] == rank[1] and old[0] == rank[0]:
            return False
        self._puts += 1  # Breaks ties, since members cannot be compared.
        entry: tuple[Any, ...] = rank[0], rank[1], self._puts, member
        self.entries[member] = entry
        heappush(self._heap, entry)
        if old is not None:
            self._prune()
        return True

    def remove(self, member: Any) -> None:
        self.entries.pop(member, None)
        self._prune()

    def _prune(self) -> None:
        heap, entries = self._heap, self.entries
        while heap and entries.get(heap[0][3]) is not heap[0]:
            heappop(heap)
        if len(heap) > 2 * len(entries) + 8:
            self._heap = list(entries.values())
            heapify(self._heap)

    def first(self) -> Any:
        return self._heap[0][3]

    def rank(self) -> tuple[float, int]:
        if self.turn is not None:
            return float(self.turn), 0
        top = self._heap[0]
        return top[0], top[1]


class PlainLine:
    """First in, first out, for the common wait that needs no more: that for a thread."""

    def __init__(self) -> None:
        self.tasks: OrderedDict[Task, None] = OrderedDict()
        self.counts: dict[NameFigures, int] = {}

    def first(self) -> Task:
        return next(iter(self.tasks))

    def add(self, task: Task) -> None:
        if task not in self.tasks:
            self.tasks[task] = None
            self.counts[task.name_state.figures] = self.counts.get(task.name_state.figures, 0) + 1

    def discard(self, task: Task) -> bool:
        if found := task in self.tasks:
            del self.tasks[task]
            self.counts[figures := task.name_state.figures] -= 1
            if not self.counts[figures]:
                del self.counts[figures]
        return found


class Lines:
    """`open` has the lines whose first task may be able to start."""

    def __init__(self, *, in_turn: bool = False) -> None:
        self.open = Line(None, None)
        self.barriers: dict[object, Line] = {}  # By `Gate.line`. A closed one has no parent.
        self.line_of: dict[Task, Line] = {}
        self._lines: dict[object, Line] = {}
        self._in_turn, self._turns = in_turn, 0
        # The lines of label values again, in the order of their turns.
        self._by_turn: Lines | None = None if in_turn else Lines(in_turn=True)

    def first(self) -> Task:
        """If the first place is a label value's, it goes to the value whose turn it is."""
        member = self.open.first()
        while isinstance(member, Line):
            member = member.first()
        task: Task = member
        if task.policy.takes_turns and self._by_turn is not None:
            in_turn = self._by_turn.first()
            return task if task.priority > in_turn.priority else in_turn
        return task

    def add(self, task: Task, gates: list[Gate]) -> Line:
        shared = tuple([gate.line(task) for gate in gates if not gate.by_value])
        line = self._line((shared, task.policy.takes_turns), self.open)
        if task.policy.takes_turns:
            own = tuple([gate.line(task) for gate in gates if gate.by_value])
            home, line = line, self._line((line, own), line)
            if line.home is None:
                line.home, line.turn = home, self._next_turn()
                home.value_lines += 1
            if self._by_turn is not None:
                self._by_turn.add(task, gates)
        self.line_of[task] = line
        line.put(task, rank_of(task))
        self._update(line)
        return line

    def _next_turn(self) -> int | None:
        self._turns += 1
        return self._turns if self._in_turn else None

    def _line(self, key: object, parent: Line) -> Line:
        if (line := self._lines.get(key)) is None:
            self._lines[key] = line = Line(key, parent)
        return line

    def remove(self, task: Task) -> None:
        line = self.line_of.pop(task)
        if line.home is not None and line.first() is task:
            line.turn = self._next_turn()
        if line.home is not None and self._by_turn is not None:
            self._by_turn.remove(task)
        line.remove(task)
        self._update(line)

    def hold(self, task: Task, gate: Gate, gates: list[Gate]) -> None:
        """Put the task's line behind the gate that has refused it, until `reopen`."""
        line, key = self.line_of.get(task) or self.add(task, gates), gate.line(task)
        if line.home is not None and self._by_turn is not None:
            self._by_turn.hold(task, gate, gates)
        if line.home is not None and not gate.by_value:
            self._move(line, line.home)
            line = line.home
        if (barrier := self.barriers.get(key)) is None:
            self.barriers[key] = barrier = Line(key, None)
        barrier.held_by = gate.held_by(task)
        self._move(line, barrier)
        self._move(barrier, None)

    def reopen(self, key: object) -> None:
        if (barrier := self.barriers.get(key)) is not None:
            self._move(barrier, self.open)
            if self._by_turn is not None:
                self._by_turn.reopen(key)

    def _move(self, line: Line, parent: Line | None) -> None:
        if (old := line.parent) is not parent:
            line.parent = parent
            self._update(line)
            if old is not None:
                old.remove(line)
                self._update(old)

    def _update(self, line: Line) -> None:
        """Bring the line's place in its parent up to date, and so on up."""
        parent = line.parent
        if line.entries:
            if parent is None or not parent.put(line, line.rank()):
                return
        elif line is not self.open:
            self._forget(line)
            if parent is not None:
                parent.remove(line)
        if parent is not None:
            self._update(parent)

    def _forget(self, line: Line) -> None:
        if line.held_by is not None:
            del self.barriers[line.key]
        elif line.value_lines:
            line.parent = self.open  # Its barrier may be gone when one of them comes home.
        else:
            self._lines.pop(line.key, None)
            if (home := line.home) is not None:
                home.value_lines -= 1
                if not home.entries:
                    self._forget(home)

    def held_by(self, line: Line) -> str | None:
        """What the line waits behind, if that is closed."""
        while line.parent is not None:
            line = line.parent
        return line.held_by

    def of_tasks(self) -> Iterator[tuple[Task, int]]:
        """For each line of tasks: its first, and how many it has."""
        for line in self._lines.values():
            if line.entries and isinstance(task := line.first(), Task):
                yield task, len(line.entries)

    def compact(self) -> None:
        compact(self.barriers, self.line_of, self._lines)
        if self._by_turn is not None:
            self._by_turn.compact()
