"""Gives each slot to its first job, and to the next when that one has finished.

A sender takes no lock: it only marks its job's `turn` as new. Consumers settle the turns, one
consumer at a time, so a job that is committed late joins its slot like any other.
"""

from taskglass._queue.store import Store

_SETTLE = """
    WITH unsettled AS MATERIALIZED (
        SELECT number FROM taskglass_jobs WHERE queue = :queue AND {turn_is_unsettled}
        ORDER BY number LIMIT 1000 {lock_rows}
    )
    UPDATE taskglass_jobs SET turn = CASE WHEN finished_at IS NULL THEN 'waiting' END
    WHERE number IN (SELECT number FROM unsettled)
    RETURNING slot"""

_HAND_ON = """
    WITH heads AS MATERIALIZED (
        SELECT (
            SELECT number FROM taskglass_jobs
            WHERE queue = :queue AND slot = changed.name AND turn = 'waiting'
            ORDER BY number LIMIT 1
        ) AS number
        FROM {rows :slots AS changed(name text)}
        WHERE NOT EXISTS (
            SELECT 1 FROM taskglass_jobs
            WHERE queue = :queue AND slot = changed.name AND turn = 'holder'
        )
    )
    UPDATE taskglass_jobs
    SET turn = 'holder', state = CASE WHEN due > {now} THEN 'delayed' ELSE 'ready' END
    WHERE number IN (SELECT number FROM heads) AND state = 'queued'"""


def settle_turns(store: Store) -> None:
    """A head that is canceled meanwhile is unsettled again, so its slot comes up next time."""
    with store.transaction(exclusive="slots"):
        slots = {slot for (slot,) in store.run(_SETTLE)}
        store.run(_HAND_ON, slots=[{"name": slot} for slot in slots])
