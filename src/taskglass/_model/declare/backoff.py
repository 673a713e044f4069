"""How long to wait before a retry."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import lru_cache
from random import Random
from typing import NamedTuple

from taskglass._model.declare.checks import Duration, seconds, word, wrong
from taskglass._model.words import Jitter


def draw() -> float:
    """A random number from 0 to 1. With `random`, a seed or a fork would put replicas in step."""
    return _generator(os.getpid())()


@lru_cache(1)
def _generator(_process: int) -> Callable[[], float]:
    """Not `os.urandom` each time: it gives up the GIL, and the caller holds the engine's lock."""
    return Random().random


class Backoff(NamedTuple):
    """The delays between retries. Build one with `constant` or `exponential`.

    Attributes:
        first: The base of the first delay, in seconds.
        factor: What each retry multiplies the base by.
        max: The longest delay.
        floor: The shortest delay.
        jitter: How a delay is drawn from its base.
    """

    first: float
    factor: float
    max: float
    floor: float
    jitter: Jitter

    @classmethod
    def constant(cls, delay: Duration) -> Backoff:
        """Wait the same `delay` before every retry."""
        delay = seconds("delay", delay)
        return cls(first=delay, factor=1.0, max=delay, floor=0.0, jitter=Jitter.NONE)

    @classmethod
    def exponential(
        cls,
        first: Duration,
        factor: float = 2,
        max: Duration | None = None,
        floor: Duration = 0,
        jitter: Jitter | str = Jitter.EQUAL,
    ) -> Backoff:
        """Wait `first`, then `factor` times longer each retry, within `floor` and `max`.

        `max` defaults to 30 seconds, or to `first` or `floor` if one of them is longer.
        `jitter` spreads the delays; by default each is between half its base and all of it.
        """
        first = seconds("first", first, positive=True)
        floor = seconds("floor", floor)
        least = first if first > floor else floor
        ceiling = (30.0 if least < 30 else least) if max is None else seconds("max", max)
        if ceiling < least:
            raise wrong("max", max, f"no shorter than first and floor ({least:g} s)")
        return cls(
            first=first,
            factor=_factor(factor),
            max=ceiling,
            floor=floor,
            jitter=word("jitter", jitter, Jitter),
        )

    def delay(self, retry_index: int, chance: float | None = None) -> float:
        """Seconds before retry number `retry_index`, counted from 0. Finite for any index.

        `chance`, from 0 to 1, stands in for the random draw.
        """
        if retry_index < 0:
            raise wrong("retry_index", retry_index, "0 or more")
        try:
            base = min(self.first * self.factor**retry_index, self.max)
        except OverflowError:
            base = self.max if self.factor > 1 else self.first
        if self.jitter == "none":
            return max(base, self.floor)
        if self.jitter == "band":
            low = self.first
            high = min(3 * base, self.max)
        else:
            low = base / 2 if self.jitter == "equal" else 0.0
            high = base
        return max(low + (high - low) * (draw() if chance is None else chance), self.floor)


def _factor(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 1:
        raise wrong("factor", value, "a number, 1 or more")
    return float(min(value, 1e18))


def checked_backoff(given: Backoff) -> Backoff:
    """A copy with every field checked, since `Backoff(...)` and `_replace` check none."""
    if type(given).delay is not Backoff.delay:
        wanted = (
            "one that does not override delay(). For another delay, use TaskError(retry_after=)"
        )
        raise wrong("backoff", type(given), wanted)
    return Backoff(
        first=seconds("first", given.first),
        max=seconds("max", given.max),
        floor=seconds("floor", given.floor),
        jitter=word("jitter", given.jitter, Jitter),
        factor=_factor(given.factor),
    )
