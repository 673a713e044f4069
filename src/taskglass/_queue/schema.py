"""The queue's stored format, which is made on first use."""

import textwrap

from taskglass._model.errors import ConfigError
from taskglass._queue.database.base import Connection, Database
from taskglass._queue.database.statements import POSTGRES, Dialect, Row, render

VERSION = 1

# `identity` tells whether a caller's connection leads to the same database as ours.
_FORMAT = "CREATE TABLE taskglass_format (version integer NOT NULL, identity text NOT NULL)"

# A job that waits is `delayed`, `queued` behind its slot's holder, `ready`, or after a crash a
# `suspect`. `turn` is its place in its slot, and `request` what its owner is asked to do with it.
# `lane` is explained in `lanes.py`, and `costs` is a JSON object, by the names of limits.
_JOBS = """
    CREATE TABLE taskglass_jobs (
        number {numbered},
        token text NOT NULL,
        queue text NOT NULL,
        name text NOT NULL,
        state text NOT NULL,
        args text NOT NULL,
        labels text,
        context text,
        key text,
        slot text,
        turn text,
        lane text NOT NULL DEFAULT '',
        costs text,
        priority double precision NOT NULL,
        due double precision NOT NULL,
        attempts bigint NOT NULL DEFAULT 0,
        retries bigint NOT NULL DEFAULT 0,
        crashes bigint NOT NULL DEFAULT 0,
        owner text,
        request text,
        progress text,
        value text,
        error text,
        enqueued_at double precision NOT NULL,
        scheduled_at double precision,
        started_at double precision,
        finished_at double precision
    )"""
_JOB_INDEXES = {
    "claimable": "(queue, name, state, lane, (due - priority), number) WHERE {claimable}",
    "delayed": "(queue, due) WHERE state = 'delayed'",
    "running": "(queue, owner) WHERE state = 'running'",
    "finished": "(queue, state, finished_at) WHERE finished_at IS NOT NULL",
    "failed": "(queue, name, finished_at) WHERE state = 'failed' AND finished_at IS NOT NULL",
    "slots": "(queue, slot, turn, number) WHERE turn IS NOT NULL",
    "unsettled": "(queue, number) WHERE {turn_is_unsettled}",
}
_KEYS = (
    "CREATE UNIQUE INDEX taskglass_jobs_keys"
    " ON taskglass_jobs (queue, name, key) WHERE {has_live_key}"
)
# The usual threshold grows with the finished jobs, and old index entries would slow each claim.
_VACUUM_OFTEN = (
    "ALTER TABLE taskglass_jobs"
    " SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000)"
)

_PROCESSES = """
    CREATE TABLE taskglass_processes (
        id text PRIMARY KEY,
        queue text NOT NULL,
        names text NOT NULL,
        lease_ends double precision NOT NULL,
        summary text,
        summary_at double precision
    )"""

_COUNTS = """
    CREATE TABLE taskglass_counts (
        queue text PRIMARY KEY,
        counts text,
        counted_at double precision,
        count_again_at double precision NOT NULL
    )"""

# `due` is `next_tick`, or later if a process could not read the schedule.
_SCHEDULES = """
    CREATE TABLE taskglass_schedules (
        queue text NOT NULL,
        key text NOT NULL,
        name text NOT NULL,
        args text NOT NULL,
        labels text,
        priority double precision NOT NULL,
        cron text,
        tz text,
        every double precision,
        next_tick double precision NOT NULL,
        due double precision NOT NULL,
        missed bigint NOT NULL DEFAULT 0,
        PRIMARY KEY (queue, key)
    )"""
_DUE_SCHEDULES = "CREATE INDEX taskglass_schedules_due ON taskglass_schedules (queue, due)"

# A value of a limit belongs to its `owner` while that process's lease lasts. The times in `record`
# are seconds after `saved_at`. Until `wanted_until`, only `wanted_by` may be the next owner.
_LIMITS = """
    CREATE TABLE taskglass_limits (
        number {numbered},
        queue text NOT NULL,
        name text NOT NULL,
        value text NOT NULL,
        owner text,
        record text,
        saved_at double precision NOT NULL DEFAULT 0,
        kept_until double precision NOT NULL DEFAULT 0,
        wanted_by text,
        wanted_until double precision NOT NULL DEFAULT 0,
        UNIQUE (queue, name, value)
    )"""
_LIMIT_INDEXES = [
    "CREATE INDEX taskglass_limits_owner ON taskglass_limits (owner)",
    "CREATE INDEX taskglass_limits_kept ON taskglass_limits (kept_until)",
]

READ_FORMAT = "SELECT version, identity FROM taskglass_format"


def statements(dialect: Dialect) -> list[str]:
    """All that make the tables."""
    indexes = [
        f"CREATE INDEX taskglass_jobs_{name} ON taskglass_jobs {columns}"
        for name, columns in _JOB_INDEXES.items()
    ]
    return [
        _table(_FORMAT, dialect),
        _table(_JOBS, dialect),
        *indexes,
        _KEYS,
        *([_VACUUM_OFTEN] if dialect is POSTGRES else []),
        _table(_PROCESSES, dialect),
        _table(_COUNTS, dialect),
        _table(_SCHEDULES, dialect),
        _DUE_SCHEDULES,
        _table(_LIMITS, dialect),
        *_LIMIT_INDEXES,
        f"INSERT INTO taskglass_format VALUES ({VERSION}, {{random_text}})",
    ]


def _table(statement: str, dialect: Dialect) -> str:
    """SQLite would else take any type in any column, and one such row could stop every claim."""
    if dialect is POSTGRES:
        return statement
    return statement.replace("double precision", "real").replace("bigint", "integer") + " STRICT"


def script(dialect: Dialect) -> str:
    """The statements, for a migration of the user's own."""
    texts = [textwrap.dedent(render(each, dialect).text).strip() for each in statements(dialect)]
    return "".join(f"{text};\n" for text in texts)


def prepare(database: Database, connection: Connection) -> str:
    """Make the tables if they are missing, and return the database's identity."""
    if not connection.has_table("taskglass_format"):
        with connection.transaction(exclusive="schema"):
            if not connection.has_table("taskglass_format"):
                _create(database, connection)
    return identity_in(connection.run(READ_FORMAT, {}), database)


def _create(database: Database, connection: Connection) -> None:
    if connection.has_table("taskglass_jobs"):
        raise ConfigError(
            f"{database.description} has a table taskglass_jobs that is no JobQueue's. Rename it,"
            " or give the queue another database."
        )
    for statement in statements(database.dialect):
        connection.run(statement, {})


def identity_in(rows: list[Row], database: Database) -> str:
    """From the rows of `READ_FORMAT`. Raises if this release cannot use the tables."""
    if len(rows) != 1:
        raise ConfigError(
            f"The table taskglass_format in {database.description} must have one row. Run the last"
            " statement that `taskglass queue schema` prints."
        )
    version, identity = rows[0]
    if version != VERSION:
        raise ConfigError(
            f"The queue in {database.description} has format {version}, and this release of"
            f" Taskglass reads format {VERSION}. Upgrade Taskglass."
        )
    return str(identity)
