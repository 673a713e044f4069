"""`TaskSpec`: a function, and how to supervise it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import tzinfo
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar, Unpack

from taskglass._declare.backoff import Backoff
from taskglass._declare.callables import check_importable, read_function
from taskglass._declare.checks import Delay, Duration
from taskglass._declare.limits import Limit
from taskglass._declare.options import build_policy, interval
from taskglass._declare.policy import Policy
from taskglass._declare.schedules import Schedule, parse_cron
from taskglass._errors import ConfigError
from taskglass._words import Mode, OnShutdown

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
    run_in: Literal["process"] | None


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
    """How a function is supervised. Immutable and reusable; build one with a constructor below.

    Coroutine functions run on the event loop, plain functions on threads.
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
        """A job that makes one attempt."""
        return _spec(Mode.ONCE, fn, options)

    @staticmethod
    def restartable(fn: _Fn, **options: Unpack[_RestartableOptions]) -> "TaskSpec[_Fn]":
        """A job that retries with backoff until it succeeds, or until `max_retries` run out."""
        return _spec(Mode.RESTARTABLE, fn, options)

    @staticmethod
    def worker(fn: _Fn, **options: Unpack[_WorkerOptions]) -> "TaskSpec[_Fn]":
        """A long-lived task that starts again, after a backoff, whenever it returns or fails."""
        return _spec(Mode.WORKER, fn, options)

    @staticmethod
    def periodic(
        fn: _Fn, every: Duration, *, fixed_rate: bool = True, **options: Unpack[_ScheduleOptions]
    ) -> "TaskSpec[_Fn]":
        """A long-lived task that runs at once and then `every` so often.

        With `fixed_rate=False` the interval counts from the end of a run.
        """
        return _spec(Mode.PERIODIC, fn, options, interval(every, fixed_rate))

    @staticmethod
    def cron(
        fn: _Fn, expression: str, *, tz: str | tzinfo = "UTC", **options: Unpack[_ScheduleOptions]
    ) -> "TaskSpec[_Fn]":
        """A long-lived task that runs at the times of a crontab `expression` in the zone `tz`."""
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
