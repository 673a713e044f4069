"""Turns one run's events into rows, buffers them until they are written, and counts them."""

from __future__ import annotations

import errno
import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from taskglass import ATTEMPT_ENDINGS, DropKey, Event, EventKind, Supervisor
from taskglass.exporting import EnabledLogger
from taskglass_history._damage import aside_path
from taskglass_history._format import HistoryError, error_code
from taskglass_history._rows import ACTION_RESULTS, EVENT_RESULTS, Batch, label_bytes, start_row
from taskglass_history._writer import ROWS_PER_WRITE, Change, FileReplacedError, Writer

ROW_KINDS = frozenset({*ATTEMPT_ENDINGS, EventKind.TASK_FINISHED, *EVENT_RESULTS})

_WRITE_EVERY = 0.1  # A commit for each event would wear the disk for nothing.
_CLEAN_UP_EVERY = 10.0
_NORMAL_LOCK_WAIT = 2.0  # Processes that share a file take turns; only a longer wait is an error.
_LONGEST_PAUSE = 8.0
_LAST_TRIES = 8
_LABEL_BYTES_PER_PLACE = 256  # A running attempt with long labels takes the room of several.
_FILE_TRIES = 3
_CHECK_EVERY = 86_400.0
_SHRINK_EVERY = 600.0  # It rewrites the file, which a process with a higher limit may grow again.

LOSS_REMEMBERED = 30.0
DAMAGE_REMEMBERED = 3_600.0

logger = EnabledLogger("taskglass.history")


class RowCounts(NamedTuple):
    """Rows for ended attempts, outcomes and events: `due == written + lost + waiting`, exactly.

    Attributes:
        due: All that should be written.
        written: Those that are in the file.
        lost: Those that never will be.
        waiting: Those that are still in memory.
    """

    due: int = 0
    written: int = 0
    lost: int = 0
    waiting: int = 0


