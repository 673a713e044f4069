"""Turns events into rows, and inserts many rows at little cost to the event loop."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import blake2b
from itertools import chain
from typing import TypeAlias

from taskglass import ATTEMPT_ENDINGS, Event, EventKind
from taskglass_history._checks import LARGEST_INTEGER
from taskglass_history._schema import (
    END_COLUMNS,
    HAS_INLINE_TEXT,
    ROW_BYTES,
    START_COLUMNS,
    TEXT_COLUMNS,
)

Row: TypeAlias = tuple[object, ...]

ACTION_RESULTS = {
    EventKind.CANCEL_REQUESTED: "cancel_requested",
    EventKind.TASK_PAUSED: "paused",
    EventKind.TASK_RESUMED: "resumed",
    EventKind.RUN_REQUESTED: "run_requested",
}
"""These get a row only if they say who asked."""
EVENT_RESULTS = {EventKind.RUNS_MISSED: "missed", EventKind.ATTEMPT_SLOW: "slow", **ACTION_RESULTS}
"""The events that end nothing and still get a row, with its `result`."""

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_STATEMENT_SIZES = (4, 32, 256, 1_024)  # Few sizes, so that each is compiled once.
_ROWS_PER_MOVE = 240  # SQLite before 3.32 takes 999 variables.
# With the casts, a blob in one row does not fail every write.
_SELECT_INLINE = f"""SELECT json_group_array(json_array(
    id, CAST(name AS TEXT), CAST(result AS TEXT), CAST(traceback AS TEXT),
    CAST(error_message AS TEXT), CAST(stack AS TEXT)))
    FROM (SELECT * FROM records INDEXED BY records_with_inline_text
    WHERE {HAS_INLINE_TEXT} LIMIT {_ROWS_PER_MOVE})"""


def start_row(event: Event, seconds_ago: float = 0) -> Row:
    """The `START_COLUMNS` of what began this long before the event."""
    return (
        event.task_id or "",  # The missed ticks of a stored schedule have only a name.
        event.task,
        event.mode or "",
        event.slot or None,
        event.attempt or 0,
        event.time_ns / 1e9 - seconds_ago,
        event.waited,
        event.trace_id or None,
        event.span_id or None,
        to_json(dict(event.labels)) if event.labels else None,
        event.parent_id or None,
    )


def _kind_and_result(event: Event) -> tuple[str, str]:
    if event.kind in ATTEMPT_ENDINGS:
        return "attempt", ATTEMPT_ENDINGS[event.kind]
    if event.kind in EVENT_RESULTS:
        return "event", EVENT_RESULTS[event.kind]
    return "outcome", str(event.outcome)


def _detail_of(event: Event) -> str | None:
    if not event.requested_by:
        return event.detail or None
    remark = f" ({event.detail})" if event.detail else ""
    return f"Requested by {event.requested_by}{remark}."


def _storable_exit_code(event: Event) -> int | None:
    code = event.exit_code
    return code if code is not None and abs(code) <= LARGEST_INTEGER else None


def _row_bytes(event: Event) -> int:
    """About how much the event's row takes, without its traceback and stack."""
    indexed = (event.task or "") + (event.slot or "")  # These are in an index too.
    texts = 2 * indexed + (_detail_of(event) or "")
    if event.error is not None:
        texts += event.error.type + event.error.message
    return ROW_BYTES + len(texts.encode()) + label_bytes(event)


def label_bytes(event: Event) -> int:
    """About how much the event's labels add to its row."""
    return len(str(event.labels).encode()) if event.labels else 0


