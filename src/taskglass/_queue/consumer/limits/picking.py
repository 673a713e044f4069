"""Picks the jobs that their limits would let start now. The lanes of a line take turns."""

import heapq
from collections.abc import Collection, Container, Iterable, Mapping
from itertools import chain, zip_longest
from math import ceil, inf
from typing import NamedTuple

from taskglass._engine.engine import Engine
from taskglass._model.declare.policy import Policy
from taskglass._queue import rows
from taskglass._queue.consumer.claims import Line
from taskglass._queue.consumer.limits import waiting
from taskglass._queue.consumer.limits.budget import Budget
from taskglass._queue.consumer.limits.leases import LimitLeases, keys_for
from taskglass._queue.consumer.limits.table import Key
from taskglass._queue.consumer.limits.waiting import WaitingJob
from taskglass._queue.lanes import keys_in, keys_of
from taskglass._queue.store import Store

_LANES_IN_A_ROUND = 200
_SOON = 0.001


class _Candidate(NamedTuple):
    job: WaitingJob
    line: Line
    keys: tuple[Key, ...]

    @property
    def costs(self) -> Mapping[str, int]:
        return rows.read_costs(self.job.costs) or {}


def _candidate(job: WaitingJob, line: Line, policy: Policy) -> _Candidate:
    """By its own labels, which an edit of its schedule may have changed while its lane was set."""
    return _Candidate(job, line, keys_for(policy, rows.read_labels(job.labels)))


