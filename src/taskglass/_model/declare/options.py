"""Checks a spec's options once, and fills in those that it leaves out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, Literal, TypeAlias, get_args

from taskglass._model.declare import checks
from taskglass._model.declare.backoff import Backoff, checked_backoff
from taskglass._model.declare.callables import read_function
from taskglass._model.declare.checks import UNSET, Duration, Unset, wrong
from taskglass._model.declare.limits import checked_limits, exception_types
from taskglass._model.declare.policy import Policy
from taskglass._model.declare.schedules import Cron, Interval, Schedule, parse_cron
from taskglass._model.errors import ConfigError
from taskglass._model.words import OTHER_NAME, Mode, OnShutdown

RunIn: TypeAlias = Literal["process"]  # The executors that a spec may ask for.

MIN_INTERVAL = 1e-6
MAX_NEEDS = 32


_USUAL = {
    "max_concurrent": None,
    "timeout": None,
    "heartbeat_timeout": None,
    "retry_on_timeout": True,
    "stop_when_exhausted": False,
    "backoff": Backoff.exponential(0.2),
    "fatal_on": (),
    "delay": None,
    "critical": False,
    "singleton": False,
    "jitter": 0.0,
    "around": (),
    "labels": None,
    "catch_up": None,
    "slow_after": None,
    "needs": (),
    "limits": (),
    "priority": 0.0,
}


def _name(keyword: str, value: object) -> str:
    if value == OTHER_NAME:
        raise wrong(keyword, value, "another name: this one stands for all names past a cap")
    return checks.label(keyword, value)


def _backoff(keyword: str, value: object) -> Backoff:
    if not isinstance(value, Backoff):
        raise wrong(keyword, value, "Backoff.constant(seconds) or Backoff.exponential(first)")
    return checked_backoff(value)


def _needs(keyword: str, value: object) -> tuple[Any, ...]:
    specs = () if value is None else tuple(checks.several(value))
    for spec in specs:
        if not isinstance(policy := getattr(spec, "_policy", None), Policy):
            raise wrong(keyword, spec, "a list of specs, such as [TaskSpec.worker(connect)]")
        if not policy.long_lived:
            raise ConfigError(
                f"{keyword} lists the job {policy.name}, but only a worker or a schedule can be"
                " needed. To run a job first, await its handle."
            )
    if len(specs := tuple(dict.fromkeys(specs))) > MAX_NEEDS:
        raise ConfigError(f"A spec takes at most {MAX_NEEDS} needs, not {len(specs)}.")
    return specs


def _lateness(keyword: str, value: object) -> float | None:
    return None if value is None else checks.seconds(keyword, value)


def _run_in(keyword: str, value: object) -> str | None:
    if value is not None and not (isinstance(value, str) and value.lower() in get_args(RunIn)):
        wanted = '"process", or left out: coroutines run on the loop, plain functions on threads'
        raise wrong(keyword, value, wanted)
    return value and value.lower()


_ALL = frozenset(Mode)
_SCHEDULED = frozenset({Mode.PERIODIC, Mode.CRON})
_RETRYING = _ALL - {Mode.ONCE}
_USE_RESTARTABLE = "Use TaskSpec.restartable for a job that retries."
_USE_SCHEDULE = "It is for TaskSpec.periodic and TaskSpec.cron."

# For each keyword: its check, the modes that take it, and what to tell the others.
_KEYWORDS: dict[str, tuple[Callable[[str, object], object], frozenset[Mode], str]] = {
    "name": (_name, _ALL, ""),
    "unique": (checks.flag, _ALL, ""),
    "timeout": (checks.time_limit, _ALL, ""),
    "heartbeat_timeout": (checks.time_limit, _ALL, ""),
    "fatal_on": (exception_types, _ALL, ""),
    "delay": (checks.start_delay, _ALL, ""),
    "on_shutdown": (partial(checks.word, words=OnShutdown), _ALL, ""),
    "critical": (checks.flag, _ALL, ""),
    "around": (checks.wrappers, _ALL, ""),
    "labels": (checks.labels, _ALL, ""),
    "needs": (_needs, _ALL, ""),
    "limits": (checked_limits, _ALL, ""),
    "priority": (checks.head_start, _ALL, ""),
    "run_in": (_run_in, _ALL, ""),
    "slow_after": (checks.time_limit, _ALL - {Mode.WORKER}, "A worker is meant to run long."),
    "catch_up": (_lateness, _SCHEDULED, _USE_SCHEDULE),
    "max_concurrent": (
        checks.count_limit,
        _ALL - {Mode.WORKER},
        "A worker needs no permit: add as many workers as should run.",
    ),
    "max_retries": (checks.retry_limit, _RETRYING, _USE_RESTARTABLE),
    "backoff": (_backoff, _RETRYING, _USE_RESTARTABLE),
    "retry_on_timeout": (checks.flag, _RETRYING, _USE_RESTARTABLE),
    "stop_when_exhausted": (checks.flag, _SCHEDULED, _USE_SCHEDULE),
    "jitter": (checks.seconds, _SCHEDULED, _USE_SCHEDULE + " Retries take it from Backoff."),
    "singleton": (
        checks.flag,
        _SCHEDULED | {Mode.WORKER},
        "It is for long-lived tasks: TaskSpec.worker, periodic and cron.",
    ),
}
_UPDATABLE = ("timeout", "heartbeat_timeout", "max_retries", "backoff", "jitter")


def _checked(mode: Mode, options: Mapping[str, object]) -> dict[str, Any]:
    checked = {}
    for keyword, value in options.items():
        if keyword not in _KEYWORDS:
            raise _unknown(keyword, f"TaskSpec.{mode}", _KEYWORDS)
        check, modes, advice = _KEYWORDS[keyword]
        if mode not in modes:
            raise ConfigError(f"{keyword} does not apply to TaskSpec.{mode}. {advice}")
        if value is not None or keyword != "name":
            checked[keyword] = check(keyword, value)
    return checked


def _unknown(keyword: str, call: str, known: Iterable[str]) -> ConfigError:
    from difflib import get_close_matches

    close = get_close_matches(keyword, known, n=1)
    fix = f"Did you mean {close[0]}?" if close else f"Its options are {', '.join(known)}."
    return ConfigError(
        f"{call} has no option {keyword!r}. {fix} Keywords for the function go through"
        " functools.partial."
    )


def interval(every: object, fixed_rate: object) -> Interval:
    """Check a periodic schedule."""
    every = checks.seconds("every", every, positive=True)
    return Interval(max(every, MIN_INTERVAL), checks.flag("fixed_rate", fixed_rate))


def build_policy(
    mode: Mode,
    function: tuple[str, bool, int, int],
    options: Mapping[str, object],
    schedule: Schedule | None = None,
) -> Policy:
    """Check `options` and fill in the rest. `function` is what `read_function` found."""
    name, threaded, least_args, most_args = function
    given = _checked(mode, options)
    worker = mode == "worker"
    if given.get("catch_up") is not None and not given.get("singleton"):
        raise ConfigError(
            "catch_up needs singleton=True and a leader, which keeps the record of what has run."
            " For one process, Supervisor(leader=FileLeader(path)) will do."
        )
    for need in given.get("needs", ()):
        if need._policy.singleton and not given.get("singleton"):
            raise ConfigError(
                f"{given.get('name', name)} needs the singleton {need.name}, so it could never"
                " start on a standby. Make it a singleton too, or drop singleton=True there."
            )
    usual: dict[str, Any] = {
        "name": name,
        "unique": mode.long_lived and "name" in given,
        "max_retries": 3 if schedule else 0 if mode == "once" else None,
        "on_shutdown": OnShutdown.INTERRUPT if worker else OnShutdown.FINISH,
    }
    facts = {
        "mode": mode,
        "identity": object(),
        "run_in": given.get("run_in") or ("thread" if threaded else "loop"),
        "least_args": least_args,
        "most_args": most_args,
        "given": frozenset(given),
        "schedule": schedule,
    }
    return Policy(_USUAL | usual | given | facts)


@lru_cache(1024)
def _plain_policy(function: tuple[str, bool, int, int]) -> Policy:
    return build_policy(Mode.ONCE, function, {})


def bare_policy(fn: object) -> Policy:
    """The policy of `TaskSpec.once(fn)`. The cache holds no function, so no closure leaks."""
    return _plain_policy(read_function(fn))


def checked_changes(policy: Policy, changes: dict[str, object]) -> dict[str, object]:
    """The fields of a live task's policy that `handle.update(**changes)` replaces."""
    changes = dict(changes)
    schedule = policy.schedule
    fields = dict[str, object]()
    known: tuple[str, ...] = _UPDATABLE
    if isinstance(schedule, Interval):
        known += ("every",)
        if "every" in changes:
            fields["schedule"] = interval(changes.pop("every"), schedule.fixed_rate)
    elif isinstance(schedule, Cron):
        known += ("expression", "tz")
        if "expression" in changes or "tz" in changes:
            expression = changes.pop("expression", schedule.expression)
            fields["schedule"] = parse_cron(expression, changes.pop("tz", schedule.zone))
    for keyword in changes:
        if keyword not in known:
            raise _unknown(keyword, f"update() of a {policy.mode} task", known)
    return fields | _checked(policy.mode, changes)