class Batch:
    """The rows of one write, with each distinct traceback and stack among them once."""

    def __init__(self) -> None:
        self.records: list[Row] = []
        self._texts: dict[tuple[str, bool], Row] = {}
        self._bytes = 0

    def fill(self, events: Iterable[Event], most_bytes: int) -> None:
        """Add a row for each event, until they take about `most_bytes`."""
        for event in events:
            self.records.append(start_row(event, event.duration or 0.0) + self._end_row(event))
            self._bytes += _row_bytes(event)
            if self._bytes >= most_bytes:
                return

    def _end_row(self, event: Event) -> Row:
        """The event's `END_COLUMNS`."""
        kind, result = _kind_and_result(event)
        error = event.error
        traceback_id, stack_id = self.text_ids(
            name=event.task or "",
            result=result,
            traceback=error.traceback if error else None,
            message=error.message if error else None,
            stack=event.stack or None,
        )
        return (
            kind,
            result,
            event.time_ns / 1e9,
            event.duration,
            event.rejection,
            _storable_exit_code(event),
            error.type if error else None,
            error.message if error else None,
            traceback_id,
            stack_id,
            event.count or None,
            _detail_of(event),
        )

    def text_ids(
        self, name: str, result: str, traceback: str | None, message: str | None, stack: str | None
    ) -> Row:
        """Keep a row's texts, and return its `traceback_id` and `stack_id`."""
        # The message is in the row, and often all that differs between two tracebacks.
        message_follows = bool(traceback and message and traceback.endswith(f"{message}\n"))
        if traceback and message and message_follows:
            traceback = traceback[: -len(message) - 1]
        return (
            self._text_id(traceback, name, result, follows=message_follows),
            self._text_id(stack, name, result, follows=False),
        )

    def insert(self, db: sqlite3.Connection, recording: int) -> None:
        """Insert the rows, and the texts that the file lacks."""
        _insert(db, "OR IGNORE INTO texts", TEXT_COLUMNS, [*self._texts.values()])
        # With FAIL, SQLite keeps no journal to undo the one statement. We undo the transaction.
        _insert(
            db,
            "OR FAIL INTO records",
            START_COLUMNS + END_COLUMNS,
            self.records,
            recording=recording,
        )

    def _text_id(self, text: str | None, name: str, result: str, *, follows: bool) -> object:
        if text is None:
            return None
        if (row := self._texts.get((text, follows))) is None:
            encoded = text.encode()
            digest = blake2b(encoded, digest_size=8, person=bytes([follows])).digest()
            row = (int.from_bytes(digest, signed=True), text, follows, name, result, len(encoded))
            self._texts[text, follows] = row
            self._bytes += len(encoded)
        return row[0]


def move_inline_texts(db: sqlite3.Connection) -> bool:
    """Move the texts of some rows of format 1 to `texts`. False if there were none."""
    # As one value and one update, since each row and each statement would wait for the GIL.
    [found] = db.execute(_SELECT_INLINE).fetchone()
    batch = Batch()
    moved = [(row_id, *batch.text_ids(*texts)) for row_id, *texts in json.loads(found)]
    if moved:
        batch.insert(db, recording=0)
        db.execute(
            f"WITH moved (id, t, s) AS (VALUES {','.join(['(?,?,?)'] * len(moved))})"
            " UPDATE records SET traceback = NULL, stack = NULL, (traceback_id, stack_id) ="
            " (SELECT t, s FROM moved WHERE moved.id = records.id)"
            " WHERE id IN (SELECT id FROM moved)",
            [*chain.from_iterable(moved)],
        )
    return bool(moved)


def insert_open_attempts(db: sqlite3.Connection, recording: int, rows: Sequence[Row]) -> None:
    """Insert rows of `START_COLUMNS`, each in place of the task's last."""
    _insert(db, "OR REPLACE INTO open_attempts", START_COLUMNS, rows, recording=recording)


def _insert(
    db: sqlite3.Connection,
    target: str,
    columns: tuple[str, ...],
    rows: Sequence[Row],
    recording: int | None = None,
) -> None:
    """Insert the rows in order, many in each statement.

    executemany() gives up the GIL for each row, and beside a busy loop waits 5 ms to get it back.
    """
    fitting = (db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) - 2) // len(columns)
    most = min(fitting, _STATEMENT_SIZES[-1])
    for first in range(0, len(rows), most):
        some = rows[first : first + most]
        size = min(most, next(size for size in _STATEMENT_SIZES if size >= len(some)))
        padding = [None] * (len(columns) * (size - len(some)))
        values = [*chain.from_iterable(some), *padding, len(some)]
        if recording is not None:
            values.insert(0, recording)
        db.execute(_statement(target, columns, size, with_recording=recording is not None), values)


@cache
def _statement(target: str, columns: tuple[str, ...], size: int, with_recording: bool) -> str:
    rows = ",".join([f"({','.join('?' * len(columns))})"] * size)
    names, values = ("recording, ", "?, *") if with_recording else ("", "*")
    names += ", ".join(columns)
    return f"INSERT {target} ({names}) SELECT {values} FROM (VALUES {rows}) LIMIT ?"
