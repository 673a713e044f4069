"""The statements that look at the jobs in lanes. None passes over the jobs of a held lane."""

from collections.abc import Collection
from typing import NamedTuple

from taskglass._queue import rows
from taskglass._queue.consumer.claims import IN_ORDER, OF_LINE, Line
from taskglass._queue.lanes import keys_in, lane_of
from taskglass._queue.store import Store

_COLUMNS = "due - priority, taskglass_jobs.number, lane, priority, labels, costs"
_FIRST = "ORDER BY lane, due - priority, number LIMIT 1"

_HEADS = f"""
    WITH RECURSIVE heads (number, place) AS (
        SELECT (SELECT number FROM taskglass_jobs WHERE {OF_LINE} AND lane >= :lane {_FIRST}), 1
        UNION ALL
        SELECT
            (
                SELECT number FROM taskglass_jobs
                WHERE {OF_LINE} AND lane > (
                    SELECT lane FROM taskglass_jobs AS head WHERE head.number = heads.number
                )
                {_FIRST}
            ),
            place + 1
        FROM heads WHERE heads.number IS NOT NULL AND place < :count
    )
    SELECT {_COLUMNS} FROM heads CROSS JOIN taskglass_jobs
    WHERE taskglass_jobs.number = heads.number ORDER BY place"""

_OF_LANE = f"SELECT {_COLUMNS} FROM taskglass_jobs WHERE {OF_LINE} AND lane = :lane"
_FIRST_JOBS = f"{_OF_LANE} {IN_ORDER} LIMIT :count"
_OLDEST_UNFAILED = f"{_OF_LANE} AND retries = 0 {IN_ORDER} LIMIT 1"
_NEWEST_UNFAILED = f"{_OF_LANE} AND retries = 0 ORDER BY due - priority DESC, number DESC LIMIT 1"

_MOVE = """
    WITH moved AS MATERIALIZED (
        SELECT job.number, job.lane
        FROM {rows :jobs AS job(number bigint, lane text)} CROSS JOIN taskglass_jobs
        WHERE taskglass_jobs.number = job.number {skip_locked}
    )
    UPDATE taskglass_jobs SET lane = moved.lane FROM moved
    WHERE taskglass_jobs.number = moved.number"""

_MOVED_AT_ONCE = 1_000


class WaitingJob(NamedTuple):
    rank: float
    number: int
    lane: str
    priority: float
    labels: str | None
    costs: str | None


def heads(store: Store, line: Line, start: str, count: int) -> list[WaitingJob]:
    """The first job of each lane, for so many lanes from `start` on."""
    return _read(store, _HEADS, line, lane=start, count=count)


def first_jobs(store: Store, line: Line, lane: str, count: int) -> list[WaitingJob]:
    return _read(store, _FIRST_JOBS, line, lane=lane, count=count)


def unfailed(store: Store, line: Line, lane: str, *, newest: bool) -> list[WaitingJob]:
    """The newest or oldest job that has not failed yet, if there is one."""
    return _read(store, _NEWEST_UNFAILED if newest else _OLDEST_UNFAILED, line, lane=lane)


def split_lane(store: Store, line: Line, lane: str, keys: Collection[str]) -> None:
    """Move its first jobs to lanes that go by these labels too."""
    all_keys = keys_in(lane).union(keys)
    moves = [
        {"number": job.number, "lane": lane_of(all_keys, rows.read_labels(job.labels))}
        for job in first_jobs(store, line, lane, _MOVED_AT_ONCE)
    ]
    store.run(_MOVE, jobs=moves)


def _read(store: Store, statement: str, line: Line, **values: object) -> list[WaitingJob]:
    return [WaitingJob(*row) for row in store.run(statement, **line._asdict(), **values)]
