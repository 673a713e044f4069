"""`QueueView`: a `JobQueue` as the status page and the command see and steer it."""

from __future__ import annotations

from functools import partial
from typing import Any

from taskglass._api.job_queue import JobQueue
from taskglass._model.declare import checks
from taskglass._model.errors import ConfigError
from taskglass._model.words import JobState
from taskglass._queue import browsing, holds, lookups, steering
from taskglass._queue.steering import Changed
from taskglass._queue.store import Store

_QUICK_DEPTH = 20_000
_ANY_DEPTH = 2**62


class QueueView:
    """Reads a queue as JSON-ready data, with no argument, value or key of a job.

    Every call blocks, and raises `QueueError` if the database is out of reach. A `now` in an answer
    is by the database's clock, as the other times are. The filters are those of `JobQueue.jobs`,
    and `error`: the name of the class of a job's latest error.
    """

    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue

    def require_tables(self) -> None:
        """Raise `ConfigError` if no queue is there yet. Any other call would make one."""
        database = self._queue._settings.database
        if not database.has_table("taskglass_format"):
            place = database.description
            raise ConfigError(f"There is no queue in {place}. Check the path or the DSN.")

    def processes(self) -> list[dict[str, Any]]:
        """Each that uses the queue: its `summary`, the `age` of that, and its id as an `owner`."""
        return self._queue._client.call_blocking(browsing.list_processes)

    def job(self, job_id: str) -> dict[str, Any]:
        """Has the `job` with this id, or `None`, and the `limits` that it waits under."""
        wanted = lookups.by_id(job_id)

        def read(store: Store) -> dict[str, Any]:
            found = browsing.one_job(store, wanted)
            job = found["job"]
            waits = job is not None and job["state"] == JobState.WAITING
            spec = self._queue._registry.by_name.get(job["name"]) if waits else None
            limits = holds.limits_of(store, spec.policy, wanted) if spec else []
            return found | {"limits": limits}

        return self._queue._client.call_blocking(read)

    def jobs(
        self,
        state: JobState | str,
        *,
        limit: int = 100,
        offset: int = 0,
        thorough: bool = False,
        **filters: Any,
    ) -> dict[str, Any]:
        """The `total` that match, their `groups` by name and error, and a page of the `jobs`.

        Args:
            state: The `JobState` of the jobs.
            limit: The most jobs to list.
            offset: How many to pass over.
            thorough: Look at every job in that state, for up to a minute. Otherwise it looks at
                about 20,000, and if there are more, `complete` is false.
            **filters: What the jobs must match.
        """
        search = browsing.Search(
            state=checks.word("state", state, JobState),
            wanted=lookups.by_fields(state=state, **filters),
            depth=_ANY_DEPTH if thorough else _QUICK_DEPTH,
            limit=checks.whole("limit", limit, least=0),
            offset=checks.whole("offset", offset, least=0),
        )

        def read(store: Store) -> dict[str, Any]:
            if thorough:
                store.connection.allow(lookups.SEARCH_TIMEOUT)
            return browsing.search_jobs(store, search)

        return self._queue._client.call_blocking(read)

    def schedules(self, *, limit: int = 100, offset: int = 0) -> dict[str, Any]:
        """The `total`, and up to `limit` of the `schedules` from `offset` on, by their keys."""
        read = partial(browsing.list_schedules, limit=limit, offset=offset)
        return self._queue._client.call_blocking(read)

    def retry(self, **filters: Any) -> Changed:
        """`JobQueue.retry` by `filters`. It returns how many it `matched`, and `changed`."""
        return self._change(steering.RETRY, filters)

    def cancel(self, **filters: Any) -> Changed:
        """`JobQueue.cancel` by `filters`. It returns how many it `matched`, and `changed`."""
        return self._change(steering.CANCEL, filters)

    def _change(self, change: steering.Change, filters: dict[str, Any]) -> Changed:
        if all(value in (None, {}) for value in filters.values()):
            raise ConfigError('Give at least one filter, such as state="failed".')
        work = partial(steering.make, change, wanted=lookups.by_fields(**filters))
        return self._queue._client.change_blocking(work)
