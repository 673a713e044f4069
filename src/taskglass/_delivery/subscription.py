"""Checks a subscriber and reads its options, once, so that nothing asks it under the lock."""

import inspect
from typing import Any, Final, NamedTuple

from taskglass._delivery.subscriber import FunctionSubscriber, SubscriberTo, overrides
from taskglass._model.declare import checks
from taskglass._model.declare.callables import read_function
from taskglass._model.errors import ConfigError
from taskglass._model.words import EventKind

# Events are routed by kind. The commonest of two kinds have routes of their own.
ROUTINE_FINISH: Final = "routine_finish"
ROUTINE_SUCCESS: Final = "routine_success"
ALL_ROUTES: Final = frozenset({*map(str, EventKind), ROUTINE_FINISH, ROUTINE_SUCCESS})

_METHODS = ("start", "on_event", "on_batch", "on_dropped", "on_tick", "on_attempt", "close")


class Subscription(NamedTuple):
    """What the bus needs to know of a subscriber."""

    subscriber: Any
    name: str
    capacity: int
    routes: frozenset[str]
    label_keys: tuple[str, ...]
    logs_failures: bool
    has_hook: bool
    starts_trace: bool


def subscription_of(given: object) -> Subscription:
    """Raises `ConfigError` for what is no subscriber, or has a wrong option."""
    subscriber = _as_subscriber(given)
    checks.whole("batch_size", subscriber.batch_size, least=1)
    checks.time_limit("tick_interval", subscriber.tick_interval)
    return Subscription(
        subscriber=subscriber,
        name=checks.label("name", subscriber.name or type(subscriber).__name__),
        capacity=checks.whole("capacity", subscriber.capacity, least=1),
        routes=_routes(subscriber),
        label_keys=tuple(map(str, checks.several(subscriber.label_keys))),
        logs_failures=bool(subscriber.logs_failures),
        has_hook=overrides(subscriber, "on_attempt"),
        starts_trace=bool(subscriber.starts_trace),
    )


def _as_subscriber(given: object) -> SubscriberTo[object]:
    if isinstance(given, type) and issubclass(given, SubscriberTo):
        raise ConfigError(f"A subscriber must be an instance: write {given.__name__}().")
    if isinstance(given, SubscriberTo):
        coroutines = [m for m in _METHODS if inspect.iscoroutinefunction(getattr(given, m))]
        if not coroutines:
            return given
        name = f"{type(given).__name__}.{coroutines[0]}"
    elif callable(given):
        name, plain, *_ = read_function(given)
        if plain:
            return FunctionSubscriber(given, name)
    else:
        raise checks.wrong("subscriber", given, "a Subscriber, or a function of one event")
    raise ConfigError(
        f"{name} is async, but a subscriber runs on a thread and would never be awaited. Make it a"
        " plain def, or read `async for event in sup.events()`."
    )


def _routes(subscriber: SubscriberTo[object]) -> frozenset[str]:
    given = EventKind if subscriber.kinds is None else subscriber.kinds
    routes = {checks.word("kinds", kind, EventKind).value for kind in checks.several(given)}
    if subscriber.routine_finishes and "task_finished" in routes:
        routes.add(ROUTINE_FINISH)
    if subscriber.routine_successes and "attempt_succeeded" in routes:
        routes.add(ROUTINE_SUCCESS)
    return frozenset(routes)
