"""`supervised`: Taskglass's options for a task. They stay on its function, for any backend."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from taskglass import ConfigError, Limit, TaskSpec

_Fn = TypeVar("_Fn", bound=Callable[..., Any])

_ATTRIBUTE = "taskglass_options"
_LEFT_TO_DJANGO = {
    "name": "A task's name is its module and function.",
    "priority": "Write @task(priority=...).",
}
# As on Django's own backends. An attempt that a crash or a deploy cuts short still runs again.
_FAILURE_IS_FINAL = {"fatal_on": (Exception, SystemExit), "retry_on_timeout": False}


def supervised(**options: Any) -> Callable[[_Fn], _Fn]:
    """Give a task the `options` of `TaskSpec.restartable`, such as `max_retries` and `timeout`.

    Write it below `@task`. Other backends ignore it.
    """
    # They are read more than once, and an iterator would be empty the second time.
    options = {key: tuple(it) if isinstance(it, Iterator) else it for key, it in options.items()}
    for keyword in options.keys() & _LEFT_TO_DJANGO.keys():
        raise ConfigError(f"supervised() has no option {keyword!r}. {_LEFT_TO_DJANGO[keyword]}")
    if not _asks_for_retries(options):
        for keyword in options.keys() & _FAILURE_IS_FINAL.keys():
            raise ConfigError(f"{keyword} is for a task that retries. Give it max_retries too.")

    def decorate(function: _Fn) -> _Fn:
        if not inspect.isfunction(function):
            raise ConfigError("Write @supervised(...) below @task, just above the function.")
        TaskSpec.restartable(function, **options)  # Checks them.
        if not _asks_for_retries(options):
            _check_breakers(options.get("limits") or ())
        setattr(function, _ATTRIBUTE, options)
        return function

    return decorate


def _check_breakers(limits: Limit | Iterable[Limit]) -> None:
    """With no retries each failure is fatal, and a breaker counts those only if it names them."""
    for limit in [limits] if isinstance(limits, Limit) else limits:
        if limit.trip_after and limit.trip_on is None:
            raise ConfigError(
                f"The breaker of {limit!r} would never open for a task that does not retry. Give"
                " the task max_retries, or the limit trip_on=Exception."
            )


def options_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The keywords for its spec."""
    options: dict[str, Any] = getattr(function, _ATTRIBUTE, {})
    return options if _asks_for_retries(options) else options | _FAILURE_IS_FINAL


def _asks_for_retries(options: dict[str, Any]) -> bool:
    return "max_retries" in options or "backoff" in options
