"""Writes this process's summary, counts the jobs and deletes the old ones, apart from the claims.

Counting and deleting can take long, so the one process whose turn it is does them on a further
thread and connection.
"""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from math import inf
from typing import Any

from taskglass._model.errors import ConfigError, QueueError
from taskglass._model.names import NameCap
from taskglass._model.report.stored import BacklogStats
from taskglass._queue import rows
from taskglass._queue.settings import QueueSettings
from taskglass._queue.store import Store, VirtualNow

_EVERY = 2.0
_SUMMARY_EVERY = 2.5
_STATEMENT_TIMEOUT = 60.0
_REST_AFTER_COUNTING = 20  # Times as long as the counting took.
_DELETED_AT_ONCE = 1_000
_DEAD_PROCESS_KEPT = 300

_SAVE_SUMMARY = """
    UPDATE taskglass_processes SET summary = :summary, summary_at = {clock} WHERE id = :owner
    RETURNING 1"""

# Whoever moves the time on does the work, so it is done once however many processes there are.
_TAKE_TURN = """
    INSERT INTO taskglass_counts (queue, count_again_at) VALUES (:queue, {clock} + :patience)
    ON CONFLICT (queue) DO UPDATE SET count_again_at = excluded.count_again_at
    WHERE taskglass_counts.count_again_at <= {clock}
    RETURNING 1"""
_SAVE_COUNTS = """
    UPDATE taskglass_counts
    SET counts = :counts, counted_at = {now}, count_again_at = {clock} + :rest
    WHERE queue = :queue"""
_READ_COUNTS = """
    SELECT counts, counted_at, count_again_at <= {clock}
    FROM taskglass_counts WHERE queue = :queue"""
_LIVE_NAMES = "SELECT names FROM taskglass_processes WHERE queue = :queue AND {is_alive}"

_BEHIND_A_SLOT = "turn IS NOT NULL AND state = 'queued'"
_COUNT = " UNION ALL ".join(
    f"SELECT name, '{field}', count(*), min(due) FROM taskglass_jobs"
    f" WHERE queue = :queue AND {condition} GROUP BY name"
    for field, condition in [
        ("due", "{claimable}"),
        ("due", _BEHIND_A_SLOT + " AND due <= {now}"),
        ("delayed", _BEHIND_A_SLOT + " AND due > {now}"),
        ("delayed", "state = 'delayed'"),
        ("running", "state = 'running'"),
        ("failed", "state = 'failed' AND finished_at IS NOT NULL"),
    ]
)

_DELETE_JOBS = f"""
    WITH expired AS MATERIALIZED (
        SELECT number FROM taskglass_jobs
        WHERE queue = :queue AND state = :state AND finished_at < {{now}} - :kept AND turn IS NULL
        ORDER BY finished_at LIMIT {_DELETED_AT_ONCE} {{skip_locked}}
    )
    DELETE FROM taskglass_jobs WHERE number IN (SELECT number FROM expired)
    RETURNING 1"""
_DELETE_PROCESSES = f"""
    DELETE FROM taskglass_processes
    WHERE queue = :queue AND lease_ends < {{clock}} - {_DEAD_PROCESS_KEPT} AND NOT EXISTS (
        SELECT 1 FROM taskglass_jobs
        WHERE queue = :queue AND state = 'running' AND owner = taskglass_processes.id
    )"""


