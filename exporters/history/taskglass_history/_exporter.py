"""`HistoryExporter`: the subscriber that users configure."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta

from taskglass import ConfigError, DropKey, Event, EventKind, Subscriber, Supervisor
from taskglass.exporting import seconds
from taskglass_history._checks import file_path, row_limit, size_limit
from taskglass_history._eviction import Limits
from taskglass_history._reader import History, Record
from taskglass_history._recorder import ROW_KINDS, Recorder, RowCounts
from taskglass_history._writer import ROWS_PER_WRITE, Writer

_FAILED = ("failed", "timed_out", "aborted", "interrupted", "fatal", "force_aborted")


class HistoryExporter(Subscriber):
    """Writes a row for each attempt, outcome and notable event to an SQLite file.

    Several processes can share the file. `None` lifts any of its three limits.

    Args:
        path: The file, which is created if need be.
        retention: Rows older than this, in seconds or as a `timedelta`, are deleted.
        max_rows: Past it, the names with the most rows lose their oldest.
        max_bytes: The same for the size of the file, at least 4 MiB.
        capacity: The most events that wait for it. Past it they are dropped and counted.
    """

    name = "history"
    kinds = ROW_KINDS | {EventKind.ATTEMPT_STARTED}
    batch_size = ROWS_PER_WRITE
    tick_interval = 0.25

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        retention: float | timedelta | None = timedelta(days=14),
        max_rows: int | None = 200_000,
        max_bytes: int | None = 256 * 2**20,
        capacity: int = Subscriber.capacity,
    ) -> None:
        self.path = file_path(path)
        self.capacity = capacity
        max_age = math.inf if retention is None else seconds("retention", retention, positive=True)
        self._limits = Limits(
            retention=max_age,
            max_rows=row_limit("max_rows", max_rows),
            max_bytes=size_limit("max_bytes", max_bytes),
        )
        self._recorder: Recorder | None = None

    @property
    def rows(self) -> RowCounts:
        """How many rows were due since the last start, and what became of them."""
        return self._recorder.counts if self._recorder else RowCounts()

    def attempts_of(self, task_id: str, limit: int) -> list[Record]:
        """The task's last attempts in the file, newest first. The status page shows them."""
        return History(self.path).query(task_id=task_id, kind="attempt", limit=limit)

    def outcome_of(self, task_id: str) -> Record | None:
        """How the task ended, if the file has that. The status page shows it."""
        return next(iter(History(self.path).query(task_id=task_id, kind="outcome", limit=1)), None)

    def failures_before(
        self,
        moment: float,
        *,
        name: str | None,
        slot: str | None,
        labels: Mapping[str, str],
        limit: int,
    ) -> list[Record]:
        """The last attempts and outcomes that failed before a Unix time, for the status page."""
        return History(self.path).query(
            name=name, slot=slot, labels=labels, result=_FAILED, until=moment, limit=limit
        )

    def start(self, supervisor: Supervisor) -> None:
        """Open, upgrade or create the file. One that is not ours, or is newer, is refused."""
        last = self._recorder
        if last and not last.closed and last.supervisor is not supervisor:
            raise ConfigError(
                f"This HistoryExporter records supervisor {last.supervisor.name} already."
                " Give each supervisor its own; they may share the file."
            )
        writer = Writer(self.path, supervisor.name, self._limits)
        recorder = Recorder(supervisor, writer, self.capacity)
        try:
            recorder.begin()
        except BaseException:
            writer.close()
            raise
        self._recorder = recorder

    def on_batch(self, events: Sequence[Event]) -> None:
        """Turn the events into rows."""
        self._started().add_events(events, more_to_come=len(events) == self.batch_size)

    def on_dropped(self, tallies: Mapping[DropKey, int]) -> None:
        """Count the rows that were lost with the events that the queue dropped."""
        self._started().count_dropped(tallies)

    def on_tick(self) -> None:
        """Write the pending rows, and apply the limits."""
        self._started().tick()

    def close(self) -> None:
        """Write the rest and close the file."""
        self._started().close()

    def trouble(self) -> str | None:
        """Says so if writes fail, rows were lost just now, or a damaged file was set aside."""
        return self._recorder.trouble() if self._recorder else None

    def _started(self) -> Recorder:
        assert self._recorder is not None
        return self._recorder
