"""Reads the queue for operators. No statement here selects an argument, a value or a job's key."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from taskglass._model.words import JobState
from taskglass._queue import rows
from taskglass._queue.database.statements import Row, listed
from taskglass._queue.lookups import Filter, state_of
from taskglass._queue.store import Store

_MAX_GROUPS = 100
_MAX_PROCESSES = 500
_MAX_SCHEDULES_COUNTED = 100_000


class _Index(NamedTuple):
    """Some of the jobs of one `JobState`, as an index of the table has them."""

    condition: str
    order: str
    has_names: bool = False


def _finished(state: JobState, *, has_names: bool = False) -> _Index:
    return _Index(f"state = '{state}' AND finished_at IS NOT NULL", "finished_at DESC", has_names)


_INDEXES = {
    JobState.WAITING: [
        _Index("{claimable}", "name, state", has_names=True),
        _Index("state = 'delayed'", "due"),
        _Index("turn IS NOT NULL AND state = 'queued'", "slot"),
    ],
    JobState.RUNNING: [_Index("state = 'running'", "owner")],
    JobState.FAILED: [_finished(JobState.FAILED, has_names=True)],
    JobState.CANCELED: [_finished(JobState.CANCELED)],
    JobState.COMPLETED: [_finished(JobState.COMPLETED)],
}

# What finished last, has run longest or is due first has the lowest rank.
_RANK = "coalesce(-finished_at, CASE WHEN state = 'running' THEN started_at ELSE due END)"
# An error is JSON that begins with its type.
_SEARCHED_COLUMNS = (
    "number, queue, name, state, labels, substr(error, 1, 300) AS error, enqueued_at, finished_at,"
    f" {_RANK} AS rank"
)
_AFTER_THE_TYPE = ', "message": '

_PLAIN_FIELDS = (
    "name",
    "attempts",
    "slot",
    "priority",
    "owner",
    "enqueued_at",
    "scheduled_at",
    "started_at",
    "finished_at",
)
_JOB_COLUMNS = ("number", "token", "state", "request", "due", "labels", "progress", "error")
_JOB_COLUMNS_AND_FIELDS = (*_JOB_COLUMNS, *_PLAIN_FIELDS)
_JOBS = f"SELECT {', '.join(_JOB_COLUMNS_AND_FIELDS)} FROM taskglass_jobs"
_NUMBERED_JOBS = f"{_JOBS} WHERE {{is_listed}} ORDER BY {_RANK}, number"

_SCHEDULE_COLUMNS = ("key", "name", "labels", "cron", "tz", "every", "next_tick", "missed")
_SCHEDULES = f"""
    SELECT {", ".join(_SCHEDULE_COLUMNS)} FROM taskglass_schedules WHERE queue = :queue
    ORDER BY key LIMIT :limit OFFSET :offset"""
_COUNT_SCHEDULES = f"""
    SELECT count(*), {{now}} FROM (
        SELECT 1 FROM taskglass_schedules WHERE queue = :queue LIMIT {_MAX_SCHEDULES_COUNTED}
    ) AS counted"""

_PROCESSES = f"""
    SELECT id, summary, {{clock}} - summary_at FROM taskglass_processes
    WHERE queue = :queue AND summary IS NOT NULL AND summary_at IS NOT NULL
    ORDER BY summary_at DESC LIMIT {_MAX_PROCESSES}"""


class Search(NamedTuple):
    """`wanted` includes the `state`. `depth` is the most jobs to look at in each index."""

    state: JobState
    wanted: Filter
    depth: int
    limit: int
    offset: int


def search_jobs(store: Store, search: Search) -> dict[str, Any]:
    now = store.now()
    found = store.run(
        _search_statement(search),
        **search.wanted.values,
        after_the_type=_AFTER_THE_TYPE,
        depth=search.depth + 1,  # One more tells whether any were left out.
        limit=search.limit,
        offset=search.offset,
    )
    parts: dict[str, list[Row]] = {"index": [], "total": [], "group": [], "listed": []}
    for part, *row in found:
        parts[part].append(tuple(row))
    groups = sorted(parts["group"], key=lambda row: (-row[0], -row[1]))
    on_page = {number for _, number, _, _ in parts["listed"]}
    jobs = _numbered_jobs(store, on_page | {number for _, number, _, _ in groups})
    return {
        "now": now,
        "total": parts["total"][0][0],
        "complete": all(count <= search.depth for count, *_ in parts["index"]),
        "jobs": [job for number, job in jobs.items() if number in on_page],
        "groups": [_group(row, jobs) for row in groups[:_MAX_GROUPS]],
        "groups_complete": len(groups) <= _MAX_GROUPS,
    }


def _search_statement(search: Search) -> str:
    """One statement, so that its counts agree. A row has its part, count, number, name and type."""
    selects = []
    for place, index in enumerate(_INDEXES[search.state]):
        by_name = "AND name = :name" if index.has_names and "name" in search.wanted.values else ""
        selects.append(f"""
            SELECT * FROM (
                SELECT {place} AS place, {_SEARCHED_COLUMNS} FROM taskglass_jobs
                WHERE queue = :queue AND {index.condition} {by_name}
                ORDER BY {index.order} LIMIT :depth
            ) AS indexed""")
    return f"""
        WITH searched AS MATERIALIZED ({" UNION ALL ".join(selects)}),
        matching AS MATERIALIZED (
            SELECT number, name, rank, substr(error, 1, {{find}}(error, :after_the_type)) AS type
            FROM searched WHERE {search.wanted.condition}
        )
        SELECT 'group', * FROM (
            SELECT count(*) AS jobs, max(number), name, type FROM matching
            GROUP BY name, type ORDER BY jobs DESC LIMIT {_MAX_GROUPS + 1}
        ) AS largest
        UNION ALL SELECT 'listed', 1, number, NULL, NULL FROM (
            SELECT number FROM matching ORDER BY rank, number LIMIT :limit OFFSET :offset
        ) AS listed
        UNION ALL SELECT 'total', count(*), NULL, NULL, NULL FROM matching
        UNION ALL SELECT 'index', count(*), NULL, NULL, NULL FROM searched GROUP BY place"""


def _group(row: Row, jobs: dict[int, dict[str, Any]]) -> dict[str, Any]:
    count, number, name, start_of_error = row
    start_as_json = start_of_error and start_of_error.removesuffix(",") + "}"
    error_type = rows.read_json(start_as_json, lambda data: str(data["type"]))
    newest = jobs.get(number, {})
    return {
        "jobs": count,
        "name": name,
        "error_type": error_type,
        "newest_id": newest.get("id"),
        "newest_message": (newest.get("error") or {}).get("message"),
    }


def _numbered_jobs(store: Store, numbers: Iterable[int]) -> dict[int, dict[str, Any]]:
    """For a list, so with no tracebacks."""
    found = store.run(_NUMBERED_JOBS, jobs=listed(numbers))
    jobs = {row[0]: _job(row) for row in found}
    for job in jobs.values():
        if job["error"] is not None:
            del job["error"]["traceback"]
    return jobs


def one_job(store: Store, wanted: Filter) -> dict[str, Any]:
    now = store.now()
    found = store.run(f"{_JOBS} WHERE {wanted.condition}", **wanted.values)
    return {"now": now, "job": _job(found[0]) if found else None}


def _job(row: Row) -> dict[str, Any]:
    job = dict(zip(_JOB_COLUMNS_AND_FIELDS, row, strict=True))
    progress = rows.read_progress(job["progress"])
    error = rows.read_error(job["error"])
    return {field: job[field] for field in _PLAIN_FIELDS} | {
        "id": str(rows.JobKey(job["number"], job["token"])),
        "state": str(state_of(job["state"])),
        "behind_slot": job["state"] == "queued" and job["slot"] is not None,
        "told_to_stop": job["state"] == "running" and job["request"] == "cancel",
        "due_at": job["due"],
        "labels": dict(rows.read_labels(job["labels"]) or {}),
        "progress": progress and progress._asdict(),
        "error": error and error._asdict(),
    }


def list_schedules(store: Store, *, limit: int, offset: int) -> dict[str, Any]:
    [(total, now)] = store.run(_COUNT_SCHEDULES)
    found = store.run(_SCHEDULES, limit=limit, offset=offset)
    schedules = [dict(zip(_SCHEDULE_COLUMNS, row, strict=True)) for row in found]
    for schedule in schedules:
        schedule["labels"] = dict(rows.read_labels(schedule["labels"]) or {})
    return {
        "now": now,
        "total": total,
        "complete": total < _MAX_SCHEDULES_COUNTED,
        "schedules": schedules,
    }


def list_processes(store: Store) -> list[dict[str, Any]]:
    """One whose summary is damaged is left out, until it writes the next."""
    found = []
    for owner, text, age in store.run(_PROCESSES):
        with suppress(ValueError, RecursionError):
            found.append({"owner": owner, "summary": json.loads(text), "age": max(age, 0.0)})
    return found
