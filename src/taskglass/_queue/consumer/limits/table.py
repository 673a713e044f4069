"""The statements that lease the values of limits.

Each finds its rows by an upsert or a subquery. In a join, a planner may scan the list for each row
of the table. An upsert also locks the rows in the order of the list.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from taskglass._queue.database.statements import listed
from taskglass._queue.rows import read_names
from taskglass._queue.store import Store

_WANTED_FOR = 3

# SQLite needs the WHERE to tell ON CONFLICT from a join's ON.
_KEYS = "{rows :keys AS listed(name text, value text)} WHERE true"
_OR_UPDATE = "ON CONFLICT (queue, name, value) DO UPDATE"
_LISTED_ROW = (
    "taskglass_limits WHERE queue = :queue AND name = listed.name AND value = listed.value"
)
_NAMES_OF_OWNER = """(
    SELECT names FROM taskglass_processes
    WHERE id = taskglass_limits.owner AND {is_alive}
)"""
_IS_WANTED = "taskglass_limits.wanted_until > {clock}"

_LOOK_UP = f"""
    SELECT
        name,
        value,
        (SELECT owner FROM {_LISTED_ROW}),
        (SELECT {_NAMES_OF_OWNER} FROM {_LISTED_ROW}),
        (SELECT wanted_by FROM {_LISTED_ROW} AND {_IS_WANTED})
    FROM {_KEYS}"""

_ACQUIRE = f"""
    INSERT INTO taskglass_limits (queue, name, value, owner)
    SELECT :queue, name, value, :owner FROM {_KEYS}
    {_OR_UPDATE} SET owner = excluded.owner, wanted_until = 0
    WHERE taskglass_limits.owner = excluded.owner OR (
        {_NAMES_OF_OWNER} IS NULL
        AND (NOT {_IS_WANTED} OR taskglass_limits.wanted_by = excluded.owner)
    )
    RETURNING name, value, record, {{now}} - saved_at"""

_ASK = f"""
    INSERT INTO taskglass_limits (queue, name, value, wanted_by, wanted_until)
    SELECT :queue, name, value, :owner, {{clock}} + {_WANTED_FOR} FROM {_KEYS}
    {_OR_UPDATE} SET wanted_by = excluded.wanted_by, wanted_until = excluded.wanted_until
    WHERE NOT {_IS_WANTED}"""

_OWN = f"SELECT name, value, {_IS_WANTED} FROM taskglass_limits WHERE owner = :owner"

_SAVE = f"""
    INSERT INTO taskglass_limits (queue, name, value, record, saved_at, kept_until)
    SELECT :queue, name, value, record, {{now}}, {{now}} + kept_for
    FROM {{rows :keys AS listed(name text, value text, record text, kept_for double precision)}}
    WHERE true
    {_OR_UPDATE}
    SET record = excluded.record, saved_at = excluded.saved_at, kept_until = excluded.kept_until
    WHERE taskglass_limits.owner = :owner
    RETURNING name, value, owner"""

_RELEASE = f"""
    INSERT INTO taskglass_limits (queue, name, value) SELECT :queue, name, value FROM {_KEYS}
    {_OR_UPDATE} SET owner = NULL WHERE taskglass_limits.owner = :owner"""

_DELETE_OLD = f"""
    DELETE FROM taskglass_limits WHERE number IN (
        SELECT number FROM taskglass_limits
        WHERE queue = :queue AND kept_until < {{now}}
            AND {_NAMES_OF_OWNER} IS NULL AND NOT {_IS_WANTED}
        ORDER BY kept_until LIMIT 5000 {{skip_locked}}
    )"""

_RUNNING_ELSEWHERE = """
    SELECT number, state = 'running' AND owner <> :owner FROM taskglass_jobs WHERE {is_listed}"""


class Key(NamedTuple):
    """A limit, and a value of its label."""

    name: str
    value: str


class Standing(NamedTuple):
    """`owner` is `None` unless that process lives. `runs` has the names of the jobs it runs."""

    owner: str | None
    runs: frozenset[str]
    wanted_by: str | None


FREE = Standing(owner=None, runs=frozenset(), wanted_by=None)


def look_up(store: Store, keys: Iterable[Key]) -> dict[Key, Standing]:
    rows = store.run(_LOOK_UP, keys=_rows(keys))
    runs = {names: read_names(names) for names in {row[3] for row in rows}}
    return {
        Key(name, value): Standing(names and owner, runs[names], wanted_by)
        for name, value, owner, names, wanted_by in rows
    }


def acquire(store: Store, owner: str, keys: Iterable[Key]) -> dict[Key, tuple[str | None, float]]:
    """Returns the record of each that is now ours, and the record's age."""
    rows = store.run(_ACQUIRE, owner=owner, keys=_rows(keys))
    return {Key(name, value): (record, max(age, 0.0)) for name, value, record, age in rows}


def ask_for(store: Store, owner: str, keys: Iterable[Key]) -> None:
    store.run(_ASK, owner=owner, keys=_rows(keys))


def own(store: Store, owner: str) -> dict[Key, bool]:
    """Says of each whether another process has asked for it."""
    return {Key(name, value): bool(wanted) for name, value, wanted in store.run(_OWN, owner=owner)}


def save(store: Store, owner: str, records: Mapping[Key, tuple[str, float]]) -> set[Key]:
    """Each comes with the seconds for which to keep it. Returns those that are still ours."""
    rows = [
        key._asdict() | {"record": record, "kept_for": kept_for}
        for key, (record, kept_for) in sorted(records.items())
    ]
    saved = store.run(_SAVE, owner=owner, keys=rows)
    return {Key(name, value) for name, value, its_owner in saved if its_owner == owner}


def release(store: Store, owner: str, keys: Iterable[Key]) -> None:
    store.run(_RELEASE, owner=owner, keys=_rows(keys))


def delete_old(store: Store) -> None:
    store.run(_DELETE_OLD)


def running_elsewhere(store: Store, owner: str, numbers: Iterable[int]) -> set[int]:
    rows = store.run(_RUNNING_ELSEWHERE, owner=owner, jobs=listed(numbers))
    return {number for number, is_running in rows if is_running}


def _rows(keys: Iterable[Key]) -> list[dict[str, str]]:
    return [key._asdict() for key in sorted(keys)]