class Housekeeping:
    """Any thread may read `counted_at` and `backlog`."""

    def __init__(
        self,
        *,
        settings: QueueSettings,
        virtual_now: VirtualNow,
        owner: str,
        summarize: Callable[[], object],
    ) -> None:
        self._owner = owner
        self._summarize = summarize
        self._settings = settings
        self._virtual_now = virtual_now
        self._stopped = threading.Event()
        self._summary_due_at = 0.0
        self._counter: threading.Thread | None = None
        self.counted_at: float | None = None
        self.backlog: dict[str, BacklogStats] = {}

    def stop(self) -> None:
        self._stopped.set()

    def run(self) -> None:
        """The body of its thread."""
        while not self._stopped.is_set():
            try:
                self._run_connected()
            except (QueueError, ConfigError):  # The consumer's own thread reports these.
                self._stopped.wait(_EVERY)

    def _connect(self) -> Store:
        return Store(self._settings.database, self._settings.name, self._virtual_now)

    def _run_connected(self) -> None:
        with closing(self._connect()) as store:
            while not self._stopped.is_set():
                is_counting = self._counter is not None and self._counter.is_alive()
                if self._read(store) and not is_counting and _take_turn(store):
                    self._start_counting()
                self._save_summary_if_due(store)
                self._stopped.wait(_EVERY / 2)

    def _save_summary_if_due(self, store: Store) -> None:
        if time.monotonic() < self._summary_due_at or self._stopped.is_set():
            return
        summary = json.dumps(self._summarize())
        if store.run(_SAVE_SUMMARY, owner=self._owner, summary=summary):  # The lease makes the row.
            self._summary_due_at = time.monotonic() + _SUMMARY_EVERY

    def _start_counting(self) -> None:
        self._counter = threading.Thread(
            target=self._count_while_it_is_our_turn, name="taskglass-consumer", daemon=True
        )
        with suppress(RuntimeError):  # With no thread to be had, the turn passes on.
            self._counter.start()

    def _count_while_it_is_our_turn(self) -> None:
        with suppress(QueueError, ConfigError), closing(self._connect()) as store:
            store.connection.allow(_STATEMENT_TIMEOUT)
            while not self._stopped.is_set():
                rest = self._count(store)
                self._read(store)
                self._delete_old(store)
                if self._stopped.wait(rest) or not _take_turn(store):
                    return

    def _read(self, store: Store) -> bool:
        """Returns whether it is time to count again."""
        text, counted_at, is_stale = next(iter(store.run(_READ_COUNTS)), (None, None, True))
        live = store.run(_LIVE_NAMES)
        consumers = Counter(name for (names,) in live for name in rows.read_names(names))
        counted = rows.read_json(text, _backlog_of) or {}  # The next count replaces a damaged one.
        counts = dict.fromkeys(sorted(consumers), BacklogStats()) | counted
        self.backlog = {
            name: figures._replace(consumers=consumers[name]) for name, figures in counts.items()
        }
        self.counted_at = counted_at
        return bool(is_stale)

    def _count(self, store: Store) -> float:
        """Returns the seconds until the next count."""
        began = time.monotonic()
        counts: dict[str, dict[str, Any]] = {}
        cap = NameCap()
        for name, field, count, oldest in store.run(_COUNT):
            figures = counts.setdefault(cap.key(name, False), {})
            figures[field] = figures.get(field, 0) + count
            if field == "due":
                figures["oldest_due"] = min(oldest, figures.get("oldest_due", inf))
        rest = max(_EVERY, _REST_AFTER_COUNTING * (time.monotonic() - began))
        store.run(_SAVE_COUNTS, counts=json.dumps(counts), rest=rest)
        return rest

    def _delete_old(self, store: Store) -> None:
        store.run(_DELETE_PROCESSES)
        retentions = {
            "completed": self._settings.retention,
            "canceled": self._settings.retention,
            "failed": self._settings.failed_retention,
        }
        for state, kept in retentions.items():
            while len(store.run(_DELETE_JOBS, state=state, kept=kept)) == _DELETED_AT_ONCE:
                if self._stopped.wait(0.005):  # For another writer to get SQLite's lock.
                    return


def _take_turn(store: Store) -> bool:
    return bool(store.run(_TAKE_TURN, patience=5 * _EVERY))


def _backlog_of(counts: Any) -> dict[str, BacklogStats]:
    return {name: BacklogStats(**_known(figures)) for name, figures in counts.items()}


def _known(figures: dict[str, Any]) -> dict[str, Any]:
    """A newer release may count more."""
    return {key: rows.number(each) for key, each in figures.items() if key in BacklogStats._fields}
