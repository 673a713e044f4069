"""The file's tables. A new file is made as format 1 and upgraded, so all files are alike."""

import sqlite3
from contextlib import closing
from itertools import chain

FORMAT_VERSION = 2
"""The format that this release writes, kept in the file as `PRAGMA user_version`."""

APPLICATION_ID = int.from_bytes(b"TGLS")
ROW_BYTES = 250  # About what a row and its index entries take, without the texts in `_WEIGHED`.

START_COLUMNS = (
    "task_id",
    "name",
    "mode",
    "slot",
    "attempt",
    "started_at",
    "waited",
    "trace_id",
    "span_id",
    "labels",
    "parent_id",
)
END_COLUMNS = (
    "kind",
    "result",
    "time",
    "duration",
    "rejection",
    "exit_code",
    "error_type",
    "error_message",
    "traceback_id",
    "stack_id",
    "count",
    "detail",
)
TEXT_COLUMNS = ("id", "text", "message_follows", "name", "result", "bytes")
_WEIGHED = ("error_message", "labels", "slot", "detail")  # What can make a row long.

HAS_INLINE_TEXT = "traceback IS NOT NULL OR stack IS NOT NULL"
"""True of a row that was written in format 1, until its texts have moved to `texts`."""


def _bytes_of(row: str) -> str:
    texts = " || ".join(f"ifnull({row}.{column}, '')" for column in _WEIGHED)
    return f"{ROW_BYTES} + length(CAST({texts} AS BLOB))"


def _forget_text(column: str) -> str:
    return f"""CREATE TRIGGER forget_{column} AFTER DELETE ON records
    WHEN old.{column}_id IS NOT NULL BEGIN
    DELETE FROM texts WHERE id = old.{column}_id
    AND NOT EXISTS (SELECT 1 FROM records WHERE traceback_id = old.{column}_id)
    AND NOT EXISTS (SELECT 1 FROM records WHERE stack_id = old.{column}_id); END"""


_FORMAT_1 = (
    """CREATE TABLE recordings (
    id INTEGER PRIMARY KEY, supervisor TEXT NOT NULL, host TEXT NOT NULL, pid INTEGER NOT NULL,
    state TEXT NOT NULL, started_at REAL NOT NULL, seen_at REAL NOT NULL,
    written INTEGER NOT NULL, lost INTEGER NOT NULL)""",
    """CREATE TABLE open_attempts (
    recording INTEGER NOT NULL, task_id TEXT NOT NULL, name TEXT NOT NULL, mode TEXT NOT NULL,
    slot TEXT, attempt INTEGER NOT NULL, started_at REAL NOT NULL, waited REAL,
    trace_id TEXT, span_id TEXT, PRIMARY KEY (recording, task_id)) WITHOUT ROWID""",
    """CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    recording INTEGER NOT NULL, task_id TEXT NOT NULL, name TEXT NOT NULL, mode TEXT NOT NULL,
    slot TEXT, attempt INTEGER NOT NULL, started_at REAL NOT NULL, waited REAL,
    trace_id TEXT, span_id TEXT,
    kind TEXT NOT NULL, result TEXT NOT NULL, time REAL NOT NULL, duration REAL,
    rejection TEXT, exit_code INTEGER,
    error_type TEXT, error_message TEXT, traceback TEXT, stack TEXT)""",
    "CREATE INDEX records_by_time ON records (time)",
    "CREATE INDEX records_by_task ON records (task_id)",
    "CREATE INDEX records_by_name ON records (name, time)",
    "CREATE INDEX records_by_slot ON records (slot, time) WHERE slot IS NOT NULL",
    f"PRAGMA application_id = {APPLICATION_ID}",
)

