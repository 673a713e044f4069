"""`History`: queries over a file, while processes write to it or long after."""

from __future__ import annotations

import json
import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, get_args

from taskglass import AttemptResult, ConfigError, OutcomeKind
from taskglass.exporting import label_value, wrong
from taskglass_history import _format, _schema
from taskglass_history._checks import file_path, row_limit
from taskglass_history._format import HistoryError
from taskglass_history._liveness import dead_recordings
from taskglass_history._rows import EVENT_RESULTS, to_json

Moment: TypeAlias = datetime | timedelta | float
Kind: TypeAlias = Literal["attempt", "outcome", "event"]

_ENDINGS = map(str, [*AttemptResult, "running", "interrupted", *OutcomeKind])
RESULTS = (*dict.fromkeys(_ENDINGS), *EVENT_RESULTS.values())
"""Every value of `Record.result`."""

_T = TypeVar("_T")
_READ_TRIES = 5


class Record(NamedTuple):
    """An attempt, a task's outcome, or an event such as a missed tick.

    Times are in Unix seconds.

    Attributes:
        time: When it ended. If `running`, when it began; if `interrupted`, its process's last
            write.
        kind: "attempt", "outcome" or "event".
        result: How it ended, or which event it is: one of `RESULTS`.
        task_id: The task's id. It and `mode` are empty for a stored schedule's missed ticks.
        name: The task's name.
        mode: The constructor of its spec.
        slot: Its slot.
        attempt: The attempt's number; on an outcome, how many attempts the task made.
        started_at: When the attempt began; on an outcome, when the task was added.
        duration: The seconds since then.
        waited: The seconds between the attempt's being due and its start.
        rejection: Why the task never ran.
        exit_code: The code that its exception carried.
        error_type: The exception's class.
        error_message: Its message.
        traceback: Its traceback.
        stack: Where a timed-out or aborted attempt was waiting.
        trace_id: The trace of the attempt's span.
        span_id: That span.
        supervisor: The name of the supervisor that ran it.
        host: Its machine.
        pid: Its process.
        labels: The task's labels.
        parent_id: The id of the task whose `children()` block added it.
        count: How many ticks were `missed`.
        detail: The `detail` of its event, such as `late` for a success after the timeout.
    """

    time: float
    kind: Kind
    result: str
    task_id: str
    name: str
    mode: str
    slot: str | None
    attempt: int
    started_at: float
    duration: float | None
    waited: float | None
    rejection: str | None
    exit_code: int | None
    error_type: str | None
    error_message: str | None
    traceback: str | None
    stack: str | None
    trace_id: str | None
    span_id: str | None
    supervisor: str | None
    host: str | None
    pid: int | None
    labels: Mapping[str, str] = MappingProxyType({})
    parent_id: str | None = None
    count: int | None = None  # type: ignore[assignment]
    detail: str | None = None


class Recording(NamedTuple):
    """One supervisor's use of the file, from its start to its stop, with its row counts.

    Attributes:
        supervisor: The supervisor's name.
        host: Its machine.
        pid: Its process.
        state: "running", "stopped", or "died" if it ended with no shutdown.
        started_at: When it started, in Unix seconds.
        seen_at: Its last write. If it died, what happened after this is unknown.
        written: The rows that it wrote.
        lost: The rows that it could not.
    """

    supervisor: str
    host: str
    pid: int
    state: Literal["running", "stopped", "died"]
    started_at: float
    seen_at: float
    written: int
    lost: int


_LABELS_AT = Record._fields.index("labels")
_NUMBERS = {
    *("time", "attempt", "started_at", "duration", "waited", "exit_code", "pid", "count"),
    *("seen_at", "written", "lost"),
}
_IS_DEAD = "r.id IN (SELECT value FROM json_each(:dead))"
_ORIGIN = {column: f"r.{column}" for column in ("supervisor", "host", "pid")}
_ENDED = {column: f"t.{column}" for column in Record._fields} | _ORIGIN
_ENDED["labels"] = "CASE WHEN json_valid(t.labels) THEN t.labels END"  # Damage costs no row.
_NOT_IN_FORMAT_1 = dict.fromkeys(["labels", "parent_id", "count", "detail"], "NULL")
_TEXTS = {
    column: f"(SELECT {column} FROM record_texts WHERE id = t.id)"
    for column in ("traceback", "stack")
}
_OPEN = {
    **_ENDED,
    **{column: "NULL" for column in _ENDED if column in _schema.END_COLUMNS or column in _TEXTS},
    "kind": "'attempt'",
    "result": f"CASE WHEN {_IS_DEAD} THEN 'interrupted' ELSE 'running' END",
    "time": f"CASE WHEN {_IS_DEAD} THEN r.seen_at ELSE t.started_at END",
}

