"""Cancels and retries jobs, in batches that are too short to hold up the consumers."""

from collections.abc import Iterator
from time import monotonic, sleep
from typing import NamedTuple

from taskglass._queue.database.base import TIMEOUT
from taskglass._queue.database.statements import Row, listed
from taskglass._queue.lookups import SEARCH_TIMEOUT, Filter
from taskglass._queue.store import Store

_BATCH = 1_000
_FOUND_AT_ONCE = 200_000  # Each search may have to go through the whole table.
_REST = 0.25  # Of the time that a batch took, for the other writers to get SQLite's lock.
_LONGEST_REST = 0.1

# Jobs that are enqueued meanwhile are left alone, so that the loop has an end.
_LAST_NUMBER = "SELECT max(number) FROM taskglass_jobs"
_BATCH_OF_JOBS = """
    number IN (SELECT number FROM taskglass_jobs WHERE {is_listed} ORDER BY number {lock_rows})"""

_CANCELABLE = "finished_at IS NULL AND coalesce(request, '') <> 'cancel'"
_CANCEL = f"""
    UPDATE taskglass_jobs SET
        request = CASE WHEN state = 'running' THEN 'cancel' END,
        finished_at = CASE WHEN state <> 'running' THEN {{now}} END,
        state = CASE WHEN state = 'running' THEN state ELSE 'canceled' END
    WHERE {_BATCH_OF_JOBS} AND {_CANCELABLE}"""

_RETRIABLE = "state IN ('failed', 'canceled')"
_RETRY = f"""
    UPDATE taskglass_jobs SET
        state = CASE WHEN slot IS NULL THEN 'ready' ELSE 'queued' END,
        turn = CASE WHEN slot IS NOT NULL THEN 'new' END,
        due = {{now}}, retries = 0, crashes = 0, owner = NULL, request = NULL, finished_at = NULL
    WHERE {_BATCH_OF_JOBS} AND {_RETRIABLE} AND NOT EXISTS (
        SELECT 1 FROM taskglass_jobs AS twin
        WHERE twin.queue = :queue AND twin.name = taskglass_jobs.name
            AND twin.key = taskglass_jobs.key AND {{has_live_key}}
    )"""


class Change(NamedTuple):
    """An `UPDATE` that ends in its `WHERE`, and the condition of the jobs that it applies to."""

    statement: str
    applies_to: str
    one_for_each_key: bool


CANCEL = Change(statement=_CANCEL, applies_to=_CANCELABLE, one_for_each_key=False)
RETRY = Change(statement=_RETRY, applies_to=_RETRIABLE, one_for_each_key=True)


class Changed(NamedTuple):
    """What came of a retry or a cancel of stored jobs.

    Attributes:
        matched: How many jobs it was meant for.
        changed: How many of those it changed. The others had moved on by their turn, or could not
            be retried since another job has their key.
    """

    matched: int
    changed: int


def cancel(store: Store, wanted: Filter) -> int:
    """A job that runs is asked to stop. Returns how many were canceled, or asked."""
    return make(CANCEL, store, wanted).changed


def retry(store: Store, wanted: Filter) -> int:
    """Of jobs that share a key, one at most is unfinished afterwards. Returns how many wait now."""
    return make(RETRY, store, wanted).changed


def make(change: Change, store: Store, wanted: Filter) -> Changed:
    # A job may have moved on since it was found. `IS TRUE` keeps the planner to the primary key.
    statement = f"{change.statement} AND ({wanted.condition}) IS TRUE RETURNING number"
    matched = 0
    changed = 0
    for jobs in _batches(store, wanted, change.applies_to):
        chosen = {
            (name, key) if key and change.one_for_each_key else number: number
            for number, name, key in jobs
        }
        began = monotonic()
        matched += len(jobs)
        changed += len(store.run(statement, **wanted.values, jobs=listed(chosen.values())))
        store.connection.tell_consumers()
        if len(jobs) == _BATCH:
            sleep(min(_REST * (monotonic() - began), _LONGEST_REST))
    return Changed(matched=matched, changed=changed)


def _batches(store: Store, wanted: Filter, condition: str) -> Iterator[list[Row]]:
    statement = f"""
        SELECT number, name, key FROM taskglass_jobs
        WHERE {wanted.condition} AND {condition} AND number > :after AND number <= :last
        ORDER BY number LIMIT {_FOUND_AT_ONCE}"""
    [(last,)] = store.run(_LAST_NUMBER)
    after = 0
    while True:
        store.connection.allow(SEARCH_TIMEOUT)
        found = store.run(statement, **wanted.values, after=after, last=last or 0)
        store.connection.allow(TIMEOUT)
        for start in range(0, len(found), _BATCH):
            yield found[start : start + _BATCH]
        if len(found) < _FOUND_AT_ONCE:
            return
        after = found[-1][0]