class Recorder:
    """Only the subscriber's thread calls it; any thread may read `counts` and `trouble`."""

    def __init__(self, supervisor: Supervisor, writer: Writer, capacity: int) -> None:
        self.supervisor = supervisor
        self.counts = RowCounts()
        self.closed = False
        self._writer = writer
        self._capacity = max(capacity, 2 * ROWS_PER_WRITE)
        self._waiting: list[Event] = []
        self._due = self._written = self._lost = 0
        self._open: dict[str, Event] = {}  # The start of each running attempt, by task id.
        self._stored: dict[str, int] = {}  # The places of the tasks that the file shows as running.
        self._changed: set[str] = set()  # The tasks for which the file is out of date.
        self._dirty = True
        self._endings_dropped = self._backlog = False
        self._next_write = self._next_clean_up = self._paused_until = 0.0
        self._next_check = self._next_shrink = 0.0
        self._failing_since: float | None = None
        self._write_failure: str | None = None
        self._lost_at = self._damaged_at = -math.inf

    def begin(self) -> None:
        """Open the file. Only a permanent fault, such as a wrong path, is raised."""
        try:
            self._on_a_sound_file(self._first_write)
        except (sqlite3.Error, OSError) as error:
            if not _is_transient(error):
                raise HistoryError(
                    f"Could not open the history {self._writer.path}: {error}. Choose a path"
                    " in a folder that this user may write to."
                ) from error

    def trouble(self) -> str | None:
        """Why the file lacks rows, if it does."""
        now = time.monotonic()
        path = self._writer.path
        if (failure := self._write_failure) is not None:
            return failure
        if now - self._damaged_at < DAMAGE_REMEMBERED:
            aside = aside_path(path).name
            return f"The history {path.name} was damaged. It is now {aside}, and a new one began."
        if now - self._lost_at < LOSS_REMEMBERED:
            return f"The history {path.name} has lost {self.counts.lost:,} rows."
        return None

    def add_events(self, events: Iterable[Event], *, more_to_come: bool) -> None:
        """Buffer the events, and write if it is time."""
        for event in events:
            task_id = event.task_id or ""
            if event.kind is EventKind.ATTEMPT_STARTED:
                self._open[task_id] = event
                self._changed.add(task_id)
                continue
            if event.kind in ACTION_RESULTS and not event.requested_by:
                continue
            if task_id in self._open and event.kind not in EVENT_RESULTS:
                self._close_attempt(task_id)
            self._buffer(event)
        self._backlog = more_to_come
        self._mark_dirty()
        if time.monotonic() >= self._next_write or len(self._waiting) >= ROWS_PER_WRITE // 2:
            self._try_to_save()

    def count_dropped(self, dropped: Mapping[DropKey, int]) -> None:
        """Count the rows whose events never got through the queue."""
        certain = ROW_KINDS.difference(ACTION_RESULTS)  # A tally does not say whether anyone asked.
        if rows := sum(count for key, count in dropped.items() if key.kind in certain):
            self._due += rows
            self._lost += rows
            self._endings_dropped = self._backlog = True
            self._mark_dirty()

    def tick(self) -> None:
        """Write the pending rows, and now and then clean up the file."""
        if self._endings_dropped:
            self._forget_ended_attempts()
            self._endings_dropped = self._backlog  # Their starts may still be in the queue.
        self._try_to_save()

    def close(self) -> None:
        """Write the rest. What cannot be written is counted as lost, and logged."""
        self.closed = True
        try:
            self._on_a_sound_file(self._write_last)
        except Exception as error:
            self._lost += len(self._waiting)
            self._waiting.clear()
            self._mark_dirty()
            raise self._failure(error) from error
        finally:
            if self._lost:
                text = "The history %s lacks %d of the %d rows due from supervisor %s."
                logger.warning(text, self._writer.path, self._lost, self._due, self.supervisor.name)
            self._writer.close()

    def _buffer(self, event: Event) -> None:
        """Keep the event, or count its row as lost. As in the queue, failures have a reserve."""
        room = self._capacity - len(self._waiting)
        reserve = self._capacity // 10
        self._due += 1
        if room > reserve or (room > 0 and event.is_failure):
            self._waiting.append(event)
        else:
            self._lost += 1

    def _close_attempt(self, task_id: str) -> None:
        del self._open[task_id]
        if task_id in self._stored:
            self._changed.add(task_id)
        else:  # The file never showed it as running.
            self._changed.discard(task_id)

    def _mark_dirty(self) -> None:
        self._dirty = True
        self._publish_counts()

    def _publish_counts(self) -> None:
        if self._lost > self.counts.lost:
            self._lost_at = time.monotonic()
        self.counts = RowCounts(
            due=self._due, written=self._written, lost=self._lost, waiting=len(self._waiting)
        )

    def _forget_ended_attempts(self) -> None:
        """An attempt whose ending was dropped must not read as running for ever."""
        for task_id, start in list(self._open.items()):
            handle = self.supervisor.get(task_id)
            info = handle.info() if handle else None
            if not info or info.attempts != start.attempt or info.started_at is None:
                self._close_attempt(task_id)
                self._dirty = True

    def _try_to_save(self) -> None:
        now = time.monotonic()
        if now < self._paused_until:
            return
        try:
            self._on_a_sound_file(self._save)
        except Exception as error:
            self._failing_since = self._failing_since or now
            lasted = time.monotonic() - self._failing_since
            if error_code(error) != sqlite3.SQLITE_BUSY or lasted >= _NORMAL_LOCK_WAIT:
                self._paused_until = time.monotonic() + min(lasted / 2 + 0.5, _LONGEST_PAUSE)
                self._write_failure = (
                    f"The history {self._writer.path.name} cannot be written: {str(error)[:200]}"
                )
                if not _is_transient(error):  # Damage can show as any error.
                    self._next_check = 0.0
                raise self._failure(error) from error
        else:
            self._failing_since = self._write_failure = None

    def _on_a_sound_file(self, write: Callable[[], None]) -> None:
        """Run `write`. If the file turns out damaged, set it aside and run it on a new one."""
        for tries_left in reversed(range(_FILE_TRIES)):
            try:
                return write()
            except Exception as error:
                damaged = self._writer.is_damage(error)
                # Any error will do if the file has just been taken from under us.
                if not tries_left or not (damaged or self._writer.was_replaced()):
                    raise
                if damaged:
                    self._writer.set_aside()
                self._writer.close()
                self._begin_new_file()

    def _begin_new_file(self) -> None:
        self._stored.clear()
        self._changed = set(self._open)
        self._dirty = True
        if self._writer.was_set_aside():
            self._damaged_at = time.monotonic()
            path = self._writer.path
            text = "The history %s was damaged. It is now %s, and a new one began."
            logger.error(text, path, aside_path(path))

    def _follow_file(self) -> None:
        if self._writer.reset_if_files_changed():
            self._begin_new_file()

    def _first_write(self) -> None:
        if not self._writer.upgrade_is_long():  # Otherwise the first tick does it.
            self._write()

    def _save(self) -> None:
        now = time.monotonic()
        clean_up = now >= self._next_clean_up
        if clean_up or self._dirty:
            self._follow_file()
        if now >= self._next_check:
            self._writer.check_pages()
            self._next_check = now + _CHECK_EVERY
        more = False
        if clean_up:
            self._dirty = True  # Renews `seen_at`, which dates the attempts that a crash leaves.
            more = self._writer.clean_up()
            self._next_clean_up = time.monotonic() + (0 if more else _CLEAN_UP_EVERY)
        while self._dirty:
            self._write()
        if clean_up and not more and now >= self._next_shrink:
            self._next_shrink = now + _SHRINK_EVERY  # Also if it fails: it may fill the disk.
            if not self._writer.shrink():
                self._next_shrink = 0.0

    def _write_last(self) -> None:
        self._follow_file()
        for tries_left in reversed(range(_LAST_TRIES)):
            try:
                if not self._next_clean_up:  # A short program may never see a tick.
                    self._writer.clean_up()
                self._write(last=True)
                while self._waiting:
                    self._write(last=True)
                return
            except sqlite3.OperationalError as error:
                if error_code(error) != sqlite3.SQLITE_BUSY or not tries_left:
                    raise

    def _write(self, *, last: bool = False) -> None:
        """Write one batch. With `last`, the batch that leaves no row waiting ends the recording."""
        limits = self._writer.limits
        batch = Batch()
        batch.fill(islice(self._waiting, ROWS_PER_WRITE), limits.bytes_per_write)
        rows = len(batch.records)
        running = self._changed & self._open.keys()
        closed = self._changed - self._open.keys()
        opened = self._those_that_fit(running, closed)
        change = Change(
            batch=batch,
            opened=[start_row(self._open[task_id]) for task_id in opened],
            closed=closed,
            written=self._written + rows,
            lost=self._lost,
            last=last and rows == len(self._waiting),
        )
        self._writer.write(change)
        del self._waiting[:rows]
        self._written += rows
        for task_id in closed:
            self._stored.pop(task_id, None)
        self._stored |= opened
        self._changed = running.difference(opened)
        self._dirty = bool(self._waiting)
        self._next_write = time.monotonic() + _WRITE_EVERY
        self._publish_counts()

    def _those_that_fit(self, running: set[str], closed: set[str]) -> dict[str, int]:
        """The running tasks that the file has room to show, and how many places each takes."""
        stored = self._stored
        room = self._writer.limits.open_attempts - sum(stored.values())
        room += sum(stored.get(task_id, 0) for task_id in closed)
        fitting = {task_id: stored[task_id] for task_id in running if task_id in stored}
        for task_id in running.difference(stored):
            places = 1 + label_bytes(self._open[task_id]) // _LABEL_BYTES_PER_PLACE
            if places > room:
                break
            fitting[task_id] = places
            room -= places
        return fitting

    def _failure(self, error: Exception) -> HistoryError:
        return HistoryError(
            f"Could not write to the history {self._writer.path}: {error}."
            f" {len(self._waiting)} rows wait for the next try, and {self._lost} are lost."
        )


def _is_transient(error: Exception) -> bool:
    transient = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return disk_full or isinstance(error, FileReplacedError) or error_code(error) in transient
