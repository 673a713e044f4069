"""Finds jobs, by their id or by filters."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from taskglass._model.declare import checks
from taskglass._model.declare.checks import UnixTime
from taskglass._model.errors import ConfigError
from taskglass._model.report.stored import JobInfo
from taskglass._model.words import JobState
from taskglass._queue import rows
from taskglass._queue.database.statements import Row
from taskglass._queue.registry import Registry
from taskglass._queue.steps import Steps

MAX_LISTED = 10_000
SEARCH_TIMEOUT = 60.0  # For a statement that may go through every job.

_STATES = {
    JobState.WAITING: "finished_at IS NULL AND state <> 'running'",
    JobState.RUNNING: "state = 'running'",
    JobState.COMPLETED: "state = 'completed' AND finished_at IS NOT NULL",
    JobState.FAILED: "state = 'failed' AND finished_at IS NOT NULL",
    JobState.CANCELED: "state = 'canceled' AND finished_at IS NOT NULL",
}
_COLUMNS = (
    "number, token, name, state, args, labels, attempts, due, progress, value, error, key, slot,"
    " priority, enqueued_at, started_at, finished_at, scheduled_at"
)


class Filter(NamedTuple):
    """A condition in SQL. What users gave is only ever among its values."""

    condition: str
    values: dict[str, Any]


def by_id(job_id: object) -> Filter:
    key = rows.read_id(job_id) or rows.JobKey(0, "")
    return Filter("queue = :queue AND number = :number AND token = :token", key._asdict())


def by_id_or_fields(call: str, job_id: object, filters: Mapping[str, Any]) -> Filter:
    """For a change, which must not reach every job by mistake."""
    for stray in filters.keys() - {"name", "state", "labels", "since"}:
        raise ConfigError(f"{call}() has no filter {stray!r}. Use name, state, labels or since.")
    has_filter = any(value is not None and value != {} for value in filters.values())
    if has_filter == (job_id is not None):
        raise ConfigError(
            f'{call}() takes either a job\'s id, or filters such as name="send" or state="failed".'
        )
    return by_fields(**filters) if has_filter else by_id(job_id)


def by_fields(
    *,
    name: object = None,
    state: object = None,
    labels: Mapping[str, object] | None = None,
    since: object = None,
    error: object = None,
) -> Filter:
    """`error` is the name of the latest error's class. Raises `ConfigError`."""
    conditions = ["queue = :queue"]
    values: dict[str, Any] = {}
    if name is not None:
        conditions.append("name = :name")
        values["name"] = checks.label("name", name)
    if state is not None:
        conditions.append(_STATES[checks.word("state", state, JobState)])
    if since is not None:
        moment = checks.start_delay("since", since)
        start = ":since" if isinstance(since, datetime) else "{now} - :since"
        conditions.append(f"coalesce(finished_at, enqueued_at) >= {start}")
        values["since"] = moment.seconds if isinstance(moment, UnixTime) else moment
    if error is not None:
        # As text, since PostgreSQL would parse the whole traceback, and refuse a NUL in it.
        conditions.append("substr(error, 1, length(:error)) = :error")
        values["error"] = json.dumps({"type": checks.label("error", error)}).removesuffix("}")
    if labels is not None:
        wanted = checks.labels("labels", labels) or {}
        if len(wanted) < len(labels):  # Left out, it would widen a cancel.
            raise checks.wrong("labels", labels, "a dict with no blank value")
        for letter, (key, value) in zip("abcdefgh", wanted.items(), strict=False):
            # As text, since one row whose labels are not JSON would fail the whole statement.
            conditions.append(f"{{find}}(', ' || substr(labels, 2), :label_{letter}) > 0")
            values[f"label_{letter}"] = ", " + json.dumps({key: value})[1:-1]
    return Filter(" AND ".join(conditions), values)


def get(job_id: object, registry: Registry) -> Steps[JobInfo | None]:
    wanted = by_id(job_id)
    found = yield f"SELECT {_COLUMNS} FROM taskglass_jobs WHERE {wanted.condition}", wanted.values
    return _info(found[0], registry) if found else None


def find(wanted: Filter, limit: int, registry: Registry) -> Steps[list[JobInfo]]:
    """The newest first."""
    # Numbers first, or SQLite sorts the whole rows of all that match, with their tracebacks.
    statement = f"""
        SELECT {_COLUMNS} FROM taskglass_jobs WHERE number IN (
            SELECT number FROM taskglass_jobs WHERE {wanted.condition}
            ORDER BY number DESC LIMIT :limit
        )
        ORDER BY number DESC"""
    found = yield statement, {**wanted.values, "limit": limit}
    return [_info(row, registry) for row in found]


def _info(row: Row, registry: Registry) -> JobInfo:
    job = dict(zip(_COLUMNS.split(", "), row, strict=True))
    value = next(iter(_plain_list(job["value"])), None)
    if job["value"] is not None and (registered := registry.by_name.get(job["name"])):
        with suppress(Exception):
            value = registered.codec.decode_value(job["value"])
    return JobInfo(
        id=str(rows.JobKey(job["number"], job["token"])),
        name=job["name"],
        state=state_of(job["state"]),
        args=read_args(job["args"], job["name"], registry),
        labels=rows.read_labels(job["labels"]) or checks.NO_LABELS,
        attempts=job["attempts"],
        due_at=job["due"],
        progress=rows.read_progress(job["progress"]),
        value=value,
        error=rows.read_error(job["error"]),
        key=job["key"],
        slot=job["slot"],
        priority=job["priority"],
        enqueued_at=job["enqueued_at"],
        started_at=job["started_at"],
        finished_at=job["finished_at"],
        scheduled_at=job["scheduled_at"],
    )


def state_of(stored: str) -> JobState:
    """The table has several states for a job that waits."""
    return JobState(stored) if stored in _STATES else JobState.WAITING


def read_args(text: str, name: str, registry: Registry) -> tuple[Any, ...]:
    """To be shown. What does not fit a function that is known here stays plain JSON."""
    with suppress(Exception):
        return registry.by_name[name].codec.decode_args(text)
    return _plain_list(text)


def _plain_list(text: str | None) -> tuple[Any, ...]:
    try:
        return tuple(json.loads(text or "[]"))
    except (ValueError, TypeError, RecursionError):
        return ()
