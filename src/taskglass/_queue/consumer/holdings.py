"""Keeps the jobs that the engine runs in step with those that the database says are ours."""

import time
from collections.abc import Iterable

from taskglass._engine.attempt.stopping import KILL_AFTER
from taskglass._engine.engine import Engine
from taskglass._engine.lifecycle.stored_jobs import is_waiting
from taskglass._engine.task import Ending
from taskglass._model.words import OutcomeKind
from taskglass._queue.consumer import saving
from taskglass._queue.consumer.jobs import HeldJob, Result
from taskglass._queue.consumer.lease import Lease
from taskglass._queue.store import Store

_SAVE_PROGRESS_EVERY = 1.0
_MOST_CHARACTERS_IN_ONE_SAVE = 4_000_000
_FINISHED = ("completed", "failed", "canceled")


class Holdings:
    """For the consumer's thread, which holds no lock, unless a method says otherwise."""

    def __init__(self, engine: Engine, lease: Lease) -> None:
        self._engine = engine
        self._lease = lease
        self.jobs: dict[int, HeldJob] = {}  # By number.
        self._by_id: dict[str, HeldJob] = {}
        self._unsaved: dict[int, tuple[Result, Ending]] = {}
        self._lost: set[int] = set()
        self._save_progress_at = 0.0

    def has_suspect(self) -> bool:
        """One that waits does not count, since it may be waiting for another."""
        return any(job.claim.crashes and not is_waiting(job.task) for job in self.jobs.values())

    def start(self, jobs: list[HeldJob]) -> None:
        for job in jobs:
            self.jobs[job.claim.number] = self._by_id[job.id] = job
        self._engine.change(None, self._add_all, jobs)

    def _add_all(self, jobs: list[HeldJob]) -> None:
        for job in jobs:
            self._engine.stored.add(job.task, job.refusal)

    def stop_all(self) -> None:
        """Another process may soon have the jobs. Any thread may call this."""
        grace = max(self._lease.time_to_stop - KILL_AFTER, 0.0)
        self._engine.change(None, self._engine.stored.stop_all, grace)

    def give_back_unstarted(self) -> None:
        """Limits' records allow for no start after a missed renewal. Any thread may call this."""
        self._engine.change(None, self._engine.stored.give_back_unstarted)

    def save_results(self, store: Store) -> dict[str, str]:
        """Returns the new state of each saved job, by id. After an error, call it again."""
        engine = self._engine
        for task in engine.lock.run(engine.stored.take_ended):
            job = self._by_id[engine.ids.of(task)]
            self._unsaved[job.claim.number] = job.result(engine.settings.masker)
        if not self._unsaved:
            return {}
        results = self._next_to_save()
        states = saving.save(store, self._lease.owner, results)
        saved = {self.jobs[number].id: state for number, state in states.items()}
        engine.lock.run(self._announce_saved, results, states)
        return saved

    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def _next_to_save(self) -> list[Result]:
        """A statement that is too large would time out each time."""
        results = []
        size = 0
        for result, _ in self._unsaved.values():
            results.append(result)
            size += len(result.value or "") + len(result.error or "")
            if size > _MOST_CHARACTERS_IN_ONE_SAVE:
                break
        return results

    def _announce_saved(self, results: list[Result], states: dict[int, str]) -> None:
        for result in results:
            number = result.number
            _, ending = self._unsaved.pop(number)
            job = self.jobs.pop(number)
            del self._by_id[job.id]
            self._lost.discard(number)
            if (state := states.get(number)) not in _FINISHED:
                ending.mark_released()
            elif state != result.state:  # It was canceled in the table just as it ended here.
                ending = Ending(OutcomeKind.CANCELED)
            self._engine.stored.announce(job.task, ending)

    def check(self, store: Store) -> None:
        """Follow cancels, and mend what a lost answer or a lost lease has left. Save first."""
        own = saving.own_jobs(store, self._lease.owner)
        if never_started := own.keys() - self.jobs.keys():
            saving.undo_claims(store, self._lease.owner, never_started)
        if lost := self.jobs.keys() - own.keys() - self._lost:
            self._lost |= lost
            self.stop_all()
        for number, request in own.items():
            if request == "cancel" and number in self.jobs:
                self._engine.steer(self._engine.steering.cancel, self.jobs[number].task)
        if time.monotonic() >= self._save_progress_at:
            self._save_progress(store, self.jobs.values())

    def _save_progress(self, store: Store, jobs: Iterable[HeldJob]) -> None:
        reports = {job.claim.number: text for job in jobs if (text := job.take_new_progress())}
        if reports:
            saving.save_progress(store, self._lease.owner, reports)
            self._save_progress_at = time.monotonic() + _SAVE_PROGRESS_EVERY

    def prepare_for_exit(self, store: Store) -> None:
        """Only abandoned code is left."""
        if numbers := [number for number, job in self.jobs.items() if job.may_run_again]:
            saving.return_at_exit(store, self._lease.owner, numbers)
