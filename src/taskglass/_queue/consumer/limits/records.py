"""What the next process must know of a limit's value, and how that is written in its row."""

import json
from math import inf
from typing import Any, NamedTuple

from taskglass._engine.dispatch.breaker import FORGET_AFTER, BreakerMemory
from taskglass._engine.dispatch.rate import Start
from taskglass._queue.rows import number, read_json

_LONGEST_JOB = 30 * 86_400.0


class Record(NamedTuple):
    """Its times are on the engine's clock. `running` has the jobs that count in `concurrent`.

    `starts` is safe if the owner dies: each is as late as it could be. Operators are shown
    `likely_starts`, where each job starts as it is claimed.
    """

    starts: list[Start]
    likely_starts: list[Start]
    running: list[int]
    breaker: BreakerMemory | None
    paused_until: float

    def matters_for(self, now: float) -> float:
        """For how many more seconds."""
        ends = [now, self.paused_until, *(expiry for expiry, _ in self.starts)]
        if self.breaker is not None:
            ends.append(max(self.breaker.probe_at, now) + FORGET_AFTER)
        if self.running:
            ends.append(now + _LONGEST_JOB)
        return max(ends) - now


def write_record(record: Record, now: float) -> str:
    """Hosts share no clock, so times are written as seconds from now."""
    data: dict[str, Any] = {
        "starts": [[expiry - now, cost] for expiry, cost in record.starts],
        "likely_starts": [[expiry - now, cost] for expiry, cost in record.likely_starts],
        "running": record.running,
        "paused_for": max(record.paused_until - now, 0.0),
    }
    if (breaker := record.breaker) is not None:
        data["breaker"] = {
            "failures": breaker.failures,
            "is_open": breaker.is_open,
            "cool_off": breaker.cool_off,
            "open_for": now - breaker.open_since if breaker.is_open else 0.0,
            "probe_in": breaker.probe_at - now if breaker.is_open else 0.0,
        }
    return json.dumps(data)


def read_record(text: str | None, written_at: float) -> Record:
    """One that is missing, or that somebody has damaged, reads as empty."""
    record = read_json(text, lambda data: _record_of(data, written_at))
    return record or Record(
        starts=[], likely_starts=[], running=[], breaker=None, paused_until=-inf
    )


def _record_of(data: Any, written_at: float) -> Record:
    return Record(
        starts=_read_starts(data["starts"], written_at),
        likely_starts=_read_starts(data["likely_starts"], written_at),
        running=[int(number(job)) for job in data["running"]],
        breaker=_read_breaker(data["breaker"], written_at) if "breaker" in data else None,
        paused_until=written_at + number(data["paused_for"]) if data["paused_for"] else -inf,
    )


def _read_starts(data: Any, written_at: float) -> list[Start]:
    return [(written_at + number(left), int(number(cost))) for left, cost in data]


def _read_breaker(data: Any, written_at: float) -> BreakerMemory:
    return BreakerMemory(
        failures=int(number(data["failures"])),
        is_open=bool(data["is_open"]),
        cool_off=float(number(data["cool_off"])),
        open_since=written_at - number(data["open_for"]),
        probe_at=written_at + number(data["probe_in"]),
    )
