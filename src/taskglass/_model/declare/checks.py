"""Turns the values that users pass into the few types that the engine uses, or refuses them."""

import logging
import reprlib
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from datetime import datetime, timedelta
from enum import Enum, StrEnum
from typing import Any, Final, TypeAlias, TypeVar

from taskglass._model.errors import ConfigError
from taskglass._util.text import identifier

Duration: TypeAlias = float | timedelta
Delay: TypeAlias = float | timedelta | datetime

MAX_SECONDS = 100 * 365 * 86_400.0  # Far enough to mean never, near enough for every clock.
MAX_COUNT = 10**15  # As good as no limit, and still fits a float and a machine word.

_LOG_LEVELS = {
    logging.DEBUG: ("debug", "trace", "notset", "0"),
    logging.INFO: ("info",),
    logging.WARNING: ("warning", "warn"),
    logging.ERROR: ("error", "err"),
    logging.CRITICAL: ("critical", "crit", "fatal"),
}
MAX_LABELS = 8
MAX_LABEL_KEY = 64

_Word = TypeVar("_Word", bound=StrEnum)


class Unset(Enum):
    """Tells a keyword that was left out from an explicit `None`."""

    UNSET = "unset"


UNSET: Final = Unset.UNSET


def wrong(keyword: str, value: object, wanted: str) -> ConfigError:
    """The error for a bad value: what it was, and what would be right."""
    huge = isinstance(value, int) and value.bit_length() > 128
    shown = "<a huge number>" if huge else reprlib.repr(value)
    return ConfigError(f"{keyword}={shown} is not valid: {keyword} must be {wanted}.")


def stray_keywords(call: str, stray: dict[str, Any]) -> ConfigError:
    """The error for a keyword that `add` or `submit` does not take."""
    keyword = next(iter(stray))
    if keyword in ("slot", "policy"):
        return ConfigError(f"{call}() has no keyword {keyword!r}. Use sup.submit(fn, slot=...).")
    return ConfigError(
        f"{call}() has no keyword {keyword!r}. For the function, bind it with"
        f" sup.{call}(functools.partial(fn, {keyword}=...)); for supervision, give it to the spec:"
        f" TaskSpec.once(fn, {keyword}=...)."
    )


def seconds(keyword: str, value: object, *, positive: bool = False) -> float:
    """A duration in seconds, clamped to `MAX_SECONDS`.

    With `positive`, 0 is refused too.
    """
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not hasattr(type(number), "__float__"):
        raise wrong(keyword, value, f"seconds or a timedelta, such as {keyword}=2.5")
    try:
        result = float(number)  # type: ignore[arg-type]
    except OverflowError:
        result = MAX_SECONDS if number > 0 else -1  # type: ignore[operator]
    except (TypeError, ValueError):  # Such as an array.
        result = -1
    if not (result > 0 if positive else result >= 0):  # NaN fails both comparisons.
        raise wrong(keyword, value, "more than 0 seconds" if positive else "0 seconds or more")
    return min(result, MAX_SECONDS)


def time_limit(keyword: str, value: object) -> float | None:
    """A positive duration, or `None` for no limit."""
    return None if value is None else seconds(keyword, value, positive=True)


def head_start(keyword: str, value: Any) -> float:
    """A priority: a duration that may be negative."""
    try:
        negative = value < (timedelta(0) if isinstance(value, timedelta) else 0)
        return -seconds(keyword, -value) if negative else seconds(keyword, value)
    except (TypeError, ValueError, ArithmeticError):
        raise wrong(keyword, value, f"a head start in seconds, such as {keyword}=30") from None


class UnixTime:
    """A moment on the wall clock, as opposed to a duration."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def start_delay(keyword: str, value: object) -> float | UnixTime | None:
    """A duration, the time of an aware datetime, or `None` for no delay."""
    if not isinstance(value, datetime):
        return None if value is None else seconds(keyword, value)
    if value.utcoffset() is None:
        raise wrong(keyword, str(value), "an aware datetime, such as datetime(..., tzinfo=UTC)")
    return UnixTime(value.timestamp())


def whole(keyword: str, value: object, *, least: int) -> int:
    """An integer of at least `least`, clamped to `MAX_COUNT`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise wrong(keyword, value, f"a whole number, {least} or more")
    return min(value, MAX_COUNT)


def retry_limit(keyword: str, value: object) -> int | None:
    """A number of retries, or `None` for unlimited."""
    return None if value is None else whole(keyword, value, least=0)