_CONDITIONS = {
    "task_id": "{task_id} = :task_id",
    "name": "{name} = :name",
    "slot": "{slot} = :slot",
    "labels": """NOT EXISTS (SELECT key, value FROM json_each(:labels)
        EXCEPT SELECT key, value FROM json_each({labels}))""",
    "kind": "{kind} = :kind",
    "result": "{result} IN (SELECT value FROM json_each(:result))",
    "since": "{time} >= :since",
    "until": "{time} < :until",
}


class History:
    """Reads the file that a `HistoryExporter` wrote. It holds nothing open and creates nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = file_path(path)

    def query(
        self,
        *,
        task_id: str | None = None,
        name: str | None = None,
        slot: object = None,
        labels: Mapping[str, object] | None = None,
        kind: Kind | None = None,
        result: str | Iterable[str] | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int | None = 100,
    ) -> list[Record]:
        """The records that match every filter, newest first. It blocks.

        Args:
            task_id: Only those of this task.
            name: Only those of this name.
            slot: Only those of this slot.
            labels: Only those that have all these labels.
            kind: "attempt", "outcome" or "event".
            result: One of `RESULTS`, or several.
            since: The earliest time: an aware datetime, Unix seconds, or a `timedelta` back from
                now.
            until: The latest, in the same forms.
            limit: The most to return, or `None` for all.
        """
        if kind not in (None, *get_args(Kind)):
            raise wrong("kind", kind, "'attempt', 'outcome' or 'event'")
        wanted = _labels(labels)
        # Looking for the text of each label is several times quicker than parsing every row's.
        texts = (_text(to_json({key: value})[1:-1]) for key, value in wanted.items())
        pairs = {f"pair{n}": text for n, text in enumerate(texts)}
        filters = {
            "task_id": _text(task_id),
            "name": _text(name),
            "slot": _text(slot),
            "labels": _text(to_json(wanted)) if wanted else None,
            "kind": kind,
            "result": _results(result),
            "since": _unix("since", since),
            "until": _unix("until", until),
        }
        conditions = [f"instr({{labels}}, :{pair})" for pair in pairs]
        conditions += [_CONDITIONS[key] for key in filters if filters[key] is not None]
        where = " AND ".join(conditions) or "1"
        most = row_limit("limit", limit)

        def select(db: sqlite3.Connection, dead: str) -> list[Record]:
            if _schema.version_of(db) == 1:
                running = _select("open_attempts", _OPEN | _NOT_IN_FORMAT_1, where)
                ended = _select("records", _ENDED | _NOT_IN_FORMAT_1, where)
            else:
                among = where if name is None else _newest_of_each_result(where)
                running = _select("open_attempts", _OPEN, where)
                ended = _select("records", _ENDED | _TEXTS, among)
            parameters = filters | pairs | {"dead": dead, "limit": most}
            found = [_record(row) for row in db.execute(running, parameters)]
            found += [_record(row) for row in db.execute(ended, parameters)]
            return sorted(found, key=lambda record: record.time, reverse=True)[:most]

        return self._read(select)

    def recordings(self) -> list[Recording]:
        """Who wrote to the file, and how many rows each wrote and lost. Newest first."""
        statement = f"""SELECT supervisor, host, pid,
            CASE WHEN state = 'running' AND {_IS_DEAD} THEN 'died' ELSE state END,
            started_at, seen_at, written, lost FROM recordings r ORDER BY started_at DESC"""
        return self._read(
            lambda db, dead: list(map(_recording, db.execute(statement, {"dead": dead})))
        )

    def _read(self, select: Callable[[sqlite3.Connection, str], list[_T]]) -> list[_T]:
        if not self.path.exists():
            raise ConfigError(f"There is no file {self.path}. Give the path of a HistoryExporter.")
        try:
            for _ in range(_READ_TRIES):
                if (found := self._read_once(select)) is not None:
                    return found
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            raise HistoryError(f"Could not read the history {self.path}: {error}.") from error
        raise HistoryError(f"The history {self.path} changed during each read. Try again.")

    def _read_once(self, select: Callable[[sqlite3.Connection, str], list[_T]]) -> list[_T] | None:
        """The rows, or `None` if a writer came while we read without locks."""
        _format.check_file(self.path)
        before = self._version()
        if not before[0]:
            return []
        # With no log there is no writer, and even a read-only connection would create side files.
        locked = any(_format.side_file(self.path, log).exists() for log in ("journal", "wal"))
        try:
            with closing(_format.connect(self.path, "mode=ro" if locked else "immutable=1")) as db:
                # Before the query, so that a clean stop meanwhile leaves no open attempt to see.
                dead = json.dumps(dead_recordings(db, self.path))
                db.execute("BEGIN")
                found = select(db, dead)
        except sqlite3.DatabaseError:
            if locked or self._version() == before:
                raise
            return None
        return found if locked or self._version() == before else None

    def _version(self) -> tuple[int, int]:
        found = self.path.stat()
        return found.st_size, found.st_mtime_ns


def _select(table: str, columns: dict[str, str], where: str) -> str:
    """The statement for a table's newest rows. `columns` has the SQL of each field of `Record`."""
    order = "1 DESC, t.id DESC" if table == "records" else "1 DESC"
    return (
        f"SELECT {', '.join(columns.values())} FROM {table} t"
        " LEFT JOIN recordings r ON r.id = t.recording"
        f" WHERE {where.format(**columns)} ORDER BY {order} LIMIT :limit"
    )


