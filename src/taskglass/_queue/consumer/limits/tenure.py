"""One value of a limit, for as long as this process has it."""

from collections.abc import Iterable
from math import inf

from taskglass._engine.dispatch.limits import LimitGate
from taskglass._engine.dispatch.rate import Start, transit_of
from taskglass._queue.consumer.jobs import HeldJob
from taskglass._queue.consumer.limits.records import Record

_SHORTEST = 1.0  # So that processes which both want a value each get something done.
_KEPT_IDLE = 2.0
_WAIT_FOR_RESULTS = 1.0  # They may hold a ban, or tell the breaker something.
_GROUPS = 50


class Tenure:
    """Its methods use the gate, so hold the engine's lock. Its times are on the engine's clock."""

    def __init__(self, gate: LimitGate, value: str, record: Record, now: float) -> None:
        self._gate = gate
        self._value = value
        self._began = now
        self._last_needed = now
        self._leaving_since = inf
        self._written_ahead = record.starts
        self._likely_starts = list(record.starts)  # Its gate goes by these from now on.
        self._jobs: dict[int, HeldJob] = {}  # By number.
        self.elsewhere: set[int] = set()  # The jobs that its earlier owners still run.
        gate.adopt(
            value, starts=record.starts, breaker=record.breaker, paused_until=record.paused_until
        )
        self._saved_trouble = (record.breaker, record.paused_until)
        if gate.limit.concurrent:
            self.note_running_elsewhere(set(record.running))

    @property
    def is_leaving(self) -> bool:
        return self._leaving_since < inf

    def note_need(self, now: float) -> None:
        """A job is due under it, and this process would have room for that."""
        self._last_needed = now

    def note_running_elsewhere(self, numbers: set[int]) -> None:
        if numbers != self.elsewhere:
            self.elsewhere = numbers
            self._gate.count_elsewhere(self._value, len(numbers))

    def note_wanted(self, now: float) -> None:
        if now >= self._began + _SHORTEST:
            self.begin_leaving(now)

    def begin_leaving(self, now: float) -> None:
        self._leaving_since = min(self._leaving_since, now)

    def note_job(self, job: HeldJob) -> None:
        self._jobs[job.claim.number] = job

    def write_ahead(self, job: HeldJob, now: float, starts_by: float) -> None:
        """Count the job as if it started at the last moment, in case this process dies."""
        limit = self._gate.limit
        if limit.rate:
            counts_for = transit_of(limit.per) + limit.per
            cost = self._gate.cost_of(job.task)
            self._written_ahead.append((starts_by + counts_for, cost))
            if job.claim.number not in self._jobs:
                self._likely_starts.append((now + counts_for, cost))
        self.note_job(job)

    def note_job_gone(self, job: HeldJob, now: float) -> None:
        self._jobs.pop(job.claim.number, None)
        self._last_needed = now

    def not_launched(self) -> list[int]:
        """The costs of its jobs that the gate has not counted yet."""
        tasks = [job.task for job in self._jobs.values()]
        waiting = [task for task in tasks if task.attempt is None and task.outcome is None]
        return [self._gate.cost_of(task) for task in waiting]

    def _trouble(self) -> object:
        return self._gate.breaker_memory(self._value), self._gate.paused.get(self._value, -inf)

    def has_unsaved_trouble(self) -> bool:
        return self._trouble() != self._saved_trouble

    def note_saved(self, record: Record) -> None:
        self._saved_trouble = (record.breaker, record.paused_until)

    def is_over(self, now: float) -> bool:
        """Whether to give the value back."""
        if self.is_leaving:
            all_begun = not any(job.is_yet_to_begin for job in self._jobs.values())
            return not self._jobs or (all_begun and now >= self._leaving_since + _WAIT_FOR_RESULTS)
        is_idle = not self._jobs and now >= self._last_needed + _KEPT_IDLE
        return is_idle and not self._gate.is_troubled(self._value)

    def record(self, now: float, *, is_last: bool) -> Record:
        """Nothing starts after the last record, so that one has the starts as they really were."""
        gate = self._gate
        self._written_ahead = _in_groups(self._written_ahead, now, gate.limit.per)
        self._likely_starts = _in_groups(self._likely_starts, now, gate.limit.per)
        starts = self._written_ahead
        likely_starts = self._likely_starts
        if is_last:
            starts = likely_starts = _in_groups(gate.starts_of(self._value), now, gate.limit.per)
        return Record(
            starts=list(starts),
            likely_starts=list(likely_starts),
            running=[*self._jobs, *self.elsewhere] if gate.limit.concurrent else [],
            breaker=gate.breaker_memory(self._value),
            paused_until=gate.paused.get(self._value, -inf),
        )

    def end(self) -> None:
        self.note_running_elsewhere(set())


def _in_groups(starts: Iterable[Start], now: float, per: float) -> list[Start]:
    """Those that still count, merged into a few groups that each count as long as their last.

    A group is merged again at each save. Its width is measured from the group before it, since
    its own first start is no longer known. Otherwise old starts would move on for ever.
    """
    counting = sorted(start for start in starts if start[0] > now)
    width = max(per, counting[-1][0] - now) / _GROUPS if counting else 0.0
    groups: list[Start] = []
    for expiry, cost in counting:
        if len(groups) > 1 and expiry - groups[-2][0] <= width:
            groups[-1] = (expiry, groups[-1][1] + cost)
        else:
            groups.append((expiry, cost))
    return groups
