"""`TaskSpec`: a function, and how to supervise it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import tzinfo
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack

from taskglass._model.declare.backoff import Backoff
from taskglass._model.declare.callables import check_importable, read_function
from taskglass._model.declare.checks import Delay, Duration
from taskglass._model.declare.limits import Limit
from taskglass._model.declare.options import RunIn, build_policy, interval
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.schedules import Schedule, parse_cron
from taskglass._model.errors import ConfigError
from taskglass._model.words import Mode, OnShutdown

Wrapper: TypeAlias = Callable[[], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
Wrappers: TypeAlias = Wrapper | Iterable[Wrapper]

_Fn = TypeVar("_Fn", bound=Callable[..., Any])
_Fn_co = TypeVar("_Fn_co", bound=Callable[..., Any], covariant=True)


class _Options(TypedDict, total=False):
    name: str | None
    unique: bool
    timeout: Duration | None
    heartbeat_timeout: Duration | None
    fatal_on: type[BaseException] | Iterable[type[BaseException]]
    delay: Delay | None
    on_shutdown: OnShutdown | str
    critical: bool
    around: Wrappers
    labels: Mapping[str, object] | None
    needs: "TaskSpec[Any] | Iterable[TaskSpec[Any]]"
    limits: Limit | Iterable[Limit]
    priority: Duration
    run_in: RunIn | None


class _RetryOptions(_Options, total=False):
    max_retries: int | None
    backoff: Backoff
    retry_on_timeout: bool


class _OnceOptions(_Options, total=False):
    max_concurrent: int | None
    slow_after: Duration | None


class _RestartableOptions(_OnceOptions, _RetryOptions, total=False):
    pass


class _WorkerOptions(_RetryOptions, total=False):
    singleton: bool


class _ScheduleOptions(_RestartableOptions, _WorkerOptions, total=False):
    jitter: Duration
    stop_when_exhausted: bool
    catch_up: Duration | None


class TaskSpec(Generic[_Fn_co]):
    """How a function is supervised. It is immutable and reusable.

    Build one with `once`, `restartable`, `worker`, `periodic` or `cron`, and give it to
    `Supervisor.add`. Coroutine functions run on the event loop, plain functions on threads.
    Durations are seconds or a `timedelta`. The constructors share the keywords below; a wrong
    value, or a keyword that does not apply, raises `ConfigError`.

    Keyword Args:
        name: The metric label and span name. By default the function's, or `Class.method`.
        unique: Refuse to add it while a task of this name is active. By default true only for a
            long-lived task that was given a `name`.
        timeout: The time that each attempt gets, not counting its wait to start. Past it the
            attempt is told to stop and fails with `AttemptTimeout`. No limit by default.
        heartbeat_timeout: The attempt times out when it has not called `current().heartbeat()` for
            this long. No limit by default.
        slow_after: When a running attempt is reported as `attempt_slow`. By default after ten times
            its name's usual duration and at least a minute, or five minutes with nothing to go by.
            Not for workers.
        max_retries: Retries after the first failure of a streak: 3 allows four attempts, and `None`
            any number. By default 3 for each run of a schedule, and otherwise `None`. Not for
            `once`.
        backoff: The delays between retries, by default `Backoff.exponential(0.2)`. Not for `once`.
        retry_on_timeout: False makes a timeout the last attempt of a job, a worker or a schedule's
            run. Not for `once`.
        fatal_on: Exception types that end the task at once, as `fatal`.
        delay: A duration to wait, or an aware datetime to wait for, before the first attempt.
        max_concurrent: The most attempts of this name that run at once. No limit by default. Not
            for workers.
        limits: The `Limit` objects that its attempts count towards, up to 8.
        priority: A head start, in seconds, over other tasks that wait to start. It may be negative.
        needs: Up to 32 long-lived specs that must be ready while it runs. One that has no active
            task is added.
        run_in: "process" runs each attempt in a child process, which a timeout can kill. The
            function must be importable, and its arguments and result picklable.
        around: Functions with no arguments that each return a context manager, such as Flask's
            `app.app_context`. They are entered in order inside each attempt.
        labels: Up to 8 short values for telemetry, such as `{"team": "billing"}`.
        on_shutdown: Whether a shutdown lets a running attempt "finish" within the grace, or is to
            "interrupt" it, which is the default for workers.
        critical: If the task ends failed, fatal or force-aborted, the supervisor shuts down and
            raises `CriticalTaskError`.
        singleton: Run in only one of the processes that have it, which takes a
            `Supervisor(leader=...)`. Such a schedule also outlives its process. For workers and
            schedules.
        catch_up: How late a singleton schedule may still run a tick that passed while it ran
            nowhere. By default any time; 0 is never.
        jitter: Delay each run of a schedule by a random time up to this long.
        stop_when_exhausted: End a schedule as `failed` when a run's retries run out. By default it
            waits for the next run.
    """

    __slots__ = ("__weakref__", "_fn", "_policy")
    _fn: _Fn_co
    _policy: Policy

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise ConfigError(
            "Build a spec with TaskSpec.once(fn), .restartable(fn), .worker(fn),"
            " .periodic(fn, every=...) or .cron(fn, expression)."
        )

    @staticmethod
    def once(fn: _Fn, **options: Unpack[_OnceOptions]) -> "TaskSpec[_Fn]":
        """A job that makes one attempt.

        `help(TaskSpec)` explains the `options`.
        """
        return _spec(Mode.ONCE, fn, options)

    @staticmethod
    def restartable(fn: _Fn, **options: Unpack[_RestartableOptions]) -> "TaskSpec[_Fn]":
        """A job that retries with backoff until it succeeds, or until `max_retries` run out.

        By default they never do. `help(TaskSpec)` explains the `options`.
        """
        return _spec(Mode.RESTARTABLE, fn, options)

    @staticmethod
    def worker(fn: _Fn, **options: Unpack[_WorkerOptions]) -> "TaskSpec[_Fn]":
        """A long-lived task that starts again, after a backoff, whenever it returns or fails.

        `help(TaskSpec)` explains the `options`.
        """
        return _spec(Mode.WORKER, fn, options)

    @staticmethod
    def periodic(
        fn: _Fn, every: Duration, *, fixed_rate: bool = True, **options: Unpack[_ScheduleOptions]
    ) -> "TaskSpec[_Fn]":
        """A long-lived task that runs at once and then `every` so often.

        With `fixed_rate=False` the interval counts from the end of a run. Runs never overlap.
        `help(TaskSpec)` explains the `options`.
        """
        return _spec(Mode.PERIODIC, fn, options, interval(every, fixed_rate))

    @staticmethod
    def cron(
        fn: _Fn, expression: str, *, tz: str | tzinfo = "UTC", **options: Unpack[_ScheduleOptions]
    ) -> "TaskSpec[_Fn]":
        """A long-lived task that runs at the times of a crontab `expression` in the zone `tz`.

        The expression has five fields, or six with the seconds first, or is a word such as
        "@daily". The zone is an IANA name or a `tzinfo`. `help(TaskSpec)` explains the `options`.
        """
        return _spec(Mode.CRON, fn, options, parse_cron(expression, tz))

    @property
    def fn(self) -> _Fn_co:
        """The supervised function."""
        return self._fn

    @property
    def name(self) -> str:
        """The name of its tasks: their metric label and span name."""
        return self._policy.name

    @property
    def mode(self) -> Mode:
        """The constructor that built it."""
        return self._policy.mode

    def __repr__(self) -> str:
        return f"<TaskSpec.{self.mode} {self.name}>"


def _spec(
    mode: Mode, fn: _Fn, options: Mapping[str, object], schedule: Schedule | None = None
) -> TaskSpec[_Fn]:
    if isinstance(fn, TaskSpec):
        raise ConfigError(f"TaskSpec.{mode} takes a function, not a spec. Pass spec.fn.")
    spec: TaskSpec[_Fn] = object.__new__(TaskSpec)
    spec._fn = fn
    spec._policy = build_policy(mode, read_function(fn), options, schedule)
    if spec._policy.run_in == "process":
        check_importable(fn)
    return spec