def count_limit(keyword: str, value: object) -> int | None:
    """A positive count, or `None` for unlimited."""
    return None if value is None else whole(keyword, value, least=1)


def flag(keyword: str, value: object) -> bool:
    """`True` or `False`; anything else, such as the string "false", would mislead."""
    if not isinstance(value, bool):
        raise wrong(keyword, value, "True or False")
    return value


def word(keyword: str, value: object, words: type[_Word]) -> _Word:
    """The enum member that a string spells."""
    if isinstance(value, str) and (member := words.__members__.get(value.upper())):
        return member
    raise wrong(keyword, value, "one of " + ", ".join(repr(member.value) for member in words))


def log_level(keyword: str, value: object) -> int:
    """One of the five levels of `logging`, from its number or a usual name in any case."""
    if isinstance(value, str) or (isinstance(value, int) and 0 <= value <= logging.CRITICAL):
        for level, names in _LOG_LEVELS.items():
            if str(value).strip().lower() in (*names, str(level)):
                return level
    raise wrong(keyword, value, '"debug", "info", "warning", "error" or "critical"')


def label(keyword: str, value: object) -> str:
    """A name, cleaned for export."""
    if not isinstance(value, str) or not value or value.isspace():
        raise wrong(keyword, value, "a string that is not blank")
    return identifier(str.__str__(value))  # A plain str, even from an enum member.


def slot_label(value: object, keyword: str = "slot") -> str:
    """A slot, from a string or from the integer or UUID that names a resource."""
    if not isinstance(value, str):
        from uuid import UUID

        if isinstance(value, int | UUID) and not isinstance(value, bool):
            value = str(value)
    return label(keyword, value)


class Labels(dict[str, str]):
    """Read-only, since a spec's tasks and events share it. A proxy would not pickle."""

    def _refuse(self, *args: object, **kwargs: object) -> Any:
        raise TypeError("A task's labels cannot be changed. Copy them with dict(labels).")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (dict(self),)


NO_LABELS: Final = Labels()


def labels(
    keyword: str, value: object, inherited: Mapping[str, str] | None = None
) -> Mapping[str, str] | None:
    """A task's labels, over those `inherited` from its spec. `None` or "" leaves a key out."""
    if value is None:
        return inherited
    if not isinstance(value, Mapping):
        raise wrong(keyword, value, 'a dict of short strings, such as {"team": "billing"}')
    merged = dict(inherited or ())
    for key, each in value.items():
        key = label_key(keyword, key, "keyed by strings")
        if (text := label_value(f"{keyword}[{key!r}]", each)) is None:
            merged.pop(key, None)
        else:
            merged[key] = text
    if len(merged) > MAX_LABELS:
        raise ConfigError(f"A task takes at most {MAX_LABELS} labels, not {len(merged)}.")
    return Labels(merged) if merged else None


def label_key(keyword: str, key: object, wanted: str = "a label's key, a string") -> str:
    """The key of a label, as a plain string."""
    if not (isinstance(key, str) and key.isprintable() and 0 < len(key) <= MAX_LABEL_KEY):
        raise wrong(keyword, key, f"{wanted} of 1 to {MAX_LABEL_KEY} characters")
    return str.__str__(key)


def label_value(keyword: str, value: object) -> str | None:
    """A label's value as events carry it, or `None` if it is blank."""
    value = value.value if isinstance(value, Enum) else value
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    return slot_label(str(value).lower() if isinstance(value, bool | float) else value, keyword)


def several(given: Any) -> Iterable[Any]:
    """The items of a list or the like, or a single one as if it were listed."""
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def wrappers(keyword: str, value: object) -> tuple[Any, ...]:
    """The callables of `around`."""
    given = () if value is None else tuple(several(value))
    for each in given:
        entered = hasattr(type(each), "__enter__") or hasattr(type(each), "__aenter__")
        if entered or not callable(each):
            wanted = (
                "functions that each return a context manager, since every attempt needs a new"
                " one: [app.app_context], not [app.app_context()]; for a lock, [lambda: lock]"
            )
            raise wrong(keyword, each, wanted)
    return given


def variables(keyword: str, value: object) -> tuple[ContextVar[Any], ...]:
    """The context variables of `carry`."""
    given = () if value is None else tuple(several(value))
    if not all(isinstance(each, ContextVar) for each in given):
        raise wrong(keyword, value, "a list of contextvars.ContextVar objects")
    return given
