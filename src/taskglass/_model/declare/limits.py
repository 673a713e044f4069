"""`Limit`: how hard the tasks that share a dependency may use it."""

from collections.abc import Iterable, Mapping
from math import ceil
from numbers import Real
from typing import Any, TypeAlias

from taskglass._model.declare import checks
from taskglass._model.declare.checks import Duration, wrong
from taskglass._model.errors import ConfigError

MAX_LIMITS_OF_A_SPEC = 8


class Limit:
    """A rate, a number at once and a circuit breaker, shared by all specs that list it.

    A task that it holds uses no permit, retry or timeout. It is immutable and holds no state: each
    supervisor counts for itself, and for stored jobs all processes count together.

    Args:
        name: What it is counted under, and its name in metrics and in `TaskInfo.held_by`.
        rate: No more attempts than this start in any `per` seconds, retries included. A task
            with `cost={limit: n}` counts `n` times.
        per: The period of the rate.
        concurrent: No more attempts than this run at once.
        trip_after: After this many failures in a row, nothing starts for `cool_off`. Then one task
            probes, and a success lets the rest through.
        trip_on: The exception types that count as such failures. By default all do, except fatal
            errors, which are the job's own fault.
        cool_off: The breaker's first wait. Each failed probe doubles it, up to five minutes.
        by: The key of a label. Each of its values has the limit to itself, and they take turns.
        pause_on_retry_after: When an attempt raises `TaskError(retry_after=...)`, nothing starts
            until then, for that value of `by`.
    """

    __slots__ = (
        "by",
        "concurrent",
        "cool_off",
        "name",
        "pause_on_retry_after",
        "per",
        "rate",
        "trip_after",
        "trip_on",
    )
    name: str
    rate: int | None
    per: float
    concurrent: int | None
    trip_after: int | None
    trip_on: frozenset[type[BaseException]] | None
    cool_off: float
    by: str | None
    pause_on_retry_after: bool

    def __init__(
        self,
        name: str,
        *,
        rate: int | None = None,
        per: Duration = 1,
        concurrent: int | None = None,
        trip_after: int | None = None,
        trip_on: type[BaseException] | Iterable[type[BaseException]] | None = None,
        cool_off: Duration = 30,
        by: str | None = None,
        pause_on_retry_after: bool = False,
    ) -> None:
        fields = {
            "name": checks.label("name", name),
            "rate": _rate(rate),
            "per": checks.seconds("per", per, positive=True),
            "concurrent": checks.count_limit("concurrent", concurrent),
            "trip_after": checks.count_limit("trip_after", trip_after),
            "trip_on": _trip_on(trip_on, trip_after),
            "cool_off": checks.seconds("cool_off", cool_off, positive=True),
            "by": None if by is None else checks.label_key("by", by),
            "pause_on_retry_after": checks.flag("pause_on_retry_after", pause_on_retry_after),
        }
        if rate is concurrent is trip_after is None and not pause_on_retry_after:
            raise ConfigError(
                f"Limit({name!r}) limits nothing. Give it a rate, concurrent, trip_after or"
                " pause_on_retry_after."
            )
        self.__setstate__(fields)

    def __getstate__(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in self.__slots__}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        for field, value in fields.items():
            object.__setattr__(self, field, value)

    def __setattr__(self, field: str, value: object) -> None:
        raise AttributeError("A Limit cannot be changed, since specs share it. Make another.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Limit) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        shown = [repr(self.name)]
        shown += [f"rate={self.rate}, per={self.per:g}"] if self.rate else []
        shown += [f"concurrent={self.concurrent}"] if self.concurrent else []
        if self.trip_after:
            shown.append(f"trip_after={self.trip_after}, cool_off={self.cool_off:g}")
        if self.trip_on:
            shown.append(f"trip_on=[{', '.join(sorted(kind.__name__ for kind in self.trip_on))}]")
        shown += [f"by={self.by!r}"] if self.by else []
        shown += ["pause_on_retry_after=True"] if self.pause_on_retry_after else []
        return f"Limit({', '.join(shown)})"


Cost: TypeAlias = Mapping[Limit, float]


def _rate(value: object) -> int | None:
    if not isinstance(value, float):
        return checks.count_limit("rate", value)
    if not (value >= 1 and value.is_integer()):
        raise wrong("rate", value, "a whole number of starts: for 0.5 a second, rate=1, per=2")
    return checks.count_limit("rate", int(value))


def exception_types(keyword: str, value: object) -> tuple[type[BaseException], ...]:
    types = tuple(checks.several(getattr(value, "__args__", value)))  # A union has `__args__`.
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in types):
        raise wrong(keyword, value, "exception types, such as (ValueError, KeyError)")
    return types


def _trip_on(value: object, trip_after: object) -> frozenset[type[BaseException]] | None:
    if value is None:
        return None
    if trip_after is None:
        raise ConfigError("trip_on says which failures open the breaker. Give trip_after too.")
    if not (types := exception_types("trip_on", value)):
        raise wrong("trip_on", value, "at least one exception type, or left out")
    return frozenset(types)


def checked_limits(keyword: str, value: object) -> tuple[Limit, ...]:
    """The limits of a spec, each once."""
    given = () if value is None else tuple(checks.several(value))
    if not all(isinstance(each, Limit) for each in given):
        raise wrong(keyword, value, 'a list of Limit objects, such as [Limit("api", rate=10)]')
    limits = tuple(dict.fromkeys(given))
    if len({limit.name for limit in limits}) < len(limits):
        raise ConfigError("Two limits of a spec have one name. Give each a name of its own.")
    if len(limits) > MAX_LIMITS_OF_A_SPEC:
        raise ConfigError(f"A spec takes at most {MAX_LIMITS_OF_A_SPEC} limits, not {len(limits)}.")
    return limits


def checked_costs(cost: object, name: str, limits: Iterable[Limit]) -> dict[str, int] | None:
    """The `cost` of a task of this name and these limits, by each limit's name."""
    if cost is None:
        return None
    if not isinstance(cost, Mapping) or not all(isinstance(key, Limit) for key in cost):
        raise wrong("cost", cost, "a dict of Limit objects and numbers, such as {tokens: 1200}")
    for limit in cost:
        if limit not in limits:
            raise ConfigError(f"cost names {limit!r}, which {name} lacks. Add it to limits=[...].")
    return {limit.name: checked_cost(limit, amount) for limit, amount in cost.items()} or None


def checked_cost(limit: Limit, amount: Any) -> int:
    """A fraction is rounded up."""
    if limit.rate is None:
        raise ConfigError(f"A cost counts against a rate, and {limit!r} has none. Give it one.")
    is_number = isinstance(amount, Real) and not isinstance(amount, bool)
    if not (is_number and amount >= 0):
        raise wrong(f"The cost for {limit.name}", amount, "a number, 0 or more")
    if amount > limit.rate:
        raise ConfigError(
            f"A cost of {amount} is more than {limit!r} ever allows, so the task could never"
            " start. Split the work, or raise the rate."
        )
    return ceil(float(amount))