class TaskDefaults:
    """Values for the keywords that a spec leaves out. An explicit `None` in a spec wins.

    Args:
        timeout: The time that each attempt gets. Not for workers, which it would kill.
        max_retries: Retries after a first failure. Not for workers, nor for `once` jobs.
        backoff: The delays between retries.
    """

    __slots__ = ("_values",)

    def __init__(
        self,
        *,
        timeout: Duration | Unset | None = UNSET,
        max_retries: int | Unset | None = UNSET,
        backoff: Backoff | Unset = UNSET,
    ) -> None:
        values = {"timeout": timeout, "max_retries": max_retries, "backoff": backoff}
        given = {keyword: value for keyword, value in values.items() if value is not UNSET}
        self._values = _checked(Mode.RESTARTABLE, given)

    def __repr__(self) -> str:
        return f"TaskDefaults({', '.join(f'{k}={v!r}' for k, v in self._values.items())})"


def with_defaults(policy: Policy, defaults: TaskDefaults | None, around: tuple[Any, ...]) -> Policy:
    """`policy`, with `defaults` for what it left out, and inside the supervisor's `around`."""
    filled = {
        keyword: value
        for keyword, value in (defaults._values if defaults else {}).items()
        if keyword not in policy.given
        and policy.mode in _KEYWORDS[keyword][1]
        and (keyword == "backoff" or not policy.worker)
    }
    return policy.replace(filled | {"around": around + policy.around})
