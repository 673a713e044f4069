"""The ready tasks that wait outside the plain queue: held by a gate, or ranked in another order.

Tasks that must pass the same gates share a line, so if its first is held, all are. Lines wait in
groups, which is how one step closes or opens the way for any number of tasks:

    open  <-  a gate's barrier  <-  a line
    open  <-  a gate's barrier  <-  the group of a spec's label values  <-  a line for each value
"""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterator, Reversible

from taskglass._engine.attempt import Gate
from taskglass._engine.base import compact
from taskglass._engine.dispatch.ranking import Rank, Ranking
from taskglass._engine.task import Task


def _standing(task: Task) -> object:
    """Its priority, and the place that it has from its parent."""
    place = None if task.details is None else task.details.place
    return task.priority if place is None else (task.priority, place)


class Node(ABC):
    """A line or a group. It waits in its `parent`, under the rank of its first task."""

    def __init__(self, key: object, parent: "Group | None") -> None:
        self.key = key
        self.parent = parent

    @abstractmethod
    def is_empty(self) -> bool:
        """If so, it has no `first` and no `rank`."""

    @abstractmethod
    def first(self, in_turn: bool = False) -> Task:
        """The task with the lowest rank; `in_turn`, that of the label value whose turn it is."""

    @abstractmethod
    def rank(self) -> Rank:
        """That of its first task."""

    @abstractmethod
    def queues(self) -> list[Reversible[Task]]:
        """All its tasks, in queues, each with its oldest first."""

    @abstractmethod
    def turn(self) -> int:
        """Its place in the order in which label values take turns; 0 if it has none."""


class Line(Node):
    """Those of one standing go first in, first out, so only the first of each is a candidate.

    A line is made for the task that is added next, and is dropped once it is empty.
    """

    def __init__(self, key: object, parent: "Group", *, turn: int, first: Task) -> None:
        super().__init__(key, parent)
        self.home = parent if turn else None  # The group of a label value's line.
        self.next_turn = turn
        self.length = 0
        self._first = first
        self._queues: dict[object, OrderedDict[Task, None]] = {}
        self._candidates: Ranking[Task] | None = None  # Most lines never see a second standing.

    def is_empty(self) -> bool:
        return not self.length

    def first(self, in_turn: bool = False) -> Task:
        return self._first

    def rank(self) -> Rank:
        return self._first.rank

    def queues(self) -> list[Reversible[Task]]:
        return list(self._queues.values())

    def turn(self) -> int:
        return self.next_turn

    def add(self, task: Task) -> None:
        self.length += 1
        if (tasks := self._queues.get(_standing(task))) is None:
            self._queues[_standing(task)] = tasks = OrderedDict()
        tasks[task] = None
        if len(tasks) == 1 and self.length > 1:
            if self._candidates is None:
                self._candidates = Ranking()
                self._candidates.put(self._first, self.rank())
            self._candidates.put(task, task.rank)
            self._first = self._candidates.first()

    def remove(self, task: Task) -> None:
        self.length -= 1
        tasks = self._queues[_standing(task)]
        del tasks[task]
        if not tasks:
            del self._queues[_standing(task)]
        if self._candidates is None:
            self._first = next(iter(tasks), task)
        elif self._candidates.remove(task) and self.length:
            if tasks:
                behind = next(iter(tasks))
                self._candidates.put(behind, behind.rank)
            self._first = self._candidates.first()


class Group(Node):
    """Lines and other groups, by rank, and those with label values again by their turns."""

    def __init__(self, key: object, parent: "Group | None") -> None:
        super().__init__(key, parent)
        self.by_rank: Ranking[Node] = Ranking()
        self.by_turn: Ranking[Node] = Ranking()
        self.held_by: str | None = None  # Of a barrier.
        self.value_lines = 0  # How many call this one home, wherever they wait.

    def is_empty(self) -> bool:
        return not self.by_rank.entries

    def first(self, in_turn: bool = False) -> Task:
        ranking = self.by_turn if in_turn else self.by_rank
        return ranking.first().first(in_turn)

    def rank(self) -> Rank:
        return self.by_rank.lowest()

    def queues(self) -> list[Reversible[Task]]:
        return [queue for member in self.by_rank.entries for queue in member.queues()]

    def turn(self) -> int:
        return int(self.by_turn.lowest()[0]) if self.by_turn.entries else 0

    def place(self, node: Node) -> bool:
        """Bring a member's places up to date, and say whether they have changed."""
        if node.is_empty():
            return self.take_out(node)
        moved = self.by_rank.put(node, node.rank())
        if turn := node.turn():  # In the rank's first half, so that one comparison decides.
            return self.by_turn.put(node, (float(turn), 0)) or moved
        return self.by_turn.remove(node) or moved

    def take_out(self, node: Node) -> bool:
        self.by_turn.remove(node)
        return self.by_rank.remove(node)


