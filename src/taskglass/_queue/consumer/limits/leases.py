"""The values of limits that this process has: takes them, keeps their records, gives them back."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from taskglass._engine.engine import Engine
from taskglass._model.declare.policy import Policy
from taskglass._queue.consumer.jobs import HeldJob
from taskglass._queue.consumer.lease import Lease
from taskglass._queue.consumer.limits import table
from taskglass._queue.consumer.limits.records import Record, read_record, write_record
from taskglass._queue.consumer.limits.table import FREE, Key, Standing
from taskglass._queue.consumer.limits.tenure import Tenure
from taskglass._queue.store import Store

_CHECK_EVERY = 0.25
_DELETE_EVERY = 2.0


def keys_for(policy: Policy, labels: Mapping[str, str] | None) -> tuple[Key, ...]:
    """What a job with these labels needs. Those that all values share come first."""
    all_labels = {**(policy.labels or {}), **(labels or {})}
    limits = sorted(policy.limits, key=lambda limit: (limit.by is not None, limit.name))
    return tuple(Key(limit.name, all_labels.get(limit.by, "")) for limit in limits)


class LimitLeases:
    """For the consumer's thread, which holds no lock. They last as long as the process's lease."""

    def __init__(self, engine: Engine, lease: Lease) -> None:
        self._engine = engine
        self._lease = lease
        self._now = engine.runtime.clock.now
        self.tenures: dict[Key, Tenure] = {}
        self._keys_of: dict[HeldJob, tuple[Key, ...]] = {}
        self._not_begun: dict[HeldJob, float] = {}  # With the `trusted_until` that is written.
        self._inherited: set[Key] = set()  # Those with jobs that run elsewhere.
        self._may_own_any = False  # Until then, it costs a round nothing.
        self._check_at = 0.0
        self._delete_at = 0.0

    def has(self, keys: Iterable[Key]) -> bool:
        """Whether a job that needs these may be claimed."""
        return all(key in self.tenures and not self.tenures[key].is_leaving for key in keys)

    def note_needs(self, keys: Iterable[Key]) -> None:
        now = self._now()
        for key in keys:
            if key in self.tenures:
                self.tenures[key].note_need(now)

    def within_reach(
        self, store: Store, name: str, needs: Collection[Sequence[Key]]
    ) -> set[Sequence[Key]]:
        """Of what jobs of this name need, those that this process has or could take now.

        Such jobs are for the owner of their first value, of those owners that run the name. That
        process asks for the other values, so no two processes keep half each.
        """
        missing = {key for keys in needs for key in keys if key not in self.tenures}
        standings = table.look_up(store, missing) if missing else {}
        me = self._lease.owner
        reachable: set[Sequence[Key]] = set()
        wanted: set[Key] = set()
        for keys in needs:
            of_keys = {key: standings.get(key, FREE) for key in keys}
            if self._runner_of(name, of_keys) != me:
                continue
            taken = [key for key, each in of_keys.items() if not _is_open_to(me, each)]
            wanted.update(key for key in taken if of_keys[key].wanted_by is None)
            if not taken and self.has(self.tenures.keys() & keys):
                reachable.add(keys)
        if wanted:
            table.ask_for(store, me, wanted)
        return reachable

    def _runner_of(self, name: str, standings: Mapping[Key, Standing]) -> str | None:
        for key, standing in standings.items():
            if key in self.tenures:
                break
            if name in standing.runs:
                return standing.owner
        return self._lease.owner

    def acquire(self, store: Store, keys: Iterable[Key]) -> bool:
        """Take those that are free. Returns whether there were any."""
        if not (missing := {key for key in keys if key not in self.tenures}):
            return False
        self._may_own_any = True
        acquired = table.acquire(store, self._lease.owner, missing)
        now = self._now()
        records = {key: read_record(text, now - age) for key, (text, age) in acquired.items()}
        self._engine.lock.run(self._begin_tenures, records, now)
        self._follow_inherited(store)
        return bool(acquired)

    def _begin_tenures(self, records: Mapping[Key, Record], now: float) -> None:
        for key, record in records.items():
            tenure = Tenure(self._engine.stored.gate_of(key.name), key.value, record, now)
            self.tenures[key] = tenure
            if tenure.elsewhere:
                self._inherited.add(key)
        for job, keys in self._keys_of.items():  # It may run on from an earlier tenure.
            for key in records.keys() & keys:
                self.tenures[key].note_job(job)

    def admit(self, store: Store, jobs: Iterable[HeldJob]) -> bool:
        """Write down that these jobs are about to start. False if a value is no longer ours."""
        keys_of = {job: keys_for(job.policy, job.task.labels) for job in jobs}
        needed = {key for keys in keys_of.values() for key in keys}
        if not self.has(needed):
            return False
        self._keys_of |= keys_of
        self._engine.lock.run(self._write_ahead, keys_of)
        self._save(store, needed)
        return self.has(needed)

    def _write_ahead(self, jobs: Iterable[HeldJob]) -> set[Key]:
        """Unless the lease is renewed, no job starts after it has ceased to be trusted."""
        trusted_until = self._lease.trusted_until
        now = self._now()
        starts_by = now + trusted_until - time.monotonic()
        changed = set()
        for job in jobs:
            self._not_begun[job] = trusted_until
            for key in self.tenures.keys() & self._keys_of[job]:
                self.tenures[key].write_ahead(job, now, starts_by)
                changed.add(key)
        return changed

    def follow_jobs(self, store: Store, held: Mapping[int, HeldJob]) -> None:
        """In each round, before any claim. `held` has the jobs that this process still has."""
        if not self._may_own_any:
            return
        self._engine.change(None, self._give_back_held)
        self._save(store, self._engine.lock.run(self._note_changes, held))
        self._follow_inherited(store)

    def _give_back_held(self) -> None:
        for job in self._not_begun:
            if job.task.state == "ready":
                self._engine.stored.give_back_if_held(job.task)

    def _note_changes(self, held: Mapping[int, HeldJob]) -> set[Key]:
        """Returns the values whose records are out of date."""
        now = self._now()
        in_use = {key for keys in self._keys_of.values() for key in keys if key in self.tenures}
        for job in [job for job in self._keys_of if held.get(job.claim.number) is not job]:
            self._not_begun.pop(job, None)
            for key in self.tenures.keys() & self._keys_of.pop(job):
                self.tenures[key].note_job_gone(job, now)
        self._not_begun = {job: by for job, by in self._not_begun.items() if job.is_yet_to_begin}
        late = [job for job, by in self._not_begun.items() if by < self._lease.trusted_until]
        return self._write_ahead(late) | self._with_unsaved_trouble(in_use)

    def _with_unsaved_trouble(self, keys: Iterable[Key]) -> set[Key]:
        return {key for key in keys if self.tenures[key].has_unsaved_trouble()}

    def _follow_inherited(self, store: Store) -> None:
        if tenures := [self.tenures[key] for key in self._inherited]:
            numbers = {number for tenure in tenures for number in tenure.elsewhere}
            running = table.running_elsewhere(store, self._lease.owner, numbers)
            for tenure in tenures:
                self._engine.lock.run(tenure.note_running_elsewhere, tenure.elsewhere & running)
            self._inherited = {key for key in self._inherited if self.tenures[key].elsewhere}

    def give_back_unneeded(self, store: Store) -> None:
        """In each round, after its claims. It looks only now and then, except in a shutdown."""
        closing = self._engine.runtime.closing
        if not self._may_own_any or (time.monotonic() < self._check_at and not closing):
            return
        own = table.own(store, self._lease.owner)
        self._engine.lock.run(self._end_tenures, self.tenures.keys() - own.keys())
        over = self._engine.lock.run(self._find_over, own, closing)
        unknown = own.keys() - self.tenures.keys()  # The answer to `acquire` was lost.
        self._release(store, over | unknown)
        self._save(store, self._engine.lock.run(self._with_unsaved_trouble, self.tenures))
        if time.monotonic() >= self._delete_at:
            table.delete_old(store)
            self._delete_at = time.monotonic() + _DELETE_EVERY
        self._check_at = time.monotonic() + _CHECK_EVERY
        self._may_own_any = bool(own or self._keys_of)

    def _find_over(self, is_wanted: Mapping[Key, bool], closing: bool) -> set[Key]:
        now = self._now()
        for key, tenure in self.tenures.items():
            if closing:
                tenure.begin_leaving(now)
            elif is_wanted[key]:
                tenure.note_wanted(now)
        return {key for key, tenure in self.tenures.items() if tenure.is_over(now)}

    def leave(self, store: Store) -> None:
        """This process has no job any more, and will take none."""
        self.follow_jobs(store, {})
        self._release(store, set(self.tenures))

    def _release(self, store: Store, keys: set[Key]) -> None:
        if keys:
            self._save(store, self.tenures.keys() & keys, is_last=True)
            self._engine.lock.run(self._end_tenures, self.tenures.keys() & keys)
            table.release(store, self._lease.owner, keys)

    def _save(self, store: Store, keys: set[Key], *, is_last: bool = False) -> None:
        """A value that another process has taken meanwhile is dropped."""
        if not keys:
            return
        now = self._now()
        records = self._engine.lock.run(partial(self._records_of, keys, now, is_last=is_last))
        rows = {
            key: (write_record(record, now), record.matters_for(now))
            for key, record in records.items()
        }
        saved = table.save(store, self._lease.owner, rows)
        for key in saved:
            self.tenures[key].note_saved(records[key])
        self._engine.lock.run(self._end_tenures, keys - saved)

    def _records_of(self, keys: set[Key], now: float, *, is_last: bool) -> dict[Key, Record]:
        return {key: self.tenures[key].record(now, is_last=is_last) for key in keys}

    def _end_tenures(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.tenures.pop(key).end()
            self._inherited.discard(key)


def _is_open_to(process: str, standing: Standing) -> bool:
    if standing.owner is not None:
        return standing.owner == process
    return standing.wanted_by in (None, process)
