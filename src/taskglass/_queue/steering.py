"""Cancels and retries jobs, in batches that are too short to hold up the consumers."""

from collections.abc import Iterator
from time import sleep

from taskglass._queue.lookups import Filter
from taskglass._queue.store import Store

_BATCH = 1_000
_PAUSE = 0.003  # For another writer to get SQLite's lock.

# Jobs that are enqueued meanwhile are left alone, so that the loop has an end.
_LAST_NUMBER = "SELECT max(number) FROM taskglass_jobs"
_BATCH_OF_JOBS = """
    number IN (
        SELECT number FROM taskglass_jobs
        WHERE number IN (SELECT number FROM {rows :batch AS job(number bigint)})
        ORDER BY number {lock_rows}
    )"""

_CANCELABLE = "finished_at IS NULL AND coalesce(request, '') <> 'cancel'"
_CANCEL = f"""
    UPDATE taskglass_jobs SET
        request = CASE WHEN state = 'running' THEN 'cancel' END,
        finished_at = CASE WHEN state <> 'running' THEN {{now}} END,
        state = CASE WHEN state = 'running' THEN state ELSE 'canceled' END
    WHERE {_BATCH_OF_JOBS} AND {_CANCELABLE}
    RETURNING number"""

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
    )
    RETURNING number"""


def cancel(store: Store, wanted: Filter) -> int:
    """A job that runs is asked to stop. Returns how many were canceled, or asked."""
    return _change(store, _CANCEL, _batches(store, wanted, _CANCELABLE))


def retry(store: Store, wanted: Filter) -> int:
    """Of jobs that share a key, one at most is unfinished afterwards. Returns how many wait now."""
    return _change(store, _RETRY, _batches(store, wanted, _RETRIABLE, one_for_each_key=True))


def _change(store: Store, statement: str, batches: Iterator[list[int]]) -> int:
    changed = 0
    for numbers in batches:
        changed += len(store.run(statement, batch=[{"number": number} for number in numbers]))
        store.connection.tell_consumers()
    return changed


def _batches(
    store: Store, wanted: Filter, condition: str, *, one_for_each_key: bool = False
) -> Iterator[list[int]]:
    statement = f"""
        SELECT number, name, key FROM taskglass_jobs
        WHERE {wanted.condition} AND {condition} AND number > :after AND number <= :last
        ORDER BY number LIMIT {_BATCH}"""
    [(last,)] = store.run(_LAST_NUMBER)
    after = 0
    while found := store.run(statement, **wanted.values, after=after, last=last or 0):
        after = found[-1][0]
        chosen = {
            (name, key) if key and one_for_each_key else number: number
            for number, name, key in found
        }
        yield list(chosen.values())
        if len(found) < _BATCH:
            return
        sleep(_PAUSE)