class Lines:
    """`open` has the lines whose first task may be able to start."""

    def __init__(self) -> None:
        self._root = Group(None, None)
        self.open = self._root.by_rank
        self.barriers: dict[object, Group] = {}  # By `Gate.line`. A closed one has no parent.
        self.line_of: dict[Task, Line] = {}
        self._lines: dict[object, Line] = {}
        self._homes: dict[object, Group] = {}
        self._turns = 0

    def first(self) -> Task:
        """If the first place is a label value's, it goes to the value whose turn it is."""
        task = self._root.first()
        if not task.policy.takes_turns:
            return task
        in_turn = self._root.first(in_turn=True)
        return task if task.priority > in_turn.priority else in_turn

    def add(self, task: Task, gates: list[Gate]) -> Line:
        key = tuple([gate.line(task) for gate in gates])
        if (line := self._lines.get(key)) is None:
            self._lines[key] = line = self._new_line(key, task, gates)
        self.line_of[task] = line
        line.add(task)
        if line.first() is task:
            self._update(line)
        return line

    def _new_line(self, key: object, task: Task, gates: list[Gate]) -> Line:
        if not task.policy.takes_turns:
            return Line(key, self._root, turn=0, first=task)
        shared = tuple([gate.line(task) for gate in gates if not gate.by_value])
        if (home := self._homes.get(shared)) is None:
            self._homes[shared] = home = Group(shared, self._root)
        home.value_lines += 1
        return Line(key, home, turn=self._next_turn(), first=task)

    def _next_turn(self) -> int:
        self._turns += 1
        return self._turns

    def remove(self, task: Task) -> None:
        line = self.line_of.pop(task)
        if line.home is not None and line.first() is task:
            line.next_turn = self._next_turn()
        line.remove(task)
        self._update(line)

    def hold(self, task: Task, gate: Gate, gates: list[Gate]) -> None:
        """Put the task's line behind the gate that has refused it, until `reopen`."""
        line = self.line_of.get(task) or self.add(task, gates)
        key = gate.line(task)
        if (barrier := self.barriers.get(key)) is None:
            self.barriers[key] = barrier = Group(key, None)
        barrier.held_by = gate.held_by(task)
        if line.home is not None and not gate.by_value:
            self._move(line, line.home)
            self._move(line.home, barrier)
        else:
            self._move(line, barrier)
        self._move(barrier, None)

    def held_in(self, key: object) -> list[Reversible[Task]]:
        barrier = self.barriers.get(key)
        return [] if barrier is None else barrier.queues()

    def reopen(self, key: object) -> None:
        if (barrier := self.barriers.get(key)) is not None:
            self._move(barrier, self._root)

    def _move(self, node: Node, parent: Group | None) -> None:
        if (old := node.parent) is not parent:
            node.parent = parent
            self._update(node)
            if old is not None:
                old.take_out(node)
                self._update(old)

    def _update(self, node: Node) -> None:
        """Bring its place in its parent up to date, and so on up."""
        if node is self._root:
            return
        parent = node.parent
        if node.is_empty():
            self._forget(node)
        if parent is not None and parent.place(node):
            self._update(parent)

    def _forget(self, node: Node) -> None:
        if isinstance(node, Line):
            del self._lines[node.key]
            if (home := node.home) is not None:
                home.value_lines -= 1
                if home.is_empty():
                    self._forget(home)
        elif isinstance(node, Group) and node.held_by is not None:
            del self.barriers[node.key]
        elif isinstance(node, Group) and node.value_lines:
            node.parent = self._root  # Its barrier may be gone when one of them comes home.
        else:
            del self._homes[node.key]

    def held_by(self, line: Line) -> str | None:
        """What the line waits behind, if that is closed."""
        group = line.parent
        while group is not None and group.parent is not None:
            group = group.parent
        return None if group is None else group.held_by

    def of_tasks(self) -> Iterator[tuple[Task, int]]:
        """For each line: its first task, and how many it has."""
        for line in self._lines.values():
            yield line.first(), line.length

    def compact(self) -> None:
        compact(self.barriers, self.line_of, self._lines, self._homes)
