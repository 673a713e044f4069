"""Who owns each busy slot, and who waits behind. An idle slot has no entry."""

from collections import OrderedDict
from collections.abc import Callable

from taskglass._engine.attempt import has_thread
from taskglass._engine.base import compact
from taskglass._engine.task import Task


class Slots:
    """One owner for each slot, and a first-in, first-out queue. It outlives a run."""

    on_free: Callable[[str], None]

    def __init__(self) -> None:
        self.owners: dict[str, Task] = {}
        self.queues: dict[str, OrderedDict[Task, None]] = {}

    def begin_run(self, on_free: Callable[[str], None]) -> None:
        """Tell `on_free` of each slot that comes free from now on."""
        self.on_free = on_free
        # An abandoned thread works on, but an abandoned coroutine's loop may be gone.
        owners = self.owners.items()
        self.owners = {slot: task for slot, task in owners if has_thread(task)}

    def waiting(self, slot: str) -> int:
        """How many tasks wait behind the owner."""
        return len(self.queues.get(slot, ()))

    def head(self, slot: str) -> Task | None:
        """The task that is next in line."""
        return next(iter(self.queues.get(slot, ())), None)

    def take(self, slot: str, task: Task) -> None:
        """Make the task the owner of a free slot."""
        self.owners[slot] = task

    def release(self, slot: str, task: Task) -> None:
        """Free the slot, if this task owns it."""
        if self.owners.get(slot) is task:
            del self.owners[slot]
            self.on_free(slot)

    def enqueue(self, slot: str, task: Task, *, first: bool) -> None:
        """Put a task at the end of the queue, or at its head."""
        queue = self.queues.setdefault(slot, OrderedDict())
        queue[task] = None
        queue.move_to_end(task, last=not first)

    def dequeue(self, slot: str, task: Task) -> None:
        """Take a task out of the queue."""
        queue = self.queues[slot]
        del queue[task]
        if not queue:
            del self.queues[slot]

    def compact(self) -> None:
        compact(self.owners, self.queues)
