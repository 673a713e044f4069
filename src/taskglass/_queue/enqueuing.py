"""Writes new jobs. However many they are, it takes one statement, so it is all or none."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from taskglass._model.declare import checks
from taskglass._model.declare.checks import UnixTime
from taskglass._model.declare.limits import checked_costs
from taskglass._model.errors import ConfigError
from taskglass._queue import context
from taskglass._queue.lanes import keys_of, lane_of
from taskglass._queue.registry import Registered
from taskglass._queue.rows import JobKey, new_token, write_labels
from taskglass._queue.schema import READ_FORMAT, VERSION
from taskglass._queue.steps import Steps

MAX_JOBS_AT_ONCE = 100_000
MAX_BYTES_AT_ONCE = 64 * 1024 * 1024

# It begins with INSERT, for which Python's sqlite3 opens a transaction.
_INSERT = f"""
    INSERT INTO taskglass_jobs (
        token, queue, name, args, labels, context, key, slot, priority, lane, costs,
        enqueued_at, due, state, turn
    )
    SELECT
        job.token, :queue, :name, job.args, :labels, :context, :key, given.slot, :priority,
        :lane, :costs, given.now,
        CASE WHEN given.due > given.now THEN given.due ELSE given.now END,
        CASE
            WHEN given.slot IS NOT NULL THEN 'queued'
            WHEN given.due > given.now THEN 'delayed'
            ELSE 'ready'
        END,
        CASE WHEN given.slot IS NOT NULL THEN 'new' END
    FROM
        (
            SELECT
                CAST(:slot AS text) AS slot,
                {{now}} AS now,
                coalesce(CAST(:due AS double precision), {{now}} + :delay) AS due
        ) AS given,
        {{rows :jobs AS job(token text, args text)}}
    WHERE EXISTS (
        SELECT 1 FROM taskglass_format WHERE version = {VERSION} AND identity = :identity
    )
    ON CONFLICT (queue, name, key) WHERE {{has_live_key}} DO NOTHING
    RETURNING number, token"""

_FIND_BY_KEY = """
    SELECT number, token FROM taskglass_jobs
    WHERE queue = :queue AND name = :name AND key = :key AND {has_live_key}"""

_TRIES = 10


class NewJobs(NamedTuple):
    """Jobs of one spec, checked and encoded."""

    encoded_args: list[str]
    shared: dict[str, Any]


class OtherDatabaseError(Exception):
    """The connection leads to tables of another identity or format."""


def new_jobs(
    registered: Registered,
    rows_of_args: Iterable[Sequence[Any]],
    *,
    delay: object = None,
    labels: Mapping[str, object] | None = None,
    priority: object = None,
    key: object = None,
    slot: object = None,
    cost: object = None,
) -> NewJobs:
    """Call this in the submitter's context. Raises `ConfigError`."""
    policy = registered.policy
    start = policy.delay if delay is None else checks.start_delay("delay", delay)
    head_start = policy.priority if priority is None else checks.head_start("priority", priority)
    all_labels = checks.labels("labels", labels, policy.labels)
    costs = checked_costs(cost, policy.name, policy.limits)
    shared = {
        "name": policy.name,
        "labels": write_labels(all_labels),
        "lane": lane_of(keys_of(policy), all_labels),
        "costs": costs and json.dumps(costs),
        "context": context.capture(),
        "key": None if key is None else checks.slot_label(key, "key"),
        "slot": None if slot is None else checks.slot_label(slot),
        "priority": head_start,
        "due": start.seconds if isinstance(start, UnixTime) else None,
        "delay": start if isinstance(start, float) else 0.0,
    }
    rows = islice(rows_of_args, MAX_JOBS_AT_ONCE + 1)
    encoded = [registered.codec.encode_args(args) for args in rows]
    if len(encoded) > MAX_JOBS_AT_ONCE or sum(map(len, encoded)) > MAX_BYTES_AT_ONCE:
        raise ConfigError(
            f"One call enqueues at most {MAX_JOBS_AT_ONCE:,} jobs, with 64 MiB of arguments. Make"
            " several calls; with connection=, they share a transaction."
        )
    return NewJobs(encoded, shared)


def insert(new: NewJobs, identity: str) -> Steps[list[str]]:
    """Gives the ids, in order. For a key that is taken, it gives that job's."""
    jobs = [{"token": new_token(), "args": args} for args in new.encoded_args]
    for _ in range(_TRIES):  # The job that has the key may finish between the two statements.
        if rows := (yield _INSERT, {**new.shared, "jobs": jobs, "identity": identity}):
            number_of = {token: number for number, token in rows}
            return [str(JobKey(number_of[job["token"]], job["token"])) for job in jobs]
        if [tuple(row) for row in (yield READ_FORMAT, {})] != [(VERSION, identity)]:
            raise OtherDatabaseError
        if rows := (yield _FIND_BY_KEY, new.shared):
            return [str(JobKey(*rows[0]))]
    raise ConfigError(
        "The job's key is taken by a job that this transaction cannot see. Enqueue it at the"
        " isolation level READ COMMITTED, or try the transaction again."
    )