def _newest_of_each_result(where: str) -> str:
    """The index orders a name's rows by result first, so asking for all would sort them all."""
    selects = (
        f"SELECT * FROM (SELECT id FROM records t WHERE t.result = '{result}' AND {where}"
        " ORDER BY t.time DESC, t.id DESC LIMIT :limit)"
        for result in RESULTS
    )
    return f"t.id IN ({' UNION ALL '.join(selects)})"


def _record(row: tuple[Any, ...]) -> Record:
    fields = _sound(Record._fields, row)
    fields[_LABELS_AT] = _stored_labels(fields[_LABELS_AT])
    return Record._make(fields)


def _recording(row: tuple[Any, ...]) -> Recording:
    return Recording._make(_sound(Recording._fields, row))


def _sound(names: tuple[str, ...], row: tuple[Any, ...]) -> list[Any]:
    """SQLite takes any type in any column. A damaged one must not hide the other rows."""
    fields = list(row)
    for place, value in enumerate(row):
        if value is None:
            continue
        if names[place] in _NUMBERS:
            if isinstance(value, str | bytes) or math.isinf(value):
                fields[place] = 0
        elif isinstance(value, bytes):
            fields[place] = value.decode(errors="replace")
    return fields


def _stored_labels(text: str | None) -> dict[str, str]:
    try:
        return {key: str(value) for key, value in json.loads(text).items()} if text else {}
    except (ValueError, AttributeError, RecursionError):
        return {}


def _labels(labels: Mapping[str, object] | None) -> dict[str, str]:
    if labels is None:
        return {}
    if not (isinstance(labels, Mapping) and all(isinstance(key, str) for key in labels)):
        raise wrong("labels", labels, 'a dict, such as {"team": "billing"}')
    return {key: text for key, value in labels.items() if (text := label_value("labels", value))}


def _text(value: object) -> str | None:
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def _results(result: str | Iterable[str] | None) -> str | None:
    if result is None:
        return None
    listed = [result] if isinstance(result, str) or not isinstance(result, Iterable) else [*result]
    for each in listed:
        if each not in RESULTS:
            raise wrong("result", each, "one or more of " + ", ".join(RESULTS))
    return json.dumps(listed)


def _unix(keyword: str, moment: object) -> float | None:
    if moment is None:
        return None
    if isinstance(moment, timedelta):
        return time.time() - moment.total_seconds()
    if isinstance(moment, datetime) and moment.utcoffset() is not None:
        return moment.timestamp()
    if isinstance(moment, int | float) and not isinstance(moment, bool) and not math.isnan(moment):
        return float(moment)
    raise wrong(keyword, moment, "an aware datetime, Unix seconds, or a timedelta back from now")