class _Turns:
    """Where the walk through the lanes of a line has got to."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._start = ""
        self._next_page = ""
        self._owed: dict[str, None] = {}  # The lanes of this round that have not had their turn.
        self.has_more = False  # Whether it has yet to get to the last lane.

    def next_heads(self, store: Store) -> list[WaitingJob]:
        """The first job of each of the next lanes, in turn."""
        heads = waiting.heads(store, self._line, self._start, _LANES_IN_A_ROUND + 1)
        self.has_more = len(heads) > _LANES_IN_A_ROUND
        if self._start and not self.has_more:
            seen = {head.lane for head in heads}
            first = waiting.heads(store, self._line, "", _LANES_IN_A_ROUND + 1 - len(heads))
            heads += [head for head in first if head.lane not in seen]
        self._next_page = heads.pop().lane if len(heads) > _LANES_IN_A_ROUND else ""
        self._owed = dict.fromkeys(head.lane for head in heads)
        return heads

    def note_turn(self, lane: str) -> None:
        """A job of it was claimed, or it is held by something that no other lane waits for."""
        self._owed.pop(lane, None)

    def move_on(self) -> None:
        self._start = next(iter(self._owed), self._next_page)
        self.has_more = self.has_more and not self._owed


class Picker:
    """For the consumer's thread, which holds no lock. In a round: `pick`, claim, `note_claims`."""

    def __init__(self, engine: Engine, leases: LimitLeases, held: Container[int]) -> None:
        self._engine = engine
        self._leases = leases
        self._held = held  # A job that was taken from this process may still run here.
        self._turns: dict[Line, _Turns] = {}
        self.look_again_in = inf

    def pick(
        self, store: Store, rooms: Mapping[Line, int], policies: Mapping[str, Policy]
    ) -> dict[Line, list[WaitingJob]]:
        """For each line, at most as many jobs as it has room for, the most deserving first."""
        self.look_again_in = inf
        if not rooms:
            return {}
        of_lines = [
            self._candidates(store, line, policies[line.name], room) for line, room in rooms.items()
        ]
        in_order = heapq.merge(*of_lines, key=lambda candidate: candidate.job)
        picked: dict[Line, list[WaitingJob]] = self._engine.lock.run(self._admit, in_order, rooms)
        return picked

    def note_claims(self, claimed: Mapping[Line, Collection[WaitingJob]]) -> None:
        """For each line that was given to `pick`."""
        for line, jobs in claimed.items():
            turns = self._turns[line]
            for job in jobs:
                turns.note_turn(job.lane)
            turns.move_on()
            if turns.has_more:
                self.look_again_in = _SOON

    def _candidates(self, store: Store, line: Line, policy: Policy, room: int) -> list[_Candidate]:
        """One job of each lane, then a second of each, and so on."""
        heads = self._reachable_heads(store, line, policy)
        open_heads = self._engine.lock.run(self._not_known_to_be_held, heads)[:room]
        if self._leases.acquire(store, [key for head in open_heads for key in head.keys]):
            self.look_again_in = _SOON  # Some may turn out to be held, and so leave room.
        each = ceil(room / max(len(open_heads), 1))
        jobs_of = {head: self._first_jobs(store, head, policy, each) for head in open_heads}
        lanes = [jobs_of.get(head, [head]) for head in heads]
        in_turn = filter(None, chain.from_iterable(zip_longest(*lanes)))
        return [candidate for candidate in in_turn if candidate.job.number not in self._held]

    def _reachable_heads(self, store: Store, line: Line, policy: Policy) -> list[_Candidate]:
        turns = self._turns.setdefault(line, _Turns(line))
        label_keys = keys_of(policy)
        heads = []
        for job in turns.next_heads(store):
            if label_keys <= keys_in(job.lane):
                heads.append(_candidate(job, line, policy))
            else:  # A deploy has changed `by`, or these are the ticks of schedules.
                waiting.split_lane(store, line, job.lane, label_keys)
                turns.note_turn(job.lane)
                self.look_again_in = _SOON
        reachable = self._leases.within_reach(store, line.name, {head.keys for head in heads})
        for head in heads:
            if head.keys in reachable:
                self._leases.note_needs(head.keys)
            else:
                turns.note_turn(head.job.lane)
        return _urgent_first([head for head in heads if head.keys in reachable])

    def _not_known_to_be_held(self, heads: list[_Candidate]) -> list[_Candidate]:
        budget = Budget(self._engine, self._leases.tenures)
        return [head for head in heads if budget.obstacle(head.keys, head.costs) is None]

    def _first_jobs(
        self, store: Store, head: _Candidate, policy: Policy, count: int
    ) -> list[_Candidate]:
        """A breaker's probe is a job that has not failed yet, if the lane has one."""
        jobs = [head.job]
        if (newest := self._engine.lock.run(self._probe_is_newest, head.keys)) is not None:
            jobs = waiting.unfailed(store, head.line, head.job.lane, newest=newest) or jobs
        elif count > 1 or head.job.number in self._held:
            jobs = waiting.first_jobs(store, head.line, head.job.lane, count + 1)
        return [_candidate(job, head.line, policy) for job in jobs]

    def _probe_is_newest(self, keys: Iterable[Key]) -> bool | None:
        """`None` if no breaker wants a probe."""
        for key in keys:
            if (
                breaker := self._engine.stored.gate_of(key.name).tripped.get(key.value)
            ) is not None:
                return breaker.wants_newest
        return None

    def _admit(
        self, candidates: Iterable[_Candidate], rooms: Mapping[Line, int]
    ) -> dict[Line, list[WaitingJob]]:
        budget = Budget(self._engine, self._leases.tenures)
        picked: dict[Line, list[WaitingJob]] = {line: [] for line in rooms}
        for candidate in candidates:
            line = candidate.line
            if len(picked[line]) == rooms[line]:
                continue
            costs = candidate.costs
            if (obstacle := budget.obstacle(candidate.keys, costs)) is not None:
                budget.close(obstacle)
                if self._engine.stored.gate_of(obstacle.name).by_value:
                    self._turns[line].note_turn(candidate.job.lane)
            elif self._leases.has(candidate.keys):
                budget.spend(candidate.keys, costs)
                picked[line].append(candidate.job)
        opens_in = budget.opens_at - self._engine.runtime.clock.now()
        self.look_again_in = min(self.look_again_in, max(opens_in, _SOON))
        return picked


def _urgent_first(heads: list[_Candidate]) -> list[_Candidate]:
    """Only a job with a higher priority and a better rank goes out of turn."""
    if not heads:
        return heads
    in_turn = heads[0].job
    urgent = {head for head in heads if head.job.priority > in_turn.priority and head.job < in_turn}
    return sorted(urgent) + [head for head in heads if head not in urgent]
