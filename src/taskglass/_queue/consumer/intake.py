"""Takes the jobs that this process knows and can start now."""

from collections.abc import Collection
from math import inf

from taskglass._engine.engine import Engine
from taskglass._model.declare.policy import Policy
from taskglass._queue.consumer import claims, saving
from taskglass._queue.consumer.claims import Claim, Line
from taskglass._queue.consumer.holdings import Holdings
from taskglass._queue.consumer.jobs import HeldJob, stored_policy
from taskglass._queue.consumer.lease import Lease
from taskglass._queue.consumer.limits.leases import LimitLeases
from taskglass._queue.consumer.limits.picking import Picker
from taskglass._queue.consumer.limits.waiting import WaitingJob
from taskglass._queue.registry import Registered, Registry
from taskglass._queue.store import Store

_MOST_IN_ONE_CLAIM = 500


class Intake:
    """For the consumer's thread. With `consumes=None` it runs every spec, those to come too."""

    def __init__(
        self,
        *,
        engine: Engine,
        registry: Registry,
        consumes: Collection[str] | None,
        lease: Lease,
        holdings: Holdings,
    ) -> None:
        self._engine = engine
        self._registry = registry
        self._consumes = consumes
        self._lease = lease
        self._holdings = holdings
        self._limits = LimitLeases(engine, lease)
        self._picker = Picker(engine, self._limits, holdings.jobs)
        self._specs: dict[str, Registered] = {}
        self.policies: dict[str, Policy] = {}  # By name. It is replaced when it changes.
        self.refusals: dict[str, Exception] = {}  # The specs that this supervisor cannot run.
        self.left_jobs = False  # Whether some were due, and there was no room.
        self.has_room_in = inf  # Seconds, if that is known.

    def learn_new_specs(self) -> None:
        if (specs := self._registry.by_name) is self._specs:
            return
        policies = dict(self.policies)
        for name in specs.keys() - self._specs.keys():
            if self._consumes is None or name in self._consumes:
                try:
                    policy = stored_policy(specs[name], self._engine)
                    self._engine.lock.run(self._engine.stored.prepare, policy)
                except Exception as error:
                    self.refusals = self.refusals | {name: error}
                else:
                    policies[name] = policy
        self._specs = specs
        self.policies = policies

    def leave(self, store: Store) -> None:
        """This process has no job any more, and will take none."""
        self._limits.leave(store)
        self._lease.leave(store)

    def take(self, store: Store, *, may_start: bool) -> int:
        """In each round: claim and start jobs, and return how many."""
        self._limits.follow_jobs(store, self._holdings.jobs)
        lines = claims.lines_with_jobs(store, self.policies) if self.policies and may_start else {}
        self.left_jobs = bool(lines)
        rooms = {line: room for line in lines if (room := self._room_for(line))}
        in_lanes = {
            line: room
            for line, room in rooms.items()
            if lines[line] or self.policies[line.name].limits
        }
        taken = self._take_shares(store, rooms, self._picker.pick(store, in_lanes, self.policies))
        self.has_room_in = self._picker.look_again_in
        self._limits.give_back_unneeded(store)
        return taken

    def _take_shares(
        self, store: Store, rooms: dict[Line, int], picked: dict[Line, list[WaitingJob]]
    ) -> int:
        """Of a line in `picked` only those jobs may start, and of any other line the first."""
        owner = self._lease.owner
        ranks = {line: [(job.rank, job.number) for job in jobs] for line, jobs in picked.items()}
        chosen: dict[Line, list[WaitingJob]] = {line: [] for line in picked}
        taken = 0
        for line, share in claims.share_out(store, rooms, ranks).items():
            if not (count := min(share, self._room_for(line))):
                continue
            if line not in picked:
                claimed = claims.claim(store, line, count, owner=owner, held=self._holdings.jobs)
                taken += self._start(store, line, claimed)
            elif picked[line]:
                chosen[line] = picked[line][:count]
                numbers = [job.number for job in chosen[line]]
                claimed = claims.claim_listed(store, line, numbers, owner=owner)
                taken += self._start(store, line, claimed)
        self._picker.note_claims(chosen)
        return taken

    def _room_for(self, line: Line) -> int:
        room = self._engine.lock.run(self._engine.stored.room_for, self.policies[line.name])
        if line.state == "suspect":  # So that a job that kills its process soon does so alone.
            return min(room, 0 if self._holdings.has_suspect() else 1)
        return min(room, _MOST_IN_ONE_CLAIM)

    def _start(self, store: Store, line: Line, claimed: list[Claim]) -> int:
        spec = self._specs[line.name]
        policy = self.policies[line.name]
        jobs = [HeldJob(claim, spec, policy, self._engine, store.queue) for claim in claimed]
        within_limits = not policy.limits or self._limits.admit(store, jobs)
        if not (within_limits and self._lease.is_trusted()):  # The process may have been frozen.
            saving.undo_claims(store, self._lease.owner, [claim.number for claim in claimed])
            return 0
        self._holdings.start(jobs)
        return len(jobs)
