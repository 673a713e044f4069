"""Where a schedule's ticks lie. Pure: the engine supplies every time."""

from __future__ import annotations

import math
import re
from datetime import UTC, datetime, tzinfo
from typing import Final, TypeAlias

from taskglass._model.declare.checks import wrong
from taskglass._model.declare.cron import Crontab
from taskglass._model.errors import ConfigError

MAX_COUNTED_CRON_TICKS: Final = 1_000
CLOCK_CORRECTION: Final = 3 * 3_600.0  # As in cron(8): a clock set back further was wrong.
_CLOCK_NOISE: Final = 0.05


class Interval:
    """Ticks `every` seconds apart, on the monotonic clock."""

    __slots__ = ("every", "fixed_rate", "on_wall_clock")

    def __init__(self, every: float, fixed_rate: bool) -> None:
        self.every: Final = every
        self.fixed_rate: Final = fixed_rate
        self.on_wall_clock: Final = False

    def after(self, tick: float) -> float:
        """The tick that follows `tick`."""
        return tick + self.every

    def first_from(self, tick: float, moment: float) -> float:
        """The first tick, from `tick` on, that is not before `moment`."""
        if not self.fixed_rate:
            return max(tick, moment)
        return tick + max(math.ceil((moment - tick) / self.every - 0.001), 0) * self.every

    def first_after(self, tick: float, moment: float) -> float:
        """The first tick, from `tick` on, that is later than `moment`."""
        return tick if moment < tick else self.after(self.catch_up(tick, moment - tick)[0])

    def catch_up(self, tick: float, late: float, most: int = 0) -> tuple[float, int]:
        """For a run that starts `late`: the last tick that has passed, and how many it skips.

        All are counted, whatever `most` is, since that costs nothing here.
        """
        skipped = int(late / self.every) if self.fixed_rate and late > 0 else 0
        return tick + skipped * self.every, skipped

    def shared(self, tick: float, wall_offset: float) -> float:
        """Move `tick` forward to a multiple of `every` in Unix time, which all processes share."""
        # The tolerance keeps the noise in reading two clocks from skipping a whole interval.
        tolerance = min(self.every / 10, 1.0)
        return math.ceil((tick + wall_offset - tolerance) / self.every) * self.every - wall_offset

    def to_unix(self, tick: float, wall_offset: float, shared: bool) -> float:
        """The tick in Unix time. A `shared` one is the same number in every process."""
        tick += wall_offset
        on_grid = round(tick / self.every) * self.every
        near = shared and self.fixed_rate and abs(tick - on_grid) < _CLOCK_NOISE
        return on_grid if near else tick

    def identity(self) -> str:
        """The same text in every process, and another for every other schedule."""
        return f"every {self.every:.15g} s" + ("" if self.fixed_rate else " after each run")

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Interval)
            and self.every == other.every
            and self.fixed_rate == other.fixed_rate
        )

    def __hash__(self) -> int:
        return hash((self.every, self.fixed_rate))

    def __reduce__(self) -> tuple[object, ...]:
        return Interval, (self.every, self.fixed_rate)

    def __str__(self) -> str:
        return f"every {self.every:g} s"


class Cron:
    """The ticks of a crontab expression, in Unix time."""

    __slots__ = ("_crontab", "expression", "fixed_rate", "on_wall_clock", "zone")

    def __init__(self, crontab: Crontab) -> None:
        self._crontab: Final = crontab
        self.expression: Final[str] = crontab.expression
        self.zone: Final[tzinfo] = crontab.zone
        self.fixed_rate: Final = True  # No tick depends on when a run ends.
        self.on_wall_clock: Final = True

    def after(self, tick: float) -> float:
        """The first tick later than `tick`."""
        return next(self._crontab.ticks(tick))

    def first_from(self, tick: float, moment: float) -> float:
        """The first tick, from `tick` on, that is not before `moment`."""
        return tick if moment <= tick else self.after(moment - 0.001)

    def first_after(self, tick: float, moment: float) -> float:
        """The first tick, from `tick` on, that is later than `moment`."""
        return tick if moment < tick else self.after(moment)

    def to_unix(self, tick: float, wall_offset: float, shared: bool) -> float:
        """It is that already."""
        return tick

    def catch_up(
        self, tick: float, late: float, most: int = MAX_COUNTED_CRON_TICKS
    ) -> tuple[float, int]:
        """For a run that starts `late`: the last tick that has passed, and how many it skips.

        No more than `most` are counted.
        """
        now = tick + late
        skipped = 0
        if late >= 1:  # No two ticks are closer than a second.
            for later in self._crontab.ticks(tick):
                if later > now:
                    break
                if skipped == most:
                    return self._last_until(now), skipped
                tick = later
                skipped += 1
        return tick, skipped

    def _last_until(self, moment: float) -> float:
        """The last tick that is not later than `moment`. There must be one."""
        back = 1.0
        while self.after(moment - back) > moment:
            back *= 2
        earlier = moment - back
        later = moment  # A tick lies between them, and none after.
        while later - earlier > 1:
            middle = (earlier + later) / 2
            if self.after(middle) <= moment:
                earlier = middle
            else:
                later = middle
        return self.after(earlier)

    def identity(self) -> str:
        """The same text in every process, and another for every other schedule."""
        return re.sub(r" at 0x\w+", "", str(self))  # A tzinfo may have no name but its address.

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Cron)
            and self.expression == other.expression
            and self.zone == other.zone
        )

    def __hash__(self) -> int:
        return hash(self.expression)  # A tzinfo need not be hashable.

    def __reduce__(self) -> tuple[object, ...]:
        return parse_cron, (self.expression, self.zone)

    def __str__(self) -> str:
        return f"{self.expression} ({self.zone})"


Schedule: TypeAlias = Interval | Cron


def iso(tick: float) -> str:
    """A Unix time as people read it, in UTC."""
    moment = datetime.fromtimestamp(round(tick, 3), UTC)
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")


def replayed_tick(scheduled_at: object, name: str, schedule: Schedule | None) -> float | None:
    """Check the argument of `run_now`, and give it as a Unix time."""
    if scheduled_at is None:
        return None
    if schedule is None:
        raise ConfigError(f"{name} has no schedule, so run_now() takes no scheduled_at for it.")
    if not isinstance(scheduled_at, datetime) or scheduled_at.utcoffset() is None:
        raise wrong("scheduled_at", scheduled_at, "an aware datetime")
    if not 1970 <= scheduled_at.year < 9000:
        raise wrong("scheduled_at", scheduled_at, "in the years 1970 to 8999")
    return scheduled_at.timestamp()


def parse_cron(expression: object, tz: object) -> Cron:
    """Check a crontab expression and its zone."""
    return Cron(Crontab(expression, tz))
