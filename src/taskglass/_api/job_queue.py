"""`JobQueue`: jobs that are kept in a database, and so outlast a crash or a deploy."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import timedelta, tzinfo
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, TypeVarTuple, Unpack, overload

from taskglass._api.job_waits import block_for_job, wait_for_job
from taskglass._engine.run.run import Run
from taskglass._model.declare import checks
from taskglass._model.declare.checks import Delay, Duration
from taskglass._model.declare.limits import Cost
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import DuplicateTaskError
from taskglass._model.report.stored import JobInfo, ScheduleInfo
from taskglass._model.words import JobState
from taskglass._queue import lookups, schedules, schema, steering
from taskglass._queue.client import Client
from taskglass._queue.database.locations import database_at
from taskglass._queue.enqueuing import NewJobs, new_jobs
from taskglass._queue.registry import Registry
from taskglass._queue.settings import QueueSettings
from taskglass._queue.steps import Steps, run_steps
from taskglass._queue.store import Store

if TYPE_CHECKING:
    from taskglass._api.summary import Summarized
    from taskglass._queue.consumer.consumer import QueueConsumer

_Args = TypeVarTuple("_Args")
_Spec = TypeVar("_Spec", bound=TaskSpec[Any])
_Labels: TypeAlias = Mapping[str, object] | None

_SHORTEST_LEASE = 1
_LONGEST_LEASE = 3_600
_MONTH = timedelta(days=30).total_seconds()


class JobQueue:
    """Keeps jobs in a database until they have run, at least once, in any process that has it.

    Register specs, enqueue jobs from anywhere, and give the queue to `Supervisor(queue=...)` in the
    processes that are to run them. It holds only settings until it is used, and survives a fork.
    Each call that waits has a twin that ends in `_blocking`. They raise `QueueError` if the
    database does not answer within 5 s.

    Args:
        location: The path of a SQLite file, for one host, or a PostgreSQL DSN, for any number.
            Or a function that returns one, which is asked for each new connection.
        name: Queues of different names share a database and nothing else.
        lease: How long the jobs of a process that has fallen silent wait before others take them:
            1 to 3,600 s.
        retention: How long a completed or canceled job is kept.
        failed_retention: How long a failed job is kept: by default 30 days, or `retention` if that
            is longer.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | Callable[[], str | os.PathLike[str]],
        name: str = "default",
        *,
        lease: Duration = 15,
        retention: Duration = timedelta(days=1),
        failed_retention: Duration | None = None,
    ) -> None:
        name = checks.label("name", name)
        lease_seconds = checks.seconds("lease", lease)
        if not _SHORTEST_LEASE <= lease_seconds <= _LONGEST_LEASE:
            raise checks.wrong("lease", lease, f"{_SHORTEST_LEASE} to {_LONGEST_LEASE} seconds")
        kept = checks.seconds("retention", retention)
        failed_retention = max(kept, _MONTH) if failed_retention is None else failed_retention
        self._settings = QueueSettings(
            database=database_at(location, name),
            name=name,
            lease=lease_seconds,
            retention=kept,
            failed_retention=checks.seconds("failed_retention", failed_retention),
        )
        self._registry = Registry()
        self._clients: dict[int, Client] = {}

    @property
    def name(self) -> str:
        """Its name in the database, and on events and metrics."""
        return self._settings.name

    @property
    def _client(self) -> Client:
        """A fork has its parent's, whose connections and threads it must leave alone."""
        if (client := self._clients.get(os.getpid())) is None:
            client = self._clients.setdefault(os.getpid(), Client(self._settings))
        return client

    def register(self, spec: _Spec) -> _Spec:
        """Let jobs of this spec be stored, and return it. It must be a job's, with a `name`."""
        self._registry.add(spec)
        self._client.peers.wake_consumers()
        return spec

    # Enqueuing

    async def enqueue(
        self,
        spec: TaskSpec[Callable[[*_Args], Any]],
        /,
        *args: *_Args,
        delay: Delay | None = None,
        labels: _Labels = None,
        priority: Duration | None = None,
        key: object = None,
        slot: object = None,
        cost: Cost | None = None,
        connection: object = None,
    ) -> str:
        """Store a job, and return its id once it is durable. No supervisor need be running.

        Args:
            spec: One that `register` has returned.
            *args: The function's arguments. They are stored as JSON, by its annotations.
            delay: A duration to wait, or an aware datetime to wait for, in place of the spec's.
            labels: Labels besides the spec's.
            priority: A head start, in seconds, over the other jobs that are due.
            key: While a job of this name and key is unfinished, return its id and store none.
            slot: The jobs of a slot run one at a time and in order, across all processes.
            cost: How many times each start counts against a rate, as in `{tokens: 1200}`.
            connection: Store the job in the transaction of this connection or session, so that it
                exists only if that commits.

        Raises:
            ConfigError: An argument would not come back equal, or is too large.
            QueueError: The database is out of reach. If it was lost during this very call, the job
                may have been stored; with a `key`, it is safe to enqueue again.
        """
        new = new_jobs(
            self._registry.of(spec),
            [args],
            delay=delay,
            labels=labels,
            priority=priority,
            key=key,
            slot=slot,
            cost=cost,
        )
        return (await self._client.enqueue(new, connection))[0]

    def enqueue_blocking(
        self,
        spec: TaskSpec[Callable[[*_Args], Any]],
        /,
        *args: *_Args,
        delay: Delay | None = None,
        labels: _Labels = None,
        priority: Duration | None = None,
        key: object = None,
        slot: object = None,
        cost: Cost | None = None,
        connection: object = None,
    ) -> str:
        """`enqueue`: see its `delay`, `labels`, `priority`, `key`, `slot`, `cost`, `connection`."""
        new = new_jobs(
            self._registry.of(spec),
            [args],
            delay=delay,
            labels=labels,
            priority=priority,
            key=key,
            slot=slot,
            cost=cost,
        )
        return self._client.enqueue_blocking(new, connection)[0]

    async def enqueue_many(
        self,
        spec: TaskSpec[Callable[[*_Args], Any]],
        rows_of_args: Iterable[tuple[*_Args]],
        /,
        *,
        delay: Delay | None = None,
        labels: _Labels = None,
        priority: Duration | None = None,
        slot: object = None,
        cost: Cost | None = None,
        connection: object = None,
    ) -> list[str]:
        """Store a job for each tuple of arguments, all or none, and return their ids in order.

        Each has the `delay`, `labels`, `priority`, `slot`, `cost` and `connection` of `enqueue`.
        """
        new = self._many(
            spec, rows_of_args, delay=delay, labels=labels, priority=priority, slot=slot, cost=cost
        )
        return await self._client.enqueue(new, connection)

    def enqueue_many_blocking(
        self,
        spec: TaskSpec[Callable[[*_Args], Any]],
        rows_of_args: Iterable[tuple[*_Args]],
        /,
        *,
        delay: Delay | None = None,
        labels: _Labels = None,
        priority: Duration | None = None,
        slot: object = None,
        cost: Cost | None = None,
        connection: object = None,
    ) -> list[str]:
        """`enqueue_many`, with its `delay`, `labels`, `priority`, `slot`, `cost`, `connection`."""
        new = self._many(
            spec, rows_of_args, delay=delay, labels=labels, priority=priority, slot=slot, cost=cost
        )
        return self._client.enqueue_blocking(new, connection)

    def _many(self, spec: object, rows_of_args: Iterable[Any], **options: Any) -> NewJobs:
        rows = (row if _is_row(row) else (row,) for row in rows_of_args)
        return new_jobs(self._registry.of(spec), rows, **options)

    # Looking

    async def get(self, job_id: str, *, connection: object = None) -> JobInfo | None:
        """The job with this id, or `None`. A `connection` also sees its own uncommitted jobs."""
        return await self._client.read(self._get(job_id), connection)

    def get_blocking(self, job_id: str, *, connection: object = None) -> JobInfo | None:
        """`get`, with its `connection`."""
        return self._client.read_blocking(self._get(job_id), connection)

    def _get(self, job_id: str) -> Steps[JobInfo | None]:
        return lookups.get(job_id, self._registry)

    async def jobs(
        self,
        *,
        name: str | None = None,
        state: JobState | str | None = None,
        labels: _Labels = None,
        since: Delay | None = None,
        limit: int = 100,
    ) -> list[JobInfo]:
        """The jobs that match every filter, newest first.

        Args:
            name: Only jobs of this name.
            state: Only jobs in this `JobState`.
            labels: Only jobs that have all these labels.
            since: Only jobs that finished, or if they have not, were enqueued since this aware
                datetime or within this duration.
            limit: The most to return, up to 10,000.
        """
        wanted = lookups.by_fields(name=name, state=state, labels=labels, since=since)
        return await self._client.read(lookups.find(wanted, _listed(limit), self._registry))

    def jobs_blocking(
        self,
        *,
        name: str | None = None,
        state: JobState | str | None = None,
        labels: _Labels = None,
        since: Delay | None = None,
        limit: int = 100,
    ) -> list[JobInfo]:
        """`jobs`, with its `name`, `state`, `labels`, `since` and `limit`."""
        wanted = lookups.by_fields(name=name, state=state, labels=labels, since=since)
        return self._client.read_blocking(lookups.find(wanted, _listed(limit), self._registry))

    async def wait(self, job_id: str, timeout: Duration | None = None) -> JobInfo:
        """The job, once it has completed, failed or been canceled, in whichever process.

        Raises `TimeoutError` after `timeout`, and `UnknownJobError` if there is no such job.
        """
        return await wait_for_job(self._client, job_id, self.get, timeout)

    def wait_blocking(self, job_id: str, timeout: Duration | None = None) -> JobInfo:
        """`wait`, with its `timeout`."""
        return block_for_job(self._client, job_id, self.get_blocking, timeout)

    # Steering

    @overload
    async def cancel(self, job_id: str) -> bool: ...
    @overload
    async def cancel(self, **filters: Unpack[_Filters]) -> int: ...
    async def cancel(self, job_id: str | None = None, **filters: Unpack[_Filters]) -> int:
        """Cancel the job with this `job_id`, or all that match the filters of `jobs`.

        A running one is stopped in whichever process has it. It says whether, or how many, it has
        canceled. The filters are `name`, `state`, `labels` and `since`.
        """
        return await self._client.change(self._steering(steering.cancel, job_id, filters))

    @overload
    def cancel_blocking(self, job_id: str) -> bool: ...
    @overload
    def cancel_blocking(self, **filters: Unpack[_Filters]) -> int: ...
    def cancel_blocking(self, job_id: str | None = None, **filters: Unpack[_Filters]) -> int:
        """`cancel`, for a `job_id`, or by `name`, `state`, `labels` and `since`."""
        return self._client.change_blocking(self._steering(steering.cancel, job_id, filters))

    @overload
    async def retry(self, job_id: str) -> bool: ...
    @overload
    async def retry(self, **filters: Unpack[_Filters]) -> int: ...
    async def retry(self, job_id: str | None = None, **filters: Unpack[_Filters]) -> int:
        """Give the failed or canceled job with this `job_id`, or all that match, a fresh budget.

        It says whether, or how many, it has put back. The filters are `name`, `state`, `labels` and
        `since`. A job whose `key` an unfinished one has by now is left as it is: by id, that raises
        `DuplicateTaskError`.
        """
        return await self._client.change(self._steering(steering.retry, job_id, filters))

    @overload
    def retry_blocking(self, job_id: str) -> bool: ...
    @overload
    def retry_blocking(self, **filters: Unpack[_Filters]) -> int: ...
    def retry_blocking(self, job_id: str | None = None, **filters: Unpack[_Filters]) -> int:
        """`retry`, for a `job_id`, or by `name`, `state`, `labels` and `since`."""
        return self._client.change_blocking(self._steering(steering.retry, job_id, filters))

    def _steering(
        self, change: Callable[[Store, lookups.Filter], int], job_id: str | None, filters: _Filters
    ) -> Callable[[Store], int]:
        wanted = lookups.by_id_or_fields(change.__name__, job_id, filters)

        def work(store: Store) -> int:
            changed = change(store, wanted)
            if job_id is not None and not changed and change is steering.retry:
                _refuse_if_key_is_taken(run_steps(self._get(job_id), store.run))
            return changed if job_id is None else bool(changed)

        return work

    # Schedules

    async def schedule(
        self,
        key: object,
        spec: TaskSpec[Callable[[*_Args], Any]],
        /,
        *args: *_Args,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str | tzinfo = "UTC",
        labels: _Labels = None,
    ) -> bool:
        """Make or replace the stored schedule `key`, and return whether that changed anything.

        Each tick is a stored job with `scheduled_at`, and they never overlap.

        Args:
            key: A string, an integer or a UUID that names the schedule.
            spec: One that `register` has returned.
            *args: The function's arguments, as for `enqueue`.
            cron: A crontab expression, as for `TaskSpec.cron`.
            every: An interval, in place of `cron`. The first tick is now.
            tz: The IANA zone of the expression.
            labels: Labels besides the spec's.
        """
        registered = self._registry.of(spec)
        new = schedules.define(registered, args, cron=cron, every=every, tz=tz, labels=labels)
        return await self._client.change(partial(schedules.save, key=_key(key), new=new))

    def schedule_blocking(
        self,
        key: object,
        spec: TaskSpec[Callable[[*_Args], Any]],
        /,
        *args: *_Args,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str | tzinfo = "UTC",
        labels: _Labels = None,
    ) -> bool:
        """`schedule`, with its `cron`, `every`, `tz` and `labels`."""
        registered = self._registry.of(spec)
        new = schedules.define(registered, args, cron=cron, every=every, tz=tz, labels=labels)
        return self._client.change_blocking(partial(schedules.save, key=_key(key), new=new))

    async def unschedule(self, key: object) -> bool:
        """End a stored schedule, and return whether there was one. A job that has begun goes on."""
        return await self._client.change(partial(schedules.delete, key=_key(key)))

    def unschedule_blocking(self, key: object) -> bool:
        """`unschedule`."""
        return self._client.change_blocking(partial(schedules.delete, key=_key(key)))

    async def schedules(self) -> list[ScheduleInfo]:
        """The stored schedules, by their keys."""
        return await self._client.call(partial(schedules.listed, registry=self._registry))

    def schedules_blocking(self) -> list[ScheduleInfo]:
        """`schedules`."""
        return self._client.call_blocking(partial(schedules.listed, registry=self._registry))

    # The rest

    def _consumer(
        self, run: Run, consumes: Collection[str] | None, supervisor: Summarized
    ) -> QueueConsumer:
        from taskglass._api.summary import summarize
        from taskglass._queue.consumer.consumer import QueueConsumer

        return QueueConsumer(
            settings=self._settings,
            registry=self._registry,
            peers=self._client.peers,
            consumes=consumes,
            engine=run.engine,
            loop_stuck_for=lambda: run.watchdog.loop_stuck_for,
            summarize=partial(summarize, supervisor),
        )

    def schema(self) -> str:
        """The SQL that makes its tables, for a migration of your own."""
        return schema.script(self._settings.database.dialect)

    def close(self) -> None:
        """Close the idle connections of its calls. The next call opens one again."""
        self._client.close()

    def __repr__(self) -> str:
        return f"<JobQueue {self.name} in {self._settings.database.description}>"


class _Filters(TypedDict, total=False):
    name: str | None
    state: JobState | str | None
    labels: _Labels
    since: Delay | None


def _key(key: object) -> str:
    return checks.slot_label(key, "key")


def _is_row(row: object) -> bool:
    """Anything else is the one argument of its job."""
    return isinstance(row, Sequence) and not isinstance(row, str | bytes)


def _listed(limit: object) -> int:
    if (count := checks.whole("limit", limit, least=1)) > lookups.MAX_LISTED:
        raise checks.wrong("limit", limit, f"at most {lookups.MAX_LISTED:,}")
    return count


def _refuse_if_key_is_taken(job: JobInfo | None) -> None:
    if job is not None and job.key is not None and job.state in ("failed", "canceled"):
        raise DuplicateTaskError(
            f"A newer job of {job.name} has the same key, and is unfinished. Wait for that one, or"
            " cancel it first."
        )
