"""What this process offers for each of its singletons."""

from collections import Counter
from collections.abc import Mapping

from taskglass._engine.engine import Engine
from taskglass._engine.lifecycle.steering import is_ending
from taskglass._engine.task import Task
from taskglass._singletons.leaders.assignment import Bid, Rank
from taskglass._singletons.singleton import Singleton


class Bids:
    """Good for one round of requests, while the engine's lock is held."""

    def __init__(
        self, engine: Engine, entries: Mapping[Task, Singleton], *, well: bool, wait: float
    ) -> None:
        self._engine = engine
        self._entries = entries
        self._well = well
        self._wait = wait
        self._dependents = Counter(
            need
            for entry in entries.values()
            if entry.task.policy.needs and not is_ending(entry.task)
            for need in self._all_needs(entry)
        )

    def of(self, entry: Singleton) -> Bid | None:
        """`None` if the task is not to run here any more."""
        runtime = self._engine.runtime
        leadership = self._engine.leadership
        if runtime.closing or is_ending(entry.task) or entry.resigning:
            return None
        if leadership.lock_trouble is not None and not entry.assigned:
            return None
        leads = leadership.gate.is_open()
        since = entry.available_since
        waited = since is not None and runtime.clock.now() >= since + self._wait
        return Bid(
            rank=Rank(well=self._well, dependents=self._dependents[entry], leads=leads),
            has_needs=all(need.assigned for need in self._direct_needs(entry)),
            has_waited=leads or entry.assigned or waited,
        )

    def _direct_needs(self, entry: Singleton) -> list[Singleton]:
        specs = [spec for spec in entry.task.policy.needs if spec._policy.singleton]
        tasks = [self._engine.needs.task_of(spec._policy) for spec in specs]
        return [self._entries[task] for task in tasks if task and task in self._entries]

    def _all_needs(self, entry: Singleton) -> set[Singleton]:
        found: set[Singleton] = set()
        pending = self._direct_needs(entry)
        while pending:
            if (need := pending.pop()) not in found:
                found.add(need)
                pending += self._direct_needs(need)
        return found
