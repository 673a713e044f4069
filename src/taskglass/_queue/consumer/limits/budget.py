"""Adds up the jobs of one round, to tell which of them their gates would let start now."""

from collections.abc import Mapping, Sequence
from math import inf

from taskglass._engine.engine import Engine
from taskglass._queue.consumer.limits.table import Key
from taskglass._queue.consumer.limits.tenure import Tenure


class Budget:
    """Hold the engine's lock. It changes no gate: the jobs enter those when they start."""

    def __init__(self, engine: Engine, tenures: Mapping[Key, Tenure]) -> None:
        self._engine = engine
        self._tenures = tenures
        self._spent: dict[Key, tuple[int, int]] = {}  # How many jobs, and their cost.
        self._closed: set[Key] = set()
        self.opens_at = inf  # The first time at which a job that it has refused may fit.

    def obstacle(self, keys: Sequence[Key], costs: Mapping[str, int]) -> Key | None:
        """Of the values that this process has, the one that holds such a job.

        A value of the job's own is named before one that all share.
        """
        for key in filter(self._tenures.__contains__, reversed(keys)):
            if key in self._closed:
                return key
            jobs, cost = self._with_one_more(key, costs)
            opens_at = self._engine.stored.gate_of(key.name).opens_at(key.value, jobs, cost)
            if opens_at is not None:
                self.opens_at = min(self.opens_at, opens_at)
                return key
        return None

    def close(self, key: Key) -> None:
        """It refuses all that follow, or small costs would starve a large one."""
        self._closed.add(key)

    def spend(self, keys: Sequence[Key], costs: Mapping[str, int]) -> None:
        for key in keys:
            self._spent[key] = self._with_one_more(key, costs)

    def _with_one_more(self, key: Key, costs: Mapping[str, int]) -> tuple[int, int]:
        if key not in self._spent:
            not_launched = self._tenures[key].not_launched()
            self._spent[key] = (len(not_launched), sum(not_launched))
        jobs, cost = self._spent[key]
        its_cost = costs.get(key.name, 1)
        rate = self._engine.stored.gate_of(key.name).limit.rate or 0
        return jobs + 1, cost + (its_cost if its_cost <= rate else 0)  # Or it fails unstarted.
