"""One lease covers all the jobs that a process has. When it ends, any other process frees them."""

import json
import os
import time
from collections.abc import Collection

from taskglass._model.report.events import ErrorInfo
from taskglass._queue.database.base import Connection
from taskglass._queue.rows import write_error
from taskglass._queue.store import Store

_RENEW_AFTER = 1 / 5
_TRUSTED_FOR = 2 / 3  # The rest of the lease is for the attempts to stop.
_LOOK_FOR_DEAD_EVERY = 0.5
_LEAST_TIME_TO_COME_BACK = 2.0  # Longer than a consumer pauses between two tries.

CRASH = ErrorInfo(
    type="ProcessDied",
    message="The process that ran it died, or stayed out of reach for longer than its lease.",
    traceback="",
    qualified_type="taskglass.ProcessDied",
)

_RENEW = """
    INSERT INTO taskglass_processes (id, queue, names, lease_ends)
    VALUES (:owner, :queue, :names, {clock} + :lease)
    ON CONFLICT (id) DO UPDATE SET names = excluded.names, lease_ends = excluded.lease_ends"""
_LEAVE = "DELETE FROM taskglass_processes WHERE id = :owner"

_DEAD_OWNERS = """
    SELECT owner
    FROM (
        SELECT DISTINCT owner FROM taskglass_jobs WHERE queue = :queue AND state = 'running'
    ) AS owners
    WHERE NOT EXISTS (
        SELECT 1 FROM taskglass_processes WHERE id = owner AND {is_alive}
    )"""
_IS_ALIVE = "SELECT {is_alive} FROM taskglass_processes WHERE id = :dead {lock_rows}"
_FREE_JOBS = """
    UPDATE taskglass_jobs SET
        state = CASE
            WHEN request = 'cancel' THEN 'canceled'
            WHEN request = 'return' AND crashes = 0 THEN 'ready'
            ELSE 'suspect'
        END,
        finished_at = CASE WHEN request = 'cancel' THEN {now} END,
        retries = retries + CASE WHEN request IS NULL THEN 1 ELSE 0 END,
        crashes = crashes + CASE WHEN request IS NULL THEN 1 ELSE 0 END,
        error = CASE WHEN request IS NULL THEN :error ELSE error END,
        owner = NULL,
        request = NULL
    WHERE queue = :queue AND state = 'running' AND (owner = :dead OR owner IS NULL)
    RETURNING number"""


class Lease:
    """Its times are real also in virtual time, and on `time.monotonic`.

    Jobs start only while it is trusted. An extension lets those that have started go on.
    """

    def __init__(self, seconds: float) -> None:
        self.owner = os.urandom(8).hex()
        self.time_to_stop = seconds * (1 - _TRUSTED_FOR)
        self.trusted_until = 0.0
        self._extended_until = 0.0  # Only the thread that watches the lease sets this.
        self._connection: Connection | None = None  # The one that renews it.
        self._seconds = seconds
        self._renew_at = 0.0
        self._names: Collection[str] = ()
        self._look_for_dead_at = 0.0
        self._began_in_outage = False

    def is_trusted(self) -> bool:
        return time.monotonic() < self.trusted_until

    def is_overdue(self) -> bool:
        return self.trusted_until > 0 and not self.is_trusted()

    @property
    def held_until(self) -> float:
        """Attempts must be told to stop by then."""
        return max(self.trusted_until, self._extended_until)

    def is_held(self) -> bool:
        return time.monotonic() < self.held_until

    def next_duty(self) -> float:
        return min(self._renew_at, self._look_for_dead_at)

    def note_failure(self) -> None:
        if not self.trusted_until:
            self._began_in_outage = True

    def renew_if_due(self, store: Store, names: Collection[str]) -> None:
        """`names` are those of the jobs that this process runs."""
        self._connection = store.connection
        asked_at = time.monotonic()
        if asked_at < self._renew_at and names is self._names:
            return
        store.run(_RENEW, owner=self.owner, names=json.dumps(list(names)), lease=self._seconds)
        if self.is_overdue() or self._began_in_outage:
            # The database may have been away for all. The others get time to come back too.
            patience = max(self.time_to_stop, _LEAST_TIME_TO_COME_BACK)
            self._look_for_dead_at = time.monotonic() + patience
            self._began_in_outage = False
        self._names = names
        self._renew_at = asked_at + self._seconds * _RENEW_AFTER
        self.trusted_until = asked_at + self._seconds * _TRUSTED_FOR

    def extend_if_late(self) -> None:
        """On SQLite any long transaction holds up the renewal, and must not cost jobs their run."""
        if (connection := self._connection) is None:
            return
        if 0 < self._extended_until < self.trusted_until:
            self._extended_until = 0.0
            connection.end_lease_extension(self.owner)
        asked_at = time.monotonic()
        is_late = 0 < self.held_until - asked_at < self.time_to_stop
        # A lease that ran out meanwhile may have been taken, so it stays lost.
        if is_late and connection.extend_lease(self.owner, self._seconds) and self.is_held():
            self._extended_until = asked_at + self._seconds * _TRUSTED_FOR

    def free_jobs_of_the_dead(self, store: Store) -> int:
        """Returns how many it has freed. It looks only now and then."""
        if time.monotonic() < self._look_for_dead_at:
            return 0
        freed = 0
        for (dead,) in store.run(_DEAD_OWNERS):
            with store.transaction():  # The lock on its row keeps it from renewing meanwhile.
                if not any(alive for (alive,) in store.run(_IS_ALIVE, dead=dead)):
                    freed += len(store.run(_FREE_JOBS, dead=dead, error=write_error(CRASH)))
        self._look_for_dead_at = time.monotonic() + _LOOK_FOR_DEAD_EVERY
        return freed

    def leave(self, store: Store) -> None:
        store.run(_LEAVE, owner=self.owner)
        store.connection.end_lease_extension(self.owner)