# No row is rewritten, so this is quick. Triggers keep `usage` and `texts` true whoever inserts or
# deletes.
_FORMAT_2 = (
    "ALTER TABLE open_attempts ADD COLUMN labels TEXT",
    "ALTER TABLE open_attempts ADD COLUMN parent_id TEXT",
    "ALTER TABLE records ADD COLUMN labels TEXT",
    "ALTER TABLE records ADD COLUMN traceback_id INTEGER",
    "ALTER TABLE records ADD COLUMN stack_id INTEGER",
    "ALTER TABLE records ADD COLUMN parent_id TEXT",
    "ALTER TABLE records ADD COLUMN count INTEGER",
    "ALTER TABLE records ADD COLUMN detail TEXT",
    "DROP INDEX records_by_name",
    "CREATE INDEX records_by_name ON records (name, result, time)",
    "CREATE INDEX records_by_traceback ON records (traceback_id) WHERE traceback_id IS NOT NULL",
    "CREATE INDEX records_by_stack ON records (stack_id) WHERE stack_id IS NOT NULL",
    f"CREATE INDEX records_with_inline_text ON records (id) WHERE {HAS_INLINE_TEXT}",
    # A text counts towards the usage of the name and result that first had it.
    """CREATE TABLE texts (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, result TEXT NOT NULL, bytes INTEGER NOT NULL,
    message_follows INTEGER NOT NULL, text TEXT NOT NULL)""",
    """CREATE VIEW record_texts AS SELECT r.id,
    ifnull(r.traceback, t.text
        || CASE WHEN t.message_follows THEN r.error_message || char(10) ELSE '' END) AS traceback,
    ifnull(r.stack, s.text) AS stack
    FROM records r LEFT JOIN texts t ON t.id = r.traceback_id
    LEFT JOIN texts s ON s.id = r.stack_id""",
    """CREATE TABLE usage (
    name TEXT NOT NULL, result TEXT NOT NULL, records INTEGER NOT NULL, bytes INTEGER NOT NULL,
    PRIMARY KEY (name, result)) WITHOUT ROWID""",
    f"""INSERT INTO usage
    SELECT name, result, count(*), sum({_bytes_of("records")}) FROM records GROUP BY 1, 2""",
    f"""CREATE TRIGGER count_record AFTER INSERT ON records BEGIN
    INSERT INTO usage VALUES (new.name, new.result, 1, {_bytes_of("new")})
    ON CONFLICT (name, result) DO UPDATE SET records = records + 1, bytes = bytes + excluded.bytes;
    END""",
    f"""CREATE TRIGGER uncount_record AFTER DELETE ON records BEGIN
    UPDATE usage SET records = records - 1, bytes = bytes - ({_bytes_of("old")})
    WHERE name = old.name AND result = old.result; END""",
    """CREATE TRIGGER count_text AFTER INSERT ON texts BEGIN
    INSERT INTO usage VALUES (new.name, new.result, 0, new.bytes)
    ON CONFLICT (name, result) DO UPDATE SET bytes = bytes + excluded.bytes; END""",
    """CREATE TRIGGER uncount_text AFTER DELETE ON texts BEGIN
    UPDATE usage SET bytes = bytes - old.bytes WHERE name = old.name AND result = old.result;
    END""",
    _forget_text("traceback"),
    _forget_text("stack"),
)
_STEPS = (_FORMAT_1, _FORMAT_2)


def version_of(db: sqlite3.Connection) -> int:
    """The format of the open file, or 0 if it has no tables yet."""
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    return version


def upgrade(db: sqlite3.Connection) -> None:
    """Bring the file to our format. The caller's write transaction makes it all or nothing."""
    # Read under the lock: another process may have been first.
    if steps := _STEPS[version_of(db) :]:
        for statement in chain(*steps):
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def is_complete(db: sqlite3.Connection) -> bool:
    """Whether the file has every table, index and trigger that its format calls for."""
    with closing(sqlite3.connect(":memory:")) as model:
        for statement in chain(*_STEPS[: version_of(db)]):
            model.execute(statement)
        return _definitions(model) <= _definitions(db)


def _definitions(db: sqlite3.Connection) -> set[str]:
    found = db.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
    return {" ".join(text.split()) for (text,) in found}
